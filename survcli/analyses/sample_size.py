"""Was the model developed on enough patients for the number of its terms?"""

import numpy as np
import pandas as pd

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.errors import counted
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.outcomes import OF_A_COHORT
from survcli.stats import sample_size
from survcli.stats.patients import needs_robust_variance

SHRINKAGE = "a calibration slope of at least 0.9 on new patients"
OPTIMISM = "an apparent R² at most 0.05 too high"
OVERALL_RISK = "the overall risk within 0.05 at each horizon"
NO_SAMPLE_SIZE = "Riley's sample size criteria are left out: they do not allow for weights or several events a patient."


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
    event_share = len(np.unique(learning.people[outcome.event])) / patients
    r2 = r2 or sample_size.TYPICAL_R2
    cox_snell = r2 * sample_size.highest_r2(event_share)
    needed = {
        SHRINKAGE: sample_size.patients_for_shrinkage(terms, cox_snell),
        OPTIMISM: sample_size.patients_for_optimism(terms, cox_snell, event_share),
    }
    if len(times) and outcome.entry is None and outcome.competing is None:
        mean_follow_up = outcome.time.sum() / patients
        needed[OVERALL_RISK] = max(
            sample_size.patients_for_overall_risk(event_share / mean_follow_up, mean_follow_up, time) for time in times
        )
    table = pd.DataFrame({"criterion": list(needed), "needed": list(needed.values()), "patients": patients})
    table["met"] = table["needed"] <= patients
    sentence = _sample_size(terms, r2, max(needed.values()), patients)
    finding = note(sentence) if is_tested else caveat(sentence)
    return Section([] if table["met"].all() else [finding], methods=[sentence], tables={"sample_size": table})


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
