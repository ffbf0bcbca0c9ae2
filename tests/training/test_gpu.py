"""What training on a table must do on a GPU. Most of it is checked on a pretend one, and the rest where one is real."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from pytest import approx
from torch.utils._python_dispatch import TorchDispatchMode

from survcli.cohort import Sample
from survcli.errors import InputError
from survcli.models.mlp import Mlp
from survcli.training import devices, population
from survcli.training.population import train_population
from survcli.training.table_fit import OneStepFit, TableData
from survcli.training.task import Task
from tests.models.test_outcome_fits import LOSSES, WITH_ENTRY, cohort
from tests.pretend_gpu import CPU, GPU, Devices, pretend_gpu
from tests.support import COX, QUICK, clean, configured, read_json, refused, saved, survcli
from tests.training.test_engine import assert_same, grid

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to have a GPU, or none")
BATCHES = ["trainer.batch_size=null", "trainer.batch_size=64"]


def folds(name, *arguments):
    """Three cross-fitted networks, on an outcome with every feature that the loss supports."""
    patients = cohort("competing", "weight", "strata", *["entry"] * (name in WITH_ENTRY))
    recipe = replace(configured("model=mlp", "trainer.max_epochs=8", *arguments).recipe, loss=LOSSES[name])
    x = np.random.default_rng(0).normal(size=(len(patients), 3))
    task = Task(recipe.loss_for(patients.outcome), recipe.trainer, 0, Sample(x, patients.outcome))
    members = Mlp(hidden=2, restarts=3).members(recipe)
    return task, [replace(each, held_out=np.arange(len(x)) % 3 == k) for k, each in enumerate(members)]


def ready_loop(task, members, device):
    network = members[0].architecture.network(members, task.train.x.shape[1], task.loss)
    fit = OneStepFit(network, TableData(task, members)).to(device)
    fit.configure_optimizers()
    return fit


def one_epoch(fit):
    list(fit.steps_of_an_epoch())


@without_gpu
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", LOSSES)
def test_no_step_makes_the_host_wait(name, batch):
    job = folds(name, batch, "optimizer.clip=1", "trainer.cuda_graph=false")
    with pretend_gpu() as operations:
        loop = ready_loop(*job, GPU)
        assert Devices.waits, "setting up copies the data"
        Devices.waits.clear()
        before = operations()
        one_epoch(loop)
        assert operations() > before
        assert Devices.waits == []


@pytest.mark.parametrize(
    ("loss", "batch", "most"), [("exponential", "null", 130), ("cox", "null", 170), ("cox", 64, 170)]
)
def test_the_operations_of_a_step_are_few_and_do_not_grow_with_the_population(loss, batch, most):
    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += not operation.is_view
            return operation(*args, **(kwargs or {}))

    task, members = grid(f"loss={loss}", f"trainer.batch_size={batch}", "trainer.accelerator=cpu")
    counts = []
    for copies in (1, 20):
        loop = ready_loop(task, members * copies, CPU)
        with Counter() as counter:
            one_epoch(loop)
        counts.append(counter.count / loop.data.steps_per_epoch)
    assert counts[0] == counts[1] <= most


def test_a_weight_costs_adams_16_bytes_and_4_for_its_best_value():
    task, members = grid("trainer.accelerator=cpu")
    task = replace(task, train=replace(task.train, x=np.zeros((len(task.train), 2000))))
    members = [replace(each, optimizer=each.optimizer.replace(lr=0.1 / (1 + k))) for k, each in enumerate(members)]
    loop = ready_loop(task, members, CPU)
    held = torch.utils._pytree.tree_leaves(
        [vars(loop.optimizer), vars(loop.parts["early_stopping"]), loop.optimizer.ownership.owners]
    )
    storages = {
        each.untyped_storage().data_ptr(): each.untyped_storage().nbytes() for each in held if torch.is_tensor(each)
    }
    assert sum(storages.values()) / len(loop.optimizer.weights) == approx(20, abs=0.1)


def test_running_out_of_memory_halves_the_chunk_and_then_says_what_to_lower(monkeypatch):
    def setup(room, data, *arguments, original=TableData.move_to):
        if len(data.members) > room:
            raise torch.OutOfMemoryError
        original(data, *arguments)

    task, members = grid("trainer.max_epochs=3")
    whole = train_population(task, members)
    monkeypatch.setattr(TableData, "move_to", lambda *arguments: setup(2, *arguments))
    for found, expected in zip(train_population(task, members), whole, strict=True):
        assert_same(found, expected)
    monkeypatch.setattr(TableData, "move_to", lambda *arguments: setup(0, *arguments))
    with pytest.raises(InputError, match=r"Lower trainer\.batch_size"):
        train_population(task, members)


@without_gpu
def test_chunks_follow_the_free_memory():
    task, members = grid()
    with pretend_gpu():
        assert len(list(population._chunks(task, members))) == 1
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.cuda, "mem_get_info", lambda: (2**17, 2**32))
            assert len(list(population._chunks(task, members))) == 2


def old_driver():
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040). Please update it.")


@without_gpu
@pytest.mark.parametrize("cause", ["driver on your system is too old", "compute capability 7.0", "hides every GPU"])
def test_a_job_whose_gpu_is_unusable_says_why(cause, monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if "hides" in cause else "0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(devices, "DRIVER_FOLDER", tmp_path)
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    with monkeypatch.context() as patch:
        if "capability" in cause:
            answers = {"is_available": True, "get_arch_list": ["sm_75", "sm_90a"], "get_device_capability": (7, 0)}
            for name, answer in (answers | {"get_device_name": "Tesla V100"}).items():
                patch.setattr(torch.cuda, name, lambda answer=answer: answer)
        reason = devices.why_no_gpu()
    assert cause in reason
    monkeypatch.setattr("survcli.commands.train.why_no_gpu", lambda: reason)
    monkeypatch.setattr("survcli.training.settings.why_no_gpu", lambda: reason)
    command = "train", *saved(clean()), *QUICK, "model=mlp", "trainer.max_epochs=1"
    assert cause in refused(*command, "trainer.accelerator=gpu")
    assert f"training is on the CPU. {reason}" in survcli(*command, "--out", "run")
    assert read_json("run/run.json").items() >= {"device": "cpu", "why_no_gpu": reason}.items()


def test_a_regression_is_fitted_on_the_cpu_and_says_so():
    assert "Device: cpu" in survcli("train", *saved(clean()), *QUICK, *COX, "--out", "run")
    assert "why_no_gpu" not in read_json("run/run.json")


@needs_gpu
@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("name", LOSSES)
def test_a_real_gpu_never_waits_agrees_with_the_cpu_and_repeats_itself(name, batch):
    on_cpu, eager, graph, again = (
        train_population(*folds(name, batch, key))
        for key in ("trainer.accelerator=cpu", "trainer.cuda_graph=false", "trainer.cuda_graph=true", "seed=0")
    )
    for expected, *found in zip(on_cpu, eager, graph, again, strict=True):
        assert found[0].curve == approx(expected.curve, rel=1e-3)
        assert all(torch.equal(each.weights, found[0].weights) for each in found)
    loop = ready_loop(*folds(name, batch, "trainer.cuda_graph=false"), GPU)
    with warnings.catch_warnings(action="ignore"), devices.deterministic(loop.settings):
        torch.cuda.set_sync_debug_mode("error")
        try:
            one_epoch(loop)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_real_gpu_gets_its_memory_back_and_survives_running_out(capsys):
    task, members = grid("loss=cox", "trainer.max_epochs=6")
    train = partial(train_population, task, members * 5000)
    whole = train()
    held = torch.cuda.memory_allocated()
    train()
    assert torch.cuda.memory_allocated() <= held
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((held + 2**28) / torch.cuda.mem_get_info()[1])
    try:
        halved = train()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "two halves" in capsys.readouterr().out
    assert_same(halved[-1], whole[-1])
