"""Several processes give what one gives."""

from pathlib import Path

import numpy as np
import pytest

from survcli.training.checkpoints import Checkpoint
from tests import images
from tests.support import QUICK, refused, same_results, started, survcli, trained, wait_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("loss", ["cox", "concordance", "censored_ce"])
def test_two_processes_take_the_step_of_one(loss):
    """After one step of plain descent, equal weights mean equal gradients. The shares are unequal: 27 cases."""
    frame = images.embedding_cohort(60)
    given = *images.arguments(frame, "embeddings"), "data.strata=study", f"loss={loss}"
    given += (
        "optimizer=robbins_monro",
        "model.folds=null",
        "trainer.max_epochs=1",
        "evaluation.heatmaps=0",
        "trainer.accelerator=cpu",
    )
    still, one, two = (
        trained(*given, key).predictor.model.arrays()
        for key in ("optimizer.lr=1e-12", "trainer.devices=1", "trainer.devices=2")
    )
    for name in ("hidden", "hidden_bias", "aggregator./gates/weight", "output"):
        step = one[name] - still[name]
        assert np.abs(step).max() > 0
        assert np.linalg.norm(two[name] - one[name]) < 1e-3 * np.linalg.norm(step)


def test_on_pixels_the_metrics_are_those_of_one_process_even_if_a_rank_has_no_case():
    """Rounding can put a ReLU on the other side of its kink, so differences are judged against what training moved."""
    given = *images.slide_cohort(24), *images.TINY_CNN, "trainer.max_epochs=3", "trainer.batch_size=2"
    still, one, three = (
        trained(*given, "optimizer=nesterov", "trainer.accelerator=cpu", f"optimizer.lr={lr}", f"trainer.devices={n}")
        for lr, n in ((1e-12, 1), (0.001, 1), (0.001, 3))
    )
    assert three.predictions["id"].tolist() == one.predictions["id"].tolist()
    for values in (lambda run: run.predictions["risk"], lambda run: run.figures["training"]["cost"]):
        assert np.linalg.norm(values(three) - values(one)) < 0.01 * np.linalg.norm(values(one) - values(still))


def test_two_processes_resume_from_one_checkpoint():
    command = "train", *images.arguments(images.embedding_cohort(), "embeddings"), *QUICK, "evaluation.heatmaps=0"
    command += "trainer.devices=2", "trainer.accelerator=cpu", "trainer.checkpoint_seconds=0"
    command += "trainer.max_epochs=60", "model.patience=60", "model.hidden=4"
    process = started(*command, "--out", "cut")
    wait_for(lambda: list(Path("cut/checkpoints").glob("*.safetensors")))
    process.terminate()
    process.communicate()
    (file,) = Path("cut/checkpoints").glob("*.safetensors")
    assert not Checkpoint(file).read()["finished"]
    survcli("resume", "cut")
    survcli(*command, "--out", "whole")
    assert same_results("whole", "cut")


def test_other_models_refuse_several_devices():
    assert "trains on one device" in refused("train", "trainer.devices=2")
