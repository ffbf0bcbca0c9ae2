"""`model=boosting` adds up small trees, each a Newton step on Cox's partial likelihood (Ridgeway 1999)."""

from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.errors import listing
from survcli.losses.base import Loss
from survcli.losses.cox import Cox
from survcli.models.base import Recipe
from survcli.models.cross_fit import CrossFit
from survcli.models.neural import Folds
from survcli.models.trees import Grower, Share, TreeEstimator, TreeModel, Trees
from survcli.outcomes import Outcome
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import ratio, sum_by

PATIENCE = 2.0  # over the learning rate, is the number of rounds without a gain after which boosting stops
LEAST_GAIN = 1e-4  # times the learning rate, is the least fall in the cost for each event that counts as a gain
LARGEST_STEP = 3.0  # of a leaf's log hazard, before the learning rate
TINY = 1e-12


class Boosting(TreeEstimator):
    """Each fold has a booster that leaves it out. They stop together, and the model is their average."""

    depth: PositiveInt
    learning_rate: Share
    penalty: NonNegativeFloat
    folds: Folds

    @property
    def label(self) -> str:
        return "the boosted model"

    @property
    def search_space(self) -> dict[str, Any]:
        return {
            "model.depth": [1, 2, 3, 4, 6],
            "model.learning_rate": {"low": 0.1, "high": 0.3, "log": True},
            "model.min_leaf": {"low": 3, "high": 30, "log": True},
            "model.max_features": {"low": 0.2, "high": 1},
            "model.penalty": {"low": 1, "high": 30, "log": True},
            "model.splits": ["best", "random"],
        }

    def fit_table(self, patients: Cohort, recipe: Recipe) -> TreeModel:
        remarks = Remarks()
        inputs = Inputs.fit(patients, True, remarks)
        cross_fit = CrossFit.of_everyone(patients, None, self.folds, recipe.seed)
        sample, held_out = inputs.sample(patients), cross_fit.held_out
        outcome, grower = sample.outcome, Grower(sample.x, self, recipe.seed)
        loss = replace(recipe, loss=Cox(ties="efron")).loss_for(outcome)
        trees, outputs, costs = zip(
            *(self._boosted(grower, own, held_out) for own in loss.by_cause(outcome)), strict=True
        )
        rounds = [len(each.roots) // len(held_out) for each in trees]
        if self.trees in rounds:
            remarks.note(f"Boosting was still improving at its last tree ({self.trees:,}). Raise model.trees.")
        description = (
            f"Trees were boosted on Cox's partial likelihood{' for each cause' * (len(trees) > 1)}, with a learning "
            f"rate of {self.learning_rate:g} and a ridge penalty of {self.penalty:g} on the leaves, once for each of "
            f"{len(held_out)} folds. The cross-validated likelihood chose the number of rounds "
            f"({listing(map(str, rounds))}), and the model is the folds' average. {self.about_trees(len(patients))}"
        )
        by_fold = np.stack(outputs, -1)
        loss, out_of_fold = loss.calibrate(by_fold.mean(0), outcome), cross_fit.out_of_fold(by_fold)
        return TreeModel(
            self,
            inputs,
            loss,
            list(trees),
            out_of_fold,
            remarks=remarks,
            description=description,
            held_out_cost=sum(costs),
        )

    def outputs_of(self, totals: Floats, loss: Loss) -> Floats:
        return totals

    def _boosted(self, grower: Grower, outcome: Outcome, held_out: Flags) -> tuple[Trees, Floats, float]:
        """Return one cause's trees up to the best round, each fold's log hazards then, and the cross-validated cost.

        A fold's cost is that of everyone less that of the rows that it learns from (Verweij and van Houwelingen 1993).
        """
        sets, event, folds = RiskSets(outcome, outcome.event), outcome.event, len(held_out)
        # The penalty is a number of events, so an event's weight is 1 on average.
        weights = outcome.weights / np.average(outcome.weights[event], weights=outcome.weights[event])
        own_weights, own_rows = weights * ~held_out, [np.flatnonzero(~rows) for rows in held_out]
        failed, own_failed = sets.ending(weights, event), [sets.ending(own, event) for own in own_weights]
        log_hazards, hazards = np.zeros(held_out.shape), own_weights.copy()
        at_risk = [sets.at_risk(own) for own in hazards]
        grown, best_round, best_cost, best_outputs = [], 0, np.inf, log_hazards
        for number in range(1, self.trees + 1):
            cost = 0.0
            for fold, log_hazard in enumerate(log_hazards):
                rows = grower.draw(own_rows[fold])
                baseline = sets.while_at_risk(ratio(own_failed[fold], at_risk[fold], otherwise=0))
                expected = (hazards[fold, rows] * baseline[rows]).clip(0)
                residuals = weights[rows] * event[rows] - expected
                tree, leaf = grower.grow(rows, residuals[:, None])
                gradient, curvature = (sum_by(leaf[rows], each, tree.node_count) for each in (residuals, expected))
                steps = self.learning_rate * (gradient / (curvature + self.penalty + TINY)).clip(
                    -LARGEST_STEP, LARGEST_STEP
                )
                grown.append((tree, steps[:, None] / folds))

                log_hazard += steps[leaf]
                relative = np.exp(log_hazard)
                hazards[fold] = own_weights[fold] * relative
                at_risk[fold] = sets.at_risk(hazards[fold])
                cost += failed @ np.log(sets.at_risk(weights * relative).clip(TINY))
                cost -= own_failed[fold] @ np.log(at_risk[fold].clip(TINY))
                cost -= (weights * event * held_out[fold]) @ log_hazard
            if cost < best_cost - LEAST_GAIN * self.learning_rate * failed.sum():
                best_round, best_cost, best_outputs = number, float(cost), log_hazards.copy()
            elif number - best_round >= PATIENCE / self.learning_rate:
                break
        return Trees.joined(grown[: best_round * folds], grower.cuts), best_outputs, best_cost
