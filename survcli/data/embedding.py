"""Each standardised term gets several views, so that small networks cope with skew, outliers and thresholds."""

from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any

import numpy as np
import torch
from scipy.special import ndtri
from torch import Tensor

from survcli.arrays import Floats, Indices

RAMPS = 6
# How many views a network reads: they are, in order, the clipped term, its normal score, and the ramps.
VIEWS = {"clipped": 1, "ranked": 2, "piecewise": 2 + RAMPS}
CLIP = 3.0
KNOTS = np.linspace(0.005, 0.995, 33)
RAMP_SPREAD = 3.0
CELLS_PER_BLOCK = 2**16
MANY_TERMS = 100  # beyond this, each term is scaled down, so that one step of all weights does not overshoot
EVERY = ...  # as an index, this takes every term

Terms = Indices | EllipsisType


@dataclass(frozen=True)
class Embedding:
    """Maps [patients, terms] to [patients, inputs]: the clipped terms, their normal scores, and then each ramp.

    Every term has every view, unless only those that are listed are `ranked` and `ramped`.
    """

    knots: Floats  # [knots, ranked terms]
    scores: Floats  # the normal score of each knot's mid-rank
    edges: Floats  # [ramps + 1, ramped terms]; each ramp rises from 0 to 1 between two quantiles
    center: Floats  # of each input
    scale: Floats
    ranked: Terms = EVERY
    ramped: Terms = EVERY
    clip: Floats = field(default_factory=lambda: np.array([CLIP]))

    @classmethod
    def fit(cls, x: Floats, ranked: Terms = EVERY, ramped: Terms = EVERY, clip: float = CLIP) -> "Embedding":
        lowest, highest = x.min(0), x.max(0)
        binary = ((x == lowest) | (x == highest)).all(0) & (lowest < highest)
        ordered = np.sort(x.T[ranked])
        knots = ordered[:, np.around(KNOTS * (len(x) - 1)).astype(int)]
        ranks = [
            each.searchsorted(at) + each.searchsorted(at, "right") for each, at in zip(ordered, knots, strict=True)
        ]
        scores = ndtri(np.reshape(ranks, knots.shape) / 2 / len(x))
        edges = np.quantile(x[:, ramped], np.linspace(0.01, 0.99, RAMPS + 1), axis=0) * ~binary[ramped]
        unscaled = cls(knots.T, scores.T, edges, np.zeros(1), np.ones(1), ranked, ramped, np.array([clip]))
        means, squares = np.sum([_sums(unscaled(block)) for block in _blocks(x)], 0) / len(x)

        # An indicator spans 2 however rare it is, so that the penalty shrinks the rarest most.
        spans, spread = np.ptp(unscaled(np.array([lowest, highest])), axis=0), np.sqrt((squares - means**2).clip(0))
        is_binary = np.append(binary, binary[ranked])
        spread = np.where(is_binary, spans[: len(is_binary)] / 2, spread[: len(is_binary)])
        ramps = np.sqrt(np.maximum((np.diff(edges, axis=0) > 0).sum(0), 1)) / RAMP_SPREAD
        scale = np.append(np.where(spread > 1e-6, spread, 1), np.tile(ramps, RAMPS))
        return replace(unscaled, center=means, scale=scale * np.sqrt(max(1, x.shape[1] / MANY_TERMS)))

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arguments from which it can be made again."""
        return {name: np.array(each, order="C") for name, each in vars(self).items() if each is not EVERY}

    def width(self, views: str, terms: int) -> int:
        """Return how many of the inputs, from the first, a network with these `VIEWS` reads."""
        return {"clipped": terms, "ranked": terms + self.knots.shape[1], "piecewise": self.center.size}[views]

    def cut_to(self, inputs: int) -> "Embedding":
        """Return a copy without the ramps, unless they are among this many of the first inputs."""
        if inputs > (rest := self.center.size - RAMPS * self.edges.shape[1]):
            return self
        return replace(
            self, edges=self.edges[:, :0], ramped=np.arange(0), center=self.center[:rest], scale=self.scale[:rest]
        )

    def portable(self, terms: int) -> dict[str, Any]:
        """Return plain values for report/calculator_model.js."""
        by_term = {name: getattr(self, name).T.tolist() for name in ("knots", "scores", "edges")}
        by_input = {name: getattr(self, name).ravel().tolist() for name in ("center", "scale")}
        listed = {name: np.arange(terms)[getattr(self, name)].tolist() for name in ("ranked", "ramped")}
        return {"clip": self.clip.item()} | by_term | by_input | listed

    def __call__(self, x: Floats) -> Floats:
        return self.of_tensor(torch.tensor(x, dtype=torch.float64)).numpy()

    def for_training(self, x: Floats) -> Floats:
        """Return the views in the single precision in which networks are trained, which halves their memory."""
        return np.concatenate([self(block).astype(np.float32, order="C") for block in _blocks(x)])

    def of_tensor(self, x: Tensor) -> Tensor:
        """Return the inputs in the precision of the terms, and on their device."""
        terms, edges = x.T.contiguous(), x.new_tensor(self.edges)[..., None]
        widths = edges.diff(dim=0)
        ramps = (terms[self.ramped] - edges[:-1]).div_(widths.where(widths > 0, torch.inf)).clamp_(0, 1)
        scores = _interpolated(terms[self.ranked], x.new_tensor(self.knots).T, x.new_tensor(self.scores).T)
        views = torch.cat([clipped(terms, self.clip.item()), scores, ramps.flatten(0, 1)])
        return views.sub_(x.new_tensor(self.center).view(-1, 1)).div_(x.new_tensor(self.scale).view(-1, 1)).T


def clipped(x: Tensor, limit: float = CLIP) -> Tensor:
    """Draw standardised values smoothly to within ±limit."""
    return (x / limit).square_().add_(1).rsqrt_().mul_(x)


def _interpolated(x: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    """Do as `np.interp` does for each term, given [terms, patients] and [terms, knots]."""
    x = x.clamp(knots[:, :1], knots[:, -1:])
    slopes = (heights.diff() / knots.diff()).nan_to_num_(0)  # tied knots have one height
    before = torch.searchsorted(knots[:, 1:-1].contiguous(), x)
    return x.sub_(knots.gather(1, before)).mul_(slopes.gather(1, before)).add_(heights.gather(1, before))


def _sums(values: Floats) -> Floats:
    return np.array([values.sum(0), np.einsum("ij,ij->j", values, values)])


def _blocks(x: Floats) -> list[Floats]:
    return np.array_split(x, min(len(x), x.size // CELLS_PER_BLOCK + 1))
