"""`survcli reproduce burk`. Their cohorts are an exam, so only regressions are fitted to them here."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survcli.cohort import Remarks
from survcli.data.examples import BurkCohort
from survcli.papers import burk
from survcli.stats.concordance import harrell_c
from tests.support import QUICK, configured, read_json, refused, shared, survcli


def folder_of_cohorts():
    """Write three simulated cohorts, with published scores that make the best model differ by cohort."""
    Path("cohorts").mkdir()
    scores = []
    for seed, name in enumerate(["gbsg", "first", "second"]):
        rng = np.random.default_rng(seed)
        x, group = rng.standard_normal(120), rng.choice(["a", "b"], 120)
        time = rng.exponential(np.exp(-x - (group == "b")))
        frame = pd.DataFrame({"x": x, "group": group, "time": time.clip(max=2), "status": 1 * (time < 2)})
        frame.assign(fold=frame.index % 2 + 1).to_csv(f"cohorts/{name}.csv.gz", index=False)
        for fold in (1, 2):
            scores += [(name, "CPH", fold, 0.7, 0.2), (name, "SSVM", fold, 0.55 + 0.1 * seed, np.nan)]
    pd.DataFrame(scores, columns=["data", "model", "fold", "harrell_c", "isbs"]).to_csv("cohorts/published.csv")


def test_the_default_model_is_set_among_the_published_ones():
    folder_of_cohorts()
    output = survcli(
        "reproduce", "burk", "data.root=cohorts", *QUICK, "trainer.max_epochs=3", "model.folds=2", "--out", "paper"
    )
    assert "On 3 cohorts, the ensemble" in output
    means = pd.read_csv("paper/tables/burk_means.csv", index_col="model")
    assert means.loc["best on each cohort"].tolist() == pytest.approx([2.15 / 3, 0.2, 0.725, 0.2])
    folds = pd.read_csv("paper/tables/burk_folds.csv").query("model == 'survcli'")
    found = read_json("paper/metrics.json")["burk"]
    assert found["c_index"] == pytest.approx(folds["c_index"].mean())
    assert found["isbs_unseen"] == pytest.approx(folds.query("data != 'gbsg'")["isbs"].mean())
    assert found["c_index"] > 0.65


def test_what_would_spoil_the_comparison_is_refused():
    assert "data.root=" in refused("reproduce", "burk")
    folder_of_cohorts()
    assert "Leave out split" in refused("reproduce", "burk", "data.root=cohorts", "split=kfold")
    assert "second" in refused("reproduce", "burk", "data.root=cohorts", "data=secnd")
    Path("cohorts/first.csv.gz").unlink()
    assert "first.csv.gz" in refused("reproduce", "burk", "data.root=cohorts")


def gaps_from_their_cox(folder, names):
    config, published = configured("model=linear", "loss=cox"), burk.published_scores(shared("burk"), names)
    rows = []
    for name in names:
        cohort = BurkCohort(path=str(burk.cohort_file(folder, name))).load(Remarks(), "fold")
        folds = cohort.covariates.pop("fold").to_numpy()
        for fold in np.unique(folds):
            train, test = cohort[folds != fold], cohort[folds == fold]
            model = config.model.fit(train, None, config.recipe)
            c_index = harrell_c(test.outcome, model.predict(test).risk)
            rows.append((name, "CPH", c_index, burk.integrated_brier(model, train, test)))
    ours = pd.DataFrame(rows, columns=["data", "model", *burk.METRICS])
    ours, theirs = (each.query("model == 'CPH'").groupby("data")[burk.METRICS].mean() for each in (ours, published))
    return (ours - theirs).abs()


@pytest.mark.slow
def test_a_plain_cox_regression_has_their_cox_models_scores():
    """The exceptions have factors with many rare levels. So has hdfail, which is left out for its size."""
    names = burk.published_scores(shared("burk"), None)["data"].unique().tolist()
    gaps = gaps_from_their_cox(shared("burk"), [name for name in names if name != "hdfail"])
    assert set(gaps.index[gaps.max(axis=1) > burk.AGREEMENT]) == {"lung", "bladder0", "cat_adoption"}
    assert gaps.median().max() < 1e-4
