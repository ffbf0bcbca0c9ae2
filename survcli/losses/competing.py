"""Under competing risks, a model has outputs for each cause, and a loss turns them into cumulative incidences.

Any loss can fit one cause at a time, with the costs added up.
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations
from typing import Annotated, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BeforeValidator, PlainSerializer
from torch import Tensor

from survcli.arrays import LARGE_COHORT, Flags, Floats, Indices
from survcli.cohort import are_matched_sets
from survcli.console import progress
from survcli.losses.base import Assumption, Loss, Objective
from survcli.losses.flexible import suited_to
from survcli.losses.likelihood import log_cumulative_hazard
from survcli.losses.plug_in import examined
from survcli.outcomes import RIGHT_CENSORED, Outcome
from survcli.process import in_threads
from survcli.stats.sums import ratio

STEPS = 256  # in which smooth hazards are integrated, and into which a large cohort's event times are grouped
RISK_STEPS = 16
FEW_TIMES = 16
EXACT_CELLS = 10**8  # training rows × event times, up to which every event time is a step of its own
CELLS_TO_GROUP = 2 * 10**7  # patients to predict × event times, from which those are grouped all the same
GROWTH_IN_GROUP = 0.05  # the most, in the log of a cumulative hazard
CELLS_PER_BLOCK = 2**16
FEWEST_IN_BLOCK = 64
SLOW_CELLS = 10**8  # patients × steps, from which progress is shown

StoredLoss = Annotated[
    Loss,
    BeforeValidator(lambda value: Loss.restore(value) if isinstance(value, dict) else value),
    PlainSerializer(Loss.dump),
]


class CompetingRisks(Loss):
    """Holds a copy of the configured loss for each cause, the event of interest first.

    The outputs are those of each cause in turn, followed by each cause's shared outputs.
    """

    supports = RIGHT_CENSORED  # each cause's own loss refuses what it cannot do

    causes: list[str]  # the labels of the competing ones
    losses: list[StoredLoss]
    risk_time_: float | None = None  # `risk` ranks the incidence at this time, or without one the hazard
    rows_: int = 0  # in training
    product_limit_: bool = False

    @abstractmethod
    def cumulative_hazards(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        """Return each cause's cumulative hazard, [causes, patients, times], for `times` [1 or patients, times]."""

    @property
    def of_interest(self) -> Loss:
        return self.losses[0]

    @property
    def of_each_cause(self) -> list[Loss]:
        return self.losses

    @property
    def competing_causes(self) -> list[str]:
        return self.causes

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.of_interest.label} for each of {len(self.losses)} causes"

    @property
    def assumes(self) -> Assumption:  # type: ignore[override]
        return self.of_interest.assumes

    @property
    def has_intercept(self) -> bool:  # type: ignore[override]
        return self.of_interest.has_intercept

    @property
    def shared_outputs(self) -> int:  # type: ignore[override]
        return self.of_interest.shared_outputs * len(self.losses)

    @property
    def direction(self) -> list[float]:
        return self.directions.sum(0).tolist()

    @property
    def directions(self) -> Floats:
        from scipy.linalg import block_diag

        return block_diag(*(loss.directions for loss in self.losses))

    @property
    def linear_directions(self) -> Floats:
        from scipy.linalg import block_diag

        return block_diag(*(loss.linear_directions for loss in self.losses))

    @property
    def fading_directions(self) -> Floats:
        from scipy.linalg import block_diag

        return block_diag(*(loss.fading_directions for loss in self.losses))

    @property
    def columns(self) -> list[Indices]:
        """Return the indices of each cause's outputs."""
        sizes = [loss.outputs for loss in self.losses]
        own = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        shared = np.split(sum(sizes) + np.arange(self.shared_outputs), len(self.losses))
        return [np.concatenate(pair) for pair in zip(own, shared, strict=True)]

    def outputs_by_cause(self, outputs: Floats) -> list[Floats]:
        return [outputs[:, columns] for columns in self.columns]

    def by_cause(self, outcome: Outcome) -> list[Outcome]:
        competed = [outcome.competed] * len(self.causes)
        if outcome.competing is not None and len(self.causes) > 1:
            competed = [np.asarray(outcome.competing == cause) for cause in self.causes]
        return [
            replace(
                outcome, event=event, competing=pd.Categorical.from_codes(1 * (outcome.any_event & ~event) - 1, [0])
            )
            for event in (outcome.event, *competed)
        ]

    def learn(self, outcome: Outcome) -> Self:
        # With delayed entry, patients are compared within risk sets, which is what a hazard ranks.
        risk_time = float(np.median(outcome.time[outcome.event])) if outcome.entry is None else None
        return super().learn(outcome).replace(risk_time_=risk_time, rows_=len(outcome))

    def hazard_risk(self, outputs: Floats) -> Floats:
        return self.of_interest.risk(outputs[:, self.columns[0]])

    def risk(self, outputs: Floats) -> Floats:
        """Return log(−log(1 − F)), with F the incidence of the event of interest at its median training time."""
        if self.risk_time_ is None:
            return self.hazard_risk(outputs)
        times = np.linspace(0, self.risk_time_, RISK_STEPS + 1)[None, 1:]

        def incidence(block: slice) -> Floats:
            return steps_of_incidence(self.cumulative_hazards(outputs[block], times, None))[0].sum(1)

        return log_cumulative_hazard(_by_block(incidence, np.empty(len(outputs)), RISK_STEPS))

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        return self.cumulative_hazards(outputs, times, strata)[0]

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        """Return the probability of being free of every event, for `times` [1, times]."""
        return (1 - self.incidence(outputs, times[0], strata, None).sum(0)).clip(0)

    @property
    def has_steps(self) -> bool:
        return self.of_interest.has_steps

    @property
    def knots(self) -> Floats:
        own = self.own_knots()
        if not self.has_steps:
            span = self.last_time_ - self.first_entry_
            return np.union1d(own, self.first_entry_ + span * np.linspace(0, 1, STEPS + 1)[1:] ** 2)
        return own if self.takes_every_step() else own[np.linspace(0, len(own) - 1, STEPS).round().astype(int)]

    def incidence(self, outputs: Floats, times: Floats, strata: pd.Categorical | None, entry: Floats | None) -> Floats:
        """Return each cause's cumulative incidence from `entry` on, [causes, patients, times]."""
        grid = np.union1d(self.knots_needed_for(times), times)
        found = np.zeros((len(self.losses), len(outputs), len(times)))
        leads, is_plain = None, self.has_steps and not (self.product_limit_ or self.is_subdistribution)
        if is_plain and len(grid) > 2 * STEPS and len(outputs) * len(grid) > CELLS_TO_GROUP:
            grid, leads = self._grouped(grid, times, outputs.mean(0), strata)
        is_by = 1.0 * (grid[:, None] <= times) if len(times) <= FEW_TIMES else None

        def of_block(block: slice) -> Floats:
            hazards = self._hazards_since(entry, outputs, grid[None], strata, block)
            steps = self.steps_from(hazards)
            if leads is not None:
                rises, own = np.diff(hazards, prepend=0), slice(None) if strata is None else strata.codes[block]
                for cause, other in permutations(range(len(steps)), 2):
                    steps[cause] *= 1 + leads[cause, other, own] * np.minimum(rises[other], 1)
            # A few sums are quicker as a product, and many as a running total.
            sums = steps.cumsum(2)[..., np.searchsorted(grid, times)] if is_by is None else steps @ is_by
            return sums.swapaxes(0, 1)

        if len(times):
            _by_block(of_block, found.swapaxes(0, 1), len(grid))
        return found

    def _grouped(
        self, grid: Floats, times: Floats, typical: Floats, strata: pd.Categorical | None
    ) -> tuple[Floats, Floats]:
        """Return a coarser grid for very many patients, and what keeps their incidences those of the finer one.

        Within a group of steps, every patient's hazards rise in the same order. A cause that tends to come before
        another gains that `lead` times the other's hazard, to second order. The leads are [causes, causes, strata,
        groups], and the last stratum is that of the patients who have none.
        """
        each = None if strata is None else pd.Categorical([*strata.categories, None], strata.categories)
        pooled = self.cumulative_hazards(typical[None], grid[None], None)[:, 0]
        changes = [loss.change_times for loss in self.losses]
        is_end = np.isin(grid, np.concatenate([times, grid[:: 2 * len(grid) // STEPS], *changes]))
        is_end[:-1] |= np.diff(np.log(pooled.clip(1e-300)) // GROWTH_IN_GROUP).any(0)
        is_end[-1] = True
        ends = np.flatnonzero(is_end)
        starts = np.append(0, ends[:-1] + 1)

        after = self.cumulative_hazards(np.tile(typical, (1 if each is None else len(each), 1)), grid[None], each)
        rises = np.diff(after, prepend=0)
        totals, before = np.add.reduceat(rises, starts, 2), (after - rises)[..., starts]
        so_far = after - rises / 2 - np.repeat(before, ends - starts + 1, 2)
        behind = np.add.reduceat(rises[:, None] * so_far, starts, 3)
        return grid[ends], 0.5 - ratio(behind, totals[:, None] * totals, otherwise=0.5).clip(0, 1)

    def failed_by(self, outputs: Floats, times: Floats, strata: pd.Categorical | None, entry: Floats | None) -> Floats:
        """Return the probability of an event of any cause by each patient's own time, outside the product limit."""
        return -np.expm1(-self._hazards_since(entry, outputs, times[:, None], strata).sum(0)[:, 0])

    def median_of_product_limit(self, outputs: Floats, strata: pd.Categorical | None, entry: Floats | None) -> Floats:
        """Return the first time by which an event of any cause is as likely as not, or NaN. It takes every step."""
        grid = np.union1d(0, self.knots)

        def of_block(block: slice) -> Floats:
            failed = self.steps_from(self._hazards_since(entry, outputs, grid[None], strata, block)).sum(0).cumsum(1)
            return np.append(grid, np.nan)[(failed < 0.5).sum(1)]

        return _by_block(of_block, np.empty(len(outputs)), len(grid))

    def knots_needed_for(self, times: Floats) -> Floats:
        knots = self.knots
        return knots[knots < times.max(initial=0)]

    def steps_from(self, hazards: Floats) -> Floats:
        """Turn cumulative hazards on a grid, [causes, patients, grid], into the rise of each incidence at each time."""
        return steps_of_incidence(hazards, self.product_limit_)

    def _hazards_since(
        self,
        entry: Floats | None,
        outputs: Floats,
        times: Floats,
        strata: pd.Categorical | None,
        block: slice = slice(None),
    ) -> Floats:
        """Return the `cumulative_hazards` of a block of the patients, from their entry on."""
        own = None if strata is None else strata[block]
        hazards = self.cumulative_hazards(outputs[block], times, own)
        if entry is None:
            return hazards
        return (hazards - self.cumulative_hazards(outputs[block], entry[block, None], own)).clip(0)

    def own_knots(self) -> Floats:
        return np.unique(np.concatenate([[], *(loss.knots for loss in self.losses if loss.knots is not None)]))

    def takes_every_step(self) -> bool:
        return len(self.own_knots()) <= max(STEPS, EXACT_CELLS / self.rows_)


def steps_of_incidence(hazards: Floats, product_limit: bool = False) -> Floats:
    """Return the terms of F_k(t) = Σ S(u−)·dH_k(u), for cumulative `hazards` [causes, patients, steps].

    The share of those at risk who fail in a step is 1 − exp(−dH), with dH summed over the causes. In the product
    limit it is dH itself, up to 1. Either way it is divided among the causes in proportion to their dH.
    """
    steps = np.empty(hazards.shape)
    steps[..., 0] = hazards[..., 0]
    np.subtract(hazards[..., 1:], hazards[..., :-1], out=steps[..., 1:])
    np.maximum(steps, 0, out=steps)  # a matrix product can round a flat hazard downwards
    total = steps.sum(0)
    if product_limit:
        failing = total.clip(max=1)
        failing[:, 1:] *= np.cumprod(1 - failing[:, :-1], 1)
    else:
        failing = -np.expm1(-total)
        failing[:, 1:] *= np.exp(-hazards.sum(0))[:, :-1]
    failing /= np.maximum(total, 1e-300, out=total)
    steps *= failing
    return steps


def _by_block(compute: Callable[[slice], Floats], found: Floats, steps: int) -> Floats:
    """Fill `found`, [patients, ...], in blocks of patients that are small enough for so many steps each."""
    size = max(FEWEST_IN_BLOCK, CELLS_PER_BLOCK // steps)
    blocks = [slice(first, first + size) for first in range(0, len(found), size)]
    results = in_threads([partial(compute, block) for block in blocks], len(found) >= LARGE_COHORT)
    with progress("Computing incidences", len(blocks), len(found) * steps >= SLOW_CELLS) as advance:
        for block, own in zip(blocks, results, strict=True):
            found[block] = own
            advance(1)
    return found


class SumOverCauses(Objective):
    patient_axes: ClassVar = {}

    places: Tensor  # of each output, when the causes' outputs are put side by side

    def __init__(self, objectives: Sequence[Objective], columns: Sequence[Indices]) -> None:
        by_cause = {f"columns_{cause}": each for cause, each in enumerate(columns)}
        super().__init__(places=np.concatenate(columns).argsort(), **by_cause)
        for cause, objective in enumerate(objectives):
            self.add_module(str(cause), objective)

    def forward(self, outputs: Tensor) -> Tensor:
        first, *others = (objective(own) for objective, own in self._parts(outputs))
        return sum(others, first)

    def per_patient(self, outputs: Tensor) -> Tensor:
        first, *others = (objective.per_patient(own) for objective, own in self._parts(outputs))
        return sum(others, first)

    def gradient(self, outputs: Tensor) -> Tensor:
        by_cause = torch.cat([objective.gradient(own) for objective, own in self._parts(outputs)], -1)
        return by_cause.index_select(-1, self.places)

    def _parts(self, outputs: Tensor) -> list:
        return [
            (objective, outputs.index_select(-1, self.get_buffer(f"columns_{cause}")))
            for cause, objective in self._parts_by_name().items()
        ]


class CauseSpecific(CompetingRisks):
    """Each cause has a hazard of its own, for which an event of another cause is a censoring."""

    def learn(self, outcome: Outcome) -> Self:
        learned = [
            examined(loss.learn(own), own) for loss, own in zip(self.losses, self.by_cause(outcome), strict=True)
        ]
        return super().learn(outcome).replace(losses=learned)

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        parts = zip(self.losses, self.outputs_by_cause(outputs), self.by_cause(outcome), strict=True)
        calibrated = self.replace(losses=[loss.calibrate(own, cause) for loss, own, cause in parts])
        # Breslow's steps estimate probabilities, which multiply. Efron's estimate a hazard over the tied events.
        return calibrated.replace(product_limit_=self.of_interest.has_breslow_steps and calibrated.takes_every_step())

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        objectives = [loss.bind(own, rows) for loss, own in zip(self.losses, self.by_cause(outcome), strict=True)]
        return SumOverCauses(objectives, self.columns)

    def cumulative_hazards(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        parts = zip(self.losses, self.outputs_by_cause(outputs), strict=True)
        return np.array([loss.cumulative_hazard(own, times, strata) for loss, own in parts])


class Subdistribution(CauseSpecific):
    """Each cause has a Fine-Gray model of its own, whose hazard gives its incidence directly: F = 1 − exp(−H).

    Separate models can add up to more than 1. The competing causes therefore stop rising once they have used all the
    probability that the event of interest leaves, and its own curve is never changed.
    """

    is_subdistribution = True

    def risk(self, outputs: Floats) -> Floats:
        return self.hazard_risk(outputs)

    def knots_needed_for(self, times: Floats) -> Floats:
        return self.knots[-1:] if len(self.causes) == 1 else self.knots  # several causes share what is left

    def steps_from(self, hazards: Floats) -> Floats:
        incidence = -np.expm1(-hazards)
        steps = np.diff(incidence, prepend=0)
        allowed = np.diff(np.minimum(incidence[1:].sum(0), 1 - incidence[0, :, -1:]), prepend=0)
        steps[1:] *= allowed / steps[1:].sum(0).clip(1e-300)
        return steps

    def failed_by(self, outputs: Floats, times: Floats, strata: pd.Categorical | None, entry: Floats | None) -> Floats:
        now, last = (
            -np.expm1(-self._hazards_since(entry, outputs, each, strata)[..., 0])
            for each in (times[:, None], self.knots[None, -1:])
        )
        return now[0] + np.minimum(now[1:].sum(0), 1 - last[0])


def learn_loss(loss: Loss, outcome: Outcome) -> Loss:
    """Return the configured loss after `learn`, in its form for competing risks if the outcome has competing events."""
    loss = suited_to(loss, outcome)
    loss.check(outcome)
    if loss.varies_with_time and are_matched_sets(np.unique(outcome.stratum_codes, return_counts=True)[1]):
        loss = loss.for_regression()  # a baseline for each set and interval would bias the hazard ratios
    if outcome.competing is None or not outcome.competed.any():
        return examined(loss.learn(outcome), outcome)
    causes = list(outcome.competing.remove_unused_categories().categories.astype(str))
    form = loss.competing_form or CauseSpecific
    return form(causes=causes, losses=[loss] * (1 + len(causes))).learn(outcome)
