"""`data=demo_slides` generates slides in which crowded, large nuclei carry the risk."""

from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import tifffile
from PIL import Image, ImageDraw, ImageFilter
from pydantic import Field, NonNegativeInt

from survcli.cohort import Cohort, Remarks
from survcli.console import progress
from survcli.data.slides.source import SlideReader, Slides
from survcli.data.source import Source
from survcli.data.table.spreadsheet import write_csv
from survcli.errors import counted
from survcli.files import replacing

TILE = 256
GLASS = (243, 242, 244)
SCANNERS = (0.5, 0.5, 0.4)  # microns per pixel
MICRONS = 896  # a slide's side
LOG_HAZARD_PER_SHARE = 4.0
SECOND_SLIDE = 10  # every so many cases have two


class DemoSlides(Source):
    cases: Annotated[int, Field(ge=20, le=5000)]
    seed: NonNegativeInt
    mpp: Annotated[float, Field(ge=0.25, le=4)]
    patch_size: Annotated[int, Field(ge=32, le=512)]
    shuffled: bool

    @property
    def label(self) -> str:
        return "generated slides"

    @property
    def folder(self) -> Path:
        return Path(f"data/demo_slides/{self.cases}-{self.seed}")

    @property
    def slides(self) -> Slides:
        """Return a source that reads the generated files as it would a user's."""
        return Slides(
            path=str(self.folder / ("shuffled.csv" if self.shuffled else "cases.csv")),
            folder=str(self.folder / "slides"),
            id="case",
            slide="slide",
            time="months",
            event="died",
            time_unit="months",
            clinical=("age", "stage"),
            unusable="refuse",
            mpp=self.mpp,
            patch_size=self.patch_size,
            min_tissue=0.5,
            max_patches=None,
            slide_mpp=None,
            workers=None,
        )

    @property
    def layout(self) -> SlideReader:
        return self.slides.layout

    @property
    def offers(self) -> set[str]:
        return self.slides.offers

    def fingerprint(self) -> str:
        return self.slides.fingerprint()

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        return self.slides.load(remarks, split_column)

    def files_to_make(self) -> int:
        undrawn = sum(not (self.folder / "slides" / f"{slide}.svs").exists() for slide in self._table(False)["slide"])
        return undrawn or self.slides.files_to_make()

    def make_files(self, shard: int = 0, shards: int = 1) -> None:
        for name, shuffled in (("cases.csv", False), ("shuffled.csv", True)):
            table = self._table(shuffled)
            with replacing(self.folder / name) as partial:
                write_csv(table, partial)
        files = [(self.folder / "slides" / f"{row.slide}.svs", row) for row in table[shard::shards].itertuples()]
        if missing := [(file, row) for file, row in files if not file.exists()]:
            textures = [texture(np.random.default_rng(kind), crowded=bool(kind)) for kind in (0, 1)]
            with progress(f"Drawing {counted(len(missing), 'slide')}", len(missing)) as advance:
                for file, row in missing:
                    rng = np.random.default_rng([self.seed, row.Index])
                    image, planted = _draw(rng, textures, row.planted_share)
                    with replacing(self.folder / "planted" / f"{row.slide}.png") as partial:
                        planted.save(partial, "PNG")
                    mpp = rng.choice(SCANNERS)
                    write_slide(file, image.resize((round(MICRONS / mpp),) * 2), mpp)
                    advance(1)
        self.slides.make_files(shard, shards)

    def _table(self, shuffled: bool) -> pd.DataFrame:
        rng, count = np.random.default_rng(self.seed), self.cases
        share, stage, age = rng.uniform(0, 0.9, count), rng.integers(1, 5, count), rng.normal(62, 10, count).round()
        log_hazard = LOG_HAZARD_PER_SHARE * (share - 0.45) + 0.35 * (stage - 2.5) + 0.02 * (age - 62)
        failure, censoring = rng.exponential(30 * np.exp(-log_hazard)), rng.uniform(36, 120, count)
        order = rng.permutation(count) if shuffled else np.arange(count)
        cases = pd.DataFrame(
            {
                "case": [f"{number:04}" for number in range(1, count + 1)],
                "months": np.minimum(failure, censoring)[order].round(2) + 0.01,
                "died": (failure <= censoring)[order].astype(int),
                "age": age,
                "stage": stage,
                "planted_share": share.round(3),
            }
        )
        table = pd.concat(
            [cases.assign(slide=cases["case"] + ".1"), cases.assign(slide=cases["case"] + ".2")[::SECOND_SLIDE]]
        )
        return table.sort_values("slide", ignore_index=True)


def texture(rng: np.random.Generator, crowded: bool, side: int = 2560) -> Image.Image:
    """Draw stroma with nuclei, at half a micron a pixel."""
    fibres = Image.fromarray(rng.integers(0, 256, (side // 24, side // 6), np.uint8)).resize((side, side))
    dark, light = (Image.new("RGB", (side, side), pink) for pink in ((224, 140, 182), (242, 196, 218)))
    image = Image.composite(dark, light, fibres)
    draw = ImageDraw.Draw(image)
    count, radius = (side**2 // 700, 7.5) if crowded else (side**2 // 1600, 4.5)
    for (x, y), (a, b), shade in zip(
        rng.uniform(0, side, (count, 2)),
        radius * rng.uniform(0.7, 1.3, (count, 2)),
        rng.integers(0, 40, count),
        strict=True,
    ):
        draw.ellipse((x - a, y - b, x + a, y + b), fill=(85 + shade, 45 + shade, 130 + shade))
    return image.filter(ImageFilter.GaussianBlur(0.8))


def _draw(rng: np.random.Generator, textures: list[Image.Image], share: float) -> tuple[Image.Image, Image.Image]:
    """Draw a slide at half a micron a pixel, and a small mask of where the signal is planted."""
    side, small = 2 * MICRONS, MICRONS // 8

    def field() -> np.ndarray:
        return np.asarray(Image.fromarray(rng.standard_normal((4, 4), np.float32)).resize((small, small)))

    def enlarged(mask: np.ndarray) -> Image.Image:
        return Image.fromarray(mask.astype(np.uint8) * 255).resize((side, side), Image.Resampling.BILINEAR)

    tissue, height = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, small)] * 2)) + 0.07 * field() < 0.88, field()
    planted = tissue & (height > np.quantile(height[tissue], 1 - share))
    x, y = rng.integers(textures[0].width - side, size=2)
    plain, crowded = (each.crop((x, y, x + side, y + side)) for each in textures)
    strength = rng.uniform(0.8, 1.2) * rng.uniform(0.93, 1.07, 3)  # of each laboratory's stain
    stain = (255 * np.linspace(0, 1, 256) ** strength[:, None]).astype(int).ravel().tolist()
    image = Image.new("RGB", (side, side), GLASS)
    image.paste(Image.composite(crowded, plain, enlarged(planted)).point(stain), mask=enlarged(tissue))
    if rng.random() < 0.2:
        ImageDraw.Draw(image).arc((0, 0, side, side), 20, 80, fill=(20, 110, 90), width=side // 25)
    return image, Image.fromarray(planted)


def write_slide(file: Path, image: Image.Image, mpp: float | None) -> None:
    """Write a pyramid of JPEG tiles, which OpenSlide takes for Aperio's."""
    description = f"Aperio Image Library v12.0.0\n{image.width}x{image.height}" + f"|MPP = {mpp}" * (mpp is not None)
    with replacing(file) as partial, tifffile.TiffWriter(partial) as tiff:
        for level in (image, image.reduce(4)):
            tiff.write(np.asarray(level), tile=(TILE, TILE), compression="jpeg", description=description, metadata=None)
