"""`data=simulated` is a cohort of the paper's shape, whose hazard is known and not linear."""

from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeInt

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.source import Source
from survcli.data.table.reader import Reader
from survcli.outcomes import Outcome

VARIABLES = 13
BASE_RATE = 0.15  # per year
FOLLOW_UP = (2.0, 12.0)  # years


def true_log_hazard(z: Floats) -> Floats:
    """Return the sum of two linear effects, an interaction and a U shape. The other eight variables are noise."""
    linear = 0.5 * z[:, 0] - 0.4 * z[:, 1]
    return np.log(BASE_RATE) + linear + z[:, 2] * z[:, 3] + 1.5 * (np.abs(z[:, 4]) - np.sqrt(2 / np.pi))


class Simulated(Source):
    patients: Annotated[int, Field(ge=20, le=5_000_000)]
    seed: NonNegativeInt

    @property
    def label(self) -> str:
        return "a simulated cohort"

    @property
    def layout(self) -> Reader:
        return Reader(time="time", event="event", time_unit="years")

    def load(self, remarks: Remarks, split_column: str | None = None) -> Cohort:
        rng = np.random.default_rng(self.seed)
        z = rng.standard_normal((self.patients, VARIABLES))
        failure = rng.exponential(np.exp(-true_log_hazard(z)))
        censoring = rng.uniform(*FOLLOW_UP, self.patients)
        return Cohort(
            ids=pd.RangeIndex(1, self.patients + 1).astype(str),
            covariates=pd.DataFrame(z, columns=[f"z{number}" for number in range(1, VARIABLES + 1)]),
            observed=Outcome(np.minimum(failure, censoring), failure <= censoring),
        )
