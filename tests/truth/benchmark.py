"""A benchmark's verdicts, where the methods are equally good or one is not."""

import numpy as np
from scipy.stats import rankdata

from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.stats.cox import CoxRegression
from survcli.stats.ranks import LEVEL, clearly_worse, rank_test
from tests.truth.suite import falsely, rightly, study

PATIENTS, TESTED = 300, 106  # as split=holdout divides them
EQUAL_METHODS = 4


@study(cohorts=300, quick=2, slow=15)
def methods_on_one_cohort(design, seed):
    """Each method is a Cox regression on three columns of its own. The last one's are noise, and the rest are alike."""
    rng = np.random.default_rng(seed)
    views = rng.normal(size=(EQUAL_METHODS + 1, PATIENTS, 3))
    shared = rng.normal(size=PATIENTS)
    views[:-1, :, 0] += 1.5 * shared
    times = rng.exponential(np.exp(-shared))
    outcome, scores = Outcome(times.clip(max=1.5), times < 1.5), []
    for _ in range(20):
        test = rng.permutation(PATIENTS) < TESTED
        regression = CoxRegression(outcome[~test])
        scores.append([harrell_c(outcome[test], x[test] @ regression.fit(x[~test]).coef) for x in views])
    for repeats in (5, 20):
        own, ratio = np.array(scores[:repeats]), TESTED / (PATIENTS - TESTED)
        yield falsely(f"worse than its one equal, {repeats} repeats", clearly_worse(own[:, :2], ratio)[0])
        yield falsely(f"worse than its three equals, {repeats} repeats", clearly_worse(own[:, :-1], ratio)[0])
        yield rightly(f"noise is worse, {repeats} repeats", clearly_worse(own, ratio)[-1])


@study(cohorts=300, slow=20)
def methods_over_few_cohorts(design, seed):
    rng = np.random.default_rng(seed)
    for cohorts, methods in ((4, 2), (5, 7)):
        test = rank_test(rankdata(rng.normal(size=(cohorts, methods)), axis=1))
        yield falsely(f"{methods} equal methods differ on {cohorts} cohorts", test.p <= LEVEL)
