"""The default model and the H* protocol on simulated cohorts with competing risks, delayed entry and weights."""

import numpy as np
import pytest
from pytest import approx

from tests import follow_up
from tests.support import SMALL_GRID, saved, selected, trained

TIMES = (2, 5, 8)
FIRST_CAUSE = "data.event_value=1"


def held_out(results, table):
    """The predictions for the test patients, and those patients' rows of the table."""
    rows = results.predictions.query("split == 'test'")
    return rows, table.set_index("id").loc[rows["id"].astype(int)]


def numbered(table):
    return table.assign(id=np.arange(len(table)) + 1)


@pytest.mark.slow
def test_the_default_model_finds_the_incidences_of_two_nonlinear_causes():
    table = numbered(follow_up.two_causes(10_000, seed=0))
    arguments = *saved(table), FIRST_CAUSE, "data.id=id", f"evaluation.times={list(TIMES)}"
    errors, concordance = {}, {}
    for model in ("ensemble", "linear"):
        results = trained(*arguments, f"model={model}")
        rows, patients = held_out(results, table)
        gaps = [rows[[f"F_{t}", f"F_{t}_2"]].to_numpy().T - follow_up.true_incidence(patients, t) for t in TIMES]
        errors[model], concordance[model] = np.abs(gaps).mean(), results.metrics["test"]["c_index"]
    print(f"mean absolute error {errors}, concordance {concordance}")
    assert errors["ensemble"] < 0.03 < errors["linear"]
    assert concordance["ensemble"] > concordance["linear"] + 0.05


@pytest.mark.slow
def test_the_default_model_recovers_the_curves_of_a_left_truncated_cohort():
    table = numbered(follow_up.left_truncated(4000, seed=0))
    results = trained(*saved(table), "data.id=id", "data.entry=entry", "evaluation.times=[65,75,85]")
    rows, patients = held_out(results, table)
    gaps = []
    for age in (65, 75, 85):
        entered = (patients["entry"] < age).to_numpy()
        truth = follow_up.true_survival(patients, age) / follow_up.true_survival(patients, patients["entry"].to_numpy())
        gaps.append((rows[f"S_{age}"].to_numpy() - truth)[entered])
    print(f"mean absolute error {np.abs(np.concatenate(gaps)).mean():.3f}, bias {[gap.mean() for gap in gaps]}")
    assert np.abs(np.concatenate(gaps)).mean() < 0.04
    assert [gap.mean() for gap in gaps] == approx([0, 0, 0], abs=0.025)


COHORTS = {
    "competing": lambda: (follow_up.two_causes(300, 0), [FIRST_CAUSE, "loss=exponential"]),
    "fine_gray": lambda: (follow_up.two_causes(300, 0), [FIRST_CAUSE, "loss=fine_gray"]),
    "entry": lambda: (follow_up.left_truncated(300, 0), ["data.entry=entry", "loss=exponential"]),
    "start_stop": lambda: (follow_up.start_stop(1200, 0), ["data.id=id", "data.entry=entry", "loss=cox"]),
    "weights": lambda: (follow_up.two_causes(300, 0).assign(w=[1, 2, 7] * 100), [FIRST_CAUSE, "data.weight=w"]),
}


@pytest.mark.parametrize("name", COHORTS)
def test_the_grid_chooses_on_vl_and_measures_its_bias_under_every_outcome(name):
    table, arguments = COHORTS[name]()
    tables = selected(*saved(table), *arguments, *SMALL_GRID).tables
    selection, bias, comparison = tables["selection"], tables["bias"], tables["comparison"]
    assert selection["selected"].idxmax() == selection["cost_val"].idxmin()
    assert list(bias["hidden"]) == [1, 2, 3]
    assert (bias[["bias", "optimism"]] >= 0).all(axis=None)
    assert comparison["difference_lower"][1] < comparison["difference"][1] < comparison["difference_upper"][1]
