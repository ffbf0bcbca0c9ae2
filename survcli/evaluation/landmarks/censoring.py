"""At each landmark, the censoring weights follow the covariates of the last visit, if censoring does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.visits.history import carried_forward
from survcli.evaluation.landmarks.columns import censoring_column
from survcli.evaluation.survival.censoring import COLUMN, CensoringModel
from survcli.stats.landmarks import last_visits


@dataclass(frozen=True)
class LandmarkCensoring:
    models: dict[float, CensoringModel]  # by landmark

    @classmethod
    def fit(cls, visits: Cohort, landmarks: Floats, windows: Floats) -> "LandmarkCensoring":
        models = {}
        for landmark in landmarks.tolist():
            rows, known = _known_at(visits, landmark)
            if len(rows):
                outcome = replace(visits.outcome[rows], time=visits.time[rows] - landmark)
                models[landmark] = CensoringModel.of(known, outcome, windows.max())
        return cls(models)

    def columns(self, visits: Cohort) -> dict[str, Floats]:
        """Return a column for each landmark after which censoring depends on anything."""
        columns = {}
        for landmark, model in self.models.items():
            rows, known = _known_at(visits, landmark)
            for risk in model.columns(known).values():
                columns[censoring_column(landmark)] = column = np.full(len(visits), np.nan)
                column[rows] = risk
        return columns


def with_shared_censoring(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give several runs' predictions of the same rows one set of weights, even if their covariates differ."""
    shared = pd.concat([rows.filter(like=COLUMN) for rows in tables]).groupby(level=0).mean()
    return [rows.assign(**shared) for rows in tables]


def _known_at(visits: Cohort, landmark: float) -> tuple[Indices, pd.DataFrame]:
    """Return the last visits of the patients at risk, and the covariates as they then stood."""
    rows = last_visits(visits.of_kind(VisitCohort).visit, visits.time, visits.patient_codes, landmark)
    return rows, carried_forward(visits).iloc[rows]
