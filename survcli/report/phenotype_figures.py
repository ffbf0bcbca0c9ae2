"""The figures of a model that clusters visits."""

import pandas as pd
from matplotlib.figure import Figure

from survcli.report.catalogue import HEADINGS
from survcli.report.style import COLOURS, GREY

PANELS = {"Prediction": ["auroc", "auprc"], "Clustering": ["purity", "nmi", "ari", "silhouette"]}


def transitions(points: pd.DataFrame, time_unit: str | None) -> Figure:
    shares = points.pivot(index="from", columns="to", values="share")
    figure = Figure((1.6 + 0.55 * max(4, len(shares)), 1.2 + 0.55 * max(4, len(shares))))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, line in enumerate(shares.to_numpy()):
        for column, share in enumerate(line):
            text = f"{share:.0%}" if share > 0 else ""
            axes.text(column, row, text, ha="center", va="center", color="white" if share > 0.6 else "black")
    axes.set_xticks(range(len(shares)), shares.columns)
    axes.set_yticks(range(len(shares)), shares.index)
    axes.set(xlabel="Phenotype at the next visit", ylabel="Phenotype at a visit")
    return figure


def clusters(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((9, 3))
    cost, *panels = figure.subplots(1, 3, sharex=True)
    cost.errorbar(points["clusters"], points["cost_val"], points["se"], fmt="o-", color=COLOURS[0], markersize=4)
    cost.set(title="Cost, with the SE of its excess", xticks=points["clusters"])
    for panel, (title, metrics) in zip(panels, PANELS.items(), strict=True):
        for metric, colour in zip(metrics, COLOURS, strict=False):
            panel.plot(
                points["clusters"], points[metric], "o-", color=colour, markersize=4, label=HEADINGS.get(metric, metric)
            )
        panel.set_title(title)
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), handlelength=1)
    for panel in (cost, *panels):
        panel.axvline(points.loc[points["selected"], "clusters"].iloc[0], color=GREY, linestyle=":")
        panel.set_xlabel("K")
    return figure


DRAW = {draw.__name__: draw for draw in (transitions, clusters)}
