"""What becomes of a run that stops, and of its folder."""

import json
from pathlib import Path

import numpy as np
import pytest

from survcli.errors import FitError, InputError
from survcli.models.linear import Linear
from survcli.selection.study import Study
from survcli.store.folder import Status, StoredRun
from survcli.training import engine
from tests.support import QUICK, clean, read_json, refused, saved, survcli

NETWORK = ("model=mlp", "model.restarts=1", "trainer.max_epochs=5", *QUICK)


def raising(error):
    def fail(*arguments, **keywords):
        raise error

    return fail


def test_a_run_that_diverged_is_kept_and_starts_again_as_its_message_says():
    output = refused("train", *NETWORK, "optimizer.rule=sgd", "optimizer.lr=1e300", "--out", "my run")
    assert "diverged" in read_json("my run/run.json")["error"]
    assert "survcli resume 'my run'" in output
    assert "survcli train --config 'my run/config.yaml' KEY=VALUE" in output
    survcli("train", "--config", "my run/config.yaml", "optimizer.lr=0.01")
    assert StoredRun.open(Path("my run")).status is Status.FAILED


def test_bad_input_after_training_costs_no_training(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Study, "evaluate", raising(InputError("no.")))
        refused("train", *NETWORK, "--out", "run")
    monkeypatch.setattr(engine, "train", raising(AssertionError("it trained again")))
    survcli("resume", "run")
    assert StoredRun.open(Path("run")).status is Status.FINISHED


@pytest.mark.parametrize(("owner", "step", "error"), [(Linear, "fit", FitError), (Study, "evaluate", InputError)])
def test_a_fit_without_checkpoints_is_kept_too(monkeypatch, owner, step, error):
    monkeypatch.setattr(owner, step, raising(error("no.")))
    refused("train", "model=linear", *QUICK, "--out", "run")
    assert StoredRun.open(Path("run")).can_resume


def test_input_that_is_refused_before_any_fit_leaves_the_folder_free():
    assert "resume" not in refused("train", "model=linear", "model.formula=agee", *QUICK, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize("fault", ["one event", "one arm"])
def test_the_last_fold_is_checked_before_the_first_is_trained(monkeypatch, fault):
    monkeypatch.setattr(engine, "train", raising(AssertionError("it trained")))
    frame = clean()[:90].assign(part=np.repeat([1, 2, 3], 30))
    if fault == "one event":
        frame, keys = frame.assign(event=(frame.index >= 59) * 1), []
    else:
        frame, keys = frame.assign(arm=(frame.index >= 75) * 1), ["data.treatment=arm"]
    keys += ["split=kfold", "split.column=part", "data.trust=[part]"]
    assert "in fold 3, " in refused("train", *saved(frame), *NETWORK, *keys, "--out", "run")
    assert not Path("run").exists()


def test_only_work_finishes_a_run_and_nothing_follows():
    run = StoredRun.claim("train", Path("run"), {})
    with pytest.raises(RuntimeError, match="is queued, and cannot become finished"):
        run.become(Status.FINISHED)
    run.become(Status.RUNNING)
    run.become(Status.FINISHED)
    assert not any(map(StoredRun.open(run.folder).status.may_become, Status))


def test_an_earlier_release_can_still_resume_its_run_after_this_one_has_listed_it():
    StoredRun.claim("train", Path("run"), {})
    record = read_json("run/run.json") | {"format_version": 1, "versions": {"survcli": "0.1.0"}}
    Path("run/run.json").write_text(json.dumps(record))
    survcli("runs", "run")
    assert "Resume it with that version" in refused("resume", "run")
    assert [read_json("run/run.json")[key] for key in ("format_version", "status")] == [1, "killed"]
