"""The value that every analysis returns. The caller joins sections with `+`, and those of a run are its `Results`."""

import hashlib
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.disclosure import in_full
from survcli.evaluation.heatmaps import Heatmaps
from survcli.findings import Claim, Finding, Severity

if TYPE_CHECKING:  # importing them loads torch, which `survcli runs` does not need
    from survcli.data.table.reader import Reader
    from survcli.evaluation.predictors.base import Predictor

SCORES = "scores"  # whatever needs only the predictions
EXTERNAL = "external"  # a saved model was applied to another cohort
NAMED = ("metrics", "tables", "figures")
OUTCOME_COLUMNS = r"^(id|time|event|entry|weight|competing|stratum|visit|target|y_.*)$"


@dataclass(frozen=True, eq=False)
class Section:
    """One analysis's part of the report. It keeps read-only copies of the lists and dictionaries that it is given.

    Empty sentences and repeated findings are dropped. An `Analysis` has the caption for each name of a
    table or figure.
    """

    findings: Sequence[Finding] = ()
    methods: Sequence[str] = ()  # how the model was made
    scoring_methods: Sequence[str] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    figures: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # the points that each figure shows
    left_out: Mapping[str, str] = field(default_factory=dict)  # why each column is not a covariate
    heatmaps: Heatmaps | None = None
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict)  # see `made_by`

    def __post_init__(self) -> None:
        distinct = {each._replace(topic=""): each for each in self.findings if each.text}  # a stored one has no topic
        object.__setattr__(self, "findings", tuple(distinct.values()))
        for name in ("methods", "scoring_methods"):
            object.__setattr__(self, name, tuple(dict.fromkeys(filter(None, getattr(self, name)))))
        for name in ("metrics", "tables", "figures", "left_out", "origins"):
            object.__setattr__(self, name, MappingProxyType(dict(getattr(self, name))))

    @staticmethod
    def from_remarks(remarks: Remarks) -> "Section":
        """Convert what reading the data or fitting a model has handed over."""
        return Section(remarks.findings, left_out=remarks.left_out)

    def __add__(self, later: "Section") -> Self:
        """Return a copy with the later section appended. Where both use a name, the later one's value is kept."""
        return replace(self, **_joined(self, later))

    def followed_by(self, *later: "Section") -> Self:
        """Return a copy with each of the later sections appended in turn."""
        return reduce(operator.add, later, self)

    def preceded_by(self, earlier: "Section") -> Self:
        """Return a copy with the earlier section in front. Where both use a name, this one's value is kept."""
        return replace(self, **_joined(earlier, self))

    def made_by(self, analysis: str) -> Self:
        """Return a copy that records its contents as one analysis's, so that `without` can find them in a stored run.

        An analysis is called after the key of `evaluation` that governs it, or is SCORES or EXTERNAL.
        """
        items = [*(each.text for each in self.findings), *self.methods, *self.scoring_methods]
        items += [f"{kind}/{name}" for kind in NAMED for name in getattr(self, kind)]
        return replace(self, origins={**self.origins, analysis: items}) if items else self

    def without(self, *analyses: str) -> Self:
        """Return a copy that lacks whatever these analyses made, unless another made it too."""
        others = {name: items for name, items in self.origins.items() if name not in analyses}
        gone = set().union(*self.origins.values()).difference(*others.values())
        kept: dict[str, Any] = {"findings": [each for each in self.findings if each.text not in gone]}
        for kind in ("methods", "scoring_methods"):
            kept[kind] = [text for text in getattr(self, kind) if text not in gone]
        for kind in NAMED:
            kept[kind] = {name: value for name, value in getattr(self, kind).items() if f"{kind}/{name}" not in gone}
        return replace(self, origins=others, **kept)

    def sentences(self, *severities: Severity) -> list[str]:
        """Return the text of the findings of each severity in turn."""
        return [in_full(each.text) for severity in severities for each in self.findings if each.severity is severity]

    @property
    def conclusion(self) -> str:
        return " ".join(self.sentences(Severity.HEADLINE, Severity.CAVEAT, Severity.ALERT))

    @property
    def claims(self) -> set[Claim]:
        return {each.code for each in self.findings if isinstance(each.code, Claim)}

    @property
    def alerts(self) -> list[str]:
        return self.sentences(Severity.ALERT)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(self.sentences(Severity.REMARK, Severity.NOTE)))


def _joined(first: Section, second: Section) -> dict[str, Any]:
    joined: dict[str, Any] = {"heatmaps": second.heatmaps or first.heatmaps}
    for name in ("findings", "methods", "scoring_methods"):
        joined[name] = getattr(first, name) + getattr(second, name)
    for name in ("metrics", "tables", "figures", "left_out"):
        joined[name] = getattr(first, name) | getattr(second, name)
    analyses = dict.fromkeys([*first.origins, *second.origins])
    joined["origins"] = {name: [*first.origins.get(name, ()), *second.origins.get(name, ())] for name in analyses}
    return joined


@dataclass(frozen=True, eq=False)
class Results(Section):
    """The joined sections of a run, with the model and the rows that are saved beside its report."""

    predictions: pd.DataFrame | None = None
    predictor: "Predictor | None" = None
    training_patients: pd.DataFrame | None = None
    layout: "Reader | None" = None  # how the table was read

    @property
    def is_external(self) -> bool:
        """Return whether a saved model was applied to another cohort."""
        return EXTERNAL in self.origins

    @property
    def val_digest(self) -> str | None:
        """Return a digest of Vl's patients and outcomes. Runs with the same digest can be ranked on Vl."""
        if self.predictions is None:
            return None
        rows = self.predictions[self.predictions["split"] == "val"].filter(regex=OUTCOME_COLUMNS)
        return hashlib.sha256(np.sort(pd.util.hash_pandas_object(rows, index=False)).tobytes()).hexdigest()[:16]
