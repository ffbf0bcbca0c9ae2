"""The population engine."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pytest import approx
from torch.optim import SGD, Adam, AdamW
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, LinearLR, SequentialLR

from survcli.cohort import Remarks
from survcli.errors import InputError
from survcli.losses.base import Objective
from survcli.models import mlp
from survcli.models.mlp import Mlp
from survcli.models.neural import stopping_task
from survcli.training import narrowing, population
from survcli.training.population import train_population
from tests.support import configured, prepared, trained


def grid(*arguments):
    config = configured("model=mlp", "data=simulated", "data.patients=300", "trainer.max_epochs=25", *arguments)
    partition = prepared("data=simulated", "data.patients=300").partition()
    _, task = stopping_task(partition.train, partition.val, config.recipe, Remarks())
    return task, [member for h in (1, 3, 4) for member in Mlp(hidden=h, restarts=2).members(config.recipe)]


def assert_same(found, expected):
    assert found.iteration == expected.iteration
    torch.testing.assert_close(found.weights, expected.weights, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "arguments", [["loss=exponential"], ["loss=cox"], ["loss=weibull", "optimizer=robbins_monro"]], ids=" ".join
)
def test_a_member_ends_with_the_weights_it_gets_alone(arguments):
    task, members = grid(*arguments)
    for member, together in zip(members, train_population(task, members), strict=True):
        assert_same(together, train_population(task, [member])[0])


def test_members_keep_their_own_optimiser_settings():
    task, members = grid()
    changes = [{}, {"lr": 0.1, "clip": 0.01}, {"weight_decay": 1.0, "warmup": 3}, {"rule": "rmsprop"}]
    changes += [{"rule": "sgd", "momentum": 0.5}, {"rule": "sgd", "schedule": "cosine"}]
    members = [replace(m, optimizer=m.optimizer.replace(**own)) for m, own in zip(members, changes, strict=True)]
    for member, together in zip(members, train_population(task, members), strict=True):
        assert_same(together, train_population(task, [member])[0])


def test_one_forward_pass_a_step_changes_nothing(monkeypatch):
    task, members = grid()
    folds = np.arange(len(task.train)) % len(members)
    task = replace(task, validation=None)
    members = [replace(member, held_out=folds == fold) for fold, member in enumerate(members)]
    shared = train_population(task, members)
    monkeypatch.setattr(mlp.OneHiddenLayer, "same_in_training", False)
    for found, expected in zip(shared, train_population(task, members), strict=True):
        assert_same(found, expected)
        assert found.curve == approx(expected.curve)


@pytest.mark.parametrize(
    ("arguments", "has_folds"),
    [
        (["model=deepsurv", "model.hidden=4", "loss=cox"], False),
        (["model=deepsurv", "model.hidden=4", "loss=deephit", "optimizer.rule=sgd", "trainer.batch_size=64"], True),
        (["model=gated", "loss=weibull"], True),
    ],
)
def test_leaving_out_the_members_that_have_stopped_changes_nothing(arguments, has_folds, monkeypatch):
    config, (task, _) = configured(*arguments), grid(*(key for key in arguments if not key.startswith("model")))
    task, rows = replace(task, patience=3), np.arange(len(task.train))
    members = config.model.replace(restarts=4).members(config.recipe)
    members = [replace(m, optimizer=m.optimizer.replace(lr=0.02 * 3**k)) for k, m in enumerate(members)]
    members[0] = replace(members[0], stop=2)
    if has_folds:
        task = replace(task, validation=None, scored=rows % 3 == 0)
        members = [replace(member, held_out=rows % 4 == fold) for fold, member in enumerate(members)]
    monkeypatch.setattr(narrowing, "IDLE_ACTIVATIONS", 1)
    narrowed = train_population(task, members)
    monkeypatch.setattr(narrowing, "can_narrow", lambda *_: False)
    assert len({np.isfinite(each.curve).sum() for each in narrowed}) > 2
    for found, expected in zip(narrowed, train_population(task, members), strict=True):
        assert_same(found, expected)
        assert_same(found.blind or found, expected.blind or expected)


def test_a_loss_that_cannot_cut_its_batches_is_bound_again_for_each(monkeypatch):
    task, members = grid("loss=cox", "trainer.batch_size=50", "trainer.max_epochs=4")
    on_device = train_population(task, members)
    monkeypatch.setattr(Objective, "has_batches", False)
    for found, expected in zip(train_population(task, members), on_device, strict=True):
        assert_same(found, expected)


def test_chunks_and_blocks_of_patients_change_nothing(monkeypatch):
    task, members = grid("trainer.accelerator=cpu")
    whole = train_population(task, members)
    monkeypatch.setattr(population, "FLOATS_PER_FIT", 10_000)
    monkeypatch.setattr(mlp, "ACTIVATIONS_PER_CPU_BLOCK", 200)
    monkeypatch.setattr(mlp, "MIN_BLOCK", 1)
    assert len(list(population._chunks(task, members))) > 1
    for found, expected in zip(train_population(task, members), whole, strict=True):
        assert_same(found, expected)


@pytest.mark.parametrize("rule", ["adam", "sgd", "adamw"])
def test_training_matches_a_plain_torch_loop(rule):
    keys = [f"optimizer.rule={rule}", "optimizer.lr_decay=0.1"]
    if rule == "adamw":
        keys = ["optimizer=adamw", "optimizer.weight_decay=2", "optimizer.schedule=cosine", "optimizer.warmup=4"]
    task, members = grid("loss=exponential", *keys, "optimizer.clip=0.02")
    start = members[-1].architecture.network(members[-1:], 13, task.loss)
    w, v, c = (p.detach().clone().requires_grad_() for p in (start.hidden, start.output, start.bias))
    options = {"adam": {}, "sgd": {"momentum": 0.9, "nesterov": True}, "adamw": {"weight_decay": 2}}[rule]
    optimizer = {"adam": Adam, "sgd": SGD, "adamw": AdamW}[rule]([w, v, c], lr=0.01, **options)
    if rule == "adamw":
        stages = [LinearLR(optimizer, 1 / 5, total_iters=4), CosineAnnealingLR(optimizer, 21)]
        schedule = SequentialLR(optimizer, stages, [4])
    else:
        schedule = LambdaLR(optimizer, lambda i: 1 / (1 + 0.1 * i))

    def cost(sample):
        x, time, event = (torch.tensor(a).float() for a in (sample.x, sample.outcome.time, sample.outcome.event))
        hazard = task.loss.rate_ * ((x @ w[:, :-1].T + w[:, -1]).sigmoid() @ v + c).exp().flatten()
        return time * hazard - event * hazard.log()

    curve = []
    for _ in range(25):
        optimizer.zero_grad()
        cost(task.train).mean().backward()
        torch.nn.utils.clip_grad_norm_([w, v, c], 0.02)
        optimizer.step()
        schedule.step()
        curve.append(cost(task.validation).sum().item())
    found = train_population(task, members)[-1]
    assert found.curve == approx(curve, rel=1e-5)
    assert found.iteration == np.argmin(curve) + 1


def test_a_member_stops_where_it_is_told():
    task, members = grid()
    validated = train_population(task, members)[2]
    stopped = train_population(
        replace(task, validation=None), [replace(members[2], stop=validated.iteration), members[0]]
    )
    assert_same(stopped[0], validated)
    assert stopped[1].iteration == 25


def test_a_member_that_diverges_leaves_the_others_alone():
    task, members = grid("loss=exponential")
    wild = replace(members[0], optimizer=members[0].optimizer.replace(lr=1e4))
    lost, *others = train_population(task, [wild, *members[1:]])
    assert lost.diverged
    for found, expected in zip(others, train_population(task, members[1:]), strict=True):
        assert_same(found, expected)


def test_the_user_is_told_if_every_restart_diverges():
    with pytest.raises(InputError, match=r"optimizer\.lr"):
        trained("model=mlp", "loss=exponential", "optimizer.lr=1e4", "trainer.max_epochs=5")


@pytest.mark.parametrize("activation", ["sigmoid", "smooth_abs"])
def test_the_written_out_gradient_is_right_for_several_outputs(activation):
    torch.manual_seed(0)
    x, w, v = (torch.randn(shape, dtype=torch.float64) for shape in [(7, 3), (6, 3), (6, 2)])
    layout = torch.tensor([0, 1, 1, 2, 2, 2]), torch.tensor([0, 1, 3]), activation
    assert torch.autograd.gradcheck(mlp._SumOfUnits.apply, (x, w.requires_grad_(), v.requires_grad_(), *layout))


def test_a_slurm_allocation_does_not_start_several_processes(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    task, members = grid()
    assert len(train_population(task, members)) == len(members)
