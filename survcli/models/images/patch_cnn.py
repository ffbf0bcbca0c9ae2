"""`model=patch_cnn`: Wulczyn et al.'s small depthwise-separable network, averaged over a case's patches."""

from typing import Annotated, Any, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from survcli.cohort import Cohort, SlideCohort
from survcli.data.inputs import Inputs
from survcli.models.base import Arrays, Recipe
from survcli.models.images.base import ImageEstimator
from survcli.models.images.head import Encoder, Head
from survcli.models.images.model import ImageModel
from survcli.training.augment import Jitter
from survcli.training.loaders import Files, PatchLoader, PixelLoader

STEM_STRIDE = 3
PATCHES_TO_INITIALISE = 128


class PatchCnn(Jitter, ImageEstimator):
    needs = "patches"

    channels: Annotated[int, Field(ge=2, le=256)]
    growth: Annotated[float, Field(ge=1, le=2)]
    stages: Annotated[int, Field(ge=1, le=6)]
    weight_decay: NonNegativeFloat

    @property
    def label(self) -> str:
        return "the patch network"

    @property
    def head(self) -> Head:
        return Head(hidden=0, pooling="mean", weight_decay=self.weight_decay, by_stratum=False)

    def loader(self, slides: Files, width: int) -> PatchLoader:
        return PixelLoader(slides)

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> ImageModel:
        slides = train.joined(val).of_kind(SlideCohort).slides
        loader, rng = PixelLoader(slides, self, recipe.trainer), np.random.default_rng(recipe.seed)
        draw = loader.random(np.sort(rng.integers(len(train), size=PATCHES_TO_INITIALISE)), 1, rng)
        encoder = Separable(self, recipe.seed)
        encoder.initialise(torch.cat(list(loader.stream(loader.chunks(draw), torch.device("cpu")))))
        return self.trained((train, val), loader, recipe, encoder)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> ImageModel:
        return ImageModel(self, inputs, *self.restored(arrays, state, Separable(self, 0)))


class Separable(Encoder):
    """A stem, then stages of two separable convolutions, the first of which halves the side.

    There is no batch normalisation, which would make a case's score depend on its batch and on the number of
    devices. Instead each layer is standardised once, on a sample of patches (Salimans and Kingma 2016).
    """

    def __init__(self, shape: PatchCnn, seed: int) -> None:
        super().__init__()
        self.width = shape.channels
        self.layers = nn.ModuleList([Standardised(nn.Conv2d(3, self.width, 3, STEM_STRIDE, bias=False))])
        for stage in range(shape.stages):
            for stride in (2, 1):
                inputs, self.width = self.width, round(shape.channels * shape.growth**stage)
                depthwise = nn.Conv2d(inputs, inputs, 3, stride, 1, groups=inputs, bias=False)
                self.layers.append(Standardised(nn.Conv2d(inputs, self.width, 1, bias=False), depthwise))
        generator = torch.Generator().manual_seed(seed)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, generator=generator)

    @torch.no_grad()
    def initialise(self, x: Tensor) -> None:
        for layer in self.layers:
            cast(Standardised, layer).initialise(x)
            x = layer(x)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x).contiguous(memory_format=torch.channels_last)  # which depthwise convolutions are quick on
        return x.mean((2, 3))


class Standardised(nn.Module):
    """ReLU(gain × convolution(x − center) + shift), where the center and the gain are fixed at the start.

    Both are folded into the convolution's weights and bias, so they cost nothing.
    """

    center: Tensor
    gain: Tensor

    def __init__(self, convolution: nn.Conv2d, depthwise: nn.Conv2d | None = None) -> None:
        super().__init__()
        self.convolution, self.depthwise = convolution, depthwise
        self.shift = nn.Parameter(torch.zeros(convolution.out_channels))
        self.register_buffer("center", torch.zeros(convolution.in_channels))
        self.register_buffer("gain", torch.ones(convolution.out_channels))

    def initialise(self, x: Tensor) -> None:
        self.center = x.mean((0, 2, 3))
        self.gain = 1 / self._linear(x).std((0, 2, 3)).clamp_min(1e-3)

    def forward(self, x: Tensor) -> Tensor:
        return self._linear(x).relu_()

    def _linear(self, x: Tensor) -> Tensor:
        center, weight = self.center, self.convolution.weight * self.gain[:, None, None, None]
        if self.depthwise is not None:
            x, center = self.depthwise(x), center * self.depthwise.weight.sum((1, 2, 3))
        return nn.functional.conv2d(x, weight, self.shift - weight.sum((2, 3)) @ center, self.convolution.stride)
