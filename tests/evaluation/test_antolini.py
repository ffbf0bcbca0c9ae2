"""Antolini's time-dependent concordance."""

import numpy as np
import pytest
from hypothesis import given
from pytest import approx

from survcli.data.table.predictions import survival_columns
from tests.support import COX, clean, configured, metrics_of, saved, scores_of, tied_samples, trained
from tests.truth.cohorts import DESIGNS, TIMES


def by_definition(rows, times):
    time, event, weight = (rows[name].to_numpy() for name in ("time", "event", "weight"))
    outlives = (time > time[:, None]) | ((time == time[:, None]) & (event == 0))
    pairs = (
        outlives
        * np.outer(event * weight, weight)
        * (rows["stratum"].to_numpy()[:, None] == rows["stratum"].to_numpy())
    )
    survival = rows[survival_columns(times)].to_numpy().T[np.searchsorted(times, time)]  # [at the time of, whose]
    gaps = survival - survival.diagonal()[:, None]
    return ((np.sign(gaps) + 1) / 2 * pairs).sum() / pairs.sum() if pairs.any() else np.nan


@given(tied_samples())
def test_it_is_exact_where_the_curves_are_given_at_every_time(sample):
    outcome, rng, times = sample[0], np.random.default_rng(len(sample[0])), np.arange(6.0)
    rows = outcome.to_frame().assign(id=range(len(outcome)), risk=0.0, stratum=outcome.stratum_codes)
    rows["weight"] = rng.integers(1, 4, len(rows))
    rows[survival_columns(times)] = rng.integers(0, 5, (len(rows), 6)) / 4
    assert scores_of(rows, times[:0])["c_td"] == approx(by_definition(rows, times), nan_ok=True)


@pytest.mark.parametrize("name", ["plain", "competing risks", "weights"])
def test_where_curves_rank_as_the_risk_does_it_is_harrells_with_the_same_interval(name):
    design = next(each for each in DESIGNS if each.name == name)
    cohort = design.cohort(500, 0)
    rows = design.predictions(cohort, design.probabilities(cohort)[:, [-1, -1]] * [0.5, 1])
    metrics = metrics_of(rows, configured("evaluation.resamples=200").evaluation)
    assert metrics["c_td"] == approx(metrics["c_index"])
    assert metrics["c_td_ci"] == approx(metrics["c_index_ci"], abs=0.002)


def test_it_rewards_curves_that_cross_as_the_true_ones_do():
    design = next(each for each in DESIGNS if each.name == "crossing hazards")
    cohort = design.cohort(3000, 0)
    scores = scores_of(design.predictions(cohort, design.probabilities(cohort)), TIMES)
    assert scores["c_td"] > scores["c_index"] + 0.005


def test_a_run_reports_it_after_unos_and_leaves_it_blank_under_delayed_entry():
    results = trained(*saved(clean()), *COX)
    lines = results.tables["performance"]["metric"].tolist()
    assert lines[lines.index("Uno's C") + 1] == "Antolini's C"
    assert results.metrics["train"]["c_td"] == approx(results.metrics["train"]["c_index"])
    late = trained(*saved(clean().assign(entry=lambda rows: rows["time"] / 10)), *COX, "data.entry=entry")
    assert np.isnan(late.metrics["train"]["c_td"])
