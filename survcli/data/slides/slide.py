"""Reads one slide through OpenSlide."""

import math
from pathlib import Path

from PIL import Image

MPP_RANGE = (0.05, 20.0)  # a file without a resolution often claims a screen's or a printer's, such as 352.8
SQUARE = 0.03  # how far the resolutions of the two axes may differ
MAX_SIDE = 1_000_000
BLOCK = 2048  # the most pixels a side that are read at once


class UnusableError(Exception):
    """A fault of one slide, which does not stop the others. Its arguments are a status and the details."""


class Slide:
    """An open slide. Its coordinates are in pixels of level 0."""

    def __init__(self, path: Path, mpp: float | None) -> None:
        """Open a slide. If `mpp` is given, it replaces the file's own resolution."""
        import openslide

        self.handle = openslide.OpenSlide(path)
        properties, (width, height) = self.handle.properties, self.handle.dimensions
        whole = {"x": 0, "y": 0, "width": width, "height": height}
        # Some scanners' canvases are mostly empty, and say which part is not.
        self.x, self.y, self.width, self.height = (
            int(properties.get(f"openslide.bounds-{name}", default)) for name, default in whole.items()
        )
        if max(self.width, self.height) > MAX_SIDE:
            raise UnusableError("too large", f"the limit is {MAX_SIDE:,} pixels a side")
        stated = [mpp, mpp] if mpp is not None else [properties.get(f"openslide.mpp-{axis}") for axis in "xy"]
        if stated[0] is None:
            raise UnusableError("no resolution", "the file states none")
        self.mpp, down = float(stated[0]), float(stated[1] or stated[0])
        if not MPP_RANGE[0] <= self.mpp <= MPP_RANGE[1] or abs(down / self.mpp - 1) > SQUARE:
            source = "the file" if mpp is None else "the table"
            raise UnusableError("no resolution", f"{source} states {self.mpp:.4g} × {down:.4g} microns a pixel")

    def read(self, x: int, y: int, scale: float, size: tuple[int, int]) -> Image.Image:
        """Return an RGB image whose pixels each span `scale` of level 0. What was not scanned is white."""
        level = self.handle.get_best_level_for_downsample(scale * 1.01)
        width, height = (max(1, round(side * scale / self.handle.level_downsamples[level])) for side in size)
        region = self.handle.read_region((x, y), level, (width, height))
        image = Image.new("RGB", region.size, "white")
        image.paste(region, mask=region)
        return image.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)

    def overview(self, scale: int) -> Image.Image:
        """Return the scanned area. It is read in blocks, since a slide may have no small level."""
        image = Image.new("RGB", (math.ceil(self.width / scale), math.ceil(self.height / scale)))
        level = self.handle.get_best_level_for_downsample(scale * 1.01)
        step = max(1, int(BLOCK * self.handle.level_downsamples[level] / scale))
        for top in range(0, image.height, step):
            for left in range(0, image.width, step):
                size = min(step, image.width - left), min(step, image.height - top)
                image.paste(self.read(self.x + left * scale, self.y + top * scale, scale, size), (left, top))
        return image
