"""What the commands report under competing risks, delayed entry and weights, against R and against definitions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import survcli as api
from survcli.models.linear import LinearModel
from survcli.pyfunc import _load_pyfunc
from tests import follow_up
from tests.support import (
    COX,
    QUICK,
    ROOT,
    analysed,
    clean,
    configured,
    metrics_of,
    read_json,
    refused,
    saved,
    shared,
    survcli,
    table,
    trained,
)

R = read_json(ROOT / "tests/r/scores.json")
ROWS = pd.read_csv(ROOT / "tests/r/scores.csv")
OUTPUT = ROWS[["time", "F_3", "F_5", "F_8"]].assign(event=ROWS["status"], risk=ROWS["x"], stratum="all")
SCORING = "tracking.enabled=false", "evaluation.resamples=20"
MGUS = "mgus2_competing"
FROM_ENTRY = {
    "heart_start_stop": ("heart", "stop", "event", "data.entry=start", "data.id=id"),
    "flchain_delayed_entry": ("flchain_age", "age_out", "death", "data.entry=age_in"),
}


def close(expected, rel=1e-6):
    return approx(expected, rel=rel, abs=1e-9)


def by_term(coefficients, column):
    return dict(zip(coefficients["term"].str.replace("=", ""), coefficients[column], strict=True))


def assert_fit(coefficients, expected, se="se", rel=1e-6):
    assert by_term(coefficients, "coef") == close(expected["coef"], rel)
    assert by_term(coefficients, "se") == close(expected[se], rel)


def expected_of(name):
    return read_json(shared("r-outcomes/expected.json"))[name]


def mgus(*arguments):
    source = table(shared(f"r-outcomes/{MGUS}.csv"), event="status")
    return trained(*source, "data.event_value=1", *COX, "evaluation.times=[60,120,240]", *arguments)


def scored(frame, *arguments):
    frame.to_csv("theirs.csv", index=False)
    return api.evaluate("theirs.csv", settings=[*SCORING, *arguments])


def test_cause_specific_regressions_are_coxph():
    expected, results = expected_of(MGUS), mgus()
    assert_fit(results.tables["coefficients"], expected["cause_1_efron"])
    assert_fit(results.tables["coefficients_competing"], expected["cause_2_efron"])
    assert set(results.tables["coefficients"]["hazard"]) == {"cause-specific"}
    assert results.metrics["train"]["cost"] == close(-sum(expected[f"cause_{k}_efron"]["loglik"] for k in (1, 2)))
    assert 'cumulative incidence of the event, with cause "2" competing' in results.conclusion


def test_incidences_and_their_scores_are_those_of_risk_regression():
    expected, results = expected_of(MGUS)["cause_specific_incidence"], mgus("loss.ties=breslow")
    rows, metrics = results.predictions, results.metrics["train"]
    incidence = rows[["F_60", "F_120", "F_240"]].to_numpy()
    assert incidence[:3] == close(np.array(expected["first_three_rows"]))
    assert incidence.mean(0) == close(expected["mean"])
    assert (rows["F_240"] + rows["F_240_2"] + rows["S_240"]).to_numpy() == approx(1)
    for ours, theirs in (("auc", "auc"), ("brier", "brier"), ("brier_km", "brier_null")):
        assert list(metrics[ours].values()) == close(expected[theirs]), ours
    observed = np.array(list(metrics["observed_expected"].values())) * expected["mean"]
    assert observed == close(expected_of(MGUS)["aalen_johansen"]["cause_1"])

    by_sex = 1 + (pd.read_csv(shared(f"r-outcomes/{MGUS}.csv"))["sex"] == "M").to_numpy()
    settings = configured(*table("unused.csv")).evaluation
    regrouped = analysed(rows.assign(risk_group=by_sex), settings)
    assert regrouped.metrics["test"]["gray"]["chi_square"] == close(expected_of(MGUS)["gray_test"]["chisq"])


def test_fine_gray_is_crr():
    results = mgus("loss=fine_gray")
    assert_fit(results.tables["coefficients"], expected_of(MGUS)["fine_gray"], rel=1e-4)
    assert set(results.tables["coefficients"]["hazard"]) == {"subdistribution"}
    assert results.predictions["F_240"].mean() == approx(0.10, abs=0.005)


@pytest.mark.parametrize("name", FROM_ENTRY)
def test_regressions_with_entry_are_coxph(name):
    (file, time, event, *keys), expected = FROM_ENTRY[name], expected_of(name)["cox"]
    results = trained(*table(shared(f"r-outcomes/{file}.csv"), time, event), *keys, *COX)
    metrics = results.metrics["train"]
    assert_fit(results.tables["coefficients"], expected)
    assert [metrics["cost"], metrics["c_index"]] == close([-expected["loglik"], expected["c_index"]])
    assert metrics["brier"] == metrics["auc"] == {}
    assert np.isnan([metrics["uno_c"], metrics["ems"]]).all()
    assert any("Brier score, AUC and Uno's C are not reported" in note for note in results.notes)


@pytest.mark.parametrize(("name", "ties"), [("lung", "efron"), ("veteran", "breslow"), ("gbsg", "efron")])
def test_weighted_regressions_are_coxph(r_values, name, ties):
    expected = r_values[name][f"cox_weighted_{ties}"]
    features = expected["formula"].split(" ~ ")[1].split(" + ")
    rows = pd.read_csv(shared(f"r-survival/{name}.csv")).rename(columns={"rfstime": "time"})
    rows = rows.assign(event=1 * (rows["status"] == rows["status"].max()), w=0.5 + (rows.index + 1) % 4 / 2)
    keys = ["data.weight=w", f"loss.ties={ties}", *["data.reference=celltype=squamous"] * (name == "veteran")]
    results = trained(*saved(rows[["time", "event", "w", *features]].dropna()), *COX, *keys)
    assert_fit(results.tables["coefficients"], expected, se="robust_se")
    assert results.metrics["train"]["cost"] == close(-expected["loglik"])
    assert "weighted by the sampling weights" in results.conclusion


def test_another_tools_incidences_are_scored_as_r_scores_them():
    labelled = OUTPUT.assign(event=1 * (ROWS["status"] == 1), competing=np.where(ROWS["status"] == 2, "death", ""))
    flagged = labelled.assign(competing=1 * (ROWS["status"] == 2))
    for run in (scored(OUTPUT, "data.event_value=1"), scored(labelled), scored(flagged, "data.competing=[competing]")):
        for ours, theirs in (("auc", "auc"), ("brier", "brier"), ("brier_km", "brier_null")):
            assert list(run.metrics["test"][ours].values()) == close(R[theirs])
    assert api.evaluate(run).metrics["test"]["brier"] == approx(run.metrics["test"]["brier"])


def test_another_tools_rows_may_have_entries_and_weights():
    rows = ROWS[["time", "entry", "weight"]].assign(event=1 * (ROWS["status"] == 1), risk=ROWS["x"], stratum=ROWS["z"])
    run = scored(rows.assign(expected_events=0.5), "data.weight=weight")
    assert run.metrics["test"]["c_index"] == close(R["entry_weights"]["harrell"])
    assert run.metrics["test"]["observed_expected_events"] == approx(2 * np.average(rows.event, weights=rows.weight))
    assert scored(rows, "data.weight=null").metrics["test"]["c_index"] == close(R["entry"]["harrell"])


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (OUTPUT.drop(columns=["F_3", "F_5", "F_8"]).assign(S_3=0.5), [], "is not the probability of the event"),
        (OUTPUT.assign(S_3=0.1), ["data.competing=[]"], "sum to less than 1"),
        (OUTPUT.assign(F_8=0.0), [], "not a cumulative incidence"),
        (OUTPUT.assign(weight=70), [], "body weight"),
        (OUTPUT.assign(entry=0, id=ROWS.index // 2), [], "overlap"),
    ],
)
def test_predictions_that_could_be_scored_wrongly_are_refused(rows, keys, message):
    rows.to_csv("theirs.csv", index=False)
    assert message in refused("evaluate", "theirs.csv", "data.event_value=1", *keys, *SCORING)


@pytest.mark.parametrize("competing", [False, True])
def test_a_weight_of_two_is_a_repeated_row_in_every_metric(competing):
    rows = OUTPUT.assign(id=ROWS.index, event=1 * (ROWS["status"] == 1), squared_error=ROWS["entry"])
    if competing:
        rows["competing"] = np.where(ROWS["status"] == 2, "death", None)
    else:
        rows[["S_3", "S_5", "S_8"]] = 1 - rows[["F_3", "F_5", "F_8"]]
    counts, settings = 1 + ROWS.index % 3, configured(*table("unused.csv")).evaluation
    weighted, repeated = (
        metrics_of(rows.assign(weight=counts), settings),
        metrics_of(rows.loc[rows.index.repeat(counts)], settings),
    )
    for name in ("ems", "c_index", "uno_c", "ibs", "ibs_km", "auc", "brier", "observed_expected"):
        assert weighted[name] == approx(repeated[name]), name


def test_the_time_at_which_follow_up_is_ended_can_be_scored():
    test = scored(OUTPUT, "data.event_value=1", "data.censor_at=8").metrics["test"]
    assert test["observed_expected"]["8"] * ROWS["F_8"].mean() == close(R["plain"]["aalen_johansen"]["value"][2])
    untied = OUTPUT.assign(time=OUTPUT["time"].mask((OUTPUT["time"] == 8) & (OUTPUT["event"] == 0), 9))
    whole = scored(untied, "data.event_value=1").metrics["test"]
    for name in ("auc", "brier", "uno_c"):
        assert test[name] == approx(whole[name])


def test_start_stop_rows_are_described_and_resampled_as_patients():
    whole = follow_up.left_truncated(200, 0).assign(id=range(200), treated=0)
    middle = (whole["entry"] + whole["time"]) / 2
    halves = [whole.assign(time=middle, event=0), whole.assign(entry=middle, treated=whole["id"] % 2)]
    keys = ("data.entry=entry", "data.id=id", *COX)
    one = trained(*saved(whole), *keys, "data.drop=[treated]")
    cut = trained(*saved(pd.concat(halves)), *keys, "data.drop=[treated]")
    for name in ("c_index", "c_index_ci", "observed_expected_events", "observed_expected_events_ci"):
        assert cut.metrics["train"][name] == approx(one.metrics["train"][name]), name
    lines = api.train("cohort.csv", *keys, *QUICK, time="time", event="event").tables["cohort"]
    lines = lines.set_index("characteristic").iloc[:, 0]
    assert [lines["patients"], lines["rows"]] == ["200", "400"]
    assert lines["person-time"] == f"{(whole['time'] - whole['entry']).sum():,.0f}"
    assert lines["treated changes later = yes"] == "100 (50%)"


def test_the_constant_hazard_test_finds_the_shape_on_an_age_scale():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.standard_normal(1000), "entry": rng.uniform(50, 70, 1000), "event": 1})
    rows["time"] = 80 * ((rows["entry"] / 80) ** 8 + rng.exponential(np.exp(-0.5 * rows["x"]))) ** (1 / 8)
    found = trained(*saved(rows), "data.entry=entry", *COX, "loss=exponential").tables["constant_hazard"].iloc[0]
    assert 7 < found["shape_lower"] < 8 < found["shape_upper"] < 9


@pytest.mark.parametrize(
    ("keys", "form"),
    [(["data.entry=entry"], "entry"), (["data.weight=weight"], "weights"), (["data.competing=[2]"], "plain")],
)
def test_proportional_hazards_are_tested_as_in_r(keys, form):
    source = saved(ROWS[["time", "status", "x", "z", "entry", "weight"]])[:3]
    common = [
        "data.event=status",
        "data.event_value=1",
        "data.competing=[]",
        "data.features=[x,z]",
        "data.trust=[entry]",
    ]
    found = trained(*source, *common, *keys, *COX).tables["proportional_hazards"]
    assert list(found["chi_square"]) == close(R[form]["robust_zph" if form == "weights" else "zph"])


@pytest.mark.parametrize(("key", "feature"), [("data.competing=[2]", "competing risks"), ("data.entry=entry", "entry")])
def test_recommendations_are_refused_before_any_training(key, feature, monkeypatch):
    monkeypatch.setattr("survcli.models.linear.Linear.fit", lambda *_: pytest.fail("it trained"))
    rows = follow_up.two_causes(200, 0).assign(arm=["a", "b"] * 100, entry=0.0)
    keys = ["data.event_value=1", "data.competing=[]", "data.features=[x1,arm]", "data.treatment=arm", key]
    output = refused("train", *saved(rows), *COX, *QUICK, *keys)
    assert "data.treatment" in output
    assert feature in output


def everything(rows, seed):
    """Return a cohort with two causes, delayed entry and weights."""
    rng = np.random.default_rng(seed)
    cohort = follow_up.two_causes(rows, seed).assign(entry=rng.uniform(0.5, 2, rows), weight=rng.uniform(1, 3, rows))
    return cohort[cohort["time"] > cohort["entry"]]


@pytest.mark.parametrize("features", [["weight"], pytest.param(["entry", "weight"], marks=pytest.mark.slow)])
def test_a_run_scores_and_predicts_the_same_from_its_folder(features):
    keys = ["data.event_value=1", "data.features=[x1,x2]", *(f"data.{name}={name}" for name in features)]
    cohort = everything(400, 0)
    run = api.train(cohort, *keys, *QUICK, "evaluation.times=[3,6]", time="time", event="event", model="linear")
    assert {"competing", "F_3", "F_3_2", "S_3", *features} <= set(run.predictions)
    assert ("expected_events" in run.predictions) == ("entry" in features)
    for again in (api.evaluate(run), api.evaluate(run.folder / "predictions.csv", settings=SCORING)):
        for name in ("c_index", "c_index_ci", "brier", "competing_events"):
            assert again.metrics["test"][name] == approx(run.metrics["test"][name]), name
    compared = api.evaluate(run, run.folder / "predictions.csv")
    assert compared.metrics["comparison"]["c_index"] == approx(run.metrics["test"]["c_index"])
    assert "cumulative incidence" in api.evaluate(run, data=everything(200, 1)).conclusion

    new = cohort[["x1", "x2", "entry"]]
    new.to_csv("new.csv", index=False)
    for _ in range(2):  # the second replaces the first's file
        assert "1 − S is not the risk" in survcli("predict", run.folder, "new.csv", "--out", "risks.csv")
    with pytest.warns(api.InputWarning):
        served = _load_pyfunc(run.folder / "model").predict(new)
    for found in (pd.read_csv("risks.csv"), served):
        in_fold = (run.predictions["split"] != "val").to_numpy()
        assert found["F_6"].to_numpy()[in_fold] == approx(run.predictions["F_6"].to_numpy()[in_fold])


def test_a_net_risk_is_not_compared_with_an_incidence():
    OUTPUT.assign(event=1 * (ROWS["status"] == 1)).to_csv("net.csv", index=False)
    OUTPUT.to_csv("crude.csv", index=False)
    assert "different things" in refused("evaluate", "net.csv", "crude.csv", "data.event_value=1", *SCORING)


def test_curves_run_from_each_new_patients_entry():
    keys = ("data.entry=entry", "data.features=[x1]", *COX, *QUICK, "--out", "run")
    survcli("train", *saved(follow_up.left_truncated(300, 0)), *keys)
    Path("new.csv").write_text("x1,entry\n0,40\n0,50\n0,65\n0,75\n")
    output = survcli("predict", "run", "new.csv", "--times", "65,70", "--out", "risks.csv")
    assert "conditional on being free of events" in output
    assert output.count("before 50") == 1
    early, first, later, last = pd.read_csv("risks.csv")[["S_65", "S_70"]].to_numpy()
    assert early == approx(first)
    assert later == approx([1, first[1] / first[0]])
    assert last == approx(1)
    assert "such as ages" in refused("predict", "run", "new.csv", "--times", "5")


def test_fine_gray_gives_no_curve_from_a_later_entry():
    cohort = everything(200, 0)
    keys = ("data.event_value=1", "data.features=[x1]", *COX, "loss=fine_gray", *QUICK, "--out", "run")
    survcli("train", *saved(cohort), *keys)
    assert "does not support delayed entry" in refused("predict", "run", "cohort.csv", "data.entry=entry")


def test_a_competing_event_that_training_never_saw_leaves_the_scores_in_place():
    rows = follow_up.two_causes(200, 0).assign(part=["train", "test"] * 100)
    rows.loc[(rows["part"] == "train") & (rows["event"] == 2), "event"] = 0
    keys = ("data.event_value=1", "data.features=[x1]", "model=linear", "split=column", "split.column=part")
    results = trained(*saved(rows), *keys, "evaluation.times=[3]")
    assert (results.predictions["F_3"] + results.predictions["S_3"]).to_numpy() == approx(1)
    assert 0 < results.metrics["test"]["brier"]["3"] < 0.25


def test_cutting_follow_up_moves_neither_knots_nor_quartiles():
    whole = follow_up.two_causes(150, 0).assign(id=range(150), entry=0.0)
    long = whole["time"] > 3
    cut = pd.concat([whole[long].assign(time=3.0, event=0), whole.assign(entry=3.0 * long)])
    keys = "data.id=id", "data.entry=entry", "data.event_value=1", "model.formula=rcs(x1, 3) + x2"
    first, second = (
        trained(*saved(rows), *COX, *keys, "evaluation.regression_details=true").tables for rows in (whole, cut)
    )
    for name in ("coefficients", "hazard_ratios"):
        pd.testing.assert_frame_equal(first[name], second[name], rtol=1e-6)


def test_refits_give_a_rare_competing_cause_no_covariates_either(monkeypatch):
    rows = follow_up.two_causes(150, 0)
    rows.loc[rows.index[rows["event"] == 2][4:], "event"] = 0
    fitted, calibrate = [], LinearModel.calibrate
    monkeypatch.setattr(
        LinearModel, "calibrate", lambda model, sample: fitted.append(model) or calibrate(model, sample)
    )
    trained(*saved(rows), *COX, "data.event_value=1", "data.competing=[2]", "evaluation.refits=3")
    assert len(fitted) == 4
    assert all(model.coef[:6].all() and not model.coef[6:].any() for model in fitted)


def test_rileys_criteria_are_left_out_under_weights():
    results = trained(*saved(clean().assign(w=np.resize([1, 9], 200))), *COX, "data.weight=w")
    assert "sample_size" not in results.tables
    assert any("Riley" in sentence for sentence in results.notes)


def test_matched_sets_are_not_refitted():
    results = trained(*saved(clean().assign(pair=np.arange(200) // 2)), *COX, "data.strata=pair", "evaluation.refits=3")
    assert "optimism_corrected" not in results.tables
    assert any("matched sets are not corrected" in sentence for sentence in results.notes)
