"""The curves of groups, with their bands, censor marks and numbers at risk, which several analyses show."""

import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import FROM_ENTRY, Exhibit, Heading
from survcli.analyses.drawing import (
    QUANTITIES,
    curve_quantity,
    draw_censor_marks,
    height_limits,
    in_years_if_long,
    line_style,
    p_value_label,
    shortened,
    time_label,
)
from survcli.disclosure import FEW, is_few

WEIGHTED = "The estimates are weighted by data.weight; the counts are not."
CENSORING_WEIGHTED = "Some kinds of patient were censored sooner than others, so the curves have censoring weights."
MARKS = "A tick marks a short stretch of time with censoring. "
MOST_BANDS = 4  # more would hide the curves
LEGEND_CHARACTERS = 64  # that fit across the figure
NAME_LENGTH = 28


def curves_exhibit(groups: str, patients: str, heading: Heading) -> Exhibit:
    """Return the entry of a figure of curves by group, with a variant for each kind of outcome."""
    shown = "with numbers at risk, and 95% bands for up to four groups. " + MARKS
    return Exhibit(
        f"Survival by {groups}",
        f"Kaplan-Meier curves, {shown}{patients}",
        heading,
        additions={"weighted": WEIGHTED, "censoring_weighted": CENSORING_WEIGHTED},
        draw=draw_curves,
        variants={
            "incidence": (
                f"Cumulative incidence by {groups}",
                f"Aalen-Johansen curves of the event of interest, {shown}{patients}",
            ),
            "mean_count": (
                f"Recurrent events by {groups}",
                f"The mean cumulative count of events, {shown}{FROM_ENTRY}{patients}",
            ),
            "from_entry": (
                f"Survival by {groups}",
                "Kaplan-Meier curves, conditional on being free of events at the group's first entry, "
                f"{shown}{FROM_ENTRY}{patients}",
            ),
        },
    )


def draw_curves(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points, time_unit = in_years_if_long(points, time_unit)
    groups, quantity = list(points.groupby("group", sort=False)), curve_quantity(points)
    names = [shortened(str(name), NAME_LENGTH) for name, _ in groups]
    figure = Figure((6, 3.9 + 0.2 * len(groups)))
    axes, counts = figure.subplots(2, sharex=True, height_ratios=[3.2, 0.22 * len(groups)])
    lines = []
    for row, (_, curve) in enumerate(groups):
        style = line_style(row)
        lines += axes.step(curve["time"], curve[quantity], where="post", label=names[row], **style)
        if len(groups) <= MOST_BANDS:
            band = curve["time"], curve["lower"], curve["upper"]
            axes.fill_between(*band, step="post", color=style["color"], alpha=0.13, linewidth=0)
        draw_censor_marks(axes, curve, row)
        for point in curve[curve["tick"]].itertuples():
            counts.text(
                point.time, row, FEW if is_few(point.at_risk) else f"{point.at_risk:,}", ha="center", va="center"
            )
    axes.set_xticks(points.loc[points["tick"], "time"].unique())
    axes.set(ylim=height_limits(points), ylabel=QUANTITIES[quantity], xlabel=time_label(time_unit))
    axes.tick_params(labelbottom=True)
    axes.set_title(p_value_label(points), loc="right")
    columns = max(1, LEGEND_CHARACTERS // (8 + max(map(len, names))))
    title = shortened(str(points["by"].iloc[0]), LEGEND_CHARACTERS) if "by" in points else None
    figure.legend(lines, names, loc="outside upper center", ncols=columns, title=title, handlelength=3)
    counts.set_title("Number at risk", loc="left")
    counts.set_yticks(range(len(groups)), names)
    counts.set(ylim=(len(groups) - 0.5, -0.5), frame_on=False)
    counts.tick_params(length=0, labelbottom=False, pad=12)
    return figure
