"""Training can fail without diverging. The risks then only look miscalibrated, so the cause is named here."""

from collections.abc import Sequence

import numpy as np
import torch

from survcli.arrays import Floats
from survcli.cohort import Remarks
from survcli.losses.base import Loss
from survcli.outcomes import Outcome

CLEAR_COST = 10.0  # a difference in log-likelihood that a sound fit does not show by chance
COST_PER_EVENT = 0.02  # and one that matters, however large the cohort
STRETCHES = (2, 8, 64)
USUAL_SPREADS = (0.2, 0.5)  # the sd of the log hazards of a weak model, and of a fair one


def check_overshoot(subject: str, loss: Loss, outputs: Floats, outcome: Outcome, remarks: Remarks) -> None:
    """Alert if the `outputs` for a model's own training rows fit them worse than their mean does."""
    constant, fitted = _stretched_costs(loss, outputs, outcome, (0, 1))
    if fitted - constant > _margin(loss, outcome):
        remarks.alert(
            f"Training failed: {subject} fits its own training patients worse than a model without covariates, so its "
            "risks are not to be believed. Lower optimizer.lr."
        )


def check_undershoot(
    subject: str, loss: Loss, out_of_fold: Floats, parts: Sequence[Floats], outcome: Outcome, remarks: Remarks
) -> None:
    """Alert if held-out patients are fitted clearly better once every effect is made at least twice as large.

    If training hardly began, the average is mostly the noise of initial weights. So each of its `parts` that barely
    varies is stretched too, on its own.
    """
    fitted, *stretched = _stretched_costs(loss, out_of_fold, outcome, (1, *STRETCHES))
    for part in parts:
        if 0 < (spread := part.std(0).max()) < USUAL_SPREADS[0] / 2:
            stretched.extend(_stretched_costs(loss, part, outcome, [each / spread for each in USUAL_SPREADS]))
    if fitted - min(stretched) > _margin(loss, outcome):
        remarks.alert(
            f"Training stopped short: the effects that {subject} learned are much too small, so its risks are too "
            "close together. Raise optimizer.lr, model.steps or trainer.max_epochs."
        )


def _stretched_costs(loss: Loss, outputs: Floats, outcome: Outcome, factors: Sequence[float]) -> Floats:
    """Return the cost with the outputs' distances from their mean multiplied by each factor."""
    objective, mean = loss.bind(outcome), outputs.mean(0)
    costs = [objective(torch.from_numpy(mean + factor * (outputs - mean))[None]).item() for factor in factors]
    return np.nan_to_num(costs, nan=np.inf, posinf=np.inf)


def _margin(loss: Loss, outcome: Outcome) -> float:
    return max(CLEAR_COST * loss.weight_unit_, COST_PER_EVENT * float(outcome.weights @ outcome.event))
