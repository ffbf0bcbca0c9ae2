"""Treatment recommendations, on simulated studies whose best arm is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import expit

from survcli.errors import InputError
from survcli.findings import Claim
from survcli.stats.stepwise import StepwiseLogistic
from tests.support import COX, QUICK, SMALL_GRID, clean, read_json, saved, selected, survcli, trained

ARMS = np.array(["drug", "none", "surgery"])


def log_hazards(age, interaction):
    """[patients, arms]. With an interaction, surgery is best for the young and the drug for the old."""
    return 0.5 * age[:, None] + np.column_stack([-interaction * age - 0.3, 0 * age - 0.5, interaction * age - 0.3])


def study(interaction, seed=0, patients=3000, confounded=False):
    rng = np.random.default_rng(seed)
    age, noise = rng.standard_normal((2, patients))
    arm = (rng.gumbel(size=(patients, 3)) + confounded * age[:, None] * [0.8, 0, -0.8]).argmax(1)
    failure = rng.exponential(np.exp(-log_hazards(age, interaction)[np.arange(patients), arm]))
    censoring = rng.uniform(0.5, 6, patients)
    columns = {"time": np.minimum(failure, censoring), "event": 1 * (failure < censoring), "arm": ARMS[arm]}
    return pd.DataFrame(columns | {"age": age, "noise": noise})


def analysed(frame, *arguments):
    return trained(*saved(frame), "data.treatment=arm", "evaluation.resamples=200", *arguments)


def test_with_a_known_best_arm_the_policy_beats_every_single_arm():
    frame = study(interaction=1.0)
    results = analysed(frame)
    best = ARMS[log_hazards(frame["age"].to_numpy(), 1.0).argmin(1)]
    assert (results.predictions["recommended"].to_numpy() == best).mean() > 0.85
    assert (results.tables["policy"]["gain_lower"][1:] > 0).all()
    assert Claim.PERSONALISING_HELPS in results.claims
    assert "cannot show what a treatment causes" in results.conclusion


@pytest.mark.parametrize("seed", range(2))
def test_without_an_interaction_no_gain_is_claimed(seed):
    results = analysed(study(interaction=0.0, seed=seed, patients=1500))
    assert results.metrics["treatment"]["personalising_gains"] is False
    assert Claim.PERSONALISING_HELPS not in results.claims


def test_propensity_weights_recover_each_arms_true_mean_under_confounding():
    errors = []
    for seed in range(2):
        frame = study(interaction=0.0, seed=seed, patients=20_000, confounded=True)
        results = analysed(frame, "model=linear", "evaluation.times=[1,2]", "evaluation.resamples=20")
        hazards = np.exp(log_hazards(frame["age"].to_numpy(), 0.0))
        means = -np.expm1(-2 * hazards) / hazards
        errors.append(list(results.metrics["treatment"]["rmst_by_arm"].values()) - means.mean(0))
    assert np.mean(errors, 0) == approx(0, abs=0.03)
    assert means[frame["arm"] == "drug", 0].mean() < means[:, 0].mean() - 0.1  # what no weights would give
    assert "gains nothing with this model: every patient is recommended none" in results.conclusion
    assert Claim.ONE_ARM_IS_BEST in results.claims


def test_predict_and_evaluate_repeat_the_runs_recommendations():
    frame = study(interaction=1.0, patients=300)
    survcli("train", *saved(frame), "data.treatment=arm", "trainer.max_epochs=20", *QUICK, "--out", "run")
    own = pd.read_csv("run/predictions.csv").query("split == 'test'")
    saved(frame.loc[own.index, ["noise", "age"]], "new.csv")
    survcli("predict", "run", "new.csv", "--out", "risks.csv")
    found = pd.read_csv("risks.csv").set_axis(own.index)
    by_arm = ["recommended", *own.filter(regex="_(drug|none|surgery)$")]
    pd.testing.assert_frame_equal(found[by_arm], own[by_arm], rtol=1e-9)
    assert found["risk"].to_numpy() == approx(found.filter(regex="risk_(drug|none|surgery)").min(axis=1).to_numpy())

    survcli("evaluate", "run", "--out", "again")
    assert read_json("again/metrics.json")["treatment"] == read_json("run/metrics.json")["treatment"]

    other, favourite = study(interaction=1.0, seed=1, patients=300), own["recommended"].mode()[0]
    for name, rows in {"every_arm": other, "two_arms": other[other["arm"] != favourite]}.items():
        saved(rows, "other.csv")
        survcli("evaluate", "run", "--data", "other.csv", "--out", name)
        assert pd.read_csv(f"{name}/tables/balance.csv")["covariate"].tolist() == ["age", "noise"]
    assert read_json("every_arm/metrics.json")["treatment"]["without_overlap"] < 0.05
    assert read_json("two_arms/metrics.json")["treatment"]["without_overlap"] == 1


def test_a_treatment_is_never_imputed_and_needs_two_arms():
    frame = clean().assign(arm=np.resize(["0", "1", "1", ""], 200))
    assert analysed(frame, *COX, "data.features=[age,arm]").metrics["train"]["n"] == 150
    with pytest.raises(InputError, match="from 2 to 20 arms"):
        analysed(clean().assign(arm="A"), *COX)


def test_a_stratum_that_decides_the_treatment_is_weighted_for():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=8000)
    frame = pd.DataFrame({"time": rng.exponential(np.exp(-1.5 * site)), "event": 1, "site": site})
    frame = frame.assign(arm=1 * (rng.random(8000) < 0.2 + 0.6 * site), age=rng.random(8000))
    means = analysed(frame, "model=linear", "data.strata=site").metrics["treatment"]["rmst_by_arm"]
    assert means["0"] == approx(means["1"], abs=0.05)


def useless(chance_of, patients=3000):
    """Return the regression's results for a treatment without effect. A low or high weight is a risk."""
    rng = np.random.default_rng(0)
    weight, age = rng.standard_normal((2, patients))
    time = rng.exponential(np.exp(-0.6 * np.minimum(weight**2, 4) - 0.4 * age))
    frame = pd.DataFrame({"time": time.clip(max=2), "event": 1 * (time < 2), "kg": 70 + 12 * weight, "age": age})
    return analysed(frame.assign(arm=1 * (rng.random(patients) < chance_of(weight))), "model=linear")


def test_a_u_shaped_confounder_is_balanced_although_the_model_misses_it():
    results = useless(lambda weight: expit(0.8 * np.minimum(weight**2, 4) - 0.8))
    assert results.tables["coefficients"].set_index("term")["p"]["arm=1"] < 1e-6
    assert results.claims.isdisjoint({Claim.ONE_ARM_IS_BEST, Claim.ARMS_UNBALANCED})
    assert results.metrics["treatment"]["rmst_by_arm"]["1"] == approx(results.metrics["treatment"]["rmst"], abs=0.08)
    assert results.metrics["treatment"]["log_rank"]["p"] > 0.01
    balance = results.tables["balance"].set_index("covariate").loc["kg"]
    assert balance["before_weighting"] > 0.5 > 0.2 > balance["after_weighting"]


def test_arms_that_do_not_overlap_get_no_verdict_and_no_figures():
    results = useless(lambda weight: np.abs(weight) > 0.7, patients=1500)
    assert "the arms do not overlap" in results.conclusion
    assert results.tables["policy"][["rmst", "gain"]].isna().all(axis=None)
    assert np.isnan(results.metrics["treatment"]["log_rank"]["p"])


def test_a_useless_arm_that_the_sickest_leave_first_does_not_look_better():
    rng = np.random.default_rng(0)
    age, arm = rng.standard_normal(6000), rng.integers(2, size=6000)
    failure, leaving = rng.exponential(np.exp(-0.8 * age)), rng.exponential(np.exp(1 - 1.2 * arm * age)).clip(max=3)
    frame = pd.DataFrame(
        {"time": np.minimum(failure, leaving), "event": 1 * (failure < leaving), "age": age, "arm": arm}
    )
    found = analysed(frame, "model=linear", "split=none", "evaluation.resamples=20").metrics["treatment"]
    assert found["rmst_by_arm"]["1"] == approx(found["rmst_by_arm"]["0"], abs=0.04)
    assert np.isnan(found["log_rank"]["p"])


def test_poor_overlap_qualifies_the_verdict():
    results = useless(lambda weight: np.where(weight > 1, 1, 0.4), patients=1500)
    assert results.metrics["treatment"]["without_overlap"] == approx(0.16, abs=0.05)
    assert "partly an extrapolation" in results.conclusion or "no verdict" in results.conclusion
    assert Claim.ONE_ARM_IS_BEST not in results.claims


@pytest.mark.parametrize(
    "shape", [lambda x: x[:, 1] ** 2 - 1, lambda x: x[:, 1] * x[:, 2], lambda x: 2.0 * (x[:, 2] > 1)]
)
def test_the_propensity_model_finds_bends_products_and_steps(shape):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2000, 20))
    model = StepwiseLogistic.fit(x, 0, 1.0 * (rng.random(2000) < expit(shape(x))), np.ones(2000))
    assert np.abs(expit(model.logit(x)) - expit(shape(x))).mean() < 0.04


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(-2, 2), st.integers(0, 1), st.sampled_from([0, 0.5, 1])), min_size=1, max_size=60)
)
def test_the_propensity_model_is_finite_and_right_on_average_on_any_table(rows):
    *x, y = np.array(rows, float).T
    x = np.column_stack([*x, x[0]])
    fitted = expit(StepwiseLogistic.fit(x, 1, y, np.ones(len(y))).logit(x))
    assert fitted.sum() == approx(y.sum(), abs=1)


def test_choosing_an_architecture_keeps_the_warning_about_causes():
    results = selected(*saved(study(1.0, patients=300)), "data.treatment=arm", *SMALL_GRID)
    assert "cannot show what a treatment causes" in results.conclusion
