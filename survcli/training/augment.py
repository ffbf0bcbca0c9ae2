"""These functions flip, rotate and recolour a batch of patches on its device, each patch with its own random draws."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from survcli.arrays import Floats
from survcli.settings import Settings
from survcli.training.devices import upload

ORIENTATIONS = 8
LUMA = np.array([0.299, 0.587, 0.114])
YIQ = np.array([LUMA, [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
Strength = Annotated[float, Field(ge=0, le=0.5)]


class Jitter(Settings):
    """The strengths of colour augmentation.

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
        kinds = rng.integers(ORIENTATIONS, size=patches)
        return np.column_stack([kinds, 1 + spread[:, :3], 2 * np.pi * spread[:, 3]])


def oriented(images: Tensor, kinds: Tensor) -> Tensor:
    """Flip and rotate each patch to its orientation: [patches, side, side, colours] to [patches, colours, side, side].

    This is quick on a CPU. `Orientations` does the same on a GPU.
    """
    planes = images.new_empty(len(images), images.shape[3], *images.shape[1:3])
    for kind in kinds.unique().tolist():
        chosen = (kinds == kind).nonzero()[:, 0]
        turned = images.index_select(0, chosen).permute((0, 3, 2, 1) if kind & 4 else (0, 3, 1, 2)).contiguous()
        flips = [axis + 1 for axis in (1, 2) if kind & axis]
        planes.index_copy_(0, chosen, turned.flip(flips) if flips else turned)
    return planes


class Orientations:
    """This gives the result of `oriented` by looking up where each pixel comes from, with no wait for the device."""

    def __init__(self, side: int, device: torch.device) -> None:
        pixels = torch.arange(side * side).view(1, side, side, 1).expand(ORIENTATIONS, -1, -1, -1)
        self.sources = upload(oriented(pixels, torch.arange(ORIENTATIONS)).flatten(2).numpy(), device)

    def __call__(self, images: Tensor, kinds: Tensor) -> Tensor:
        planes = images.flatten(1, 2).mT
        sources = self.sources.index_select(0, kinds).expand_as(planes)
        return planes.gather(2, sources).unflatten(2, images.shape[1:3])


def colour_maps(jitter: Floats) -> np.ndarray:
    """Return each patch's four changes of colour as one affine map, [patches, 4, 3].

    The first three rows turn a pixel's bytes into its new colour. The last turns the patch's mean into an offset.
    """
    _, brightness, contrast, saturation, angle = jitter.T
    in_yiq = np.zeros((len(jitter), 3, 3))
    in_yiq[:, 0, 0] = 1
    in_yiq[:, 1, 1] = in_yiq[:, 2, 2] = saturation * np.cos(angle)
    in_yiq[:, 2, 1] = saturation * np.sin(angle)
    in_yiq[:, 1, 2] = -in_yiq[:, 2, 1]
    matrix = np.linalg.inv(YIQ) @ in_yiq @ YIQ * (brightness * contrast)[:, None, None]
    to_offset = (brightness * (1 - contrast))[:, None, None] * LUMA
    return (np.concatenate([matrix, to_offset], 1) / 255).astype(np.float32)


def recoloured(images: Tensor, maps: Tensor) -> Tensor:
    """Apply the `colour_maps` to bytes [patches, 3, side, side], and return floats from 0 to 1."""
    offset = (images[:, :, ::8].float().mean((2, 3)) * maps[:, 3]).sum(1)
    weights = maps[:, :3, :, None, None].unbind(2)
    # A plane at a time, since a matrix product with three columns is several times as slow.
    plane = images[:, :1].float()
    changed = torch.addcmul(offset[:, None, None, None], plane, weights[0])
    for channel in (1, 2):
        changed.addcmul_(plane.copy_(images[:, channel, None]), weights[channel])
    return changed.clamp_(0, 1)
