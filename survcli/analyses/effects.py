"""What the saved model of a table has learned, shown on its own patients. None of their outcomes is used.

A covariate's effect curve is the partial dependence of the risk on it (Friedman 2001), from its reference value.

Two covariates interact if the effect of changing one depends on the other. The measure is the total interaction index
(Fruth, Roustant and Kuhnt 2014). Like the numerator of Friedman's H, it is zero if the two effects add up, but its cost
grows only with the rows, and not with their square.
"""

from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.analyses.drawing import BLUE, GREY, shortened
from survcli.analyses.importance import MAX_COLUMNS
from survcli.arrays import Floats
from survcli.cohort import Cohort, SlideCohort
from survcli.data.encoder import Variable
from survcli.data.table.labels import BLANK, label_of
from survcli.data.table.schema import FEW_VALUES
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import listing
from survcli.evaluation.predictors.intervals import MAX_INCOMPLETE, MAX_TERMS, has_blanks
from survcli.evaluation.predictors.risk_function import RiskFunction, encoded
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.base import SurvivalModel
from survcli.models.linear import LinearModel
from survcli.outcomes import ANY_OUTCOME
from survcli.stats.bootstrap import Z_95
from survcli.stats.risk_sets import patient_shares

MAX_ROWS = 5000  # from which the values of the curves are chosen
ROWS_FOR_EFFECTS = 40, 500  # the fewest and the most that are averaged over
ROWS_FOR_INTERACTIONS = 150, 2000
WORK = 1.5e8  # of each analysis, if that allows more than its fewest rows
MAX_WORK = 1e10  # about five seconds
TOO_COSTLY = "Effect curves and interactions are left out, because they would take too long for a model of this size."

CANDIDATES = 6  # the most influential covariates, among which all pairs are measured
PAIRS_SHOWN = 5
NEGLIGIBLE = 0.01  # as a share of the risk's variance
ROUNDING = 1e-9  # as a share of the risk's standard deviation

QUANTILES = np.array([0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975])
STEPS_IN_RANGE = 30  # A value is rounded to a power of ten that divides the range at least this finely.
PANELS = 8
PANEL_SIZE = 2.0, 1.65  # inches, like the margins
LEFT, RIGHT, TOP, BELOW_PANEL, BETWEEN = 0.7, 0.1, 0.1, 0.55, 0.2
TITLE_LENGTH = 26
LEVEL_CHARACTERS = 21  # that fit side by side under a panel
MAX_LEVELS = 12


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

    values = [shown_values(each, learning.covariates[each.name], patients) for each in risk.variables]
    too_rare = [each.name for each, own in zip(risk.variables, values, strict=True) if len(own) < 2]
    section = Section([note(_too_rare_for_curves(too_rare))])
    if len(too_rare) == len(values):
        return section
    work = sum(map(len, values)) * risk.work
    if work * ROWS_FOR_EFFECTS[0] > MAX_WORK:
        return Section([note(TOO_COSTLY)])
    by_risk = np.argsort(risk(x), kind="stable")
    rows = 1 if risk.is_additive else int(np.clip(WORK / work, *ROWS_FOR_EFFECTS))
    points = effect_curves(risk, drawn(rows), values, _covariance(risk, learning))
    section += Section(tables={"effects": effect_table(points)}, figures={"effects": points})
    if risk.has_no_interactions or len(risk.variables) < 2:
        return section

    work = predictions_per_row(len(risk.variables)) * risk.work
    sample = drawn(int(np.clip(WORK / work, *ROWS_FOR_INTERACTIONS)))
    donors = np.hstack([rng.permutation(sample[:, risk.owners == number]) for number in range(len(risk.variables))])
    table = interaction_table(risk, sample, donors)
    if (table["share_of_variance"] < NEGLIGIBLE).all():
        section += Section([note(_nearly_additive(NEGLIGIBLE))])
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


def predictions_per_row(covariates: int) -> int:
    candidates = min(covariates, CANDIDATES)
    return 1 + covariates + candidates * (candidates - 1) // 2


def interaction_table(risk: RiskFunction, x: Floats, donors: Floats) -> pd.DataFrame:
    """Tabulate the strongest pairs, by giving each row the values of its donor for one covariate and for both.

    `strength` is the standard deviation of the part of the risk that needs both covariates, and `share_of_variance` is
    its square over the variance of the risk. Pairs without any interaction are left out.
    """
    intact, singles = risk(x), np.eye(len(risk.variables), dtype=bool)
    changes = risk.mixed(x, donors[:, None], singles) - intact[:, None]
    influential = np.argsort(-np.square(changes).mean(0), kind="stable")[:CANDIDATES]
    first, second = np.array(list(combinations(influential, 2))).T
    together = risk.mixed(x, donors[:, None], singles[first] | singles[second]) - intact[:, None]
    strength = np.sqrt(np.square(together - changes[:, first] - changes[:, second]).mean(0)) / 2
    names, spread = np.array([variable.name for variable in risk.variables]), intact.std() or np.inf
    table = pd.DataFrame(
        {
            "covariate": names[first],
            "other_covariate": names[second],
            "strength": strength,
            "share_of_variance": (strength / spread) ** 2,
        }
    )
    return table[strength > ROUNDING * spread].nlargest(PAIRS_SHOWN, "strength").reset_index(drop=True)


def shown_values(variable: Variable, column: pd.Series, patients: np.ndarray) -> list:
    """Return the values at which to show the effect, with None for a blank. None is particular to a few patients."""

    def is_common(rows: np.ndarray) -> bool:
        return len(np.unique(patients[rows])) >= FEWEST_SHOWN

    if variable.levels is not None:
        codes = variable.codes(column)[0]
        return [
            level for code, level in enumerate(variable.levels) if level == variable.fill or is_common(codes == code)
        ]
    numbers = column.to_numpy(float)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) <= FEW_VALUES:
        values = np.array([value for value in distinct if is_common(numbers == value)])
    else:
        values = _round_quantiles(pd.Series(numbers).groupby(patients))
    has_blank_term = any(term.level == BLANK for term in variable.terms)
    return np.union1d(values, variable.fill).tolist() + [None] * has_blank_term


def _round_quantiles(by_patient: "pd.core.groupby.SeriesGroupBy") -> Floats:
    """Return rounded quantiles, short of the most extreme patients at either end."""
    lowest, highest = np.sort(by_patient.min().dropna()), np.sort(by_patient.max().dropna())
    if len(lowest) < 2 * FEWEST_SHOWN:
        return np.empty(0)
    low, high = lowest[FEWEST_SHOWN - 1], highest[-FEWEST_SHOWN]
    values = np.nanquantile(by_patient.obj, QUANTILES, method="nearest").clip(low, high)
    if np.ptp(values) == 0:  # nearly everyone has one value
        values = np.array([low, high])
    if np.ptp(values) == 0:
        return values
    rounded = values.round(-int(np.floor(np.log10(np.ptp(values) / STEPS_IN_RANGE))))
    return rounded[(rounded >= lowest[0]) & (rounded <= highest[-1])]


def effect_curves(risk: RiskFunction, x: Floats, values: list[list], covariance: Floats | None) -> pd.DataFrame:
    """Return the mean change in the risk of the rows `x` when a covariate goes from its reference to each of `values`.

    The covariates come in order of how far their curves range, and one with a single value is left out.
    With the `covariance` of a regression's coefficients, each effect has a 95% interval.
    """
    curves = []
    for number, (variable, own) in enumerate(zip(risk.variables, values, strict=True)):
        if len(own) < 2:
            continue
        others = np.zeros((len(own), x.shape[1]))
        others[:, risk.owners == number] = encoded(variable, own)
        replaced = np.tile(np.arange(len(values)) == number, (len(own), 1))
        mean, reference = risk.mixed(x, others, replaced).mean(0), _reference(variable, own)
        effect = mean - mean[reference]
        is_curve = variable.levels is None and len(own) - (None in own) > 2
        curve = {
            "covariate": variable.name,
            "level": [BLANK if value is None else None if is_curve else label_of(value) for value in own],
            "value": np.array(own if variable.levels is None else [None] * len(own), float),
            "effect": effect,
            "reference": np.arange(len(own)) == reference,
        }
        if covariance is not None:
            rows = (np.where(risk.owners == number, other, x) for other in others)
            terms = np.array([cast(LinearModel, risk.model).design.expand(each).mean(0) for each in rows])
            contrast = terms - terms[reference]
            margin = Z_95 * np.sqrt((contrast @ covariance * contrast).sum(1))
            curve |= {"effect_lower": effect - margin, "effect_upper": effect + margin}
        curves.append(pd.DataFrame(curve))
    return pd.concat(sorted(curves, key=lambda curve: -np.ptp(curve["effect"])), ignore_index=True)


def _reference(variable: Variable, values: list) -> int:
    """Return the place of a regression's reference level, or of the lower of two numbers, or else of the median."""
    if variable.levels is not None:
        return values.index(variable.levels[0] if variable.levels[0] in values else variable.fill)
    return 0 if len(values) - (None in values) == 2 else values.index(variable.fill)


def effect_table(curves: pd.DataFrame) -> pd.DataFrame:
    """Summarise each curve by where the risk is lowest and highest, and by the difference between the two."""
    labels = curves["level"].astype(object).fillna(curves["value"].map("{:.6g}".format))
    effects = curves.groupby("covariate", sort=False)["effect"]
    lowest, highest = effects.idxmin(), effects.idxmax()
    return pd.DataFrame(
        {
            "covariate": lowest.index,
            "reference_value": labels[curves["reference"]].to_numpy(),
            "lowest_risk_at": labels[lowest].to_numpy(),
            "highest_risk_at": labels[highest].to_numpy(),
            "difference_in_risk": (effects.max() - effects.min()).to_numpy(),
        }
    )


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw a panel for each of the first covariates, on one scale.

    The panels are placed by hand, because an automatic layout would cost more than the analysis.
    """
    curves = [curve for _, curve in points.groupby("covariate", sort=False)][:PANELS]
    columns = min(len(curves), 2)
    rows, (width, height) = -(-len(curves) // columns), PANEL_SIZE
    size = np.array([LEFT + columns * width + RIGHT, TOP + rows * height])
    figure = Figure(tuple(size))
    figure.set_layout_engine("none")
    heights = pd.concat(curves).filter(regex="^effect")
    low, high = heights.min(axis=None), heights.max(axis=None)
    margin = 0.08 * (high - low) or 1
    for number, curve in enumerate(curves):
        row, column = divmod(number, columns)
        corner = np.array([LEFT + column * width, (rows - 1 - row) * height + BELOW_PANEL]) / size
        panel = figure.add_axes((*corner, *(np.array([width - BETWEEN, height - BELOW_PANEL]) / size)))
        panel.axhline(0, color=GREY, linewidth=0.6)
        panel.set_ylim(low - margin, high + margin)
        _draw_curve(panel, curve)
        panel.set_xlabel(shortened(str(curve["covariate"].iloc[0]), TITLE_LENGTH))
        panel.xaxis.set_label_coords(0.5, -0.24)
        if column:
            panel.yaxis.set_visible(False)
        else:
            panel.yaxis.set_major_locator(MaxNLocator(4))
    figure.supylabel("Change in risk score", x=0.08 / size[0], fontsize="medium")
    return figure


def _draw_curve(panel: Axes, curve: pd.DataFrame) -> None:
    """Draw a line through the numbers, and a point for each level. A number's blanks are a level to its right."""
    numbers, levels = curve[curve["level"].isna()], curve[curve["level"].notna()]
    levels = levels.loc[levels["effect"].abs().where(~levels["reference"], np.inf).nlargest(MAX_LEVELS).index]
    levels = levels.sort_index()
    if len(numbers):
        start, end = numbers["value"].min(), numbers["value"].max()
        span = end - start
        ticks = [tick for tick in MaxNLocator(4 - len(levels)).tick_values(start, end) if start <= tick <= end]
        places = np.full(len(levels), end + 0.35 * span)
        panel.plot(numbers["value"], numbers["effect"], "o-", color=BLUE, markersize=2, linewidth=1.3)
        if "effect_lower" in curve:
            bounds = numbers["effect_lower"], numbers["effect_upper"]
            panel.fill_between(numbers["value"], *bounds, color=BLUE, alpha=0.15, linewidth=0)
        panel.set_xticks([*ticks, *places], [f"{tick:g}" for tick in ticks] + ["blank"] * len(levels))
        panel.set_xlim(start - 0.05 * span, end + (0.5 if len(levels) else 0.05) * span)
    else:
        places = np.arange(len(levels))
        _label_levels(panel, levels)
        panel.set_xlim(-0.5 - 0.04 * len(levels), len(levels) - 0.5)
    if len(levels):
        panel.plot(places, levels["effect"], "o", color=BLUE, markersize=4)
        if "effect_lower" in curve:
            panel.vlines(places, levels["effect_lower"], levels["effect_upper"], color=BLUE, linewidth=1)


def _label_levels(panel: Axes, levels: pd.DataFrame) -> None:
    """Write the levels under the axis. If they do not fit there, write each upwards, beside its point."""
    labels = list(map(str, levels["level"]))
    if max(map(len, labels)) * len(labels) <= LEVEL_CHARACTERS:
        panel.set_xticks(range(len(labels)), labels)
        return
    panel.set_xticks([])
    low, high = panel.get_ylim()
    upwards: dict[str, Any] = {"rotation": 90, "ha": "right", "va": "bottom", "fontsize": "x-small"}
    for place, label in enumerate(labels):
        corner = place, low + 0.02 * (high - low)
        panel.annotate(shortened(label, TITLE_LENGTH), corner, (-1.5, 0), textcoords="offset points", **upwards)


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
    supports=ANY_OUTCOME,
    key="effects",
    tables={
        "effects": Exhibit(
            "Effect of each covariate",
            "The ends of each effect curve, and the difference in the risk score between them. The reference is "
            "a category's first level, the lower of two numbers, or the median. figures/effects.csv has every curve.",
            Heading.EXPLANATION,
        ),
        "interactions": Exhibit(
            "Strongest interactions",
            "Among the six most influential covariates. Strength is the standard deviation of the part of the risk "
            "score that needs both. This describes the model, and is no test of an interaction.",
            Heading.EXPLANATION,
            is_detail=True,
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
            draw=draw,
        ),
    },
)
