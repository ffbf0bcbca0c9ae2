"""The interfaces that every loss provides."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor, nn

from survcli.arrays import LARGE_COHORT, Flags, Floats, Indices
from survcli.errors import InputError
from survcli.outcomes import Feature, Outcome
from survcli.process import in_threads
from survcli.settings import Settings

if TYPE_CHECKING:
    from survcli.losses.competing import CompetingRisks

Assumption = Literal["constant hazard", "proportional hazards"] | None

MAX_INTEGRATION_STEPS = 256
PATIENTS_PER_BLOCK = 2048


class Buffers(nn.Module):
    """Holds arrays as tensors of the same names, which `.to()` moves together."""

    def __init__(self, **arrays: np.ndarray) -> None:
        super().__init__()
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(array))


class Objective(Buffers):
    """An objective is a loss bound to the outcomes of some patients.

    Outputs are [members, patients, outputs]. A member pays only for its own patients (see `Loss.bind`).

    If each patient's cost is its own, `patient_axes` can name every buffer that runs over the patients, with that axis.
    Mini-batches are then cut on the device. Without it, the loss is bound again on the host for each batch.
    """

    patient_axes: ClassVar[dict[str, int]]

    @abstractmethod
    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return each patient's share of the cost, [members, patients]."""

    def forward(self, outputs: Tensor) -> Tensor:
        """Return the cost of each member, [members]."""
        return self.per_patient(outputs).sum(1)

    def gradient(self, outputs: Tensor) -> Tensor:
        """Return the derivative of each member's cost by its outputs, in their shape."""
        outputs = outputs.detach().requires_grad_()
        return torch.autograd.grad(self(outputs).sum(), outputs)[0]

    def curvature(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return second derivatives by one member's outputs, [patients, outputs], if each patient's cost is its own.

        The first are each patient's, by the first output and any other. The second are their sum, [outputs, outputs].
        """
        outputs = outputs.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(self(outputs[None]).sum(), outputs, create_graph=True)
        rows = [torch.autograd.grad(each, outputs, retain_graph=True)[0] for each in gradient.sum(0)]
        return rows[0], torch.stack([row.sum(0) for row in rows])

    def of_candidates(self, candidates: Iterable[Floats]) -> Floats:
        """Return the cost of each candidate's outputs, [patients, outputs]. One that is no number is infinite."""
        costs = np.array([self(torch.from_numpy(outputs)[None]).item() for outputs in candidates])
        return np.where(np.isfinite(costs), costs, np.inf)

    @property
    def has_batches(self) -> bool:
        """Return whether `batch` works."""
        return hasattr(self, "patient_axes") and all(part.has_batches for part in self._parts_by_name().values())

    def batch(self, patients: Tensor) -> Self:
        """Return the objective of these patients alone, in their order, without reading anything back to the host."""
        batch = copy.copy(self)
        parts = {name: part.batch(patients) for name, part in self._parts_by_name().items()}
        vars(batch).update(_buffers=dict(self._buffers), _modules=self._modules | parts)
        for name, axis in self.patient_axes.items():
            if (values := self._buffers[name]) is not None and values.shape[axis] > 1:  # one row stands for everyone
                batch._buffers[name] = values.index_select(axis, patients)
        return batch

    def _parts_by_name(self) -> dict[str, "Objective"]:
        return {name: part for name, part in self._modules.items() if isinstance(part, Objective)}


class Loss(Settings):
    """A loss owns its statistics: the outputs it needs, what it learns before training, and its curves.

    The methods that take arrays receive one model's outputs, [patients, outputs].
    """

    label: ClassVar[str]  # completes "fitted by ..." in the methods paragraph
    assumes: ClassVar[Assumption] = None
    stratified: ClassVar[bool] = False  # if not, the strata are an ordinary covariate
    has_intercept: ClassVar[bool] = True  # if not, adding a constant to every output changes nothing
    shared_outputs: ClassVar[int] = 0  # further outputs that do not depend on the covariates
    yields_hazard_ratios: ClassVar[bool] = False  # whether it is a likelihood whose predictor is a log hazard
    needs_sandwich: ClassVar[bool] = False  # whether its curvature alone gives wrong standard errors
    is_cox: ClassVar[bool] = False  # whether it is Cox's partial likelihood
    varies_with_time: ClassVar[bool] = False  # whether its hazard ratios change with time
    is_subdistribution: ClassVar[bool] = False  # whether a patient stays at risk after a competing event
    shares_risk_sets: ClassVar[bool] = False  # whether a patient's cost depends on the other patients' outputs
    supports: ClassVar[frozenset[Feature]] = frozenset({Feature.COMPETING})  # see `Likelihood` for the others

    zero_time_: float = 0.0  # stands in for a time of 0 where that is not allowed
    last_time_: float = 1.0
    first_entry_: float = 0.0
    weight_unit_: float = 1.0  # the weight that holds as much information as one unweighted patient
    # These two are found by trying a plug-in; see `losses.plug_in`.
    risk_time_: float | None = None  # `risk` is read from the curves at this time, or without one is the first output
    ignores_rows_: bool = Field(default=False, exclude=True)  # whether it would learn from rows that are held out

    @property
    def direction(self) -> list[float]:
        """Return how each output that depends on the covariates moves with one linear predictor of risk."""
        return [1.0]

    @property
    def directions(self) -> Floats:
        """Return the `direction` of each cause's linear predictor, [causes, outputs]."""
        return np.array([self.direction])

    @property
    def linear_directions(self) -> Floats:
        """Return the directions in which a network's linear term moves the outputs, [directions, outputs]."""
        return self.directions

    @property
    def fading_directions(self) -> Floats:
        """Return the `linear_directions` of a term whose effects are expected to fade, if they can change with time."""
        return self.linear_directions

    @property
    def of_interest(self) -> "Loss":
        """Return the loss of the event of interest, which is this one unless there are competing risks."""
        return self

    @property
    def of_each_cause(self) -> list["Loss"]:
        """Return the loss of each cause, the event of interest first."""
        return [self]

    @property
    def competing_causes(self) -> list[str]:
        """Return the labels of the causes that it fits beside the event of interest."""
        return []

    @property
    def competing_form(self) -> "type[CompetingRisks] | None":
        """Return the class that fits it under competing risks, if that is not one hazard for each cause."""
        return None

    def by_cause(self, outcome: Outcome) -> list[Outcome]:
        """Return the outcome once for each cause, with that cause as the event and every other one competing."""
        return [outcome]

    def outputs_by_cause(self, outputs: Floats) -> list[Floats]:
        """Return the outputs that the loss of each cause takes."""
        return [outputs]

    @property
    def outputs(self) -> int:
        return len(self.direction)

    @property
    def search_space(self) -> dict[str, Any]:
        """Return the keys that a benchmark tunes, such as "loss.bins", in the form of `Estimator.search_space`."""
        return {}

    def check(self, outcome: Outcome) -> None:
        """Refuse an outcome that this loss would fit wrongly."""
        outcome.require_support(self.supports, self.label, "Use loss=cox, or another loss that supports it.")

    def learn(self, outcome: Outcome) -> Self:
        """Return a copy that holds what must be known before training, such as the time scale or the bins."""
        shortest = float(outcome.time[outcome.time > 0].min())
        return self.replace(
            zero_time_=shortest / 2,
            last_time_=float(outcome.time.max()),
            first_entry_=0.0 if outcome.entry is None else float(outcome.entry.min()),
            weight_unit_=float(np.average(outcome.weights, weights=outcome.weights)),
        )

    def for_regression(self) -> "Loss":
        """Return the form of this loss that the classical regression has."""
        return self

    def calibrate(self, outputs: Floats, outcome: Outcome) -> Self:
        """Return a copy that holds what can be known only after training, such as a baseline hazard."""
        return self

    @abstractmethod
    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        """Return the cost of the `rows` ([members or 1, patients]) of `outcome`."""

    def bind(self, outcome: Outcome, rows: Flags | None = None) -> Objective:
        """Return the `objective`, by default of all rows."""
        self.check(outcome)
        if rows is not None and not rows.all():
            self.check_holding_out()
        return self.objective(outcome, np.ones((1, len(outcome)), bool) if rows is None else rows)

    def check_holding_out(self) -> None:
        """Refuse a loss that cannot be trained on folds."""
        if self.ignores_rows_:
            raise InputError(
                f"{type(self).__module__}.{type(self).__name__} learns from held-out patients: its gradient depends on "
                "those for whom `rows` is 0.\nLeave them out of every term. Multiply a pair's term by the `rows` of "
                "both its patients, and count only a member's own rows in any risk set, sum or mean."
            )

    def risk(self, outputs: Floats) -> Floats:
        """Return a score that is higher for a worse prognosis."""
        if self.risk_time_ is None:
            return outputs[:, 0]
        plain = self.replace(risk_time_=None)  # whose curves may ask for its risk
        survival = plain.survival(outputs, np.array([[self.risk_time_]]), None)[:, 0]
        return np.log(-np.log(survival.clip(1e-300, 1 - 1e-15)))

    def hazard_risk(self, outputs: Floats) -> Floats:
        """Return a score that ranks the hazard of the event of interest. With one cause, `risk` does."""
        return self.risk(outputs)

    @property
    def change_times(self) -> Floats:
        """Return the times after which the hazard ratios change. Under proportional hazards there are none."""
        return np.empty(0)

    def log_hazard_ratios(self, outputs: Floats) -> Floats:
        """Return each patient's log hazard ratio in each interval between the `change_times`, [patients, intervals]."""
        return self.risk(outputs)[:, None]

    @abstractmethod
    def survival(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        """Return S(t), [patients, times], for `times` that are [1, times] or [patients, times]."""

    def cumulative_hazard(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        """Return the cumulative hazard of the event of interest, in the shape of `survival`."""
        return -np.log(self.survival(outputs, times, strata).clip(1e-300, 1))

    @property
    def knots(self) -> Floats | None:
        """Return the times where a curve that stops short of zero changes. The last is where it ends."""
        return None

    @property
    def has_steps(self) -> bool:
        """Return whether the hazard jumps at the times of the training events."""
        return False

    @property
    def has_parametric_hazard(self) -> bool:
        """Return whether its first output is a log hazard ratio, and its outputs alone give the baseline hazard."""
        return False

    @property
    def has_breslow_steps(self) -> bool:
        """Return whether those jumps take tied events by Breslow's rule, rather than by Efron's."""
        return False

    @property
    def borrowed_spans(self) -> dict[str, list[tuple[float, float]]]:
        """Return the spans of time, (start, end], in which each stratum borrows its baseline hazard from the others."""
        return {}

    @property
    def horizon(self) -> float:
        """Return the time at which the curves end, which is infinite if they run down to zero."""
        knots = self.knots
        return np.inf if knots is None else float(knots[-1])

    @property
    def mean_horizon(self) -> float:
        """Return the time to which `residual_life` restricts the survival time."""
        return self.horizon

    def residual_life(self, outputs: Floats, time: Floats, strata: pd.Categorical | None) -> Floats:
        """Return E[T − t | T > t] for each patient's own t, with T restricted to the `mean_horizon`.

        A negative t stands for the start, before any event, and gives the mean time. This sums the curve
        between its knots, so a loss without knots overrides it.
        """
        knots = self.knots
        assert knots is not None
        steps = min(len(knots), MAX_INTEGRATION_STEPS)
        edges = np.union1d(0, knots[np.linspace(len(knots) - 1, 0, steps).round().astype(int)])
        middles, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        start = np.clip(time, 0, edges[-1])
        step = np.minimum(np.searchsorted(edges, start, "right") - 1, len(widths) - 1)

        def of_block(rows: Indices) -> Floats:
            first, own = step[rows[0]], step[rows] - step[rows[0]]
            curve = self.survival(outputs[rows], middles[None, first:], None if strata is None else strata[rows])
            now, spanned = curve[np.arange(len(rows)), own], own[-1] + 1
            later = curve[:, spanned:] @ widths[first + spanned :]
            later += (curve[:, :spanned] * (np.arange(spanned) > own[:, None])) @ widths[first : first + spanned]
            area = later + now * (edges[step[rows] + 1] - start[rows])
            return area / np.where((time[rows] < 0) | (now == 0), 1, now)

        # In order of time, a block of patients needs only the later part of the curve.
        order, life = np.argsort(step.astype(np.int16), kind="stable"), np.empty(len(time))
        blocks = [order[first : first + PATIENTS_PER_BLOCK] for first in range(0, len(time), PATIENTS_PER_BLOCK)]
        found = in_threads([partial(of_block, rows) for rows in blocks], len(time) >= LARGE_COHORT)
        for rows, own_life in zip(blocks, found, strict=True):
            life[rows] = own_life
        return life
