"""What the saved model of a table has learned, shown on its own patients. None of their outcomes is used."""

import numpy as np

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.analyses.effects import curves, interactions
from survcli.analyses.importance import MAX_COLUMNS
from survcli.arrays import Floats
from survcli.cohort import Cohort, SlideCohort
from survcli.errors import listing
from survcli.evaluation.predictors.intervals import MAX_INCOMPLETE, MAX_TERMS, has_blanks
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.base import SurvivalModel
from survcli.outcomes import RIGHT_CENSORED
from survcli.stats.patients import patient_shares

MAX_ROWS = 5000  # from which the values of the curves are chosen
ROWS_FOR_EFFECTS = 40, 500  # the fewest and the most that are averaged over
ROWS_FOR_INTERACTIONS = 150, 2000
WORK = 1.5e8  # of each analysis, if that allows more than its fewest rows
MAX_WORK = 1e10  # about five seconds
TOO_COSTLY = "Effect curves and interactions are left out, because they would take too long for a model of this size."


def explain(model: SurvivalModel, learning: Cohort, seed: int) -> Section:
    """Return each covariate's effect curve, and the strongest interactions."""
    risk, rng = RiskFunction(model), np.random.default_rng(seed)
    if len(risk.variables) > MAX_COLUMNS:
        return Section([note(TOO_COSTLY)])
    if len(learning) > MAX_ROWS:
        learning = learning[np.sort(rng.choice(len(learning), MAX_ROWS, replace=False))]
    x, patients = model.encode(learning), learning.patient_codes
    shares = patient_shares(learning.stratified_by(None), patients)

    def drawn(count: int) -> Floats:
        """Draw rows in proportion to their patients' weights, evenly over the range of the risk."""
        bounds = np.cumsum(shares[by_risk]) / shares.sum()
        return x[by_risk[np.searchsorted(bounds, (np.arange(count) + 0.5) / count)]]

    values = [curves.shown_values(each, learning.covariates[each.name], patients) for each in risk.variables]
    too_rare = [each.name for each, own in zip(risk.variables, values, strict=True) if len(own) < 2]
    section = Section([note(_too_rare_for_curves(too_rare))])
    if len(too_rare) == len(values):
        return section
    work = sum(map(len, values)) * risk.work
    if work * ROWS_FOR_EFFECTS[0] > MAX_WORK:
        return Section([note(TOO_COSTLY)])
    by_risk = np.argsort(risk(x), kind="stable")
    rows = 1 if risk.is_additive else int(np.clip(WORK / work, *ROWS_FOR_EFFECTS))
    points = curves.effect_curves(risk, drawn(rows), values, _covariance(risk, learning))
    section += Section(tables={"effects": curves.effect_table(points)}, figures={"effects": points})
    if risk.has_no_interactions or len(risk.variables) < 2:
        return section

    work = interactions.predictions_per_row(len(risk.variables)) * risk.work
    sample = drawn(int(np.clip(WORK / work, *ROWS_FOR_INTERACTIONS)))
    donors = np.hstack([rng.permutation(sample[:, risk.owners == number]) for number in range(len(risk.variables))])
    table = interactions.interaction_table(risk, sample, donors)
    if (table["share_of_variance"] < interactions.NEGLIGIBLE).all():
        section += Section([note(_nearly_additive(interactions.NEGLIGIBLE))])
    return section + Section(tables={"interactions": table} if len(table) else {})


def _covariance(risk: RiskFunction, learning: Cohort) -> Floats | None:
    """Return the covariance of the coefficients, if the risk is their sum and intervals from it would be honest."""
    model = risk.model.as_regression()
    if model is None or model.solution is None or not risk.is_linear_predictor:
        return None
    solution = model.solution.by_cause(len(model.loss.directions))[0]
    if solution.covariance is None or not model.loss.of_interest.yields_hazard_ratios or len(solution.coef) > MAX_TERMS:
        return None
    if np.isnan(solution.error).any() or has_blanks(model, learning).mean() > MAX_INCOMPLETE:
        return None
    return solution.covariance


def _too_rare_for_curves(names: list[str]) -> str:
    return f"There is no effect curve for {listing(names)}: too few patients have other values." if names else ""


def _nearly_additive(share: float) -> str:
    return (
        f"The effects of the most influential covariates nearly add up: no interaction makes {share:.0%} of the risk "
        "score's variance."
    )


def _run(given: Developed) -> Section:
    model, learning = given.predictor.model.narrowed(given.learning, learned=True)
    return Section() if isinstance(learning, SlideCohort) else explain(model, learning, given.settings.seed)


ANALYSIS = Analysis(
    label="the effect curves",
    run=_run,
    needs=Developed,
    supports=RIGHT_CENSORED,
    key="effects",
    tables={
        "effects": Exhibit(
            "Effect of each covariate",
            "The ends of each effect curve, and the difference in the risk score between them. The reference values "
            "are the medians and the commonest levels. figures/effects.csv has every curve.",
            Heading.EXPLANATION,
        ),
        "interactions": Exhibit(
            "Strongest interactions",
            "Among the six most influential covariates. Strength is the standard deviation of the part of the risk "
            "score that needs both. This describes the model, and is no test of an interaction.",
            Heading.EXPLANATION,
        ),
    },
    figures={
        "effects": Exhibit(
            "Effect curves",
            "The mean change in the risk score when a covariate leaves its reference value and the others stay as they "
            "are (partial dependence). The largest effects come first, up to eight; dots on a line are quantiles.",
            Heading.EXPLANATION,
            variants={
                "effect_lower": (
                    "Effect curves",
                    "The log hazard ratio against the covariate's reference value, with its 95% interval, averaged "
                    "over any covariate that it interacts with. The largest effects come first, up to eight; dots on a "
                    "line are quantiles.",
                )
            },
            draw=curves.draw,
        ),
    },
)
