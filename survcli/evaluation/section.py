"""The value that every analysis returns. The caller joins sections with `+`."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from types import MappingProxyType
from typing import Any, Self

import pandas as pd

from survcli.cohort import Remarks
from survcli.evaluation.heatmaps import Heatmaps
from survcli.findings import Claim, Finding, Severity


@dataclass(frozen=True, eq=False)
class Section:
    """One analysis's part of the report. It keeps read-only copies of the lists and dictionaries that it is given.

    Empty sentences and repeated findings are dropped. `report/catalogue/` has the caption for each name of a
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", tuple(dict.fromkeys(each for each in self.findings if each.text)))
        for name in ("methods", "scoring_methods"):
            object.__setattr__(self, name, tuple(dict.fromkeys(filter(None, getattr(self, name)))))
        for name in ("metrics", "tables", "figures", "left_out"):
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

    def sentences(self, *severities: Severity) -> list[str]:
        """Return the text of the findings of each severity in turn."""
        return [each.text for severity in severities for each in self.findings if each.severity is severity]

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
    return joined
