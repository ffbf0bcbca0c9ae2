"""Calls from several threads of one program."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from sksurv.util import Surv

import survcli
from survcli import process
from survcli.sklearn import SurvivalEstimator
from tests.support import QUICK, clean

DROPOUT = ("model=deepsurv", "model.restarts=1", "trainer.max_epochs=15")  # which draws from torch's own generator


def test_calls_in_threads_give_what_they_give_alone():
    frame = clean()[:200]
    covariates, outcome = frame.drop(columns=["time", "event"]), Surv.from_dataframe("event", "time", frame)

    def trained(seed):
        return survcli.train(frame, *DROPOUT, *QUICK, time="time", event="event", seed=seed).predict(frame)["risk"]

    def fitted():
        return SurvivalEstimator(settings=DROPOUT).fit(covariates, outcome).predict(covariates)

    calls = [partial(trained, 1), partial(trained, 2), fitted]
    alone, state = [call() for call in calls], torch.get_rng_state()
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda call: call(), calls))
    np.testing.assert_array_equal(together, alone)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_command_shows_numerical_warnings(monkeypatch):
    for name in ("signal.signal", "gc.set_threshold", "atexit.register"):
        monkeypatch.setattr(name, lambda *arguments: None)
    with warnings.catch_warnings(record=True, action="default") as shown, process.temporary_environment():
        process.set_up()
        np.log(np.zeros(1))
    assert [each.category for each in shown] == [RuntimeWarning]
