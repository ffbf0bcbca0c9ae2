"""Following the audit's line on a sampled study gives the hazard ratio of the population that it was drawn from."""

import numpy as np

from tests import designed
from tests.support import COX, saved, trained
from tests.truth.suite import covers, error, study

LINES = {designed.case_cohort: "data.weight=v", designed.nested_case_control: "data.strata=v"}


@study(cohorts=100, slow=4)
def sampled_studies(design, seed):
    for simulate, line in LINES.items():
        source = *saved(simulate(np.random.default_rng(seed))), "data.time=t", "data.event=e"
        marker = trained(*source, *COX, line).tables["coefficients"].set_index("term").loc["marker"]
        name, reach = f"log hazard ratio, {simulate.__name__}", 1.96 * marker["se"]
        yield covers(name, marker["coef"] - reach, marker["coef"] + reach, designed.LOG_HAZARD_RATIO)
        yield error(name, marker["coef"], designed.LOG_HAZARD_RATIO, 0.02)
