"""The medians, survival and restricted means of the groups of `evaluation.by`."""

import numpy as np
import pandas as pd
from pytest import approx

from survcli.analyses.group_comparison import compare_groups
from survcli.cohort import Cohort
from survcli.outcomes import Outcome
from tests.support import COX, clean, read_json, saved, shared, table, trained


def test_they_are_those_of_r():
    expected = read_json(shared("r-tables/expected.json"))["groups"]
    source = table(shared("r-tables/colon3.csv"), event="status")
    results = trained(*source, *COX, "data.strata=node4", "evaluation.by=rx", "evaluation.times=[1096,1826]")
    medians, means = results.tables["medians_by"], results.tables["means_by"]
    assert medians["group"].tolist() == expected["levels"]
    texts = ["{} ({} to {})".format(*each).replace("NA", "not reached") for each in expected["median"]]
    assert medians["median"].tolist() == texts
    assert results.tables["horizons_by"].filter(like="survival").to_numpy() == approx(np.array(expected["survival"]))
    assert means[["rmst", "se"]].to_numpy() == approx(np.array(expected["restricted_mean_1826"]))
    assert results.metrics["by_comparison"]["chi_square"] == approx(expected["log_rank_stratified_by_node4"])
    first = results.tables["differences_by"].iloc[0]
    assert first["difference"] == approx(means["rmst"][1] - means["rmst"][0])
    assert first["difference_upper"] - first["difference"] == approx(1.959964 * np.hypot(*means["se"][:2]))


def test_an_outcome_that_it_does_not_support_is_named():
    rows = clean().assign(arm=lambda rows: rows.index % 2, event=lambda rows: rows["event"] * (1 + rows.index % 3 // 2))
    results = trained(*saved(rows), *COX, "data.event_value=1", "evaluation.by=arm")
    assert "survival_by" in results.tables
    assert "means_by" not in results.tables
    assert (
        "With competing risks (data.competing), the report leaves out the groups' medians and restricted means."
        in results.notes
    )


def with_a_small_group(time, event):
    """Compare two large groups and a small one, "c", which has this follow-up."""
    rng = np.random.default_rng(0)
    outcome = Outcome(np.append(rng.exponential(10, 200), time), np.append(np.ones(200, bool), event))
    covariates = pd.DataFrame({"arm": pd.Categorical([*"ab" * 100, *"c" * len(time)])})
    return compare_groups(Cohort(covariates.index.astype(str), covariates, outcome), "arm", np.array([2.0, 5.0]))


def test_a_small_group_does_not_cost_the_others_their_restricted_means_nor_show_its_few_events():
    found = with_a_small_group([1.23456, 2.34567, 3.45678, 9, 9], [True, True, True, False, False])
    assert found.tables["means_by"]["group"].tolist() == ["a", "b"]
    assert 'where "arm" is c' in found.notes[0]
    assert found.tables["medians_by"]["median"].iloc[-1] == "3.457"


def test_a_median_lies_within_its_interval_where_the_curve_falls_straight_to_zero():
    assert with_a_small_group([3] * 6, [True] * 6).tables["medians_by"]["median"].iloc[-1] == "3 (3 to not reached)"


def test_no_interval_has_no_width_for_want_of_events():
    tables = with_a_small_group([9] * 12, [False] * 12).tables
    assert tables["horizons_by"]["survival_lower"].isna().tolist() == [False] * 4 + [True] * 2
    assert tables["means_by"]["rmst_lower"].isna().tolist() == [False, False, True]
