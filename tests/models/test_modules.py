"""Any torch module trains on a table."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from survcli.cohort import Sample
from survcli.models.average import NetworkGroup
from survcli.models.module_stack import build_module
from survcli.outcomes import Outcome
from survcli.training.network import Member
from survcli.training.population import train_population
from survcli.training.task import Task
from tests.follow_up import two_causes
from tests.pretend_gpu import pretend_gpu
from tests.support import QUICK, clean, configured, refused, saved, survcli, trained

NET = "model._target_=tests.modules.Net"
HELD_OUT = np.arange(60) % 3 == np.arange(3)[:, None]


def task_of(config):
    rng = np.random.default_rng(0)
    drawn = rng.standard_normal((60, 3))
    outcome = Outcome(rng.exponential(np.exp(-drawn[:, 0])), rng.random(60) < 0.8)
    return Task(config.recipe.loss_for(outcome), config.trainer, 0, Sample(drawn, outcome))


def members_of(config, folds):
    return [Member(config.model, config.optimizer, (k,), held_out=HELD_OUT[k] if folds else None) for k in range(3)]


@pytest.mark.parametrize("folds", [False, True])
def test_a_member_is_what_torchs_own_loop_makes_of_its_rows(folds):
    config = configured(NET, "trainer.max_epochs=8", "trainer.accelerator=cpu")
    task, members = task_of(config), members_of(config, folds)
    for member, result in zip(members, train_population(task, members), strict=True):
        own = ~member.held_out if folds else np.ones(60, bool)
        x, cost = (
            torch.tensor(task.train.x).float(),
            task.loss.bind(task.train.outcome[own], None).to("cpu", torch.float32),
        )
        module = build_module(
            "tests.modules.Net", {"in_features": 3, "out_features": 1}, 3, 1, int(member.rng().integers(2**32))
        )
        optimizer = torch.optim.Adam(module.parameters(), config.optimizer.lr)
        for _ in range(result.iteration):
            optimizer.zero_grad()
            (cost(module(x[own])[None]).sum() / own.sum()).backward()
            optimizer.step()
        found = NetworkGroup.of(config.model, [result], 1, 3, task.loss).member_outputs(task.train.x)[0]
        assert found == approx(module.eval()(x).detach().numpy(), abs=1e-4)


@pytest.mark.parametrize(
    ("folds", "keys"),
    [(False, []), (True, []), (True, ["model.norm=false"]), (True, ["trainer.batch_size=3"])],
)
def test_under_dropout_a_member_ends_where_it_would_alone(folds, keys):
    config = configured(NET, "model.dropout=0.3", "trainer.max_epochs=2", "trainer.accelerator=cpu", *keys)
    task, members = task_of(config), members_of(config, folds)
    together, (alone,) = train_population(task, members)[1], train_population(task, members[1:2])
    assert together.weights.numpy() == approx(alone.weights.numpy(), abs=1e-4)


def test_dropout_acts_only_in_training_and_vmap_takes_it():
    config = configured(NET, "model.dropout=0.5")
    network = config.model.network(members_of(config, False), 3, task_of(config).loss)
    x, rows = torch.randn(20, 3), torch.ones(1, 20)
    assert not torch.allclose(network(x, rows), network(x, rows))
    assert torch.equal(network(x), network(x))
    assert network.stacked.can_vmap


@pytest.mark.parametrize(
    "keys",
    [
        (NET, "model.folds=2", "loss=logistic_hazard", "model.activation={_target_:torch.nn.GELU,_partial_:true}"),
        ("model._target_=tests.modules.Awkward", "model.width=inputs", "model.restarts=2"),
        ("--config-dir", "mine", "model=layers", "loss=weibull"),
    ],
)
def test_a_saved_module_predicts_as_it_did_and_its_config_repeats_it(keys):
    Path("mine/model").mkdir(parents=True)
    Path("mine/model/layers.yaml").write_text(
        "_target_: torch.nn.Sequential\n_args_:\n- {_target_: torch.nn.LazyLinear, out_features: outputs}"
    )
    survcli("train", *saved(clean()), *keys, "trainer.max_epochs=3", *QUICK, "--out", "run")
    survcli("predict", "run", "cohort.csv", "--out", "found.csv")
    survcli("train", "--config", "run/config.yaml", "--out", "again")
    stored, found, again = map(pd.read_csv, ("run/predictions.csv", "found.csv", "again/predictions.csv"))
    tested = stored["split"] == "test"
    assert stored["risk"].std() > 0
    assert found["risk"][tested].to_numpy() == approx(stored["risk"][tested].to_numpy(), abs=1e-5)
    assert again.equals(stored)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        *((fault, "mixes patients") for fault in ("centres", "later", "norm", "remembers")),
        ("random", "differently each time"),
        ("wide", "returns shape [19, 3]"),
        ("pair", "returns a tuple"),
        ("raises", "modules.py: mat1"),
    ],
)
def test_a_faulty_module_is_refused(fault, message):
    keys = "model._target_=tests.modules.Faulty", f"model.fault={fault}", "model.restarts=1", "trainer.max_epochs=3"
    assert message in refused("train", *saved(clean()), *keys, *QUICK)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ((NET, "model.unit=3"), "Did you mean model.units?"),
        ((NET, "model.units=many"), "type int"),
        (("model._target_=tests.modules.Awkward",), "model.width=inputs"),
        (("model._target_=os.getcwd",), "must be a subclass"),
        (("model._target_=survcli.models.mlp.Mlp",), "Add the option that it builds on"),
        ((NET, "model.activation={_target_:os.getcwd}"), "must be a subclass of torch.nn.Module"),
    ],
)
def test_a_wrong_argument_is_refused(keys, message):
    assert message in refused("train", *saved(clean()), *keys, *QUICK)


def test_a_run_whose_module_has_changed_is_refused(monkeypatch):
    survcli("train", *saved(clean()), NET, "trainer.max_epochs=1", *QUICK, "--out", "run")
    monkeypatch.setattr(torch.nn, "BatchNorm1d", torch.nn.LayerNorm)
    assert "does not compute what it did" in refused("predict", "run", "cohort.csv")


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a real GPU, the tests above run on it")
@pytest.mark.parametrize("folds", [False, True])
def test_no_tensor_of_a_module_is_left_on_the_wrong_device(folds):
    with pretend_gpu() as operations:
        config = configured(NET, "model.dropout=0.2", "trainer.max_epochs=1", "trainer.batch_size=30")
        train_population(task_of(config), members_of(config, folds))
    assert operations()


def test_a_module_takes_competing_risks_and_survives_a_pickle():
    model = trained(
        *saved(two_causes(120, 0)), "data.event_value=1", NET, "model.folds=2", "trainer.max_epochs=2"
    ).predictor.model
    x = np.random.default_rng(0).standard_normal((5, len(model.inputs.encoder.terms)))
    assert model.outputs(x).shape == (5, 2)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).outputs(x), model.outputs(x))
