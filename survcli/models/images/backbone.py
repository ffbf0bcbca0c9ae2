"""`model=backbone`: a pretrained encoder under the head of `model=bag`, frozen or fine-tuned."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveFloat, PositiveInt

from survcli.cohort import Cohort, SlideCohort
from survcli.console import progress
from survcli.data.inputs import Inputs
from survcli.data.slides import embedding_file, patch_file
from survcli.errors import counted
from survcli.models.base import Arrays, Recipe, load_weights, under, weights_of
from survcli.models.images.bag import Bag
from survcli.models.images.model import ImageModel
from survcli.models.images.pretrained import Blueprint, Pretrained, fetch
from survcli.training.augment import Jitter
from survcli.training.loaders import Files, PatchLoader, PixelLoader


class Embedder:
    """A frozen encoder, whose embeddings are kept in a folder beside the patches."""

    def __init__(self, encoder: Pretrained, device: torch.device) -> None:
        self.encoder, self.device = encoder, device

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.encoder.blueprint.model_dump_json().encode())
        for weights in weights_of(self.encoder).values():
            digest.update(weights.tobytes())
        return digest.hexdigest()[:10]

    def embedded(self, slides: Files) -> Files:
        files = {
            Path(file): Path(file).parent / f"embeddings-{self.digest}" / Path(file).name
            for each in slides
            for file in each
        }
        stale = [
            source
            for source, made in files.items()
            if not made.exists() or made.stat().st_mtime < source.stat().st_mtime
        ]
        if stale:
            with progress(f"Embedding {counted(len(stale), 'slide')}", len(stale)) as advance:
                for source in stale:
                    self._embed(str(source), files[source])
                    advance(1)
        return pd.Series([tuple(str(files[Path(file)]) for file in each) for each in slides]).to_numpy()

    @torch.no_grad()
    def _embed(self, source: str, target: Path) -> None:
        loader, encoder = PixelLoader(pd.Series([(source,)]).to_numpy()), self.encoder.to(self.device)
        chunks = loader.stream(loader.chunks(loader.fixed(np.arange(1), None)), self.device)
        embedding_file.write(target, (encoder(chunk).cpu().numpy() for chunk in chunks), patch_file.geometry_of(source))


@dataclass
class TunedModel(ImageModel):
    def state(self) -> dict[str, Any]:
        assert isinstance(self.network.encoder, Pretrained)
        return super().state() | {"blueprint": self.network.encoder.blueprint.model_dump()}

    def loader(self, slides: Files) -> PatchLoader:
        return PixelLoader(slides)


@dataclass
class FrozenModel(ImageModel):
    embedder: Embedder

    def loader(self, slides: Files) -> PatchLoader:
        return super().loader(self.embedder.embedded(slides))

    def arrays(self) -> Arrays:
        return super().arrays() | weights_of(self.embedder.encoder, "frozen.")

    def state(self) -> dict[str, Any]:
        return super().state() | {"blueprint": self.embedder.encoder.blueprint.model_dump()}


class Backbone(Jitter, Bag):
    needs = "patches"

    encoder: str
    weights: str
    frozen: bool
    tuning_lr: PositiveFloat
    tuning_batch: PositiveInt

    @property
    def label(self) -> str:
        return f"the {'frozen' if self.frozen else 'fine-tuned'} {Path(self.encoder).name} with {self.pooling} pooling"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> ImageModel:
        encoder = fetch(self.encoder, self.weights, recipe.seed)
        slides = train.joined(val).of_kind(SlideCohort).slides
        if not self.frozen:
            encoder.lr_scale = self.tuning_lr / recipe.optimizer.lr
            recipe = replace(recipe, optimizer=recipe.optimizer.replace(batch_size=self.tuning_batch))
            return self.trained(
                (train, val),
                PixelLoader(slides, self, recipe.trainer),
                recipe,
                encoder,
                as_model=TunedModel,
            )
        embedder = Embedder(encoder, recipe.trainer.device)
        loader = self.pool(embedder.embedded(slides))
        as_model = partial(FrozenModel, embedder=embedder)
        return self.trained((train, val), loader, recipe, None, self.restarts, self.folds, as_model)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> ImageModel:
        encoder = Pretrained(Blueprint(**state["blueprint"]))
        if not self.frozen:
            return TunedModel(self, inputs, *self.restored(arrays, state, encoder))
        load_weights(encoder, under("frozen.", arrays))
        loss, network = self.restored(arrays, state, None)
        return FrozenModel(self, inputs, loss, network, Embedder(encoder, network.bias.device))
