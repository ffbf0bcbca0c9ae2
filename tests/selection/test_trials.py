"""Searching the keys of a loss, whose trials are compared by their predictions."""

import numpy as np
import pytest

from tests.support import configured, selected
from tests.truth.cohorts import DESIGNS

NET = "model=deepsurv", "loss=logistic_hazard", "trainer.max_epochs=5", "model.depth=1", "model.hidden=4"


@pytest.mark.parametrize(
    "keys",
    [
        ("select=search", "select.trials=3", "select.folds=2"),
        ("select=optuna", "select.trials=3", "select.folds=2"),
        ("select=tune", "select.trials=3", "select.inner_folds=2"),
    ],
)
def test_the_saved_model_has_the_loss_of_the_best_trial(keys):
    results = selected(*NET, *keys, "select.space.loss.bins=[3,6]")
    trials = results.tables["trials"]
    best = trials[trials["selected"]].iloc[0]
    assert best["score"] == trials["score"].max()
    assert results.predictor.model.loss.bins == best["loss.bins"] == results.metrics["selection"]["loss.bins"]


def test_typed_keys_are_kept_and_the_others_are_spread_evenly():
    config = configured(*NET, "select=tune", "loss.bins=7", "model.restarts=2", command="select-architecture")
    draws = config.select.draws(config.model, config.recipe)
    assert {(each["loss.bins"], each["model.hidden"], each["model.folds"]) for each in draws} == {(7, 4, None)}
    assert np.diff(sorted(each["model.dropout"] for each in draws)).max() <= 0.06


def test_the_methods_name_only_the_scores_that_chose():
    svm = "model._target_=sksurv.svm.FastSurvivalSVM", "select.space.model.alpha=[0.1,1]", "select.inner_folds=2"
    config, patients = configured(*svm, command="select-architecture"), DESIGNS[0].as_cohort(DESIGNS[0].cohort(80, 0))
    assert "the best Harrell's C in" in config.select.fit(patients, None, config.model, config.recipe).description
