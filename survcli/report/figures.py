"""A figure is drawn from the points that its analysis hands over, and saved."""

import warnings
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.drawing import COLOURS, STYLE, WIDTH
from survcli.report.catalogue import figure_exhibits


def save_figure(name: str, points: pd.DataFrame, time_unit: str | None, folder: Path, fonts: dict[Any, Any]) -> None:
    """Write the figure as PNG and PDF. `fonts` are matplotlib's settings for its text, from `style_for`."""
    with mpl.rc_context(STYLE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure = draw(name, points, time_unit)
        figure.set_dpi(STYLE["savefig.dpi"])
        if layout := figure.get_layout_engine():
            layout.execute(figure)
        # With any layout engine, even the one called "none", each file would be drawn twice.
        with mpl.rc_context({"figure.constrained_layout.use": False, "figure.autolayout": False}):
            figure.set_layout_engine(None)
            figure.savefig(folder / f"{name}.png")
            figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})


def draw(name: str, points: pd.DataFrame, time_unit: str | None) -> Figure:
    return (figure_exhibits([name])[name].draw or against_first_column)(points, time_unit)


def against_first_column(points: pd.DataFrame, time_unit: str | None) -> Figure:
    """Draw a plug-in's own figure: each further column of numbers against the first column."""
    figure = Figure((WIDTH, 3.2))
    axes, x = figure.subplots(), points.iloc[:, 0]
    if not pd.api.types.is_numeric_dtype(x):
        x = x.astype(object).map(str)
    for (name, column), colour in zip(points.iloc[:, 1:].select_dtypes("number").items(), cycle(COLOURS)):
        axes.plot(x, column.astype(float), "o", color=colour, markersize=3.5, label=str(name))
    axes.set_xlabel(str(x.name))
    if axes.lines:
        axes.legend(loc="best")
    return figure
