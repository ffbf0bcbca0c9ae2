"""These functions flip, rotate and recolour a batch of patches on its device, each patch with its own random draws."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Floats
from survcli.settings import Settings

LUMA = np.array([0.299, 0.587, 0.114])
YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
Strength = Annotated[float, Field(ge=0, le=0.5)]


class Jitter(Settings):
    """These are the strengths of colour augmentation.

    The factors of brightness, contrast and saturation are uniform within 1 ± their strength. The hue rotates by up to
    its strength, as a share of the full circle.
    """

    brightness: Strength
    contrast: Strength
    saturation: Strength
    hue: Strength

    def draw(self, patches: int, rng: np.random.Generator) -> Floats:
        """Draw [patches, 5] values: an orientation from 0 to 7, the three factors, and the hue's angle in radians."""
        spread = rng.uniform(-1, 1, (patches, 4)) * [self.brightness, self.contrast, self.saturation, self.hue]
        return np.column_stack([rng.integers(8, size=patches), 1 + spread[:, :3], 2 * np.pi * spread[:, 3]])


def oriented(images: Tensor, jitter: Floats) -> Tensor:
    """Flip and rotate each patch to its orientation: [patches, side, side, 3] to [patches, 3, side, side]."""
    planes = images.new_empty(len(images), 3, *images.shape[1:3])
    for kind in np.unique(jitter[:, 0]).astype(int).tolist():
        chosen = torch.from_numpy(np.flatnonzero(jitter[:, 0] == kind)).to(images.device)
        turned = images.index_select(0, chosen).permute((0, 3, 2, 1) if kind & 4 else (0, 3, 1, 2)).contiguous()
        flips = [axis + 1 for axis in (1, 2) if kind & axis]
        planes.index_copy_(0, chosen, turned.flip(flips) if flips else turned)
    return planes


def augmented(images: Tensor, jitter: Floats) -> Tensor:
    """Recolour bytes [patches, 3, side, side] and return floats from 0 to 1. The four changes are one affine map."""
    _, brightness, contrast, saturation, angle = jitter.T
    in_yiq = np.zeros((len(jitter), 3, 3))
    in_yiq[:, 0, 0] = 1
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * np.cos(angle)
    in_yiq[:, 2, 1] = saturation * np.sin(angle)
    in_yiq[:, 1, 2] = -in_yiq[:, 2, 1]
    matrix = np.linalg.inv(YIQ) @ in_yiq @ YIQ * (brightness * contrast / 255)[:, None, None]

    weights = torch.tensor(matrix[..., None, None], dtype=torch.float32, device=images.device)
    grey = images[:, :, ::8].float().mean((2, 3)) @ weights.new_tensor(LUMA / 255)
    offset = grey * weights.new_tensor(brightness * (1 - contrast))
    # A plane at a time, since a matrix product with three columns is several times as slow.
    plane = images[:, :1].float()
    changed = torch.addcmul(offset[:, None, None, None], plane, weights[:, :, 0])
    for channel in (1, 2):
        changed.addcmul_(plane.copy_(images[:, channel, None]), weights[:, :, channel])
    return changed.clamp_(0, 1)
