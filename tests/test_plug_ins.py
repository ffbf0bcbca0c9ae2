"""An edit of a plug-in is refused if it changes what saved weights compute, and only then."""

import json
import pickle
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from survcli.commands.train import study_of
from survcli.config.overrides import options
from survcli.errors import InputError
from survcli.evaluation.predictors.base import predictor_of
from survcli.losses.base import Objective
from survcli.losses.competing import learn_loss
from survcli.losses.cox import Cox
from survcli.losses.plug_in import _learns_from_held_out_rows
from survcli.outcomes import Outcome
from survcli.plug_ins import ChangedPlugInError, answers_to, made_up, plug_ins, saved_names
from survcli.store.saved_model import load_model, save_model
from survcli.training import engine
from tests import edited
from tests.images import arguments, embedding_cohort, slide_cohort
from tests.support import QUICK, clean, configured, prepared, refused, saved, survcli, trained
from tests.visits import registry, visits

SOURCE = Path(edited.__file__).read_text()
BENT = {r"x\.tanh\(\)": "(1.05 * x).tanh()"}
RENAMED = {r"self\.first": "self.start", r"x\.tanh\(\)": "2 * (2 * x).sigmoid() - 1  # the same"}
CURVES = {r"np\.exp\(-outputs\)": "np.exp(-2 * outputs)"}
COST = {r"log_time - outputs": "log_time + outputs"}


@pytest.fixture
def edit(monkeypatch):
    """Make `mine` a copy of tests/edited.py, with these substitutions."""

    def edit(changes):
        source, module = SOURCE, ModuleType("mine")
        for pattern, replacement in changes.items():
            source, count = re.subn(pattern, replacement, source)
            assert count
        monkeypatch.setitem(sys.modules, "mine", module)
        exec(source, vars(module))

    edit({})
    return edit


def table():
    return saved(clean())


def embeddings():
    return *arguments(embedding_cohort(24), "embeddings"), "model.folds=2", "model.restarts=1"


def pixels():
    return *slide_cohort(12), "data.mpp=2", "data.patch_size=32", "model=patch_cnn", "model.patches=4"


def histories():
    return visits(registry(40))


def numbers():
    return "data=diabetes", "model=grnn"


KINDS = {
    "module": (table, "model._target_=mine.Net"),
    "population": (table, "model=mlp", "model._target_=mine.Population", "model.folds=2"),
    "aggregator": (embeddings, "model.aggregator._target_=mine.Pool"),
    "encoder": (pixels, "model._target_=mine.Pixels"),
    "clusterer": (histories, "model=dcn_e2p", "model.hidden=[4]", "model._target_=mine.Clusters", "model.restarts=1"),
}


class Fit:
    """A fit that keeps checkpoints, and whose model can be saved."""

    def __init__(self, data, *keys):
        self.keys = *data(), *keys, "trainer.max_epochs=3", "trainer.checkpoint_seconds=0"
        self.prepared = prepared(*self.keys)

    def __call__(self):
        self.config = configured(*self.keys)
        self.study = study_of(self.config, self.prepared, Path("checkpoints"))
        return self.study.estimator.fit(self.study.partition.train, self.study.partition.val, self.study.recipe)

    def save(self):
        model = self()
        predictor = predictor_of(model.estimator).fit(
            model, self.study.partition.train, np.array([1.0]), self.config.evaluation
        )
        save_model(Path("model"), predictor, self.config.data.layout)
        return predictor.predict(self.prepared.cohort)

    def predictions(self):
        return load_model(Path("model"))[0].predict(self.prepared.cohort)


def slow(case):
    return pytest.param(case, marks=pytest.mark.slow)


def forbid_training(monkeypatch):
    monkeypatch.setattr(engine, "train", lambda *_: pytest.fail("a finished fit was trained again"))


@pytest.mark.parametrize("kind", [slow(kind) if kind == "encoder" else kind for kind in KINDS])
def test_saved_weights_and_finished_checkpoints_refuse_other_outputs_and_survive_a_rename(kind, edit, monkeypatch):
    fit = Fit(*KINDS[kind])
    before = fit.save()
    forbid_training(monkeypatch)
    edit(BENT)
    for load in (fit, fit.predictions):
        with pytest.raises(ChangedPlugInError, match=r"mine\."):
            load()
    edit(RENAMED)
    pd.testing.assert_frame_equal(fit.predictions(), before, atol=1e-4)
    pd.testing.assert_frame_equal(fit.save(), before, atol=1e-4)


@pytest.mark.parametrize("kind", ["module", "clusterer"])
def test_an_unfinished_checkpoint_is_refused_or_goes_on_as_it_would_have(kind, edit, monkeypatch):
    fit, save = Fit(*KINDS[kind]), engine._Keeper._save

    def interrupted(keeper, trainer, module, finished):
        save(keeper, trainer, module, finished)
        if module.plug_ins:
            raise KeyboardInterrupt

    whole = fit.save()
    for file in Path("checkpoints").iterdir():
        file.unlink()
    with monkeypatch.context() as patch:
        patch.setattr(engine._Keeper, "_save", interrupted)
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            fit()
    edit(BENT)
    with pytest.raises(ChangedPlugInError):
        fit()
    edit({r"self\.first": "self.start"})
    pd.testing.assert_frame_equal(fit.save(), whole)


@pytest.mark.parametrize(
    "changes",
    [
        {r"(        self\.second = nn.*\n)(        self\.last = .*\n)": r"\2\1"},
        {r"nn\.BatchNorm1d\(4\)": "nn.Identity(), nn.Identity(), nn.BatchNorm1d(4)"},
        {r"(self\.last = .*)": r"\1; self.spare, self.one = nn.Linear(3, 3), torch.ones(4)"},
    ],
)
def test_a_module_may_be_rearranged(changes, edit, monkeypatch):
    fit = Fit(*KINDS["module"])
    before = fit.save()
    forbid_training(monkeypatch)
    edit(changes)
    pd.testing.assert_frame_equal(fit.predictions(), before)
    pd.testing.assert_frame_equal(fit.save(), before)


@pytest.mark.parametrize(
    "keys",
    [
        (table, "model=mlp"),
        (table, "model=linear"),
        *map(slow, [(table,), (histories, "model=recurrent"), (embeddings,)]),
    ],
)
def test_a_model_depends_on_a_losss_curves_and_a_checkpoint_on_its_cost(keys, edit):
    fit = Fit(*keys, "loss=concordance", "loss._target_=mine.Aft")
    before = fit.save()
    edit(CURVES)
    with pytest.raises(ChangedPlugInError):
        fit.predictions()
    fit()
    edit(COST)
    pd.testing.assert_frame_equal(fit.predictions(), before, atol=1e-5)
    if "model=linear" not in keys:  # which keeps no checkpoint
        with pytest.raises(ChangedPlugInError):
            fit()


def test_every_way_of_loading_refuses_and_a_model_without_a_check_opens(edit):
    from survcli import api, pyfunc

    Path("conf/model").mkdir(parents=True)
    Path("conf/model/slopes.yaml").write_text("_target_: mine.Slopes\n")
    clean().to_csv("cohort.csv", index=False)
    keys = "data=table", "data.path=cohort.csv", "data.target=time", "data.drop=[event]", "model=slopes"
    survcli("train", "--config-dir", "conf", *keys, *QUICK, "--out", "run")
    edit(BENT)
    assert "mine.Slopes does not compute" in refused("predict", "run", "cohort.csv")
    assert "mine.Slopes does not compute" in refused("evaluate", "run", "--data", "cohort.csv")
    for load in (lambda: api.load("run").predict(clean()), lambda: pyfunc._load_pyfunc("run/model")):
        with pytest.raises(ChangedPlugInError):
            load()
    record = json.loads(Path("run/model/model.json").read_text())
    del record["check"]
    Path("run/model/model.json").write_text(json.dumps(record))
    assert len(api.load("run").predict(clean())) == len(clean())


def test_a_pickle_is_checked_too(edit):
    pickled = pickle.dumps(Fit(*KINDS["module"])())
    edit({r"x\.tanh\(\)": "torch.tanh(x)"})
    pickle.loads(pickled)
    edit(BENT)
    with pytest.raises(ChangedPlugInError):
        pickle.loads(pickled)


def test_without_a_check_no_renamed_weight_is_guessed(edit):
    fit = Fit(*KINDS["module"])
    fit.save()
    record = json.loads(Path("model/model.json").read_text())
    Path("model/model.json").write_text(json.dumps(record | {"check": None}))
    fit.predictions()
    edit(RENAMED)
    with pytest.raises(ChangedPlugInError):
        fit.predictions()


def test_built_in_models_have_no_check_and_the_made_up_inputs_never_change():
    assert plug_ins([configured(f"loss={name}").loss for name in options("loss")] + [configured().model]) == []
    assert made_up(2, 2).ravel() == pytest.approx([1.764052, 0.400157, 0.978738, 2.240893], abs=1e-6)
    assert answers_to({"random": lambda: torch.rand(3), "raises": lambda: 1 / 0, "one": lambda: 1}) == {"one": [1]}


@given(st.lists(st.integers(1, 3), max_size=8), st.randoms())
def test_weights_are_found_after_a_rename_or_a_new_order(sizes, random):
    before = {f"old{number}": [size] for number, size in enumerate(sizes)}
    renamed = {name.replace("old", random.choice(["old", "new"])): shape for name, shape in before.items()}
    shuffled = dict(random.sample(list(before.items()), len(before)))
    assert saved_names(renamed, before) == dict(zip(renamed, before, strict=True))
    assert saved_names(shuffled, before) == {name: name for name in before}


def follow_up():
    rng = np.random.default_rng(0)
    return Outcome(rng.exponential(size=90), rng.random(90) < 0.7)


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_loss_is_ranked_by_its_curves(model):
    keys = *table(), f"model={model}", "trainer.max_epochs=30"
    mine = trained(*keys, "loss=concordance", "loss._target_=tests.edited.Aft")
    rows = mine.predictions
    assert mine.metrics["train"]["c_index"] > 0.6
    assert rows["risk"].corr(rows.filter(like="S_").iloc[:, 0], method="spearman") == pytest.approx(-1)


class AsksForRisk(edited.Aft):
    def survival(self, outputs, times, strata):
        return super().survival(self.risk(outputs)[:, None], times, strata)


class HigherIsWorse(edited.Aft):
    def survival(self, outputs, times, strata):
        return super().survival(-outputs, times, strata)


@pytest.mark.parametrize("kind", [AsksForRisk, HigherIsWorse])
def test_the_first_output_stays_the_risk_where_the_curves_agree_with_it_or_rest_on_it(kind):
    assert learn_loss(kind(), follow_up()).risk(made_up(5, 1)).tolist() == made_up(5).tolist()


def test_each_competing_cause_is_ranked_by_its_curves():
    outcome = follow_up()
    competing = pd.Categorical(np.where(~outcome.event & (outcome.time < 1), "other", None))
    loss = learn_loss(edited.Aft(), Outcome(outcome.time, outcome.event, competing=competing))
    assert np.diff(loss.hazard_risk(np.array([[0.0, 0], [1, 0]]))) < 0


class PairCost(Objective):
    def per_patient(self, outputs):
        risk = outputs[..., 0]
        terms = (risk[:, None] - risk[..., None]).sigmoid() * self.pairs * self.partners[:, None]
        return self.rows * terms.sum(2) / self.events


class Pairs(Cox):
    fault: str = ""

    def objective(self, outcome, rows):
        pairs = 1.0 * outcome.event[:, None] * (outcome.time[:, None] < outcome.time)
        partners = np.ones(rows.shape) if self.fault == "partners" else 1.0 * rows
        events = (outcome.event * (rows | (self.fault == "count"))).sum(1, keepdims=True)
        return PairCost(pairs=pairs, rows=1.0 * rows, partners=partners, events=1.0 * events)


@pytest.mark.parametrize("fault", ["partners", slow("count")])
def test_a_loss_that_learns_from_held_out_rows_is_refused_where_there_are_any(fault):
    keys = *table(), "loss=cox", f"loss._target_={__name__}.Pairs", "trainer.max_epochs=2"
    trained(*keys, "model=mlp", "model.folds=2")
    trained(*keys, f"loss.fault={fault}", "model=mlp")
    for model in ([], ["model=mlp", "model.folds=2"]):
        with pytest.raises(InputError, match="learns from held-out patients"):
            trained(*keys, f"loss.fault={fault}", *model)


def test_a_grid_refuses_such_a_loss_before_it_trains(monkeypatch):
    forbid_training(monkeypatch)
    keys = "loss=cox", f"loss._target_={__name__}.Pairs", "loss.fault=partners"
    assert "learns from held-out patients" in refused("select-architecture", *table(), *keys, *QUICK, "--out", "run")
    assert not Path("run").exists()


@pytest.mark.parametrize("name", options("loss"))
def test_no_built_in_loss_learns_from_held_out_rows(name):
    loss = configured(f"loss={name}").loss.learn(follow_up())
    assert not _learns_from_held_out_rows(loss, follow_up())
