"""Small inputs, each after a public bug report in another tool. cases/cases.json says what is right."""

import json
from functools import cache

import pytest
from pytest import approx

from tests.support import CASES, COX, QUICK, read_json, refused, survcli, table, trained

RUNS = [
    pytest.param(case["file"], run, id=f"{case['file']}-{run['expect']}")
    for case in json.loads((CASES / "cases.json").read_text())
    for run in case["runs"]
]


@cache
def clean_cost():
    return trained(*table(CASES / "clean.csv"), *COX).metrics["train"]["cost"]


@pytest.mark.parametrize(("file", "run"), RUNS)
def test_case(file, run, working_folder):
    command = "train", "data=table", f"data.path={CASES / file}", *COX, *QUICK, *run["args"], "--out", "run"
    if run["expect"] == "refused":
        output = refused(*command)
        assert not (working_folder / "run").exists()
    else:
        output, metrics = survcli(*command), read_json("run/metrics.json")["train"]
        assert None not in (metrics["cost"], metrics["c_index"], metrics["ems"])
        if run["expect"] == "same":
            assert metrics["cost"] == approx(clean_cost(), rel=1e-9)
    assert [word for word in run["mentions"] if word not in output] == []
