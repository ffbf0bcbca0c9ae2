"""The forest and boosting: their arrays against scikit-learn's trees, and their fits against known truths."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from survcli.analyses.assumption import check_assumption
from survcli.cohort import Cohort
from survcli.models.trees import Grower, Trees
from survcli.outcomes import Outcome
from survcli.stats.concordance import harrell_c
from tests.support import configured, trained
from tests.truth.cohorts import DESIGNS, TIMES, Trait

DESIGN = {design.name: design for design in DESIGNS if Trait.INTERVALS not in design}
either = pytest.mark.parametrize("model", ["model=forest", "model=boosting"])


def fitted(patients, *keys, val=None):
    config = configured(*keys)
    return config.model.fit(patients, val, config.recipe)


@settings(max_examples=15)
@given(st.integers(1, 400), st.integers(1, 4), st.sampled_from(["best", "random"]), st.integers(0, 5))
def test_the_arrays_predict_what_scikit_learns_trees_do(rows, terms, splits, decimals):
    rng = np.random.default_rng(rows)
    x, residuals = rng.exponential(size=(rows, terms)).round(decimals), rng.normal(size=(rows, 2))
    grower, grown, expected = Grower(x, configured("model=forest", f"model.splits={splits}").model, 0), [], 0
    for _ in range(3):
        drawn = grower.draw(np.arange(rows))
        tree, _ = grower.grow(drawn, residuals[drawn])
        grown.append((tree, tree.value[..., 0]))
        expected += grower.tree.predict(grower.ranks)
    assert Trees.joined(grown, grower.cuts).total(x) == approx(expected)


@either
@pytest.mark.parametrize("name", [name for name in DESIGN if name not in ("folds", "dependent censoring")])
def test_the_curves_are_near_the_true_ones(model, name):
    design = DESIGN[name]
    new, fit = design.cohort(300, 1), fitted(design.as_cohort(design.cohort(1500, 0)), model, "model.trees=50")
    truth, found = design.probabilities(new), fit.prediction(*encoded(fit, design.as_cohort(new))).incidence(TIMES)[0]
    assert found.mean(0) == approx(truth.mean(0), abs=0.035)
    assert np.abs(found - truth).mean() < 0.45 * np.abs(truth - truth.mean(0)).mean()


def encoded(model, patients):
    return model.encode(patients), model.inputs.strata_of(patients.covariates)


def test_a_forests_curves_can_cross():
    design = DESIGN["crossing hazards"]
    forest = fitted(design.as_cohort(design.cohort(2000, 0)), "model=forest", "model.trees=50")
    falling, rising = forest.loss.log_hazard_ratios(forest.outputs(np.array([[0, -1.5, 0], [0, 1.5, 0]])))
    assert (falling - rising)[0] > (falling - rising)[-1] + 1


@either
def test_the_validation_scores_and_the_held_out_cost_are_not_flattered_on_noise(model):
    patients = DESIGN["plain"].as_cohort(DESIGN["plain"].cohort(600, 0, effect=0))
    train, val = patients[np.arange(300)], patients[np.arange(300, 600)]
    fit = fitted(train, model, "model.trees=50", val=val)
    assert harrell_c(val.outcome, fit.out_of_fold.risk) == approx(0.5, abs=0.06)
    assert fit.held_out_cost > fitted(patients, model, "model.trees=50", "model.min_leaf=1000").held_out_cost - 3


@either
def test_the_scale_of_the_weights_does_not_matter_and_the_seed_does(model):
    patients = DESIGN["weights"].as_cohort(DESIGN["weights"].cohort(300, 0))
    heavier = replace(patients, observed=replace(patients.outcome, weight=1024 * patients.outcome.weight))
    first, scaled, reseeded = (
        fitted(cohort, model, "model.trees=20", f"seed={seed}").predict(patients).survival(TIMES)
        for cohort, seed in ((patients, 0), (heavier, 0), (patients, 1))
    )
    assert scaled == approx(first)
    assert reseeded != approx(first)


def test_a_tree_draws_all_of_a_patients_rows_or_none():
    once = DESIGN["plain"].as_cohort(DESIGN["plain"].cohort(150, 0, effect=0))
    rows = np.repeat(np.arange(150), 4)
    repeated = Cohort(once.ids[rows], once.covariates.iloc[rows].reset_index(drop=True), once.outcome[rows])
    grown, stumps = (fitted(repeated, "model=forest", "model.trees=30", f"model.min_leaf={n}") for n in (4, 1000))
    assert grown.held_out_cost > stumps.held_out_cost


@either
def test_a_wide_table_reaches_the_trees_as_a_score(model):
    design = DESIGN["plain"]
    table = design.cohort(150, 0)
    genes = np.random.default_rng(0).normal(size=(150, 300)) + table[["x1"]].to_numpy() * (np.arange(300) < 30)
    table = table.drop(columns="x1").join(table[[]].reindex(columns=[f"g{n}" for n in range(300)]).fillna(0) + genes)
    results = trained(*design.keys(table), model, "model.trees=20")
    assert "blocks" in results.tables
    assert results.metrics["test"]["c_index"] > 0.55


@either
def test_matched_sets_are_ranked_within_each_set(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    is_case = np.arange(3) == (1.5 * x + rng.gumbel(size=x.shape)).argmax(1)[:, None]
    covariates = pd.DataFrame({"x": x.ravel(), "set": pd.Categorical(np.arange(600) // 3)})
    outcome = Outcome(rng.exponential(size=200).repeat(3), is_case.ravel())
    patients = Cohort(covariates.index, covariates, outcome, "set")
    fit, new = fitted(patients[np.arange(300)], model, "model.trees=20"), patients[np.arange(300, 600)]
    assert harrell_c(new.outcome, fit.predict(new).risk) > harrell_c(new.outcome, x.ravel()[300:]) - 0.06


def test_boosting_is_not_advised_to_take_a_loss_that_it_would_ignore():
    design = DESIGN["crossing hazards"]
    patients = design.as_cohort(design.cohort(600, 0))
    (finding,) = check_assumption(fitted(patients, "model=boosting", "model.trees=10"), patients).findings
    assert "not proportional" in finding.text
    assert "loss=" not in finding.text
