"""The Gaussian units, w = exp(−½ Σ ((z − z_i) / σ)²), computed a block of patients at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Floats, Indices

WEIGHTS_PER_BLOCK = {"cpu": 2**18, "cuda": 2**26}  # on a CPU, few enough for its cache
MIN_BLOCK = 16
LOWEST_LOG_WEIGHT = -600.0  # beside the nearest unit's 0; subnormal numbers would be slow
FARTHEST = 1e100


@dataclass(frozen=True)
class Closeness:
    """A block of patients against every unit."""

    rows: slice
    log_weights: Tensor  # at σ = 1, less each row's highest, so that however far a patient is, one weight is 1
    own: tuple[Tensor, ...]  # the places of each patient's own units, which are left out
    nearest: Tensor  # the squared distance to the nearest other unit

    def weights(self, sigma: float = 1.0) -> Tensor:
        weights = (self.log_weights / sigma**2).clamp_min_(LOWEST_LOG_WEIGHT).exp_()
        if not self.own:
            return weights
        return (weights.clone() if weights.requires_grad else weights).index_put_(self.own, weights.new_zeros(()))


@dataclass(frozen=True)
class Units:
    x: Floats  # the training rows, as the encoder gives them
    patients: Indices  # rows with the same number are left out together
    widths: Floats  # of each term

    def scaled(self, factor: float | Floats) -> "Units":
        return replace(self, widths=self.widths * factor)

    def blocks(
        self,
        x: Floats,
        patients: Indices | None = None,
        device: str | torch.device = "cpu",
        stretch: Tensor | None = None,
    ) -> Iterator[Closeness]:
        """`patients` gives the rows' own numbers, if they are training rows. `stretch` multiplies the widths."""
        centres = torch.tensor(self.x / self.widths, device=device)
        points = torch.tensor(x.clip(-FARTHEST, FARTHEST) / self.widths, device=device)
        owners = torch.tensor(self.patients, device=device)
        size = max(MIN_BLOCK, WEIGHTS_PER_BLOCK[centres.device.type] // len(centres))
        halves = centres.square().sum(1) / -2
        for start in range(0, len(points), size):
            rows = slice(start, start + size)
            block = points[rows]
            if stretch is not None:  # anew for each block, so that each has a gradient of its own
                block, halves = block / stretch**2, centres.square() @ stretch**-2 / -2
            # Leaving out a row's own square, which all its weights share, keeps the digits of a far one.
            closeness = torch.addmm(halves, block, centres.T)
            own: tuple[Tensor, ...] = ()
            if patients is not None:
                own = (torch.tensor(patients[rows], device=device)[:, None] == owners).nonzero(as_tuple=True)
                closeness = closeness.index_put_(own, closeness.new_tensor(-torch.inf))
            highest = closeness.detach().amax(1)
            nearest = ((block * points[rows]).sum(1).detach() - 2 * highest).clamp_min(0)
            yield Closeness(rows, closeness - highest[:, None], own, nearest)

    def answers(self, question: Callable[[Closeness], Any], x: Floats, patients: Indices | None = None) -> Floats:
        """In one array: small ones kept between the blocks would fragment the heap by gigabytes."""
        found = np.empty(0)
        for block in self.blocks(x, patients):
            answer = np.asarray(question(block))
            if block.rows.start == 0:
                found = np.empty((len(x), *answer.shape[1:]))
            found[block.rows] = answer
        return found

    def nearest(self, x: Floats, patients: Indices | None = None) -> Floats:
        """The distance to the nearest unit, in widths."""
        return np.sqrt(self.answers(lambda block: block.nearest, x, patients))

    def neighbours(self, x: Floats, count: int, ids: list[str]) -> pd.DataFrame:
        """`neighbour_1`, `distance_1`, and so on."""

        def closest(block: Closeness) -> Tensor:
            top = block.log_weights.topk(min(count, len(ids)))
            return torch.stack([top.indices.double(), (block.nearest[:, None] - 2 * top.values).sqrt()], 1)

        found = self.answers(closest, x)
        units, distances = found[:, 0].astype(np.intp), found[:, 1]
        columns: dict[str, np.ndarray] = {}
        names = np.array(ids)
        for place in range(units.shape[1]):
            columns |= {f"neighbour_{place + 1}": names[units[:, place]], f"distance_{place + 1}": distances[:, place]}
        return pd.DataFrame(columns)
