"""A covariate's effect curve is the partial dependence of the risk on it (Friedman 2001), from its reference value."""

from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from survcli.analyses.drawing import BLUE, GREY, shortened
from survcli.arrays import Floats
from survcli.data.encoder import Variable
from survcli.data.table.labels import BLANK, label_of
from survcli.data.table.schema import FEW_VALUES
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.predictors.risk_function import RiskFunction, encoded
from survcli.models.linear import LinearModel
from survcli.stats.bootstrap import Z_95

QUANTILES = np.array([0.025, 0.05, 0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.975])
STEPS_IN_RANGE = 30  # A value is rounded to a power of ten that divides the range at least this finely.
PANELS = 8
PANELS_PER_ROW = 4
PANEL_SIZE = 1.9, 1.9  # inches, like the margins
LEFT, RIGHT, TOP, BELOW_PANEL, BETWEEN = 0.7, 0.1, 0.1, 0.55, 0.2
TITLE_LENGTH = 26
LEVEL_CHARACTERS = 21  # that fit side by side under a panel
MAX_LEVELS = 12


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
    With the `covariance` of a regression's coefficients,
    each effect has a 95% interval.
    """
    curves = []
    for number, (variable, own) in enumerate(zip(risk.variables, values, strict=True)):
        if len(own) < 2:
            continue
        others = np.zeros((len(own), x.shape[1]))
        others[:, risk.owners == number] = encoded(variable, own)
        replaced = np.tile(np.arange(len(values)) == number, (len(own), 1))
        mean, reference = risk.mixed(x, others, replaced).mean(0), own.index(variable.fill)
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
    columns = len(curves) if len(curves) <= PANELS_PER_ROW else -(-len(curves) // 2)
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
        panel.xaxis.set_label_coords(0.5, -0.22)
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
