"""This checks a loss's own assumption about the hazard, on the learning set."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.arrays import Indices
from survcli.cohort import Cohort, Sample
from survcli.evaluation.narrative import survival as narrative
from survcli.evaluation.section import Section, caveat, note
from survcli.losses.competing import CompetingRisks
from survcli.losses.cox import Cox
from survcli.losses.fine_gray import FineGray
from survcli.losses.weibull import Weibull
from survcli.models.base import LossModel
from survcli.stats.bootstrap import Z_95
from survcli.stats.patients import needs_robust_variance
from survcli.stats.proportional import proportional_hazards_test
from survcli.training.newton import solve

LEVEL = 0.05


def check_assumption(model: LossModel, train: Cohort) -> Section:
    """Test the hazard of the event of interest, which under competing risks is the cause-specific one."""
    loss = model.loss.of_interest if isinstance(model.loss, CompetingRisks) else model.loss
    if isinstance(loss, FineGray) and train.outcome.competing is not None:
        return Section([note(narrative.FINE_GRAY_UNCHECKED)])
    if loss.assumes is None:
        return Section()
    names, terms = model.hazard_terms(model.encode(train))
    outcome, patients = train.stratified_by(model.inputs.strata), train.patient_codes
    sample = Sample(terms, replace(outcome, competing=None))
    hazard = "hazard" if outcome.competing is None else "cause-specific hazard"
    if loss.assumes == "constant hazard":
        return _constant_hazard(sample, patients, hazard)
    is_robust = outcome.features and needs_robust_variance(outcome, patients)
    cox = loss if isinstance(loss, Cox) else Cox(ties="efron")
    return _proportional_hazards(sample, names, cox, patients if is_robust else None, hazard)


def _constant_hazard(sample: Sample, patients: Indices, hazard: str) -> Section:
    """Test whether a Weibull regression on the same terms has shape 1, as it does if the hazard is constant."""
    weibull = Weibull().learn(sample.outcome)
    solution = solve(sample, weibull, patients)
    log_shape, error = weibull.log_shape_ + solution.bias[-1], solution.bias_error[-1]
    shape, lower, upper = np.exp(log_shape + np.array([0, -Z_95, Z_95]) * error)
    p = chdtrc(1, (log_shape / error) ** 2)
    table = pd.DataFrame([{"shape": shape, "shape_lower": lower, "shape_upper": upper, "p": p}])
    findings = [note(narrative.hazard_not_constant(hazard, shape, lower, upper))] if p < LEVEL else []
    return Section(findings, tables={"constant_hazard": table})


def _proportional_hazards(sample: Sample, names: list[str], cox: Cox, patients: Indices | None, hazard: str) -> Section:
    """Run the score test of `cox.zph`, or given the `patients` its robust form."""
    coef = solve(sample, cox).coef
    groups, terms = pd.factorize(np.array(names))  # the columns of a spline share a name, and are tested together
    each, overall = proportional_hazards_test(sample.x, coef, sample.outcome, cox.efron, patients, groups)
    table = pd.DataFrame({"term": terms, "chi_square": each, "df": np.bincount(groups)})
    if len(terms) > 1:
        table.loc[len(table)] = "all terms", overall, len(names)
    table["p"] = chdtrc(table["df"], table["chi_square"])
    if patients is not None:
        table["variance"] = "robust"
    is_rejected = table["p"].iloc[-1] < LEVEL
    worst = table[: len(terms)].sort_values(["p", "chi_square"], ascending=[True, False])["term"].iloc[0]
    findings = [caveat(narrative.hazards_not_proportional(hazard, worst, len(terms)))] if is_rejected else []
    return Section(findings, tables={"proportional_hazards": table})
