"""The models of slides, their augmentation, and the analysis of what the image adds."""

import colorsys
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pytest import approx
from scipy.stats import spearmanr
from statsmodels.duration.hazard_regression import PHReg

from survcli.cohort import Sample
from survcli.losses.censored_ce import CensoredCe
from survcli.losses.cox import Cox
from survcli.losses.logistic_hazard import LogisticHazard
from survcli.models.images.pretrained import Pretrained, fetch
from survcli.outcomes import Outcome
from survcli.papers.wulczyn import LAYOUT
from survcli.solvers.solver import Solver
from survcli.stats.concordance import PairConcordance
from survcli.training.augment import LUMA, Jitter, Orientations, colour_maps, oriented, recoloured
from tests.images import TINY_CNN, arguments, embedding, embedding_cohort, slide_cohort
from tests.support import QUICK, configured, read_json, refused, selected, shared, survcli, trained

SMALL_BAG = ("model.hidden=8", "model.folds=2", "optimizer.lr=0.02", "trainer.max_epochs=30", "evaluation.heatmaps=0")
STUDIES = ("data.strata=study", "data.clinical=[stage]")


def test_the_orientations_are_the_squares_eight_symmetries():
    image = torch.arange(27, dtype=torch.uint8).view(1, 3, 3, 3)
    found = oriented(image.repeat(8, 1, 1, 1), torch.arange(8))
    assert torch.equal(Orientations(3, torch.device("cpu"))(image.repeat(8, 1, 1, 1), torch.arange(8)), found)
    found = found.permute(0, 2, 3, 1)
    expected = [np.rot90(side, turns) for side in (image[0].numpy(), image[0].numpy()[::-1]) for turns in range(4)]
    assert {each.numpy().tobytes() for each in found} == {each.tobytes() for each in expected}


def test_each_colour_change_does_what_its_name_says():
    images = torch.tensor([200, 120, 160], dtype=torch.uint8).repeat(5, 4, 4, 1)
    images[:, :, 1] = 90
    jitter = np.array([[0, 1, 1, 1, 0], [0, 0.5, 1, 1, 0], [0, 1, 0, 1, 0], [0, 1, 1, 0, 0], [0, 1, 1, 1, 0.3]])
    changed = recoloured(images.permute(0, 3, 1, 2), torch.from_numpy(colour_maps(jitter)))
    same, dim, flat, grey, turned = changed.permute(0, 2, 3, 1).numpy()
    assert same == approx(images[0].numpy() / 255, abs=1e-5)
    assert dim == approx(same / 2, abs=1e-5)
    assert np.ptp(flat) < 1e-5
    assert grey == approx(np.repeat((same @ LUMA)[..., None], 3, -1), abs=1e-3)
    assert turned @ LUMA == approx(same @ LUMA, abs=1e-4)
    assert abs(colorsys.rgb_to_hsv(*turned[0, 0])[0] - colorsys.rgb_to_hsv(*same[0, 0])[0]) == approx(0.05, abs=0.02)
    draws = Jitter(brightness=0.1, contrast=0, saturation=0.2, hue=0).draw(500, np.random.default_rng(0))
    assert np.ptp(draws, axis=0) == approx([7, 0.2, 0, 0.4, 0], abs=0.01)


@pytest.mark.parametrize("kind", [CensoredCe, LogisticHazard])
def test_bins_are_at_each_stratums_own_quartiles(kind):
    time = np.append(np.arange(1.0, 101), np.arange(10.0, 1010, 10))
    strata = pd.Categorical(["quick"] * 100 + ["slow"] * 100)
    loss = kind(bins=4).learn(Outcome(time, np.ones(200, bool), strata))
    assert loss.strata_["quick"].edges[:3] == approx(np.quantile(time[:100], [0.25, 0.5, 0.75]))
    assert loss.strata_["slow"].edges[:3] == approx(np.quantile(time[100:], [0.25, 0.5, 0.75]))
    medians = np.array([[50.5], [505]])
    assert loss.survival(np.zeros((2, 4)), medians, strata[[0, -1]]) == approx(0.5, abs=0.01)


def test_left_out_patients_and_pairs_get_the_scores_of_refitted_regressions():
    rng = np.random.default_rng(0)
    x, strata = rng.standard_normal((40, 2)), np.arange(40) % 2
    time, event = np.ceil(5 * rng.exponential(np.exp(-x[:, 0]))), rng.random(40) < 0.8
    others = ~np.eye(40, dtype=bool)
    fits = [PHReg(time[rows], x[rows], event[rows], strata=strata[rows], ties="efron").fit().params for rows in others]
    outcome = Outcome(time, event, pd.Categorical(strata))
    whole, found = Solver(Cox(ties="efron")).left_out_coefficients(Sample(x, outcome))
    assert found == approx(np.array(fits), abs=1e-4)

    later = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    pairs = np.argwhere(event[:, None] & later & (strata[:, None] == strata))
    kept = (others[i] & others[j] for i, j in pairs)
    refits = [PHReg(time[rows], x[rows], event[rows], strata=strata[rows], ties="efron").fit().params for rows in kept]
    exact = np.mean(((x[pairs[:, 0]] - x[pairs[:, 1]]) * refits).sum(1) > 0)
    assert PairConcordance(outcome, x, whole, found).harrell(np.ones((40, 1))) == approx(exact, abs=0.005)


@pytest.mark.parametrize(
    ("loss", "pooling"),
    [("censored_ce", "gated"), ("cox", "gated"), ("concordance", "gated"), ("weibull", "attention")],
)
def test_a_bag_learns_and_the_image_adds_to_the_stage(loss, pooling):
    frame, keys = embedding_cohort(240), (f"loss={loss}", f"model.pooling={pooling}", "evaluation.resamples=200")
    results = trained(*arguments(frame, "embeddings"), *SMALL_BAG, *STUDIES, *keys)
    test = results.predictions.merge(frame, left_on="id", right_on="slide").query("split == 'test'")
    assert all(spearmanr(rows["risk"], rows["signal"]).statistic > 0.85 for _, rows in test.groupby("study"))
    assert results.metrics["added_value"]["gain_ci"][0] > 0
    assert results.metrics["added_value"]["image"] == approx(results.metrics["test"]["c_index"])
    assert results.tables["added_value"]["model"].tolist() == ["clinical", "image", "both"]
    train = results.predictions.query("split == 'train'")
    assert (train.groupby(["stratum", "risk_group"]).size() - len(train) / 6).abs().max() <= 1.5


@pytest.mark.parametrize("loss", ["cox", "exponential"])
def test_a_bag_under_competing_risks_and_weights_has_each_studys_incidences(loss):
    """Only the second study has the competing cause, and only its own intercept can say so."""
    cases = embedding_cohort(240)
    competes = (cases["study"] == "b") & (cases.index % 4 == 1)
    cases = cases.assign(event=cases["event"].mask(competes, 2), weight=1 + cases.index % 3)
    settings = *STUDIES, *SMALL_BAG, "data.event_value=1", "data.weight=weight", f"loss={loss}", "evaluation.times=[2]"
    results = trained(*arguments(cases, "embeddings"), *settings)
    rows = results.predictions
    assert (rows["F_2"] + rows["F_2_2"] + rows["S_2"]).to_numpy() == approx(1)
    other_cause = rows.groupby("stratum", observed=True)["F_2_2"].mean()
    assert other_cause["b"] > 2 * other_cause["a"]
    assert results.tables["multivariable"]["hr_lower"][0] > 1
    assert "cause-specific" in results.conclusion


def test_an_effect_that_is_opposite_in_two_studies_is_learned_in_each():
    frame = embedding_cohort(240)
    frame["time"] = np.exp(frame["signal"] * frame["study"].map({"a": 1, "b": -1}))
    results = trained(*arguments(frame, "embeddings"), *SMALL_BAG, "data.strata=study")
    assert results.metrics["test"]["c_index"] > 0.8


def test_the_multivariable_table_is_statsmodels_and_noise_adds_nothing():
    frame = embedding_cohort(240)
    frame[["time", "event", "stage", "study"]] = frame[["time", "event", "stage", "study"]][::-1].to_numpy()
    results = trained(*arguments(frame, "embeddings"), *SMALL_BAG, *STUDIES, "evaluation.resamples=200")
    assert "does not clearly add" in results.conclusion
    assert results.metrics["test"]["c_index_ci"][0] < 0.5
    test = results.predictions.query("split == 'test'").merge(frame[["slide", "stage"]], left_on="id", right_on="slide")
    score = test.groupby("stratum")["risk"].transform(lambda risk: (risk - risk.mean()) / risk.std())
    x = np.column_stack([score, test["stage"].astype(float)])
    fit = PHReg(test["time"], x, test["event"], strata=test["stratum"].astype(str), ties="efron").fit()
    assert results.tables["multivariable"][["coef", "se"]].to_numpy() == approx(
        np.column_stack([fit.params, fit.bse]), rel=1e-5
    )


def test_test_cases_change_nothing_that_is_learned():
    frame = embedding_cohort().assign(split=["train", "train", "val", "val", "test", "test"] * 20)
    given = *SMALL_BAG, *STUDIES, "split=column"
    first = trained(*arguments(frame, "embeddings"), *given).predictor.model.arrays()
    tested = frame["split"] == "test"
    for name in frame["slide"][tested]:
        embedding(name, np.full((4, 6), 50.0))
    second = trained(*arguments(frame.assign(time=frame["time"].mask(tested, 1 / frame["time"])), "embeddings"), *given)
    assert all(np.array_equal(first[name], array) for name, array in second.predictor.model.arrays().items())


def test_a_head_is_chosen_on_held_out_cases_and_cross_validation_pools_the_folds():
    given = (
        *arguments(embedding_cohort(), "embeddings"),
        *STUDIES,
        "trainer.max_epochs=5",
        "model.folds=2",
        "model.restarts=1",
    )
    results = selected(*given, "split=kfold", "split.folds=2", "evaluation.heatmaps=0")
    table = results.tables["candidates"]
    assert table["selected"].tolist() == (table["cost_val"] == table["cost_val"].min()).tolist()
    assert results.tables["subgroups"]["n"][0] == 120


def test_a_run_on_slides_draws_heatmaps_predicts_new_slides_and_knows_its_own():
    given = slide_cohort(40)
    survcli("train", *given, *TINY_CNN, *QUICK, "trainer.max_epochs=15", "evaluation.heatmaps=2", "--out", "run")
    assert read_json("run/metrics.json")["test"]["c_index"] > 0.65
    assert len(list(Path("run/heatmaps/slides").glob("*.png"))) == 2
    assert '<img alt="Heatmap' not in Path("run/report.html").read_text()
    assert "trained on" in refused("evaluate", "run", "--data", "cases.csv", "data.id=slide")

    Path("new").mkdir()
    shutil.copy("slides/s3.svs", "new/copy <b>.1.svs")
    survcli("predict", "run", "new", "--out", "risks.csv", "--heatmaps", "maps")
    stored, found = pd.read_csv("run/predictions.csv").set_index("id"), pd.read_csv("risks.csv")
    assert found["id"].tolist() == ["copy <b>.1"]
    assert found["risk"][0] == approx(stored["risk"]["s3"], abs=1e-4)
    assert "<b>" not in Path("maps/index.html").read_text()
    tiles = json.loads(next(Path("maps/slides").glob("*.geojson")).read_text())["features"]
    assert tiles[1]["geometry"]["coordinates"] == [[[128, 0], [256, 0], [256, 128], [128, 128], [128, 0]]]
    assert np.mean([tile["properties"]["measurements"]["risk"] for tile in tiles]) == approx(found["risk"][0], abs=1e-3)


@pytest.mark.parametrize(
    ("encoder", "frozen"), [("test_resnet", True), ("torchvision/shufflenet_v2_x0_5", False), ("test_vit", False)]
)
def test_a_backbone_is_saved_whole_and_frozen_embeddings_are_cached(encoder, frozen):
    given = *slide_cohort(16), *TINY_CNN[:3], "model=backbone", f"model.encoder={encoder}", "model.weights=random"
    given += f"model.frozen={frozen}", "model.folds=2", "trainer.max_epochs=2", "evaluation.heatmaps=0", *QUICK
    assert ("Embedding" in survcli("train", *given, "--out", "run")) == frozen
    if frozen:
        assert "Embedding" not in survcli("train", *given, "loss=censored_ce")
    shutil.rmtree("data")
    survcli("predict", "run", "cases.csv", "--out", "risks.csv")
    stored, found = pd.read_csv("run/predictions.csv"), pd.read_csv("risks.csv")
    own = stored["split"] != "val"
    assert found["risk"][own].to_numpy() == approx(stored["risk"][own].to_numpy(), abs=1e-4)


def test_an_encoder_comes_from_a_folder_or_a_file_and_a_wrong_name_is_refused():
    from safetensors.torch import save_file
    from timm import create_model
    from timm.models._hub import save_for_hf

    original, x = create_model("test_resnet").eval(), torch.rand(2, 3, 32, 32)
    save_for_hf(original, "encoder", safe_serialization=True)
    save_file(original.state_dict(), "weights.safetensors")
    from_folder, from_file = fetch("encoder", "pretrained", 0), fetch("test_resnet.r160_in1k", "weights.safetensors", 0)
    expected = original.forward_head(original.forward_features((x - from_file.mean) / from_file.std), pre_logits=True)
    assert torch.allclose(from_folder(x), expected)
    assert torch.allclose(from_file(x), expected)
    assert Pretrained(from_folder.blueprint).state_dict().keys() == from_folder.state_dict().keys()
    assert "cannot be loaded" in refused(
        "train", *slide_cohort(16), *TINY_CNN[:2], "model=backbone", "model.encoder=nothing"
    )


@pytest.mark.slow
def test_the_demos_risk_and_heatmaps_follow_the_planted_signal_and_shuffled_outcomes_teach_nothing():
    small = "data=demo_slides", "data.mpp=1", "data.patch_size=96", "trainer.max_epochs=25"
    results, folder = trained(*small), configured(*small).data.folder
    cases = pd.read_csv(folder / "cases.csv", dtype={"case": str}).drop_duplicates("case")
    test = results.predictions.query("split == 'test'").merge(cases, left_on="id", right_on="case")
    assert spearmanr(test["risk"], test["planted_share"]).statistic > 0.8
    inside, outside = [], []
    for heatmap in results.heatmaps.maps:
        planted, geometry = np.asarray(Image.open(folder / f"planted/{heatmap.slide}.png")), heatmap.geometry
        x, y = (
            ((geometry.coords + geometry.extent / 2) / geometry.bounds[2] * len(planted))
            .astype(int)
            .clip(max=len(planted) - 1)
            .T
        )
        inside += list(heatmap.risk[planted[y, x]])
        outside += list(heatmap.risk[~planted[y, x]])
    assert np.mean(np.array(inside)[:, None] > outside) > 0.9
    lower, upper = trained(*small, "data.shuffled=true", "evaluation.resamples=500").metrics["test"]["c_index_ci"]
    assert lower < 0.5 < upper


@pytest.mark.slow
def test_real_embeddings_of_tcga():
    shutil.unpack_archive(shared("tcga/cohort.tar.gz"))
    keys = (f"{key}={value}" for key, value in LAYOUT.items())
    found = trained(
        "data=embeddings", "data.path=cohort/cohort.csv", "data.folder=cohort/features", *keys, "loss=censored_ce"
    )
    assert found.metrics["test"]["c_index"] > 0.61
    assert found.metrics["added_value"]["clinical"] == approx(0.722, abs=0.002)


def test_reproducing_wulczyn_compares_the_losses_and_chooses_on_vl():
    frame = embedding_cohort().rename(columns={"slide": "slide_id", "time": "time_months"})
    frame = frame.assign(
        case_id=frame["slide_id"],
        age=50 + frame.index % 30,
        sex=["f", "f", "m"] * 40,
        split=["train"] * 60 + ["val", "val", "test", "test"] * 15,
    )
    frame.to_csv("cohort.csv", index=False)
    survcli(
        "reproduce", "wulczyn", "data.path=cohort.csv", "data.folder=embeddings", *SMALL_BAG, *QUICK, "--out", "paper"
    )
    losses = pd.read_csv("paper/tables/wulczyn_losses.csv")
    assert losses["loss"].tolist() == ["censored_ce", "cox", "concordance"]
    assert losses["selected"].idxmax() == losses["Vl C"].idxmax()
    assert pd.read_csv("paper/tables/wulczyn_concordance.csv")["published"].tolist() == [0.669, 0.611, 0.706]


def test_small_subgroups_are_not_described_and_files_of_one_name_get_a_heatmap_each():
    frame = embedding_cohort(30).assign(age=lambda frame: 40 + frame.index)
    for name in frame["slide"]:
        Path("embeddings", name).mkdir()
        shutil.move(f"embeddings/{name}.h5", f"embeddings/{name}/features.h5")
    given = arguments(frame.assign(slide=frame["slide"] + "/features"), "embeddings")
    survcli("train", *given, *SMALL_BAG, "data.clinical=[age,stage]", "evaluation.heatmaps=4", *QUICK, "--out", "run")
    assert pd.read_csv("run/tables/subgroups.csv")["n"].min() >= 5
    assert (
        pd.read_csv("run/tables/stage_groups.csv").query("n < 5")[["events", "median_survival"]].isna().all(axis=None)
    )
    assert len(list(Path("run/heatmaps/slides").glob("*.png"))) == 4


def test_bf16_agrees_with_the_default_on_whatever_device_is_here():
    given = *slide_cohort(16), *TINY_CNN, "trainer.max_epochs=2", "evaluation.heatmaps=0", "optimizer.lr=0.0001"
    full, half = (
        trained(*given, f"trainer.precision={each}").figures["training"]["cost"] for each in ("32", "bf16-mixed")
    )
    assert half.tolist() == approx(full.tolist(), rel=0.05)
    assert half.tolist() != full.tolist()


def test_a_slides_risks_weighted_by_their_attention_give_the_cases(monkeypatch):
    monkeypatch.setattr("survcli.models.images.aggregators.SCORE_SD", 1.0)  # so that attention is far from even
    given = *arguments(embedding_cohort(40), "embeddings"), "model.folds=null", "model.restarts=1"
    given += "model.hidden=0", "optimizer.lr=0.003"
    survcli("train", *given, "trainer.max_epochs=20", "evaluation.heatmaps=1", *QUICK, "--out", "run")
    (file,) = Path("run/heatmaps/slides").glob("*.geojson")
    tiles = pd.DataFrame(tile["properties"]["measurements"] for tile in json.loads(file.read_text())["features"])
    assert tiles["attention"].std() > 0.01
    risk = pd.read_csv("run/predictions.csv").set_index("id")["risk"][file.stem]
    assert (tiles["risk"] * tiles["attention"]).mean() == approx(risk, abs=1e-3)
