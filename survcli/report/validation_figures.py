"""These are the figures of validation: smooth calibration over the risks' histogram, and the decision curve."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from survcli.evaluation.narrative.common import duration
from survcli.report.style import BLUE, GREY, LABEL_LENGTH, ORANGE, panel_grid

HISTOGRAM_SHARE = 0.16  # of the range of risks, taken below zero


def calibration_at_horizons(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw the rows of groups as points, those with `smooth` as a curve, and those with `patients` as a histogram."""
    figure, panels = _panels(points["time"].nunique())
    for panel, (time, rows) in zip(panels, points.groupby("time", sort=False), strict=True):
        groups = rows.dropna(subset="predicted")
        highest = rows.filter(["predicted", "observed", "observed_upper", "risk", "smooth"]).max(axis=None)
        top = min(1, 1.1 * highest) or 1
        panel.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
        panel.vlines(groups["predicted"], groups["observed_lower"], groups["observed_upper"], color=BLUE, lw=1)
        panel.plot(groups["predicted"], groups["observed"], "o", color=BLUE, markersize=3.5, zorder=3)
        if "smooth" in rows:
            curve = rows.dropna(subset="smooth")
            panel.plot(curve["risk"], curve["smooth"], color=ORANGE, linewidth=1.4)
            band = curve["smooth_lower"], curve["smooth_upper"]
            panel.fill_between(curve["risk"], *band, color=ORANGE, alpha=0.2, lw=0)
        bottom = _histogram(panel, rows.dropna(subset="patients"), top) if "patients" in rows else 0
        ticks = [
            tick
            for tick in MaxNLocator(3 if len(panels) > 2 else 5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top)
            if tick <= top
        ]
        panel.set(title=_by(time, time_unit), aspect="equal", xticks=ticks, yticks=ticks)
        panel.set(xlim=(-0.04 * top, 1.04 * top), ylim=(bottom or -0.04 * top, 1.04 * top))
    panels[0].set_ylabel("Observed")
    figure.supxlabel("Predicted probability of the event", fontsize="medium")
    return figure


def _histogram(panel: Axes, bins: pd.DataFrame, top: float) -> float:
    """Draw the bins in a strip below zero, and return where it ends. Their areas are their numbers of patients."""
    bottom = -HISTOGRAM_SHARE * top
    density = bins["patients"].to_numpy(float) / (bins["bin_end"] - bins["bin_start"]).to_numpy()
    heights = bottom * (1 - 0.85 * density / density.max())
    corners = bins[["bin_start", "bin_start", "bin_end", "bin_end"]].to_numpy().ravel()
    outline = [level for height in heights for level in (bottom, height, height, bottom)]
    panel.fill_between(corners, bottom, outline, color=GREY, alpha=0.6, lw=0)
    return bottom


def net_benefit(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, panels = _panels(points["time"].nunique())
    for panel, (time, curve) in zip(panels, points.groupby("time", sort=False), strict=True):
        threshold = curve["threshold"]
        panel.plot(threshold, curve["model"], color=BLUE, linewidth=1.5, label="Treat by the model", zorder=3)
        panel.fill_between(threshold, curve["model_lower"], curve["model_upper"], color=BLUE, alpha=0.15, lw=0)
        panel.plot(threshold, curve["treat_all"], color=ORANGE, linewidth=1.2, linestyle="--", label="Treat all")
        panel.axhline(0, color="black", linewidth=0.8, label="Treat none")
        top = 1.05 * curve["model_upper"].iloc[0] if curve["model_upper"].iloc[0] > 0 else 0.01
        bottom = max(-top, min(-0.15 * top, 1.1 * curve["model"].min()))
        panel.set(title=_by(time, time_unit), xlim=(0, threshold.max()), ylim=(bottom, top))
    panels[0].set_ylabel("Net benefit")
    figure.supxlabel("Threshold: the risk above which to treat", fontsize="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def performance_by_subgroup(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw a forest plot of each subgroup's concordance, and of its calibration if it has one."""
    labels = {"c_index": "Concordance", "calibration_slope": "Calibration slope"}
    labels["observed_expected_events"] = "Observed / expected events"
    if "time" in points:
        labels["observed_expected"] = f"Observed / expected\n{_by(points['time'].dropna().iloc[0], time_unit).lower()}"
    shown, places = [name for name in labels if name in points], range(len(points))
    figure = Figure((2.2 + 1.7 * len(shown), 1.0 + 0.26 * len(points)))
    panels = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    for panel, name in zip(panels, shown, strict=True):
        panel.axvline(0.5 if name == "c_index" else 1, color=GREY, linewidth=0.6)
        lower, upper = (points.get(f"{name}_{side}", points[name]) for side in ("lower", "upper"))
        panel.hlines(places, lower, upper, color=BLUE, linewidth=1.2)
        panel.plot(points[name], places, "o", color=BLUE, markersize=4)
        panel.set_xlabel(labels[name])
    names = [
        f"{name}: {level}"[:LABEL_LENGTH] for name, level in zip(points["covariate"], points["level"], strict=True)
    ]
    panels[0].set_yticks(places, names)
    panels[0].set_ylim(len(points) - 0.4, -0.6)
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    """Return a panel for each horizon. One or two of them get more room."""
    figure, panels = panel_grid(count, shared=False)
    figure.set_figheight(figure.get_figheight() + 0.3)
    if count <= 2:
        figure.set_size_inches(1.8 + 3.0 * count, 4.0)
    elif count <= 4:
        figure.set_size_inches(9.4, 0.9 + 8.4 / count)
    return figure, panels


def _by(time: Any, time_unit: str | None) -> str:
    return f"By {duration(float(time), time_unit)}"


DRAW = {"net_benefit": net_benefit, "performance_by_subgroup": performance_by_subgroup}
