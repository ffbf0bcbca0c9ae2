"""Models fitted on Le against the regression, paired by patient on Ts."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Indices
from survcli.data.prepared import Partition
from survcli.models.base import Model
from survcli.protocol.results import interval
from survcli.stats.bootstrap import Z_95, sum_and_error
from survcli.stats.concordance import harrell_c


@dataclass(frozen=True)
class Entry:
    model: Model
    partition: Partition

    @property
    def test(self) -> Cohort:
        assert self.partition.test is not None
        return self.partition.test


def costs(model: Model, cohort: Cohort) -> Floats:
    return model.predict(cohort.covariates).costs(cohort.outcome)


def patient_codes(cohorts: list[Cohort]) -> Indices:
    return pd.factorize(np.concatenate([cohort.ids for cohort in cohorts]))[0]


def comparison_table(contenders: dict[str, list[Entry]]) -> pd.DataFrame:
    """The first contender is the regression. Over folds, Ts costs add up and everything else is averaged."""
    rows, baseline = [], None
    for name, entries in contenders.items():
        on_le = pd.DataFrame(_scores(entry.model, entry.partition.learning_set) for entry in entries).mean()
        on_test = pd.DataFrame(_scores(entry.model, entry.test) for entry in entries).mean()
        shares = np.concatenate([costs(entry.model, entry.test) for entry in entries])
        row = {"model": name, **on_le.add_suffix("_le"), **on_test.add_suffix("_test"), "cost_test": shares.sum()}
        if baseline is None:
            baseline = shares
        else:
            difference, error = sum_and_error(shares - baseline, patient_codes([entry.test for entry in entries]))
            row["difference"] = difference
            row["difference_lower"], row["difference_upper"] = difference - Z_95 * error, difference + Z_95 * error
        rows.append(row)
    table = pd.DataFrame(rows)
    return table.assign(ems="restricted") if np.isfinite(entries[0].model.loss.horizon) else table


def verdict(row: pd.Series) -> str:
    """'beats the regression, with a cost difference of ...', from a row of the table."""
    difference, lower, upper = row["difference"], row["difference_lower"], row["difference_upper"]
    verb = "beats" if upper < 0 else "is worse than" if lower > 0 else "does not clearly beat"
    return f"{verb} the regression, with a cost difference of {interval(difference, lower, upper, 1)}"


def _scores(model: Model, cohort: Cohort) -> dict[str, float]:
    prediction, outcome = model.predict(cohort.covariates), cohort.outcome
    return {
        "cost": prediction.costs(outcome).sum(),
        "ems": prediction.squared_errors(outcome).mean(),
        "c_index": harrell_c(outcome, prediction.risk),
    }
