"""The statistics under competing risks, delayed entry and weights, against R (r/scores.R) and their definitions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.calibration import count_interval
from survcli.stats.concordance import Concordance, harrell_c
from survcli.stats.cox import proportional_hazards_test
from survcli.stats.curves import AalenJohansen, KaplanMeier, median_follow_up
from survcli.stats.group_tests import gray_test, log_rank, robust_log_rank
from survcli.stats.horizons import CumulativeAuc, Horizons
from survcli.stats.risk_sets import events_recur, patient_shares
from survcli.stats.sums import lower_quantiles
from tests.support import ROOT, read_json, shared

R = read_json(ROOT / "tests/r/scores.json")
ROWS = pd.read_csv(ROOT / "tests/r/scores.csv", dtype=float)
TIMES = np.array(R["times"], float)
X, RISK, GROUPS = ROWS[["x", "z"]].to_numpy(), ROWS["x"].to_numpy(), ROWS["group"].to_numpy(int)
INCIDENCE = ROWS.filter(like="F_").to_numpy()
STRATA, EACH_ALONE = pd.Categorical(ROWS["z"]), np.arange(len(ROWS))
FORMS = ["plain", "entry", "weights", "entry_weights"]


def close(expected):
    return approx(np.array(expected), rel=1e-6, abs=1e-9)


def causes(status):
    return pd.Categorical.from_codes(np.where(status == 2, 0, -1), ["death"])


def cohort(form, competing=False):
    """Return the outcome in one of the forms that the R script names, and its patients."""
    time, event = ROWS["time"].to_numpy(), ROWS["status"].to_numpy() == 1
    if form == "recurrent":
        stop = time.reshape(-1, 4).cumsum(1).ravel()
        return Outcome(stop, event, entry=stop - time), EACH_ALONE // 4
    parts = {name: ROWS[name].to_numpy() for name in ("entry", "weight") if name in form}
    return Outcome(time, event, competing=causes(ROWS["status"]) if competing else None, **parts), EACH_ALONE


def band(value, lower, upper, at_risk=None):
    return np.array([value, lower, upper])


@pytest.mark.parametrize("form", [*FORMS, "recurrent"])
def test_one_event_against_r(form):
    expected, (outcome, patients) = R[form], cohort(form)
    curve, stratified = KaplanMeier(outcome, patients), replace(outcome, strata=STRATA)
    assert band(*vars(curve.at(TIMES)).values()) == close(band(**expected["kaplan_meier"]))
    assert curve.median() == close(expected["median"])
    assert harrell_c(stratified, RISK) == close(expected["harrell"])
    assert robust_log_rank(stratified, GROUPS, patients)[0] == close(expected["robust_log_rank"])
    coef = np.array(expected["coef"])
    assert np.append(*proportional_hazards_test(X, coef, outcome, True)) == close(expected["zph"])
    assert np.append(*proportional_hazards_test(X, coef, outcome, True, patients)) == close(expected["robust_zph"])


@pytest.mark.parametrize("form", FORMS)
def test_aalen_johansen_against_r_and_the_curves_sum_to_one(form):
    outcome, _ = cohort(form, competing=True)
    curve = AalenJohansen(outcome).at(TIMES)
    assert band(*vars(curve).values()) == close(band(**R[form]["aalen_johansen"]))
    other = AalenJohansen(replace(outcome, event=outcome.competed, competing=causes(2 * outcome.event))).at(TIMES)
    assert curve.incidence + other.incidence + KaplanMeier(outcome).at(TIMES).survival == approx(1)


def test_the_mean_count_of_recurrent_events_against_r():
    outcome, patients = cohort("recurrent")
    curve = AalenJohansen(outcome, patients, recurs=True).at(TIMES)
    assert events_recur(outcome, patients)
    assert curve.incidence == close(R["recurrent"]["mean_count"])
    assert np.log(curve.upper / curve.incidence) * curve.incidence / Z_95 == close(R["recurrent"]["mean_count_se"])


def test_without_censoring_the_mean_count_is_the_events_per_patient_deaths_or_not():
    time, status = np.array([1.0, 2, 3, 6, 4, 5, 6]), np.array([1, 2, 1, 0, 1, 1, 0])
    outcome = Outcome(time, status == 1, entry=np.array([0.0, 1, 0, 3, 0, 4, 5]), competing=causes(status))
    fit = AalenJohansen(outcome, np.array([0, 0, 1, 1, 2, 2, 2]), recurs=True)
    assert fit.incidence[-1] == approx(4 / 3)
    assert fit.robust_variance()[-1] == approx(np.var([1, 1, 2]) / 3)


def test_group_tests_against_r():
    assert log_rank(replace(cohort("entry")[0], strata=STRATA), GROUPS)[0] == close(R["log_rank_entry"])
    outcome, _ = cohort("plain", competing=True)
    assert gray_test(outcome, GROUPS) == close(R["gray"])
    assert gray_test(replace(outcome, strata=STRATA), GROUPS) == close(R["gray_stratified"])


def at_horizons(outcome, risk, incidence):
    horizons, ones = Horizons(outcome, TIMES), np.ones((len(outcome), 1))
    sample = horizons.weigh(ones)
    scores = {
        "auc": CumulativeAuc(horizons, incidence)(sample),
        "brier": horizons.brier(sample, 1 - incidence),
        "brier_null": horizons.brier_of_kaplan_meier(sample),
        "failed": sample.failed,
        "c": np.array(Concordance(outcome, risk, horizons.censoring).harrell_and_uno(ones, sample.curves, TIMES[-1])),
    }
    return {name: values[:, 0] for name, values in scores.items()}


def test_scores_under_competing_risks_against_r():
    found = at_horizons(cohort("plain", competing=True)[0], RISK, INCIDENCE)
    for name in ("auc", "brier", "brier_null"):
        assert found[name] == close(R[name]), name
    weighted = at_horizons(cohort("weights", competing=True)[0], RISK, INCIDENCE)
    assert weighted["failed"] == close(R["weights"]["aalen_johansen"]["value"])


def test_wolbers_concordance_counts_every_pair():
    outcome = replace(cohort("weights", competing=True)[0], strata=STRATA)
    time, event, weight = outcome.time, outcome.event, outcome.weight
    censoring = Horizons(outcome, TIMES).censoring
    g = censoring.before(censoring.fit(weight[:, None]))
    pairs = (weight * event)[:, None] * weight * (STRATA.codes[:, None] == STRATA.codes)
    outlives = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    competed = outcome.competed & ~outlives
    unweighted = pairs * (outlives | competed)
    weighted = pairs * (time <= TIMES[-1])[:, None] * (outlives / g**2 + competed / (g * g.T))
    expected = [np.average((np.sign(RISK[:, None] - RISK) + 1) / 2, weights=each) for each in (unweighted, weighted)]
    assert at_horizons(outcome, RISK, INCIDENCE)["c"] == approx(expected)


def estimates(outcome, rows, patients):
    """Return the statistics that any outcome has. `rows` says which of the cohort's rows each row came from."""
    return np.hstack(
        [
            KaplanMeier(outcome, patients).at(TIMES).survival,
            AalenJohansen(outcome, patients).at(TIMES).incidence,
            median_follow_up(outcome, patients),
            harrell_c(outcome, RISK[rows]),
            log_rank(outcome, GROUPS[rows]),
            lower_quantiles(RISK[rows], np.arange(1, 10) / 10, patient_shares(outcome, patients)),
        ]
    )


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_weight_of_two_is_a_repeated_row(form):
    counts = np.random.default_rng(0).integers(1, 4, len(ROWS))
    outcome, rows = cohort(form, competing=True)[0], np.repeat(EACH_ALONE, counts)
    weighted = replace(outcome, weight=1.0 * counts)
    assert estimates(weighted, EACH_ALONE, EACH_ALONE) == approx(estimates(outcome[rows], rows, np.arange(len(rows))))
    if form == "plain":
        repeated = at_horizons(outcome[rows], RISK[rows], INCIDENCE[rows])
        for name, values in at_horizons(weighted, RISK, INCIDENCE).items():
            assert values == approx(repeated[name]), name


@pytest.mark.parametrize("form", ["entry", "entry_weights"])
def test_cutting_follow_up_into_intervals_changes_nothing(form):
    whole, _ = cohort(form, competing=True)
    middle = np.ceil(whole.entry + whole.time) / 2  # on the grid of the events' times
    is_cut = middle < whole.time
    first = replace(whole, time=middle, event=np.zeros(len(whole), bool), competing=causes(0 * middle))[is_cut]
    cut = first.joined(replace(whole, entry=np.where(is_cut, middle, whole.entry)))

    def everything(outcome, rows):
        return np.hstack(
            [
                estimates(outcome, rows, rows),
                *vars(KaplanMeier(outcome, rows).at(TIMES)).values(),
                *vars(AalenJohansen(outcome, rows).at(TIMES)).values(),
                robust_log_rank(outcome, GROUPS[rows], rows),
                *proportional_hazards_test(X[rows], np.array([0.5, 0.1]), outcome, True, rows),
                count_interval(outcome, 0.1 * outcome.exposure, rows, robust=True),
                events_recur(outcome, rows),
            ]
        )

    assert everything(cut, np.append(EACH_ALONE[is_cut], EACH_ALONE)) == approx(everything(whole, EACH_ALONE))


def test_a_cause_that_never_happens_changes_nothing():
    outcome, _ = cohort("plain")
    with_cause = replace(outcome, competing=causes(0 * RISK))
    assert estimates(with_cause, EACH_ALONE, EACH_ALONE) == approx(estimates(outcome, EACH_ALONE, EACH_ALONE))
    assert AalenJohansen(with_cause).at(TIMES).incidence == approx(1 - KaplanMeier(outcome).at(TIMES).survival)


def test_an_early_event_among_few_makes_a_truncated_curve_unstable():
    entry = np.append([0.0, 0], np.full(30, 5.0))
    outcome = Outcome(np.append([1.0, 9], np.linspace(6, 20, 30)), np.ones(32, bool), entry=entry)
    assert AalenJohansen(outcome).unstable_until() == 1
    assert AalenJohansen(outcome[1:]).unstable_until() is None


def test_a_count_has_the_exact_poisson_interval():
    outcome = Outcome(np.ones(20), np.arange(20) < 10)
    assert count_interval(outcome, np.ones(20), np.arange(20), robust=False) == approx((4.795389, 18.390356))


def test_real_cohorts_against_r():
    expected = read_json(shared("r-outcomes/expected.json"))
    rows, values = pd.read_csv(shared("r-outcomes/mgus2_competing.csv")), expected["mgus2_competing"]
    outcome = Outcome(rows["time"].to_numpy(float), rows["status"].to_numpy() == 1, competing=causes(rows["status"]))
    curve = AalenJohansen(outcome).at(np.array(values["times"]))
    assert curve.incidence == close(values["aalen_johansen"]["cause_1"])
    assert gray_test(outcome, pd.factorize(rows["sex"])[0])[0] == close(values["gray_test"]["chisq"])
    for file, name, columns in (
        ("heart", "heart_start_stop", ["start", "stop", "event"]),
        ("flchain_age", "flchain_delayed_entry", ["age_in", "age_out", "death"]),
    ):
        rows, values = pd.get_dummies(pd.read_csv(shared(f"r-outcomes/{file}.csv")), prefix_sep=""), expected[name]
        entry, time, event = rows[columns].to_numpy(float).T
        outcome, coef = Outcome(time, event == 1, entry=entry), pd.Series(values["cox"]["coef"])
        curve = KaplanMeier(outcome).at(np.array(values["kaplan_meier"]["times"]))
        assert curve.survival == close(values["kaplan_meier"]["survival"])
        assert harrell_c(outcome, (rows[coef.index] * coef).sum(axis=1).to_numpy()) == close(values["cox"]["c_index"])
