"""Heatmaps are written as pictures, as GeoJSON for QuPath, and on a page of their own, since they show patients."""

import io
import json
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from survcli.analyses.drawing import STYLE, shortened
from survcli.evaluation.heatmaps import Heatmap, Heatmaps, Patch
from survcli.report.page import render
from survcli.report.slide_picture import RISK_COLOURS, TAIL, slide_picture

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
GALLERY_COLUMNS = 8
QUICK_PNG = {"compress_level": 2}


def write_heatmaps(folder: Path, heatmaps: Heatmaps) -> None:
    """Write the heatmaps and their page. All slides share one scale of colours."""
    (folder / "slides").mkdir(parents=True, exist_ok=True)
    scale = Normalize(*np.quantile(np.concatenate([each.risk for each in heatmaps.maps]), [TAIL, 1 - TAIL]))
    names = [quote(each.slide, safe=" ") for each in heatmaps.maps]
    if len({name.casefold() for name in names}) < len(names):  # files of one name in several folders
        names = [f"{quote(each.case, safe=' ')} {number}" for number, each in enumerate(heatmaps.maps, 1)]
    galleries = {name: own for name, own in (("highest", heatmaps.highest), ("lowest", heatmaps.lowest)) if own}
    with mpl.rc_context(STYLE):
        for name, heatmap in zip(names, heatmaps.maps, strict=True):
            slide_picture(heatmap, scale).savefig(folder / "slides" / f"{name}.png", dpi="figure", pil_kwargs=QUICK_PNG)
            if heatmap.geometry.in_pixels:
                (folder / "slides" / f"{name}.geojson").write_text(json.dumps(_features(heatmap, scale)), "utf-8")
        for name, patches in galleries.items():
            _gallery(patches).savefig(folder / f"{name}_patches.png", pil_kwargs=QUICK_PNG)
    page = render("heatmaps", maps=list(zip(heatmaps.maps, map(quote, names), strict=True)), galleries=galleries)
    (folder / "index.html").write_text(page, encoding="utf-8")


def _features(heatmap: Heatmap, scale: Normalize) -> dict:
    """Return GeoJSON with a tile for each patch, in pixels of level 0 from the corner of the scanned area.

    QuPath crops a slide to that area, and measures from its corner.
    """
    geometry = heatmap.geometry
    squares = geometry.coords[:, None] - (geometry.bounds[:2] or 0) + SQUARE * geometry.extent
    colours = RISK_COLOURS(scale(heatmap.risk), bytes=True)[:, :3].tolist()
    measured = pd.DataFrame({"risk": heatmap.risk, "attention": heatmap.attention}).dropna(axis=1).round(5)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [square]},
            "properties": {"objectType": "tile", "color": colour, "measurements": own},
        }
        for square, colour, own in zip(squares.round().tolist(), colours, measured.to_dict("records"), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _gallery(patches: list[Patch]) -> Figure:
    rows = -(-len(patches) // GALLERY_COLUMNS)
    figure = Figure((1.2 * GALLERY_COLUMNS, 1.4 * rows))
    for place, patch in enumerate(patches, 1):
        panel = figure.add_subplot(rows, GALLERY_COLUMNS, place)
        panel.imshow(Image.open(io.BytesIO(patch.jpeg)))
        panel.set_title(f"{shortened(patch.slide, 14)}: {patch.risk:.3g}", fontsize=7)
        panel.set_axis_off()
    return figure
