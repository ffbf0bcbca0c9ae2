"""`model=bag`: small networks on the embeddings of a case's patches, each with an aggregator that pools them."""

from typing import Annotated, Any

from pydantic import Field

from survcli.cohort import Cohort, SlideCohort
from survcli.data.inputs import Inputs
from survcli.errors import InputError
from survcli.models.base import Arrays, Recipe
from survcli.models.images.base import ImageEstimator
from survcli.models.images.head import Head
from survcli.models.images.model import ImageModel
from survcli.models.neural import Folds
from survcli.training.loaders import EmbeddingLoader, Files, PatchLoader


class Bag(Head, ImageEstimator):
    needs = "embeddings"

    restarts: Annotated[int, Field(ge=1, le=100)]
    folds: Folds | None

    @property
    def label(self) -> str:
        return f"the {'fused ' * self.fuses}network on embeddings with {self.pooling_label}"

    @property
    def head(self) -> Head:
        return self

    def loader(self, slides: Files, width: int) -> PatchLoader:
        loader = EmbeddingLoader(slides)
        if loader.width != width:
            raise InputError(
                f"these embeddings have {loader.width} features, and the model was trained on {width}.\n"
                "Make them with the encoder that the training slides went through."
            )
        return loader

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> ImageModel:
        slides = train.joined(val).of_kind(SlideCohort).slides
        return self.trained((train, val), EmbeddingLoader(slides), recipe, None, self.restarts, self.folds)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> ImageModel:
        return ImageModel(self, inputs, *self.restored(arrays, state, None, inputs))
