"""`loss=logistic_hazard`: Biganzoli's partial logistic model, the odds of the event for those who enter each bin.

Under competing risks it is multinomial: each bin ends in one of the causes, or in none.
"""

from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd
import torch
from scipy.special import logsumexp
from torch import Tensor

from survcli.arrays import Flags, Floats
from survcli.errors import InputError
from survcli.losses.base import Objective
from survcli.losses.binned import BinnedLoss, bin_of
from survcli.losses.competing import CompetingRisks
from survcli.losses.likelihood import Likelihood
from survcli.outcomes import Outcome


class LogisticHazardCost(Objective):
    patient_axes: ClassVar = {"failed": 0, "entered": 0, "base_logit": 0, "rows": 1}

    failed: Tensor  # [patients, bins]
    entered: Tensor
    base_logit: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return the binary cross-entropy, summed over the bins that the patient entered."""
        logit = outputs + self.base_logit
        return self.rows * (self.entered * torch.nn.functional.softplus(logit) - self.failed * logit).sum(-1)


class LogisticHazard(BinnedLoss):
    label = "the discrete-time logistic likelihood"

    @property
    def direction(self) -> list[float]:
        return [1.0] * len(self.pooled_.edges)

    @property
    def competing_form(self) -> type[CompetingRisks]:
        return Multinomial

    @property
    def search_space(self) -> dict[str, Any]:
        return {"loss.bins": [5, 10, 20]}

    def base_logits(self, outcome: Outcome, edges: Floats) -> Floats:
        weights = outcome.weights / self.weight_unit_
        failed, entered = (weights @ each for each in self.life_table(outcome, edges))
        if outcome.entry is not None:
            entered -= weights @ self.life_table(Outcome(outcome.entry, np.zeros(len(outcome), bool)), edges)[1]
        if (failed > entered * (1 + 1e-9) + 1e-9).any():
            raise InputError(
                "a bin of loss=logistic_hazard has more events than patients at risk, because many enter late in it.\n"
                "Use loss=cox or loss=weibull, or end follow-up earlier with data.censor_at."
            )
        return np.log((failed + 0.5) / (entered - failed + 0.5))

    def logits_of(self, hazards: Floats) -> Floats:
        return np.log(np.expm1(hazards))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.bins_of(outcome.strata)
        failed, entered = self.life_table(outcome, edges)
        return LogisticHazardCost(failed=failed, entered=entered, base_logit=base, rows=1.0 * rows)

    def hazard_at_edges(self, logits: Floats, edges: Floats) -> Floats:
        return np.logaddexp(0, logits).cumsum(1)

    def life_table(self, outcome: Outcome, edges: Floats) -> tuple[Floats, Floats]:
        """Return in which bin each patient failed, and how much of each bin counts as entered, [patients, bins].

        A censored patient counts for the share of the bin survived. Follow-up ends at the last edge.
        """
        time, widths = outcome.time[:, None], np.diff(edges, prepend=self.first_entry_)
        in_time = outcome.event[:, None] & (time <= edges[:, -1:])
        failed = 1.0 * (in_time & (np.arange(edges.shape[1]) == bin_of(time, edges)))
        return failed, np.maximum(failed, np.clip((time - edges + widths) / widths, 0, 1))


class MultinomialCost(Objective):
    patient_axes: ClassVar = {"failed": 0, "entered": 0, "base_logit": 0, "rows": 1}

    failed: Tensor  # [patients, causes, bins]
    entered: Tensor  # [patients, bins]
    base_logit: Tensor
    rows: Tensor

    def per_patient(self, outputs: Tensor) -> Tensor:
        """Return the cross-entropy, summed over the bins that the patient entered."""
        logit = outputs.unflatten(-1, self.failed.shape[1:]) + self.base_logit
        any_event = self.entered * torch.nn.functional.softplus(logit.logsumexp(-2))
        return self.rows * (any_event - (self.failed * logit).sum(-2)).sum(-1)


class Multinomial(CompetingRisks, Likelihood):
    """The outputs are the log odds of each cause against no event. All causes share the bins of any event."""

    log_shares_: tuple[tuple[float, ...], ...] = ()  # [causes, bins], of each bin's training events

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"the discrete-time multinomial likelihood of {len(self.losses)} causes"

    @property
    def binned(self) -> LogisticHazard:
        return cast(LogisticHazard, self.of_interest)

    def learn(self, outcome: Outcome) -> Self:
        binned = self.binned.learn(replace(outcome, event=outcome.any_event))
        learned = super().learn(outcome).replace(losses=[binned] * len(self.losses))
        events = np.tensordot(outcome.weights / learned.weight_unit_, learned._failed(outcome), 1) + 0.5
        return learned.replace(log_shares_=tuple(map(tuple, np.log(events / events.sum(0)).tolist())))

    def objective(self, outcome: Outcome, rows: Flags) -> Objective:
        edges, base = self.binned.bins_of(outcome.strata)
        _, entered = self.binned.life_table(replace(outcome, event=outcome.any_event), edges)
        base_logit = base[:, None] + np.array(self.log_shares_)
        return MultinomialCost(failed=self._failed(outcome), entered=entered, base_logit=base_logit, rows=1.0 * rows)

    def hazard_risk(self, outputs: Floats) -> Floats:
        """Return the log cumulative hazard of the event of interest, averaged over the ends of the bins."""
        edges, _ = self.binned.bins_of(None)
        return np.log(self.cumulative_hazards(outputs, edges, None)[0].clip(1e-300)).mean(1)

    def cumulative_hazards(self, outputs: Floats, times: Floats, strata: pd.Categorical | None) -> Floats:
        edges, base = self.binned.bins_of(strata)
        logit = outputs.reshape(len(outputs), len(self.losses), -1) + base[:, None] + np.array(self.log_shares_)
        any_event = logsumexp(logit, 1, keepdims=True)
        of_any_cause = np.diff(self.binned.hazard_at_edges(any_event[:, 0], edges), prepend=0)
        at_edges = (of_any_cause[:, None] * np.exp(logit - any_event)).cumsum(2)
        return np.array([self.binned.interpolated(own, edges, times) for own in at_edges.swapaxes(0, 1)])

    def _failed(self, outcome: Outcome) -> Floats:
        edges, _ = self.binned.bins_of(outcome.strata)
        return np.stack([self.binned.life_table(own, edges)[0] for own in self.by_cause(outcome)], 1)
