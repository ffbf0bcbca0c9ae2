"""A checkpoint gives back what was written or nothing, and belongs to one fit."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from survcli.cohort import Remarks
from survcli.commands.train import study_of
from survcli.models.neural import stopping_task
from survcli.models.phenotypes.base import fit_together
from survcli.training import engine
from survcli.training.checkpoints import Checkpoint, digest
from survcli.training.population import train_population
from tests.support import configured, prepared
from tests.visits import registry, visits


def study(*arguments, folder=Path("checkpoints")):
    return study_of(configured(*arguments), prepared(*arguments), folder)


def test_nested_tensors_and_values_come_back_exactly():
    weights = torch.rand(3, 4)
    tensors = [weights, weights.T, weights.double(), weights.bfloat16(), weights > 0.5, weights[:, :0], weights[0, 0]]
    values = {"rng": np.random.default_rng(0).bit_generator.state, "cost": np.inf, "lr": 0.1 + 0.2, "best": None}
    checkpoint = Checkpoint(Path("fit.safetensors"))
    assert checkpoint.read() is None
    checkpoint.write({"tensors": tensors, "values": values})
    found = checkpoint.read()
    torch.testing.assert_close(found["tensors"], tensors, rtol=0, atol=0)
    assert found["values"] == values


def test_no_truncation_or_changed_byte_is_read_as_a_checkpoint(capsys):
    checkpoint = Checkpoint(Path("fit.safetensors"))
    checkpoint.write({"weights": torch.rand(2, 2, dtype=torch.float64), "epochs": 3})
    whole = checkpoint.path.read_bytes()
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]):
            checkpoint.path.write_bytes(damaged)
            assert checkpoint.read() is None
    save_file({"weights": torch.ones(2)}, checkpoint.path)
    assert checkpoint.read() is None
    assert "fit.safetensors is damaged" in capsys.readouterr().out


def test_the_last_bit_of_a_double_does_not_change_a_checkpoints_name():
    x = np.random.default_rng(0).normal(size=(50, 3))
    assert digest([x, 0.3]) == digest([np.asfortranarray(np.nextafter(x, 9)), 0.1 + 0.2]) != digest([x + 1e-5, 0.3])


def test_a_fit_finds_its_own_checkpoint_and_no_other(monkeypatch):
    mlp = study("model=mlp", "model.restarts=1", "trainer.max_epochs=3")
    _, task = stopping_task(mlp.partition.train, mlp.partition.val, mlp.recipe, Remarks())
    (member,), outcome = mlp.estimator.members(mlp.recipe), task.train.outcome
    fits = [
        (task, member),
        (task, replace(member, seed=(9,))),
        (task, replace(member, stop=2)),
        (task, replace(member, optimizer=member.optimizer.replace(lr=0.5))),
        (task, replace(member, architecture=member.architecture.replace(hidden=7))),
        (replace(task, validation=None), member),
        (replace(task, trainer=task.trainer.replace(batch_size=64)), member),
        (replace(task, loss=configured("loss=weibull").loss.learn(outcome)), member),
        (replace(task, train=replace(task.train, x=-task.train.x)), member),
        (replace(task, train=replace(task.train, outcome=replace(outcome, event=~outcome.event))), member),
    ]
    first = [train_population(each, [own])[0].weights for each, own in fits]
    assert len(list(Path("checkpoints").iterdir())) == len(fits)
    monkeypatch.setattr(engine, "train", lambda *_: pytest.fail("a finished fit was trained again"))
    again = [train_population(each, [own])[0].weights for each, own in reversed(fits)]
    torch.testing.assert_close(again[::-1], first, rtol=0, atol=0)


def test_the_stages_and_models_of_visits_do_not_share_checkpoints():
    given = *visits(registry(50)), "model.hidden=[4,5]", "model.restarts=2", "trainer.max_epochs=2"
    estimators = [configured(*given, f"model={name}").model for name in ("actpc", "dcn_s2s")]
    estimators.append(estimators[0].replace(alpha=5.0))
    without, kept = (
        [model.arrays() for model in fit_together(estimators, each.partition.train, each.partition.val, each.recipe)]
        for each in (study(*given, folder=None), study(*given))
    )
    np.testing.assert_equal(kept, without)
    assert len(list(Path("checkpoints").iterdir())) == 3 + 3 * 2 * 2  # unclustered; models × restarts × stages
