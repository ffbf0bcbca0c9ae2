"""What all figures share."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, RED, GREEN, GREY = "#0072B2", "#E69F00", "#D55E00", "#009E73", "#8C8C8C"
COLOURS = [BLUE, ORANGE, RED, GREEN, "#CC79A7", "#56B4E9", "#000000", GREY, "#882255", "#999933"]
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a column's name is text
}
PANELS_PER_ROW = 5
LABEL_LENGTH = 40


def panel_grid(count: int, shared: bool) -> tuple[Figure, list[Axes]]:
    columns = min(count, PANELS_PER_ROW)
    rows = -(-count // columns)
    figure = Figure((max(4.0, 0.6 + 1.9 * columns), 0.5 + 2.0 * rows))
    panels = list(figure.subplots(rows, columns, sharex=shared, sharey=shared, squeeze=False).flat)
    for unused in panels[count:]:
        unused.set_visible(False)
    for panel in panels[max(0, count - columns) : count]:
        panel.tick_params(labelbottom=True)
    return figure, panels[:count]


def labelled_rows(labels: pd.Series) -> tuple[Figure, Axes]:
    figure = Figure((5.5, 0.9 + 0.24 * len(labels)))
    axes = figure.subplots()
    short = [label if len(label) <= LABEL_LENGTH else "…" + label[-LABEL_LENGTH:] for label in map(str, labels)]
    axes.set_yticks(range(len(labels)), short)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    return figure, axes


def time_label(unit: str | None) -> str:
    return f"Time ({unit})" if unit else "Time"


def log_rank_label(p: float) -> str:
    return "" if pd.isna(p) else "Log-rank p < 0.001" if p < 0.001 else f"Log-rank p = {p:.3f}"
