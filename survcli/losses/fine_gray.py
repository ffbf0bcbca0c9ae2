"""`loss=fine_gray`: proportional subdistribution hazards (Fine and Gray 1999), computed as R's `crr` does."""

from typing import ClassVar

import torch
from torch import Tensor

from survcli.arrays import Flags
from survcli.losses.competing import CompetingRisks, Subdistribution
from survcli.losses.cox import RankingLoss
from survcli.losses.partial_likelihood import PartialLikelihood, pick
from survcli.outcomes import Feature, Outcome


class SubdistributionLikelihood(PartialLikelihood):
    """Breslow's partial likelihood, in which a patient with a competing event at T stays in the risk sets.

    At a later time t the patient counts for G(t−) / G(T−), where G is the Kaplan-Meier curve of censoring in all
    strata together. That ratio is a product, so running sums still give every risk set.
    """

    patient_axes: ClassVar = PartialLikelihood.patient_axes | {"is_competing": 0}

    is_competing: Tensor  # in the patients' given order
    moment: Tensor  # for each row, how many rows have an earlier time
    censored: Tensor
    followed: Tensor  # the weight at risk at each moment
    censoring_hazard: Tensor
    case_uncensored: Tensor  # G(t−) of each case
    stays: Tensor  # 1 / G(T−) for a row with a competing event, and otherwise 0

    def __init__(self, outcome: Outcome, rows: Flags) -> None:
        super().__init__(outcome, rows, efron=False, is_competing=1.0 * outcome.competed)

    def arrange(self, only_events: bool) -> None:
        super().arrange(only_events)
        time = -(self.key[self.order] % self.keys_per_stratum // 2)  # only its order matters
        moment, competed = torch.searchsorted(time.sort().values, time), self.is_competing[self.order]
        censored = 1 - competed - self.is_event[self.order]
        followed = self.spread(self.weight, moment).flip(1).cumsum(1).flip(1)
        followed = followed.masked_fill(followed == 0, 1)
        hazard = self.spread(self.weight * censored, moment) / followed
        before = pick(torch.nn.functional.pad(1 - hazard, (1, 0), value=1.0).cumprod(1), moment)
        self.keep(
            moment=moment,
            censored=censored,
            followed=followed,
            censoring_hazard=hazard,
            case_uncensored=pick(before, self.cases),
            stays=(competed / before).masked_fill(self.rows == 0, 0),
        )

    def over_risk_set(self, values: Tensor) -> Tensor:
        return super().over_risk_set(values) + self._over_earlier_competing(values)

    def while_at_risk(self, values: Tensor) -> Tensor:
        return super().while_at_risk(values) + self._after_competing(values)

    def sorted_shares(self, log_hazard: Tensor) -> Tensor:
        """Add each patient's influence through G, which is the ψ term of Fine and Gray's variance."""
        hazard = log_hazard.exp() * self.weight
        steps = self.baseline_steps(hazard)
        # A censoring at u lowers the weight of each pair of a competing event before u and a case from u on.
        opened = self.spread(hazard * self._after_competing(steps), self.moment)
        closed = self.spread(steps * self._over_earlier_competing(hazard), self.moment[self.cases])
        effect = ((opened - closed).cumsum(1) - (opened - closed)) / self.followed
        expected = pick((effect * self.censoring_hazard).cumsum(1), self.moment)
        return super().sorted_shares(log_hazard) - self.weight * (self.censored * pick(effect, self.moment) - expected)

    def _over_earlier_competing(self, values: Tensor) -> Tensor:
        """Return for each case the weighted sum of the rows' `values` over the earlier competing events."""
        return self.case_uncensored * pick(self.from_earliest(values * self.stays), self.tie_end)

    def _after_competing(self, values: Tensor) -> Tensor:
        """Return for each competing event the weighted sum of the cases' `values` over the later cases."""
        return self.stays * self.from_latest(self.spread(values * self.case_uncensored, self.tie_end))


class FineGray(RankingLoss):
    label = "Fine and Gray's partial likelihood"
    assumes = None
    yields_hazard_ratios = True
    needs_sandwich = True
    is_subdistribution = True
    supports = frozenset({Feature.COMPETING, Feature.WEIGHTS})

    @property
    def efron(self) -> bool:
        return False

    @property
    def competing_form(self) -> type[CompetingRisks]:
        return Subdistribution

    def partial_likelihood(self, outcome: Outcome, rows: Flags) -> PartialLikelihood:
        return SubdistributionLikelihood(outcome, rows)
