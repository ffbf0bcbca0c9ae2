"""The value that analyses return."""

from dataclasses import FrozenInstanceError

import pandas as pd
import pytest

from survcli.cohort import Remarks
from survcli.evaluation.section import Results, Section
from survcli.findings import alert, caveat, headline, note


def test_the_conclusion_goes_by_severity_and_says_nothing_twice():
    first = Section([alert("Doubt."), note("Detail."), caveat("But."), note("")])
    joined = first + Section([headline("Result."), note("Detail."), caveat("Also."), note("More.")])
    assert joined.conclusion == "Result. But. Also. Doubt."
    assert (joined.alerts, joined.notes) == (["Doubt."], ["Detail.", "More."])
    assert first.conclusion == "But. Doubt."


def test_joining_keeps_the_runs_own_parts_and_the_later_value_of_a_name():
    rows = pd.DataFrame({"id": [1]})
    results = Results(methods=["B."], metrics={"b": 1, "c": 1}, predictions=rows)
    joined = results.preceded_by(Section(methods=["A."], metrics={"a": 0, "b": 0})).followed_by(
        Section(metrics={"c": 2}), Section(methods=["C."])
    )
    assert list(joined.metrics.items()) == [("a", 0), ("b", 1), ("c", 2)]
    assert joined.methods == ("A.", "B.", "C.")
    assert joined.predictions is rows


def test_a_section_cannot_be_changed_even_through_what_it_was_made_from():
    remarks = Remarks(left_out={"code": "an id"})
    remarks.note("Detail.")
    remarks.alert("Doubt.")
    section = Section.from_remarks(remarks)
    remarks.include([Remarks([note("Later.")], {"site": "constant"})])
    assert (section.notes, section.alerts, section.left_out) == (["Detail."], ["Doubt."], {"code": "an id"})
    with pytest.raises(FrozenInstanceError):
        section.findings = ()
    with pytest.raises(TypeError):
        section.tables["mine"] = pd.DataFrame()
