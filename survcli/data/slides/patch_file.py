"""A slide's patches are in one HDF5 file, with the JPEG files end to end and their level-0 coordinates."""

import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np
from PIL import Image

from survcli.arrays import Floats, Indices
from survcli.files import replacing

FORMAT_VERSION = 1
QUALITY = 90
SUBSAMPLING = "4:2:0"  # colour at half the resolution takes a third less space and time


@dataclass(frozen=True)
class Geometry:
    """Says where a slide's patches lie."""

    coords: Floats  # of each patch's top left corner, [patches, 2]
    extent: float  # a patch's side
    in_pixels: bool = True  # of level 0
    overview: bytes | None = None  # a JPEG file
    bounds: tuple[float, ...] = ()  # what it shows: x, y, width, height
    microns: float | None = None  # in one unit of the coordinates


def file_for(folder: Path, slide: str, stated_mpp: float | None) -> Path:
    """Return the file of a slide's patches. Its name holds any resolution from the table, so that none is replaced."""
    return folder / f"{quote(slide, safe=' ')}{'' if stated_mpp is None else f'@{stated_mpp:g}'}.h5"


def slide_of(file: str) -> str:
    return unquote(Path(file).stem.partition("@")[0])


def open_h5(file: str | Path, mode: str = "r") -> h5py.File:
    """Open a file without a lock. It never changes once written, and many network file systems have none."""
    return h5py.File(file, mode, locking=False)


def as_jpeg(image: Image.Image) -> bytes:
    contents = io.BytesIO()
    image.save(contents, "JPEG", quality=QUALITY, subsampling=SUBSAMPLING)
    return contents.getvalue()


def write(file: Path, record: dict[str, Any], geometry: Geometry, patches: Iterable[bytes | None]) -> None:
    """Write a patch for each of the coordinates, apart from those that are None for being blurred."""
    # Through a Python file, a full disk is an OSError and not a crash of the library.
    with replacing(file) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as store:
        jpeg = store.create_dataset("jpeg", (0,), np.uint8, maxshape=(None,), chunks=(2**16,))
        offsets, kept = [0], []
        for number, patch in enumerate(patches):
            if patch is None:
                continue
            kept.append(number)
            offsets.append(offsets[-1] + len(patch))
            jpeg.resize((offsets[-1],))
            jpeg[offsets[-2] :] = np.frombuffer(patch, np.uint8)
        store["offsets"], store["coords"] = offsets, geometry.coords[kept].astype(np.int64)
        store["overview"] = np.frombuffer(geometry.overview or b"", np.uint8)
        store.attrs.update(record, format_version=FORMAT_VERSION, patches=len(kept))
        store.attrs.update(extent=geometry.extent, bounds=geometry.bounds, blurred=len(geometry.coords) - len(kept))


def record_of(file: Path) -> dict[str, Any]:
    """Return the file's record, which is empty unless the file is whole and of this version."""
    try:
        with open_h5(file) as store:
            record = dict(store.attrs)
    except OSError:
        return {}
    return record if record.get("format_version") == FORMAT_VERSION else {}


def count(file: str) -> int:
    with open_h5(file) as store:
        return len(store["coords"])


def read(file: str, patches: Indices) -> list[bytes]:
    """Return each patch's JPEG file."""
    with open_h5(file) as store:
        offsets, jpeg = store["offsets"][:], store["jpeg"]
        return [jpeg[offsets[patch] : offsets[patch + 1]].tobytes() for patch in patches]


def by_file(
    slides: np.ndarray, starts: Sequence[Indices], cases: Indices, patches: Indices
) -> Iterator[tuple[Indices, str, Indices]]:
    """Yield, for each file that holds some of the patches, their positions here, the file, and their numbers in it.

    A case's patches are numbered through all its `slides`, and its `starts` are the first number of each slide.
    """
    for positions in np.split(np.arange(len(cases)), np.flatnonzero(np.diff(cases)) + 1):
        case, numbers = cases[positions[0]], patches[positions]
        slide = np.searchsorted(starts[case], numbers, "right") - 1
        for each in np.unique(slide):
            own = slide == each
            yield positions[own], slides[case][each], numbers[own] - starts[case][each]


def geometry_of(file: str) -> Geometry:
    with open_h5(file) as store:
        overview, bounds = store["overview"][:].tobytes(), tuple(store.attrs["bounds"])
        microns = store.attrs.get("slide_mpp")
        return Geometry(store["coords"][:], float(store.attrs["extent"]), True, overview, bounds, microns)
