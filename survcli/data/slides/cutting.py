"""Each slide is cut into a file of patches, with a preview of its mask. Many are cut at once."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import loky
import numpy as np
from openslide import OpenSlideError
from PIL import Image, ImageDraw

from survcli.arrays import Flags, Floats, Indices
from survcli.console import progress
from survcli.data.slides import patch_file
from survcli.data.slides.patch_file import Geometry, as_jpeg
from survcli.data.slides.slide import Slide, UnusableError
from survcli.data.slides.tissue import SHARP, find_folds, find_tissue, sharpness
from survcli.errors import counted
from survcli.files import replacing

OVERVIEW_MPP = 8.0
OVERVIEW_SIDES = (768, 4096)
PREVIEW_SIDE = 1280
STORED_SIDE = 1600  # of the overview on which heatmaps are drawn
MAX_ENLARGEMENT = 2.1
MAX_INK = 0.05  # of a patch
MAX_FOLD = 0.2
DONE = "ok"
SETTLED = (DONE, "no tissue", "blurred")  # any other slide is tried again, in case its fault has passed

IDLE_SECONDS = 10  # after which a worker leaves, as it must if its parent was killed


@dataclass(frozen=True)
class Cut:
    """The job of cutting one slide."""

    source: Path
    source_mpp: float | None  # from the table
    target: Path
    mpp: float
    patch_size: int
    min_tissue: float
    max_patches: int | None
    artefacts: str = "keep"

    @property
    def stamp(self) -> str:
        """Return a value that changes with the slide, so that the patches of a replaced file are not reused."""
        stat = self.source.stat()
        return f"{self.source.name} {stat.st_size} {stat.st_mtime_ns} {self.source_mpp}"

    def record(self) -> dict[str, Any]:
        """Return what became of the slide. The record is empty if it has not been tried."""
        record = patch_file.record_of(self.target)
        return record if record.get("stamp") == self.stamp else {}

    def link_twin(self) -> bool:
        """Reuse the patches that were cut when the slide was named with its suffix, or without, if there are any."""
        name, at, mpp = self.target.stem.partition("@")
        suffix = self.source.suffix
        other = name.removesuffix(suffix) if name.endswith(suffix) else name + suffix
        twin = replace(self, target=self.target.with_stem(other + at + mpp))
        if twin.record().get("status") != DONE:
            return False
        try:
            os.link(twin.target, self.target)
        except OSError:  # an older file is there, or the file system has no links
            return False
        return True

    def fail(self, status: str, detail: str) -> None:
        record = {"stamp": self.stamp, "status": status, "detail": detail}
        patch_file.write(self.target, record, Geometry(np.empty((0, 2)), 0), [])

    def run(self) -> None:
        try:
            self._cut()
        except UnusableError as error:
            self.fail(*error.args)
        except OpenSlideError as error:
            self.fail("unreadable", str(error))

    def patch_at(self, slide: Slide, x: float, y: float) -> Image.Image:
        """Read the patch whose top left corner is at these pixels of level 0."""
        return slide.read(int(x), int(y), self.mpp / slide.mpp, (self.patch_size, self.patch_size))

    def _cut(self) -> None:
        stamp, slide = self.stamp, Slide(self.source, self.source_mpp)
        if slide.mpp > self.mpp * MAX_ENLARGEMENT:
            raise UnusableError("too coarse", f"it has {slide.mpp:.3g} microns a pixel, and data.mpp is {self.mpp:g}")
        longest = max(slide.width, slide.height)
        scale = math.ceil(max(min(OVERVIEW_MPP / slide.mpp, longest / OVERVIEW_SIDES[0]), longest / OVERVIEW_SIDES[1]))
        overview = slide.overview(scale)
        tissue, ink = find_tissue(overview, slide.mpp * scale)
        extent = self.patch_size * (self.mpp / slide.mpp)
        side, drops = extent / scale, self.artefacts == "drop"
        folds = find_folds(overview, slide.mpp * scale, tissue) if drops else np.zeros_like(tissue)
        usable = (_shares(tissue, side) >= self.min_tissue) & (_shares(ink, side) <= MAX_INK)
        folded = usable & (_shares(folds, side) > MAX_FOLD)
        corners = self._drawn(usable & ~folded) * side
        coords = (corners * scale).round() + np.array([slide.x, slide.y])

        def patches() -> Iterator[bytes | None]:
            """Yield each patch, or None if it is blurred. The preview comes last, since it shows which those are."""
            blurred = np.zeros(len(coords), bool)
            for number, (x, y) in enumerate(coords):
                patch = self.patch_at(slide, x, y)
                blurred[number] = drops and sharpness(patch, self.mpp, slide.mpp) < SHARP
                yield None if blurred[number] else as_jpeg(patch)
            with replacing(self.target.parent / "previews" / f"{self.target.stem}.jpg") as partial:
                partial.write_bytes(as_jpeg(_preview(overview, tissue, ink, folds, corners, blurred, side)))
            if blurred.any() and blurred.all():
                raise UnusableError("blurred", "every patch is out of focus")

        bounds, stored = (slide.x, slide.y, overview.width * scale, overview.height * scale), overview.copy()
        stored.thumbnail((STORED_SIDE, STORED_SIDE))
        record = {"stamp": stamp, "status": DONE, "detail": "", "slide_mpp": slide.mpp, "mpp": self.mpp}
        record["folded"] = folded.sum()
        if not len(coords):
            record |= {"status": "no tissue", "detail": f"no patch is {self.min_tissue:.0%} tissue and free of ink"}
        patch_file.write(self.target, record, Geometry(coords, extent, True, as_jpeg(stored), bounds), patches())

    def _drawn(self, cells: Flags) -> Floats:
        """Return the column and the row of up to `max_patches` of the flagged cells, row by row."""
        rows, columns = np.nonzero(cells)
        kept = np.sort(np.random.default_rng(0).permutation(len(rows))[: self.max_patches])
        return np.column_stack([columns, rows])[kept].astype(float)


def _shares(mask: Flags, side: float) -> np.ndarray:
    """Return the share of the mask in each cell of a grid."""
    rows, columns = (math.ceil(length / side) for length in mask.shape)
    padded = Image.fromarray(np.pad(mask, (0, math.ceil(side) + 1)).astype(np.float32))
    return np.asarray(padded.resize((columns, rows), Image.Resampling.BOX, (0, 0, columns * side, rows * side)))


def _preview(
    overview: Image.Image, tissue: Flags, ink: Flags, folds: Flags, corners: Floats, blurred: Flags, side: float
) -> Image.Image:
    """Draw the slide beside its mask: grey glass, yellow ink, cyan folds, blue blur and a frame on each patch."""
    marked = overview.copy()
    for mask, colour, opacity in (
        (~tissue, (150, 150, 150), 170),
        (ink, (255, 220, 0), 200),
        (folds, (0, 230, 230), 170),
    ):
        marked.paste(colour, mask=Image.fromarray(mask.astype(np.uint8) * opacity))
    draw = ImageDraw.Draw(marked, "RGBA")
    for x, y in corners[blurred]:
        draw.rectangle((x, y, x + side, y + side), fill=(0, 60, 255, 130))
    for x, y in corners[~blurred]:
        draw.rectangle((x, y, x + side, y + side), outline=(0, 70, 0))
    both = Image.new("RGB", (2 * overview.width, overview.height))
    both.paste(overview)
    both.paste(marked, (overview.width, 0))
    both.thumbnail((2 * PREVIEW_SIDE, PREVIEW_SIDE))
    return both


def read_again(
    cuts: dict[str, Cut], slides: np.ndarray, starts: Sequence[Indices], sample: Indices, images: np.ndarray
) -> None:
    """Fill `images` from the slides themselves, with the patches whose case and number the `sample` gives.

    `cuts` are by their files of patches. The processes that decode for a GPU run this too, so it needs no torch.
    """
    for positions, file, patches in patch_file.by_file(slides, starts, *sample.T):
        cut = cuts[file]
        slide, coords = _opened(cut, cut.stamp)
        images[positions] = np.array([cut.patch_at(slide, x, y) for x, y in coords[patches]])


@lru_cache(maxsize=2)
def _opened(cut: Cut, stamp: str) -> tuple[Slide, Floats]:
    """Return a slide and the corners of its patches. It is opened again once its `stamp` has changed."""
    return Slide(cut.source, cut.source_mpp), patch_file.geometry_of(str(cut.target)).coords


def cut_all(pending: list[Cut], workers: int | None) -> None:
    """Cut the slides. Each worker is a process with one slide at a time, so a decoder's crash loses only that."""
    if not pending:
        return
    count = min(len(pending), workers or loky.cpu_count())
    started = [_worker() for _ in range(count)]
    idle: SimpleQueue[loky.ProcessPoolExecutor] = SimpleQueue()
    for worker in started:
        idle.put(worker)

    def run(cut: Cut) -> None:
        worker = idle.get()
        try:
            worker.submit(cut.run).result()
        except loky.BrokenProcessPool:
            cut.fail("unreadable", "its reader crashed or ran out of memory")
            started.append(worker := _worker())
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(count)
    try:
        with progress(f"Cutting {counted(len(pending), 'slide')}", len(pending)) as advance:
            for done in as_completed([threads.submit(run, cut) for cut in pending]):
                done.result()
                advance(1)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in started:
            worker.shutdown(kill_workers=True)


def _worker() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, timeout=IDLE_SECONDS, env={"OPENBLAS_NUM_THREADS": "1"})
