"""Heatmaps as pictures, as GeoJSON for QuPath, and on a page of their own, since they show patients."""

import io
import json
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from survcli.evaluation.heatmaps import Heatmap, Heatmaps, Patch
from survcli.report.page import render
from survcli.report.style import STYLE

COLOURS = mpl.colormaps["RdYlBu_r"]
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
GALLERY_COLUMNS = 8


def write_heatmaps(folder: Path, heatmaps: Heatmaps) -> None:
    """Write the heatmaps and their page. All slides share one scale of colours."""
    (folder / "slides").mkdir(parents=True, exist_ok=True)
    scale = Normalize(*np.quantile(np.concatenate([each.risk for each in heatmaps.maps]), [0.02, 0.98]))
    names = [quote(each.slide, safe=" ") for each in heatmaps.maps]
    if len({name.casefold() for name in names}) < len(names):  # files of one name in several folders
        names = [f"{quote(each.case, safe=' ')} {number}" for number, each in enumerate(heatmaps.maps, 1)]
    galleries = {"highest": heatmaps.highest, "lowest": heatmaps.lowest} if heatmaps.highest else {}
    with mpl.rc_context(STYLE):
        for name, heatmap in zip(names, heatmaps.maps, strict=True):
            _picture(heatmap, scale).savefig(folder / "slides" / f"{name}.png")
            if heatmap.geometry.in_pixels:
                (folder / "slides" / f"{name}.geojson").write_text(json.dumps(_features(heatmap, scale)), "utf-8")
        for name, patches in galleries.items():
            _gallery(patches).savefig(folder / f"{name}_patches.png")
    page = render("heatmaps", maps=list(zip(heatmaps.maps, map(quote, names), strict=True)), galleries=galleries)
    (folder / "index.html").write_text(page, encoding="utf-8")


def _squares(heatmap: Heatmap) -> np.ndarray:
    return heatmap.geometry.coords[:, None] + SQUARE * heatmap.geometry.extent


def _picture(heatmap: Heatmap, scale: Normalize) -> Figure:
    geometry = heatmap.geometry
    layers = [("Risk of the patch", heatmap.risk, COLOURS, scale)]
    if heatmap.attention is not None:
        weights = Normalize(0, max(2, np.quantile(heatmap.attention, 0.98)))
        layers.append(("Attention; 1 is the mean", heatmap.attention, mpl.colormaps["viridis"], weights))
    image = Image.open(io.BytesIO(geometry.overview)) if geometry.overview else None
    count = len(layers) + (image is not None)
    figure = Figure((1 + 4 * count, 4.4))
    panels = figure.subplots(1, count, squeeze=False)[0]
    for panel, (label, values, colours, norm) in zip(panels[-len(layers) :], layers, strict=True):
        cells = PolyCollection(list(_squares(heatmap)), array=values, cmap=colours, norm=norm, lw=0, antialiased=False)
        cells.set_alpha(1 if image is None else 0.65)
        panel.add_collection(cells)
        panel.autoscale_view()
        figure.colorbar(cells, ax=panel, shrink=0.7, label=label)
    for panel in panels:
        panel.set(aspect="equal", yinverted=True)
        panel.set_axis_off()
        if image is not None:
            x, y, width, height = geometry.bounds
            shown = image if panel is panels[0] else image.convert("L").convert("RGB")
            panel.imshow(shown, extent=(x, x + width, y + height, y))
            panel.set(xlim=(x, x + width), ylim=(y + height, y))
    figure.suptitle(f"{heatmap.slide}; the case's risk is {heatmap.case_risk:.2f}", fontsize="medium")
    return figure


def _features(heatmap: Heatmap, scale: Normalize) -> dict:
    """Return GeoJSON with a tile for each patch, in pixels of level 0."""
    colours = COLOURS(scale(heatmap.risk), bytes=True)[:, :3].tolist()
    measured = pd.DataFrame({"risk": heatmap.risk, "attention": heatmap.attention}).dropna(axis=1).round(5)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [square]},
            "properties": {"objectType": "tile", "color": colour, "measurements": own},
        }
        for square, colour, own in zip(
            _squares(heatmap).round().tolist(), colours, measured.to_dict("records"), strict=True
        )
    ]
    return {"type": "FeatureCollection", "features": features}


def _gallery(patches: list[Patch]) -> Figure:
    rows = -(-len(patches) // GALLERY_COLUMNS)
    figure = Figure((1.2 * GALLERY_COLUMNS, 1.4 * rows))
    for place, patch in enumerate(patches, 1):
        panel = figure.add_subplot(rows, GALLERY_COLUMNS, place)
        panel.imshow(Image.open(io.BytesIO(patch.jpeg)))
        panel.set_title(f"{patch.slide[:14]}: {patch.risk:.3g}", fontsize=7)
        panel.set_axis_off()
    return figure
