"""What every model must do with every loss, and the regression's hard cases."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.config.overrides import options
from survcli.store.saved_model import load_model, save_model
from tests.support import (
    CASES,
    COX,
    clean,
    configured,
    estimator_class,
    models_needing,
    prepared,
    saved,
    table,
    trained,
)


@pytest.mark.parametrize("loss", options("loss"))
@pytest.mark.parametrize(
    "model", [name for name in models_needing("survival") if "loss" not in estimator_class(name).ignores]
)
def test_a_model_learns_and_predicts_the_same_after_saving(model, loss):
    arguments = (*table(CASES / "zero_times.csv"), f"model={model}", f"loss={loss}", "trainer.max_epochs=30")
    results = trained(*arguments)
    assert results.metrics["train"]["c_index"] > 0.58
    assert all(np.isfinite(results.metrics["test"][name]) for name in ("cost", "ems", "c_index", "uno_c", "ibs"))

    save_model(Path("model"), results.predictor, configured(*arguments).data.layout)
    predictor, _ = load_model(Path("model"))
    own = (results.predictions["split"] != "val").to_numpy()  # Vl's may be out of fold
    cohort = prepared(*arguments).cohort[own]
    prediction = predictor.model.predict(replace(cohort, covariates=cohort.covariates.iloc[:, ::-1]))
    expected = results.predictions[own]
    rounding = 2e-6 if model == "module" else 1e-12  # a user's module computes in its own single precision
    assert prediction.risk == approx(expected["risk"].to_numpy(), abs=rounding)
    assert prediction.survival(predictor.times) == approx(expected.filter(like="S_").to_numpy(), abs=rounding)


def coefficients(frame, *arguments):
    return trained(*saved(frame), *COX, *arguments).tables["coefficients"].set_index("term")


def test_hazard_ratios_are_in_the_users_units():
    years, decades = coefficients(clean()), coefficients(clean().assign(age=lambda frame: frame["age"] / 10))
    assert decades.loc["age", "hr"] == approx(years.loc["age", "hr"] ** 10)
    assert years.loc["stage=III", "note"] == "against I"


@pytest.mark.parametrize("loss", ["cox", "exponential", "weibull"])
def test_a_group_without_events_is_not_estimable_and_the_rest_is(loss):
    frame = pd.read_csv(CASES / "separation.csv")
    found = coefficients(frame, f"loss={loss}")
    assert found.loc["cured", ["coef", "se", "hr"]].isna().all()
    assert "not estimable" in found.loc["cured", "note"]
    without = coefficients(frame[frame["cured"] == 0], f"loss={loss}")
    assert found["coef"].drop("cured").to_dict() == approx(without["coef"].to_dict(), rel=1e-5)


def test_a_sum_of_other_terms_is_not_estimable_and_changes_nothing():
    found = coefficients(clean().assign(total=lambda frame: frame["age"] + frame["marker"]))
    assert "determined by other terms" in found.loc["total", "note"]
    assert found["coef"].drop("total").to_dict() == approx(coefficients(clean())["coef"].to_dict())


def test_more_terms_than_events_get_a_ridge_that_finds_the_signal():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal(200)
    frame = pd.DataFrame(rng.standard_normal((200, 400)) + factor[:, None] * (np.arange(400) < 40)).add_prefix("g")
    frame = frame.assign(time=rng.exponential(np.exp(-factor)), event=1 * (rng.random(200) < 0.8))
    results = trained(*saved(frame), "model=linear", "loss=cox")
    assert results.metrics["test"]["c_index"] > 0.65
    assert results.tables["coefficients"]["se"].isna().all()
    assert any("ridge" in note for note in results.notes)


def test_a_tiny_ridge_is_the_plain_regression():
    plain, ridge = coefficients(clean()), coefficients(clean(), "model.penalty=1e-8")
    assert ridge["coef"].to_dict() == approx(plain["coef"].to_dict(), rel=1e-3)


def test_an_unseen_stratum_gets_the_pooled_baseline():
    results = trained(*table(CASES / "unseen_category.csv"), *COX, "split=column", "data.strata=stage")
    assert results.predictions.filter(like="S_").notna().all(axis=None)
    assert any("IV" in note and "pooled" in note for note in results.notes)


@pytest.mark.parametrize("loss", options("loss"))
def test_a_coefficient_is_a_log_hazard_ratio_whatever_the_loss(loss):
    rng = np.random.default_rng(0)
    dose, noise = rng.normal(0, 10, (2, 6000))
    failure, censoring = rng.exponential(np.exp(-0.07 * dose)), rng.uniform(0, 4, 6000)
    frame = pd.DataFrame({"time": np.minimum(failure, censoring), "event": failure < censoring})
    found = coefficients(frame.assign(dose=dose, noise=noise), f"loss={loss}")
    assert found["coef"].tolist() == approx([0.07, 0], abs=0.005)
