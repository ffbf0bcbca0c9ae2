"""An estimator of scikit-survival, named by `model._target_`."""

import numpy as np
import pytest
from pytest import approx
from sksurv.ensemble import RandomSurvivalForest
from sksurv.util import Surv

from survcli.errors import InputError
from survcli.evaluation.metrics.curves import curve_scores
from survcli.selection.space import applied
from tests.support import configured, trained
from tests.truth.cohorts import DESIGNS, TIMES

PATIENTS = DESIGNS[0].as_cohort(DESIGNS[0].cohort(150, 0))
FOREST = ("model._target_=sksurv.ensemble.RandomSurvivalForest", "model.n_estimators=5", "model.max_features=0.5")


def fitted(*keys):
    config = configured(*keys)
    return config.model.fit(PATIENTS, None, config.recipe)


def test_it_predicts_what_the_estimator_does_with_those_parameters_and_the_seed():
    model = fitted(*FOREST, "seed=3")
    x, y = model.encode(PATIENTS), Surv.from_arrays(PATIENTS.event, PATIENTS.time)
    theirs, ours = RandomSurvivalForest(5, max_features=0.5, random_state=3).fit(x, y), model.predict(PATIENTS)
    assert ours.risk == approx(theirs.predict(x))
    assert ours.survival(TIMES) == approx(np.array([curve(TIMES) for curve in theirs.predict_survival_function(x)]))
    assert ours.survival(np.zeros(1)) == approx(1)


def test_a_saved_model_is_fitted_again_and_refused_if_it_differs():
    model = fitted(*FOREST)
    estimator = type(model.estimator).restore(model.estimator.dump())
    again = estimator.load(model.inputs, model.arrays(), model.state())
    assert again.predict(PATIENTS).risk == approx(model.predict(PATIENTS).risk)
    with pytest.raises(InputError, match="gives other risks"):
        estimator.load(model.inputs, model.arrays(), {"seed": 1})


def test_a_saved_model_is_refused_if_only_its_curves_differ(monkeypatch):
    model, curves = fitted(*FOREST), RandomSurvivalForest.predict_survival_function
    arrays = model.arrays()
    monkeypatch.setattr(RandomSurvivalForest, "predict_survival_function", lambda *x, **keys: curves(*x, **keys) ** 2)
    with pytest.raises(InputError, match="gives other risks"):
        model.estimator.load(model.inputs, arrays, model.state())


@pytest.mark.parametrize(
    ("keys", "has_curves"),
    [
        (["model._target_=sksurv.linear_model.CoxnetSurvivalAnalysis"], True),
        (["model._target_=sksurv.svm.FastSurvivalSVM"], False),
        (["model._target_=sksurv.svm.FastSurvivalSVM", "model.rank_ratio=0", "model.fit_intercept=true"], False),
    ],
)
def test_a_higher_risk_is_worse_even_if_it_predicts_times_and_only_curves_get_a_brier_score(keys, has_curves):
    scores = curve_scores(fitted(*keys), PATIENTS)
    assert scores["c_index"] > 0.65
    assert np.isfinite(scores["ibs_dense"]) == has_curves


def test_a_parameter_that_was_not_typed_can_be_searched():
    config = configured(*FOREST)
    estimator, _ = applied({"model.max_depth": 2}, config.model, config.recipe)
    assert estimator.parameters == config.model.parameters | {"max_depth": 2}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([*FOREST, "model.n_estimator=3"], "Did you mean model.n_estimators"),
        ([*FOREST, "model.max_depth=-1"], "could not be fitted.*max_depth"),
        (["model._target_=sksurv.svm.FastSurvivalSVM"], "no survival curves"),
        (["model._target_=sksurv.meta.Stacking"], "not plain values"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(keys, message):
    with pytest.raises(InputError, match=message):
        trained(*keys)


def test_a_fit_that_did_not_converge_says_so():
    cox = "model._target_=sksurv.linear_model.CoxPHSurvivalAnalysis"
    assert "did not converge" in fitted(cox, "model.n_iter=1").remarks.findings[0].text
    assert not fitted(cox).remarks.findings
