"""Where on its slides an image model finds the risk."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort

if TYPE_CHECKING:
    from survcli.data.slides.patch_file import Geometry
    from survcli.models.images.model import ImageModel

EXTREME_PATCHES = 24
PER_SLIDE = 6  # so that no one slide fills the gallery
EXTREME_SHARE = 0.25  # of all the slides' patches, from which a gallery is drawn


@dataclass(frozen=True)
class Heatmap:
    case: str
    slide: str
    case_risk: float
    geometry: "Geometry"
    risk: Floats  # of each patch
    attention: Floats | None  # 1 is the slide's mean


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
    """Return a heatmap for every slide of the cases, or None if no file says where its patches lie."""
    files, maps = model.estimator.files, {}
    risks, columns = model.predict(cases).risk, model.fusion(cases) if model.fusion else [None] * len(cases.ids)
    for case, (own, stratum, *_), case_risk, row in zip(cases.ids, model.keys(cases), risks, columns, strict=True):
        for file in own:
            if geometry := files.geometry_of(file):
                maps[file] = Heatmap(
                    case, files.slide_of(file), case_risk, geometry, *model.patch_scores(file, stratum, row)
                )

    if not maps:
        return None
    # Files of embeddings hold no pixels. Under fusion, the most extreme patches would be those of the oldest patient.
    pictured = maps if model.estimator.needs == "patches" and not model.fusion else {}

    def gallery(sign: int) -> list[Patch]:
        ranked = _lowest({file: sign * each.risk for file, each in pictured.items()})
        return [
            Patch(maps[file].slide, sign * risk, files.read(file, np.array([patch]))[0]) for risk, file, patch in ranked
        ]

    return Heatmaps(list(maps.values()), gallery(-1), gallery(1))


def _lowest(values: dict[str, Floats]) -> list[tuple[float, str, int]]:
    """Return the value, file and number of the lowest patches. They must be low among all the slides."""
    if not values:
        return []
    everything = np.concatenate(list(values.values()))
    low, high = np.quantile(everything, [EXTREME_SHARE, 1 - EXTREME_SHARE])
    ranked = sorted(
        (own[patch], file, patch)
        for file, own in values.items()
        for patch in np.argsort(own, kind="stable")[:PER_SLIDE]
        if own[patch] <= low and own[patch] < high
    )
    return ranked[:EXTREME_PATCHES]
