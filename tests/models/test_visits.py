"""Visits, their outcomes under censoring, and the models that cluster them."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics as reference

from survcli.data.visits.simulated import SimulatedVisits
from survcli.models.phenotypes.model import ScoreTest
from survcli.models.phenotypes.network import Predictive
from survcli.outcomes import Outcome
from survcli.papers.actpc import true_ari
from survcli.stats.classes import Agreement, Ranking
from survcli.stats.horizons import status_at
from survcli.stats.landmarks import status_after
from survcli.training.sequences import Sequences, by_visit
from tests.support import (
    QUICK,
    configured,
    invoked,
    models_needing,
    prepared,
    read_json,
    refused,
    selected,
    shared,
    survcli,
    tied_samples,
    trained,
)
from tests.visits import BRIEF, registry, visits


def on_last_row(frame, rows, value):
    return np.where(rows & ~frame["id"].duplicated(keep="last"), value, None)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(1, 3)), min_size=4, max_size=30))
def test_weighted_metrics_are_scikit_learns_on_repeated_rows(rows):
    clusters, classes, counts = np.array(rows).T
    if len(set(classes)) > 1:
        repeated = np.repeat(classes, counts), np.repeat(clusters, counts)
        found = Agreement(clusters, classes, np.ones(len(rows)))(counts[:, None] * 1.0)
        assert found["nmi"] == approx(reference.normalized_mutual_info_score(*repeated), abs=1e-9)
        assert found["ari"] == approx(reference.adjusted_rand_score(*repeated), abs=1e-9)
        assert found["purity"] == approx(pd.crosstab(*repeated).max().sum() / counts.sum())
        auroc, auprc = Ranking(clusters, classes, 1 - classes, 0 * classes).areas(counts[:, None] * 1.0)
        assert auroc == approx(reference.roc_auc_score(*repeated))
        assert auprc == approx(reference.average_precision_score(*repeated))


def test_weights_undo_censoring_where_dropping_it_would_not():
    rng = np.random.default_rng(0)
    failure, censoring = rng.exponential(1, 40_000), rng.exponential(1, 40_000)
    failed, weight = status_at(Outcome(np.minimum(failure, censoring), failure < censoring), 1)
    assert np.average(failed, weights=weight) == approx(1 - np.exp(-1), abs=0.01)
    assert failed[weight > 0].mean() > 0.74


@pytest.mark.parametrize("calendar", [False, True])
def test_weights_give_each_visit_its_true_risk_up_to_the_close_of_the_study(calendar):
    """Entry is staggered over ten years, and all follow-up closes at once. Time runs from entry, or by the calendar."""
    rng = np.random.default_rng(0)
    entry, failure = rng.uniform(0, 10, 60_000), rng.exponential(5, 60_000)
    censoring = np.minimum(10 - entry, rng.exponential(20, 60_000))
    time = np.minimum(failure, censoring)
    patients, year = np.nonzero(np.arange(10) < time[:, None])
    origin = entry[patients] * calendar
    outcome = Outcome((origin + time[patients]).round(9), (failure < censoring)[patients])
    failed, weight = status_after(origin + year, outcome, patients, 3)
    when = (origin + year).astype(int)
    assert not weight[when >= 7].any()
    risks = np.bincount(when, failed * weight)[:7] / np.bincount(when, weight)[:7]
    assert risks == approx(np.full(7, 1 - np.exp(-3 / 5)), abs=0.02)


@given(tied_samples(strata=False), st.sampled_from([0.5, 1.5, 3.5]))
def test_with_one_visit_each_the_weights_are_those_of_a_table(sample, horizon):
    outcome, count = Outcome(sample[0].time + 1, sample[0].event), len(sample[0])
    failed, weight = status_after(np.zeros(count), outcome, np.arange(count), horizon)
    expected = status_at(outcome, horizon)
    assert np.array_equal(failed, expected[0])
    assert weight == approx(expected[1] * weight.any())


def test_the_encoder_is_torchs_gru_on_each_patient_alone():
    lengths, network, whole = [2, 5, 1, 3], Predictive(3, 4, 0, [2]).double(), torch.nn.GRU(3, 4).double()
    whole.load_state_dict({f"{name}_l0": each for name, each in network.encoder.state_dict().items()})
    sequences = Sequences(
        np.random.default_rng(0).standard_normal((11, 3)), np.zeros((11, 2)), np.repeat(range(4), lengths)
    )
    expected = torch.cat([whole(history)[0] for history in sequences.x.split(lengths)])
    assert torch.allclose(by_visit(network.encode, sequences), expected)


def test_the_sampled_actor_has_the_exact_gradient_on_average_and_l3_is_its_formula():
    torch.manual_seed(0)
    rng, estimator = np.random.default_rng(0), configured("data=sim_visits", "model.clusters=3").model
    x, y = np.tile(rng.standard_normal((4, 2)), (20_000, 1)), np.tile(np.eye(2), (40_000, 1))
    batch = Sequences(x, y, np.arange(len(x))).batches([np.arange(len(x))])[0]
    model = estimator.clusterer(Predictive(2, 4, 0, [2])).double()
    model.centroids.data.normal_(0, 6)
    gradients = []
    for kind in ("exact", "sampled"):
        model.settings = estimator.replace(gradient=kind)
        gradients.append(torch.autograd.grad(list(model.costs(batch))[1], model.selector[-1].bias)[0])
    assert (gradients[0] - gradients[1]).norm() < 0.1 * gradients[0].norm()
    p = model.probabilities().detach().numpy()
    assert model.closeness().item() == approx(
        np.mean([p[i] @ np.log(p[j]) for i in range(3) for j in range(3) if i != j])
    )


def test_a_messy_file_gives_the_same_cohort():
    frame = registry()
    tidy = prepared(*visits(frame))
    start = pd.Timestamp("2015-03-01") + pd.to_timedelta(frame["id"].str[1:].astype(int), "D")
    messy = frame.assign(start=start, **{name: start + pd.to_timedelta(frame[name], "D") for name in ("day", "time")})
    for name in ("start", "day", "time"):
        messy[name] = messy[name].dt.strftime("%d.%m.%Y")
    late = messy[-1:].assign(day="01.01.2030")
    messy = messy.astype({"event": object})
    messy.loc[messy["id"].duplicated(), ["time", "event", "start"]] = None  # given once for each patient
    found = prepared(*visits(pd.concat([messy, late]).sample(frac=1, random_state=0)), "data.start=start")
    assert found.cohort.ids.equals(tidy.cohort.ids)
    assert all(
        np.array_equal(getattr(found.cohort, part), getattr(tidy.cohort, part)) for part in ("visit", "time", "event")
    )
    assert found.cohort.covariates.equals(tidy.cohort.covariates)
    assert np.array_equal(found.roles, tidy.roles)
    assert pd.Series(found.roles).groupby(found.cohort.ids).nunique().max() == 1
    assert any("1 visit at or after" in note for note in found.remarks.notes)


@pytest.mark.parametrize(
    ("change", "arguments", "mentions"),
    [
        (lambda frame: pd.concat([frame, frame[:1]]), (), "two rows for one visit"),
        (lambda frame: frame.assign(time=frame["time"] + frame.index % 2), (), '"time" differs between the visits'),
        (lambda frame: frame.assign(day=frame["day"].mask(frame.index == 3)), (), "is blank in data row 4"),
        (lambda frame: frame.assign(status=frame["event"] * 2), (), '"status" determines the event'),
        (lambda frame: frame.assign(marker=frame["marker"].mask(frame.index % 30 == 0, 999)), (), "marker=999"),
        (lambda frame: frame.assign(event=frame["event"].where(~frame["id"].duplicated(), 0)), (), '"event" differs'),
        (lambda frame: frame.assign(time=frame["time"] / 365), (), "same origin and unit"),
        (lambda frame: frame, ("data.horizon=99999",), "followed beyond"),
        (lambda frame: frame, ("data.horizon=null", "model=actpc"), "data.horizon"),
        (lambda frame: frame, ("model=linear",), "needs one time and event"),
    ],
)
def test_bad_visits_are_refused(change, arguments, mentions):
    assert mentions in refused("train", *visits(change(registry())), *arguments)


def test_the_follow_up_that_remains_is_left_out():
    frame = registry()
    found = prepared(*visits(frame.assign(left=frame["time"] - frame["day"])))
    assert "left" not in found.cohort.covariates
    assert any('"left" follows the time that is left' in alert for alert in found.remarks.alerts)


def test_a_cause_of_death_on_the_last_visit_is_left_out():
    frame = registry()
    found = prepared(*visits(frame.assign(cause=on_last_row(frame, frame["event"] == 1, "heart"))))
    assert list(found.cohort.covariates) == ["marker", "kind"]
    assert '"cause" is filled only for' in found.remarks.alerts[0]


@pytest.mark.parametrize("model", models_needing("visits"))
def test_a_later_visit_never_changes_an_earlier_one(model):
    given = *visits(registry()), f"model={model}", *BRIEF
    fitted, cohort = trained(*given).predictor.model, prepared(*given).cohort
    early = cohort.covariates.groupby(cohort.patient_codes).cumcount().to_numpy() < 2
    changed = cohort.covariates.assign(marker=cohort.covariates["marker"].where(early, 9.0))
    others = cohort[early], replace(cohort, covariates=changed, visit=np.where(early, cohort.visit, cohort.visit + 500))
    whole, cut, altered = (
        by_visit(fitted.clusterer.affinities, fitted.coding.sequences(each)).numpy() for each in (cohort, *others)
    )
    assert cut == approx(whole[early], abs=1e-12)
    assert altered[early] == approx(whole[early], abs=1e-12)
    assert altered[~early] != approx(whole[~early])
    assert (np.diff(fitted.coding.labels.risk(fitted.probabilities)) >= 0).all()


@pytest.mark.slow
@pytest.mark.parametrize("gradient", ["exact", "sampled"])
def test_two_clusters_and_fifty_patients(gradient):
    """Nine patients to stop on can mislead, so the score is the mean of several cohorts."""
    keys = "model.clusters=2", "model.hidden=[8]", "model.restarts=1", f"model.gradient={gradient}"
    keys += ("model.force_clusters=true",)
    found = [trained(*visits(registry(50, seed)), *keys) for seed in range(4)]
    assert [each.metrics["train"]["clusters"] for each in found] == [2] * 4
    assert np.mean([each.metrics["test"]["auroc"] for each in found]) > 0.6
    results = found[0]
    test = results.predictions.query("split == 'test'")
    assert results.tables["transitions"].iloc[:, 1:].sum(axis=None) == len(test) - test["id"].nunique()
    known = test[test["weight"] > 0]
    assert results.metrics["test"]["auroc"] == approx(
        reference.roc_auc_score(known["y_event"], known["risk"], sample_weight=known["weight"])
    )
    assert results.tables["clustering_cost"]["model"].tolist() == [
        "AC-TPC",
        "unclustered network",
        "last-visit regression",
    ]


def test_collapse_is_stated():
    frame = registry().assign(marker=0.0, day=lambda frame: frame.groupby("id").cumcount()).query("day == 0")
    assert "The 4 clusters that were asked for collapsed to" in trained(*visits(frame), *BRIEF).conclusion


def noise(patients=120):
    """No covariate tells anything. The frailest die first, so later visits do have a lower risk."""
    frame = registry(patients)
    return frame.assign(marker=np.random.default_rng(1).standard_normal(len(frame)))


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("train", ("model=actpc",)),
        ("train", ("model=dcn_s2s", "split=kfold", "split.folds=2")),
        ("select-architecture", ("model=km_e2p_y", "select.clusters=[2,3]")),
    ],
)
def test_in_noise_the_model_and_its_whole_report_have_one_cluster(command, keys):
    output = survcli(command, *visits(noise()), *BRIEF[:2], "trainer.max_epochs=3", *QUICK, *keys, "--out", "run")
    assert "does not predict: it finds no phenotypes" in " ".join(output.split())
    metrics = read_json("run/metrics.json")
    assert metrics["test"]["clusters"] == metrics.get("selection", {"clusters": 1})["clusters"] == 1
    assert len(pd.read_csv("run/tables/phenotypes.csv")) == 1
    assert not {"profiles", "transitions", "model_clusters"} & {file.stem for file in Path("run").rglob("*.csv")}
    predicted = pd.read_csv(io.StringIO(invoked("predict", "run", "visits.csv").stdout))
    assert predicted["cluster"].unique().tolist() == [1]
    assert predicted["risk"].unique() == approx([pd.read_csv("run/tables/phenotypes.csv")["observed_risk"][0]], abs=0.2)


def test_clusters_can_be_forced_on_noise():
    results = trained(*visits(noise()), *BRIEF, "model=km_e2p_z", "model.force_clusters=true")
    assert results.metrics["train"]["clusters"] == 4
    assert "transitions" in results.tables


@given(st.integers(1, 4), st.floats(0.1, 10))
def test_the_score_test_counts_patients_however_many_visits_repeat_them(repeats, scale):
    rng = np.random.default_rng(0)
    x, y, patients = rng.standard_normal((40, 2)), np.eye(2)[rng.integers(2, size=40)], np.arange(40).repeat(repeats)
    once = ScoreTest([y], np.arange(40), np.ones((40, 1))).z(x)
    assert ScoreTest([y[patients]], patients, np.ones((40 * repeats, 1))).z(scale * x[patients]) == approx(once)
    assert np.abs(once[0, 1]) <= abs(np.corrcoef(x[:, 0], y[:, 1])[0, 1]) * np.sqrt(40) + 1e-9


def test_labels_of_each_visit_may_be_several_and_sometimes_missing():
    frame = registry(150).dropna().drop(columns=["time", "event"])
    frame = frame.assign(
        ill=1.0 * (frame["marker"] > 0),
        grade=pd.cut(frame["marker"], [-9, -0.5, 0.5, 9], labels=["none", "mild", "bad"]),
    )
    frame.loc[frame.index % 9 == 0, "ill"] = np.nan
    given = visits(frame, "data.target=[ill,grade]", "data.reference=[grade=none]")
    survcli("train", *given, *BRIEF[:2], *QUICK, "--out", "run")
    survcli("evaluate", "run", "--out", "again")
    first, again = (
        pd.read_csv(f"{run}/tables/visit_performance.csv").set_index("metric")["test"] for run in ("run", "again")
    )
    assert first["AUROC"] > 0.85
    assert again.tolist() == approx(first.tolist())
    assert pd.read_csv("run/predictions.csv").groupby("cluster")["p_grade=none"].first().iloc[
        [0, -1]
    ].round().tolist() == [1, 0]


def test_k_is_the_smallest_within_one_error_of_the_best_on_vl():
    results = selected(*visits(registry(150)), *BRIEF, "select.clusters=[2,3,5]")
    table = results.tables["clusters"].query("clusters > 1")
    assert results.conclusion.index("better than chance") < results.conclusion.index("chose K")
    near = table[table["cost_val"] - table["cost_val"].min() <= table["se"]]
    assert results.metrics["selection"]["clusters"] == near["clusters"].min()
    assert results.metrics["val"]["cost"] == approx(table.loc[table["selected"], "cost_val"].item())


def test_the_simulation_has_its_stated_risks():
    source = SimulatedVisits(patients=20_000, seed=0)
    cohort = source.load(None)
    fourth = cohort[cohort.covariates.groupby(cohort.patient_codes).cumcount().to_numpy() == 3]
    failed, weight = status_at(Outcome(fourth.time - fourth.visit, fourth.event), 3)
    truth = source.phenotypes().to_numpy()
    assert np.bincount(truth, failed * weight) / np.bincount(truth) == approx([0.05, 0.35, 0.65, 0.95], abs=0.02)


@pytest.mark.slow
def test_actpc_finds_the_simulations_phenotypes_where_raw_k_means_does_not():
    truth = configured("data=sim_visits").data.phenotypes()
    found, raw = (
        true_ari(trained("data=sim_visits", *keys).predictions.query("split == 'test'"), truth)
        for keys in ((), ("model=dtw_kmeans", *BRIEF))
    )
    assert found > 0.95
    assert abs(raw) < 0.05


@pytest.mark.slow
def test_real_visits_of_the_mayo_clinic():
    keys = (
        f"data.path={shared('pbcseq.csv')}",
        "data.id=id",
        "data.visit=visit_time",
        "data.time=time",
        "data.event=event",
    )
    scores = trained("data=visits", *keys, "data.horizon=1096", "data.drop=[status]").metrics["test"]
    assert scores["auroc"] > 0.85
    assert scores["clusters"] >= 3


def test_reproducing_actpc_runs_every_method_on_the_simulation():
    survcli("reproduce", "actpc", "data.patients=60", *BRIEF[:2], "trainer.max_epochs=2", *QUICK, "--out", "paper")
    table = pd.read_csv("paper/tables/actpc_methods.csv")
    assert len(table) == len(models_needing("visits")) + 2
    assert table["true ARI"][:-2].notna().all()


def test_beside_labels_a_follow_up_removes_no_visit_and_small_phenotypes_are_not_described():
    frame = registry(40).assign(high=lambda frame: frame["marker"] > 0)
    frame["time"] = frame.groupby("id")["day"].transform("max").mask(frame["id"].isin(["p0", "p3"]))
    given = visits(frame, "data.target=high", "data.time=time", "data.event=event", "data.features=[marker,kind]")
    results = trained(*given, *BRIEF, "model=km_e2p_z", "model.clusters=12", "model.force_clusters=true")
    assert len(results.predictions) == len(frame)
    table = results.tables["phenotypes"]
    small = table[table["patients"] < 5]
    assert len(small)
    assert small[["observed_risk", "median_survival"]].isna().all(axis=None)
    assert not {f"phenotype {number}" for number in small["phenotype"]} & set(results.tables.get("profiles", ()))


def test_runs_on_the_same_visits_are_compared_unless_their_horizons_differ():
    given = *visits(registry()), *BRIEF, *QUICK
    survcli("train", "-m", *given, "model=km_e2p_y", "model.clusters=2,3", "--out", "sweep")
    survcli("evaluate", "sweep", "--out", "compared")
    found = pd.read_csv("compared/tables/runs.csv").query("metric == 'AUROC'")["score"]
    assert found.tolist() == approx([read_json(f"sweep/{run}/metrics.json")["test"]["auroc"] for run in "01"])
    registry(seed=1).assign(id=lambda frame: "new " + frame["id"]).to_csv("new.csv", index=False)
    assert "highest AUROC" in survcli("evaluate", "sweep", "--data", "new.csv")
    sooner = visits(registry(), "data.time=time", "data.event=event", "data.horizon=200")
    survcli("train", *sooner, *BRIEF, *QUICK, "model=km_e2p_y", "--out", "sooner")
    assert "different outcomes" in refused("evaluate", "sweep/0", "sooner")


@pytest.mark.parametrize("intervals", [False, True])
def test_a_status_that_runs_from_visit_to_visit_gives_the_same_cohort(intervals):
    frame = registry()
    tidy, following = prepared(*visits(frame)).cohort, frame.groupby("id")["day"].shift(-1)
    frame["event"] *= following.isna()
    found = prepared(*visits(frame.assign(time=following.fillna(frame["time"])) if intervals else frame)).cohort
    assert np.array_equal(found.time, tidy.time)
    assert np.array_equal(found.event, tidy.event)


def test_names_are_no_covariate_however_many_visits_repeat_them_and_another_unit_is_noted():
    frame = registry().assign(surname=lambda frame: "Mc" + frame["id"].replace("p1", "p0"))
    found = prepared(*visits(frame.assign(day=frame["day"] / 30.4))).remarks
    assert "free text" in found.left_out["surname"]
    assert any("has the unit of" in note for note in found.notes)
    assert not any("has the unit of" in note for note in prepared(*visits(frame)).remarks.notes)


def test_the_living_are_predicted_and_a_cohort_with_other_outcomes_is_refused():
    def dated(frame):
        days = {name: pd.Timestamp("2015-03-01") + pd.to_timedelta(frame[name], "D") for name in ("day", "time")}
        return frame.assign(start="2015-03-01", **days)

    new = registry(seed=1).assign(id=lambda frame: "new " + frame["id"])
    survcli("train", *visits(dated(registry())), "data.start=start", *BRIEF, *QUICK, "--out", "run")
    dated(new).assign(time=None, event=0).to_csv("alive.csv", index=False)
    assert survcli("predict", "run", "alive.csv").count("\nnew ") == len(new)
    short = new.assign(time=new["time"].clip(upper=300), event=new["event"] * (new["time"] < 300))
    dated(short.query("day < time")).to_csv("short.csv", index=False)
    assert "too few of these visits" in refused("evaluate", "run", "--data", "short.csv")

    graded = registry().assign(grade=lambda frame: np.where(frame["marker"] > 0, "high", "normal"))
    survcli(
        "train", *visits(graded.drop(columns=["time", "event"]), "data.target=grade"), *BRIEF, *QUICK, "--out", "labels"
    )
    new.assign(grade=np.where(new["marker"] > 0, "high", "none")).to_csv("recoded.csv", index=False)
    assert "Code it as" in refused("evaluate", "labels", "--data", "recoded.csv")
    new.assign(grade=["odd", *np.where(new["marker"][1:] > 0, "high", "normal")]).to_csv("rare.csv", index=False)
    assert "odd (1 row)" in survcli("evaluate", "labels", "--data", "rare.csv")
