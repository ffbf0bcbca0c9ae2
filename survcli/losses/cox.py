"""`loss=cox`: proportional hazards with a baseline of any shape, S(t) = exp(−H0(t)·exp(risk)).

Every loss that only ranks patients gets its curves from such a baseline. A stratum with few events, or with short
follow-up, borrows its shape: there, its hazard is a multiple of one that all strata share, as if the stratum were a
covariate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import large_strata
from survcli.disclosure import FEWEST_SHOWN
from survcli.losses.base import Assumption, Loss, Objective
from survcli.losses.likelihood import bounded_exp
from survcli.losses.partial_likelihood import PartialLikelihood
from survcli.outcomes import RIGHT_CENSORED, Outcome
from survcli.settings import Settings
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import sum_by

FEWEST_EVENTS = 5  # for a stratum to have steps of its own
FEW_AT_RISK = 5
CENSORED_TO_ONE_AT_RISK = 10  # beyond this, a few who remain are too few to stand for their stratum
PRIOR_EVENTS = 1.0, 10.0  # the least and the most by which a ratio is drawn towards 1

ROUNDS = 30  # the most, of fitting the shared baseline and the ratios to it in turn
SETTLED = 1e-3  # of a ratio


class Borrowing(Settings):
    """In each span of time, (start, end], a stratum's baseline hazard is `ratio` times the shared one."""

    ratio: float
    spans: list[tuple[float, float]]


def at_risk(outcome: Outcome, times: Floats) -> np.ndarray:
    """Count the rows at risk at each time."""
    entered = len(outcome) if outcome.entry is None else np.searchsorted(np.sort(outcome.entry), times)
    return entered - np.searchsorted(np.sort(outcome.time), times)


def spans_to_borrow(stratum: Outcome, times: Floats, everyone_at_risk: np.ndarray) -> list[tuple[float, float]]:
    """Return the spans of the cohort's event `times` in which this stratum cannot tell its hazard, and others can."""
    before = min(0, times[0]) - 1
    if stratum.event.sum() < FEWEST_EVENTS:
        return [(float(before), float(times[-1]))]
    first = 0
    if stratum.entry is None:  # only the tail can be thin
        first = int(np.searchsorted(times, np.sort(stratum.time)[-FEW_AT_RISK]))
    edges = np.append(times[first - 1] if first else before, times[first:])
    times, everyone_at_risk = times[first:], everyone_at_risk[first:]
    own = at_risk(stratum, times)
    censored = np.searchsorted(np.sort(stratum.time[~stratum.any_event]), times)
    is_thin = (own < FEW_AT_RISK) & (CENSORED_TO_ONE_AT_RISK * own <= censored)
    borrows = is_thin & (everyone_at_risk - own >= FEW_AT_RISK)
    changes = edges[np.flatnonzero(np.diff(borrows, prepend=False, append=False))].tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def shrunk_ratios(observed: Floats, expected: Floats) -> Floats:
    """Return each stratum's ratio of observed to expected events, drawn towards 1 by an empirical gamma prior."""
    prior = _prior_events(observed, expected)
    return (observed + prior) / (expected + prior)


def precision_of_strata(outcome: Outcome) -> float | None:
    """Return the prior precision of the strata's log hazard ratios, or None if each stratum has enough events.

    This is how strata borrow where they are a covariate.
    """
    if outcome.strata is None:
        return None
    stratum = np.unique(outcome.stratum_codes, return_inverse=True)[1]
    if not outcome.event.any() or np.bincount(stratum, outcome.event).min() >= FEWEST_EVENTS:
        return None
    sets, weights = RiskSets(replace(outcome, strata=None), outcome.event), outcome.weights
    expected = sets.while_at_risk(sets.ending(weights, outcome.event) / sets.at_risk(weights))
    weights = weights / np.average(weights[outcome.event], weights=weights[outcome.event])
    observed, expected = (sum_by(stratum, weights * each, stratum.max() + 1) for each in (outcome.event, expected))
    return _prior_events(observed, expected)


def _prior_events(observed: Floats, expected: Floats) -> float:
    """Return one over DerSimonian and Laird's variance of the ratios, so that unlike strata are drawn together less."""
    is_known = expected > 0
    seen, due = observed[is_known], expected[is_known]
    variance = 0.0
    if len(due) > 1:
        excess = ((seen - due) ** 2 / due).sum() - (len(due) - 1)
        variance = excess / max(due.sum() - due @ due / due.sum(), 1e-9)
    return float(1 / np.clip(variance, 1 / PRIOR_EVENTS[1], 1 / PRIOR_EVENTS[0]))


class Steps(Settings):
    """A cumulative hazard, which rises at each event time."""

    times: list[float]
    hazard: list[float]

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        return np.array(self.times), np.append(0, self.hazard)

    def at(self, times: Floats) -> Floats:
        jumps, hazard = self._arrays
        return hazard[np.searchsorted(jumps, times, "right")]


NO_STEPS = Steps(times=[], hazard=[])


@dataclass(frozen=True)
class Patched:
    """A stratum's cumulative hazard, with a multiple of the shared one in place of its own wherever it borrows."""

    own: Steps
    shared: Steps
    borrowing: Borrowing

    def at(self, times: Floats) -> Floats:
        hazard, start = np.zeros(np.shape(times)), -np.inf
        for first, last in self.borrowing.spans:
            hazard += _rise(self.own, start, first, times)
            hazard += self.borrowing.ratio * _rise(self.shared, first, last, times)
            start = last
        return hazard + _rise(self.own, start, np.inf, times)


class RankingLoss(Loss):
    """A ranking loss has an H0 for each stratum: Breslow's, or with `efron` the form that R pairs with Efron's ties.

    A matched set, or a stratum that training never saw, gets the H0 of all strata pooled. One with few events or
    short follow-up borrows from the others.
    """

    assumes: ClassVar[Assumption] = "proportional hazards"
    stratified = True
    has_intercept = False
    shares_risk_sets = True
    supports = RIGHT_CENSORED

    reference_risk_: float = 0.0  # of the patient whom H0 describes
    pooled_: Steps = NO_STEPS
    strata_: dict[str, Steps] = Field(default_factory=dict)
    shared_: Steps = NO_STEPS  # the H0 to which those of the strata are closest to proportional
    borrowing_: dict[str, Borrowing] = Field(default_factory=dict)

    @property
    def efron(self) -> bool:
        return True

    def partial_likelihood(self, outcome: Outcome, rows: Flags) -> PartialLikelihood:
        """Return the likelihood whose risk sets give the baseline hazard."""
        return PartialLikelihood(outcome, rows, self.efron)

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        return self.partial_likelihood(outcome, rows)

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        reference = float(np.median(self.risk(outputs)))
        hazard = bounded_exp(self.log_hazard_ratios(outputs) - reference)
        everyone = {} if outcome.strata is None else _rows_by_stratum(outcome.strata)
        members = {name: everyone[name] for name in large_strata(outcome.strata)}
        own = {name: rows for name, rows in members.items() if outcome.event[rows].sum() >= FEWEST_EVENTS}
        # The pooled times, less those of the strata, would give the times of a few patients of a known stratum.
        pooled = np.zeros(len(outcome), bool)
        for rows in own.values():
            pooled[rows] = True
        if not (own and 0 < outcome.event[~pooled].sum() < FEWEST_SHOWN):
            pooled[:] = True
        calibrated = self.replace(
            reference_risk_=reference,
            pooled_=self._baseline(hazard[pooled], outcome[pooled]),
            strata_={name: self._baseline(hazard[rows], outcome[rows]) for name, rows in own.items()},
            shared_=NO_STEPS,
            borrowing_={},
        )
        return calibrated._with_borrowing(hazard, outcome, members, pooled)

    def _with_borrowing(
        self, relative_hazards: Floats, outcome: Outcome, members: dict[str, Indices], pooled: Flags
    ) -> Self:
        """Return a copy that knows which strata borrow, and what. Only the `pooled` rows shape the shared baseline."""
        times = np.array(self.pooled_.times)
        if not (members and len(times)):
            return self
        followed = at_risk(outcome, times)
        spans = {name: spans_to_borrow(outcome[rows], times, followed) for name, rows in members.items()}
        if not any(spans.values()):
            return self
        stratum = np.full(len(outcome), len(members))  # the last is that of the rows of no large stratum
        for number, rows in enumerate(members.values()):
            stratum[rows] = number
        shaping = replace(outcome, event=outcome.event & pooled)
        risk_sets = self._risk_sets(shaping)
        order, case_times = risk_sets.order.numpy(), _case_times(risk_sets, outcome)
        hazard = torch.tensor(relative_hazards[order]).T * risk_sets.weight
        in_interval = torch.tensor(np.searchsorted(self.change_times, case_times) == np.arange(len(hazard))[:, None])
        unit = np.average(outcome.weights[outcome.event], weights=outcome.weights[outcome.event])
        observed = np.bincount(stratum, outcome.weights * outcome.event, len(members) + 1)
        ratios = np.ones(len(observed))
        for _ in range(ROUNDS):
            steps = risk_sets.baseline_steps(hazard * torch.tensor((ratios[stratum] * pooled)[order])) * in_interval
            expected = risk_sets.expected_events(hazard, steps).sum(0).numpy().clip(0)
            before = ratios
            ratios = shrunk_ratios(observed / unit, np.bincount(stratum[order], expected, len(observed)) / unit)
            if np.abs(ratios / before - 1).max() < SETTLED:
                break
        return self.replace(
            shared_=_steps(case_times, steps.sum(0).numpy()),
            borrowing_={
                name: Borrowing(ratio=ratio, spans=own)
                for (name, own), ratio in zip(spans.items(), ratios[:-1], strict=True)
                if own
            },
        )

    def baseline_of(self, stratum: str) -> Steps | Patched:
        if stratum in self.borrowing_:
            return Patched(self.strata_.get(stratum, NO_STEPS), self.shared_, self.borrowing_[stratum])
        return self.strata_.get(stratum, self.pooled_)

    @property
    def knots(self) -> Floats:
        return np.union1d(self.pooled_.times, self.last_time_)

    @property
    def has_steps(self) -> bool:
        return True

    @property
    def has_breslow_steps(self) -> bool:
        return not self.efron

    @property
    def borrowed_spans(self) -> dict[str, list[tuple[float, float]]]:
        return {name: borrowing.spans for name, borrowing in self.borrowing_.items()}

    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        hazard = self.cumulative_hazard(outputs, times, strata)
        return np.exp(np.negative(hazard, out=hazard), out=hazard)

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        relative = bounded_exp(self.log_hazard_ratios(outputs) - self.reference_risk_)
        cumulative = self.scaled(self.pooled_, relative, times)
        for name, rows in ({} if strata is None else _rows_by_stratum(strata)).items():
            if name in self.strata_ or name in self.borrowing_:
                own_times = times[rows] if len(times) > 1 else times
                cumulative[rows] = self.scaled(self.baseline_of(name), relative[rows], own_times)
        return cumulative

    def scaled(self, baseline: Steps | Patched, relative_hazards: Floats, times: Floats) -> Floats:
        """Return the cumulative hazards of patients with these `relative_hazards`, [patients, intervals]."""
        return baseline.at(times) * relative_hazards

    def _risk_sets(self, outcome: Outcome) -> PartialLikelihood:
        return self.partial_likelihood(replace(outcome, strata=None), np.ones((1, len(outcome)), bool))

    def _baseline(self, relative_hazards: Floats, outcome: Outcome) -> Steps:
        risk_sets = self._risk_sets(outcome)
        by_interval = risk_sets.baseline_steps(torch.tensor(relative_hazards)[risk_sets.order].T * risk_sets.weight)
        times = _case_times(risk_sets, outcome)
        return _steps(times, by_interval.numpy()[np.searchsorted(self.change_times, times), np.arange(len(times))])


def _case_times(risk_sets: PartialLikelihood, outcome: Outcome) -> Floats:
    return outcome.time[risk_sets.order[risk_sets.cases].numpy()]


def _steps(case_times: Floats, rises: Floats) -> Steps:
    times, moment = np.unique(case_times, return_inverse=True)
    return Steps(times=times.tolist(), hazard=np.bincount(moment, rises).cumsum().tolist())


def _rise(steps: Steps, start: float, end: float, times: Floats) -> Floats:
    """Return how much of the rise in (start, end] has happened by each time."""
    return steps.at(np.clip(times, start, end)) - steps.at(np.array(start))


def _rows_by_stratum(strata: pd.Categorical) -> dict[str, np.ndarray]:
    return pd.Series(strata).groupby(strata, observed=True).indices


class Cox(RankingLoss):
    label = "Cox's partial likelihood"
    yields_hazard_ratios = True
    is_cox = True

    ties: Literal["efron", "breslow"]

    @property
    def efron(self) -> bool:
        return self.ties == "efron"


def as_cox(loss: Loss) -> Cox:
    """Return the loss if it is Cox's, and otherwise Cox's with Efron's ties."""
    return cast(Cox, loss) if loss.is_cox else Cox(ties="efron")
