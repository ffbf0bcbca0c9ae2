"""The engine's use of Lightning."""

import gc
import os
import pickle
import re
import signal
import weakref
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
import yaml
from pytest import approx

from survcli import console
from survcli.config import overrides
from survcli.config.load import Request, load_config
from survcli.stats.concordance import harrell_c
from survcli.tracking import contents
from survcli.training import engine, hooks, journal, table_fit
from survcli.training.checkpoints import Checkpoint
from survcli.training.population import train_population
from survcli.training.table_fit import OneStepFit, TableFit
from tests import images
from tests.commands.test_resume import interrupted_after
from tests.support import QUICK, configured, prepared, refused, same_results, survcli
from tests.training.test_engine import assert_same, grid
from tests.visits import BRIEF, FOLLOW_UP, registry, visits


@pytest.fixture
def no_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("key", ["trainer.batch_size=null", "trainer.batch_size=64", "trainer.gradient_clip_val=1"])
def test_a_finished_fit_is_freed_without_a_garbage_collection(monkeypatch, no_collection, key):
    held, stand_in_cost = [], TableFit.stand_in_cost

    def note(fit, outputs, batch):
        parts = fit.network, fit.data.x, fit.optimizer, *fit.stoppers, *fit.network.parameters(), outputs
        held.extend(map(weakref.ref, parts))
        return stand_in_cost(fit, outputs, batch)

    monkeypatch.setattr(TableFit, "stand_in_cost", note)
    results = train_population(*grid("trainer.max_epochs=2", "optimizer.warmup=1", key))
    assert len(held) > len(results)
    assert [each() for each in held if each() is not None] == []


@pytest.mark.parametrize("batch_size", ["null", "64"])
def test_all_epochs_in_one_step_give_the_results_of_a_step_for_each_batch(monkeypatch, batch_size):
    job = grid(f"trainer.batch_size={batch_size}", "optimizer.schedule=cosine", "optimizer.clip=0.05")
    fast = train_population(*job)
    monkeypatch.setattr(table_fit, "OneStepFit", TableFit)
    for found, expected in zip(fast, train_population(*job), strict=True):
        assert torch.equal(found.weights, expected.weights)
        assert found.curve.tolist() == expected.curve.tolist()


@pytest.mark.parametrize("kind", [OneStepFit, TableFit])
def test_sigterm_ends_a_fit_after_the_step_that_it_arrives_in(monkeypatch, kind):
    steps, outputs = [], TableFit.outputs

    def terminated(fit, batch):
        steps.append(batch)
        os.kill(os.getpid(), signal.SIGTERM)
        return outputs(fit, batch)

    monkeypatch.setattr(table_fit, "OneStepFit", kind)
    monkeypatch.setattr(TableFit, "outputs", terminated)
    with pytest.raises(SystemExit):
        train_population(*grid("trainer.batch_size=64"))
    assert len(steps) == 1


MLP = ("model=mlp", "model.restarts=2", "trainer.max_epochs=12", "data=simulated", "data.patients=300")
RECORDER = f"{__name__}.Recorder"
SWA = "{_target_:StochasticWeightAveraging,swa_lrs:0.02,swa_epoch_start:2,annealing_epochs:3}"
EMA = "{_target_:EMAWeightAveraging,decay:0.9}"
seen = []


class Recorder(pl.Callback):
    def on_validation_end(self, trainer, module):
        seen.append((trainer.current_epoch, trainer.global_step, float(trainer.callback_metrics["val_loss"])))


@pytest.fixture(autouse=True)
def nothing_seen():
    seen.clear()


def test_callbacks_loggers_and_the_profiler_see_the_losses_and_change_no_result():
    survcli("train", *MLP, *QUICK, "trainer.batch_size=64", "--out", "plain")
    callbacks = f"[{{_target_:ModelCheckpoint,monitor:val_loss}},LearningRateMonitor,{{_target_: {RECORDER}}}]"
    keys = f"trainer.callbacks={callbacks}", "trainer.logger=CSVLogger", "trainer.profiler=simple"
    survcli("train", *MLP, *QUICK, "trainer.batch_size=64", *keys, "--out", "run")
    assert same_results("plain", "run")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "outputs", "plain", "run"]

    ours, fit = pd.read_csv("plain/training/losses.csv"), Path("run/training/fit-1")
    logged = pd.read_csv(fit / "lightning_logs/version_0/metrics.csv").groupby("epoch").first()
    for name in ("train_loss", "val_loss", "lr"):
        assert logged[name].tolist() == approx(ours[name].tolist())
    epochs, steps, losses = zip(*seen, strict=True)
    assert (epochs, steps) == (tuple(range(12)), tuple(steps[0] * epoch for epoch in range(1, 13)))
    assert losses == approx(ours["val_loss"].tolist())
    (file,) = fit.rglob("*.ckpt")
    best = torch.load(file, weights_only=True)
    assert best["epoch"] == ours["val_loss"].idxmin()
    assert all(name.startswith("network.") for name in best["state_dict"])
    assert "training_step" in (fit / "fit-profile.txt").read_text()


def test_early_stopping_ends_a_fit_at_the_same_epoch_when_it_is_resumed():
    early = "+trainer.callbacks.early"
    stop = f"{early}._target_=lightning.pytorch.callbacks.EarlyStopping", f"{early}.monitor=val_loss"
    stop += f"{early}.min_delta=100", f"{early}.patience=5", f"+trainer.callbacks.mine._target_={RECORDER}"
    command = "train", *MLP, *QUICK, *stop, "trainer.checkpoint_seconds=0"
    survcli(*command, "--out", "whole")
    whole = seen[:]
    assert len(whole) == 6  # the first epoch, and five without an improvement of 100
    assert "callbacks: EarlyStopping and Recorder" in Path("whole/report.html").read_text()
    seen.clear()
    with interrupted_after(3, SystemExit(143)):
        survcli(*command, "--out", "cut", status=143)
    survcli("resume", "cut")
    assert seen == whole[:4] + whole[3:]  # the fourth epoch had no checkpoint
    assert same_results("whole", "cut")


def test_callbacks_are_read_alike_from_yaml_python_and_the_command_line():
    entry = {"_target_": "EarlyStopping", "monitor": "val_loss", "patience": 2, "strict": False}
    Path("mine.yaml").write_text(yaml.safe_dump({"trainer": {"callbacks": {"early": entry | {"patience": 9}}}}))
    requests = [
        Request("train", {"trainer.callbacks.early.patience": "2"}, config_file=Path("mine.yaml")),
        Request("train", overrides.from_python({"trainer.callbacks": [entry]})),
        Request("train", overrides.from_python({"trainer.callbacks": entry})),
        Request("train", {"trainer.callbacks": "{_target_:EarlyStopping,monitor:val_loss,patience:2,strict:false}"}),
    ]
    assert [load_config(each).trainer.callbacks for each in requests] == [(entry,)] * 4


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        (["trainer.callbacks=EarlyStoping"], "Did you mean EarlyStopping?"),
        (["trainer.callbacks=EarlyStopping"], "monitor"),
        (["trainer.callbacks={monitor:val_loss}"], "needs a _target_"),
        (["trainer.callbacks=pathlib.Path"], "Give a subclass"),
        (["trainer.callbacks=LearningRateFinder"], "select=optuna"),
        (["trainer.callbacks={_target_:EMAWeightAveraging,update_starting_at_step:99}"], "never moved"),
        ([f"trainer.callbacks=[{SWA},{{_target_:EarlyStopping,monitor:lr}}]"], "only after the last epoch"),
        (["trainer.callbacks={_target_:ModelCheckpoint,monitor:val_acc}"], "does not log it"),
        (["trainer.logger=MLFlowLogger"], "already sends the losses"),
        (["trainer.profiler=[simple,advanced]"], "Choose one"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(settings, reason):
    assert reason in refused("train", *MLP, *QUICK, *settings)


def test_progress_shows_the_loss(monkeypatch, capsys):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", -1)
    train_population(*grid())
    assert re.search(r"\d+%, train_loss [\d.]+, val_loss [\d.]+", capsys.readouterr().out)


def test_quick_epochs_are_read_from_the_device_in_one_batch(monkeypatch):
    batches = []
    monkeypatch.setattr(engine, "SECONDS_BETWEEN_READINGS", 1e6)
    monkeypatch.setattr(journal.Journal, "append", lambda _, fit, rows: batches.append([row["epoch"] for row in rows]))
    with journal.keeping(Path("run"), has_folds=False):
        train_population(*grid("trainer.max_epochs=31"))
    assert [epoch for batch in batches for epoch in batch] == [*range(1, 26), 26, 28, 30, 31]
    assert len(batches) <= 2


class Plain(torch.nn.Sequential):
    def __init__(self, inputs, outputs):
        nn = torch.nn
        super().__init__(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, outputs))


TABLE = "data=simulated", "data.patients=300", "model.restarts=1", "trainer.batch_size=64"
KINDS = {
    "population": lambda: (*TABLE, "model=mlp"),
    "module": lambda: (*TABLE, "model=module", f"model.module={__name__}.Plain"),
    "slides": lambda: (
        *images.arguments(images.embedding_cohort(60), "embeddings"),
        *("model.restarts=1", "model.folds=null", "model.hidden=4", "loss=exponential"),
    ),
    "visits": lambda: (*visits(registry(60), *FOLLOW_UP), "model=recurrent", "model.hidden=4", "model.folds=null"),
    "phenotypes": lambda: (*visits(registry(60)), *BRIEF),
}
ONE_OPTIMISER = [kind for kind in KINDS if kind != "phenotypes"]


def fitter(kind):
    """Return a function that fits a model of this kind, with further keys, and returns its weights."""
    given = "trainer.batch_size=16", *KINDS[kind](), "trainer.max_epochs=5"
    partition = prepared(*given).partition()

    def fit(*keys, folder=None):
        config = configured(*given, *keys)
        trainer = config.trainer.replace(checkpoint_folder_=folder)
        return config.model.fit(partition.train, partition.val, replace(config.recipe, trainer=trainer)).arrays()

    return fit


def weights_of(module):
    return torch.cat([each.detach().flatten() for each in module.parameters()])


class Gradients(pl.Callback):
    """This notes the hooks of each step, and the norm of the gradient that the optimiser has used."""

    def on_before_backward(self, trainer, module, loss):
        seen.append("before")

    def on_after_backward(self, trainer, module):
        seen.append("after")

    def on_before_optimizer_step(self, trainer, module, optimizer):
        seen.append("step")
        self.parameters = optimizer.param_groups[0]["params"]

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        assert outputs["loss"].isfinite()
        seen.append(float(torch.cat([p.grad.flatten() for p in self.parameters if p.grad is not None]).norm()))


@pytest.mark.parametrize("kind", KINDS)
def test_callbacks_see_each_backward_pass_and_step_and_lightning_clips_the_gradient(kind):
    fitter(kind)(f"trainer.callbacks={__name__}.Gradients", "trainer.gradient_clip_val=0.001", "trainer.max_epochs=2")
    calls, norms = ([each for each in seen if isinstance(each, sort)] for sort in (str, float))
    assert calls == ["before", "after", "step"] * (len(calls) // 3)
    assert len(norms) > 2
    assert max(norms) == approx(0.001, rel=1e-3)


def test_each_member_is_clipped_apart():
    clipped = train_population(*grid("trainer.gradient_clip_val=0.02", "optimizer.rule=sgd"))
    for found, expected in zip(
        clipped, train_population(*grid("optimizer.clip=0.02", "optimizer.rule=sgd")), strict=True
    ):
        assert_same(found, expected)


class FrozenOutput(pl.Callback):
    def setup(self, trainer, module, stage):
        seen.append(module.network.output.requires_grad_(False).clone())

    def on_before_optimizer_step(self, trainer, module, optimizer):
        module.network.hidden.grad = torch.ones_like(module.network.hidden)
        optimizer.param_groups[0]["lr"] = 0.5

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        assert torch.equal(module.network.output, seen[0])
        assert any(each is module.network.output for each in trainer.optimizers[0].param_groups[0]["params"])
        seen.append(module.network.hidden.detach().clone())


def test_a_callback_can_freeze_a_parameter_and_change_a_gradient_and_the_learning_rate():
    keys = "optimizer.rule=sgd", "optimizer.momentum=0", "trainer.max_epochs=2"
    train_population(*grid(*keys, f"trainer.callbacks={__name__}.FrozenOutput"))
    assert (seen[1] - seen[2]).numpy() == approx(0.5)


def test_gradients_accumulated_over_equal_batches_are_the_gradient_of_them_all():
    keys = "loss=exponential", "optimizer.rule=sgd", "trainer.max_epochs=3"
    task, members = grid(*keys)
    assert len(task.train) % 3 == 0
    thirds = "trainer.callbacks={_target_:GradientAccumulationScheduler,scheduling:{0:3}}"
    accumulated = train_population(*grid(*keys, f"trainer.batch_size={len(task.train) // 3}", thirds))
    for found, expected in zip(accumulated, train_population(task, members), strict=True):
        assert_same(found, expected)


class EachStep(pl.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        seen.append((trainer.is_last_batch, weights_of(module)))


@pytest.mark.parametrize("averaging", [EMA, SWA], ids=["ema", "swa"])
@pytest.mark.parametrize("kind", ONE_OPTIMISER)
def test_the_average_of_the_weights_is_saved_and_survives_an_interruption(kind, averaging):
    fit, keys = fitter(kind), (f"trainer.callbacks=[{__name__}.EachStep,{averaging}]", "optimizer.lr_decay=0.1")
    saved = fit(*keys)
    if averaging == EMA:
        expected = reduce(lambda mean, weights: 0.9 * mean + 0.1 * weights, [weights for _, weights in seen])
    else:  # of the weights at the start of the second epoch and of each later one
        expected = torch.stack([weights for is_last, weights in seen if is_last][:-1]).mean(0)
    found = np.concatenate([each.ravel() for each in saved.values()])
    is_saved = np.abs(expected.numpy()[:, None] - found).min(1) < 1e-6
    assert (~is_saved).sum() <= 1  # a model of a loss without an intercept moves its bias afterwards

    keys += ("trainer.checkpoint_seconds=0",)
    with interrupted_after(3, OSError()), pytest.raises(OSError):  # noqa: PT011
        fit(*keys, folder=Path("checkpoints"))
    seen.clear()
    np.testing.assert_equal(fit(*keys, folder=Path("checkpoints")), saved)
    assert sum(is_last for is_last, _ in seen) == 2


@pytest.mark.parametrize("kind", ["module", "phenotypes"])
def test_a_checkpoint_without_lightnings_counters_resumes_on_its_schedule(kind):
    """That is how earlier releases wrote them."""
    fit, keys, folder = fitter(kind), ("optimizer.schedule=cosine", "trainer.checkpoint_seconds=0"), Path("checkpoints")
    last_fit = 0
    if kind == "phenotypes":
        with interrupted_after(None) as written:
            fit(*keys, folder=Path("others"))
        last_fit = len(written) - 5
    with interrupted_after(last_fit + 2, OSError()), pytest.raises(OSError):  # noqa: PT011
        fit(*keys, folder=folder)
    for checkpoint in map(Checkpoint, folder.iterdir()):
        checkpoint.write({k: v for k, v in checkpoint.read().items() if k not in ("lightning", "groups", "uncounted")})
    with interrupted_after(1, OSError()) as written, pytest.raises(OSError):  # noqa: PT011
        fit(*keys, folder=folder)
    assert written == [3]
    np.testing.assert_equal(fit(*keys, folder=folder), fit(*keys))


class Logs(pl.Callback):
    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        module.log("my/epoch", float(trainer.current_epoch), on_step=False, on_epoch=True)

    def on_validation_end(self, trainer, module):
        seen.append(float(trainer.callback_metrics["val_c_index"]))


@pytest.mark.parametrize("kind", ONE_OPTIMISER)
def test_the_concordance_and_what_callbacks_log_are_among_the_curves_for_mlflow(kind):
    with journal.keeping(Path("run"), has_folds=False):
        fitter(kind)(f"trainer.callbacks=[{__name__}.Logs,LearningRateMonitor]", "trainer.max_epochs=3")
    curves = pd.DataFrame(contents._curves(journal.Journal.of(Path("run")))).pivot(index="step", columns="name")[
        "value"
    ]
    assert curves["val_c_index"].tolist() == approx(seen)
    assert curves["my_epoch"].to_dict() == {1: 0, 2: 1, 3: 2}
    assert curves.filter(like="lr-").iloc[:, 0].tolist() == approx(curves["lr"].tolist())


def test_the_logged_concordance_is_that_of_the_validation_patients():
    task, members = grid(f"trainer.callbacks={__name__}.Logs", "trainer.max_epochs=6")
    (best,) = train_population(task, members[-1:])
    network = members[-1].architecture.network(members[-1:], task.train.x.shape[1], task.loss)
    network.load_members([best.weights])
    risk = task.loss.risk(network(torch.tensor(task.validation.x).float())[0].detach().numpy())
    assert seen[best.iteration - 1] == approx(harrell_c(task.validation.outcome, risk))


def test_a_callback_that_cannot_be_pickled_still_reaches_a_spawned_process():
    entry = {"_target_": "EMAWeightAveraging", "decay": 0.9}
    sent = hooks.for_spawning(hooks.build("callbacks", entry, Path()), entry, Path())
    assert isinstance(pickle.loads(pickle.dumps(sent)), pl.callbacks.EMAWeightAveraging)
