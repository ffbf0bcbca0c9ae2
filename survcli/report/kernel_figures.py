"""The figures of a kernel network, and of any model of a class or a number."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from survcli.report.catalogue import HEADINGS
from survcli.report.style import BLUE, GREY, RED, panel_grid


def smoothing(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((5.5, 3.2))
    axes, error, chosen = figure.subplots(), points.columns[1], points[points["selected"]]
    axes.plot(points["sigma"], points[error], ".-", color=BLUE)
    axes.plot(chosen["sigma"], chosen[error], "o", color=RED)
    axes.set(xscale="log", xlabel="σ", ylabel=f"Leave-one-out {HEADINGS.get(error, error)}")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set_title(f"σ = {chosen['sigma'].iloc[0]:.3g}", color=RED)
    return figure


def agreement(points: pd.DataFrame, time_unit: str | None) -> Figure:
    groups = list(points.groupby(points["panel"].fillna(""), sort=False))
    figure, panels = panel_grid(len(groups), shared=True)
    figure.set_figheight(max(figure.get_figheight(), 3.4 if len(groups) == 1 else 0))
    span = points.filter(regex="predicted|observed").stack().agg(["min", "max"])
    for panel, (name, rows) in zip(panels, groups, strict=True):
        panel.plot(span, span, color=GREY, linewidth=0.6)
        panel.vlines(rows["predicted"], rows["observed_lower"], rows["observed_upper"], color=BLUE, lw=1)
        panel.plot(rows["predicted"], rows["observed"], "o", color=BLUE, markersize=3.5)
        panel.set(title=name, aspect="equal")
    panels[0].set_ylabel("Observed")
    figure.supxlabel("Predicted", fontsize="medium")
    return figure


DRAW = {"smoothing": smoothing, "class_calibration": agreement, "number_calibration": agreement}
