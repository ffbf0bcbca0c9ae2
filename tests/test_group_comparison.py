"""The medians, survival and restricted means of the groups of `evaluation.by`."""

import numpy as np
from pytest import approx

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
