"""Treatment recommendations, on simulated studies whose best arm is known."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.errors import InputError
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
    assert "Personalising beats every single arm" in results.conclusion
    assert "cannot show what a treatment causes" in results.conclusion


@pytest.mark.parametrize("seed", range(2))
def test_without_an_interaction_no_gain_is_claimed(seed):
    results = analysed(study(interaction=0.0, seed=seed, patients=1500))
    assert results.metrics["treatment"]["personalising_gains"] is False
    assert "no gain" in results.conclusion or "gains nothing" in results.conclusion


def test_propensity_weights_recover_each_arms_true_mean_under_confounding():
    errors = []
    for seed in range(4):
        frame = study(interaction=0.0, seed=seed, patients=20_000, confounded=True)
        results = analysed(frame, "model=linear", "evaluation.times=[1,2]", "evaluation.resamples=20")
        hazards = np.exp(log_hazards(frame["age"].to_numpy(), 0.0))
        means = -np.expm1(-2 * hazards) / hazards
        errors.append(list(results.metrics["treatment"]["rmst_by_arm"].values()) - means.mean(0))
    assert np.mean(errors, 0) == approx(0, abs=0.03)
    assert means[frame["arm"] == "drug", 0].mean() < means[:, 0].mean() - 0.1  # what no weights would give
    assert "gains nothing with this model: every patient is recommended none" in results.conclusion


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


def test_choosing_an_architecture_keeps_the_warning_about_causes():
    results = selected(*saved(study(1.0, patients=300)), "data.treatment=arm", *SMALL_GRID)
    assert "cannot show what a treatment causes" in results.conclusion
