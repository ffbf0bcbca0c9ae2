"""`model=backbone`: a pretrained encoder under the head of `model=bag`, frozen or fine-tuned."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from pydantic import PositiveFloat, PositiveInt

from survcli.cohort import Cohort, SlideCohort
from survcli.data.inputs import Inputs
from survcli.models.base import Arrays, Recipe, load_weights, under, weights_of
from survcli.models.images.bag import Bag
from survcli.models.images.embedder import Embedder
from survcli.models.images.model import ImageModel
from survcli.models.images.presets import Blueprint
from survcli.models.images.pretrained import EncoderChoice, Pretrained
from survcli.training.augment import Jitter
from survcli.training.loaders import EmbeddingLoader, Files, PatchLoader, PixelLoader


@dataclass
class TunedModel(ImageModel):
    def state(self) -> dict[str, Any]:
        return super().state() | {"blueprint": cast(Pretrained, self.network.encoder).blueprint.model_dump()}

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
        return super().state() | {
            "blueprint": self.embedder.encoder.blueprint.model_dump(),
            "precision": self.embedder.precision,
        }


class Backbone(EncoderChoice, Jitter, Bag):
    needs = "patches"

    frozen: bool
    tuning_lr: PositiveFloat
    tuning_batch: PositiveInt

    @property
    def label(self) -> str:
        encoder = f"the {'frozen' if self.frozen else 'fine-tuned'} {self.encoder_name}"
        return f"{'the fused network on ' * self.fuses}{encoder} with {self.pooling_label}"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> ImageModel:
        encoder = self.fetch(recipe.seed)
        slides = train.joined(val).of_kind(SlideCohort).slides
        if not self.frozen:
            encoder.lr_scale = self.tuning_lr / recipe.optimizer.lr
            recipe = replace(recipe, optimizer=recipe.optimizer.replace(batch_size=self.tuning_batch))
            pixels = PixelLoader(slides, self, recipe.trainer)
            return self.trained((train, val), pixels, recipe, encoder, as_model=TunedModel)
        embedder = Embedder(encoder, recipe.trainer.precision, recipe.trainer)
        loader = EmbeddingLoader(embedder.embedded(slides))
        as_model = partial(FrozenModel, embedder=embedder)
        return self.trained((train, val), loader, recipe, None, self.restarts, self.folds, as_model)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> ImageModel:
        encoder = Pretrained(Blueprint(**state["blueprint"]))
        if not self.frozen:
            return TunedModel(self, inputs, *self.restored(arrays, state, encoder, inputs))
        load_weights(encoder, under("frozen.", arrays))
        embedder = Embedder(encoder, state.get("precision", "32"))
        return FrozenModel(self, inputs, *self.restored(arrays, state, None, inputs), embedder)
