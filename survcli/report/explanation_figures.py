"""This draws each covariate's effect curve."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from survcli.report.style import BLUE, GREY, shortened

PANELS = 8
PANELS_PER_ROW = 4
PANEL_SIZE = 1.9, 1.9  # inches, like the margins
LEFT, RIGHT, TOP, BELOW_PANEL, BETWEEN = 0.7, 0.1, 0.1, 0.55, 0.2
TITLE_LENGTH = 26
LEVEL_CHARACTERS = 21  # that fit side by side under a panel
MAX_LEVELS = 12


def effects(points: pd.DataFrame, time_unit: str | None) -> Figure:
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


DRAW = {"effects": effects}
