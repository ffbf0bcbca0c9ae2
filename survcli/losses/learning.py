"""This is how the configured loss becomes the one that suits the training rows' outcome."""

from survcli.losses.base import Loss
from survcli.losses.cause_specific import CauseSpecific, Subdistribution
from survcli.losses.competing import CompetingRisks
from survcli.losses.fine_gray import FineGray
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.multinomial import Multinomial
from survcli.outcomes import Outcome


def learn_loss(loss: Loss, outcome: Outcome) -> Loss:
    """Return the loss after `learn`, in its form for competing risks if the outcome has competing events."""
    loss.check(outcome)
    if outcome.competing is None or not outcome.competed.any():
        return loss.learn(outcome)
    form: type[CompetingRisks] = CauseSpecific
    if isinstance(loss, FineGray):
        form = Subdistribution
    elif isinstance(loss, LogisticHazard):
        form = Multinomial
    causes = list(outcome.competing.remove_unused_categories().categories.astype(str))
    return form(causes=causes, losses=[loss] * (1 + len(causes))).learn(outcome)
