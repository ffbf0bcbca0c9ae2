"""This explains the saved model of a table on the patients that it learned from. It uses none of their outcomes."""

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.narrative import explanation as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.survival import effects, interactions
from survcli.evaluation.survival.importance import MAX_COLUMNS
from survcli.evaluation.survival.intervals import MAX_INCOMPLETE, MAX_TERMS, has_blanks
from survcli.evaluation.survival.risk_function import RiskFunction
from survcli.findings import note
from survcli.models.base import SurvivalModel
from survcli.models.linear import LinearModel
from survcli.stats.patients import patient_shares

MAX_ROWS = 5000  # from which the values of the curves are chosen
ROWS_FOR_EFFECTS = 40, 500  # the fewest and the most that are averaged over
ROWS_FOR_INTERACTIONS = 150, 2000
WORK = 1.5e8  # of each analysis, if that allows more than its fewest rows
MAX_WORK = 1e10  # about five seconds


def explain(model: SurvivalModel, learning: Cohort, seed: int) -> Section:
    """Return each covariate's effect curve, and the strongest interactions."""
    risk, rng = RiskFunction(model), np.random.default_rng(seed)
    if len(risk.variables) > MAX_COLUMNS:
        return Section([note(narrative.TOO_COSTLY)])
    if len(learning) > MAX_ROWS:
        learning = learning[np.sort(rng.choice(len(learning), MAX_ROWS, replace=False))]
    x, patients = model.encode(learning), learning.patient_codes
    shares = patient_shares(learning.stratified_by(None), patients)

    def drawn(count: int) -> Floats:
        """Draw rows in proportion to their patients' weights, evenly over the range of the risk."""
        bounds = np.cumsum(shares[by_risk]) / shares.sum()
        return x[by_risk[np.searchsorted(bounds, (np.arange(count) + 0.5) / count)]]

    values = [effects.shown_values(each, learning.covariates[each.name], patients) for each in risk.variables]
    too_rare = [each.name for each, own in zip(risk.variables, values, strict=True) if len(own) < 2]
    section = Section([note(narrative.too_rare_for_curves(too_rare))])
    if len(too_rare) == len(values):
        return section
    work = sum(map(len, values)) * risk.work
    if work * ROWS_FOR_EFFECTS[0] > MAX_WORK:
        return Section([note(narrative.TOO_COSTLY)])
    by_risk = np.argsort(risk(x), kind="stable")
    rows = 1 if risk.is_additive else int(np.clip(WORK / work, *ROWS_FOR_EFFECTS))
    curves = effects.effect_curves(risk, drawn(rows), values, _covariance(risk, learning))
    section += Section(tables={"effects": effects.effect_table(curves)}, figures={"effects": curves})
    if risk.has_no_interactions or len(risk.variables) < 2:
        return section

    work = interactions.predictions_per_row(len(risk.variables)) * risk.work
    sample = drawn(int(np.clip(WORK / work, *ROWS_FOR_INTERACTIONS)))
    donors = np.hstack([rng.permutation(sample[:, risk.owners == number]) for number in range(len(risk.variables))])
    table = interactions.interaction_table(risk, sample, donors)
    if (table["share_of_variance"] < interactions.NEGLIGIBLE).all():
        section += Section([note(narrative.nearly_additive(interactions.NEGLIGIBLE))])
    return section + Section(tables={"interactions": table} if len(table) else {})


def _covariance(risk: RiskFunction, learning: Cohort) -> Floats | None:
    """Return the covariance of the coefficients, if the risk is their sum and intervals from it would be honest."""
    model = risk.model
    if not isinstance(model, LinearModel) or model.solution is None or not risk.is_linear_predictor:
        return None
    solution = model.solution.by_cause(len(model.loss.directions))[0]
    if solution.covariance is None or not model.loss.of_interest.yields_hazard_ratios or len(solution.coef) > MAX_TERMS:
        return None
    if np.isnan(solution.error).any() or has_blanks(model, learning).mean() > MAX_INCOMPLETE:
        return None
    return solution.covariance
