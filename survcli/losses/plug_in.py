"""A user's loss is tried on made-up outputs, to learn what the author of a built-in loss would know."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.losses.base import Loss
from survcli.outcomes import Feature, Outcome
from survcli.plug_ins import MADE_UP_ROWS, SPREADS, Trials, is_plug_in, made_up

ROWS_TRIED = 100  # with an event, and as many without
ROUNDING = 1e-4  # of the largest gradient


def examined(loss: Loss, outcome: Outcome) -> Loss:
    """Return a loss that has learned from the outcome, with what trying it shows if it is a plug-in."""
    kind = type(loss)
    if kind.risk is Loss.risk and any(map(is_plug_in, (kind.survival, kind.cumulative_hazard))):
        loss = _ranked_by_curves(loss, outcome)
    if any(map(is_plug_in, (kind.objective, kind.bind))):
        loss = loss.replace(ignores_rows_=_learns_from_held_out_rows(loss, outcome))
    return loss


def cost_trials(loss: Loss) -> Trials:
    """Return the trials of what a plug-in does in training."""
    trials: Trials = {}
    for cause, own in enumerate(loss.of_each_cause):
        if is_plug_in(type(own)):
            trials[f"cost of cause {cause}"] = partial(_cost, own, frozenset())
            trials[f"cost of cause {cause} with entry and weights"] = partial(_cost, own, own.supports)
    return trials


def curve_trials(loss: Loss, strata: list[str]) -> Trials:
    """Return the trials of what a plug-in does in prediction."""
    trials: Trials = {}
    labels = pd.Categorical(np.resize(strata, MADE_UP_ROWS), strata) if strata else None
    for cause, own in enumerate(loss.of_each_cause):
        if not is_plug_in(type(own)):
            continue
        times = own.last_time_ * np.array([[0.01, 0.05, 0.15, 0.3, 0.5, 0.75, 1]])
        for name, spread in SPREADS.items():
            outputs = spread * _outputs(own, MADE_UP_ROWS)
            trials[f"{name} risk of cause {cause}"] = partial(own.risk, outputs)
            trials[f"{name} survival of cause {cause}"] = partial(own.survival, outputs, times, labels)
            trials[f"{name} hazard of cause {cause}"] = partial(own.cumulative_hazard, outputs, times, labels)
    return trials


def _ranked_by_curves(loss: Loss, outcome: Outcome) -> Loss:
    """Have the risk read from the curves, unless the first output already ranks patients as they do."""
    time, outputs = max(float(np.median(outcome.time[outcome.event])), loss.zero_time_), _outputs(loss, len(outcome))
    calibrated = loss.calibrate(outputs, outcome)
    by_curves = calibrated.replace(risk_time_=time)
    outputs = outputs[:ROWS_TRIED][outputs[:ROWS_TRIED, 0].argsort()]
    survival, again = (each.survival(outputs, np.array([[time]]), None)[:, 0] for each in (calibrated, by_curves))
    uses_risk = not np.array_equal(survival, again, equal_nan=True)  # its curves would then change with the risk
    return loss if uses_risk or (np.diff(survival) <= 0).all() else loss.replace(risk_time_=time)


def _learns_from_held_out_rows(loss: Loss, outcome: Outcome) -> bool:
    """Return whether a member's gradient reaches the rows that it holds out, or changes when they are replaced."""
    by_stratum = outcome.stratum_codes.argsort(kind="stable")  # so that the rows have others to be compared with
    events, others = (by_stratum[outcome.event[by_stratum] == side][:ROWS_TRIED] for side in (True, False))
    outcome = outcome[np.concatenate([events, others])]
    everyone, outputs = np.arange(len(outcome)), _outputs(loss, len(outcome))
    rows = everyone % 3 != np.arange(2)[:, None]
    gradient, again = (_gradient(loss, outcome, outputs, rows) for _ in range(2))
    allowed = ROUNDING * np.abs(gradient).max()
    if np.abs(gradient[~rows]).max() > allowed:
        return True
    if np.abs(again - gradient).max() > allowed:  # it draws at random, so no two gradients can be compared
        return False
    for member, own in enumerate(rows):
        swapped = np.where(own, everyone, np.random.default_rng(0).integers(len(outcome), size=len(outcome)))
        if np.abs(_gradient(loss, outcome[swapped], outputs[swapped], rows) - gradient)[member].max() > allowed:
            return True
    return False


@torch.enable_grad()
def _gradient(loss: Loss, outcome: Outcome, outputs: Floats, rows: Flags) -> Floats:
    objective = loss.bind(outcome, rows).to("cpu", torch.float32)
    return objective.gradient(torch.tensor(outputs).float().repeat(len(rows), 1, 1)).nan_to_num().numpy()


@torch.enable_grad()
def _cost(loss: Loss, features: frozenset[Feature]) -> Tensor:
    """Return the shares of the cost and their gradient, for made-up patients, of whom some have tied times."""
    number = np.arange(MADE_UP_ROWS)
    time = loss.first_entry_ + (loss.last_time_ - loss.first_entry_) * ((1 + number % 25) / 25) ** 2
    entry = (loss.first_entry_ + time) / 2 * (number % 2) if Feature.ENTRY in features else None
    weight = (1 + number % 4).astype(float) if Feature.WEIGHTS in features else None
    objective = loss.bind(Outcome(time, number % 3 > 0, entry=entry, weight=weight))
    outputs = torch.tensor(_outputs(loss, MADE_UP_ROWS))[None]
    return torch.cat([objective.per_patient(outputs).flatten(), objective.gradient(outputs).flatten()])


def _outputs(loss: Loss, patients: int) -> Floats:
    """Return made-up outputs, of which the shared ones are the same for every patient."""
    return np.pad(made_up(patients, loss.outputs), ((0, 0), (0, loss.shared_outputs)), constant_values=0.3)
