"""`survcli embed`."""

import io
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import survcli as api
from survcli.data.slides import embedding_file
from survcli.data.slides.cutting import Cut
from survcli.data.slides.slide import Slide
from survcli.models.images.pretrained import fetch
from tests.images import arguments, embedding, embedding_cohort, outcomes, slide, stained
from tests.support import QUICK, configured, refused, survcli

SMALL = "data.mpp=2", "data.patch_size=32", "model.encoder=test_resnet.r160_in1k", "model.weights=own.safetensors"
FOLDER = Path("embeddings/5x_32px_0px_overlap/features_test_resnet.r160_in1k")


@pytest.fixture(autouse=True)
def slides(monkeypatch):
    monkeypatch.setattr("survcli.data.slides.source.cut_all", lambda cuts, workers: list(map(Cut.run, cuts)))
    for number, name in enumerate(["a.svs", "b.1.svs"]):
        slide(name, stained(256, seed=number))
    save_file(timm.create_model("test_resnet").state_dict(), "own.safetensors")


def test_slides_are_embedded_in_tridents_layout_and_a_bad_one_is_named():
    Path("slides/broken.svs").write_text("not a slide")
    assert "broken: unreadable" in refused("embed", "slides", *SMALL)
    assert pd.read_csv(f"{FOLDER}.csv")["status"].tolist() == ["ok", "ok", "unreadable"]
    opened = Slide(Path("slides/b.1.svs"), None)
    pixels = np.array([opened.read(x, y, 4, (32, 32)) for y in (0, 128) for x in (0, 128)])
    expected = fetch("test_resnet.r160_in1k", "own.safetensors", 0)(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    with h5py.File(FOLDER / "b.1.h5") as store:
        assert store["features"][:] == pytest.approx(expected.detach().numpy(), abs=1e-5)
        assert store["features"].attrs["encoder"] == "test_resnet.r160_in1k"
        assert store["coords"][:].tolist() == [[0, 0], [128, 0], [0, 128], [128, 128]]
        stated = [store["coords"].attrs[key] for key in ("patch_size_level0", "level0_magnification")]
        assert stated == [128, 20]
    assert embedding_file.origin_of(str(FOLDER / "a.h5"))["microns"] == "64"
    assert "1 of 1 slide cannot be used" in refused("embed", "slides/broken.svs", *SMALL)


def test_only_new_or_changed_slides_are_embedded_and_other_files_are_never_replaced():
    survcli("embed", "slides", *SMALL, "--shard", "1/2")
    shutil.rmtree("data")
    assert "Already embedded: 1 slide\nEmbedding 1 slide" in survcli("embed", "slides", *SMALL)
    before = embedding_file.read(str(FOLDER / "a.h5"), np.arange(4))
    slide("a.svs", stained(256, crowded=True))
    assert "Embedding 1 slide" in survcli("embed", "slides", *SMALL)
    assert not np.allclose(embedding_file.read(str(FOLDER / "a.h5"), np.arange(4)), before)
    assert "Embedding" not in survcli("embed", "slides", *SMALL)
    assert "other weights or settings" in refused("embed", "slides", *SMALL, "data.max_patches=2")

    with h5py.File(FOLDER / "a.h5", "r+") as store:
        del store["features"].attrs["pixels"]
    assert "from JPEG copies" in refused("embed", "slides", *SMALL)
    (FOLDER / "a.h5").unlink()

    save_file(timm.create_model("test_resnet").state_dict(), "own.safetensors")
    assert "other weights or settings" in refused("embed", "slides", *SMALL)
    (other,) = api.embed("slides/a.svs", *SMALL, out="other")["file"]
    shutil.copy(other, FOLDER)
    assert "its weights or its normalisation differ" in refused(
        "prepare", *arguments(outcomes(["a", "b.1"]), "embeddings")
    )


def test_embeddings_keep_the_scanned_area_and_its_picture_for_heatmaps(monkeypatch):
    opened = Slide.__init__

    def with_bounds(self, *arguments):
        opened(self, *arguments)
        self.x, self.width = 128, 128

    monkeypatch.setattr(Slide, "__init__", with_bounds)
    survcli("embed", "slides/a.svs", *SMALL)
    geometry = embedding_file.geometry_of(str(FOLDER / "a.h5"))
    assert (geometry.coords - geometry.bounds[:2]).tolist() == [[0, 0], [0, 128]]
    assert Image.open(io.BytesIO(geometry.overview)).size == (128, 256)
    shutil.copy(FOLDER / "a.h5", "alone.h5")
    alone = embedding_file.geometry_of("alone.h5")
    assert (alone.bounds, alone.overview) == (geometry.bounds, None)


def test_prepare_reuses_the_patches_that_embed_cut(monkeypatch):
    survcli("embed", "slides", *SMALL)
    monkeypatch.setattr(Cut, "run", lambda _: pytest.fail("a slide was cut again"))
    source = configured(*arguments(outcomes(["a.svs", "b.1.svs"])), *SMALL[:2]).data
    source.make_files()
    assert source.files_to_make() == 0


def test_a_table_can_list_the_slides_with_their_resolutions():
    table = pd.DataFrame({"name": ["a.svs", "absent", None, "b.1.svs"], "microns": [1, 1, 1, None]})
    keys = "data.folder=slides", "data.slide=name", "data.slide_mpp=microns"
    with pytest.warns(api.InputWarning, match="absent: no file"):
        found = api.embed(table, *SMALL, *keys)
    assert found["patches"].tolist() == [16, 0, 4]
    table.to_csv("slides.csv")
    assert "data.slide=" in refused("embed", "slides.csv")
    assert "no key data.time" in refused("embed", "slides", "data.time=days")


@pytest.mark.parametrize("others", [(), ("data.features=[stage]",)])
def test_a_run_gives_each_case_the_vector_that_its_model_pools(others):
    frame = embedding_cohort(40).assign(case=lambda rows: rows["slide"])
    small = "trainer.max_epochs=1", "model.folds=2", "model.restarts=1", "model.hidden=4", "evaluation.heatmaps=0"
    given = *arguments(frame, "embeddings"), "data.id=case", "model.pooling=mean", *others
    survcli("train", *given, *small, *QUICK, "--out", "run")
    rows = [embedding_file.read(f"embeddings/{name}.h5", slice(None)) for name in ("s0", "s1")]
    embedding("both", np.concatenate(rows))
    pd.DataFrame({"case": ["z", "y", "x"], "slide": ["s0", "s1", "both"], "stage": 1}).to_csv("new.csv", index=False)
    survcli("embed", "new.csv", "--run", "run", "--out", "vectors.csv")
    found = pd.read_csv("vectors.csv", index_col="id")
    assert found.index.tolist() == ["z", "y", "x"]
    assert found.loc["x"].to_numpy() == pytest.approx(np.average(found[:2], 0, list(map(len, rows))), abs=1e-4)
    assert not np.allclose(found.loc["z"], found.loc["y"])
    alone = api.load("run").embed("embeddings/s1.h5")
    assert alone.iloc[0, 1:].tolist() == pytest.approx(found.loc["y"].tolist(), abs=1e-4)
    assert "already exists" in refused("embed", "new.csv", "--run", "run", "--out", "cases.csv")
