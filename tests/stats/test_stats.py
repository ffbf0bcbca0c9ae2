"""The fast metrics against their definitions, pair by pair."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli.outcomes import Outcome
from survcli.stats.bootstrap import bootstrap, sum_and_error
from survcli.stats.concordance import Concordance, harrell_c
from survcli.stats.cross_validation import nine_tenths, optimism, optimism_of_mean
from survcli.stats.curves import KaplanMeier
from survcli.stats.horizons import CumulativeAuc, Horizons
from tests.support import tied_samples


def share_concordant(pairs, risk):
    score = (np.sign(risk[:, None] - risk) + 1) / 2
    return (pairs * score).sum() / pairs.sum() if pairs.any() else np.nan


def same_stratum(outcome):
    return outcome.stratum_codes[:, None] == outcome.stratum_codes


@given(tied_samples())
def test_concordance_counts_every_comparable_pair(sample):
    outcome, risk = sample
    time, event = outcome.time, outcome.event
    outlives = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = event[:, None] & outlives & same_stratum(outcome)
    assert harrell_c(outcome, risk) == approx(share_concordant(pairs, risk), nan_ok=True)


@given(tied_samples())
def test_auc_counts_every_case_and_control(sample):
    outcome, risk = sample
    horizons = Horizons(outcome, np.array([2.0]))
    weighted = horizons.weigh(np.ones((len(risk), 1)))
    controls, censored_then = outcome.time > 2, (outcome.time == 2) & ~outcome.event
    if not controls.any() and censored_then.sum() > 1:  # all follow-up was ended at the horizon
        controls = censored_then
    pairs = weighted.case_weights * (outcome.time <= 2)[:, None] * controls * same_stratum(outcome)
    assert CumulativeAuc(horizons, risk)(weighted).item() == approx(share_concordant(pairs, risk), nan_ok=True)


@given(tied_samples(), st.integers(0, 100))
def test_a_weight_is_a_repeated_row(sample, seed):
    outcome, risk = sample
    counts = np.random.default_rng(seed).integers(0, 3, len(risk)) + (np.arange(len(risk)) == 0)

    def metrics(outcome, risk, weights):
        horizons = Horizons(outcome, np.array([1.0, 3.0]))
        concordance = Concordance(outcome, risk, horizons.censoring)
        weighted, survival = horizons.weigh(weights), np.exp(-risk[:, None] * horizons.times)
        scores = horizons.brier(weighted, survival), CumulativeAuc(horizons, risk)(weighted), weighted.failed
        return np.vstack([*concordance.harrell_and_uno(weights, weighted.curves, 3), *scores])

    repeated = np.repeat(np.arange(len(risk)), counts)
    expected = metrics(outcome[repeated], risk[repeated], np.ones((len(repeated), 1)))
    assert metrics(outcome, risk, 1.0 * counts[:, None]) == approx(expected, nan_ok=True)


@given(tied_samples(strata=False))
def test_inverse_censoring_weights_recover_kaplan_meier(sample):
    outcome, _ = sample
    times = np.unique(outcome.time)
    failed = Horizons(outcome, times).weigh(np.ones((len(outcome), 1))).failed[:, 0]
    assert 1 - failed == approx(KaplanMeier(outcome).at(times).survival)


def test_a_curve_that_rests_at_a_half_has_its_median_in_the_middle():
    assert KaplanMeier(Outcome(np.array([1.0, 2, 4, 8]), np.ones(4, bool))).median() == 3


def test_the_bootstrap_resamples_patients_and_not_rows():
    values = np.random.default_rng(0).standard_normal(400)

    def width(copies, resamples):
        rows, patients = np.tile(values, copies), np.tile(np.arange(400), copies)
        mean = bootstrap(lambda weights: {"mean": rows @ weights / weights.sum(0)}, patients, resamples, 0)["mean"]
        return mean.upper - mean.lower

    expected = 2 * 1.96 * values.std() / 20
    assert [width(1, 2000), width(4, 2000), width(4, 300)] == approx([expected] * 3, rel=0.1)


def test_the_error_of_a_sum_is_root_n_times_the_sd():
    assert sum_and_error(np.array([1.0, 2, 2, 3, 4]), np.array([0, 0, 1, 2, 2])) == approx((12, np.sqrt(3 * 7)))


def test_optimism_is_the_expected_maximum_among_equal_candidates():
    """Of ten candidates whose costs are standard normal sums, the best looks 1.539 better than it is."""
    rng, found = np.random.default_rng(0), []
    for seed in range(400):
        costs, subsets = rng.standard_normal((10, 100)) / 10, nine_tenths(np.arange(100), seed)
        found.append(optimism(costs @ subsets, costs @ ~subsets, costs.sum(1).min()))
    assert np.mean(found) == approx(1.539, abs=0.12)


def test_optimism_of_a_mean_agrees_with_that_of_its_sum():
    scores, subsets = np.random.default_rng(1).random((6, 200)), nine_tenths(np.arange(200), 0)
    of_sum = optimism(-scores @ subsets, -scores @ ~subsets, -scores.sum(1).max())
    assert of_sum > 0
    assert optimism_of_mean(scores @ subsets / 180, scores.mean(1)) == approx(of_sum / 200)
    assert optimism_of_mean(np.full((2, 100), 0.6), np.full(2, 0.7)) == approx(0, abs=1e-12)  # no choice, some bias
