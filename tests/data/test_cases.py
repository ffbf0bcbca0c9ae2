"""Small inputs, each with a fault that real files have. The cases.json beside them says what is right."""

import io
import json
from functools import cache

import pandas as pd
import pytest
from pytest import approx

from tests.support import CASES, COX, EXPORTS, QUICK, invoked, read_json, refused, survcli, table, trained

RUNS = [
    pytest.param(folder, case, run, id=f"{case['file']}-{run['expect']}")
    for folder in (CASES, EXPORTS)
    for case in json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    for run in case["runs"]
]


@cache
def clean_metrics():
    return trained(*table(CASES / "clean.csv"), *COX).metrics["train"]


@pytest.mark.parametrize(("folder", "case", "run"), RUNS)
def test_case(folder, case, run, working_folder):
    file, expect = folder / case["file"], run["expect"]
    command = ["train", "data=table", f"data.path={file}", *COX, *QUICK, *run["args"], "--out", "run"]
    if "command" in case:
        source, *keys = case["trained_on"]
        survcli("train", "data=table", f"data.path={folder / source}", *keys, *COX, *QUICK, "--out", "model")
        command = [case["command"], "model", *(["--data"] if case["command"] == "evaluate" else []), file]

    if expect in ("refused", "keeps_ids") or (expect == "safe" and invoked(*command[:-1], "trial").exit_code):
        output = refused(*command)
        assert not (working_folder / "run").exists()
    elif expect == "predicts":
        output = invoked(*command).stdout
        assert pd.read_csv(io.StringIO(output))["risk"].count() == len(pd.read_csv(file))
    else:
        output, metrics = survcli(*command), read_json("run/metrics.json")["train"]
        assert None not in (metrics["cost"], metrics["c_index"])
        assert (metrics["ems"] is None) == ("competing event" in run["mentions"])
        if expect != "trains":
            assert metrics["cost"] == approx(clean_metrics()["cost"], rel=1e-9)
            assert metrics["c_index"] == approx(clean_metrics()["c_index"])
    if "null_terms" in run:
        terms = pd.read_csv("run/tables/coefficients.csv", index_col="term").filter(like=run["null_terms"], axis=0)
        assert len(terms)
        assert (terms["coef"].abs() < 3 * terms["se"]).all()
    assert [word for word in run["mentions"] if word not in output] == []
