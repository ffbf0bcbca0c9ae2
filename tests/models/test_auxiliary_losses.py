"""A user's network or aggregator may return an auxiliary loss, which only training sees."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import minimize

from survcli.doctor.cohorts import simulated
from survcli.errors import InputError
from survcli.models.cross_fit import CrossFit
from survcli.models.module_stack import split_auxiliary
from survcli.plug_ins import ChangedPlugInError
from tests import aggregators, modules
from tests.models.test_aggregators import BRIEF, KEYS, fitted, own
from tests.support import CASES, configured, prepared, table

TABLE = *table(CASES / "clean.csv"), "loss=cox", "model._target_=tests.modules.Anchored", "model.restarts=2"


@pytest.fixture(scope="module")
def patients():
    return prepared(*TABLE).cohort


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return simulated("embeddings", (), False, tmp_path_factory.mktemp("bags"))[np.arange(36)]


def fit(patients, *keys):
    config = configured(*TABLE, "optimizer.lr=0.02", *keys)
    return config.model.fit(patients, None if config.model.folds else patients, config.recipe)


def test_it_is_added_to_the_mean_cost_of_a_patient(patients):
    model = fit(patients, "model.strength=2", "trainer.max_epochs=150", "optimizer=adam", "optimizer.lr=0.002")
    x, objective = torch.tensor(model.encode(patients)), model.loss.bind(patients.outcome)

    def total(weights):
        outputs = x @ torch.tensor(weights)
        return float(objective(outputs[None, :, None]) / len(x) + 2 * outputs.square().mean())

    expected = x.numpy() @ minimize(total, np.zeros(x.shape[1])).x
    assert model.outputs(x.numpy())[:, 0].std() == approx(expected.std(), rel=0.15)


def test_no_validation_cost_has_it_and_no_fold_gives_it_the_patients_left_out(patients):
    modules.Anchored.seen.clear()
    plain, shifted = (fit(patients, "trainer.max_epochs=3", "model.folds=2", f"model.constant={c}") for c in (0, 99))
    assert shifted.held_out_cost == plain.held_out_cost
    assert shifted.predict(patients).risk == approx(plain.predict(patients).risk)
    assert len(patients) / 2 == approx(max(modules.Anchored.seen), abs=3)


def test_each_network_on_slides_gets_the_mean_loss_and_the_labels_of_its_own_cases(cases):
    """One step of gradient descent from zero moves `share` by the step times twice the mean of `event`."""
    sgd = "optimizer=nesterov", "optimizer.momentum=0", "optimizer.lr=0.1", "optimizer.clip=null"
    model = fitted(cases, own("Tally"), *sgd, "trainer.max_epochs=1", "trainer.batch_size=36")
    folds = model.network.aggregator["/share"].detach().numpy()
    held_out = CrossFit.of_everyone(cases, None, 2, 0).held_out
    assert folds == approx([0.2 * cases.event[~rows].mean() for rows in held_out], rel=1e-5)


def test_clam_learns_from_labels_and_predicts_without_them(cases):
    model = fitted(cases, own("Clam"))
    learned = model.arrays()["aggregator./instance/bias"]
    assert (learned != fitted(cases, own("Clam"), "optimizer.lr=1e-12").arrays()["aggregator./instance/bias"]).all()
    others = replace(cases, observed=cases.observed[np.arange(len(cases))[::-1]])
    assert (model.each(others) == model.each(cases)).all()
    assert model.patch_scores(cases.slides[0][0], -1)[1].mean() == approx(1)
    with pytest.raises(InputError, match="only in the auxiliary loss"):
        fitted(cases, own("Cheats"))


@pytest.mark.parametrize("kind", ["table", "slides"])
def test_a_checkpoint_notices_an_edit_of_the_loss(kind, patients, cases, tmp_path, monkeypatch):
    keys = (*TABLE, "trainer.max_epochs=2") if kind == "table" else (*KEYS, *BRIEF, own("Tally"))
    module, cohort = (modules.Anchored, patients) if kind == "table" else (aggregators.Tally, cases)
    config = configured(*keys)
    recipe = replace(config.recipe, trainer=config.trainer.replace(checkpoint_folder_=tmp_path))
    first, again = (config.model.fit(cohort, None, recipe) for _ in range(2))
    assert (first.predict(cohort).risk == again.predict(cohort).risk).all()
    monkeypatch.setattr(module, "strength", property(lambda _: 1000, lambda *_: None), raising=False)
    with pytest.raises(ChangedPlugInError):
        config.model.fit(cohort, None, recipe)


@given(st.lists(st.sampled_from([None, 0, "attention"]), max_size=2), st.booleans())
def test_only_a_last_scalar_tensor_is_taken_for_it(middle, has_loss):
    vector, loss = torch.ones(()), torch.ones(())
    rest = [torch.ones(1) if each == "attention" else each for each in middle]
    parts, found = split_auxiliary((vector, *rest, *[loss] * has_loss))
    assert parts[0] is vector
    assert len(parts) == 1 + middle.count("attention")
    assert found is (loss if has_loss else None)
