"""A slide's embeddings have one row per patch, in an HDF5 file from CLAM, TRIDENT or STAMP, or in CLAM's tensor."""

import pickle
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from survcli.arrays import Floats, Indices
from survcli.data.slides.finder import is_tensor
from survcli.data.slides.origin import Origin
from survcli.data.slides.patch_file import Geometry, open_h5
from survcli.data.slides.slide import UnusableError
from survcli.files import replacing

Matrix: TypeAlias = h5py.Dataset | np.ndarray

MPP_AT_1X = 10  # so 20x is 0.5 microns a pixel
NAMES = ("features", "feats")
ROWS_PER_READ = 4096
NEIGHBOURS = 0.05  # the share of patches that are taken to touch the next, if a file does not give their size
STAMP_1_SIDE, STAMP_1_MICRONS = 224, 256  # of a patch, which STAMP 1 does not record


def _matrix(store: h5py.File) -> Matrix:
    found = next((store[name] for name in NAMES if isinstance(store.get(name), h5py.Dataset)), None)
    if found is None or found.dtype.kind not in "fiu":
        raise UnusableError("no embeddings", f"it has no numbers called {' or '.join(NAMES)}")
    return _as_rows(found)


def _as_rows(found: Matrix) -> Matrix:
    if not found.size:  # as TRIDENT writes for a slide without tissue
        raise UnusableError("no tissue", "it has no patches")
    if found.ndim == 2:
        return found
    if found.ndim == 1 or (found.ndim == 3 and len(found) == 1):  # a whole slide's, or a batch of one slide
        return found[:].reshape(-1, found.shape[-1])
    raise UnusableError("no embeddings", f"their shape is {found.shape}")


def _tensor(file: str) -> Matrix:
    """Map the one tensor that CLAM saves. torch's restricted reader runs no code that a file may hold."""
    import torch

    try:
        found = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError as error:
        raise UnusableError("no embeddings", "it is not a plain tensor, and nothing else is read") from error
    except Exception as error:  # a damaged file fails in many ways
        raise UnusableError("unreadable", str(error).partition(". ")[0]) from error
    if not isinstance(found, torch.Tensor) or found.layout != torch.strided or found.is_complex():
        raise UnusableError("no embeddings", f"it holds a {type(found).__name__}, and not a plain tensor")
    return _as_rows((found.float() if found.dtype == torch.bfloat16 else found).detach().numpy())


@contextmanager
def _opened(file: str) -> Iterator[Matrix]:
    if is_tensor(file):
        yield _tensor(file)
        return
    with open_h5(file) as store:
        yield _matrix(store)


def checked(file: str) -> tuple[int, Floats]:
    """Return the number of patches and each feature's mean, after checking every value."""
    try:
        with _opened(file) as matrix:
            patches, sums, bad = len(matrix), np.zeros(matrix.shape[1]), 0
            for start in range(0, patches, ROWS_PER_READ):
                rows = matrix[start : start + ROWS_PER_READ].astype(np.float32, copy=False)
                bad += (~np.isfinite(rows)).any(1).sum()
                if not bad:
                    sums += rows.sum(0)
    except OSError as error:
        raise UnusableError("unreadable", str(error)) from error
    if bad:
        raise UnusableError("not finite", f"{bad:,} of its {patches:,} patches hold NaN or infinity")
    return patches, sums / patches


def attributes_of(file: str | Path) -> dict[str, Any]:
    """Return what the file says of itself, of its embeddings and of their coordinates."""
    if is_tensor(file):
        return {}
    with open_h5(file) as store:
        parts = [store, *(store[name] for name in ("coords", *NAMES) if name in store)]
        found = {key: value for part in parts for key, value in part.attrs.items()}
    return {key: value.decode(errors="replace") if isinstance(value, bytes) else value for key, value in found.items()}


def origin_of(file: str) -> Origin:
    """Return the encoder and the scale that the file states, in TRIDENT's words or in STAMP's."""
    stated = attributes_of(file)
    numbers = {key: float(value) for key, value in stated.items() if isinstance(value, Real)}
    microns = numbers.get("tile_size_um")
    if "patch_size" in numbers and numbers.get("target_magnification"):
        microns = numbers["patch_size"] * MPP_AT_1X / numbers["target_magnification"]
    facts = {
        "encoder": stated.get("encoder", stated.get("extractor")),
        "digest": stated.get("encoder_digest"),
        "microns": f"{microns:.4g}" if microns else None,
    }
    return {fact: value for fact, value in facts.items() if isinstance(value, str) and value}


def slide_of(file: str) -> str:
    return Path(file).stem


def count(file: str) -> int:
    with _opened(file) as matrix:
        return len(matrix)


def read(file: str, patches: Indices | slice) -> np.ndarray:
    with _opened(file) as matrix:
        if isinstance(patches, slice) or len(matrix) <= ROWS_PER_READ:
            return matrix[:][patches]
        distinct, order = np.unique(patches, return_inverse=True)
        return matrix[distinct][order]


def geometry_of(file: str) -> Geometry | None:
    """Return where the patches lie, or None if the file does not say. STAMP's coordinates are given in microns."""
    if is_tensor(file):
        return None
    with open_h5(file) as store:
        if "coords" not in store or store["coords"].shape != (len(_matrix(store)), 2):
            return None
        coords, attributes = store["coords"][:].astype(float), {**store.attrs, **store["coords"].attrs}
        is_stamp = "feats" in store or bool({"unit", "stride", "tile_size_um"} & set(attributes))
    extent = attributes.get("patch_size_level0") or (
        attributes.get("patch_level") == 0 and attributes.get("patch_size")
    )
    if extent and "scanned_area" in attributes:  # which only survcli records
        picture = overview_beside(Path(file))
        overview = picture.read_bytes() if picture and picture.is_file() else None
        bounds = tuple(attributes["scanned_area"])
        return Geometry(coords, float(extent), True, overview, bounds, attributes.get("slide_mpp"))
    if extent:
        return Geometry(coords, float(extent))
    if not (extent := _stride(coords)):
        return None
    if not is_stamp:
        return Geometry(coords, extent)
    if attributes.get("unit") == "um" or "tile_size_um" in attributes:
        return Geometry(coords, float(attributes.get("tile_size_um", extent)), in_pixels=False, microns=1)
    if extent % STAMP_1_SIDE == 0:
        return Geometry(coords * STAMP_1_MICRONS / STAMP_1_SIDE, STAMP_1_MICRONS, in_pixels=False, microns=1)
    return Geometry(coords, extent, in_pixels=False)


def _stride(coords: Floats) -> float | None:
    """Return the distance between neighbouring patches, or None if all lie in one place.

    It is measured along rows and columns, because CLAM gives each piece of tissue a grid of its own.
    """
    steps = np.concatenate([np.diff(coords[np.lexsort(axes.T)], axis=0) for axes in (coords, coords[:, ::-1])])
    steps = steps[steps.any(1)]
    in_line = steps[~steps.all(1)]
    gaps = (in_line if len(in_line) else steps).max(1)
    return float(np.quantile(gaps, NEIGHBOURS, method="lower")) if len(gaps) else None


def overview_beside(file: Path) -> Path | None:
    """Return where `survcli embed` keeps the picture of a file's slide, or None outside TRIDENT's layout.

    It is not in the file, so that sharing the embeddings shares no picture.
    """
    folder = next((parent for parent in file.parents if parent.name.startswith("features_")), None)
    return folder and folder.with_name("overviews") / file.relative_to(folder).with_suffix(".jpg")


def write(
    file: Path, blocks: Iterable[np.ndarray], geometry: Geometry, attributes: dict[str, dict[str, Any]] | None = None
) -> None:
    """Write a file in TRIDENT's layout. `attributes` has any further ones of `features` and of `coords`."""
    with replacing(file) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as store:
        store["features"], store["coords"] = np.concatenate(list(blocks)), geometry.coords
        store["coords"].attrs["patch_size_level0"] = geometry.extent
        if geometry.bounds and geometry.microns:
            store["coords"].attrs.update(scanned_area=geometry.bounds, slide_mpp=geometry.microns)
        for name, values in (attributes or {}).items():
            store[name].attrs.update(values)
