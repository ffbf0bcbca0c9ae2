"""Files of embeddings from other tools, and the check that one encoder made them all."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

from survcli.cohort import Remarks
from survcli.data.slides import embedding_file, origin
from survcli.data.slides.finder import EMBEDDING_SUFFIXES, Finder
from tests.images import arguments, embedding, outcomes
from tests.support import QUICK, configured, refused, survcli

NAMES = [f"s{number}" for number in range(24)]
SMALL = (*QUICK, "trainer.max_epochs=1", "model.folds=2", "model.restarts=1", "evaluation.heatmaps=0")


def features(encoder, slide, width=128):
    """Each encoder has its own mean for each feature."""
    means = np.random.default_rng([encoder, 1]).standard_normal(width)
    return (means + np.random.default_rng(slide).standard_normal((5, width))).astype(np.float32)


def trident(name, values, encoder="uni_v1", magnification=20):
    embedding(name, values)
    with h5py.File(f"embeddings/{name}.h5", "a") as store:
        store["features"].attrs["encoder"] = encoder
        store["coords"].attrs.update(patch_size=256, target_magnification=magnification)


def test_a_cohort_that_mixes_encoders_or_scales_or_has_an_empty_file_is_refused_by_slide():
    for number, name in enumerate(NAMES):
        trident(name, features(0, number))
    trident("s1", features(0, 1), "phikon_v2")
    trident("s2", features(0, 2), magnification=10)
    embedding("s3", features(0, 3), key="feats")
    with h5py.File("embeddings/s3.h5", "a") as store:
        store.attrs["extractor"] = np.bytes_("ctranspath")
    given = arguments(outcomes(NAMES), "embeddings")
    survcli("prepare", *given, "data.same_encoder=true")
    embedding("s4", np.empty(0), coords=False)
    message = refused("prepare", *given)
    assert "4 of 24" in message
    assert "s1: another encoder (it is from phikon_v2, and the others are from uni_v1)" in message
    assert "s2: another scale (its patches span 256 microns, and those of the others 128)" in message
    assert "s3: another encoder (it is from ctranspath" in message
    assert "s4: no tissue" in message


def test_a_model_refuses_another_encoders_embeddings_and_alerts_if_only_their_values_differ():
    for number, name in enumerate(NAMES):
        trident(name, features(0, number))
    survcli("train", *arguments(outcomes(NAMES), "embeddings"), *SMALL, "data.same_encoder=true", "--out", "run")
    trident("s0", features(0, 50), "phikon_v2")
    embedding("s1", features(1, 51))
    embedding("s2", features(0, 52))
    assert "the training slides are from uni_v1" in refused("predict", "run", "embeddings/s0.h5")
    assert "unrelated to those of the training slides" in survcli("predict", "run", "embeddings/s1.h5")
    assert "1 of 24" in refused("evaluate", "run", "--data", "cases.csv")
    assert "encoder" not in survcli("predict", "run", "embeddings/s2.h5")
    survcli("predict", "run", "embeddings/s0.h5", "data.same_encoder=true")


@pytest.mark.parametrize("others", [0, 1, 12])
def test_files_that_name_no_encoder_are_told_apart_by_their_values(others):
    for number, name in enumerate(NAMES):
        embedding(name, features(number < others, number))
    configured(*arguments(outcomes(NAMES), "embeddings")).data.load(remarks := Remarks())
    found = [alert.partition(" slide")[0] for alert in remarks.alerts if "another encoder" in alert]
    assert found == [f"The embeddings of {others}"] * bool(others)


def test_files_that_name_no_encoder_are_doubted_even_if_they_are_most_of_the_cohort():
    for number, name in enumerate(NAMES):
        (trident if number < 6 else embedding)(name, features(number < 6, number))
    configured(*arguments(outcomes(NAMES), "embeddings")).data.load(remarks := Remarks())
    assert any(alert.startswith("The embeddings of 18 slides") for alert in remarks.alerts)
    assert "The embeddings are from uni_v1, on patches 128 microns wide." in remarks.notes


@pytest.mark.parametrize("others", [0, 20, 40])
def test_two_encoders_are_told_apart_even_if_their_features_are_nearly_centred(others):
    rng = np.random.default_rng(others)
    tissues, encoders = rng.normal(0.3, 1, (80, 8)), rng.standard_normal((2, 8, 192))
    is_other = np.arange(80) < others
    means = np.where(is_other[:, None], tissues @ encoders[1], tissues @ encoders[0])
    found = origin.outsiders(np.array([origin.profile_of(each) for each in means]))
    assert found.tolist() == is_other.tolist() or (others == 40 and found.tolist() == (~is_other).tolist())


def test_a_folder_from_trident_lists_each_slide_once_by_its_name():
    for name in ("features_uni_v1/a.1.h5", "patches/a.1_patches.h5"):
        Path("job/20x", name).parent.mkdir(parents=True)
        Path("job/20x", name).touch()
    assert Finder("job", EMBEDDING_SUFFIXES).every_slide() == ["a.1"]


@pytest.mark.parametrize("slides", [3, 8, 200])
@pytest.mark.parametrize("signal", [0, 3])
def test_centred_embeddings_have_no_usual_profile(slides, signal):
    rng = np.random.default_rng(slides)
    means = rng.standard_normal((slides, 512)) + signal * np.outer(np.linspace(-1, 1, slides), rng.normal(size=512))
    assert origin.usual_profile(np.array([origin.profile_of(each) for each in means])) is None


def test_clams_tensors_read_as_its_hdf5_files_which_are_preferred():
    Path("embeddings/pt_files").mkdir(parents=True)
    for number, name in enumerate(NAMES):
        torch.save(torch.from_numpy(features(0, number)), f"embeddings/pt_files/{name}.pt")
    embedding("s0", features(0, 0))
    survcli("train", *arguments(outcomes(NAMES), "embeddings"), *SMALL, "--out", "run")
    survcli("predict", "run", "embeddings", "--out", "both.csv")
    survcli("predict", "run", "embeddings/pt_files", "--out", "tensors.csv")
    both, tensors = pd.read_csv("both.csv", index_col="id"), pd.read_csv("tensors.csv", index_col="id")
    assert len(both) == 24
    assert both["risk"]["s0"] == pytest.approx(tensors["risk"]["s0"])
    torch.save(torch.eye(3, dtype=torch.bfloat16), "old.pt", _use_new_zipfile_serialization=False)
    assert embedding_file.read("old.pt", np.array([2])).tolist() == [[0, 0, 1]]


class MakesAFolder:
    def __reduce__(self):
        return shutil.copytree, ("embeddings", "was_run")


def test_a_pt_file_is_read_only_as_a_tensor():
    for number, name in enumerate(NAMES[3:]):
        embedding(name, features(0, number))
    torch.save(MakesAFolder(), "embeddings/s0.pt")
    torch.save({"weight": torch.eye(2)}, "embeddings/s1.pt")
    Path("embeddings/s2.pt").touch()
    message = refused("prepare", *arguments(outcomes(NAMES), "embeddings"))
    assert all(
        each in message for each in ("s0: no embeddings", "s1: no embeddings (it holds a dict", "s2: unreadable")
    )
    assert not Path("was_run").exists()
