"""Checking a loss's own assumption about the hazard, on the training rows."""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.cohort import Cohort, Remarks, Sample
from survcli.evaluation.results import interval
from survcli.losses.cox import Cox
from survcli.losses.weibull import Weibull
from survcli.models.base import LossModel
from survcli.stats.bootstrap import Z_95
from survcli.stats.proportional import proportional_hazards_test
from survcli.training.newton import solve

LEVEL = 0.05


def check_assumption(model: LossModel, train: Cohort, remarks: Remarks) -> dict[str, pd.DataFrame]:
    if model.loss.assumes is None:
        return {}
    names, terms = model.hazard_terms(model.encode(train))
    sample = Sample(terms, train.stratified_by(model.inputs.strata))
    if model.loss.assumes == "constant hazard":
        return {"constant_hazard": _constant_hazard(sample, train, remarks)}
    cox = model.loss if isinstance(model.loss, Cox) else Cox(ties="efron")
    return {"proportional_hazards": _proportional_hazards(sample, names, cox, remarks)}


def _constant_hazard(sample: Sample, train: Cohort, remarks: Remarks) -> pd.DataFrame:
    """A Weibull regression on the same terms has shape 1 if the hazard is constant."""
    solution = solve(sample, Weibull().learn(sample.outcome), train.patient_codes)
    log_shape, error = solution.bias[-1], solution.bias_error[-1]
    shape, lower, upper = np.exp(log_shape + np.array([0, -Z_95, Z_95]) * error)
    p = chdtrc(1, (log_shape / error) ** 2)
    if p < LEVEL:
        remarks.note(
            f"The hazard is not constant: it {'falls' if shape < 1 else 'rises'} with time, with a Weibull shape "
            f"of {interval(shape, lower, upper, 2)}. The exponential survival curves are therefore "
            "miscalibrated; loss=weibull and loss=cox do not assume a constant hazard."
        )
    return pd.DataFrame([{"shape": shape, "shape_lower": lower, "shape_upper": upper, "p": p}])


def _proportional_hazards(sample: Sample, names: list[str], cox: Cox, remarks: Remarks) -> pd.DataFrame:
    coef = solve(sample, cox).coef
    each, overall = proportional_hazards_test(sample.x, coef, sample.outcome, cox.efron)
    table = pd.DataFrame({"term": names, "chi_square": each, "df": 1})
    if len(names) > 1:
        table.loc[len(table)] = "all terms", overall, len(names)
    table["p"] = chdtrc(table["df"], table["chi_square"])
    if table["p"].iloc[-1] < LEVEL:
        remarks.note(
            f"The hazards are not proportional, most clearly for {names[np.nanargmax(each)]}, so hazard ratios "
            "are averages over the follow-up. With loss=cox, data.strata frees one covariate of the assumption."
        )
    return table
