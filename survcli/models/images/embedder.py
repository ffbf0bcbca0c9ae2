"""A frozen encoder embeds each slide once, for a model's own use or, in TRIDENT's layout, for other tools."""

import hashlib
import multiprocessing
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from survcli.console import progress
from survcli.data.slides import embedding_file, patch_file
from survcli.data.slides.cutting import Cut, read_again
from survcli.data.slides.embedding_file import MPP_AT_1X
from survcli.errors import InputError, counted
from survcli.files import replacing
from survcli.models.base import weights_of
from survcli.models.images.pretrained import Pretrained
from survcli.training.devices import autocast, why_no_gpu
from survcli.training.loaders import Files, PixelLoader
from survcli.training.settings import Trainer

SLIDES_AT_ONCE = 8  # their patches are decoded as one stream


@dataclass
class Embedder:
    """The embeddings are kept in a folder beside the patches. Without a `trainer`, one device makes them."""

    encoder: Pretrained
    precision: str
    trainer: Trainer | None = None

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.encoder.blueprint.model_dump_json(exclude_defaults=True).encode())
        for weights in weights_of(self.encoder).values():
            digest.update(weights.tobytes())
        return digest.hexdigest()[:10] + ("" if self.precision == "32" else f"-{self.precision}")

    def embedded(self, slides: Files) -> Files:
        """Return each case's files of embeddings, after making those that are missing or out of date."""
        sources = list(dict.fromkeys(file for each in slides for file in each))
        if stale := list(filter(self.is_stale, sources)):
            with progress(f"Embedding {counted(len(stale), 'slide')}", len(stale)) as advance:
                if self.trainer and (rank := self.trainer.srun_rank) is not None:
                    # Every rank is here. One that ends its share takes what is left of the others', from the end.
                    number = int(os.environ.get("SLURM_LOCALID", 0))
                    self._embed(sources[rank :: self.trainer.processes], number, advance)
                    self._embed(stale[::-1], number, advance)
                else:
                    self._share_on_this_machine(stale, advance)
        return pd.Series([tuple(str(self._target(file)) for file in each) for each in slides]).to_numpy()

    def _share_on_this_machine(self, sources: list[str], advance: Callable[[int], None]) -> None:
        """Start a process for each further device. If one of them fails, this process does its share too."""
        devices = min(self.trainer.devices if self.trainer else 1, len(sources))
        self.encoder.cpu()
        helpers = [
            multiprocessing.get_context("spawn").Process(
                target=self._embed, args=(sources[number::devices], number), daemon=True
            )
            for number in range(1, devices)
        ]
        for helper in helpers:
            helper.start()
        try:
            self._embed(sources[::devices], 0, lambda done: advance(done * devices))
            for helper in helpers:
                helper.join()
        finally:
            for helper in helpers:
                helper.kill()
        self._embed(sources, 0)

    @torch.no_grad()
    def _embed(self, sources: list[str], number: int, advance: Callable[[int], None] | None = None) -> None:
        """Embed, on this machine's device of that `number`, those of the slides that no one else has embedded."""
        if not (sources := list(filter(self.is_stale, sources))):
            return
        device = torch.device("cpu")
        if self.trainer.on_gpu if self.trainer else why_no_gpu() is None:
            device = torch.device("cuda", number % torch.cuda.device_count())
            torch.cuda.set_device(device)
        encoder = self.encoder.to(device)
        loader = self._loader(pd.Series([(source,) for source in sources]).to_numpy())
        stale = (case for case, source in enumerate(sources) if self.is_stale(source))
        while cases := list(islice(stale, SLIDES_AT_ONCE)):
            samples = [loader.chunks(loader.fixed(np.array([case]), None)) for case in cases]
            chunks = loader.stream([sample for own in samples for sample in own], device)
            for case, own in zip(cases, samples, strict=True):
                with autocast(self.precision, device):
                    # A copy, since a view of a transformer's first token would keep all the tokens in memory.
                    features = [encoder(chunk).to(torch.float32, copy=True) for chunk in islice(chunks, len(own))]
                self._write(sources[case], torch.cat(features).cpu().numpy())
            if advance:
                advance(len(cases))

    def _loader(self, slides: Files) -> PixelLoader:
        return PixelLoader(slides, trainer=self.trainer)

    def _write(self, source: str, features: np.ndarray) -> None:
        embedding_file.write(self._target(source), [features], patch_file.geometry_of(source))

    def _target(self, source: str) -> Path:
        return Path(source).parent / f"embeddings-{self.digest}" / Path(source).name

    def is_stale(self, source: str) -> bool:
        target = self._target(source)
        return not target.exists() or target.stat().st_mtime < Path(source).stat().st_mtime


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
        """Read each patch from its slide again, since the stored JPEG copy would embed differently."""
        loader, cuts = super()._loader(slides), {source: cut for source, (cut, _) in self.jobs.items()}
        loader.decode = partial(read_again, cuts, slides, loader.starts)
        return loader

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
            with replacing(picture) as unfinished:
                unfinished.write_bytes(geometry.overview)
        embedding_file.write(target, [features], geometry, {"features": of_features, "coords": of_coords})


def _attributes(file: Path) -> dict[str, Any] | None:
    """Return the attributes of a file, or None if there is no such file."""
    try:
        return embedding_file.attributes_of(file)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{file} cannot be read.\nDelete it, and run this again.") from error
