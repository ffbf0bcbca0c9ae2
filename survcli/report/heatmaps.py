"""Heatmaps are written as pictures, as GeoJSON for QuPath, and on a page of their own, since they show patients.

A picture has the slide beside smooth maps of its patches' risk and attention.
"""

import io
import json
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import IdentityTransform
from PIL import Image
from scipy import ndimage

from survcli.analyses.drawing import STYLE, shortened
from survcli.arrays import Floats
from survcli.data.slides.patch_file import Geometry
from survcli.evaluation.heatmaps import Heatmap, Heatmaps, Patch
from survcli.report.page import render

SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
GALLERY_COLUMNS = 8
QUICK_PNG = {"compress_level": 2}

RISK_COLOURS, ATTENTION_COLOURS = mpl.colormaps["RdYlBu_r"], mpl.colormaps["viridis"]
TAIL = 0.001  # the share of patches beyond each end of a colour scale, which is less than a small lesion's
PIXELS_PER_PATCH = 16
PANEL_SIDES = (500, 1600)  # the least and the most pixels along a panel's longer side
CELLS_PER_PATCH = 8  # along a side, in the grid on which values are smoothed
SMOOTHING = 0.35  # the sd of the Gaussian, in patches; a lone patch keeps 70% of its difference from its neighbours
OPACITY = 0.7  # of the colours, over the slide in grey
WIDE = 1.8  # times its height, beyond which a slide's panels are stacked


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


def slide_picture(heatmap: Heatmap, scale: Normalize) -> Figure:
    geometry = heatmap.geometry
    overview = Image.open(io.BytesIO(geometry.overview)) if geometry.overview else None
    area = _area(geometry)
    wanted = PIXELS_PER_PATCH * area[2:].max() / geometry.extent
    longest = np.clip(max(wanted, max(overview.size) / 2 if overview else 0), *PANEL_SIDES)
    width, height = np.maximum(1, area[2:] / area[2:].max() * longest).round().astype(int).tolist()

    layers = [("Risk of the patch", heatmap.risk, ScalarMappable(scale, RISK_COLOURS))]
    if heatmap.attention is not None:
        weights = Normalize(0, max(2, np.quantile(heatmap.attention, 1 - TAIL)))
        layers.append(("Attention; 1 is the mean", heatmap.attention, ScalarMappable(weights, ATTENTION_COLOURS)))
    slide = overview.resize((width, height)) if overview else Image.new("RGB", (width, height), "white")
    figure, places = _layout(width, height, len(layers) + (overview is not None))
    if overview:
        figure.figimage(np.asarray(slide), *places[0][0], origin="upper")
    if geometry.microns:
        _draw_scale_bar(figure, places[0][0], width, area[2] * geometry.microns / width)
    smoothed, ground = _smoother(geometry, area, (width, height)), slide.convert("L").convert("RGB")
    for (corner, new_bar), (label, values, colours) in zip(places[-len(layers) :], layers, strict=True):
        smooth, covered = smoothed(values)
        painted = Image.fromarray(colours.to_rgba(smooth, bytes=True)[..., :3])
        mask = Image.fromarray((255 * covered * (OPACITY if overview else 1)).astype(np.uint8))
        figure.figimage(np.asarray(Image.composite(painted, ground, mask)), *corner, origin="upper")
        figure.colorbar(colours, new_bar(), orientation="horizontal", label=label, ticks=MaxNLocator(4))
    figure.suptitle(
        f"{shortened(heatmap.slide, 36)}; the case's image risk is {heatmap.case_risk:.2f}", fontsize="medium"
    )
    return figure


def _area(geometry: Geometry) -> Floats:
    """Return the x, y, width and height of what is drawn: the scanned area, or else the patches with a margin."""
    if geometry.overview:
        return np.array(geometry.bounds, float)
    return np.concatenate(
        [geometry.coords.min(0) - geometry.extent / 2, np.ptp(geometry.coords, axis=0) + 2 * geometry.extent]
    )


def _smoother(geometry: Geometry, area: Floats, size: tuple[int, int]) -> Callable[[Floats], tuple[Floats, Floats]]:
    """Return a function from the patches' values to each pixel's smoothed value and how far patches cover it.

    A value is a weighted mean of patches alone, so the glass does not dilute the edge of the tissue.
    """
    cells = np.minimum(size, np.ceil(CELLS_PER_PATCH * area[2:] / geometry.extent)).astype(int)
    zoom = cells / area[2:]
    first = np.rint((geometry.coords - area[:2]) * zoom).astype(int).clip(0, cells - 1)
    last = np.rint((geometry.coords + geometry.extent - area[:2]) * zoom).astype(int).clip(first + 1, cells)
    sigma = SMOOTHING * geometry.extent * zoom[::-1]

    def summed(values: Floats) -> Floats:
        """Add up the values of the patches that cover each cell. Patches may overlap."""
        steps = np.zeros(cells[::-1] + 1)
        for rows, columns, sign in ((first, first, 1), (first, last, -1), (last, first, -1), (last, last, 1)):
            np.add.at(steps, (rows[:, 1], columns[:, 0]), sign * values)
        return steps.cumsum(0).cumsum(1)[:-1, :-1]

    def enlarged(grid: Floats) -> Floats:
        return np.asarray(Image.fromarray(grid.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))

    counts = summed(np.ones(len(first)))
    nearby = ndimage.gaussian_filter(counts, sigma).clip(1e-9)
    covered = enlarged(ndimage.gaussian_filter(1.0 * (counts > 0), sigma / 2))
    covered = (4 * covered - 1.25).clip(0, 1)  # rounds the corners of the outline, and keeps it sharp
    return lambda values: (enlarged(ndimage.gaussian_filter(summed(values), sigma) / nearby), covered)


def _layout(width: int, height: int, count: int) -> tuple[Figure, list[tuple[tuple[int, int], Callable[[], Axes]]]]:
    """Return a figure, and for each panel its lower left pixel and a function that makes the axes of its colour bar."""
    dpi = min(300, round(max(width, height) / 4))  # text stays legible when a page shrinks the picture
    gap, top, below, bar = round(0.15 * dpi), round(0.35 * dpi), round(0.7 * dpi), 2 * dpi
    columns, rows = (1, count) if width > WIDE * height else (count, 1)
    across, down = max(width, bar) + 2 * gap, height + below
    whole = np.array([max(columns * across, 5 * dpi), rows * down + top])
    figure = Figure(tuple(whole / dpi), dpi)
    figure.set_layout_engine("none")

    def place(number: int) -> tuple[tuple[int, int], Callable[[], Axes]]:
        middle = whole[0] / 2 + (number % columns - (columns - 1) / 2) * across
        bottom = (rows - 1 - number // columns) * down + below
        box = np.array([[middle - bar / 2, bottom - 0.2 * dpi], [bar, 0.1 * dpi]]) / whole
        return (round(middle - width / 2), bottom), lambda: figure.add_axes(tuple(box.flat))

    return figure, [place(number) for number in range(count)]


def _draw_scale_bar(figure: Figure, corner: tuple[int, int], width: int, microns_per_pixel: float) -> None:
    """Draw a bar of a round length below the left corner of a panel."""
    most = microns_per_pixel * width / 5
    length = max(each for each in 10 ** np.floor(np.log10(most)) * np.array([1, 2, 5]) if each <= most)
    x, y = corner[0], corner[1] - 0.1 * figure.dpi
    figure.add_artist(
        Line2D(
            [x, x + length / microns_per_pixel],
            [y, y],
            color="black",
            solid_capstyle="butt",
            transform=IdentityTransform(),
        )
    )
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    figure.text(x, y - 0.05 * figure.dpi, label, va="top", transform=IdentityTransform())
