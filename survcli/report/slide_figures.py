"""These are the figures of an image model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from survcli.report.style import (
    BLUE,
    GREY,
    QUANTITIES,
    RED,
    curve_quantity,
    draw_censor_marks,
    draw_intervals,
    height_limits,
    in_years_if_long,
    labelled_rows,
    line_style,
    p_value_label,
    panel_grid,
    time_label,
)

RATIO_LIMITS = (1 / 16, 16)


def training(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((5.5, 3))
    axes, chosen = figure.subplots(), points[points["chosen"]]
    for _, curve in points.groupby("network"):
        axes.plot(curve["epoch"], curve["cost"], color=BLUE, linewidth=1)
    axes.plot(chosen["epoch"], chosen["cost"], "o", color=RED, markersize=4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel="Held-out cost")
    return figure


def stage_groups(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points, time_unit = in_years_if_long(points, time_unit)
    figure, panels = panel_grid(points["panel"].nunique(), shared=True)
    figure.set_figheight(figure.get_figheight() + 0.6)
    for panel, (stage, curves) in zip(panels, points.groupby("panel", sort=False), strict=True):
        for place, curve in curves.groupby("place"):
            panel.step(curve["time"], curve[curve_quantity(points)], where="post", **line_style(place))
            draw_censor_marks(panel, curve, place)
        panel.set(title=f"{stage}\n{p_value_label(curves)}", ylim=height_limits(points))
    groups = points.drop_duplicates("place").sort_values("place")
    lines = [Line2D([], [], **line_style(place)) for place in groups["place"]]
    figure.legend(lines, list(groups["group"]), loc="outside upper center", ncols=len(lines))
    panels[0].set_ylabel(QUANTITIES[curve_quantity(points)])
    figure.supxlabel(time_label(time_unit), fontsize="medium")
    return figure


def subgroups(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, axes = labelled_rows(points["subgroup"])
    places, limits = np.arange(len(points)), points[["hr_lower", "hr_upper"]].clip(*RATIO_LIMITS)
    draw_intervals(axes, points["hr_lower"], points["hr_upper"], RATIO_LIMITS)
    axes.plot(points["hr"], places, "o", color=BLUE, markersize=4)
    axes.axvline(1, color=GREY, linewidth=0.6)
    axes.set(xscale="log", xlabel="Hazard ratio per sd of the image score")
    axes.set_xlim(np.fmin(0.45, limits["hr_lower"].min() / 1.1), np.fmax(2.2, limits["hr_upper"].max() * 1.1))
    axes.xaxis.set(
        major_locator=LogLocator(2), major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator()
    )
    return figure


DRAW = {draw.__name__: draw for draw in (training, stage_groups, subgroups)}
