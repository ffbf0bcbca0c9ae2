"""Comparing methods over splits and over cohorts, and the tables that show it."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx
from scipy.stats import friedmanchisquare, rankdata

from survcli.stats.ranks import clearly_worse, rank_test, win_rates
from survcli.validation.benchmark import compare_methods


def test_the_rank_test_has_scipys_statistic_and_demsars_critical_difference():
    scores = np.random.default_rng(0).normal([0, 0, 0.5, 1], 1, (14, 4)).round()
    found, expected = rank_test(rankdata(scores, axis=1)), friedmanchisquare(*scores.T)
    assert found.chi_square == approx(expected.statistic)
    assert found.p == approx(expected.pvalue, abs=0.02)
    assert found.critical_difference == approx(1.25, abs=0.005)  # his example has 4 methods on 14 data sets


def test_few_cohorts_get_their_exact_p_value():
    assert rank_test(np.tile([1.0, 2.0], (4, 1))).p == approx(2 / 2**4, abs=0.01)  # the chi-square would give 0.046
    assert rank_test(np.full((3, 2), 1.5))[:2] == (0, 1)


@given(arrays(float, st.tuples(st.integers(1, 6), st.integers(1, 4)), elements=st.integers(0, 5)))
def test_the_best_is_never_worse_and_wins_add_up(scores):
    assert not clearly_worse(scores, 0.5)[scores.mean(0).argmax()]
    assert win_rates(scores) + win_rates(scores).T == approx(1)


def test_a_failed_split_leaves_no_mean_and_ranks_last():
    scores = {
        "lucky": [0.9, 0.9, np.nan],
        "best": [0.7, 0.75, 0.8],
        "near": [0.72, 0.7, 0.79],
        "far": [0.5, 0.55, 0.61],
    }
    rows = [(method, repeat, c) for method, own in scores.items() for repeat, c in enumerate(own)]
    fits = pd.DataFrame(rows, columns=["method", "repeat", "c_index"]).assign(cohort="a", tested_per_trained=0.5)
    fits = fits.assign(status=np.where(fits["c_index"].isna(), "failed", "finished"), test_set=fits["repeat"])
    tables = compare_methods(fits, "c_index").tables
    cells = ["a", "failed 1 of 3", "0.750 ± 0.050 *", "0.737 ± 0.047 †", "0.553 ± 0.055"]
    assert tables["benchmark_c_index"].iloc[0].tolist() == cells
    assert tables["ranks"]["method"].tolist() == ["best", "near", "far", "lucky"]
    assert np.isnan(tables["ranks"]["c_index"][3])
    assert tables["win_rates"]["lucky"].tolist()[1:] == ["1.00"] * 3
    twice = compare_methods(pd.concat([fits, fits.assign(cohort="b")], ignore_index=True), "c_index")
    assert any("with failures ranked last" in each.text for each in twice.findings)
    one_test_set = compare_methods(fits.assign(test_set=0), "c_index").tables["benchmark_c_index"]
    assert one_test_set["far"][0] == "0.553 ± 0.055"
