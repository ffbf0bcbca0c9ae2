"""The scikit-learn estimator, against scikit-survival and against `survcli train`."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import as_integrated_brier_score_scorer, concordance_index_censored
from sksurv.util import Surv

from survcli import InputError, InputWarning
from survcli.config.overrides import options
from survcli.sklearn import SurvivalEstimator
from tests.follow_up import two_causes
from tests.support import models_needing, saved, trained

pytestmark = pytest.mark.filterwarnings("error::survcli.errors.InputWarning")

BRIEF = {"trainer.max_epochs": 5}


def numbers(rows=150):
    """Three covariates, and times with many ties."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 3))
    failure, censoring = rng.exponential(10 * np.exp(-X @ [1, -0.5, 0])), rng.exponential(25, rows)
    return X, Surv.from_arrays(failure <= censoring, np.ceil(np.minimum(failure, censoring)), "died", "months")


def mixed():
    X, y = numbers()
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "marker": np.where(rng.random(len(X)) < 0.1, np.nan, X[:, 0]),
            "smoker": X[:, 1] > 0,
            "grade": pd.Categorical(rng.integers(1, 4, len(X))),
            "site": rng.choice(np.array(["colon", "lung", "skin", None]), len(X)),
        }
    )
    return table, y


def breslow():
    return SurvivalEstimator("linear", "cox", {"loss.ties": "breslow"})


def test_the_linear_cox_model_is_scikit_survivals():
    X, y = numbers()
    ours, theirs = breslow().fit(X[:100], y[:100]), CoxPHSurvivalAnalysis().fit(X[:100], y[:100])
    X, y = X[100:], y[100:]
    assert ours.model_.tables["coefficients"]["coef"].to_numpy() == approx(theirs.coef_, abs=1e-6)
    assert np.diff(ours.predict(X)) == approx(np.diff(theirs.predict(X)), abs=1e-5)
    assert ours.score(X, y) == approx(theirs.score(X, y))
    assert ours.unique_times_.tolist() == theirs.unique_times_.tolist()
    expected = theirs.predict_survival_function(X, return_array=True)
    assert ours.predict_survival_function(X, return_array=True) == approx(expected, abs=1e-6)
    for curve, other in zip(ours.predict_survival_function(X), theirs.predict_survival_function(X), strict=True):
        assert curve([1, 2.5, 20]) == approx(other([1, 2.5, 20]), abs=1e-6)


def test_scikit_learns_tools_give_what_they_give_for_scikit_survival():
    X, y = numbers()
    ours, theirs = (make_pipeline(StandardScaler(), each) for each in (breslow(), CoxPHSurvivalAnalysis()))
    assert cross_val_score(ours, X, y, cv=2, n_jobs=2) == approx(cross_val_score(theirs, X, y, cv=2))
    y["months"] = np.minimum(y["months"], 15)  # the scorer needs every fold to reach the last time
    brier = [cross_val_score(as_integrated_brier_score_scorer(each, [2, 5, 9]), X, y, cv=2) for each in (ours, theirs)]
    assert brier[0] == approx(brier[1], abs=1e-6)


def test_a_grid_search_tries_each_setting():
    X, y = numbers()
    grid = {"estimator__settings": [["model.penalty=1e6"], {"model.penalty": 0.1}]}
    scorer = as_integrated_brier_score_scorer(SurvivalEstimator("linear"), [2, 5, 9])
    y["months"] = np.minimum(y["months"], 15)
    search = GridSearchCV(scorer, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"estimator__settings": {"model.penalty": 0.1}}


@pytest.mark.parametrize("keys", [(), ("model=linear", "data.strata=grade")])
def test_it_fits_what_survcli_train_fits(keys):
    X, y = mixed()
    keys = (*keys, "trainer.max_epochs=5")
    source = saved(X.assign(time=y["months"], event=y["died"]))
    run = trained(*source, "split=none", "data.categorical=[grade]", *keys)
    estimator = SurvivalEstimator(settings=keys).fit(X, y)
    assert estimator.predict(X) == approx(run.predictions["risk"].to_numpy(), abs=1e-6)
    assert estimator.score(X, y) == approx(run.metrics["train"]["c_index"])


@pytest.mark.parametrize(
    "chosen",
    [
        *({"model": model} for model in models_needing("survival")),
        *({"model": "linear", "loss": loss} for loss in options("loss") if loss != "cox"),
    ],
    ids=lambda chosen: "-".join(chosen.values()),
)
@pytest.mark.filterwarnings("ignore:trainer.max_epochs has no effect")
def test_every_model_and_loss_predicts_curves_and_survives_pickling(chosen):
    X, y = mixed()
    estimator = clone(SurvivalEstimator(**chosen, settings=BRIEF)).fit(X, y)
    copy = pickle.loads(pickle.dumps(estimator))
    risk, curves = copy.predict(X), copy.predict_survival_function(X, return_array=True)
    assert risk.tolist() == estimator.predict(X).tolist()
    assert copy.score(X, y) == approx(concordance_index_censored(y["died"], y["months"], risk)[0])
    assert curves.shape == (len(X), len(estimator.unique_times_))
    assert ((curves >= 0) & (curves <= 1)).all()
    assert (np.diff(curves) <= 1e-12).all()


def test_a_row_is_scored_alike_in_any_company_order_or_type():
    X, y = mixed()
    X.iloc[7, [0, 2, 3]] = None
    X = X.rename_axis("patient")
    before, estimator = X.copy(), SurvivalEstimator("linear").fit(X, y)
    risk = estimator.predict(X)
    assert estimator.feature_names_in_.tolist() == list(X)
    assert [estimator.predict(X.iloc[[row]])[0] for row in range(10)] == approx(risk[:10])
    assert estimator.predict(X.iloc[::-1, ::-1]) == approx(risk[::-1])
    assert estimator.predict(X.astype({"grade": float, "smoker": int, "site": "category"})) == approx(risk)
    with pytest.warns(InputWarning, match="by position"):
        assert estimator.predict(X.to_numpy()) == approx(risk)
    pd.testing.assert_frame_equal(X, before)


def test_no_row_is_dropped_for_being_blank():
    X, y = numbers()
    X[3] = np.nan
    estimator = SurvivalEstimator("linear").fit(X, y)
    assert estimator.predict(X)[3] == approx(estimator.predict([np.nanmedian(X, 0)])[0])


def test_what_the_model_has_not_seen_is_not_scored_in_silence():
    X, y = mixed()
    estimator = SurvivalEstimator("linear").fit(X.assign(centre=1), y)
    assert estimator.notes_[-1] == 'Column "centre" is constant in the training rows.'
    estimator.fit(X, y)
    with pytest.warns(InputWarning, match='"site" has liver') as caught:
        estimator.predict(X.assign(site="liver"))
    assert caught[0].filename == __file__
    with pytest.warns(InputWarning, match="marker lie far outside"):
        estimator.predict(X.assign(marker=1000))
    with pytest.raises(InputError, match="it lacks site, and it adds organ"):
        estimator.predict(X.rename(columns={"site": "organ"}))
    with pytest.raises(ValueError, match="X has 3 features, but the model was fitted to 4"):
        estimator.predict(numbers()[0])
    with pytest.raises(ValueError, match='"marker" should hold numbers'):
        estimator.predict(X.assign(marker="high"))


def test_bad_input_is_refused_with_its_cause():
    X, y = numbers()
    for estimator, arguments, message in [
        (SurvivalEstimator("linaer"), (X, y), "Did you mean linear"),
        (SurvivalEstimator("mlp", settings={"model.hiden": 3}), (X, y), "Did you mean model.hidden"),
        (SurvivalEstimator("mlp", settings="model=linear"), (X, y), "Leave out one"),
        (SurvivalEstimator("pnn"), (X, y), "needs a class or a number"),
        (SurvivalEstimator(settings={"data.drop": ["x0"]}), (X, y), "no key data.drop"),
        (breslow(), (X, y["months"]), "Surv.from_arrays"),
        (breslow(), (X[1:], y), "X has 149 rows, but y has 150"),
        (breslow(), (X[:, 0], y), r"the shape \(150,\)"),
        (breslow(), (X[~y["died"]], y[~y["died"]]), "no events"),
        (breslow(), (np.where(X > 2, np.inf, X), y), "should hold numbers"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.fit(*arguments)
    with pytest.raises(NotFittedError):
        breslow().predict(X)
    with pytest.warns(InputWarning, match="split.seed has no effect"):
        SurvivalEstimator("linear", settings=["split.seed=3"]).fit(X, y)


SILENCE = """
import os, random, sys
import numpy as np, torch
from sksurv.util import Surv
from survcli.sklearn import SurvivalEstimator

def state():
    generators = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    return dict(os.environ), generators, torch.get_rng_state().tolist(), torch.get_num_threads()

rng = np.random.default_rng(0)
X, y = rng.standard_normal((60, 2)), Surv.from_arrays(rng.random(60) < 0.7, rng.exponential(size=60))
before, os.chdir = state(), None
estimator = SurvivalEstimator(settings={"trainer.max_epochs": 3}).fit(X, y)
estimator.score(X, y), estimator.predict_survival_function(X)
assert dict(os.environ) == before[0], set(os.environ.items()) ^ set(before[0].items())
assert state() == before
assert "mlflow" not in sys.modules
"""


def test_a_fit_in_a_fresh_process_leaves_no_trace(working_folder, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(working_folder))
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    done = subprocess.run([sys.executable, "-c", SILENCE], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    left = [path.name for path in working_folder.rglob("*")]
    assert [name for name in left if not name.startswith("torchinductor_")] == []  # torch's own empty cache


def test_causes_entries_and_weights_give_the_model_that_train_fits():
    rng = np.random.default_rng(0)
    rows = two_causes(200, 0).assign(weight=rng.integers(0, 4, 200))
    rows["entry"] = rows["time"] * rng.uniform(0, 0.5, 200)
    X, y = rows[["x1", "x2"]], rows[["event", "time", "entry"]].to_records(index=False)
    estimator = SurvivalEstimator("linear", "cox").fit(X, y, sample_weight=rows["weight"])
    keys = ("data.event_value=1", "data.entry=entry", "data.weight=weight", "data.features=[x1,x2]")
    results = trained(*saved(rows), "model=linear", "loss=cox", "split=none", *keys)
    for column in ("coef", "se"):
        assert list(estimator.model_.tables["coefficients"][column]) == approx(results.tables["coefficients"][column])
    assert estimator.score(X, y, rows["weight"]) == approx(results.metrics["train"]["c_index"])
    incidence = estimator.predict_cumulative_incidence(X, return_array=True)
    assert (incidence[:, -1] < 1 - estimator.predict_survival_function(X, return_array=True)[:, -1]).all()

    for model, arguments, message in [
        ("beran", (X, y), "does not support competing risks"),
        ("linear", (X, y, -rows["weight"]), "sample_weight"),
        ("linear", (X[y["event"] > 0], y[y["event"] > 0]), "its lowest is not 0"),
        ("linear", (X, rows[["event", "time"]].assign(entry=5).to_records(index=False)), '"entry"'),
    ]:
        with pytest.raises(ValueError, match=message):
            SurvivalEstimator(model).fit(*arguments)
