"""These are a regression's figures: the forest plot, and the scaled Schoenfeld residuals."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, NullLocator, StrMethodFormatter

from survcli.report.style import BLUE, GREY, LABEL_LENGTH, RED, shortened, time_label

FOREST_ROWS = 60
WIDEST_RATIO = 20  # on either side of 1; an interval that goes further ends in an arrow
PANELS_PER_ROW = 4


def forest(points: pd.DataFrame, time_unit: str | None) -> Figure:
    shown = points[:FOREST_ROWS].reset_index(drop=True)
    figure = Figure((7.5, 0.9 + 0.22 * len(shown)))
    axes = figure.subplots()
    bounds = shown[["adjusted", "adjusted_lower", "adjusted_upper"]].clip(1 / WIDEST_RATIO, WIDEST_RATIO)
    low, high = min(bounds.min(axis=None), 1 / 1.1), max(bounds.max(axis=None), 1.1)
    margin = (high / low) ** 0.04
    axes.set(xscale="log", xlim=(low / margin, high * margin), ylim=(len(shown) - 0.5, -0.5))
    for number, (_, rows) in enumerate(shown.groupby("covariate", sort=False)):
        if number % 2 == 0:
            axes.axhspan(rows.index[0] - 0.5, rows.index[-1] + 0.5, color=GREY, alpha=0.1, lw=0)
    axes.axvline(1, color=GREY, linewidth=0.6)
    axes.hlines(shown.index, bounds["adjusted_lower"], bounds["adjusted_upper"], color=BLUE, lw=1.2)
    _mark(axes, shown["adjusted"].between(low, high), shown["adjusted"], "s")
    _mark(axes, shown[["adjusted", "adjusted_lower"]].min(axis=1) < low, pd.Series(low, shown.index), "<")
    _mark(axes, shown[["adjusted", "adjusted_upper"]].max(axis=1) > high, pd.Series(high, shown.index), ">")
    references = shown.index[shown["note"] == "reference"]
    axes.plot(np.ones(len(references)), references, "s", color=GREY, markerfacecolor="white", markersize=4)

    axes.set_yticks(shown.index, [f"{_cut(row.covariate, 32)}: {_cut(row.level)}" for row in shown.itertuples()])
    right = axes.secondary_yaxis("right")
    right.set_yticks(shown.index, [_estimate(row) for _, row in shown.iterrows()])
    for each, side in ((axes, "left"), (right, "right")):
        each.tick_params(axis="y", length=0)
        each.spines[side].set_visible(False)
    ticks = (
        [0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20] if high / low > 15 else [0.1, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 10]
    )
    axes.xaxis.set(
        major_locator=FixedLocator(ticks if high / low > 2 else [0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 1.75]),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_locator=NullLocator(),
    )
    axes.set_xlabel(f"Adjusted {shown['hazard'][0]} hazard ratio" if "hazard" in shown else "Adjusted hazard ratio")
    if len(points) > len(shown):
        axes.set_title(f"The first {len(shown)} of {len(points)} rows", loc="left")
    return figure


def _mark(axes: Axes, wanted: pd.Series, places: pd.Series, marker: str) -> None:
    axes.plot(places[wanted], places.index[wanted], marker, color=BLUE, markersize=4.5)


def _cut(label: str, length: int = LABEL_LENGTH // 2) -> str:
    return label if len(label) <= length else f"{label[: length - 1]}…"


def _estimate(row: pd.Series) -> str:
    note = "" if pd.isna(row["note"]) else row["note"]  # a stored table reads an empty note as missing
    if pd.isna(row["adjusted"]):
        return _cut(note, LABEL_LENGTH)
    ratio, lower, upper = (
        f"{value:.2f}" if 0.1 <= value < 100 else f"{value:.3g}"
        for value in row[["adjusted", "adjusted_lower", "adjusted_upper"]]
    )
    interval = "" if pd.isna(row["adjusted_lower"]) else f" ({lower} to {upper})"
    curve = f"; whole curve {_p_value(row['p'])}" if pd.notna(row.get("p_nonlinear")) else ""
    return f"{ratio}{interval} {_cut(note, LABEL_LENGTH)}{curve}".strip()


def _p_value(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def schoenfeld(points: pd.DataFrame, time_unit: str | None) -> Figure:
    terms = list(points.groupby("term", sort=False))
    rows = -(-len(terms) // PANELS_PER_ROW)
    columns = -(-len(terms) // rows)
    figure = Figure((max(4.0, 0.4 + 2.0 * columns), 0.4 + 1.8 * rows))
    for number, (term, curve) in enumerate(terms, 1):
        panel, p = figure.add_subplot(rows, columns, number), curve["p"].iloc[0]
        panel.axhline(0, color=GREY, linewidth=0.6)
        panel.axhline(curve["constant"].iloc[0], color=RED, linewidth=0.9, linestyle="--")
        panel.fill_between(curve["time"], curve["lower"], curve["upper"], color=BLUE, alpha=0.15, lw=0)
        panel.plot(curve["time"], curve["coef"], color=BLUE)
        panel.locator_params(nbins=4)
        kind = "spline; " if curve["is_spline"].iloc[0] else ""
        panel.set_title(f"{shortened(str(term), 22)}\n{kind}{_p_value(p)}")
    figure.supxlabel(time_label(time_unit), fontsize="medium")
    figure.supylabel("Log hazard ratio", fontsize="medium")
    return figure


DRAW = {draw.__name__: draw for draw in (forest, schoenfeld)}
