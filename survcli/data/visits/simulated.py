"""`data=sim_visits` simulates four phenotypes that show only in a patient's first three visits."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.data.source import Source
from survcli.data.visits.source import VisitReader
from survcli.outcomes import Outcome

HORIZON = 3.0  # years
RISKS = np.array([0.05, 0.35, 0.65, 0.95])  # by the horizon
VISITS = (6, 10)
NOISE = 0.3
SPIKE = 3.0


class SimulatedVisits(Source):
    """Each bit of the phenotype is a spike in x1 or x2. x3 and x4 divide patients more plainly, and mean nothing."""

    patients: Annotated[int, Field(ge=20, le=500_000)]
    seed: NonNegativeInt

    @property
    def label(self) -> str:
        return "simulated visits"

    @property
    def layout(self) -> VisitReader:
        return VisitReader(id="id", visit="visit", time="time", event="event", horizon=HORIZON, time_unit="years")

    @property
    def offers(self) -> set[str]:
        return {"visits", "followed visits"}

    def phenotypes(self) -> pd.Series:
        """Return each patient's true phenotype, by id."""
        drawn: Indices = np.random.default_rng([self.seed, 0]).integers(len(RISKS), size=self.patients)
        return pd.Series(drawn, pd.RangeIndex(1, self.patients + 1).astype(str))

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        rng, truth, count = np.random.default_rng([self.seed, 1]), self.phenotypes(), self.patients
        visit = np.pad(rng.uniform(0.05, 0.15, (count, VISITS[1] - 1)), ((0, 0), (1, 0))).cumsum(1)
        x = rng.standard_normal((count, VISITS[1], 6)) * [NOISE, NOISE, NOISE, NOISE, 1, 1]
        for bit in (0, 1):
            x[np.arange(count), rng.integers(3, size=count), bit] += SPIKE * (truth.to_numpy() >> bit & 1)
        x[..., 2:4] += rng.choice([-2, 2], (count, 1, 2))
        failure = rng.exponential(HORIZON / -np.log1p(-RISKS[truth]))
        censoring = rng.uniform(2, 12, count)
        time = visit[:, 3] + np.minimum(failure, censoring)
        made = (np.arange(VISITS[1]) < rng.integers(VISITS[0], VISITS[1] + 1, (count, 1))) & (visit < time[:, None])
        patient = np.nonzero(made)[0]
        covariates = pd.DataFrame(x[made], columns=[f"x{number}" for number in range(1, 7)])
        outcome = Outcome(time, failure <= censoring)[patient]
        return VisitCohort(
            truth.index[patient], covariates, outcome, id_column="id", visit=visit[made], horizon=HORIZON
        )
