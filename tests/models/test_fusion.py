"""Networks that take a case's clinical columns and omics beside its patches."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.commands.train import study_of
from survcli.errors import InputError
from survcli.selection.study import AsConfigured
from survcli.stats.concordance import harrell_c
from tests.images import TINY_CNN, arguments, embedding, slide_cohort
from tests.models.test_aggregators import own
from tests.models.test_joint import KEYS, cohort
from tests.support import QUICK, configured, prepared, refused, survcli

BRIEF = "model.hidden=0", "model.restarts=1", "model.folds=2", "optimizer.lr=0.03", "trainer.max_epochs=6"


def fused(frame, *keys):
    """Return the fitted model and the test cases."""
    keys = *arguments(frame, "embeddings"), *KEYS, *BRIEF, *keys
    study = study_of(configured(*keys), prepared(*keys))
    return AsConfigured().fit_part(study.partition, study), study.partition.test


@pytest.mark.parametrize(
    "key",
    [
        "model.fusion=concat",
        own("Mcat"),
        pytest.param(own("Porpoise"), marks=pytest.mark.slow),
        pytest.param(own("Concatenation"), marks=pytest.mark.slow),
    ],
)
def test_every_modality_is_learned_from_and_a_patch_is_scored_with_its_case(key):
    frame = cohort(240, image=1.5, rna=1.5, age=1.5)
    model, test = fused(frame, key)
    whole = harrell_c(test.outcome, model.predict(test).risk)
    assert whole > 0.75
    backwards = test[np.arange(len(test))[::-1]]
    for columns in (["age"], test.blocks["rna.csv"]):
        swapped = replace(test, covariates=test.covariates.assign(**backwards.covariates[columns]))
        assert harrell_c(test.outcome, model.predict(swapped).risk) < whole - 0.02
    assert harrell_c(test.outcome, model.predict(replace(test, slides=backwards.slides)).risk) < whole - 0.02

    embedding("one", np.ones((1, 6), np.float32))
    case = replace(test[np.arange(1)], slides=pd.Series([("embeddings/one.h5",)]).to_numpy())
    risk, _ = model.patch_scores("embeddings/one.h5", model.strata(case)[0], model.fusion(case)[0])
    assert risk == approx(model.predict(case).risk, abs=1e-4)


@pytest.mark.slow
def test_a_fused_run_is_saved_predicts_and_names_what_it_leaves_out():
    frame = cohort(60)
    pd.read_csv("rna.csv")[1:].to_csv("rna.csv", index=False)
    keys = *arguments(frame, "embeddings"), *KEYS, *BRIEF, *QUICK, "trainer.max_epochs=2", "evaluation.heatmaps=1"
    output = survcli("train", *keys, own("Porpoise"), "--out", "run")
    assert "leaves out each one's own risk, what each adds" in " ".join(output.split())
    assert not Path("run/tables/added_value.csv").exists()
    assert Path("run/heatmaps/index.html").exists()
    survcli("predict", "run", "cases.csv", "data.join=[rna.csv]", "--out", "all.csv")
    rows, again = pd.read_csv("run/predictions.csv"), pd.read_csv("all.csv")
    assert again["risk"][rows["split"] != "val"].to_numpy() == approx(rows.query("split != 'val'")["risk"], abs=1e-5)
    assert again["modalities"][:2].tolist() == ["clinical + image", "clinical + image + rna.csv"]

    frame[:1].to_csv("first.csv", index=False)
    assert "No case has the columns of rna.csv" in survcli("predict", "run", "first.csv", "--out", "a.csv")
    assert pd.read_csv("a.csv")["risk"][0] == approx(again["risk"][0], abs=1e-5)
    frame.assign(slide=frame["slide"].mask(frame.index == 3)).to_csv("gap.csv", index=False)
    assert "needs a slide of every case" in refused("predict", "run", "gap.csv", "data.join=[rna.csv]")
    assert "no vector of the slides alone" in refused("embed", "cases.csv", "--run", "run")


@pytest.mark.slow
def test_a_network_on_pixels_is_fused_too():
    keys = *slide_cohort(20), *TINY_CNN[:3], "model=backbone", "model.encoder=test_resnet", "model.weights=random"
    pd.read_csv("cases.csv").assign(age=np.random.default_rng(0).normal(60, 9, 20)).to_csv("cases.csv", index=False)
    keys = *keys, "model.frozen=false", "data.features=[age]", "model.fusion=concat", *BRIEF, *QUICK
    survcli("train", *keys, "trainer.max_epochs=1", "evaluation.heatmaps=0", "--out", "run")
    survcli("predict", "run", "cases.csv", "--out", "all.csv")
    rows, again = pd.read_csv("run/predictions.csv"), pd.read_csv("all.csv")
    assert again["risk"][rows["split"] == "test"].to_numpy() == approx(rows.query("split == 'test'")["risk"], abs=1e-3)


def test_no_column_is_ignored_in_silence():
    frame = cohort(40)
    with pytest.raises(InputError, match="no argument `covariates`"):
        fused(frame, own("OmicsOnly"))
    with pytest.raises(InputError, match="cannot be stacked"):
        fused(frame, own("OmicsOnly"), "model.fusion=stack")
    with pytest.raises(InputError, match="none are named"):
        fused(frame, "model.fusion=concat", "data.features=[]", "data.join=[]")
    with pytest.raises(InputError, match="needs a slide of every case"):
        fused(frame.assign(slide=frame["slide"].mask(frame.index == 0)), "model.fusion=concat")
