"""`model=forest` is a random survival forest (Ishwaran et al. 2008), whose leaves count events and time at risk.

A patient's hazard is the events over the time at risk in all the leaves that they reach (Hothorn et al. 2004). It is
found in each of a few intervals, as a ratio to the cohort's hazard, so that a leaf need not hold a whole curve.
"""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.errors import counted
from survcli.losses.base import Loss
from survcli.losses.time_varying import TimeVarying
from survcli.models.base import Recipe
from survcli.models.trees import Grower, TreeEstimator, TreeModel, Trees
from survcli.outcomes import Outcome
from survcli.stats.sums import ratio, sum_by

INTERVALS, DEGREE = 8, 3
PRIOR = 0.02  # of the events expected of an average patient, by which an interval's ratio is drawn to the overall one


class Forest(TreeEstimator):
    keeps_patients = True  # Overlapping small leaves can give a patient away.

    subsample: Annotated[float, Field(gt=0, lt=1)]

    @property
    def label(self) -> str:
        return "the random survival forest"

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "model.min_leaf": {"low": 2, "high": 50, "log": True},
            "model.max_features": {"low": 0.1, "high": 0.9, "log": True},
            "model.subsample": {"low": 0.4, "high": 0.9},
            "model.splits": ["best", "random"],
        }

    def fit_table(self, patients: Cohort, recipe: Recipe) -> TreeModel:
        remarks = Remarks()
        inputs = Inputs.fit(patients, True, remarks)
        sample = inputs.sample(patients)
        outcome, grower = sample.outcome, Grower(sample.x, self, recipe.seed)
        loss = replace(recipe, loss=TimeVarying(intervals=INTERVALS, degree=DEGREE)).loss_for(outcome)
        by_cause = zip(loss.of_each_cause, loss.by_cause(outcome), strict=True)
        grown = [self._grown(grower, own, cause, patients.units) for own, cause in by_cause]
        out_of_bag = np.hstack([outputs for _, outputs in grown])
        over_time = f", in up to {INTERVALS} intervals of time, smoothed by a cubic"
        description = (
            f"A random survival forest had {counted(self.trees, 'tree')}{' for each cause' * (len(grown) > 1)}, split "
            f"by log-rank scores. {self.about_trees(len(patients))} A patient's hazard ratio was the "
            f"observed over the expected events in their leaves{over_time * loss.of_interest.varies_with_time}. The "
            "baseline hazard was estimated from the out-of-bag ratios."
        )
        return TreeModel(
            self,
            inputs,
            loss.calibrate(out_of_bag, outcome),
            [trees for trees, _ in grown],
            out_of_bag,
            remarks=remarks,
            description=description,
            held_out_cost=float(loss.bind(outcome).of_candidates([out_of_bag])[0]),
        )

    def outputs_of(self, totals: Floats, loss: Loss) -> Floats:
        """Fit the loss's polynomial to the log ratios. The `totals` are the events observed, then those expected."""
        observed, expected = np.hsplit(totals, 2)
        prior = PRIOR / observed.shape[1]
        overall = (observed.sum(1, keepdims=True) + PRIOR / 5) / (expected.sum(1, keepdims=True) + PRIOR / 5)
        log_ratios = np.log((observed + prior * overall) / (expected + prior))
        return log_ratios @ np.linalg.pinv(_basis(loss)).T

    def _grown(self, grower: Grower, loss: Loss, outcome: Outcome, units: Indices) -> tuple[Trees, Floats]:
        """Return one cause's trees, and each row's outputs from those that did not draw its patient."""
        observed, expected = _events(loss, outcome)
        residuals = (observed - expected) @ _basis(loss)
        events, weights, everyone = np.hstack([observed, expected]), outcome.weights, np.arange(units.max() + 1)
        grown, totals, times_left_out = [], np.zeros(events.shape), np.zeros(len(outcome))
        for _ in range(self.trees):
            is_drawn = np.bincount(grower.draw(everyone), minlength=len(everyone))[units] > 0
            rows, others = np.flatnonzero(is_drawn), np.flatnonzero(~is_drawn)
            tree, leaf = grower.grow(rows, residuals[rows])
            cells = leaf[rows, None] * events.shape[1] + np.arange(events.shape[1])
            sums = sum_by(cells.ravel(), events[rows].ravel(), tree.node_count * events.shape[1])
            sizes = sum_by(leaf[rows], weights[rows], tree.node_count)
            means = ratio(sums.reshape(tree.node_count, -1), sizes[:, None], otherwise=0)
            totals[others] += means[leaf[others]]
            times_left_out[others] += 1
            grown.append((tree, means / self.trees))
        return Trees.joined(grown, grower.cuts), self.outputs_of(totals / times_left_out.clip(1)[:, None], loss)


def _basis(loss: Loss) -> Floats:
    """Return how each output moves the log hazard ratio of each interval, [intervals, outputs]."""
    return loss.log_hazard_ratios(np.eye(loss.outputs)).T


def _events(loss: Loss, outcome: Outcome) -> tuple[Floats, Floats]:
    """Return each row's weighted events in each interval, and those that its stratum's hazard would give it.

    Both are [rows, intervals], and their unit is the events of an average patient.
    """
    if not isinstance(loss, TimeVarying):  # Matched sets have Cox's loss, and so one interval.
        loss = TimeVarying().moved_to(outcome)
    observed, exposure = (each.T * outcome.weights[:, None] for each in loss.life_table(outcome))
    strata = np.unique(outcome.stratum_codes, return_inverse=True)[1]
    events, at_risk = (sum_by(strata, each, strata.max() + 1) for each in (observed, exposure))
    hazards = ratio(events, at_risk, otherwise=0)
    unit = observed.sum() / outcome.weights.sum()
    return observed / unit, exposure * hazards[strata] / unit
