"""The default model's design for large cohorts."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.cohort import Cohort
from survcli.config.overrides import options
from survcli.data.embedding import Embedding
from survcli.doctor.cases import all_cases
from survcli.doctor.comparison import compare
from survcli.losses.cox import Cox
from survcli.models import large
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from survcli.training.table_fit import TableFit
from tests import registries
from tests.pretend_gpu import pretend_gpu
from tests.support import QUICK, configured, read_json, survcli, table

BRIEF = ("model.many_rows=100", "model.steps=10", "trainer.batch_size=256")


def cohort_of(x, true, rng, end=5000, **more):
    censoring = rng.uniform(end / 10, end, len(x))
    return Cohort(pd.RangeIndex(len(x)), x, Outcome(np.minimum(true, censoring), true <= censoring), **more)


def simulated(rows, effect=0.7, end=5000):
    """A skewed covariate, an interaction and noise, with the true log hazards."""
    rng = np.random.default_rng(0)
    z = rng.standard_normal((rows, 5))
    log_hazard = effect * (z[:, 0] + z[:, 1] * z[:, 2])
    x = pd.DataFrame(z).add_prefix("x").assign(x0=np.exp(z[:, 0]))
    return cohort_of(x, registries.times(rng, log_hazard), rng, end), log_hazard


def fitted(cohort, *keys, val=None, checkpoints=None):
    config = configured(*keys)
    recipe = replace(config.recipe, trainer=config.trainer.replace(checkpoint_folder_=checkpoints))
    return config.model.fit(cohort, val, recipe)


def kinds_of(model):
    return set(model.tables["ensemble"]["kind"])


@pytest.mark.parametrize(("rows", "end"), [(21_000, 5000), pytest.param(80_000, 300, marks=pytest.mark.slow)])
def test_the_risks_are_the_true_ones_whether_events_are_common_or_rare(rows, end):
    cohort, log_hazard = simulated(rows, end=end)
    model = fitted(cohort, "model.steps=30")
    assert kinds_of(model) == {kind.name for kind in model.estimator.kinds if kind.large}
    assert not model.remarks.alerts
    true = -np.expm1(-end / 2 * np.exp(log_hazard) / registries.SCALE)
    predicted = model.predict(cohort).incidence(np.array([end / 2]))[0, :, 0]
    assert np.abs(predicted - true).mean() < 0.12 * true.mean()
    assert predicted.mean() == approx(true.mean(), rel=0.05)


def test_noise_is_shrunk_and_its_validation_score_is_not_flattered():
    cohort, _ = simulated(4000, effect=0)
    train, val = cohort[np.arange(2000)], cohort[np.arange(2000, 4000)]
    model = fitted(train, *BRIEF, val=val)
    assert 0 < model.predict(val).risk.std() < 0.05
    assert harrell_c(val.outcome, model.out_of_fold.risk) == approx(0.5, abs=0.03)


def test_the_kinds_get_the_weights_that_the_truth_gives_them():
    rng = np.random.default_rng(0)
    parts = rng.standard_normal((4, 5000, 1)) + rng.standard_normal((5000, 1))
    true = registries.times(rng, 0.6 * parts[0, :, 0] + 0.2 * parts[1, :, 0])
    parts[3] = np.nan
    objective = Cox(ties="efron").bind(Outcome(true, np.ones(5000, bool)))
    assert large._shares(parts, objective.of_candidates(parts), objective, 1) == approx([0.6, 0.2, 0, 0], abs=0.04)


def test_the_rows_and_the_kinds_decide_the_design():
    cohort, _ = simulated(300)
    own = "{name: own, views: clipped, linear_penalty: 1"
    assert not kinds_of(fitted(cohort, "model.steps=2")) & kinds_of(fitted(cohort, *BRIEF))
    assert "fold" in (ordinary := fitted(cohort, *BRIEF, f"model.kinds=[{own}}}]")).description
    assert kinds_of(ordinary) == {"own"}
    assert "weighted sum" not in ordinary.description
    assert "weighted sum" in fitted(cohort, "model.steps=2", f"model.kinds=[{own}, large: true}}]").description


def test_a_block_is_taken_as_it_is_where_there_are_enough_events():
    cohort, _ = simulated(300)
    model = fitted(replace(cohort, blocks={"genes": ["x3", "x4"]}), *BRIEF)
    assert "blocks" not in model.tables


@pytest.mark.slow
@pytest.mark.parametrize("loss", options("loss"))
def test_every_loss_learns_the_order_of_the_patients(loss):
    cohort, log_hazard = simulated(2000)
    model = fitted(cohort, *BRIEF, f"loss={loss}")
    assert np.corrcoef(model.predict(cohort).risk, log_hazard)[0, 1] > 0.7


def test_matched_sets_stay_together_in_the_batches():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"x": rng.standard_normal(4000), "set": pd.Categorical((np.arange(4000) // 2).astype(str))})
    true = registries.times(rng, x["x"].to_numpy() + rng.normal(0, 2, 2000).repeat(2))
    cohort = cohort_of(x, true, rng, end=50_000, strata="set")[rng.permutation(4000)]
    risk = fitted(cohort, *BRIEF).predict(cohort).risk
    assert np.polyfit(cohort.covariates["x"], risk, 1)[0] == approx(1, abs=0.2)


@pytest.mark.parametrize("hooks", [(), ("trainer.callbacks=LearningRateMonitor",)])
def test_an_interrupted_fit_ends_where_it_would_have(monkeypatch, hooks):
    cohort, _ = simulated(600, end=1000)
    keys, outputs, taken = (*BRIEF, "trainer.checkpoint_seconds=0", *hooks), TableFit.outputs, []

    def interrupted(fit, batch):
        taken.append(1)
        if len(taken) == 21:
            raise InterruptedError
        return outputs(fit, batch)

    whole = fitted(cohort, *BRIEF).predict(cohort).risk
    monkeypatch.setattr(TableFit, "outputs", interrupted)
    with pytest.raises(InterruptedError):
        fitted(cohort, *keys, checkpoints=Path())
    for _ in range(2):
        assert (fitted(cohort, *keys, checkpoints=Path()).predict(cohort).risk == whole).all()
    assert len(taken) == 51


def test_a_logger_sees_the_held_out_scores_of_every_epoch():
    cohort, log_hazard = simulated(2000, end=1000)
    fitted(cohort, *BRIEF, "trainer.logger=CSVLogger")
    logged = pd.read_csv(next(Path().rglob("metrics.csv")))
    assert logged["val_loss"].count() == large.EPOCHS
    assert logged["val_c_index"].iloc[-1] == approx(harrell_c(cohort.outcome, log_hazard), abs=0.08)


def test_a_saved_model_predicts_as_it_did(monkeypatch):
    registries.table("clinical", 2000, 30).to_parquet("cohort.parquet")
    survcli("train", *table("cohort.parquet"), "split=column", "split.column=part", *QUICK, *BRIEF, "--out", "run")
    monkeypatch.setattr("survcli.models.average.LARGE_COHORT", 0)  # so that it encodes a block at a time
    survcli("predict", "run", "cohort.parquet", "--out", "new.csv")
    before = pd.read_csv("run/predictions.csv").query("split == 'test'").set_index("id")["risk"]
    assert pd.read_csv("new.csv").set_index("id")["risk"][before.index].to_numpy() == approx(before.to_numpy())
    assert read_json("run/metrics.json")["test"]["c_index"] > 0.6
    assert len(pd.read_csv("run/training/losses.csv")) == large.EPOCHS


@pytest.mark.skipif(torch.cuda.is_available(), reason="survcli doctor --gpu checks a real one")
def test_it_is_encoded_and_trained_on_a_gpu():
    (case,) = (case for case in all_cases() if case.name == "default model, large, complex")
    with pretend_gpu() as computed, pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "max_memory_allocated", lambda: 0)
        assert compare(case, ("cpu", "gpu")).status == "ok"
        assert computed() > 1000


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 1000), st.sets(st.integers(0, 3)), st.sets(st.integers(0, 3)))
def test_chosen_views_are_some_of_all_the_views(seed, ranked, ramped):
    x = np.random.default_rng(seed).exponential([1, 1, 0.3, 0.1], (50, 4)).round(1)
    x[:, 1] = x[:, 1] > 1
    ranked, ramped = (np.array(sorted(each), int) for each in (ranked, ramped))
    full = Embedding.fit(x)
    every = full(2 * x).reshape(len(x), -1, 4)
    expected = np.hstack([every[:, 0], every[:, 1, ranked], every[:, 2:, ramped].reshape(len(x), -1)])
    assert Embedding(**Embedding.fit(x, ranked, ramped).arrays)(2 * x) == approx(expected)
    scores = np.interp(2 * x[:, 0], full.knots[:, 0], full.scores[:, 0])
    assert every[:, 1, 0] == approx((scores - full.center[4]) / full.scale[4])
