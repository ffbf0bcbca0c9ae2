"""Whether a model of a table predicts, and how it compares with a site, an existing score and another run."""

import numpy as np

from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.validation.comparison import Contender, compare_runs
from tests.support import configured, trained
from tests.truth.cohorts import EVERY_TRAIT, INTERVALS, TIMES, Trait
from tests.truth.suite import covers, error, falsely, rightly, study

ON_NOISE = (
    Claim.PREDICTS,
    Claim.WORSE_THAN_CHANCE,
    Claim.BEATS_BASELINE,
    Claim.WORSE_THAN_BASELINE,
    Claim.SITE_PREDICTS,
)
KEYS = ("evaluation.resamples=100", "evaluation.comparator=score", "evaluation.site=centre", "data.trust=[centre]")


def with_rivals(cohort, seed):
    """Add an existing score and a centre, which are both noise."""
    rng = np.random.default_rng([seed, 3])
    return cohort.assign(score=rng.standard_normal(len(cohort)), centre=rng.choice(list("pqrstu"), len(cohort)))


@study(EVERY_TRAIT | INTERVALS, ON_NOISE, cohorts=100, slow=5)
def regression_on_noise(design, seed):
    cohort = with_rivals(design.cohort(400, seed, effect=0), seed)
    results = trained(*design.keys(cohort), "model=linear", "model.formula=x1+x2+x3", *KEYS)
    yield from (falsely(claim, results) for claim in ON_NOISE)
    test = results.metrics["test"]
    yield falsely("risk groups differ", test.get("log_rank", test.get("gray"))["p"] < 0.05)


@study(EVERY_TRAIT | INTERVALS, cohorts=10, slow=1)
def default_model_with_effects(design, seed):
    cohort = with_rivals(design.cohort(1500, seed), seed)
    results = trained(*design.keys(cohort), "data.features=[x1,x2,x3]", *KEYS)
    yield rightly(Claim.PREDICTS, results)
    yield rightly(Claim.BEATS_BASELINE, results)
    if Trait.ENTRY not in design:
        rows = results.predictions.reset_index(drop=True).query("split == 'test'")
        distance = np.abs(SurvivalPredictions(rows).probabilities(TIMES) - design.probabilities(cohort.loc[rows.index]))
        yield error("each patient's risk", distance.mean(), 0, tolerance=0.05)


@study(EVERY_TRAIT | INTERVALS, [Claim.BEATS_OTHER_RUN], cohorts=200, quick=8)
def comparison_of_runs(design, seed):
    """Two runs have errors of the same size, and a third has none."""
    cohort, rng = design.cohort(500, seed), np.random.default_rng([seed, 3])
    settings, runs = configured("evaluation.resamples=100").evaluation, []
    for name, spread in (("one", 1.0), ("another", 1.0), ("true", 0.0)):
        seen = cohort.assign(x1=cohort["x1"] + spread * rng.standard_normal(len(cohort)))
        runs.append(Contender(name, SurvivalPredictions(design.predictions(cohort, design.probabilities(seen)))))
    equal = compare_runs(runs[:2], settings)
    yield falsely(Claim.BEATS_OTHER_RUN, equal)
    if Trait.FOLDS not in design:  # the interval then allows for training too, which these runs have none of
        for row in equal.tables["runs"].dropna(subset="difference").itertuples():
            yield covers(f"difference in {row.metric}", row.difference_lower, row.difference_upper, 0)
        yield rightly(Claim.PREDICTS, compare_runs(runs[1:], settings))
