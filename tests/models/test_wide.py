"""Wide tables under the default model: blocks, their scores, and what the report says of them."""

import numpy as np
import pandas as pd
import pytest

from survcli.cohort import Sample
from survcli.outcomes import Outcome
from survcli.sklearn import SurvivalEstimator
from survcli.solvers import ridge
from survcli.stats.concordance import harrell_c
from tests.support import COX, QUICK, prepared, read_json, refused, saved, survcli, trained

BRIEF = "trainer.max_epochs=25", "model.folds=3"


def omics(patients, genes, seed=0, signal=1.0):
    """Return a clinical table and one of genes. Age matters, and so do the first three genes."""
    rng = np.random.default_rng(seed)
    x, age = rng.standard_normal((patients, genes)), rng.standard_normal(patients)
    time = rng.exponential(np.exp(-signal * (age + 0.8 * x[:, :3].sum(1))))
    end = rng.exponential(3, patients)
    ids = {"id": [f"p{seed}-{row}" for row in range(patients)]}
    clinical = pd.DataFrame(ids | {"time": np.minimum(time, end), "event": 1 * (time < end), "age": 60 + 10 * age})
    return clinical, pd.DataFrame(x.round(3)).add_prefix("gene").assign(**ids)


def joined(clinical, genes):
    genes.to_csv("rna.csv", index=False)
    return *saved(clinical), "data.join=[rna.csv]"


def test_a_ridge_on_all_the_columns_is_scikit_survivals(monkeypatch):
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    clinical, genes = omics(40, 60)
    x, time, event = genes.filter(like="gene").to_numpy(), clinical["time"].to_numpy(), clinical["event"].to_numpy(bool)
    x, folds = x - x.mean(0), np.arange(40) % 2
    monkeypatch.setattr(ridge, "SCREENED", ())
    monkeypatch.setattr(ridge, "PRIOR_VARIANCES", np.array([0.6]))
    score = ridge.fit_score(x, Sample(np.empty((40, 0)), Outcome(time, event)), folds)
    for fold in (0, 1):
        peer, own = CoxPHSurvivalAnalysis(alpha=x.var(0).sum() / 0.6), folds == fold
        peer.fit(x[~own], Surv.from_arrays(event[~own], time[~own]))
        assert score.held_out[own] == pytest.approx(peer.predict(x[own]), abs=1e-3)


@pytest.mark.parametrize("values", ["logarithms", "counts", "mutations"])
def test_clinical_columns_are_told_from_the_genes_of_the_same_file(values):
    clinical, genes = omics(60, 300)
    x, rng = genes.drop(columns="id"), np.random.default_rng(1)
    x = {"logarithms": x, "counts": np.exp(x + rng.normal(5, 1, 300)).round(), "mutations": 1 * (x > 1)}[values]
    x.columns = ["".join(rng.choice(list("BCDFHKLMNP"), 6)) + str(number % 9) for number in range(300)]
    x.insert(150, "Stage", rng.integers(1, 5, 60))
    before = clinical.assign(ER=rng.choice(["pos", "neg"], 60), albumin=rng.normal(4, 1, 60))
    cohort = prepared(*saved(pd.concat([before, x], axis=1).assign(ki67=rng.random(60)))).cohort
    assert list(cohort.blocks.values()) == [list(x.columns.drop("Stage"))]


def test_a_joined_table_is_a_block_only_if_it_is_wide_for_its_events():
    assert list(prepared(*joined(*omics(100, 60))).cohort.blocks) == ["rna.csv"]
    assert not prepared(*joined(*omics(100, 40))).cohort.blocks
    assert not prepared(*joined(*omics(1200, 60))).cohort.blocks


def test_listing_the_clinical_columns_keeps_a_joined_table_unless_one_of_its_columns_is_listed():
    keys = joined(*omics(100, 60))
    assert prepared(*keys, "data.features=[age]").cohort.covariates.shape[1] == 61
    assert list(prepared(*keys, "data.features=[age,gene3]").cohort.covariates) == ["age", "gene3"]


def test_a_wide_run_keeps_age_finds_the_genes_and_predicts_for_those_who_lack_them():
    clinical, genes = omics(300, 400)
    reports = [key for key in QUICK if "importance" not in key and "spline" not in key]
    output = survcli("train", *joined(clinical, genes[40:]), *reports, *BRIEF, "--out", "run")
    assert "better than a spline Cox model fitted to the same patients' clinical covariates alone" in output
    assert "does not support blocks of columns" in output
    assert read_json("run/metrics.json")["test"]["c_index"] > 0.76
    assert pd.read_csv("run/tables/blocks.csv")["gain"].item() > 10
    assert set(pd.read_csv("run/tables/block_columns.csv")["column"][:3]) == {"gene0", "gene1", "gene2"}
    importance = pd.read_csv("run/tables/importance.csv", index_col="covariate")["importance"]
    assert importance[["age", "score of rna.csv"]].min() > 0.04
    assert "260 (87%)" in pd.read_csv("run/tables/cohort.csv")["all"].tolist()

    survcli("predict", "run", "cohort.csv", "data.join=[rna.csv]", "--out", "new.csv")
    new, old = (pd.read_csv(name, index_col="id") for name in ("new.csv", "run/predictions.csv"))
    tested = old.index[old["split"] == "test"]
    assert new["risk"][tested].to_numpy() == pytest.approx(old["risk"][tested].to_numpy())
    parts = new[["reference_risk", "contribution_age", "contribution_score of rna.csv"]]
    assert parts.sum(axis=1).to_numpy() == pytest.approx(new["risk"].to_numpy())
    assert new["risk"][:40].corr(clinical.set_index("id")["age"]) > 0.9

    genes.set_index("id").add(5).to_csv("batch.csv")
    shifted = "predict", "run", "cohort.csv", "data.join=[batch.csv]"
    assert "400 columns of batch.csv are unlike" in refused(*shifted)
    assert "p0-299" in survcli(*shifted, "data.trust=[batch.csv]")


def test_each_cause_gets_a_score_under_entry_weights_and_strata():
    clinical, genes = omics(300, 80)
    rng = np.random.default_rng(2)
    other = rng.exponential(2 * np.exp(-1.5 * genes["gene9"]))
    clinical = clinical.assign(
        event=clinical["event"].mask(other < clinical["time"], 2),
        time=np.minimum(clinical["time"], other),
        weight=rng.uniform(20, 40, 300),
        site=rng.choice(["a", "b"], 300),
    )
    keys = "data.competing=[2]", "data.entry=entry", "data.weight=weight", "data.strata=site", "split=none"
    source = joined(clinical.assign(entry=clinical["time"] * rng.uniform(0, 0.1, 300)), genes)
    columns = trained(*source, *keys, "data.event_value=1", "data.trust=[entry]", *BRIEF).tables["block_columns"]
    first, second = columns.groupby("covariate", sort=False)["column"].first()
    assert first in ("gene0", "gene1", "gene2")
    assert second == "gene9"


def test_a_wide_array_is_reduced_in_scikit_learn_too():
    clinical, genes = omics(400, 250)
    x, outcome = (
        genes.drop(columns="id").to_numpy(),
        Outcome(clinical["time"].to_numpy(), clinical["event"].to_numpy(bool)),
    )
    y = np.rec.fromarrays([outcome.event, outcome.time], names="event,time")
    estimator = SurvivalEstimator(settings={"trainer.max_epochs": 25, "model.folds": 3}).fit(x[:200], y[:200])
    assert len(estimator.model_.narrow.inputs.encoder.terms) == 1
    assert harrell_c(outcome[200:], estimator.predict(x[200:])) > 0.68


@pytest.mark.slow
def test_on_noise_the_validation_scores_are_chance_and_the_curves_are_kaplan_meiers():
    runs = []
    for seed in range(12):
        clinical, genes = omics(200, 300, seed, signal=0)
        runs.append(trained(*joined(clinical.drop(columns="age"), genes), "model.folds=4").metrics)
    assert np.mean([run["val"]["c_index"] for run in runs]) == pytest.approx(0.5, abs=0.04)
    assert np.mean([run["train"]["c_index"] for run in runs]) < 0.56
    assert np.mean([run["test"]["ibs"] - run["test"]["ibs_km"] for run in runs]) < 0.008


def test_assays_with_the_same_columns_are_told_apart_by_their_files_names():
    clinical, genes = omics(80, 3)
    other = omics(80, 3, seed=1)[1].assign(id=genes["id"])
    for name, table in {"tcga_rna": genes, "tcga_cnv": other, "rna_2": genes, "new_cnv": other, "x": other}.items():
        table.to_csv(f"{name}.csv", index=False)
    given = *saved(clinical), "data.join=[tcga_rna.csv,tcga_cnv.csv]"
    survcli("train", *given, *COX, *QUICK, "--out", "run")
    for files in ("new_cnv.csv,rna_2.csv", "x.csv,rna_2.csv"):
        survcli("predict", "run", "cohort.csv", f"data.join=[{files}]", "--out", "new.csv")
        assert pd.read_csv("new.csv")["risk"].to_numpy() == pytest.approx(pd.read_csv("run/predictions.csv")["risk"])
    assert "came from tcga_rna.csv" in refused("predict", "run", "cohort.csv", "data.join=[new_cnv.csv]")
    assert "unclear which it is" in refused("predict", "run", "cohort.csv", "data.join=[x.csv]")
