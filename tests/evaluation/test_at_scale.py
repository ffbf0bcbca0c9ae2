"""The shortcuts for large cohorts and spare cores give what the plain way gives."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx

from survcli.data.table.read import files
from survcli.data.table.spreadsheet import write_csv
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.solvers import solver
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Z_95
from tests.support import COX, configured, metrics_of, saved, trained

TIMES = np.array([1.0])


def predictions(patients):
    rng = np.random.default_rng(0)
    risk = rng.standard_normal(patients)
    time, survival = rng.exponential(np.exp(-risk)), np.exp(-np.exp(risk))
    return pd.DataFrame({"id": range(patients), "time": time, "event": 1, "risk": risk, "S_1": survival, "cost": risk})


def test_resampling_in_parts_gives_the_standard_error_of_the_whole():
    once, settings = predictions(25_000), configured("evaluation.resamples=200").evaluation
    twice = pd.concat([once, once], ignore_index=True)
    assert SurvivalPredictions(twice).part_count(settings.resamples) == 5
    metrics, errors = metrics_of(twice, settings), ((once["time"] > 1) - once["S_1"]) ** 2
    assert metrics["brier"]["1"] == approx(errors.mean())
    widths = np.ptp([metrics["brier_ci"]["1"], metrics["cost_ci"]], axis=1) / (2 * Z_95)
    assert widths == approx([errors.sem(), 2 * len(once) * once["cost"].sem()], rel=0.12)


def test_a_cohort_whose_parts_would_be_small_samples_is_resampled_whole():
    rows, settings = predictions(30_000), configured("evaluation.resamples=200").evaluation
    for changed in (
        rows.assign(event=rows["id"] % 200 == 0),
        rows.assign(time=rows["time"].where(rows["id"] < 100, rows["time"].clip(upper=0.9))),
        rows.assign(weight=np.where(rows["id"] < 100, 1e4, 1)),
        rows.assign(stratum=rows["id"] % 500),
    ):
        assert SurvivalPredictions(changed).part_count(settings.resamples) == 1
    assert SurvivalPredictions(rows).part_count(500) == 1


@pytest.mark.parametrize("label", ["plain", 'a, "b"', "two\nlines", "", " größe "])
def test_a_long_table_is_written_as_pandas_writes_it(label):
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal(3000) * 10.0 ** rng.integers(-20, 20, 3000)
    numbers[:8] = np.nan, np.inf, -np.inf, -0.0, 1, 1e-4, 1e9, 123456789.5
    table = pd.DataFrame({"a, b": numbers, "short": numbers.round(2), "single": numbers.astype(np.float32)})
    table = table.assign(flag=numbers > 0, count=pd.array([None, *range(2999)]), rank=range(3000), blank=np.nan)
    table = table.assign(text=[label, None, "x"] * 1000, level=pd.Categorical([None, 2.5, 1] * 1000))
    table = table.drop(columns="single") if label else table
    write_csv(table, written := StringIO())
    assert written.getvalue() == table.to_csv(index=False, lineterminator="\n")


@given(st.lists(st.lists(st.sampled_from(["", " ", "NA", " 1.0 ", "é\t", "'", "\\"]), max_size=3), max_size=4))
@example([["1", " a", ""], [], ["NA", "\\", "é "]])
def test_arrow_reads_the_cells_that_the_csv_module_reads(rows):
    body = "\n".join(map(",".join, rows))
    quick = files._plain_columns(StringIO(body), ",", 3)
    if all(len(row) == 3 for row in rows) and rows:
        assert quick is not None
    assert quick is None or quick == files._columns(StringIO(body), ",", 3)


@pytest.mark.parametrize("keys", [(), ("data.competing=[2]", "data.weight=w", "data.entry=start", "data.strata=site")])
def test_quick_refits_are_those_of_the_solver(keys, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((150, 2)), columns=["a", "b"])
    rows = rows.assign(time=rng.exponential(10 * np.exp(-rows["a"])).round() + 1, event=rng.integers(2, size=150))
    rows["rare"] = (rows["event"] == 0) & (rows.index < 20)  # whose coefficient is infinite
    if keys:
        rows = rows.assign(event=rng.integers(3, size=150), start=rows["time"] * rng.uniform(0, 0.5, 150))
        rows = rows.assign(w=rng.uniform(1, 2, 150), site=rng.choice(["x", "y"], 150))
    arguments = *saved(rows), *COX, *keys, "data.event_value=1", "evaluation.refits=3"
    monkeypatch.setattr(solver, "QUICK_TOLERANCE", 1e-10)
    quick_fit, found = Solver._by_cox_formulas, []
    monkeypatch.setattr(Solver, "_by_cox_formulas", lambda *given: found.append(quick_fit(*given)) or found[-1])
    quick = trained(*arguments).tables["optimism_corrected"]
    assert sum(each is not None for each in found) == 3
    monkeypatch.setattr(Solver, "_by_cox_formulas", lambda *given: None)
    pd.testing.assert_frame_equal(quick, trained(*arguments).tables["optimism_corrected"], atol=1e-5)
