"""The captions and figures of the choice of a model."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, StrMethodFormatter

from survcli.analyses.base import Exhibit, Heading
from survcli.analyses.drawing import BLUE, COLOURS, GREY, ORANGE, RED, WIDTH, panel_grid
from survcli.evaluation.metrics import METRICS

PANELS = {"Prediction": ["auroc", "auprc"], "Clustering": ["purity", "nmi", "ari", "silhouette"]}


def draw_validation_curves(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, panels = panel_grid(points["hidden"].nunique(), shared=True)
    chosen = points[points["chosen"]]
    lowest = chosen["cost_val"].min()
    for panel, (hidden, width) in zip(panels, points.groupby("hidden"), strict=True):
        others = width[~width["chosen"]].pivot(index="iteration", columns="restart", values="cost_val")
        if not others.empty:
            panel.plot(others, color=GREY, linewidth=0.5, alpha=0.6)
        curve = width[width["chosen"]].set_index("iteration")["cost_val"]
        selected = curve.min() == lowest
        colour = RED if selected else BLUE
        panel.plot(curve, color=colour, linewidth=1.3)
        panel.plot(curve.idxmin(), curve.min(), "o", color=colour, markersize=4)
        panel.axhline(lowest, color=RED, linewidth=0.6, linestyle=":")
        panel.set_title(f"H* = {hidden}" if selected else f"H = {hidden}", color=RED if selected else "black")
    # Overfitted restarts can climb without bound, so the scale is set by where the curves start.
    span = max(chosen.loc[chosen["iteration"] == 1, "cost_val"].max() - lowest, abs(lowest) * 0.01)
    panels[0].set_ylim(lowest - 0.08 * span, lowest + 1.15 * span)
    panels[0].set_xscale("log")
    panels[0].xaxis.set(major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator())
    figure.supxlabel("Iteration", fontsize="medium")
    figure.supylabel("Cost on Vl", fontsize="medium")
    return figure


def draw_bias(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((WIDTH, 3.2))
    axes, places = figure.subplots(), np.arange(len(points))
    axes.errorbar(places - 0.1, points["bias"], points["bias_se"], fmt="o", color=BLUE, label="bias ± SE")
    axes.plot(places + 0.1, points["optimism"], "D", color=ORANGE, markersize=5, label="optimism")
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.set_xticks(places, points["hidden"])
    axes.set(xlabel="Hidden units, H", ylabel="Cost on Ts")
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def draw_clusters(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((WIDTH, 6))
    cost, *panels = figure.subplots(3, sharex=True)
    cost.errorbar(points["clusters"], points["cost_val"], points["se"], fmt="o-", color=COLOURS[0], markersize=4)
    cost.set(title="Cost, with the SE of its excess", xticks=points["clusters"])
    for panel, (title, metrics) in zip(panels, PANELS.items(), strict=True):
        for metric, colour in zip(metrics, COLOURS, strict=False):
            panel.plot(
                points["clusters"], points[metric], "o-", color=colour, markersize=4, label=METRICS[metric].label
            )
        panel.set_title(title)
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1)
    for panel in (cost, *panels):
        panel.axvline(points.loc[points["selected"], "clusters"].iloc[0], color=GREY, linestyle=":")
    panels[-1].set_xlabel("K")
    return figure


TABLES = {
    "candidates": Exhibit(
        "Candidates",
        "Each setting's cost on the held-out patients that it was stopped on.",
        Heading.SELECTION,
        leads=True,
    ),
    "search": Exhibit(
        "Search",
        "The trials, ranked by their cross-validated cost in the training and validation sets.",
        Heading.SELECTION,
        leads=True,
    ),
    "selection": Exhibit(
        "Selection",
        "For each H, the network trained on Tr at the iteration and restart with the lowest cost on Vl. "
        "Ts plays no part in the choice.",
        Heading.SELECTION,
        leads=True,
    ),
    "trials": Exhibit(
        "Trials",
        "Best first. The score is on held-out patients outside the test set, and the methods say what it is. It is "
        "blank for a trial that could not be fitted.",
        Heading.SELECTION,
        leads=True,
    ),
    "bias": Exhibit(
        "Bias of choosing on Ts, for each H",
        "Bias: how much lower the Ts cost is when the iteration and restart are chosen on Ts rather than Vl. "
        "Optimism: how much worse that choice will do on new patients than it looks. Both are of the paper's refits.",
        Heading.SELECTION,
        leads=True,
    ),
    "bias_overall": Exhibit(
        "Overall bias of choosing on Ts",
        "The same two figures when H is chosen on Ts too, against H*. These are the ones in the conclusion.",
        Heading.SELECTION,
        leads=True,
    ),
    "comparison": Exhibit(
        "Networks against the regression",
        "The conclusion judges the first network, which is the saved model (under cross-validation, its counterpart in "
        "each fold). The regression is fitted on Le, with a cross-validated ridge penalty. The difference is the Ts "
        "cost less the regression's, paired by patient, with its 95% interval; below zero favours the network.",
        Heading.COMPARISON,
        leads=True,
    ),
    "refit": Exhibit(
        "The paper's refits, which are not saved",
        "As in Ciampi and Lechevallier's protocol, each network is trained again on Le from the same start, and set "
        "against the regression of model=linear. Nothing stops a refit from overfitting, nor that regression, so the "
        "conclusion does not rest on this table.",
        Heading.COMPARISON,
    ),
    "clusters": Exhibit(
        "Choice of K",
        "On the validation set. SE is that of the cost's excess over the lowest; the smallest K within it is chosen. "
        "K is 1 only if those clusters' outcomes differ by no more than chance explains.",
        Heading.SELECTION,
        leads=True,
    ),
}
FIGURES = {
    "curves": Exhibit(
        "Validation curves",
        "The cost on Vl for each H and up to ten restarts; the dot marks the chosen iteration.",
        Heading.SELECTION,
        draw=draw_validation_curves,
    ),
    "bias": Exhibit(
        "Bias of choosing on Ts",
        "Bias with one standard error, and optimism, for each H.",
        Heading.SELECTION,
        draw=draw_bias,
    ),
    "clusters": Exhibit(
        "Quality against K",
        "On the validation set; the dotted line is the chosen K.",
        Heading.SELECTION,
        draw=draw_clusters,
    ),
}
