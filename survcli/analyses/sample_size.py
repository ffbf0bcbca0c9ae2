"""Was the model developed on enough patients for its terms, by the criteria of Riley et al. (2019, 2020)?"""

import math

import pandas as pd

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.arrays import Floats
from survcli.cohort import Cohort, distinct_count
from survcli.errors import counted
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.outcomes import OF_A_COHORT
from survcli.stats.bootstrap import Z_95
from survcli.stats.risk_sets import needs_robust_variance

FOR_SHRINKAGE = "a calibration slope of at least 0.9 on new patients"
FOR_OPTIMISM = "an apparent R² at most 0.05 too high"
FOR_OVERALL_RISK = "the overall risk within 0.05 at each horizon"
NO_SAMPLE_SIZE = "Riley's sample size criteria are left out: they do not allow for weights or several events a patient."

SHRINKAGE = 0.9  # the calibration slope to be expected on new patients
OPTIMISM = 0.05  # in Nagelkerke's R²
MARGIN = 0.05  # of the overall risk at the horizon
TYPICAL_R2 = 0.15  # Nagelkerke's, which they suggest where nothing is known


def enough_patients(predictor: SurvivalPredictor, learning: Cohort, is_tested: bool, settings: Evaluation) -> Section:
    terms = predictor.model.term_count
    return check_sample_size(learning, terms, predictor.times, settings.anticipated_r2, is_tested)


def check_sample_size(learning: Cohort, terms: int, times: Floats, r2: float | None, is_tested: bool) -> Section:
    """Tabulate Riley's three criteria. `r2` is the anticipated Nagelkerke R², or None for the typical one.

    Too few patients qualify the conclusion, unless test patients show how well the model does all the same.
    """
    outcome, patients = learning.outcome, learning.people.max() + 1
    if needs_robust_variance(outcome, learning.patient_codes):
        return Section([note(NO_SAMPLE_SIZE)])
    event_share = distinct_count(learning.people[outcome.event]) / patients
    r2 = r2 or TYPICAL_R2
    cox_snell = r2 * highest_r2(event_share)
    needed = {
        FOR_SHRINKAGE: patients_for_shrinkage(terms, cox_snell),
        FOR_OPTIMISM: patients_for_optimism(terms, cox_snell, event_share),
    }
    if len(times) and outcome.entry is None and outcome.competing is None:
        mean_follow_up = outcome.time.sum() / patients
        needed[FOR_OVERALL_RISK] = max(
            patients_for_overall_risk(event_share / mean_follow_up, mean_follow_up, time) for time in times
        )
    table = pd.DataFrame({"criterion": list(needed), "needed": list(needed.values()), "patients": patients})
    table["met"] = table["needed"] <= patients
    sentence = _sample_size(terms, r2, max(needed.values()), patients)
    finding = note(sentence) if is_tested else caveat(sentence)
    return Section([] if table["met"].all() else [finding], methods=[sentence], tables={"sample_size": table})


def highest_r2(event_share: float) -> float:
    """Return the largest possible Cox-Snell R², for this many events a patient."""
    return 1 - math.exp(2 * event_share * (math.log(event_share) - 1))


def patients_for_shrinkage(terms: int, r2: float, shrinkage: float = SHRINKAGE) -> float:
    """Return the patients at which the expected shrinkage is as given, for a model with this Cox-Snell R²."""
    if r2 <= 0:
        return math.inf
    shrinkage = max(shrinkage, r2 / 0.999)
    return math.ceil(terms / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))) if shrinkage < 1 else terms


def patients_for_optimism(terms: int, r2: float, event_share: float) -> float:
    """Return the patients at which the apparent Nagelkerke R² is at most `OPTIMISM` too high."""
    return patients_for_shrinkage(terms, r2, r2 / (r2 + OPTIMISM * highest_r2(event_share)) if r2 > 0 else 1)


def patients_for_overall_risk(rate: float, mean_follow_up: float, horizon: float) -> int:
    """Return the patients at which the upper limit of the overall risk is within `MARGIN`, at a constant event rate."""
    survival = math.exp(-rate * horizon)
    if survival <= MARGIN:
        return 1
    upper_rate = -math.log(survival - MARGIN) / horizon
    return math.ceil(rate * (Z_95 / (upper_rate - rate)) ** 2 / mean_follow_up)


def _sample_size(terms: int, r2: float, needed: float, patients: int) -> str:
    return (
        f"By Riley's criteria, a regression on {counted(terms, 'term')} with an anticipated Nagelkerke R² of {r2:g} "
        f"needs {needed:,.0f} patients, and {patients:,} were used for development."
    )


ANALYSIS = Analysis(
    label="the check of the sample size",
    run=lambda given: enough_patients(given.predictor, given.learning, given.is_test, given.settings),
    needs=Developed,
    supports=OF_A_COHORT,
    key="anticipated_r2",
    when=lambda given: given.predictor.model.term_count,
    tables={
        "sample_size": Exhibit(
            "Sample size",
            "The patients needed to develop a regression with this many terms, by the criteria of Riley et al. (2020). "
            "A more flexible model needs more.",
            Heading.STABILITY,
        ),
    },
)
