"""Regressions under competing risks, delayed entry and weights: against R (r/fits.R), and their invariances."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.cohort import Cohort
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.censored_ce import CensoredCe
from survcli.losses.competing import learn_loss
from survcli.losses.concordance import ConcordanceBound
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.fine_gray import FineGray
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.mixture import Mixture
from survcli.losses.prediction import prediction_of
from survcli.losses.time_varying import TimeVarying
from survcli.losses.weibull import Weibull
from survcli.models.base import Recipe
from survcli.models.linear import Linear
from survcli.outcomes import Feature, Outcome, Unknown
from tests.support import ROOT, read_json

R = read_json(ROOT / "tests/r/fits.json")
ROWS = pd.read_csv(ROOT / "tests/r/fits.csv")
TIMES = np.array(R["times"], float)
LOSSES = {
    "cox": Cox(ties="efron"),
    "breslow": Cox(ties="breslow"),
    "time_varying": TimeVarying(intervals=4),
    "concordance": ConcordanceBound(),
    "fine_gray": FineGray(),
    "exponential": Exponential(),
    "weibull": Weibull(),
    "mixture": Mixture(components=2),
    "logistic_hazard": LogisticHazard(bins=3),
    "censored_ce": CensoredCe(bins=3),
}
WITH_ENTRY = [name for name, loss in LOSSES.items() if Feature.ENTRY in loss.supports]


def close(expected):
    return approx(np.array(expected), rel=1e-6, abs=1e-9)


def cohort(*parts):
    """The simulated cohort, with those of `entry`, `weight`, `competing`, `strata` and `patient` that are named."""
    frame = ROWS.assign(event=ROWS["status"] == 1, competing=ROWS["status"].astype(str).where(ROWS["status"] > 1))
    outcome = Outcome.from_frame(frame.filter(["time", "event", *parts]))
    ids, covariates = pd.Index(frame["patient"] if "patient" in parts else frame.index), frame[["age", "marker"]] * 1.0
    if "strata" in parts:
        return Cohort(ids, covariates.assign(centre=pd.Categorical(frame["centre"])), outcome, strata="centre")
    return Cohort(ids, covariates, outcome)


def regression(patients, loss):
    return Linear().fit(patients, None, Recipe(loss, None, None, 0))


def as_new(patients, count):
    return replace(patients[np.arange(count)], observed=Unknown.in_order(count))


def random_outputs(loss, patients, seed=0):
    return np.random.default_rng(seed).normal(0, 0.5, (patients, loss.outputs + loss.shared_outputs))


def cost(loss, outputs, outcome):
    return loss.bind(outcome)(torch.tensor(outputs)[None]).item()


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("fit", ["entry", "entry_strata", "recurrent", "weight", "entry_weight"])
def test_cox_with_entry_and_weights_is_coxph(fit, ties):
    patients, expected = cohort(*fit.replace("recurrent", "entry_patient").split("_")), R[ties][fit]
    model = regression(patients, Cox(ties=ties))
    assert model.tables["coefficients"]["coef"].to_numpy() == close(expected["coef"])
    assert model.tables["coefficients"]["se"].to_numpy() == close(expected["se"])
    assert model.predict(patients).costs(patients.outcome).sum() == close(-expected["loglik"])
    assert model.predict(as_new(patients, 1)).survival(TIMES)[0] == close(expected["survival"])


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_each_cause_has_its_own_cox_regression(ties):
    patients, expected = cohort("competing"), pd.DataFrame(R[ties]["causes"])
    model = regression(patients, Cox(ties=ties))
    table = pd.concat([model.tables["coefficients"], model.tables["coefficients_competing"]])
    assert table["cause"].dropna().tolist() == ["2", "2", "3", "3"]
    assert table["coef"].to_numpy() == close(expected["coef"].sum())
    assert table["se"].to_numpy() == close(expected["se"].sum())
    assert model.predict(patients).costs(patients.outcome).sum() == close(-expected["loglik"].sum())


@pytest.mark.parametrize("strata", [(), ("strata",)])
def test_cumulative_incidences_are_those_of_risk_regression(strata):
    patients = cohort("competing", *strata)
    found = regression(patients, Cox(ties="breslow")).predict(as_new(patients, 5)).incidence(TIMES)
    assert found == close(R["_".join(["incidence", *strata])])


def test_fine_gray_is_crr():
    patients, expected = cohort("competing"), pd.DataFrame(R["fine_gray"])
    model = regression(patients, FineGray())
    table = pd.concat([model.tables["coefficients"], model.tables["coefficients_competing"]])
    assert table["coef"].to_numpy() == close(expected["coef"].sum())
    assert table["se"].to_numpy() == close(expected["se"].sum())
    assert model.predict(patients).costs(patients.outcome).sum() == close(-expected["loglik"].sum())
    assert model.predict(as_new(patients, 5)).incidence(TIMES)[0] == close(expected["incidence"][0])


def test_parametric_regressions_with_entry_and_weights():
    found = regression(cohort("entry", "weight"), Exponential()).tables["coefficients"]
    assert found["coef"].to_numpy() == close(R["exponential_entry_weight"])
    patients = cohort("weight")
    model = regression(patients, Weibull())
    assert model.tables["coefficients"]["coef"].to_numpy() == close(R["weibull_weight"]["coef"])
    assert model.predict(patients).costs(patients.outcome).sum() == close(-R["weibull_weight"]["loglik"])


def test_the_scale_of_the_weights_changes_no_coefficient_or_error():
    patients = cohort("weight", "competing")
    first, *others = (
        regression(replace(patients, observed=replace(patients.outcome, weight=patients.outcome.weight * scale)), loss)
        for scale, loss in ((1, Weibull()), (1e-7, Weibull()), (1e7, Weibull()))
    )
    for other in others:
        assert other.tables["coefficients"][["coef", "se"]].to_numpy() == close(
            first.tables["coefficients"][["coef", "se"]]
        )


@pytest.mark.parametrize("name", WITH_ENTRY)
@pytest.mark.parametrize("parts", [("strata",), ("competing", "weight")])
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_cutting_follow_up_into_intervals_changes_no_cost(name, parts, seed):
    outcome, rng = cohort(*parts).outcome, np.random.default_rng(seed)
    loss = learn_loss(LOSSES[name], outcome)
    cut = np.floor(4 * outcome.time * rng.random(len(outcome))) / 4  # many cuts fall on other rows' events
    split = np.flatnonzero(cut > 0)
    earlier = replace(outcome, time=cut, entry=0 * cut, event=np.zeros(len(cut), bool))[split]
    if earlier.competing is not None:
        earlier.competing[:] = np.nan
    outputs, pieces = random_outputs(loss, len(outcome), seed), replace(outcome, entry=cut).joined(earlier)
    assert cost(loss, np.vstack([outputs, outputs[split]]), pieces) == approx(cost(loss, outputs, outcome))


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "cox"])
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_a_weight_of_two_is_a_repeated_row(name, seed):
    outcome = cohort("competing", "strata", *["entry"] * (name in WITH_ENTRY and seed % 2)).outcome
    loss, counts = learn_loss(LOSSES[name], outcome), np.random.default_rng(seed).integers(1, 3, len(outcome))
    outputs, rows = random_outputs(loss, len(outcome), seed), np.repeat(np.arange(len(outcome)), counts)
    weighted = replace(outcome, weight=1.0 * counts)
    shares = prediction_of(loss, outputs, None).costs(weighted)
    assert shares == approx(np.bincount(rows, prediction_of(loss, outputs[rows], None).costs(outcome[rows])))
    assert shares.sum() == approx(cost(loss, outputs[rows], outcome[rows]))


@pytest.mark.parametrize("name", LOSSES)
@settings(max_examples=12)
@given(parts=st.sets(st.sampled_from(["competing", "weight", "strata", "entry"])), seed=st.integers(0, 1000))
def test_a_batch_cut_on_the_device_has_the_cost_and_gradient_of_those_rows(name, parts, seed):
    outcome, rng = cohort(*(parts if name in WITH_ENTRY else parts - {"entry"})).outcome, np.random.default_rng(seed)
    if seed % 2:  # no ties
        outcome = replace(outcome, time=outcome.time + rng.random(len(outcome)))
    loss, masks = learn_loss(LOSSES[name], outcome), rng.random((2, len(outcome))) < 0.7
    rows = rng.permutation(len(outcome))[: rng.integers(2, len(outcome))]
    outputs = torch.tensor(np.array([random_outputs(loss, len(rows), seed + member) for member in (0, 1)]))
    expected = loss.bind(outcome[rows], masks[:, rows])(outputs.requires_grad_())
    (gradient,) = torch.autograd.grad(expected.sum(), outputs)
    for objective in (loss.bind(outcome, masks).batch(torch.tensor(rows)), loss.bind(outcome[rows], masks[:, rows])):
        torch.testing.assert_close(objective(outputs), expected)
        torch.testing.assert_close(objective.gradient(outputs.detach()), gradient)


def test_many_strata_of_very_different_risk_cost_the_sum_of_each_alone():
    outcome, loss = cohort("entry", "weight").outcome, LOSSES["cox"]
    sets = np.random.default_rng(0).integers(50, size=len(outcome))
    outputs = random_outputs(loss, len(outcome)) - 2 * sets[:, None]
    alone = sum(cost(loss, outputs[sets == each], outcome[sets == each]) for each in range(50))
    assert cost(loss, outputs, replace(outcome, strata=pd.Categorical(sets))) == approx(alone)


@pytest.mark.parametrize("name", LOSSES)
def test_a_row_mask_is_the_same_as_taking_those_rows(name):
    outcome = cohort("competing", "weight", "strata", *["entry"] * (name in WITH_ENTRY)).outcome
    loss, masks = learn_loss(LOSSES[name], outcome), np.random.default_rng(0).random((2, len(outcome))) < 0.6
    outputs = random_outputs(loss, len(outcome))
    together = loss.bind(outcome, masks)(torch.tensor(outputs).expand(2, -1, -1))
    assert together.tolist() == approx([cost(loss, outputs[mask], outcome[mask]) for mask in masks])


@pytest.mark.parametrize("name", LOSSES)
def test_incidences_rise_and_sum_to_one_with_survival_and_survive_saving(name):
    outcome = cohort("competing", "strata").outcome
    loss = learn_loss(LOSSES[name], outcome)
    outputs, times = 3 * random_outputs(loss, len(outcome)), np.linspace(0, outcome.time.max(), 30)
    loss = loss.calibrate(outputs, outcome)
    prediction = prediction_of(Loss.restore(loss.dump()), outputs, outcome.strata)
    incidence = prediction.incidence(times)
    assert np.array_equal(incidence, loss.incidence(outputs, times, outcome.strata, None))
    assert (np.diff(incidence) > -1e-12).all()
    assert incidence[..., 0] == approx(0)
    assert incidence.sum(0) + prediction.survival(times) == approx(1)
    median = prediction.median()
    assert (np.isnan(median) == (incidence.sum(0)[:, -1] < 0.5)).all()
    assert (incidence.sum(0)[times > median[:, None] * 1.001] >= 0.5).all()
    assert (incidence.sum(0)[times < median[:, None] * 0.999] <= 0.5).all()


def test_constant_hazards_give_their_closed_form_from_each_entry():
    outcome = cohort("competing", "entry").outcome
    loss, entry = learn_loss(Exponential(), outcome), np.array([0, 3.0])
    rates = np.array([each.rate_ for each in loss.losses])[:, None, None]
    prediction = prediction_of(loss, np.zeros((2, 3)), None, entry)
    elapsed = (TIMES - entry[:, None]).clip(0)
    assert prediction.incidence(TIMES) == approx(rates / rates.sum() * -np.expm1(-rates.sum() * elapsed))
    assert prediction.median() == approx(entry + np.log(2) / rates.sum(), rel=1e-4)


@pytest.mark.parametrize("name", ["breslow", "exponential", "weibull"])
def test_the_training_rows_expect_as_many_events_as_they_have(name):
    patients = cohort("entry", "weight", "competing")
    expected = regression(patients, LOSSES[name]).predict(patients).expected_events(patients.outcome)
    assert patients.outcome.weight @ expected == approx(patients.outcome.weight @ patients.event)


@pytest.mark.parametrize("name", LOSSES)
def test_a_competing_cause_that_never_happens_changes_nothing(name):
    outcome = cohort().outcome
    never = replace(outcome, competing=pd.Categorical([None] * len(outcome), ["2"]))
    assert learn_loss(LOSSES[name], never).dump() == LOSSES[name].learn(outcome).dump()


def test_a_rare_competing_cause_gets_no_covariates():
    patients = cohort("competing")
    model = regression(
        patients[(ROWS["status"] != 3).to_numpy() | (ROWS["status"].eq(3).cumsum() <= 2)], Cox(ties="efron")
    )
    assert model.tables["coefficients_competing"]["coef"].isna().tolist() == [False, False, True, True]
    assert model.coef[-2:] == approx(0)
    assert 'cause "3" has too few events' in model.remarks.notes[0]


@pytest.mark.parametrize("name", ["fine_gray", "censored_ce"])
def test_a_loss_without_delayed_entry_refuses_it_by_name(name):
    with pytest.raises(InputError, match=r"does not support delayed entry .*data\.entry"):
        regression(cohort("entry"), LOSSES[name])
