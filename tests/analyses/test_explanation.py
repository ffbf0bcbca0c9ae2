"""Effect curves, interactions and contributions, against simulations with known effects."""

from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import survcli as api
from survcli.analyses.effects import explain
from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.evaluation.predictors import contributions
from survcli.evaluation.predictors.contributions import contribution_columns
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.losses.cox import Cox
from survcli.models.base import LossModel
from survcli.models.linear import Linear
from survcli.outcomes import Outcome, Unknown
from tests import follow_up
from tests.support import COX, QUICK, clean, saved, survcli, trained

EFFECTS = "evaluation.effects=true"


@dataclass
class Known(LossModel):
    """A model whose risk is a given function of the covariates."""

    function: object

    def outputs(self, x):
        terms = [term for _, term in self.inputs.encoder.terms]
        return self.function(*(x * [term.scale for term in terms] + [term.center for term in terms]).T)[:, None]

    def arrays(self):
        return {}


def known(function, columns, rows=2000, weigh=None):
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((rows, columns))).add_prefix("x")
    outcome = Outcome(np.ones(rows), np.ones(rows, bool), weight=weigh and weigh(frame))
    cohort = Cohort(pd.RangeIndex(rows), frame, outcome)
    return Known(Linear(), Inputs.fit(cohort, True, Remarks()), Cox(ties="efron"), function), cohort


def curve(section, name):
    return section.figures["effects"].query("covariate == @name")


def test_effects_and_interactions_of_a_known_function():
    model, cohort = known(lambda a, b, c, d: np.abs(a) + 0.5 * b * c, 4)
    section, median = explain(model, cohort, 0), cohort.covariates["x0"].median()
    assert curve(section, "x0")["effect"].to_numpy() == approx(curve(section, "x0")["value"].abs() - abs(median))
    assert curve(section, "x1")["effect"].abs().max() < 0.1  # c averages zero
    assert not curve(section, "x3")["effect"].any()
    assert section.tables["effects"]["covariate"][0] == "x0"
    (pair,) = section.tables["interactions"].itertuples()
    assert {pair.covariate, pair.other_covariate} == {"x1", "x2"}
    assert pair.strength == approx(0.5, rel=0.1)
    assert pair.share_of_variance == approx(0.25 / (0.25 + 1 - 2 / np.pi), rel=0.2)


def test_an_additive_function_has_no_interactions():
    section = explain(*known(lambda a, b, c: np.sin(a) + b**2, 3), 0)
    assert "interactions" not in section.tables
    assert "no interaction" in section.notes[0]


def test_effects_are_averaged_over_the_weighted_population():
    model, cohort = known(lambda a, b: a * b + b, 2, weigh=lambda frame: np.where(frame["x1"] > 0, 1e6, 1))
    points = curve(explain(model, cohort, 0), "x0")
    assert np.polyfit(points["value"], points["effect"], 1)[0] == approx(np.sqrt(2 / np.pi), abs=0.06)


def test_a_regressions_curves_are_its_coefficients_and_show_no_small_group():
    frame = clean().assign(
        site=lambda frame: np.where(frame.index % 67 == 0, "rare", np.where(frame.index % 2, "a", "b"))
    )
    results = trained(*saved(frame), *COX, EFFECTS)
    coef, error = (results.tables["coefficients"].set_index("term")[name] for name in ("coef", "se"))
    age, site = curve(results, "age"), curve(results, "site").set_index("level")["effect"]
    assert age["effect"].to_numpy() == approx(coef["age"] * (age["value"] - frame["age"].median()))
    assert frame["age"].min() < age["value"].min() < age["value"].max() < frame["age"].max()
    margin = 1.959964 * error["age"] * (age["value"] - frame["age"].median()).abs()
    assert (age["effect_upper"] - age["effect"]).to_numpy() == approx(margin)
    assert list(site.index) == ["a", "b"]
    assert site["b"] - site["a"] == approx(coef["site=b"])
    assert "interactions" not in results.tables


def test_a_tiny_cohort_gets_a_note_in_place_of_flat_curves():
    section = explain(*known(lambda a, b: a + b, 2, rows=8), 0)
    assert not section.figures
    assert "no effect curve for x0 and x1" in section.notes[0]


def test_contributions_are_the_mean_over_all_orders():
    def function(a, b, c, d):
        return a * b * c + np.maximum(a, d)

    model, cohort = known(function, 4, rows=21)
    x, reference = cohort.covariates.to_numpy(), cohort.covariates.median().to_numpy()
    expected = np.zeros_like(x)
    for order in permutations(range(4)):
        now = np.tile(reference, (len(x), 1))
        for column in order:
            before = function(*now.T)
            now[:, column] = x[:, column]
            expected[:, column] += (function(*now.T) - before) / 24
    found = contribution_columns(RiskFunction(model), cohort)
    assert found.to_numpy()[:, 1:] == approx(expected, abs=1e-12)
    assert found["reference_risk"].to_numpy() == approx(function(*reference))


def test_sampled_orders_are_exact_for_pairs_and_ignore_the_other_patients(monkeypatch):
    model, cohort = known(lambda *x: x[0] * x[9] + x[1] ** 2 + x[2] * x[3] * x[4], 12, rows=31)
    x, reference = cohort.covariates, cohort.covariates.median()
    found = contribution_columns(RiskFunction(model), cohort)
    assert found["contribution_x0"].to_numpy() == approx((x["x0"] - reference["x0"]) * (x["x9"] + reference["x9"]) / 2)
    assert found.sum(axis=1).to_numpy() == approx(model.predict(cohort).risk, abs=1e-12)
    monkeypatch.setattr("survcli.evaluation.predictors.risk_function.CELLS_PER_BLOCK", 50)
    alone = contribution_columns(RiskFunction(model), cohort[np.array([7, 3])])
    assert alone.to_numpy() == approx(found.to_numpy()[[7, 3]], abs=1e-12)


@pytest.mark.parametrize(
    "settings",
    [
        ("model=linear", "model.formula=rcs(x1, 3) + x2 * x3", "data.event_value=1"),
        ("model=linear", "loss=logistic_hazard", "data.event_value=1", "data.competing=[]", "data.treatment=arm"),
        ("model=beran", "data.event_value=1", "data.competing=[]"),
    ],
    ids=["incidence", "treatment", "kernel"],
)
def test_contributions_add_up_to_the_risk_of_any_model(settings):
    frame = follow_up.two_causes(150, 0).assign(arm=np.resize(["a", "b"], 150))
    results = trained(*saved(frame), *settings, "split=none", EFFECTS)
    covariates = frame[:9].assign(arm=pd.Categorical(["a", "b", None] * 3), x1=np.nan)
    patients = Cohort(pd.RangeIndex(9), covariates, Unknown.in_order(9))
    columns, _ = results.predictor.contributions(patients, is_asked_for=True)
    assert columns.sum(axis=1).to_numpy() == approx(results.predictor.predict(patients)["risk"], abs=1e-10)
    assert np.isfinite(results.figures["effects"]["effect"]).all()


def test_predict_gives_contributions_unless_they_are_costly_or_unwanted(monkeypatch):
    frame = clean()
    survcli("train", *saved(frame), *COX, *QUICK, EFFECTS, "--out", "run")
    assert Path("run/figures/effects.png").exists()
    assert f"age {frame['age'].median():g}" in survcli("predict", "run", "cohort.csv", "--out", "risks.csv")
    found, run = pd.read_csv("risks.csv"), api.load("run")
    coef = run.tables["coefficients"].set_index("term")["coef"]
    assert found["contribution_age"].to_numpy() == approx(coef["age"] * (frame["age"] - frame["age"].median()))
    assert found.filter(regex="^(reference_risk|contribution_)").sum(axis=1).to_numpy() == approx(found["risk"])
    assert list(run.predict(frame)) == list(found)

    survcli("predict", "run", "cohort.csv", "--no-contributions", "--out", "risks.csv")
    without = list(pd.read_csv("risks.csv"))
    assert list(found)[: len(without) + 1] == [*without, "reference_risk"]
    monkeypatch.setattr(contributions, "MAX_WORK_BY_DEFAULT", 1)
    assert "Add --contributions" in survcli("predict", "run", "cohort.csv")
    assert "contribution_age" in survcli("predict", "run", "cohort.csv", "--contributions")


@pytest.mark.slow
def test_the_default_model_finds_a_planted_curve_and_interaction():
    """The first cause's log hazard is 0.5·x1 + 0.6·x2·x3 + 0.8·|x4|."""
    frame = follow_up.two_causes(1200, 0)
    results = trained(*saved(frame), "data.event_value=1", "data.competing=[]", "split=none", EFFECTS)
    strongest, second = results.tables["interactions"][:2].itertuples()
    assert {strongest.covariate, strongest.other_covariate} == {"x2", "x3"}
    assert strongest.strength > 2 * second.strength
    bent = curve(results, "x4")
    assert np.corrcoef(bent["effect"], bent["value"].abs())[0, 1] > 0.9
    assert curve(results, "x6")["effect"].abs().max() < 0.2
