"""The shortcuts for large cohorts and spare cores give what the plain way gives."""

from dataclasses import replace
from io import StringIO

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pytest import approx

from survcli import console
from survcli.analyses import assumption, importance
from survcli.data.sampling import random_patients, with_enough_events
from survcli.data.table.read import files
from survcli.data.table.spreadsheet import write_csv
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.losses import competing
from survcli.losses.prediction import prediction_of
from survcli.solvers import newton, solver
from survcli.solvers.solver import Solver
from survcli.stats import imputation
from survcli.stats.bootstrap import Z_95
from survcli.stats.concordance import harrell_c
from survcli.validation.stored import evaluate_predictions
from tests.support import COX, configured, metrics_of, prepared, saved, scores_of, study_of, trained
from tests.truth.cohorts import DESIGNS, Design, Trait

TIMES = np.array([1.0])
DESIGN = {design.name: design for design in DESIGNS}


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


def fitted(*keys):
    study = study_of(configured(*keys), prepared(*keys))
    return study.estimator.fit(study.partition.train, None, study.recipe), study.partition.train


def test_only_the_training_patients_of_a_large_cohort_are_sampled():
    rows = predictions(46_000).assign(split=lambda rows: np.where(rows["id"] < 6000, "test", "train"), risk_group=1)
    settings = configured("evaluation.resamples=null").evaluation
    section = evaluate_predictions(SurvivalPredictions(rows), settings, "it")
    train, test = section.metrics["train"], section.metrics["test"]
    exact = {role: scores_of(own, TIMES) for role, own in rows.groupby("split")}
    assert "n_sampled" not in test
    assert all(test[name] == approx(exact["test"][name], rel=1e-12) for name in ("c_index", "uno_c", "c_td", "cost"))
    assert (train["n"], train["n_sampled"], train["cost"]) == (40_000, 20_000, approx(exact["train"]["cost"]))
    assert train["c_index_ci"][0] < exact["train"]["c_index"] < train["c_index_ci"][1]
    methods = " ".join(section.scoring_methods)
    assert "a random 20,000 of its 40,000 rows" in methods
    assert "from 100 bootstrap resamples" in methods


def test_a_sample_that_favours_a_rare_event_has_the_concordance_of_the_cohort():
    plain = DESIGN["plain"]
    table = plain.cohort(60_000, 0)
    cohort = plain.as_cohort(table.assign(event=table["event"] * (table["time"] < 0.2), time=table["time"].clip(0, 1)))
    sample = with_enough_events(cohort, 5000, 0)
    assert (len(sample), sample.event.sum(), sample.outcome.weights.sum()) == (5000, 1250, approx(60_000))
    whole, drawn = (harrell_c(each.outcome, each.covariates["x1"].to_numpy()) for each in (cohort, sample))
    assert drawn == approx(whole, abs=0.015)


def test_samples_keep_patients_and_matched_sets_whole():
    cohort = DESIGN["plain"].as_cohort(DESIGN["plain"].cohort(900, 0))
    threes = pd.Categorical(np.arange(900) // 3)
    sample = random_patients(replace(cohort, ids=pd.Index(threes.astype(str))), 300, 0)
    assert sample.ids.value_counts().tolist() == [3] * 100
    sample = with_enough_events(replace(cohort, covariates=cohort.covariates.assign(set=threes), strata="set"), 300, 0)
    assert sample.covariates["set"].astype(int).value_counts().tolist() == [3] * 100


def test_the_importance_in_a_sample_is_that_of_all_the_rows():
    design = DESIGN["strata"]
    model, _ = fitted(*design.keys(design.cohort(300, 0)), *COX)
    cohort = design.as_cohort(design.cohort(8000, 1))
    whole, sampled = (drops(model, cohort, 0).mean() for drops in (importance.shuffled_drops, importance.sampled_drops))
    assert whole["x1"] > 0.08
    assert sampled.to_dict() == approx(whole.to_dict(), abs=0.015)


@pytest.mark.parametrize(("name", "changes"), [("plain", False), ("crossing hazards", True)])
def test_a_network_s_assumptions_are_tested_on_a_sample_of_a_large_cohort(name, changes, monkeypatch):
    design = DESIGN[name]
    model, _ = fitted(*design.keys(design.cohort(300, 0)), "model=mlp", "loss=cox", "trainer.max_epochs=30")
    table = design.cohort(40_000, 1)
    table["event"] *= table.index % 4 == 0  # few enough for the sample to favour them
    monkeypatch.setattr(assumption, "SAMPLED_ROWS", 8000)
    section = assumption.check_assumption(model, design.as_cohort(table))
    assert (Claim.EFFECTS_CHANGE in section.claims) == changes
    assert "a random 8,000 of the 40,000" in section.scoring_methods[0]


@pytest.mark.parametrize(
    "keys", [["loss=cox"], ["loss=cox", "loss.ties=breslow"], ["loss=weibull"], ["loss=fine_gray"]]
)
def test_the_median_under_competing_risks_is_where_the_curve_reaches_a_half(keys):
    design = DESIGN["competing risks"]
    model, cohort = fitted(*design.keys(design.cohort(150, 0)), "model=linear", "split=none", *keys)
    prediction, grid = prediction_of(model.loss, model.outputs(model.encode(cohort)), None), model.loss.knots
    survival, median = prediction.survival(grid), prediction.median()
    is_reached = survival[:, -1] <= 0.5
    assert 0 < is_reached.sum() == (~np.isnan(median)).sum()
    assert np.array_equal(np.searchsorted(grid, median[is_reached]), (survival[is_reached] > 0.5).sum(1))
    assert prediction.survival(grid[[5, 50]]) == approx(survival[:, [5, 50]])


@pytest.mark.parametrize("more", [[], [Trait.STRATA, Trait.ENTRY]])
def test_grouped_steps_give_the_incidences_of_every_step(more, monkeypatch):
    design = Design("", frozenset([Trait.COMPETING, *more]))
    model, cohort = fitted(*design.keys(design.cohort(2500, 0)), *COX)
    prediction, times = model.predict(cohort[np.arange(300)]), np.array([4.0, 9.0])
    exact = prediction.incidence(times)
    monkeypatch.setattr(competing, "CELLS_TO_GROUP", 0)
    assert 0 < np.abs(prediction.incidence(times) - exact).max() < (2e-4 if more else 5e-6)


@given(st.integers(0, 1000), st.integers(1, 14))
def test_the_nearest_donors_on_a_line_are_those_of_a_tree(seed, size):
    pool, points = np.split(np.random.default_rng(seed).standard_normal((size + 9, 1)), [size])
    in_a_plane = (np.column_stack([each, 0 * each]) for each in (pool, points))
    assert np.array_equal(
        imputation._nearest(pool, points, min(5, size)), imputation._nearest(*in_a_plane, min(5, size))
    )


@pytest.mark.parametrize(
    "keys",
    [
        ["loss=cox"],
        [
            "loss=cox",
            "loss.ties=breslow",
            "data.weight=w",
            "data.entry=start",
            "data.strata=site",
            "data.competing=[2]",
        ],
        ["loss=fine_gray", "data.competing=[2]", "data.weight=w"],
        ["loss=weibull"],
    ],
)
def test_the_solver_of_large_tables_gives_the_same_regression(keys, monkeypatch):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.standard_normal((200, 2)), columns=["a", "b"])
    rows = rows.assign(time=rng.exponential(10 * np.exp(-rows["a"])).round() + 1, sum=rows["a"] + rows["b"])
    rows["event"] = rng.integers(3 if "data.competing=[2]" in keys else 2, size=200)
    rows["rare"] = (rows["event"] == 0) & (rows.index < 30)  # whose coefficient is infinite, and then has a prior
    rows = rows.assign(start=rows["time"] * rng.uniform(0, 0.5, 200), w=rng.uniform(1, 2, 200))
    rows["site"] = rng.choice(["x", "y"], 200)
    keys = *saved(rows), "model=linear", "split=none", "data.event_value=1", "data.features=[a,b,sum,rare]", *keys
    usual, _ = fitted(*keys)
    monkeypatch.setattr(newton, "LARGE_TABLE", 0)
    large, _ = fitted(*keys)
    assert usual.tables["coefficients"]["coef"].isna().tolist() == [False, False, True, True]
    pd.testing.assert_frame_equal(large.tables["coefficients"], usual.tables["coefficients"], rtol=1e-4)
    assert large.coef == approx(usual.coef, abs=1e-6)


def test_a_stage_inside_another_is_shown_beside_it(monkeypatch, capsys):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", -1)
    with console.progress("Brief", 1, is_long=False) as advance:
        advance(1)
    with console.progress("Outer", 4) as outer:
        outer(1)
        with console.progress("Inner", 2) as inner:
            inner(1)
    assert capsys.readouterr().out.splitlines() == [
        "Outer",
        "Outer: 25%",
        *(f"Outer: 25%, Inner: {n}%" for n in (0, 50)),
    ]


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
@example([])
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
