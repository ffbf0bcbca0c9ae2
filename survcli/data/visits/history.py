"""At each visit, a model may know the history so far and nothing from a later visit."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, VisitCohort
from survcli.data.embedding import VIEWS, Embedding
from survcli.data.encoder import CovariateEncoder, Term
from survcli.settings import Settings

LIMIT = 6.0  # sd, at which values are clipped


class History(Settings):
    """Encodes visits. A missing value is flagged, and takes the last earlier one or else the encoder's fill."""

    flagged: list[str]  # the covariates that are sometimes missing in the training rows
    usual_gap: float

    @classmethod
    def fit(cls, train: Cohort, encoder: CovariateEncoder) -> "History":
        gaps = _gaps(train)
        names = [variable.name for variable in encoder.variables if train.covariates[variable.name].isna().any()]
        return cls(flagged=names, usual_gap=float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0)

    def transform(self, visits: Cohort, encoder: CovariateEncoder) -> Floats:
        """Return a [visits, inputs] array of the covariates, their flags, and the time since the last visit."""
        x = encoder.transform(carried_forward(visits)).clip(-LIMIT, LIMIT)
        return np.column_stack([x, visits.covariates[self.flagged].isna(), np.log1p(_gaps(visits) / self.usual_gap)])


def carried_forward(visits: Cohort) -> pd.DataFrame:
    return visits.covariates.groupby(visits.patient_codes).ffill()


def _gaps(visits: Cohort) -> Floats:
    return pd.Series(visits.of_kind(VisitCohort).visit).groupby(visits.patient_codes).diff().fillna(0).to_numpy()


@dataclass(frozen=True)
class VisitViews:
    """Each of `History`'s inputs, and the time of the visit, is given both clipped and as a normal score.

    The recurrent model reads these, so that a skewed marker needs no logarithm.
    """

    history: History
    visit_time: Term
    embedding: Embedding

    @classmethod
    def fit(cls, train: Cohort, encoder: CovariateEncoder) -> Self:
        history, visit = History.fit(train, encoder), train.of_kind(VisitCohort).visit
        visit_time = Term(center=float(visit.mean()), scale=float(visit.std()) or 1.0, reach=0)
        return cls(history, visit_time, Embedding.fit(_terms(train, encoder, history, visit_time)))

    def transform(self, visits: Cohort, encoder: CovariateEncoder) -> Floats:
        """Return the inputs, [visits, inputs]."""
        terms = _terms(visits, encoder, self.history, self.visit_time)
        return self.embedding(terms)[:, : VIEWS["ranked"] * terms.shape[1]].copy()


def _terms(visits: Cohort, encoder: CovariateEncoder, history: History, visit_time: Term) -> Floats:
    when = (visits.of_kind(VisitCohort).visit - visit_time.center) / visit_time.scale
    return np.column_stack([history.transform(visits, encoder), when])
