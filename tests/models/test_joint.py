"""One model on slides, clinical columns and assays, of which a case may lack any."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survcli.analyses.modalities import each_modality
from survcli.commands.train import study_of
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.findings import Claim
from survcli.models import joint
from survcli.models.joint import Filling
from survcli.selection.study import AsConfigured
from survcli.stats.concordance import harrell_c
from tests.images import TINY_CNN, arguments, embedding, slide_cohort
from tests.support import configured, prepared, read_json, refused, survcli, trained

BRIEF = "model.hidden=0", "model.restarts=1", "model.folds=3", "optimizer.lr=0.03", "trainer.max_epochs=12"
KEYS = "data.id=case", "data.strata=study", "data.features=[age,sex]", "data.join=[rna.csv]"


def cohort(cases, seed=0, image=1.0, rna=1.0, age=0.8, prefix=""):
    """Write embeddings and genes, and return the slides' table. Each modality has a signal of its own."""
    rng, names = np.random.default_rng(seed), [f"{prefix}c{seed}-{number}" for number in range(cases)]
    (seen, expressed, aged), study = rng.standard_normal((3, cases)), np.arange(cases) % 2
    truth = image * seen + rna * expressed + age * aged
    for name, own in zip(names, seen, strict=True):
        embedding(name, (0.5 * rng.standard_normal((4, 6)) + own * np.eye(6)[0]).astype(np.float32))
    genes = rng.standard_normal((cases, 60)) + np.outer(expressed, np.arange(60) < 10)
    pd.DataFrame(genes.round(2), pd.Index(names, name="case")).add_prefix("g").to_csv(f"{prefix}rna.csv")
    outcome = {"time": rng.exponential(np.exp(-truth)) * 3**study, "event": 1 * (rng.random(cases) < 0.85)}
    clinical = {"age": 60 + 10 * aged, "sex": rng.choice(["f", "m"], cases), "study": np.array(["a", "b"])[study]}
    return pd.DataFrame({"case": names, "slide": names, **outcome, **clinical})


def with_gaps(frame, rna="rna.csv"):
    """Take the slide from every fifth case, the genes from every fourth, and the age from every seventh."""
    number = np.arange(len(frame))
    pd.read_csv(rna)[number % 4 > 0].to_csv(rna, index=False)
    return frame.assign(slide=frame["slide"].mask(number % 5 == 0), age=frame["age"].mask(number % 7 == 0))


def test_a_joint_model_trains_predicts_and_validates_with_modalities_missing():
    frame = with_gaps(cohort(420, rna=1.5))
    output = survcli(
        "train", *arguments(frame, "embeddings"), *KEYS, *BRIEF, "evaluation.resamples=200", "--out", "run"
    )
    metrics, rows = read_json("run/metrics.json"), pd.read_csv("run/predictions.csv")
    assert len(rows) == 420
    assert list(metrics["modalities"]) == ["clinical", "image", "rna.csv"]
    assert metrics["modalities"]["rna.csv"]["gain_lower"] > 0
    assert "rna.csv adds" in " ".join(output.split())
    whole = rows[
        (rows["split"] == "test") & (rows["modalities"] == "clinical + image + rna.csv") & frame["age"].notna()
    ]
    assert {each["n"] for each in metrics["modalities"].values()} == {len(whole)}
    every = metrics["combinations"]["clinical + image + rna.csv"]["c_index"]
    assert every == pytest.approx(harrell_c(SurvivalPredictions(whole).outcome, whole["risk"].to_numpy()))
    assert every > metrics["combinations"]["clinical"]["c_index"] + 0.05
    for name, scores in metrics["modalities"].items():
        assert (rows[f"risk_{name}"].notna() == rows["modalities"].str.contains(name)).all()
        alone = harrell_c(SurvivalPredictions(whole).outcome, whole[f"risk_{name}"].to_numpy())
        assert alone == pytest.approx(scores["c_alone"])
    assert Path("run/heatmaps/index.html").exists()

    survcli("predict", "run", "cases.csv", "data.join=[rna.csv]", "--out", "all.csv")
    again, test = pd.read_csv("all.csv"), rows["split"] == "test"
    assert again["risk"][test].to_numpy() == pytest.approx(rows["risk"][test], abs=1e-5)
    for name in metrics["modalities"]:  # Validation cases are stored with their held-out risks.
        same = np.isclose(again[f"risk_{name}"], rows[f"risk_{name}"], atol=1e-5, equal_nan=True)
        assert same[test].all()
        assert same[rows["split"] == "val"].mean() < 0.5
    assert again["modalities"][[1, 4, 5, 20]].tolist() == [
        "clinical + image + rna.csv",
        "clinical + image",
        "clinical + rna.csv",
        "clinical",
    ]

    # A modality that a whole table lacks is as if it were blank, and a case's risk does not depend on the others.
    frame.iloc[[4, 20]].to_csv("two.csv", index=False)
    assert "No case has the columns of rna.csv" in survcli("predict", "run", "two.csv", "--out", "a.csv")
    assert pd.read_csv("a.csv")["risk"].to_numpy() == pytest.approx(again["risk"][[4, 20]], abs=1e-5)
    frame.iloc[[5, 20]].drop(columns="slide").to_csv("two.csv", index=False)
    assert "No case has a slide" in survcli("predict", "run", "two.csv", "data.join=[rna.csv]", "--out", "b.csv")
    assert pd.read_csv("b.csv")["risk"].to_numpy() == pytest.approx(again["risk"][[5, 20]], abs=1e-5)
    survcli("predict", "run", "embeddings/c0-1.h5", "--heatmaps", "maps", "--out", "c.csv")
    assert pd.read_csv("c.csv")["modalities"].tolist() == ["image"]
    assert Path("maps/index.html").exists()
    frame.drop(columns="sex").to_csv("partial.csv", index=False)
    assert 'no column "sex"' in refused("predict", "run", "partial.csv")
    pd.read_csv("rna.csv").drop(columns="g7").to_csv("fewer.csv", index=False)
    assert '"g7"' in refused("predict", "run", "cases.csv", "data.join=[fewer.csv]")

    with_gaps(cohort(150, seed=1, prefix="new"), "newrna.csv").to_csv("new.csv", index=False)
    survcli("evaluate", "run", "--data", "new.csv", "data.join=[newrna.csv]", "--out", "external")
    assert read_json("external/metrics.json")["modalities"]["image"]["n"] == 77
    assert "was trained on" in refused("evaluate", "run", "--data", "cases.csv", "data.join=[rna.csv]")


def test_the_keys_say_which_model_is_wanted():
    frame = cohort(40)
    frame[["case", "age", "sex"]].assign(later=frame["time"]).to_csv("clinic.csv", index=False)
    keys = *arguments(frame.drop(columns=["age", "sex"]), "embeddings"), "data.id=case"

    def modalities(*more):
        return {name: len(columns) for name, columns in prepared(*keys, *more).schema.modalities.items()}

    assert modalities("data.join=[clinic.csv]", "data.clinical=[age]") == {}
    assert modalities("data.join=[clinic.csv]", "data.features=[age]") == {"clinical": 1}
    assert modalities("data.join=[rna.csv]", "data.drop=[g0]") == {"rna.csv": 59}
    assert modalities("data.join=[clinic.csv,rna.csv]", "data.clinical=[age,sex]") == {"clinical": 2, "rna.csv": 60}
    genes = pd.DataFrame(np.random.default_rng(0).standard_normal((40, 501))).add_prefix("g")
    frame[["case", "age"]].join(genes).to_csv("both.csv", index=False)
    assert modalities("data.join=[both.csv]", "data.features=[age]") == {"clinical": 1, "both.csv": 501}
    assert '"later"' in refused("prepare", *keys, "data.join=[clinic.csv]")
    assert "another role" in refused("prepare", *keys, "data.features=[time]")


def test_a_slide_that_is_named_must_be_there_unless_it_is_skipped():
    frame = cohort(40)
    Path("embeddings/c0-3.h5").unlink()
    keys = *arguments(frame, "embeddings"), *KEYS
    assert "c0-3: no file" in refused("prepare", *keys)
    cases = prepared(*keys, "data.unusable=skip").cohort
    assert (len(cases), cases.slides[3]) == (40, ())


def test_a_missing_score_is_its_conditional_expectation():
    rng = np.random.default_rng(0)
    age, shared, first, second = rng.standard_normal((4, 20_000))
    table = pd.DataFrame({"age": age, "a": 5 + 0.5 * age + shared + first, "b": shared + second})
    filling = Filling.fit(table.assign(a=table["a"].mask(age > 1.5)), ["a", "b"])
    new = pd.DataFrame({"age": [1.0, 1.0, 1.0], "a": [np.nan, np.nan, 7.5], "b": [np.nan, 2, np.nan]})
    assert filling(new)[["a", "b"]].to_numpy() == pytest.approx(np.array([[5.5, 0], [6.5, 2], [7.5, 1]]), abs=0.1)


@pytest.mark.parametrize(
    ("lower", "upper", "adds"),
    [(0.001, 0.03, True), (0.001, 0.003, False), (-0.001, 0.03, False), (-0.03, -0.01, False)],
)
def test_a_modality_adds_only_if_its_interval_says_so(lower, upper, adds):
    row = {"modality": "image", "n": 90, "gain": (lower + upper) / 2, "gain_lower": lower, "gain_upper": upper}
    finding = each_modality(pd.DataFrame([row]), 90)
    assert ("adds" in finding.text) == (finding.code is Claim.MODALITY_ADDS) == adds


@pytest.mark.slow
def test_validation_scores_are_near_chance_on_noise(monkeypatch):
    monkeypatch.setattr(joint, "combinations", lambda *_: ())  # Only the model with every modality is needed.
    found = []
    for seed in range(6):
        frame = with_gaps(cohort(240, seed, image=0, rna=0, age=0))
        keys = *arguments(frame, "embeddings"), *KEYS, *BRIEF, f"seed={seed}", "split.val=700", "split.test=100"
        study = study_of(configured(*keys), prepared(*keys))
        model = AsConfigured().fit_part(study.partition, study)
        found.append(harrell_c(study.partition.val.outcome, model.out_of_fold.risk))
    assert np.mean(found) == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
def test_folds_competing_risks_and_a_choice_of_the_image_model(monkeypatch):
    monkeypatch.setattr(joint, "MAX_EPOCHS", 12)
    frame = with_gaps(cohort(240))
    frame["event"] *= np.random.default_rng(0).choice([1, 1, 2], 240)
    keys = *arguments(frame, "embeddings"), *KEYS, *BRIEF[1:], "data.event_value=1", "data.competing=[2]"
    space = "select.space={model.hidden:[0,4]}", "loss=censored_ce", "split=kfold", "split.folds=2"
    survcli("select-architecture", *keys, *space, "--out", "run")
    metrics = read_json("run/metrics.json")
    assert metrics["combinations"]["clinical + image + rna.csv"]["c_index_lower"] > 0.5
    rows = pd.read_csv("run/predictions.csv")[frame["age"].notna()].dropna(subset=["risk_image", "risk_rna.csv"])
    by_fold = pd.read_csv("run/tables/modalities_by_fold.csv").set_index(["fold", "modalities"])["c_index"]
    for fold, own in rows.groupby("fold"):
        expected = harrell_c(SurvivalPredictions(own).outcome, own["risk_image"].to_numpy())
        assert by_fold[fold, "image"] == pytest.approx(expected)
    survcli("predict", "run", "cases.csv", "data.join=[rna.csv]", "--out", "all.csv")
    assert pd.read_csv("all.csv").filter(like="F_").notna().all(axis=None)


@pytest.mark.slow
def test_a_network_on_pixels_is_fitted_again_for_held_out_scores():
    keys = slide_cohort(30)
    pd.read_csv("cases.csv").assign(age=np.random.default_rng(0).normal(60, 9, 30)).to_csv("cases.csv", index=False)
    results = trained(*keys, *TINY_CNN, "data.features=[age]", "trainer.max_epochs=2")
    assert "fitted 3 more times" in " ".join(results.methods)
    assert results.predictor.model.held_out.notna().all(axis=None)
