"""The variance of a Cox model's curve needs two sums over the training events, beside the coefficients' covariance.

They are those of R's `survfit.coxph` (Therneau and Grambsch 2000, section 10.2.3).
"""

from dataclasses import replace
from typing import Self

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.disclosure import FEWEST_SHOWN
from survcli.losses.cox import RankingLoss, Steps
from survcli.outcomes import Outcome
from survcli.settings import Settings

MAX_KNOTS = 100


class BaselineVariance(Settings):
    """This belongs to the baseline hazard H0 of one stratum. Each event adds a step dH0 to it.

    The sum of dH0 times the mean covariates of the risk set is kept only at knots, which are several events apart.
    Kept at every event, its differences would give the covariates of each patient who leaves the risk set.
    """

    squares: list[float]  # the running sum of dH0², at each time of H0
    knots: list[float]  # values of H0
    means: list[list[float]]  # the running sum of dH0 × mean covariates, [knots, terms]

    @classmethod
    def fit(cls, loss: RankingLoss, x: Floats, relative_hazard: Floats, outcome: Outcome, horizons: Floats) -> Self:
        """Sum over the rows of one stratum, which has at least `FEWEST_SHOWN` events. The horizons become knots."""
        risk_sets = loss.partial_likelihood(replace(outcome, strata=None), np.ones((1, len(outcome)), bool))
        order, lowest = risk_sets.order.numpy(), x.min(0)
        hazard = torch.tensor(relative_hazard[order])[None]
        steps = risk_sets.baseline_steps(hazard)[0].numpy()[::-1]
        sums = [risk_sets.denominators(hazard * torch.tensor(term[order]))[0].numpy()[::-1] for term in (x - lowest).T]
        means = np.cumsum(steps[:, None] * (np.transpose(sums) * steps[:, None] + lowest), 0)

        times = np.sort(outcome.time[outcome.event])
        counts = np.searchsorted(times, np.unique(times), "right")
        kept = _spaced(np.searchsorted(times, horizons, "right"), counts)
        knots, means = np.append(0, steps.cumsum()[kept - 1]), np.vstack([0 * lowest, means[kept - 1]])
        if kept[-1] < len(times):  # too few events follow the last knot, so they are given the mean before it
            slope = (means[-1] - means[-2]) / (knots[-1] - knots[-2])
            knots, means = (
                np.append(knots, steps.sum()),
                np.vstack([means, means[-1] + slope * steps[kept[-1] :].sum()]),
            )
        return cls(squares=np.cumsum(steps**2)[counts - 1].tolist(), knots=knots.tolist(), means=means.tolist())

    def at(self, baseline: Steps, times: Floats) -> tuple[Floats, Floats, Floats]:
        """Return H0 and the sum of dH0², both [times], and the sum of dH0 × mean covariates, [times, terms]."""
        hazard = baseline.at(times)
        squares = np.append(0, self.squares)[np.searchsorted(baseline.times, times, "right")]
        return (
            hazard,
            squares,
            np.column_stack([np.interp(hazard, self.knots, term) for term in np.array(self.means).T]),
        )


def _spaced(wanted: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Choose counts of events that are at least `FEWEST_SHOWN` apart: those `wanted` first, then any others."""
    kept = np.zeros(1, int)
    for count in (*wanted, possible[-1], *possible[:: -(-len(possible) // MAX_KNOTS)]):
        if np.abs(kept - count).min() >= FEWEST_SHOWN:
            kept = np.append(kept, count)
    return np.sort(kept)[1:]
