"""Heatmaps, their GeoJSON and their galleries."""

from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from PIL import Image
from pytest import approx

from survcli.data.slides import embedding_file
from survcli.data.slides.patch_file import Geometry, as_jpeg
from survcli.evaluation.heatmaps import Heatmap, Heatmaps, heatmaps_of
from survcli.report.heatmaps import _smoother, write_heatmaps
from tests.support import read_json

GRID = np.column_stack(np.divmod(np.arange(25), 5)).astype(float)


def test_geojson_is_measured_from_the_corner_of_the_scanned_area():
    overview = as_jpeg(Image.new("RGB", (60, 60), "pink"))
    geometry = Geometry(100 * GRID + [7100, 9000], 100, True, overview, (7000, 9000, 600, 600), 0.5)
    write_heatmaps(Path("maps"), Heatmaps([Heatmap("case", "a", 0, geometry, np.arange(25.0), None)], [], []))
    first = read_json("maps/slides/a.geojson")["features"][0]
    assert first["geometry"]["coordinates"] == [[[100, 0], [200, 0], [200, 100], [100, 100], [100, 0]]]


@pytest.mark.parametrize(
    ("name", "stride", "attributes", "extent", "in_pixels"),
    [
        ("feats", 224, {"extractor": "ctranspath"}, 256, False),
        ("feats", 256, {"unit": "um", "tile_size_um": 256}, 256, False),
        ("features", 224, {}, 224, True),
    ],
)
def test_stamps_coordinates_are_microns_and_never_pixels(name, stride, attributes, extent, in_pixels):
    with h5py.File("a.h5", "w") as store:
        store[name], store["coords"] = np.ones((25, 2)), stride * GRID
        store.attrs.update(attributes)
    geometry = embedding_file.geometry_of("a.h5")
    assert (geometry.extent, geometry.in_pixels) == (extent, in_pixels)
    assert geometry.coords == approx(extent * GRID)


def test_a_patchs_size_is_found_although_clam_gives_each_piece_of_tissue_its_own_grid():
    with h5py.File("a.h5", "w") as store:
        store["features"], store["coords"] = np.ones((50, 2)), np.vstack([512 * GRID, 512 * GRID + [7000, 90]])
    assert embedding_file.geometry_of("a.h5").extent == 512


def test_a_gallery_of_the_highest_risks_has_nothing_from_a_slide_that_is_low_throughout():
    risks = {"high": 10 + np.arange(25.0), "low": np.arange(25.0) / 10}
    files = SimpleNamespace(geometry_of=lambda _: Geometry(GRID, 1, True, b"."), slide_of=str, read=lambda *_: [b""])
    model = SimpleNamespace(
        estimator=SimpleNamespace(files=files, needs="patches"),
        keys=lambda _: [((name,), -1) for name in risks],
        predict=lambda _: SimpleNamespace(risk=[1, 0]),
        patch_scores=lambda file, *_: (risks[file], None),
        fusion=None,
    )
    found = heatmaps_of(model, SimpleNamespace(ids=list(risks)))
    assert [patch.risk for patch in found.highest] == [34, 33, 32, 31, 30, 29]
    assert {patch.slide for patch in found.lowest} == {"low"}


def test_smoothing_keeps_a_lone_patch_in_its_place_and_the_glass_dilutes_nothing():
    smoothed = _smoother(Geometry(GRID, 1), np.array([-1.0, -1, 8, 7]), (160, 140))
    flat, covered = smoothed(np.full(25, 3.0))
    assert flat[covered > 0] == approx(3)
    assert covered.sum() / 20**2 == approx(25, rel=0.05)
    lone, _ = smoothed(1.0 * (GRID == [3, 1]).all(1))
    assert np.unravel_index(lone.argmax(), lone.shape) == approx((50, 90), abs=2)
    assert lone.max() > 0.65
    assert np.abs(np.diff(lone)).max() < 0.1
