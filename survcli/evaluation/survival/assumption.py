"""This checks a loss's own assumption about the hazard, on the learning set."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Sample
from survcli.evaluation.narrative import assumption as narrative
from survcli.evaluation.section import Section
from survcli.findings import caveat, headline, note
from survcli.losses.competing import CompetingRisks
from survcli.losses.cox import Cox
from survcli.losses.fine_gray import FineGray
from survcli.losses.time_varying import TimeVarying
from survcli.losses.weibull import Weibull
from survcli.models.base import RISK_SCORE, LossModel
from survcli.models.linear import LinearModel
from survcli.stats.bootstrap import Z_95
from survcli.stats.patients import needs_robust_variance
from survcli.stats.proportional import proportional_hazards_test
from survcli.training.newton import solve

LEVEL = 0.05
MAX_TERMS = 200
EVENTS_PER_TERM = 2
FEWEST_EVENTS = 10  # among the patients who differ from a term's usual value


def check_assumption(model: LossModel, train: Cohort) -> Section:
    """Test the hazard of the event of interest, which under competing risks is the cause-specific one."""
    loss = model.loss.of_interest if isinstance(model.loss, CompetingRisks) else model.loss
    if isinstance(loss, FineGray) and train.outcome.competing is not None:
        return Section([note(narrative.FINE_GRAY_UNCHECKED)])
    if loss.assumes is None and not isinstance(loss, TimeVarying):
        return Section()
    x = model.encode(train)
    names, terms = model.hazard_terms(x)
    outcome, patients = train.stratified_by(model.inputs.strata), train.patient_codes
    sample = Sample(terms, replace(outcome, competing=None))
    hazard = "hazard" if outcome.competing is None else "cause-specific hazard"
    if loss.assumes == "constant hazard":
        return _constant_hazard(sample, patients, hazard)
    is_robust = outcome.features and needs_robust_variance(outcome, patients)
    cox = loss if isinstance(loss, Cox) else Cox(ties="efron")
    coef, is_regression, notes = solve(sample, cox).coef, isinstance(model, LinearModel), []
    if model.estimator.needs == "survival" and not is_regression:
        # A network's covariates are each tested for an effect that changes with time, beside its risk score.
        if x.shape[1] > min(MAX_TERMS, outcome.event.sum() / EVENTS_PER_TERM):
            notes = [note(narrative.ONLY_RISK_SCORE_TESTED)]
        else:
            covariates, values = _covariate_terms(model, x, outcome.event)
            names, coef = names + covariates, np.append(coef, np.zeros(len(covariates)))
            sample = replace(sample, x=np.hstack([terms, values]))
    table = _proportional_hazards(sample, coef, names, cox, patients if is_robust else None)
    is_rejected, named, likeliest = _changing_terms(table)
    if isinstance(loss, TimeVarying):
        gain = model.metrics.get("time_varying_gain")
        state = headline if is_rejected or (gain or 0) > narrative.CLEAR_GAIN else note
        notes.insert(0, state(narrative.effects_over_time(hazard, gain, is_rejected, named or likeliest * is_rejected)))
    elif is_rejected:
        notes.insert(0, caveat(narrative.hazards_not_proportional(hazard, named, likeliest, is_regression)))
    return Section(notes, tables={"proportional_hazards": table})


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


def _covariate_terms(model: LossModel, x: Floats, event: Flags) -> tuple[list[str], Floats]:
    """Return the covariate of each term to test beside a network's risk score, and the terms' values.

    A number is tested by its normal scores, so that a few outliers cannot raise an alarm.
    """
    names = np.array([variable.name for variable, _ in model.inputs.encoder.terms])
    kept = _have_enough_events(x, event)
    ranks = pd.DataFrame(x[:, kept]).rank().to_numpy()
    return names[kept].tolist(), ndtri((ranks - 0.5) / len(x))


def _have_enough_events(x: Floats, event: Flags) -> Flags:
    """Flag the terms whose test can be trusted, which excludes the indicator of a level with few events."""
    values = x[event]
    return (values != np.quantile(values, 0.5, axis=0, method="lower")).sum(0) >= FEWEST_EVENTS


def _proportional_hazards(
    sample: Sample, coef: Floats, names: list[str], cox: Cox, patients: Indices | None
) -> pd.DataFrame:
    """Tabulate the score test of `cox.zph`, or given the `patients` its robust form."""
    groups, terms = pd.factorize(np.array(names))  # the columns of a spline share a name, and are tested together
    each, overall = proportional_hazards_test(sample.x, coef, sample.outcome, cox.efron, patients, groups)
    table = pd.DataFrame({"term": terms, "chi_square": each, "df": np.bincount(groups)})
    if len(terms) > 1:
        table.loc[len(table)] = "all terms", overall, np.linalg.matrix_rank(sample.x.T @ sample.x, rtol=1e-12)
    table["p"] = chdtrc(table["df"], table["chi_square"])
    if len(terms) > 1:
        # The level is shared equally between the test of all terms and the terms' own tests.
        is_trusted = np.bincount(groups, _have_enough_events(sample.x, sample.outcome.event)) > 0
        own = _holm(table["p"][:-1].where(is_trusted))
        table["p_adjusted"] = np.minimum(2 * np.append(own, table["p"].iloc[-1]), 1)
    if patients is not None:
        table["variance"] = "robust"
    return table


def _holm(p: pd.Series) -> pd.Series:
    """Return the p-values adjusted by Holm's method. A blank one stays blank, and is not counted."""
    ordered = p.dropna().sort_values()
    return (ordered * np.arange(len(ordered), 0, -1)).cummax().reindex(p.index)


def _changing_terms(table: pd.DataFrame) -> tuple[bool, list[str], list[str]]:
    """Return whether any test rejects, the terms whose effects change with time, and the likeliest term, if any."""
    is_rejected = table.get("p_adjusted", table["p"]) < LEVEL
    terms = table[:-1].sort_values(["p", "chi_square"], ascending=[True, False])["term"]
    named = terms[is_rejected[terms.index]].tolist()
    if named != [RISK_SCORE]:
        named = [name for name in named if name != RISK_SCORE]
    return bool(is_rejected.any()), named, terms[:1].tolist()
