"""This checks whether the model was developed on enough patients for the number of its terms."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.narrative import development as narrative
from survcli.evaluation.section import Section
from survcli.findings import caveat, note
from survcli.stats import sample_size
from survcli.stats.patients import needs_robust_variance


def check_sample_size(learning: Cohort, terms: int, times: Floats, r2: float | None, is_tested: bool) -> Section:
    """Tabulate Riley's three criteria. `r2` is the anticipated Nagelkerke R², or None for the typical one.

    Too few patients qualify the conclusion, unless test patients show how well the model does all the same.
    """
    outcome, patients = learning.outcome, learning.people.max() + 1
    if needs_robust_variance(outcome, learning.patient_codes):
        return Section([note(narrative.NO_SAMPLE_SIZE)])
    event_share = len(np.unique(learning.people[outcome.event])) / patients
    r2 = r2 or sample_size.TYPICAL_R2
    cox_snell = r2 * sample_size.highest_r2(event_share)
    needed = {
        narrative.SHRINKAGE: sample_size.patients_for_shrinkage(terms, cox_snell),
        narrative.OPTIMISM: sample_size.patients_for_optimism(terms, cox_snell, event_share),
    }
    if len(times) and outcome.entry is None and outcome.competing is None:
        mean_follow_up = outcome.time.sum() / patients
        needed[narrative.OVERALL_RISK] = max(
            sample_size.patients_for_overall_risk(event_share / mean_follow_up, mean_follow_up, time) for time in times
        )
    table = pd.DataFrame({"criterion": list(needed), "needed": list(needed.values()), "patients": patients})
    table["met"] = table["needed"] <= patients
    sentence = narrative.sample_size(terms, r2, max(needed.values()), patients)
    finding = note(sentence) if is_tested else caveat(sentence)
    return Section([] if table["met"].all() else [finding], methods=[sentence], tables={"sample_size": table})
