"""This figure shows how far a regression's predictions move when it is fitted to another sample."""

import pandas as pd
from matplotlib.figure import Figure

from survcli.evaluation.narrative.common import duration
from survcli.report.style import BLUE, GREY


def instability(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((4.2, 4.0))
    axes, time = figure.subplots(), points["time"].iloc[0]
    top = min(1, 1.05 * points["upper"].max()) or 1
    axes.plot([0, top], [0, top], color=GREY, linewidth=0.6)
    axes.fill_between(points["risk"], points["lower"], points["upper"], color=BLUE, alpha=0.15, lw=0)
    axes.vlines(points["risk"], points["lower"], points["upper"], color=BLUE, lw=1)
    axes.set(xlim=(0, top), ylim=(0, top), aspect="equal", ylabel="Risk from the refitted models")
    axes.set_xlabel(f"Predicted risk by {duration(time, time_unit)}")
    return figure
