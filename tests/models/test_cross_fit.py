"""Held-out prediction, and what it gives to an estimator that uses no torch."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from survcli.models.cross_fit import CrossFit
from tests.models.test_wide import joined, omics
from tests.support import QUICK, prepared, read_json, saved, survcli


def with_neighbours(count):
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/mine.yaml").write_text(f"_target_: tests.neighbours.Neighbours\nneighbours: {count}\n")
    return "--config-dir", "conf", "model=mine", *QUICK, "--out", "run"


@pytest.mark.parametrize("deal", [CrossFit.of_everyone, CrossFit.of_each_set, CrossFit.of_validation])
def test_each_validation_patient_gets_the_outputs_of_a_fit_without_them(deal):
    part = prepared(*saved(omics(60, 3)[0])).partition()
    cross_fit = deal(part.train, part.val, 3, seed=0)
    val, held_out = cross_fit.in_validation, cross_fit.held_out
    assert list(cross_fit.patients.ids[val]) == list(part.val.ids)
    assert (held_out[:, val].sum(0) == 1).all()
    assert not cross_fit.out_of_fold(~held_out)[val].any()
    learned_from = cross_fit.refitted(lambda rows: (~rows).sum(), otherwise=np.full(len(val), len(val)))
    assert (learned_from[val] == cross_fit.out_of_fold(~held_out @ np.ones((len(val), len(val))))[val]).all()


@pytest.mark.parametrize("genes", [5, 80], ids=["narrow", "wide"])
def test_a_plug_in_that_remembers_its_patients_scores_chance_on_noise(genes):
    keys = *joined(*omics(400, genes, signal=0)), "split.val=500", "split.test=100"
    survcli("train", *keys, *with_neighbours(1))
    metrics = read_json("run/metrics.json")
    assert Path("run/tables/blocks.csv").exists() == (genes == 80)
    assert metrics["val"]["c_index"] == pytest.approx(0.5, abs=0.06)
    remembered = load_file("run/model/weights.safetensors")["narrow.x" if genes == 80 else "x"]
    assert len(remembered) == (pd.read_csv("run/predictions.csv")["split"] != "test").sum()
    if genes == 5:  # The saved model knows the validation patients as well as it knows these.
        assert metrics["train"]["c_index"] > 0.9


def test_a_plug_in_gets_a_block_as_one_score_and_is_saved_with_it():
    clinical, genes = omics(300, 200)
    survcli("train", *joined(clinical, genes), *with_neighbours(20))
    assert set(pd.read_csv("run/tables/block_columns.csv")["column"][:3]) == {"gene0", "gene1", "gene2"}
    test = pd.read_csv("run/predictions.csv", index_col="id").query("split == 'test'")
    assert read_json("run/metrics.json")["test"]["c_index"] > 0.75

    survcli("predict", "run", "cohort.csv", "data.join=[rna.csv]", "--out", "new.csv")
    new = pd.read_csv("new.csv", index_col="id")
    assert new["risk"][test.index].to_numpy() == pytest.approx(test["risk"].to_numpy())
    assert "contribution_score of rna.csv" in new
