"""What all figures share, and the curves of groups with their numbers at risk, which several analyses show."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from survcli.analyses.base import FROM_ENTRY, Exhibit, Heading
from survcli.disclosure import FEW, is_few
from survcli.time_units import DAYS, TimeScale, duration

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, GREY = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#8C8C8C"
# Neighbours differ in lightness too, and curves in their dashes, so that they can be told apart in grey.
COLOURS = [BLUE, ORANGE, "#661100", GREEN, "#CC79A7", "#000000", "#56B4E9", RED, GREY, "#999933"]
DASHES = ["-", "-", (0, (5, 1.2)), (0, (1.2, 1.2)), (0, (5, 1.2, 1.2, 1.2))]
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # otherwise every draw measures the axes again, to place the title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a column's name is text
}
WIDTH = 4.8  # inches; the text of a wider figure is too small when it is fitted to a phone
LABEL_LENGTH = 36
QUANTITIES = {"survival": "Survival", "incidence": "Cumulative incidence", "mean_count": "Mean number of events"}

WEIGHTED = "The estimates are weighted by data.weight; the counts are not."
CENSORING_WEIGHTED = "Some kinds of patient were censored sooner than others, so the curves have censoring weights."
MARKS = "A tick marks a short stretch of time with censoring. A curve ends where few patients are left. "
MOST_BANDS = 4  # more would hide the curves
LEGEND_CHARACTERS = 52  # that fit across the figure
NAME_LENGTH = 22


def panel_grid(count: int, shared: bool) -> tuple[Figure, list[Axes]]:
    """Return about square panels in rows of two, or of three if there are many."""
    columns = min(count, 2 if count <= 6 else 3)
    rows = -(-count // columns)
    figure = Figure((WIDTH, 0.5 + rows * min(3.5, 4.2 / columns)))
    panels = list(figure.subplots(rows, columns, sharex=shared, sharey=shared, squeeze=False).flat)
    for unused in panels[count:]:
        unused.set_visible(False)
    for panel in panels[max(0, count - columns) : count]:
        panel.tick_params(labelbottom=True)
    return figure, panels[:count]


def labelled_rows(labels: pd.Series) -> tuple[Figure, Axes]:
    figure = Figure((WIDTH, 0.9 + 0.24 * len(labels)))
    axes = figure.subplots()
    axes.set_yticks(range(len(labels)), [shortened(str(label), LABEL_LENGTH) for label in labels])
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return figure, axes


def shortened(label: str, length: int) -> str:
    """Cut out the middle of a long label, since labels often differ only at one end."""
    if len(label) <= length:
        return label
    return label[: (length - 1) // 2] + "…" + label[-(length // 2) :]


def line_style(place: int) -> dict[str, Any]:
    """Return the colour and the dashes of a group's curve."""
    return {"color": COLOURS[place % len(COLOURS)], "linestyle": DASHES[place % len(DASHES)]}


def draw_intervals(axes: Axes, lower: pd.Series, upper: pd.Series, limits: tuple[float, float]) -> None:
    """Draw an interval in each row of a forest plot. One that passes the limits ends there in an arrow."""
    rows = np.arange(len(lower))
    axes.hlines(rows, lower.clip(*limits), upper.clip(*limits), color=BLUE)
    for is_clipped, limit, arrow in ((lower < limits[0], limits[0], "<"), (upper > limits[1], limits[1], ">")):
        if is_clipped.any():
            axes.plot(np.full(is_clipped.sum(), limit), rows[is_clipped], arrow, color=BLUE, markersize=5)


def in_years_if_long(curves: pd.DataFrame, unit: str | None) -> tuple[pd.DataFrame, str | None]:
    """Return the curves and their unit, which becomes years for a long follow-up in days."""
    if unit != "days" or "year_tick" not in curves:
        return curves, unit
    years, is_tick = curves["time"] / DAYS["years"], curves["year_tick"].eq(True)
    return curves.assign(time=years.mask(is_tick, (2 * years).round() / 2), tick=is_tick), "years"


def draw_censor_marks(axes: Axes, curve: pd.DataFrame, place: int) -> None:
    if "censored" in curve and len(marks := curve[curve["censored"]]):
        colour = line_style(place)["color"]
        axes.scatter(marks["time"], marks[curve_quantity(curve)], s=28, color=colour, marker="|", linewidths=0.8)


def p_value_label(curves: pd.DataFrame) -> str:
    """Return the name and the p-value of the test between groups, given the points of their curves."""
    first = curves.iloc[0]
    test, p = (first["test"].capitalize(), first["p"]) if "test" in curves else ("Log-rank", first["log_rank_p"])
    if "within_strata" in curves:
        test += " within strata,"
    return "" if pd.isna(p) else f"{test} {p_value_text(p)}"


def p_value_text(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def curve_quantity(curves: pd.DataFrame) -> str:
    """Return the column that holds the height of the curves."""
    return next(name for name in QUANTITIES if name in curves)


def height_limits(curves: pd.DataFrame) -> tuple[float, float]:
    """Return the range of the y axis. Incidences can all be small, and a band's wide tail must not set the scale."""
    quantity = curve_quantity(curves)
    if quantity == "survival":
        return 0, 1.02
    top = min(1.05 * curves["upper"].max(), 1.4 * curves[quantity].max()) or 1
    return 0, min(top, 1.02) if quantity == "incidence" else top


def by_horizon(time: Any, time_unit: str | None) -> str:
    return f"By {duration(float(time), time_unit)}"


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
            "turnbull": (
                f"Survival by {groups}",
                f"Turnbull's curves, {shown}Only those who are known to be free of the event count as at risk. A fall "
                f"between two visits is drawn at their middle. {patients}",
            ),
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
    figure = Figure((WIDTH, 3.5 + 0.2 * len(groups)))
    axes, counts = figure.subplots(2, sharex=True, height_ratios=[2.8, 0.22 * len(groups)])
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
    axes.set(ylim=height_limits(points), ylabel=QUANTITIES[quantity], xlabel=TimeScale(time_unit).label())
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
