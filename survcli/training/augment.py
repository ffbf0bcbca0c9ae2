"""Orientation and colour augmentation of a batch of patches, each with draws of its own, on the batch's device."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from survcli.cohort import Floats
from survcli.settings import Settings

LUMA = np.array([0.299, 0.587, 0.114])
YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
Strength = Annotated[float, Field(ge=0, le=0.5)]


class Jitter(Settings):
    """Each factor is uniform within 1 ± its strength, and the hue turns by up to that share of the circle."""

    brightness: Strength
    contrast: Strength
    saturation: Strength
    hue: Strength

    def draw(self, patches: int, rng: np.random.Generator) -> Floats:
        """[patches, 5]: an orientation from 0 to 7, the three factors, and the hue's angle."""
        spread = rng.uniform(-1, 1, (patches, 4)) * [self.brightness, self.contrast, self.saturation, self.hue]
        return np.column_stack([rng.integers(8, size=patches), 1 + spread[:, :3], 2 * np.pi * spread[:, 3]])


def oriented(images: Tensor, jitter: Floats) -> Tensor:
    """The square's eight symmetries, for images [patches, side, side, 3]."""
    result = torch.empty_like(images)
    for kind in np.unique(jitter[:, 0]).astype(int).tolist():
        chosen = torch.from_numpy(np.flatnonzero(jitter[:, 0] == kind)).to(images.device)
        turned = images.index_select(0, chosen).flip([axis for axis in (1, 2) if kind & axis])
        result.index_copy_(0, chosen, turned.transpose(1, 2) if kind & 4 else turned)
    return result


def augmented(images: Tensor, jitter: Floats) -> Tensor:
    """From bytes to colours between 0 and 1. All four changes are linear in RGB, so they are one product."""
    _, brightness, contrast, saturation, angle = jitter.T
    in_yiq = np.zeros((len(jitter), 3, 3))
    in_yiq[:, 0, 0] = 1
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * np.cos(angle)
    in_yiq[:, 2, 1] = saturation * np.sin(angle)
    in_yiq[:, 1, 2] = -in_yiq[:, 2, 1]
    matrix = np.linalg.inv(YIQ) @ in_yiq @ YIQ * (brightness * contrast / 255)[:, None, None]

    pixels = images.flatten(1, 2).float()
    grey = images[:, ::4, ::4].float().mean((1, 2)) @ pixels.new_tensor(LUMA / 255)
    offset = grey * pixels.new_tensor(brightness * (1 - contrast))
    return torch.baddbmm(offset[:, None, None], pixels, pixels.new_tensor(matrix).mT).clamp_(0, 1).view(images.shape)
