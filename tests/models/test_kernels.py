"""The kernel networks, against other libraries and closed forms."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from pytest import approx
from scipy.special import expit
from sklearn import metrics as reference
from sklearn.neighbors import KernelDensity
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.nonparametric.kernel_regression import KernelReg

from survcli.analyses.rivals import against_baselines
from survcli.cohort import Cohort
from survcli.findings import Claim
from survcli.models.kernels import smoothing
from survcli.outcomes import Unknown
from survcli.stats.curves import KaplanMeier
from tests.support import QUICK, clean, configured, prepared, refused, saved, selected, survcli, tied_samples, trained


def fitted(cohort, *arguments):
    config = configured(*arguments)
    return config.model.fit(cohort, None, config.recipe)


def toy(name, *arguments):
    cohort = prepared(f"data={name}", "split=none").cohort
    return cohort, fitted(cohort, f"data={name}", *arguments)


def with_target(frame, target="y"):
    frame.to_csv("cohort.csv", index=False)
    return "data=table", "data.path=cohort.csv", f"data.target={target}"


@pytest.mark.parametrize(
    ("name", "metric", "expected"),
    [
        ("breast_cancer", "accuracy", 550 / 569),
        ("wine", "accuracy", 0.9607),
        ("iris", "accuracy", 0.8933),
        ("diabetes", "r2", 0.4481),
    ],
)
def test_leave_one_out_at_a_sigma_of_one(name, metric, expected):
    assert toy(name, "model.sigma=1")[1].metrics["leave_one_out"][metric] == approx(expected, abs=5e-5)


@pytest.mark.parametrize("scaling", ["sd", "range"])
def test_grnn_is_statsmodels_local_constant_regression(scaling):
    cohort, model = toy("diabetes", "model.sigma=0.7", f"model.scaling={scaling}")
    x = cohort.covariates.to_numpy()
    widths = 0.7 * (x.std(0) if scaling == "sd" else np.ptp(x, axis=0))
    expected = KernelReg(cohort.targets["target"], x, "c" * 10, "lc", widths).fit(x[:20] * 1.01)[0]
    new = Cohort(cohort.ids[:20], cohort.covariates[:20] * 1.01, Unknown.in_order(20))
    assert model.estimates(model.encode(new))[:, 0] == approx(expected, abs=1e-6)


@pytest.mark.parametrize("priors", [None, [0.7, 0.2, 0.1]])
def test_pnn_is_bayes_rule_on_scikit_learns_densities(priors):
    cohort, model = toy("wine", "model.sigma=1.5", f"model.priors={priors or []}")
    x, codes = model.encode(cohort), cohort.targets["target"].cat.codes.to_numpy()
    densities = np.exp(
        [KernelDensity(bandwidth=1.5).fit(x[codes == code]).score_samples(x + 0.3) for code in range(3)]
    ).T
    joint = densities * (priors or np.bincount(codes))
    assert model.estimates(x + 0.3) == approx(joint / joint.sum(1, keepdims=True), abs=1e-6)


def test_a_costly_miss_moves_the_threshold_as_the_loss_matrix_says():
    results = trained("data=breast_cancer", "model.losses=[[0,1],[9,0]]")
    rows = results.predictions
    assert ((rows["predicted"] == "malignant") == (rows["p_malignant"] > 0.1)).all()
    test, scores = rows.query("split == 'test'"), results.metrics["test"]
    assert scores["accuracy"] == approx(reference.accuracy_score(test["target"], test["predicted"]))
    assert scores["log_loss"] == approx(reference.log_loss(test["target"], test["p_malignant"]))
    assert scores["auroc"] == approx(reference.roc_auc_score(test["target"], test["p_malignant"]))
    assert (
        results.tables["confusion"].iloc[:, 1:] == reference.confusion_matrix(test["target"], test["predicted"])
    ).all(axis=None)
    assert "benign and malignant" in refused("train", "data=breast_cancer", "model.losses=[[0,1]]")


@given(tied_samples(strata=False))
def test_beran_with_a_very_wide_kernel_is_kaplan_meier(sample):
    outcome, _ = sample
    if outcome.event.any() and outcome.time.max() > 0:
        ids = pd.RangeIndex(len(outcome)).astype(str)
        cohort = Cohort(ids, pd.DataFrame({"x": np.arange(len(ids)) * 1.0}), outcome)
        times, found = np.unique(outcome.time), fitted(cohort, "model=beran", "model.sigma=1e9").predict(cohort)
        assert found.survival(times) == approx(
            np.tile(KaplanMeier(outcome).at(times).survival, (len(ids), 1)), abs=1e-9
        )


def test_beran_is_the_weighted_kaplan_meier_and_its_validation_rows_are_left_out():
    cohort = prepared().cohort
    config = configured("model=beran", "model.sigma=2")
    model = config.model.fit(cohort[np.arange(499)], cohort[np.array([499])], config.recipe)
    x = model.encode(cohort)
    weights = np.exp(-np.square((x[:499] - x[499]) / 2).sum(1) / 2)
    expected = SurvfuncRight(cohort.time[:499], cohort.event[:499], freq_weights=weights)
    assert model.out_of_fold.survival(expected.surv_times)[0] == approx(expected.surv_prob, abs=1e-9)


@pytest.mark.parametrize("distance", [1e3, 1e9, 1e300])
def test_a_far_point_gets_its_nearest_neighbours_answer_and_is_marked(distance):
    frame = pd.DataFrame({"id": [f"p{n}" for n in range(30)], "x": np.arange(30.0), "y": 5 + np.sin(np.arange(30))})
    survcli(
        "train",
        *with_target(frame),
        "data.id=id",
        "data.features=[x]",
        "model=grnn",
        "split=none",
        *QUICK,
        "--out",
        "run",
    )
    pd.DataFrame({"x": [distance, -distance, 10.2]}).to_csv("new.csv", index=False)
    assert "2 of 3 rows" in survcli(
        "predict", "run", "new.csv", "data.trust=[x]", "--neighbours", "2", "--out", "found.csv"
    )
    found = pd.read_csv("found.csv")
    assert found["predicted"][:2].tolist() == approx(frame["y"][[29, 0]].tolist())
    assert found["far"].tolist() == [1, 1, 0]
    assert found[["neighbour_1", "neighbour_2"]].to_numpy().tolist() == [["p29", "p28"], ["p0", "p1"], ["p10", "p11"]]


@pytest.mark.parametrize("named", [True, False])
def test_repeated_patients_do_not_drive_sigma_to_zero(named):
    rng = np.random.default_rng(0)
    once = pd.DataFrame(rng.standard_normal((150, 2)), columns=["a", "b"]).assign(
        y=lambda f: f["a"] + rng.standard_normal(150)
    )
    twice = pd.concat([once, once + 1e-4 * named]).assign(**{"who": np.tile(np.arange(150), 2)} if named else {})
    first, second = (
        trained(*with_target(frame), "model=grnn", "split=none", *keys).metrics["leave_one_out"]
        for frame, keys in ((once, ()), (twice, ["data.id=who"] * named))
    )
    assert second == approx(first, rel=1e-3)


def test_copies_are_left_out_together_even_if_a_few_differ_in_outcome():
    rng = np.random.default_rng(0)
    once = pd.DataFrame(rng.standard_normal((150, 3)), columns=["a", "b", "y"])
    frame = pd.concat([once, once, once[:3].assign(y=0.0)])
    assert trained(*with_target(frame), "model=grnn", "split=none").metrics["leave_one_out"]["r2"] < 0.1


def test_blocks_change_nothing(monkeypatch):
    whole = toy("iris", "model.per_variable=true")[1].tables
    monkeypatch.setitem(smoothing.WEIGHTS_PER_BLOCK, "cpu", 1)
    for name, table in toy("iris", "model.per_variable=true")[1].tables.items():
        pd.testing.assert_frame_equal(table, whole[name], rtol=1e-4)


@pytest.mark.parametrize("model", ["grnn", "pnn", "beran"])
def test_a_width_of_its_own_widens_for_noise(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((400, 4)), columns=["signal", "a", "b", "c"])
    y = np.sin(2 * frame["signal"]) + 0.3 * rng.standard_normal(400)
    given = (
        saved(frame.assign(time=np.exp(y), event=1))
        if model == "beran"
        else with_target(frame.assign(y=y if model == "grnn" else y > 0))
    )
    widths = trained(*given, f"model={model}", "model.per_variable=true", "split=none").tables["widths"]["sigma"]
    assert 2 * widths[0] < widths[1:].min()


def test_the_choice_is_the_curves_lowest_point_and_numbers_are_scored_as_scikit_learn_does():
    results = selected("data=diabetes")
    curve, test = results.figures["smoothing"], results.predictions.query("split == 'test'")
    assert results.metrics["selection"]["sigma"] == curve["sigma"][curve["mse"].idxmin()]
    assert results.metrics["test"]["r2"] == approx(reference.r2_score(test["target"], test["predicted"]))
    assert results.metrics["test"]["rmse"] == approx(
        reference.root_mean_squared_error(test["target"], test["predicted"])
    )
    assert results.tables["rivals"]["model"][1] == "linear regression"


def test_classes_are_read_however_they_are_spelled_and_wrong_targets_are_refused():
    frame = clean().drop(columns=["time", "event"])
    tidy = trained(*with_target(frame, "stage"), "model=pnn").metrics["test"]
    messy = frame.assign(
        stage=[label.lower() + " " if row % 7 == 0 else label for row, label in enumerate(frame["stage"])]
    )
    assert trained(*with_target(messy, "STAGE"), "model=pnn").metrics["test"]["log_loss"] == approx(tidy["log_loss"])
    assert "model=pnn" in refused("train", *with_target(frame, "stage"), "model=grnn")
    assert "model=grnn" in refused("train", *with_target(frame, "marker"), "model=pnn")
    assert "model=pnn" in refused("train", *with_target(frame, "stage"))
    assert "data.target" in refused("train", "model=pnn")
    leaky = frame.assign(code=frame["stage"].map({"I": 3, "II": 1, "III": 2}))
    assert '"code" restates "stage"' in refused("train", *with_target(leaky, "stage"), "model=pnn")


def test_reproducing_pnn():
    survcli("reproduce", "pnn", *QUICK, "--out", "paper")
    table = pd.read_csv("paper/tables/pnn_table.csv").set_index("method")
    assert table.loc["sigma chosen inside"].tolist() == approx([0.964, 0.964, 0.947, 0.440], abs=0.025)
    assert table.loc["linear model"].tolist() == approx([0.979, 0.981, 0.960, 0.490], abs=0.025)


def test_runs_of_classes_or_numbers_are_compared_on_the_same_patients():
    survcli("train", "-m", "data=diabetes", "model.sigma=0.01,1.2", "split=kfold", *QUICK, "--out", "numbers")
    output = " ".join(survcli("evaluate", "numbers", "--out", "compared").split())
    assert re.search("numbers/1 [^.]*has the highest R²", output)
    found = pd.read_csv("compared/tables/runs.csv").set_index(["metric", "run"])
    rows = [pd.read_csv(f"numbers/{run}/predictions.csv") for run in "01"]
    narrow, wide = (reference.r2_score(each["target"], each["predicted"]) for each in rows)
    assert found.loc[("R²", "numbers/0"), ["score", "difference"]].tolist() == approx([narrow, narrow - wide])

    survcli("train", "-m", "data=iris", "model.sigma=0.3,100", *QUICK, "--out", "classes")
    assert "It beats classes/1" in " ".join(survcli("evaluate", "classes").split())
    bounds = pd.read_csv(next(Path("outputs").glob("*/tables/runs.csv"))).query("metric == 'accuracy'")
    assert bounds["score_upper"].max() <= 1
    assert "different kinds" in refused("evaluate", "classes/0", "numbers/0")


def rare_class(effect, rows=1200):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, 2)), columns=["a", "b"])
    return with_target(frame.assign(y=np.where(rng.random(rows) < expit(effect * frame["a"] - 2.8), "ill", "well")))


def test_an_accuracy_that_the_commonest_class_would_have_is_no_success():
    results = trained(*rare_class(effect=0), "model=pnn")
    assert results.metrics["test"]["accuracy"] == results.metrics["single_decision"]["accuracy"] > 0.9
    assert not results.claims
    assert "is not clearly better than chance" in results.conclusion.split(":")[0]
    assert 'It decides "well" for every row, so its accuracy' in results.conclusion
    assert "+0.000 to +0.000" not in results.conclusion
    assert "It finds none of the" in results.conclusion


def test_with_a_loss_matrix_the_decisions_are_judged_by_their_loss():
    results = trained(*rare_class(effect=2), "model=pnn", "model.losses=[[0,9],[1,0]]", "evaluation.resamples=200")
    test, single = results.predictions.query("split == 'test'"), results.metrics["single_decision"]
    is_ill = test["target"] == "ill"
    assert single["decision_loss"] == approx(min(9 * is_ill.mean(), 1 - is_ill.mean()))
    assert single["difference"] == approx(results.metrics["test"]["decision_loss"] - single["decision_loss"])
    assert {Claim.PREDICTS, Claim.BEATS_BASELINE} <= results.claims
    rivals = results.tables["rivals"]
    assert rivals["difference"][1] == approx(rivals["decision_loss"][0] - rivals["decision_loss"][1])


@pytest.mark.parametrize(
    ("difference", "claim"), [(-0.1, Claim.BEATS_BASELINE), (-0.002, None), (0.1, Claim.WORSE_THAN_BASELINE)]
)
def test_a_lower_loss_beats_a_baseline_if_it_is_lower_by_enough(difference, claim):
    bounds = {"difference_lower": difference - 0.001, "difference_upper": difference + 0.001}
    table = pd.DataFrame({"model": ["it", "other"], "loss": 0.5, "difference": difference, **bounds})
    assert [
        each.code
        for each in against_baselines(
            table.rename(columns={"loss": "decision_loss"}), "decision_loss", "loss", predicts=True
        )
    ] == [claim]
