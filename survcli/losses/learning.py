"""This is how the configured loss becomes the one that suits the training rows' outcome."""

import numpy as np

from survcli.cohort import are_matched_sets
from survcli.losses.base import Loss
from survcli.losses.cause_specific import CauseSpecific, Subdistribution
from survcli.losses.competing import CompetingRisks
from survcli.losses.fine_gray import FineGray
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.multinomial import Multinomial
from survcli.losses.plug_in import examined
from survcli.losses.time_varying import TimeVarying
from survcli.outcomes import Outcome
from survcli.plug_ins import is_plug_in


def learn_loss(loss: Loss, outcome: Outcome) -> Loss:
    """Return the loss after `learn`, in its form for competing risks if the outcome has competing events."""
    loss.check(outcome)
    if isinstance(loss, TimeVarying) and are_matched_sets(np.unique(outcome.stratum_codes, return_counts=True)[1]):
        loss = loss.proportional  # a baseline for each set and interval would bias the hazard ratios
    if outcome.competing is None or not outcome.competed.any():
        return examined(loss.learn(outcome), outcome)
    form: type[CompetingRisks] = CauseSpecific
    if isinstance(loss, FineGray):
        form = Subdistribution
    elif isinstance(loss, LogisticHazard):
        form = Multinomial
    causes = list(outcome.competing.remove_unused_categories().categories.astype(str))
    learned = form(causes=causes, losses=[loss] * (1 + len(causes))).learn(outcome)
    if isinstance(learned, CauseSpecific) and is_plug_in(type(loss)):
        return learned.replace(losses=list(map(examined, learned.losses, learned.by_cause(outcome))))
    return learned
