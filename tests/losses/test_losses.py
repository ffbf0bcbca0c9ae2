"""What every loss must do, and each one's closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import integrate, special, stats

from survcli.config.overrides import options
from survcli.losses.binned import Bins
from survcli.losses.censored_ce import CensoredCe
from survcli.losses.concordance import ConcordanceBound
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.losses.mixture import Mixture
from survcli.losses.prediction import LossPrediction
from survcli.losses.weibull import Weibull
from survcli.outcomes import Outcome
from tests.support import configured, tied_samples

RNG = np.random.default_rng(0)
TRAINING = Outcome(RNG.exponential(3, 80).round(1), RNG.random(80) < 0.7)


@pytest.fixture(scope="module", params=options("loss"))
def loss(request):
    given = configured(f"loss={request.param}").loss
    learned = (given if request.param == "time_varying" else given.for_regression()).learn(TRAINING)
    return learned.calibrate(random_outputs(learned, 1, len(TRAINING))[0].numpy(), TRAINING)


def random_outputs(loss, members, patients, seed=0):
    shape = (members, patients, loss.outputs + loss.shared_outputs)
    return torch.tensor(np.random.default_rng(seed).normal(0, 0.5, shape))


@given(sample=tied_samples(), seed=st.integers(0, 100))
def test_cost_and_gradient_are_finite_with_ties_zero_times_and_no_events(loss, sample, seed):
    outcome, _ = sample
    outputs = random_outputs(loss, 2, len(outcome), seed).requires_grad_()
    objective = loss.bind(outcome)
    cost = objective(outputs)
    assert cost.shape == (2,)
    assert cost.isfinite().all()
    assert torch.autograd.grad(cost.sum(), outputs)[0].isfinite().all()
    assert torch.allclose(objective.per_patient(outputs).sum(1), cost)


@given(sample=tied_samples(), seed=st.integers(0, 100))
def test_a_row_mask_or_an_order_is_the_same_as_taking_those_rows(loss, sample, seed):
    outcome, _ = sample
    rng = np.random.default_rng(seed)
    outputs, masks = random_outputs(loss, 3, len(outcome), seed), rng.random((3, len(outcome))) < 0.7
    masks[:, 0] = True
    together = loss.bind(outcome, masks)(outputs)
    for member, mask in enumerate(masks):
        rows = rng.permutation(np.flatnonzero(mask))
        assert loss.bind(outcome[rows])(outputs[[member]][:, rows]).item() == approx(together[member].item())


def test_survival_falls_from_one_and_passes_a_half_at_the_median(loss):
    prediction = LossPrediction(loss, random_outputs(loss, 1, 30)[0].numpy(), None)
    curves = prediction.survival(np.linspace(0, TRAINING.time.max(), 50))
    assert (np.diff(curves) <= 1e-12).all()
    assert ((curves >= 0) & (curves <= 1 + 1e-12)).all()
    median = prediction.median()
    reached = np.flatnonzero(median > 0)
    assert len(reached) > 10
    assert (np.diag(prediction.survival(median[reached] * 1.0001)[reached]) <= 0.5).all()
    assert (np.diag(prediction.survival(median[reached] * 0.9999)[reached]) > 0.5).all()


def test_residual_life_is_the_area_under_the_curve(loss):
    outputs = random_outputs(loss, 1, 3)[0].numpy()
    outputs[:, loss.outputs :] = 0.3
    times = np.array([-1, 0.75, 2.25])
    for row, found in enumerate(loss.residual_life(outputs, times, None)):
        grid = np.linspace(max(times[row], 0), min(loss.horizon, 400), 200_001)
        curve = loss.survival(outputs[[row]], grid[None], None)[0]
        assert found == approx(integrate.trapezoid(curve, grid) / (curve[0] if row else 1), rel=5e-3)


def test_a_loss_survives_saving(loss):
    assert type(loss).restore(loss.dump()).dump() == loss.dump()


def test_exponential_cost_shifts_by_events_times_log_k():
    outputs = random_outputs(Exponential(), 1, len(TRAINING))
    rescaled = Outcome(TRAINING.time * 7, TRAINING.event)
    days, weeks = (Exponential().learn(outcome).bind(outcome)(outputs).item() for outcome in (rescaled, TRAINING))
    assert days - weeks == approx(TRAINING.event.sum() * np.log(7))


def test_exponential_ems_completes_a_censored_time_by_one_over_h():
    prediction = LossPrediction(Exponential(rate_=0.25), np.zeros((2, 1)), None)
    errors = prediction.squared_errors(Outcome(np.array([3.0, 3.0]), np.array([True, False])))
    assert errors == approx([(3 - 4) ** 2, (3 + 4 - 4) ** 2])


def test_weibull_cost_is_scipys_log_likelihood():
    outcome = Outcome(np.array([0.5, 2.0, 4.0]), np.array([True, False, True]))
    law = stats.weibull_min(1.5, scale=1 / 0.3 / np.exp(0.2) ** (1 / 1.5))
    costs = LossPrediction(Weibull(rate_=0.3), np.tile([0.2, np.log(1.5)], (3, 1)), None).costs(outcome)
    assert costs == approx(-np.where(outcome.event, law.logpdf(outcome.time), law.logsf(outcome.time)))


def test_cox_ignores_a_shift_that_overflows_float32():
    objective = Cox(ties="efron").bind(TRAINING).float()
    outputs = random_outputs(Cox(ties="efron"), 1, len(TRAINING)).float()
    assert objective(outputs + 90).item() == approx(objective(outputs).item(), rel=1e-5)


@given(tied_samples(), st.integers(0, 100))
def test_the_concordance_bound_is_its_mean_over_pairs(sample, seed):
    outcome, _ = sample
    loss = ConcordanceBound()
    outputs = random_outputs(loss, 1, len(outcome), seed)
    time, event, strata = outcome.time, outcome.event, outcome.stratum_codes
    outlives = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = torch.tensor(event[:, None] & outlives & (strata == strata[:, None]))
    weights = torch.ones(len(outcome), dtype=torch.float64, requires_grad=True)
    weighted = pairs * weights * weights[:, None]
    terms = torch.exp(outputs[0, :, 0] - outputs[0])
    cost = weights[event].sum() * (weighted * terms).sum() / weighted.sum().clamp_min(0.5)
    assert loss.bind(outcome)(outputs).item() == approx(cost.item())
    assert torch.allclose(loss.bind(outcome).per_patient(outputs)[0], torch.autograd.grad(cost, weights)[0])


def test_mixture_cost_is_the_density_or_the_survival():
    loss = Mixture(components=2, rate_=0.5)
    outputs = np.tile([np.log(2) - 1, np.log(0.4) + 1, np.log(3)], (2, 1))  # hazards 1 and 0.2, shares 3:1
    costs = LossPrediction(loss, outputs, None).costs(Outcome(np.array([2.0, 2.0]), np.array([True, False])))
    survivors = np.array([0.75, 0.25]) * np.exp([-2, -0.4])
    assert np.exp(-costs) == approx([survivors @ [1, 0.2], survivors.sum()])


def test_censored_cross_entropy_scores_a_bin_or_all_from_it_on():
    prediction = LossPrediction(
        CensoredCe(bins=4, pooled_=Bins(edges=(1, 2, 3, 9), base=(0, 0, 0, 0))),
        np.log([[0.1, 0.2, 0.3, 0.4]] * 2),
        None,
    )
    assert np.exp(-prediction.costs(Outcome(np.array([2.0, 2.5]), np.array([True, False])))) == approx([0.2, 0.7])
    assert prediction.risk == approx([-(0.2 + 2 * 0.3 + 3 * 0.4)] * 2)
    assert prediction.survival(np.array([1.0, 2, 3]))[0] == approx([0.9, 0.7, 0.4])


def test_logistic_hazard_multiplies_the_bins_that_were_entered():
    loss = LogisticHazard(bins=3, pooled_=Bins(edges=(1, 2, 4), base=(0, 0, 0)))
    prediction = LossPrediction(loss, special.logit([[0.1, 0.2, 0.5]] * 3), None)
    costs = prediction.costs(Outcome(np.array([1.5, 3.0, 7.0]), np.array([True, False, True])))
    assert np.exp(-costs) == approx([0.9 * 0.2, 0.9 * 0.8 * 0.5**0.5, 0.9 * 0.8 * 0.5])
    assert prediction.survival(np.array([3.0]))[0] == approx(np.exp(-costs[1]))
