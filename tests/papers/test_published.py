"""The DeepSurv paper's data sets: fetching them, and the figures on them."""

import hashlib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import h5py
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from survcli.errors import InputError
from survcli.stats.concordance import harrell_c
from tests.support import QUICK, configured, prepared, shared, survcli

FILE = "metabric/metabric_IHC4_clinical_train_test.h5"


@pytest.fixture
def mirror():
    """The keys for a made-up file of the same layout, served on loopback; and the server."""
    path, rng = Path("site", FILE), np.random.default_rng(0)
    path.parent.mkdir(parents=True)
    with h5py.File(path, "w") as file:
        for part, size in (("train", 100), ("test", 40)):
            file[f"{part}/x"], file[f"{part}/t"] = rng.random((size, 3)), rng.random(size)
            file[f"{part}/e"] = rng.integers(0, 2, size)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="site")) as server:
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        yield "data=metabric", f"data.url=http://127.0.0.1:{server.server_port}", f"data.sha256={digest}"
        server.shutdown()


def test_a_file_is_downloaded_once_and_keeps_its_split(mirror):
    found = prepared(*mirror)
    assert np.bincount(found.roles).tolist() == [70, 30, 40]
    assert (found.roles[100:] == 2).all()
    Path("site", FILE).unlink()
    assert list(prepared(*mirror, "split=kfold").cohort.covariates) == ["x0", "x1", "x2"]


def test_a_changed_or_missing_file_is_refused_and_not_kept(mirror):
    assert len(prepared(*mirror, "data.root=site").cohort) == 140
    Path("site", FILE).write_bytes(b"<html>")
    for arguments in ([], ["data.root=site"]):
        with pytest.raises(InputError, match="wrong checksum"):
            prepared(*mirror, *arguments)
    Path("site", FILE).unlink()
    with pytest.raises(InputError, match=r"could not be downloaded.*\n.*data\.root"):
        prepared(*mirror)
    assert not list(Path("data/downloads").iterdir())


def test_the_download_is_pinned_to_a_commit():
    assert "/41eed003e5b892c81e7855e400861fa7a2d9da4f/" in configured("data=support").data.url


def test_the_repeated_rows_of_whas_are_counted():
    notes = prepared("data=whas", f"data.root={shared('deepsurv')}", "split.val_share=0").remarks.notes
    assert any(note.startswith("229 held-out rows") for note in notes)


@pytest.mark.parametrize(
    ("name", "published"), [("support", 0.583), ("metabric", 0.632), ("sim_linear", 0.779), ("sim_gaussian", 0.487)]
)
def test_cox_regression_gives_the_published_concordance(name, published):
    """The paper's regression did not learn from its validation sets."""
    arguments = f"data={name}", f"data.root={shared('deepsurv')}", "model=linear", "split.val_share=0"
    config, part = configured(*arguments), prepared(*arguments).partition()
    risk = config.model.fit(part.train, None, config.recipe).predict(part.test).risk
    assert harrell_c(part.test.outcome, risk) == approx(published, abs=0.003)


@pytest.mark.slow
def test_reproducing_deepsurv():
    arguments = "data=whas,sim_treatment", f"data.root={shared('deepsurv')}", "select.trials=2", "trainer.max_epochs=30"
    assert "second-hand" in survcli("reproduce", "deepsurv", *arguments, *QUICK, "--out", "paper")
    scores = pd.read_csv("paper/tables/deepsurv_concordance.csv").set_index(["data", "model"])["c_index"]
    assert scores["whas", "forest"] > scores["whas without repeats", "forest"] + 0.1
    assert scores["sim_treatment", "true risk"] == approx(0.588, abs=0.001)
    assert set(pd.read_csv("paper/tables/deepsurv_policy.csv")["policy"]) >= {"everyone on 0", "everyone on 1"}
    assert Path("paper/figures/surfaces.png").exists()
