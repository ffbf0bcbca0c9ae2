"""Each standardised term gets several views, so that small networks cope with skew, outliers and thresholds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from survcli.arrays import Floats

RAMPS = 6
# How many views a network reads: they are, in order, the clipped term, its normal score, and the ramps.
VIEWS = {"clipped": 1, "ranked": 2, "piecewise": 2 + RAMPS}
CLIP = 3.0
KNOTS = np.linspace(0.005, 0.995, 33)
RAMP_SPREAD = 3.0
CELLS_PER_BLOCK = 2**16
MANY_TERMS = 100  # beyond this, each term is scaled down, so that one step of all weights does not overshoot


@dataclass(frozen=True)
class Embedding:
    """Maps [patients, terms] to [patients, views × terms]. Every array has one column per term."""

    knots: Floats
    scores: Floats  # the normal score of each knot's mid-rank
    edges: Floats  # of the ramps, each of which rises from 0 to 1 between two quantiles
    center: Floats  # [views, terms]
    scale: Floats

    @classmethod
    def fit(cls, x: Floats) -> "Embedding":
        ordered = np.sort(x, axis=0)
        knots = np.quantile(ordered, KNOTS, axis=0, method="nearest")
        ranks = [
            np.searchsorted(column, at) + np.searchsorted(column, at, "right")
            for column, at in zip(ordered.T, knots.T, strict=True)
        ]
        edges = np.quantile(ordered, np.linspace(0.01, 0.99, RAMPS + 1), axis=0)
        binary = (np.diff(ordered, axis=0) > 0).sum(0) == 1
        edges[:, binary] = 0
        scores = ndtri(np.transpose(ranks) / 2 / len(x))
        views = cls(knots, scores, edges, np.zeros(1), np.ones(1))._views
        means = np.sum([views(block).sum(0) for block in _blocks(x)], 0) / len(x)
        squares = sum(((views(block)[:, :2] - means[:2]) ** 2).sum(0) for block in _blocks(x))

        # An indicator spans 2 however rare it is, so that the penalty shrinks the rarest most.
        spread = np.where(binary, np.ptp(views(ordered[[0, -1]])[:, :2], axis=0) / 2, np.sqrt(squares / len(x)))
        ramps = np.sqrt(np.maximum((np.diff(edges, axis=0) > 0).sum(0), 1)) / RAMP_SPREAD
        scale = np.vstack([np.where(spread > 1e-9, spread, 1), np.tile(ramps, (RAMPS, 1))])
        return cls(knots, scores, edges, means, scale * np.sqrt(max(1, x.shape[1] / MANY_TERMS)))

    def __call__(self, x: Floats) -> Floats:
        views = self._views(x)
        views -= self.center
        views /= self.scale
        return views.reshape(len(x), -1)

    def for_training(self, x: Floats) -> Floats:
        """Return the views in the single precision in which networks are trained, which halves their memory."""
        return np.concatenate([self(block).astype(np.float32) for block in _blocks(x)])

    def _views(self, x: Floats) -> Floats:
        views = np.empty((len(x), 2 + RAMPS, x.shape[1]))
        views[:, 0] = x / np.sqrt(1 + (x / CLIP) ** 2)
        for term, column in enumerate(x.T):
            views[:, 1, term] = np.interp(column, self.knots[:, term], self.scores[:, term])
        for ramp, (start, width) in enumerate(zip(self.edges, np.diff(self.edges, axis=0), strict=False), 2):
            views[:, ramp] = np.clip((x - start) / np.where(width > 0, width, np.inf), 0, 1)
        return views


def _blocks(x: Floats) -> list[Floats]:
    return np.array_split(x, min(len(x), x.size // CELLS_PER_BLOCK + 1))
