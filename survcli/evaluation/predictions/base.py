"""What all predictions have: patients, splits, folds, the units that a resample keeps whole, and metrics."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import counted_patients, sampling_units
from survcli.data.roles import ROLES
from survcli.data.table.predictions import tested_once
from survcli.evaluation.metrics import METRICS
from survcli.outcomes import Feature
from survcli.stats.bootstrap import Statistics

PATIENTS = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True, eq=False)
class Predictions:
    """One model's rows of predictions.csv. Only this class and its subclasses know which columns mean what."""

    rows: pd.DataFrame

    shown: ClassVar[tuple[str, ...]] = ()  # the metrics of its table of performance
    compared: ClassVar[tuple[str, ...]] = ()  # those that compare runs and folds; the first says which is best

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Flags | Indices) -> Self:
        return replace(self, rows=self.rows.iloc[rows])

    def assign(self, **columns: Any) -> Self:
        return replace(self, rows=self.rows.assign(**columns))

    def column(self, name: str) -> Floats | None:
        """Return a column of numbers, if the table has it."""
        return self.rows[name].to_numpy(float) if name in self.rows else None

    def of_split(self, role: str) -> Self:
        return self[(self.rows["split"] == role).to_numpy()]

    def by_split(self) -> dict[str, Self]:
        """Return the rows that are scored in each split. A patient whom several folds test counts in one."""
        return dict(self._splits)

    @cached_property
    def _splits(self) -> dict[str, Self]:
        splits = {role: own for role in ROLES if len(own := self.of_split(role))}
        if "test" in splits and self.folds is not None:
            splits["test"] = splits["test"][tested_once(splits["test"].rows)]
        return splits

    @property
    def ids(self) -> pd.Series:
        return self.rows["id"]

    @cached_property
    def patient_codes(self) -> Indices:
        """Return a number for each row's id, from 0."""
        return pd.factorize(self.ids)[0]

    @property
    def is_clustered(self) -> bool:
        """Return whether an id names a cluster, such as a centre, whose rows are different patients."""
        return "clustered" in self.rows

    @property
    def patient_count(self) -> int:
        return len(self) if self.is_clustered else int(self.patient_codes.max(initial=-1)) + 1

    @property
    def strata(self) -> pd.Series | None:
        return self.rows.get("stratum")

    @cached_property
    def units(self) -> Indices:
        """Return each row's patient or matched set, which a resample keeps whole."""
        return sampling_units(self.patient_codes, self.strata)

    @property
    def folds(self) -> pd.Series | None:
        """Return the fold that tested each row, if the predictions are cross-validated."""
        return self.rows.get("fold")

    @property
    def fold_codes(self) -> Indices:
        return np.zeros(len(self), np.intp) if self.folds is None else pd.factorize(self.folds)[0]

    @property
    def comparable_groups(self) -> pd.Categorical | None:
        """Return the groups within which risks compare, which share a fold and a stratum, or None if there is one."""
        keys = [name for name in ("fold", "stratum") if name in self.rows]
        return pd.Categorical(self.rows.groupby(keys, observed=True).ngroup()) if keys else None

    @property
    def features(self) -> list[Feature]:
        """Return the features of the outcome, which an analysis or a metric must support."""
        return []

    @property
    def outcome_columns(self) -> list[str]:
        """Return the columns on which the models of a comparison must agree."""
        return ["target"]

    @property
    def has_follow_up(self) -> bool:
        return "event" in self.rows

    @property
    def event_count(self) -> int | None:
        """Count the patients with the event, if there is a follow-up."""
        return int(self.rows.drop_duplicates("id")["event"].eq(1).sum()) if self.has_follow_up else None

    @property
    def labels(self) -> dict[str, str]:
        """Return the label of each metric that is `shown`."""
        return {name: METRICS[name].label for name in self.shown}

    def described(self, role: str) -> str:
        """Return a phrase such as '177 test patients'."""
        kind = PATIENTS[role] if self.folds is None else "cross-validated"
        return counted_patients(self.ids, self.is_clustered, f"{kind} patient")

    def statistics(self, names: Collection[str] = ()) -> Statistics:
        """Return a function from resamples of the rows to their metrics: all of them, or at least those named."""
        raise NotImplementedError

    def part_count(self, resamples: int) -> int:
        """Return into how many parts the rows can be divided, to be resampled apart. See `stats.bootstrap`."""
        return 1

    def part(self, rows: Indices, count: float) -> Self:
        """Return one of `count` parts, whose metrics have the scale of the whole."""
        return self[rows]

    def scored_at(self) -> str | None:
        """Name the times of the scores, if the models of a comparison must agree on them."""
        return None

    @classmethod
    def sharing_weights(cls, models: Sequence[Self]) -> list[Self]:
        """Give several models' predictions of the same rows one set of censoring weights."""
        return list(models)

    def with_weights(self) -> Self:
        """Return one model's predictions with their censoring weights, as they are scored alone."""
        return self.sharing_weights([self])[0]
