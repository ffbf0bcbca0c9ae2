"""This sets the description of a new cohort beside that of the patients with whom the model was developed."""

import re

import numpy as np
import pandas as pd

from survcli.cohort import Cohort
from survcli.evaluation.cohort_table import describe

LINE = "characteristic"
ABOUT_A_COVARIATE = re.compile(
    r"(?!competing events)(.+?)(?: = .*|, (?:weighted )?median \(IQR\)|, weighted mean \(SD\)|, missing|, levels)"
)
DEVELOPMENT, RECALIBRATION = "development", "recalibration"


def beside_development(stored: pd.DataFrame | None, cohort: Cohort, heading: str) -> pd.DataFrame:
    """Describe a new cohort beside a run's own. Each number is summarised as it was there, whatever values it has."""
    flagged: dict[str, float | None] = {}
    numbers = set(cohort.covariates.select_dtypes("number"))
    for line in [] if stored is None else stored[LINE]:
        if (name := _covariate(line)) in numbers and not line.endswith(", missing"):
            flagged[name] = float(line.rpartition(" = ")[2]) if line.startswith(f"{name} = ") else None
    return side_by_side(stored, describe(cohort, {heading: np.arange(len(cohort))}, flagged=flagged))


def side_by_side(stored: pd.DataFrame | None, new: pd.DataFrame) -> pd.DataFrame:
    """Join a run's table of its cohort to the new one's. A line that one of them lacks is blank there.

    The development cohort is all of the run's patients, whatever their split. Covariates that the model does not use
    are not read from the new cohort, and are left out.
    """
    if stored is None:
        return new
    earlier = stored.set_index(LINE)
    if DEVELOPMENT not in earlier:  # otherwise the run is a recalibration, and has both of its cohorts
        earlier = earlier.iloc[:, :1].set_axis([DEVELOPMENT], axis=1)
    later = new.set_index(LINE)
    earlier = earlier.rename(columns={name: f"earlier {name}" for name in later if name in earlier})
    earlier = earlier.loc[:, ~earlier.columns.duplicated(keep="last")]
    described = {None, *map(_covariate, later.index)}
    lines = _interleaved([line for line in earlier.index if _covariate(line) in described], list(later.index))
    return pd.concat([earlier.reindex(lines), later.reindex(lines)], axis=1).fillna("").reset_index(names=LINE)


def _covariate(line: str) -> str | None:
    """Return the covariate that a line describes, if it describes one."""
    found = ABOUT_A_COVARIATE.fullmatch(line)
    return found[1] if found else None


def _interleaved(first: list[str], second: list[str]) -> list[str]:
    """Return the `first` lines in order, with each line that only the `second` has after its predecessor there."""
    following: dict[str | None, list[str]] = {line: [] for line in (None, *first)}
    last = None
    for line in second:
        if line in following:
            last = line
        else:
            following[last].append(line)
    return [each for line, added in following.items() for each in (line, *added) if each is not None]
