"""The recurrent model reads each visit's values in two forms, so that a skewed marker needs no logarithm."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort, VisitCohort
from survcli.data.embedding import VIEWS, Embedding
from survcli.data.encoder import Encoder, Term
from survcli.data.visits.history import History


@dataclass(frozen=True)
class VisitViews:
    """Each of `History`'s inputs, and the time of the visit, is given both clipped and as a normal score."""

    history: History
    visit_time: Term
    embedding: Embedding

    @classmethod
    def fit(cls, train: Cohort, encoder: Encoder) -> Self:
        history, visit = History.fit(train, encoder), train.of_kind(VisitCohort).visit
        visit_time = Term(center=float(visit.mean()), scale=float(visit.std()) or 1.0, reach=0)
        return cls(history, visit_time, Embedding.fit(_terms(train, encoder, history, visit_time)))

    def transform(self, visits: Cohort, encoder: Encoder) -> Floats:
        """Return the inputs, [visits, inputs]."""
        terms = _terms(visits, encoder, self.history, self.visit_time)
        return self.embedding(terms)[:, : VIEWS["ranked"] * terms.shape[1]].copy()


def _terms(visits: Cohort, encoder: Encoder, history: History, visit_time: Term) -> Floats:
    when = (visits.of_kind(VisitCohort).visit - visit_time.center) / visit_time.scale
    return np.column_stack([history.transform(visits, encoder), when])
