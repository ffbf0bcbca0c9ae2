"""`loss=cox`: proportional hazards with a baseline of any shape."""

from typing import Literal

from survcli.losses.baseline import RankingLoss


class Cox(RankingLoss):
    label = "Cox's partial likelihood"
    yields_hazard_ratios = True

    ties: Literal["efron", "breslow"]

    @property
    def efron(self) -> bool:
        return self.ties == "efron"
