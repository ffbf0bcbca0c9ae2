"""What choosing on Ts instead of Vl would have seemed to gain. No network fitted here is saved."""

from dataclasses import dataclass, replace

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.selection.against_regression import costs as costs_on
from survcli.selection.validation_choice import Choice
from survcli.stats.optimism import nine_tenths, optimism
from survcli.training.population import best_of, train_grid
from survcli.training.task import Trained


@dataclass(frozen=True)
class ChoiceOnTest:
    """The choice (iTs, rTs) of the lowest cost on Ts, among the networks trained on Le."""

    hidden: int
    iteration: int
    restart: int
    costs: Floats  # of each Ts patient
    optimism: float

    def gains_over(self, honest_costs: Floats) -> Floats:
        """Return each patient's part of the bias. The network chosen on Vl is one of this choice's candidates."""
        gains = honest_costs - self.costs
        return gains if gains.sum() > 0 else np.zeros_like(gains)


def choose_on_test(choice: Choice, test: Cohort, seed: int) -> tuple[dict[int, ChoiceOnTest], ChoiceOnTest]:
    """Return the choice on Ts for each H, and the one that chooses H on Ts as well."""
    subsets = nine_tenths(test.units, seed)
    task = replace(choice.learning_task, validation=choice.inputs.sample(test), subsets=subsets)
    grid = train_grid(task, [width.members for width in choice.widths.values()])
    choices = {}
    for hidden, restarts in zip(choice.widths, grid, strict=True):
        restart = best_of(restarts)
        costs = costs_on(choice.model_of(hidden, restarts[restart], task), test)
        choices[hidden] = ChoiceOnTest(hidden, restarts[restart].iteration, restart, costs, _optimism(restarts))
    best = min(choices.values(), key=lambda each: each.costs.sum())
    return choices, replace(best, optimism=_optimism([member for restarts in grid for member in restarts]))


def _optimism(trained: list[Trained]) -> float:
    sound = [member for member in trained if not member.diverged]
    chosen_on = np.array([member.subset_costs for member in sound])
    held_out = np.array([member.held_out_costs for member in sound])
    return max(0.0, optimism(chosen_on, held_out, min(member.cost for member in sound)))  # below 0 by rounding only
