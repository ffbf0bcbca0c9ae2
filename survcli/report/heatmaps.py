"""Heatmaps as pictures, as GeoJSON for QuPath, and on a page of their own, since they show patients."""

import io
import json
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image

from survcli.protocol.heatmaps import Heatmap, Heatmaps, Patch
from survcli.report.page import render
from survcli.report.style import STYLE

COLOURS = mpl.colormaps["RdYlBu_r"]
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
GALLERY_COLUMNS = 8


def write_heatmaps(folder: Path, heatmaps: Heatmaps) -> None:
    """All slides share one scale of colours."""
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
    figure = Figure((9 if geometry.overview else 5.5, 4.4))
    panels = figure.subplots(1, 2 if geometry.overview else 1, squeeze=False)[0]
    cells = PolyCollection(
        list(_squares(heatmap)), array=heatmap.risk, cmap=COLOURS, norm=scale, lw=0, antialiased=False
    )
    panels[-1].add_collection(cells)
    if geometry.overview:
        (x, y, width, height), image = geometry.bounds, Image.open(io.BytesIO(geometry.overview))
        for panel, shown in zip(panels, (image, image.convert("L").convert("RGB")), strict=True):
            panel.imshow(shown, extent=(x, x + width, y + height, y))
            panel.set(xlim=(x, x + width), ylim=(y + height, y))
        cells.set_alpha(0.65)
    else:
        panels[0].autoscale_view()
        panels[0].set(aspect="equal", yinverted=True)
    for panel in panels:
        panel.set_axis_off()
    figure.colorbar(cells, ax=panels[-1], shrink=0.7, label="Risk of the patch")
    figure.suptitle(f"{heatmap.slide}; the case's risk is {heatmap.case_risk:.2f}", fontsize="medium")
    return figure


def _features(heatmap: Heatmap, scale: Normalize) -> dict:
    """A tile for each patch, in pixels of level 0."""
    colours = COLOURS(scale(heatmap.risk), bytes=True)[:, :3].tolist()
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [square]},
            "properties": {"objectType": "tile", "color": colour, "measurements": {"risk": round(risk, 5)}},
        }
        for square, colour, risk in zip(_squares(heatmap).round().tolist(), colours, heatmap.risk.tolist(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": features}


def _gallery(patches: list[Patch]) -> Figure:
    rows = -(-len(patches) // GALLERY_COLUMNS)
    figure = Figure((1.2 * GALLERY_COLUMNS, 1.4 * rows))
    for place, patch in enumerate(patches, 1):
        panel = figure.add_subplot(rows, GALLERY_COLUMNS, place)
        panel.imshow(Image.open(io.BytesIO(patch.jpeg)))
        panel.set_title(f"{patch.slide[:14]}: {patch.risk:.2f}", fontsize=7)
        panel.set_axis_off()
    return figure
