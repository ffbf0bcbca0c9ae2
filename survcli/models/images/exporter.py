"""An exporter writes a frozen encoder's embeddings for other tools, in TRIDENT's layout."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from survcli.arrays import Floats, Indices
from survcli.data.slides import embedding_file, patch_file
from survcli.data.slides.cutting import Cut
from survcli.data.slides.embedding_file import MPP_AT_1X
from survcli.data.slides.slide import Slide
from survcli.errors import InputError
from survcli.files import replacing
from survcli.models.images.embedder import Embedder
from survcli.training.loaders import Files, PatchSample, PixelLoader
from survcli.training.settings import Trainer


class SlideLoader(PixelLoader):
    """This loader reads each patch from its slide again, since the stored JPEG copy would embed differently."""

    def __init__(self, slides: Files, cuts: dict[str, Cut], trainer: Trainer | None) -> None:
        super().__init__(slides, trainer=trainer)
        self.cuts = cuts  # by their files of patches

    def _decode(self, sample: PatchSample, images: np.ndarray) -> None:
        for positions, patches in self.read(sample, self._pixels):
            images[positions] = patches

    def _pixels(self, file: str, patches: Indices) -> np.ndarray:
        cut = self.cuts[file]
        slide, coords = _opened(cut, cut.stamp, os.getpid())
        return np.array([cut.patch_at(slide, x, y) for x, y in coords[patches]])


@lru_cache(maxsize=2)
def _opened(cut: Cut, stamp: str, process: int) -> tuple[Slide, Floats]:
    """Return a slide and the corners of its patches. It is opened again once it has changed, and in each process."""
    return Slide(cut.source, cut.source_mpp), patch_file.geometry_of(str(cut.target)).coords


@dataclass(kw_only=True)
class Exporter(Embedder):
    """Each file records the encoder, the cutting and the slide that it came from, so finished work is known."""

    name: str  # of the encoder
    jobs: dict[str, tuple[Cut, Path]] = field(default_factory=dict)  # each slide's cutting and file, by its patches

    def add(self, cut: Cut, target: Path) -> None:
        """Take on a slide. A file that was made in another way is never replaced."""
        found = _attributes(target)
        if found and "cutting" in found and "pixels" not in found:
            raise InputError(
                f"{target} was made by an earlier survcli, from JPEG copies of the patches, so new files would not "
                "match it.\nGive --out another folder, and embed all the slides there."
            )
        if found is not None and any(found.get(key) != value for key, value in self._method(cut).items()):
            raise InputError(
                f"{target} was made by another tool, or with other weights or settings.\nGive --out another folder."
            )
        self.jobs[str(cut.target)] = cut, target

    def _method(self, cut: Cut) -> dict[str, Any]:
        """Return how the embeddings are made. The digest leaves out the precision, which changes them little."""
        cutting = f"{cut.mpp} {cut.patch_size} {cut.min_tissue} {cut.max_patches} {cut.artefacts}"
        digest = self.digest.partition("-")[0]
        return {"encoder": self.name, "encoder_digest": digest, "cutting": cutting, "pixels": "as read"}

    def _loader(self, slides: Files) -> PixelLoader:
        return SlideLoader(slides, {source: cut for source, (cut, _) in self.jobs.items()}, self.trainer)

    def _target(self, source: str) -> Path:
        return self.jobs[source][1]

    def is_stale(self, source: str) -> bool:
        cut, target = self.jobs[source]
        return (_attributes(target) or {}).get("stamp") != cut.stamp

    def _write(self, source: str, features: np.ndarray) -> None:
        (cut, target), geometry = self.jobs[source], patch_file.geometry_of(source)
        of_features = self._method(cut) | {"name": target.stem, "precision": self.precision, "stamp": cut.stamp}
        of_coords = {
            "name": target.stem,
            "patch_size": cut.patch_size,
            "patch_size_level0": round(geometry.extent),
            "target_magnification": MPP_AT_1X / cut.mpp,
            "level0_magnification": MPP_AT_1X / cut.mpp * geometry.extent / cut.patch_size,
            "overlap": 0,
        }
        if geometry.overview and (picture := embedding_file.overview_beside(target)):
            with replacing(picture) as partial:
                partial.write_bytes(geometry.overview)
        embedding_file.write(target, [features], geometry, {"features": of_features, "coords": of_coords})


def _attributes(file: Path) -> dict[str, Any] | None:
    """Return the attributes of a file, or None if there is no such file."""
    try:
        return embedding_file.attributes_of(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{file} cannot be read.\nDelete it, and run this again.") from error
