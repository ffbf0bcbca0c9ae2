"""DeepHit's loss, against its definition, pycox's values and known truths."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from pytest import approx

from survcli.errors import InputError
from survcli.losses.competing import learn_loss
from survcli.losses.deephit import DeepHit
from survcli.losses.prediction import prediction_of
from survcli.outcomes import Outcome
from tests.support import ROOT, configured, tied_samples
from tests.truth.cohorts import DESIGNS, TIMES

DESIGN = {design.name: design for design in DESIGNS}


def example(causes):
    """Return a loss whose bins end at 1 to 4, an outcome, its statuses, its logits, and the outputs that give those."""
    rng = np.random.default_rng(causes)
    time, status = np.resize([1.0, 1, 1, 2, 2, 2, 3, 3, 4, 4], 60), np.arange(60) // 10 % (causes + 1)
    competing = pd.Categorical(np.where(status == 2, "2", None)) if causes > 1 else None
    outcome, logits = Outcome(time, status == 1, competing=competing), rng.normal(size=(60, 4 * causes))
    loss = learn_loss(DeepHit(bins=4, alpha=0.2, sigma=0.1), outcome)
    return loss, outcome, status, logits, logits - loss.bind(outcome).base.numpy()


@pytest.mark.parametrize(("causes", "expected"), [(1, 1.393040), (2, 3.866358)])
def test_the_cost_for_each_patient_is_pycoxs(causes, expected):
    """The values are those of DeepHitSingleLoss and DeepHitLoss in pycox 0.3.0."""
    loss, outcome, _, logits, outputs = example(causes)
    assert loss.bind(outcome)(torch.tensor(outputs)[None]).item() / len(outcome) == approx(expected, rel=1e-5)
    shares = torch.tensor(np.pad(logits, ((0, 0), (0, 1)))).softmax(1)[:, :-1].reshape(60, causes, 4).numpy()
    incidence = prediction_of(loss, outputs, None).incidence(np.arange(1.0, 5))
    assert incidence == approx(shares.cumsum(2).swapaxes(0, 1))


@settings(max_examples=25)
@given(tied_samples(strata=False))
def test_a_weight_counts_as_that_many_patients_and_a_share_is_the_derivative_by_it(sample):
    outcome, loss = sample[0], example(1)[0]
    rng = np.random.default_rng(len(outcome))
    counts, outputs = rng.integers(1, 4, len(outcome)), torch.tensor(rng.normal(size=(1, len(outcome), 4)))
    weighted = loss.bind(Outcome(outcome.time, outcome.event, weight=1.0 * counts))
    rows = np.repeat(np.arange(len(outcome)), counts)
    assert weighted(outputs).item() == approx(loss.bind(outcome[rows])(outputs[:, rows]).item())
    weighted.weight.requires_grad_()
    derivative = torch.autograd.grad(weighted(outputs), weighted.weight)[0] * weighted.weight
    assert torch.allclose(weighted.per_patient(outputs), derivative)


def test_a_hundred_thousand_patients_need_no_matrix_of_pairs_even_with_the_sharpest_sigma():
    rng = np.random.default_rng(0)
    outcome = Outcome(rng.exponential(size=100_000), rng.random(100_000) < 0.6)
    objective = DeepHit(bins=4, alpha=0.2, sigma=0.01).learn(outcome).bind(outcome).float()
    assert objective.gradient(torch.tensor(rng.normal(0, 0.3, (1, 100_000, 4))).float()).isfinite().all()


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("plain", "linear"),
        ("competing risks", "linear"),
        pytest.param("several at once", "ensemble", marks=pytest.mark.slow),
        pytest.param("strata", "deepsurv", marks=pytest.mark.slow),
    ],
)
def test_the_curves_are_near_the_true_ones(name, model):
    design, config = DESIGN[name], configured(f"model={model}", "loss=deephit", "trainer.max_epochs=60")
    new, fit = design.cohort(300, 1), config.model.fit(design.as_cohort(design.cohort(1200, 0)), None, config.recipe)
    truth, found = design.probabilities(new), fit.predict(design.as_cohort(new)).incidence(TIMES)[0]
    assert found.mean(0) == approx(truth.mean(0), abs=0.04)
    assert np.abs(found - truth).mean() < 0.45 * np.abs(truth - truth.mean(0)).mean()


def test_the_manuals_example_has_the_same_cost_and_is_named_without_a_yaml_file(tmp_path, monkeypatch):
    source = re.search(r"file: hit.py -->\n```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    (tmp_path / "manuals_hit.py").write_text(source[1])
    monkeypatch.syspath_prepend(tmp_path)
    config = configured("loss._target_=manuals_hit.Hit", "loss.bins=4", "loss.alpha=0.2", "loss.sigma=0.1")
    assert config.names["loss"] == "manuals_hit.Hit"
    built_in, outcome, _, logits, outputs = example(1)
    mine = learn_loss(config.loss, outcome)
    assert not mine.ignores_rows_
    expected = built_in.bind(outcome)(torch.tensor(outputs)[None]).item()
    assert mine.bind(outcome)(torch.tensor(logits)[None]).item() == approx(expected, rel=1e-5)
    times = np.arange(1.0, 5)[None]
    assert mine.survival(logits, times, None) == approx(built_in.survival(outputs, times, None))


class OwnDegree(DeepHit):
    bins: int = 3
    alpha: float = 1
    sigma: float = 1
    degree: int = 7  # as the default model's loss has a key


def test_a_loss_takes_the_defaults_only_of_an_option_that_it_builds_on():
    target = f"loss._target_={__name__}.OwnDegree"
    assert (configured(target).loss.degree, configured(target).loss.bins) == (7, 3)
    assert configured("loss=deephit", target).loss.bins == 10


def test_delayed_entry_is_refused():
    outcome = DESIGN["delayed entry"].as_cohort(DESIGN["delayed entry"].cohort(50, 0)).outcome
    with pytest.raises(InputError, match="does not support delayed entry"):
        learn_loss(configured("loss=deephit").loss, outcome)
