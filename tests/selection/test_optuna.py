"""select=optuna."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.selection.optuna_search import Proposals
from survcli.selection.space import Range
from survcli.training import engine
from tests import images
from tests.support import QUICK, clean, refused, same_results, saved, selected, survcli, trained

OPTUNA = "select=optuna", "select.trials=12", "select.batch=4", "select.folds=2", "trainer.max_epochs=3"


def test_without_optuna_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "/path/to/survcli[optuna]" in refused("select-architecture", *OPTUNA, *QUICK, "--out", "run")
    assert not Path("run").exists()


def test_proposals_close_in_on_a_known_minimum_and_follow_from_the_seed():
    def searched(seed):
        space = {"rate": Range(low=1e-4, high=1, log=True), "width": Range(low=1, high=9), "layers": [[1], [2, 2]]}
        proposals = Proposals(space, {"rate": 0.1, "width": 1}, seed)
        for _ in range(6):
            proposals.tell([abs(np.log10(draw["rate"]) + 3) for draw in proposals.ask(8)])
        return proposals

    proposals = searched(0)
    assert np.mean(proposals.costs[-16:]) < 0.6  # random draws average 1.25
    assert {type(draw["width"]) for draw in proposals.draws} == {int}
    assert proposals.draws == searched(0).draws != searched(1).draws


def test_the_test_patients_outcomes_change_no_trial_and_the_best_can_be_trained_again():
    frame = clean().assign(split=lambda each: np.resize(["train", "train", "val", "test"], len(each)))
    other = frame.assign(time=frame["time"].where(frame["split"] != "test", frame["time"].to_numpy()[::-1]))
    first, second = (
        selected(*saved(each, name), "split=column", *OPTUNA) for each, name in ((frame, "a.csv"), (other, "b.csv"))
    )
    pd.testing.assert_frame_equal(first.tables["search"], second.tables["search"])
    best = first.metrics["selection"]
    keys = [f"{key}={best[key]}" for key in ("model.hidden", "optimizer.lr")]
    given = *saved(frame), "split=column", "model=gated", "loss=exponential", "model.folds=2", "trainer.max_epochs=3"
    again = trained(*given, *keys).predictions.query("split == 'test'")["risk"].to_numpy()
    assert again == approx(first.predictions.query("split == 'test'")["risk"].to_numpy(), abs=1e-4)


def test_a_batch_is_one_fit_and_a_resumed_search_repeats_none(monkeypatch):
    fit, members, stop_at = engine.train, [], [2]

    def counted(loop, *arguments):
        if len(members) in stop_at:
            stop_at.clear()
            raise OSError("interrupted")
        members.append(len(loop.data.members))
        return fit(loop, *arguments)

    monkeypatch.setattr(engine, "train", counted)
    command = "select-architecture", *saved(clean()), *OPTUNA, *QUICK
    refused(*command, "--out", "cut")
    survcli("resume", "cut")
    assert members == [8, 8, 8]
    survcli(*command, "--out", "whole")
    assert same_results("whole", "cut")
    assert "Optuna" in Path("whole/report.html").read_text()


def test_a_batch_that_diverges_does_not_end_the_search():
    keys = "optimizer.rule=sgd", "select.space.optimizer.lr=choice(1e30,0.001)", "select.trials=5", "select.batch=1"
    table = selected(*saved(clean()), *OPTUNA, *keys).tables["search"]
    assert table["cost_cv"].isna().tolist() == (table["optimizer.lr"] > 1).tolist()
    assert (table["selected"][0], table["optimizer.lr"].nunique()) == (True, 2)


def test_a_plain_modules_arguments_are_searched():
    keys = "model._target_=tests.modules.Net", "select.space.model.units=interval(2,4)", "select.trials=2"
    results = selected(*saved(clean()), *OPTUNA, *keys)
    assert results.predictor.model.estimator.arguments["units"] == results.metrics["selection"]["model.units"]


def test_a_slide_models_trials_are_fitted_one_by_one():
    given = *images.arguments(images.embedding_cohort(60), "embeddings"), "evaluation.heatmaps=0", "model.folds=2"
    table = selected(*given, *OPTUNA, "select.trials=2", "select.space.model.hidden=interval(0,8)").tables["candidates"]
    assert table["selected"].tolist() == (table["cost_val"] == table["cost_val"].min()).tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["select.space.model.hiden=[1]"], "Did you mean model.hidden?"),
        (["select.space.model.hidden=interval(0,3)"], "hidden=0"),
        (["select.space.optimizer.lr=tag(log,interval(0,1))"], "low > 0"),
        (["model=linear"], "not trained by an optimiser"),
        (["model=ensemble"], "no usual space"),
    ],
)
def test_a_wrong_space_is_refused(keys, message):
    assert message in refused("select-architecture", *saved(clean()), *OPTUNA, *keys, *QUICK)
