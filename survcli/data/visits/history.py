"""At each visit, a model may know the history so far and nothing from a later visit."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort, VisitCohort
from survcli.data.encoder import Encoder
from survcli.settings import Settings

LIMIT = 6.0  # sd, at which values are clipped


class History(Settings):
    """This encodes visits. A missing value is flagged, and takes the last earlier one or else the encoder's fill."""

    flagged: list[str]  # the covariates that are sometimes missing in the training rows
    usual_gap: float

    @classmethod
    def fit(cls, train: Cohort, encoder: Encoder) -> "History":
        gaps = _gaps(train)
        names = [variable.name for variable in encoder.variables if train.covariates[variable.name].isna().any()]
        return cls(flagged=names, usual_gap=float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0)

    def transform(self, visits: Cohort, encoder: Encoder) -> Floats:
        """Return a [visits, inputs] array of the covariates, their flags, and the time since the last visit."""
        x = encoder.transform(carried_forward(visits)).clip(-LIMIT, LIMIT)
        return np.column_stack([x, visits.covariates[self.flagged].isna(), np.log1p(_gaps(visits) / self.usual_gap)])


def carried_forward(visits: Cohort) -> pd.DataFrame:
    return visits.covariates.groupby(visits.patient_codes).ffill()


def _gaps(visits: Cohort) -> Floats:
    return pd.Series(visits.of_kind(VisitCohort).visit).groupby(visits.patient_codes).diff().fillna(0).to_numpy()
