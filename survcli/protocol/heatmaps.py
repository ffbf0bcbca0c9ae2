"""Where on its slides an image model finds the risk."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from survcli.cohort import Cohort, Floats

if TYPE_CHECKING:
    from survcli.data.slides.patch_file import Geometry
    from survcli.models.images.base import ImageModel

EXTREME_PATCHES = 24
PER_SLIDE = 6  # so that no one slide fills the gallery


@dataclass(frozen=True)
class Heatmap:
    case: str
    slide: str
    case_risk: float
    geometry: "Geometry"
    risk: Floats  # of each patch


@dataclass(frozen=True)
class Patch:
    slide: str
    risk: float
    jpeg: bytes


@dataclass(frozen=True)
class Heatmaps:
    maps: list[Heatmap]
    highest: list[Patch]
    lowest: list[Patch]


def heatmaps_of(model: "ImageModel", cases: Cohort) -> Heatmaps | None:
    """For every slide of the cases; None if no file says where its patches lie."""
    from survcli.data.slides import embedding_file, patch_file

    assert cases.slides is not None
    has_pixels = model.estimator.needs == "patches"
    maps, highest, lowest = [], [], []
    for case, files, case_risk in zip(cases.ids, cases.slides, model.predict(cases).risk, strict=True):
        for file in files:
            if geometry := (patch_file if has_pixels else embedding_file).geometry_of(file):
                maps.append(Heatmap(case, patch_file.slide_of(file), case_risk, geometry, model.patch_risks(file)))
                for sign, gallery in ((-1, highest), (1, lowest)) if has_pixels else ():
                    chosen = np.argsort(sign * maps[-1].risk, kind="stable")[:PER_SLIDE]
                    gallery += _patches(maps[-1], chosen, patch_file.read(file, chosen))
                    gallery[:] = sorted(gallery, key=lambda patch, sign=sign: sign * patch.risk)[:EXTREME_PATCHES]
    return Heatmaps(maps, highest, lowest) if maps else None


def _patches(heatmap: Heatmap, chosen: np.ndarray, jpegs: list[np.ndarray]) -> Iterator[Patch]:
    for patch, jpeg in zip(chosen, jpegs, strict=True):
        yield Patch(heatmap.slide, float(heatmap.risk[patch]), jpeg.tobytes())
