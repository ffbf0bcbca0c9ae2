"""Estimates against the truth, over many simulated cohorts."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.cohort import Remarks
from survcli.data.simulated import Simulated, true_log_hazard
from survcli.evaluation.scoring import score, statistics
from survcli.losses.prediction import LossPrediction
from survcli.models.mlp import Mlp
from survcli.selection.against_regression import paired_error
from survcli.selection.test_set_bias import choose_on_test
from survcli.selection.validation_choice import choose
from survcli.stats.bootstrap import Z_95
from survcli.training.population import train_population
from tests.support import configured

pytestmark = pytest.mark.slow

TIMES = np.array([1.0, 3.0, 5.0])


def cohort(patients, seed):
    return Simulated(patients=patients, seed=seed).load(Remarks())


def true_costs(patients):
    log_hazard = true_log_hazard(patients.covariates.to_numpy())
    return patients.time * np.exp(log_hazard) - patients.event * log_hazard


def test_optimism_agrees_with_a_large_fresh_sample():
    """The true optimism is the shortcut's cost on fresh patients less its cost on Ts. Both are taken as
    the excess over the true model's cost, which removes noise and leaves the mean as it is."""
    fresh, estimated, true = cohort(40_000, 10**6), [], []
    for seed in range(150):
        recipe = configured(
            "model=mlp", "loss=exponential", "trainer.max_epochs=150", "optimizer.lr=0.03", f"seed={seed}"
        ).recipe
        train, val, test = (cohort(size, 3 * seed + part) for part, size in enumerate((700, 300, 550)))
        choice = choose(train, val, [Mlp(hidden=hidden, restarts=5) for hidden in (2, 8)], recipe)
        _, shortcut = choose_on_test(choice, test, seed)
        member = replace(choice.widths[shortcut.hidden].members[shortcut.restart], stop=shortcut.iteration)
        task = choice.learning_task
        model = choice.model_of(shortcut.hidden, train_population(task, [member])[0], task)
        on_fresh = (model.predict(fresh).costs(fresh.outcome) - true_costs(fresh)).mean() * len(test)
        true.append(on_fresh - (shortcut.costs - true_costs(test)).sum())
        estimated.append(shortcut.optimism)
    error = np.std(np.subtract(estimated, true)) / np.sqrt(len(true))
    print(f"optimism {np.mean(estimated):.2f}, true {np.mean(true):.2f}, SE of the difference {error:.2f}")
    assert np.mean(true) > 3 * error
    assert np.mean(estimated) == approx(np.mean(true), abs=2.5 * error)


def predictions_of(patients):
    """Those of an imperfect model, whose log hazard understates the interaction."""
    z = patients.covariates.to_numpy()
    risk = true_log_hazard(z) - 0.4 * z[:, 2] * z[:, 3]
    hazard = np.exp(risk)
    curves = {f"S_{time:g}": np.exp(-time * hazard) for time in TIMES}
    frame = pd.DataFrame({"id": patients.ids, "time": patients.time, "event": patients.event, "risk": risk, **curves})
    return frame.assign(cost=patients.time * hazard - patients.event * risk)


@pytest.mark.parametrize(("size", "resamples"), [(400, 1000), (3000, 50)], ids=["percentile", "standard error"])
def test_intervals_cover_the_truth_95_percent_of_the_time(size, resamples):
    everyone = predictions_of(cohort(1_000_000, 10**6))
    truth = {name: value[..., 0] for name, value in statistics(everyone, TIMES)(np.ones((len(everyone), 1))).items()}
    truth["cost"] *= size / len(everyone)
    settings, covered = configured(f"evaluation.resamples={resamples}").evaluation, []
    for seed in range(400):
        metrics = score(predictions_of(cohort(size, seed)), settings.replace(seed=seed))
        bounds = {name: metrics[f"{name}_ci"] for name in truth}
        bounds = {name: pair["3"] if isinstance(pair, dict) else pair for name, pair in bounds.items()}
        middle = {name: value[1] if value.ndim else value for name, value in truth.items()}
        covered.append({name: lower <= middle[name] <= upper for name, (lower, upper) in bounds.items()})
    coverage = pd.DataFrame(covered).mean()
    print(coverage.round(3).to_dict())
    assert coverage.between(0.915, 0.98).all()


@pytest.mark.parametrize("curvature", [0, 0.2])
def test_the_paired_interval_for_cox_costs_covers_the_truth(curvature):
    """A partial likelihood is no sum of independent terms."""
    loss, found = configured("loss=cox").loss, []
    for seed in range(600):
        patients = cohort(300, seed)
        z = patients.covariates.to_numpy()
        risks = true_log_hazard(z), 0.5 * z[:, 0] + curvature * z[:, 7] ** 2
        first, second = (LossPrediction(loss, risk[:, None], None) for risk in risks)
        difference = (first.costs(patients.outcome) - second.costs(patients.outcome)).sum()
        found.append((difference, paired_error(first, second, patients)))
    differences, errors = np.transpose(found)
    coverage = np.mean(np.abs(differences - differences.mean()) < Z_95 * errors)
    print(f"coverage {coverage:.3f}")
    assert coverage == approx(0.95, abs=0.035)
