"""This gathers what the report says of a regression, beyond its coefficients."""

import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.narrative import regression as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.survival.regression.contrasts import Contrasts
from survcli.evaluation.survival.regression.equation import equation
from survcli.evaluation.survival.regression.hazard_ratios import hazard_ratios
from survcli.evaluation.survival.regression.joint_tests import joint_tests
from survcli.evaluation.survival.regression.schoenfeld import schoenfeld_curves
from survcli.findings import note
from survcli.models.linear import LinearModel

MAX_TERMS = 100


def describe_regression(model: LinearModel, learning: Cohort, times: Floats, tests: pd.DataFrame | None) -> Section:
    """Describe a regression whose coefficients are hazard ratios. `tests` are those of proportional hazards, if any."""
    if model.estimates is None or not model.loss.of_interest.yields_hazard_ratios:
        return Section()
    if len(model.design.columns) > MAX_TERMS:
        return Section([note(narrative.too_wide(MAX_TERMS))])
    contrasts = Contrasts(model.estimates.design, model.estimates.of_interest)
    joint = joint_tests(contrasts)
    section = hazard_ratios(model.estimates, model.inputs, contrasts, joint)
    section += Section(tables={"joint_tests": joint} if len(joint) else {})
    return section + schoenfeld_curves(model, learning, tests) + equation(model, learning, times)
