"""`model=recurrent` gives each visit a survival curve from the visits so far."""

import io
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.config.overrides import options
from survcli.data.sampling import by_folds
from survcli.data.visits.labels import remaining_follow_up
from survcli.stats.horizons import status_at
from tests.slopes import ONSET, sloping_marker
from tests.support import QUICK, configured, invoked, prepared, read_json, refused, selected, survcli, trained
from tests.visits import FOLLOW_UP, registry, visits

BRIEF = ("model.hidden=4", "model.folds=2", "trainer.max_epochs=3", "evaluation.landmarks=[100]")


def followed(frame):
    return visits(frame, *FOLLOW_UP)


def new_visits():
    frame = registry(120, seed=1)
    return frame.assign(id="new " + frame["id"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("recurrent"))
        survcli("train", *followed(registry(120)), *BRIEF, *QUICK, "evaluation.times=[200,600]", "--out", "run")
    return folder / "run"


def predicted(run, frame, times="30,365"):
    """Return the table that `predict` writes, and what it says."""
    frame.to_csv("new.csv", index=False)
    result = invoked("predict", run, "new.csv", "--times", times)
    assert result.exit_code == 0, result.output
    return pd.read_csv(io.StringIO(result.stdout)), result.stderr


def test_it_is_the_default_unless_there_is_something_to_cluster_by():
    given = followed(registry(10))
    assert configured(*given).names["model"] == "recurrent"
    assert configured(*given, command="select-architecture").names["select"] == "recurrent"
    assert configured(*given, "data.horizon=365").names["model"] == "actpc"
    assert configured(*given, "data.target=kind").names["model"] == "actpc"


@pytest.mark.parametrize("loss", options("loss"))
def test_under_every_loss_the_curves_count_from_the_visit(loss):
    """Patients are seen from day 5,000 on, so curves that counted from day 0 would still be at 1."""
    frame = registry(120)
    given = *followed(frame.assign(day=frame["day"] + 5000, time=frame["time"] + 5000)), *BRIEF, f"loss={loss}"
    config, train = configured(*given), prepared(*given).partition().train
    curves = config.model.fit(train, None, config.recipe).predict(train).survival(np.array([0.0, 100, 500]))
    failed, weight = status_at(remaining_follow_up(train), 500)
    assert curves[:, 0] == approx(1)
    assert (np.diff(curves) < 0).all()
    assert 1 - curves[:, 2].mean() == approx(np.average(failed, weights=weight), abs=0.15)


def test_a_prediction_rests_on_the_earlier_visits_and_on_no_later_one(run):
    frame = new_visits().drop(columns=["time", "event"])
    early, numbers = frame.groupby("id").cumcount() < 2, ["risk", "S_30", "S_365"]
    whole, said = predicted(run, frame)
    assert "Times count from that visit" in said
    later_changed = frame.assign(marker=frame["marker"].where(early, -frame["marker"]), day=frame["day"] + 50 * ~early)
    expected = approx(whole.loc[early, numbers].to_numpy(), abs=1e-12)
    assert predicted(run, frame[early])[0][numbers].to_numpy() == expected
    assert predicted(run, later_changed)[0].loc[early, numbers].to_numpy() == expected
    assert predicted(run, frame[::-1])[0][::-1].reset_index().loc[early, numbers].to_numpy() == expected
    earlier_changed = predicted(run, frame.assign(marker=frame["marker"].mask(early, frame["marker"].fillna(0) + 0.1)))[
        0
    ]
    assert (earlier_changed["risk"] != whole["risk"])[~early].all()


def test_a_validation_patients_outcome_does_not_touch_the_network_that_scores_it():
    given = *followed(registry(60)), *BRIEF, "trainer.max_epochs=25", "optimizer.lr=0.1"
    config, part = configured(*given), prepared(*given).partition()
    own = by_folds(part.val, 2, config.recipe.seed) == 0
    reversed_times = replace(part.val.outcome, time=np.where(own, 3000 - part.val.time, part.val.time))
    first, second = (
        config.model.fit(part.train, val, config.recipe).out_of_fold.outputs
        for val in (part.val, replace(part.val, observed=reversed_times))
    )
    assert second[own] == approx(first[own])
    assert second[~own] != approx(first[~own])


def test_times_beyond_the_training_follow_up_are_remarked_on_or_refused(run):
    assert "extrapolations" not in predicted(run, new_visits())[1]
    assert "followed beyond 1500" in predicted(run, new_visits(), "1400")[1]
    assert "follow-up ends at 1500" in refused("predict", run, "new.csv", "--times", "1600")


def test_mlflow_loads_the_model(run):
    frame = new_visits().dropna()[:20]
    with pytest.warns(UserWarning, match="Times count from that visit"):
        found = mlflow.pyfunc.load_model(str(run / "model")).predict(frame)
    assert found["S_200"].tolist() == approx(predicted(run, frame, "200")[0]["S_200"].tolist())


def test_visits_after_the_landmark_change_no_external_score(run):
    frame = new_visits()
    frame.to_csv("whole.csv", index=False)
    frame.assign(marker=frame["marker"].where(frame["day"] <= 100, -frame["marker"])).to_csv("changed.csv", index=False)
    for name in ("whole", "changed"):
        survcli("evaluate", run, "--data", f"{name}.csv", "--out", name)
    whole, changed = (read_json(f"{name}/metrics.json")["test"]["landmarks"] for name in ("whole", "changed"))
    assert whole == changed
    assert whole["100"]["at_risk"] == frame.query("time > 100")["id"].nunique()
    assert whole["100"]["cox_auc"]["600"] > 0.7


@pytest.mark.slow
def test_runs_are_compared_only_in_the_same_windows(run):
    given = *followed(registry(120)), *BRIEF, *QUICK, "loss=weibull"
    survcli("train", "-m", *given, "evaluation.times=[200,600],[600]", "--out", "sweep")
    survcli("evaluate", run, "sweep/0", "--out", "compared")
    found = pd.read_csv("compared/tables/runs.csv").query("metric == 'mean AUC'")["score"]
    assert found.tolist() == approx(
        [read_json(f"{each}/metrics.json")["test"]["mean_auc"] for each in (run, "sweep/0")]
    )
    assert "scored at different times" in refused("evaluate", run, "sweep/1")


@pytest.mark.slow
def test_under_cross_validation_each_fold_makes_its_own_choice_and_every_patient_is_scored_once():
    frame = registry(100)
    results = selected(*followed(frame), *BRIEF, "split=kfold", "split.folds=2")
    candidates, at_risk = results.tables["candidates"], frame.query("time > 100")["id"].unique()
    assert results.metrics["selection"]["model.hidden"] == candidates["model.hidden"][candidates["cost_val"].argmin()]
    for column in results.predictions.filter(like="landmark_"):
        assert sorted(results.predictions.dropna(subset=column)["id"]) == sorted(at_risk)


@pytest.mark.parametrize(
    ("command", "key", "mentions"),
    [
        ("select-architecture", "select=grid", "bias table"),
        ("train", "evaluation.landmarks=[9999]", "followed from 0 to 1500"),
        ("train", "data.weight=marker", "do not support weights"),
        ("train", "data.entry=marker", "do not support delayed entry"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(command, key, mentions):
    assert mentions in refused(command, *followed(registry(50)), *QUICK, key)


def test_a_competing_cause_may_be_on_the_last_row_alone_and_phenotypes_refuse_it():
    frame = sloping_marker(100, competing_rate=0.2)[0]
    running = frame.assign(event=frame["event"].mask(frame["id"].duplicated(keep="last"), 0))
    keys = "data.event_value=1", "data.competing=[2]"
    cohort = prepared(*followed(running), *keys).cohort
    status = frame.groupby("id")["event"].first()[cohort.ids].to_numpy()
    assert np.array_equal(cohort.event + 2 * cohort.outcome.competed, status)
    assert "AC-TPC does not support competing risks" in refused("train", *followed(frame), *keys, "data.horizon=2")


def test_a_search_goes_on_past_a_trial_that_diverges():
    search = "select=optuna", "select.trials=4", "select.space.optimizer.lr=[1e30,0.01]"
    results = selected(*followed(registry(60)), *BRIEF, *search)
    trials = results.tables["candidates"]
    assert set(trials["optimizer.lr"]) == {1e30, 0.01}
    assert trials["cost_val"].isna().equals(trials["optimizer.lr"] == 1e30)
    assert results.metrics["selection"] == {"optimizer.lr": 0.01}


@pytest.mark.slow
def test_under_competing_risks_it_predicts_cumulative_incidences():
    frame, hazard = sloping_marker(1200, competing_rate=0.2)
    keys = "data.event_value=1", "data.competing=[2]", "evaluation.landmarks=[2]", "evaluation.times=[4]"
    survcli("train", *followed(frame), *keys, "model.folds=3", *QUICK, "--out", "run")
    test = pd.read_csv("run/predictions.csv").query(f"split == 'test' and visit == {ONSET}")
    own = hazard[test["id"]].to_numpy()
    truth, net_risk = own / (own + 0.2) * (1 - np.exp(-4 * (own + 0.2))), 1 - np.exp(-4 * own)
    assert net_risk.mean() > truth.mean() + 0.1
    for model in ("F", "cox_F"):
        assert test[f"landmark_2_{model}_4"].mean() == approx(truth.mean(), abs=0.04)
    assert np.abs(test["F_4"] - truth).mean() < 0.09
    found, said = predicted("run", frame[frame["id"].isin(test["id"])], "4")
    assert "cumulative incidence" in said
    assert found[["F_4", "F_4_2", "S_4"]].sum(axis=1).to_numpy() == approx(1)
    assert sorted(found.query(f"visit == {ONSET}")["F_4"]) == approx(sorted(test["F_4"]))


@pytest.mark.slow
def test_it_recovers_curves_that_depend_on_a_slope_which_the_last_visit_hides():
    frame, hazard = sloping_marker(2000)
    results = trained(*followed(frame), "evaluation.landmarks=[2]", "evaluation.times=[1,3]")
    test = results.predictions.query(f"split == 'test' and visit == {ONSET}")
    truth = 1 - np.exp(-3 * hazard[test["id"]].to_numpy())
    network, cox = (np.abs(test[f"landmark_2_{name}_3"] - truth).mean() for name in ("F", "cox_F"))
    assert network < 0.09
    assert cox > 0.15
    assert results.metrics["test"]["mean_auc_difference_ci"][0] > 0.05
    assert test["landmark_2_F_3"].tolist() == approx((1 - test["S_3"]).tolist())
