"""Ciampi and Lechevallier's protocol."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.analyses import spline_cox
from survcli.errors import InputError
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, Severity
from survcli.models.mlp import Mlp
from survcli.selection.against_regression import verdict_on_cost
from survcli.selection.grid import choose_on_test
from survcli.selection.validation_choice import choose
from survcli.stats.cross_validation import nine_tenths, optimism
from survcli.training.population import train_population
from tests.support import SMALL_GRID, clean, configured, prepared, saved, selected, trained


def test_the_same_seed_gives_the_same_tables():
    first, again, other = (selected(*SMALL_GRID, f"seed={seed}") for seed in (1, 1, 2))
    for name, table in first.tables.items():
        pd.testing.assert_frame_equal(table, again.tables[name], check_exact=True)
    assert not first.tables["selection"].equals(other.tables["selection"])
    assert first.predictions["split"].equals(other.predictions["split"])


@pytest.mark.parametrize("loss", ["exponential", "cox"])
def test_nothing_about_ts_changes_the_choice_or_the_saved_model(loss):
    frame = clean().assign(split=np.resize(["train", "train", "val", "test"], 200))
    changed, test = frame.copy(), frame["split"] == "test"
    changed.loc[test, ["time", "event"]] = frame.loc[test, ["time", "event"]].sample(frac=1, random_state=0).to_numpy()
    changed.loc[test, "age"] += 30
    first, second = (selected(*saved(each), "split=column", f"loss={loss}", *SMALL_GRID) for each in (frame, changed))
    chosen = [results.tables["selection"].drop(columns="cost_test") for results in (first, second)]
    pd.testing.assert_frame_equal(*chosen, check_exact=True)
    np.testing.assert_equal(first.predictor.model.arrays(), second.predictor.model.arrays())
    assert first.predictor.model.loss.dump() == second.predictor.model.loss.dump()
    assert first.metrics["test"]["cost"] != second.metrics["test"]["cost"]


@pytest.mark.parametrize("seed", range(3))
def test_on_the_nonlinear_simulation_h_star_beats_the_regression(seed):
    results = selected("data=simulated", f"data.seed={seed}")
    summary, selection = results.metrics["selection"], results.tables["selection"].set_index("hidden")
    assert summary["difference_upper"] < 0
    assert Claim.BEATS_BASELINE in results.claims
    assert selection["selected"].idxmax() == selection["cost_val"].idxmin() == summary["hidden"]
    for split in ("train", "val", "test"):
        assert results.metrics[split]["cost"] == approx(selection.loc[summary["hidden"], f"cost_{split}"])
    assert [results.metrics[split]["n"] for split in ("train", "val", "test")] == [700, 300, 550]
    assert (results.tables["bias"][["bias", "bias_se", "optimism"]] >= 0).all(axis=None)


BRIEF = "select.trials=2", "trainer.max_epochs=10"


@pytest.mark.parametrize("keys", [SMALL_GRID, ("model=deepsurv", *BRIEF), ("select=optuna", *BRIEF)])
def test_the_verdict_follows_that_on_chance_and_sets_the_saved_model_against_the_stated_regression(keys):
    results = selected(*keys)
    first, choice, verdict = results.sentences(Severity.HEADLINE)[:3]
    assert "than chance" in first
    assert "chose" in choice
    assert f"{results.metrics['selection']['difference']:.1f} (95% CI" in verdict
    penalty = re.search(r"among them \((.*?)\)", " ".join(results.scoring_methods))[1]
    regression = trained("model=linear", "loss=exponential", f"model.penalty={penalty}")
    difference = results.metrics["test"]["cost"] - regression.metrics["test"]["cost"]
    assert results.metrics["selection"]["difference"] == approx(difference, abs=1e-3)


@pytest.mark.parametrize(("predicts", "claim"), [(True, Claim.BEATS_BASELINE), (False, None)])
def test_only_a_model_that_predicts_can_win(predicts, claim):
    verdict = verdict_on_cost(Standing.BETTER, (-9, -15, -0.03), predicts, has_folds=False)
    assert verdict.code is claim
    assert "to -0.03)" in verdict.text
    assert spline_cox.verdict("it", differences(0.05, -0.05, 0.02), predicts).code is claim


def differences(c_index, ibs, margin):
    return {
        name: {"spline_cox": 0.2, "difference": x, "difference_lower": x - margin, "difference_upper": x + margin}
        for name, x in {"c_index": c_index, "ibs": ibs}.items()
    }


@pytest.mark.parametrize(
    ("c_index", "ibs", "margin", "claim", "words"),
    [
        (0.03, 0, 0.02, Claim.BEATS_BASELINE, "is better than"),
        (0.021, -0.021, 0.02, Claim.BEATS_BASELINE, "is better than"),
        (0.021, 0, 0.02, None, "two scores"),
        (0, 0.03, 0.02, Claim.WORSE_THAN_BASELINE, "is worse than"),
        (0.03, 0.03, 0.02, None, "but worse"),
        (0.01, -0.01, 0.02, None, "not clearly"),
        (0.0004, -0.0004, 0.0002, None, "+0.0004 (95% CI +0.0002 to +0.0006)"),
    ],
)
def test_a_difference_from_the_spline_cox_model_must_be_clear_and_matter(c_index, ibs, margin, claim, words):
    verdict = spline_cox.verdict("the network", differences(c_index, ibs, margin), predicts=True)
    assert verdict.code is claim
    assert words in verdict.text


def test_the_shortcut_matches_a_search_over_every_iteration_and_restart():
    recipe = configured("model=mlp", "loss=exponential", "trainer.max_epochs=12", "optimizer.lr=0.2").recipe
    partition = prepared().partition()
    choice = choose(partition.train, partition.val, [Mlp(hidden=3, restarts=3)], recipe)
    shortcut = choose_on_test(choice, partition.test, seed=0)[0][3]

    task, test = choice.learning_task, partition.test
    candidates = [replace(member, stop=stop) for member in choice.widths[3].members for stop in range(1, 13)]
    models = [choice.model_of(3, each, task) for each in train_population(task, candidates)]
    costs = np.array([model.predict(test).costs(test.outcome) for model in models])
    best, subsets = costs.sum(1).argmin(), nine_tenths(test.patient_codes, 0)
    assert (shortcut.restart, shortcut.iteration) == (best // 12, best % 12 + 1)
    assert shortcut.costs == approx(costs[best], rel=1e-4)
    assert shortcut.optimism == approx(optimism(costs @ subsets, costs @ ~subsets, costs[best].sum()), abs=0.01)
    honest = costs[choice.widths[3].restart * 12 + choice.widths[3].best.iteration - 1]
    assert choice.refit([3])[3].predict(test).costs(test.outcome) == approx(honest, rel=1e-4)


def test_skipping_the_bias_arm_leaves_the_other_tables():
    whole, short = selected(*SMALL_GRID), selected(*SMALL_GRID, "select.bias=false")
    assert "bias" not in short.tables
    for name in ("comparison", "refit"):
        pd.testing.assert_frame_equal(short.tables[name], whole.tables[name], rtol=1e-4)


def test_the_user_is_told_when_the_last_iteration_is_chosen():
    notes = selected(*SMALL_GRID, "trainer.max_epochs=3").notes
    assert any("is the last one (3)" in note and "trainer.max_epochs" in note for note in notes)


def test_cross_validation_chooses_inside_each_fold():
    results = selected(*SMALL_GRID, "split=kfold", "split.folds=3")
    assert len(results.metrics["selection"]["hidden_by_fold"]) == 3
    assert results.predictions["id"].tolist() == [str(row) for row in range(1, 501)]
    assert set(results.predictions["split"]) == {"test"}


def test_one_width_has_no_runner_up():
    assert len(selected(*SMALL_GRID, "select.hidden=4").tables["comparison"]) == 2


@pytest.mark.parametrize(("argument", "cure"), [("split=none", "split=holdout"), ("model=linear", "model=mlp")])
def test_selection_needs_a_test_set_and_a_network(argument, cure):
    with pytest.raises(InputError, match=cure):
        selected(argument)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("loss", "age"), [("cox", 999), ("exponential", 999), ("exponential", 99_999)])
def test_one_mistyped_test_value_is_named_and_wins_no_verdict(loss, age):
    frame = clean().assign(split=np.resize(["train", "val", "test"], 200))
    frame.loc[frame[frame["split"] == "test"]["time"].idxmax(), "age"] = age
    results = selected(*saved(frame), "split=column", "data.trust=[age]", f"loss={loss}", *SMALL_GRID)
    assert "beats" not in results.conclusion
    assert any("age lie far outside" in note for note in results.notes)
