"""What every option of `model` must do, through the commands."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from survcli.config.overrides import options
from tests import images
from tests.pretend_gpu import pretend_gpu
from tests.support import QUICK, clean, estimator_class, read_json, saved, survcli
from tests.visits import FOLLOW_UP, registry, visits

SMALLER = {
    "survival": (),
    "target": (),
    "visits": ("model.hidden=[4]", "model.restarts=2"),
    "followed visits": ("model.hidden=4", "model.folds=2", "evaluation.landmarks=[100]"),
    "embeddings": ("evaluation.heatmaps=1",),
    "patches": (*images.TINY_CNN[:3], "evaluation.heatmaps=0"),
}
OWN = {"backbone": ("model.encoder=test_resnet", "model.weights=random", "model.folds=2")}


def data_for(needs):
    """Its arguments, and its table."""
    if needs == "target":
        saved(clean().drop(columns="time"))
        return ("data=table", "data.path=cohort.csv", "data.target=event"), "cohort.csv"
    if needs == "embeddings":
        return images.arguments(images.embedding_cohort(60), "embeddings"), "cases.csv"
    if needs == "patches":
        return images.slide_cohort(16), "cases.csv"
    if needs == "followed visits":
        return visits(registry(120), *FOLLOW_UP), "visits.csv"
    return (visits(registry(50)), "visits.csv") if needs == "visits" else (saved(clean()), "cohort.csv")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="with a real GPU, the test below runs on it")
@pytest.mark.parametrize("model", options("model"))
def test_no_tensor_is_left_on_the_wrong_device(model):
    with pretend_gpu() as operations:
        test_a_moved_run_predicts_and_scores_as_it_did(model)
    assert operations() or not estimator_class(model).uses_gpu


@pytest.mark.parametrize(
    "mistake", [lambda x: x + torch.ones(2), lambda x: x[1:].numpy(), lambda x: torch.ones(2)[x.long()], np.asarray]
)
def test_the_pretend_gpu_refuses_what_cuda_would(mistake):
    with pretend_gpu():
        mistake(torch.ones(2, device="cuda").cpu())
        with pytest.raises((RuntimeError, TypeError), match=r"GPU|two devices"):
            mistake(torch.ones(2, device="cuda"))


@pytest.mark.parametrize("model", options("model"))
def test_a_moved_run_predicts_and_scores_as_it_did(model):
    needs = estimator_class(model).needs
    given, table = data_for(needs)
    survcli(
        "train",
        *given,
        f"model={model}",
        *SMALLER[needs],
        *OWN.get(model, ()),
        "trainer.max_epochs=3",
        *QUICK,
        "--out",
        "run",
    )
    shutil.move("run", "moved")
    shutil.rmtree("data")
    survcli("predict", "moved", table, "--out", "found.csv")
    survcli("predict", "moved", table, "--out", "found.csv")  # its own output may be replaced
    stored, found = pd.read_csv("moved/predictions.csv"), pd.read_csv("found.csv")
    tested, columns = stored["split"] == "test", found.select_dtypes("number").columns.intersection(stored.columns)
    assert len(columns) > 1
    assert found.loc[tested, columns].to_numpy() == approx(stored.loc[tested, columns].to_numpy(), abs=1e-5)

    survcli("evaluate", "moved", "--out", "again")
    first, again = (
        pd.json_normalize(read_json(f"{run}/metrics.json")["test"]).select_dtypes("number")
        for run in ("moved", "again")
    )
    assert again.to_numpy() == approx(first.to_numpy())
