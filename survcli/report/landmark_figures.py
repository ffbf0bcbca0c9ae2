"""This figure shows how well the curves from visits do at each landmark."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.report.style import BLUE, GREY, ORANGE

MODELS = {"": ("network", BLUE, -1), "cox_": ("Cox on the last visit", ORANGE, 1)}  # by the prefix of their columns
PANELS = {"auc": "AUC", "brier": "Brier score"}
MOST_LANDMARKS = 6  # of more, this many are drawn, evenly spread
OFFSET = 0.015  # of the longest window, so that the two models' intervals do not hide each other


def landmarks(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points = points.astype({"landmark": float, "window": float})
    times = points["landmark"].unique()
    times = times[np.linspace(0, len(times) - 1, min(len(times), MOST_LANDMARKS)).round().astype(int)]
    figure = Figure((max(4.8, 0.8 + 2.2 * len(times)), 4.8))
    grid = figure.subplots(len(PANELS), len(times), sharex=True, sharey="row", squeeze=False)
    offset = OFFSET * points["window"].max()
    for panels, landmark in zip(grid.T, times, strict=True):
        own = points[points["landmark"] == landmark]
        for panel, metric in zip(panels, PANELS, strict=True):
            for prefix, (label, colour, side) in MODELS.items():
                name, x = prefix + metric, own["window"] + side * offset
                if name in own:
                    panel.plot(x, own[name], "o-", color=colour, markersize=3.5, linewidth=1, label=label)
                    panel.vlines(x, own[f"{name}_lower"], own[f"{name}_upper"], color=colour, linewidth=1)
        panels[1].plot(own["window"], own["brier_km"], "x:", color=GREY, markersize=4, label="no covariates")
        panels[0].set_title(f"Landmark {landmark:g}, {own['at_risk'].iloc[0]:,} at risk")
    for panel, label in zip(grid[:, 0], PANELS.values(), strict=True):
        panel.set_ylabel(label)
    grid[1, 0].set_xlim(left=0)
    grid[1, 0].set_ylim(bottom=0)
    figure.supxlabel("Window after the landmark" + (f" ({time_unit})" if time_unit else ""), fontsize="medium")
    figure.legend(*grid[1, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


DRAW = {"landmarks": landmarks}
