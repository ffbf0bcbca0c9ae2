"""No work is lost to an interruption, a full disk or another run's failure."""

import errno
import resource
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survcli.commands.select_architecture import SelectArchitecture
from survcli.commands.train import Train
from survcli.launch.slurm import fit_part
from survcli.models.images.model import ImageModel
from survcli.store.folder import StoredRun
from survcli.training import engine
from survcli.training.checkpoints import Checkpoint
from tests import images
from tests.support import (
    COX,
    QUICK,
    SMALL_GRID,
    clean,
    configured,
    output_of,
    read_json,
    refused,
    same_results,
    saved,
    saved_epochs,
    started,
    survcli,
    wait_for_epochs,
)
from tests.visits import FOLLOW_UP, registry, visits

OFTEN = (*QUICK, "trainer.checkpoint_seconds=0")
COMMANDS = {
    "dropout and batches": lambda: ("train", "model=deepsurv", "trainer.max_epochs=12", "trainer.batch_size=64"),
    "a grid": lambda: ("select-architecture", *SMALL_GRID, "trainer.max_epochs=4"),
    "folds": lambda: ("train", "model=mlp", "trainer.max_epochs=3", "split=kfold", "split.folds=3"),
    "slides": lambda: (
        "train",
        *images.slide_cohort(16),
        *images.TINY_CNN,
        "trainer.max_epochs=12",
        "evaluation.heatmaps=0",
    ),
    "visits": lambda: ("train", *visits(registry(50)), "model.hidden=[4]", "model.restarts=1", "trainer.max_epochs=4"),
    "curves from visits": lambda: (
        "train",
        *visits(registry(50), *FOLLOW_UP),
        "model.folds=3",
        "trainer.max_epochs=3",
        "evaluation.landmarks=[100]",
    ),
}


@contextmanager
def interrupted_after(checkpoints, error=KeyboardInterrupt):
    """Yields the epochs of the checkpoints that were written."""
    written, write = [], Checkpoint.write

    def interrupting(self, state):
        if len(written) == checkpoints:
            raise error
        write(self, state)
        written.append(state.get("epochs"))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Checkpoint, "write", interrupting)
        yield written


@pytest.mark.parametrize("name", COMMANDS)
def test_a_run_interrupted_twice_ends_as_an_uninterrupted_one_and_repeats_no_epoch(name):
    command = *COMMANDS[name](), *OFTEN
    with interrupted_after(None) as whole:
        survcli(*command, "--out", "whole")
    with interrupted_after(2, SystemExit(143)) as first:
        survcli(*command, "--out", "cut", status=143)
    assert read_json("cut/run.json")["status"] == "killed"
    with interrupted_after(5, SystemExit(143)) as second:
        survcli("resume", "cut", status=143)
    with interrupted_after(None) as third:
        survcli("resume", "cut")
    assert first + second + third == whole
    assert same_results("whole", "cut")
    assert not Path("cut/checkpoints").exists()
    assert "has finished" in survcli("resume", "cut")


@pytest.mark.parametrize("name", ["dropout and batches", "a grid", "slides", "visits"])
def test_the_last_job_of_a_cross_validation_trains_nothing_whatever_order_the_folds_ran_in(name, monkeypatch):
    command, *settings = *COMMANDS[name](), *QUICK, "split=kfold", "split.folds=2"
    survcli(command, *settings, "--out", "together")
    run = StoredRun.claim(command, Path("apart"), configured(*settings, command=command).values())
    for part in (2, 0, 1):
        fit_part(Train() if command == "train" else SelectArchitecture(), run.folder, part)
    kept = {file.suffix for file in run.checkpoints.iterdir()}
    assert kept == {".json", ".safetensors"}
    monkeypatch.setattr(engine, "train", lambda *_: pytest.fail("a finished fit was trained again"))
    assert "finished training is not repeated" in survcli("resume", "apart")
    assert same_results("together", "apart")


def test_a_replayed_slide_model_does_not_score_its_training_cases_again(monkeypatch):
    given = *images.arguments(images.embedding_cohort(), "embeddings"), "trainer.max_epochs=2"
    run = StoredRun.claim("train", Path("run"), configured(*given).values())
    scored, each = [], ImageModel.each
    monkeypatch.setattr(ImageModel, "each", lambda model, cases, *more: scored.append(1) or each(model, cases, *more))
    fit_part(Train(), run.folder, 0)
    assert scored
    scored.clear()
    fit_part(Train(), run.folder, 0)
    assert not scored


def test_a_damaged_checkpoint_is_discarded_and_only_its_fit_is_redone():
    command = *COMMANDS["folds"](), *OFTEN
    survcli(*command, "--out", "whole")
    with interrupted_after(6, SystemExit(143)):  # two of the four fits, of three epochs each
        survcli(*command, "--out", "cut", status=143)
    damaged, _ = Path("cut/checkpoints").glob("*.safetensors")
    damaged.write_bytes(damaged.read_bytes()[:-100])
    with interrupted_after(None) as written:
        assert survcli("resume", "cut").count("is damaged") == 1
    assert written == [1, 2, 3] * 3
    assert same_results("whole", "cut")


def test_a_paper_resumes_past_its_finished_inner_runs():
    command = "reproduce", "ciampi", "data=whas500", *SMALL_GRID, "trainer.max_epochs=2", *OFTEN
    with interrupted_after(10, SystemExit(143)):
        survcli(*command, "--out", "paper", status=143)
    inner = Path("paper/whas500/run.json").read_bytes()
    assert read_json("paper/whas500/run.json")["status"] == "finished"
    survcli("resume", "paper")
    assert Path("paper/whas500/run.json").read_bytes() == inner
    assert len(pd.read_csv("paper/tables/ciampi_rivals.csv")) == 4


def test_a_run_resumes_from_any_folder_but_not_on_other_data_or_settings(monkeypatch):
    with interrupted_after(1, OSError(errno.ENOSPC, "No space left on device")):
        assert "Free some space" in refused(
            "train", *saved(clean()), "model=mlp", "trainer.max_epochs=3", *OFTEN, "--out", "run"
        )
    assert "No space left" in survcli("runs")
    assert "survcli resume run" in refused("train", *COX, "--out", "run")
    assert "cannot change" in refused("resume", "run", "seed=1")
    config = Path("run/config.yaml").read_text()
    Path("run/config.yaml").write_text(config.replace("max_epochs: 3", "max_epochs: 4"))
    assert "has been edited" in refused("resume", "run")
    Path("run/config.yaml").write_text(config)
    saved(clean()[1:])
    assert "has changed" in refused("resume", "run")
    saved(clean())
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    survcli("resume", "../run")
    assert read_json("../run/run.json")["status"] == "finished"
    assert not list(Path().iterdir())


def test_one_failing_run_leaves_the_others_and_the_sweep_is_ranked_on_vl():
    sweep = "train", "-m", "model=mlp", "optimizer.rule=sgd", "optimizer.lr=0.00001,1e30,0.5", "loss=exponential"
    assert "1 of 3 runs failed" in survcli(*sweep, "trainer.max_epochs=40", *QUICK, "--out", "sweep", status=2)
    listed = survcli("runs")
    assert "sweep/1 failed: the networks diverged" in listed
    table = pd.read_csv("sweep/sweep.csv")
    assert table["run"].tolist() == [2, 0, 1]
    assert table["val"][0] == pytest.approx(read_json("sweep/2/metrics.json")["val"]["c_index"])
    compared = survcli("evaluate", "sweep", "tracking.enabled=false")
    assert "sweep/2 is better than chance, and has the highest" in compared
    assert "Left out sweep/1 (failed)" in compared


@pytest.mark.parametrize(
    ("swept", "ranked"), [("data.features=age,marker", True), ("data.path=cohort.csv,b.csv", False)]
)
def test_only_runs_with_one_validation_set_are_ranked(swept, ranked):
    saved(clean()[50:], "b.csv")
    given = (each for each in saved(clean()) if not each.startswith(swept.partition("=")[0]))
    survcli("train", "-m", *given, swept, "model=linear", *QUICK, "--out", "sweep")
    assert ("rank" in pd.read_csv("sweep/sweep.csv")) == ranked


def test_naming_a_runs_launcher_again_keeps_its_resources():
    config = configured("launcher=slurm", "launcher.gpus=1", "launcher.account=lab")
    StoredRun.claim("train", Path("run"), config.values())
    script = survcli("resume", "run", "launcher=slurm", "launcher.time=480", "--dry-run")
    assert all(each in script for each in ("gres=gpu:1", "account=lab", "time=480"))


def test_a_line_of_a_users_own_script_goes_on_when_slurm_runs_it_again(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    command = "train", "model=mlp", "trainer.max_epochs=6", *OFTEN, "tracking.enabled=true"
    with interrupted_after(4, SystemExit(143)):
        survcli(*command, status=143)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with interrupted_after(None) as written:
        assert "survcli sync" in survcli(*command)
    assert written == [5, 6]
    assert len(list(Path("outputs").iterdir())) == 1  # one run, and no database
    for sweep in ("seed=0,1", "seed=0,2"):  # lines that the first attempt never reached
        assert "has finished" not in survcli(*command, "-m", sweep)


@pytest.mark.slow
def test_sigkill_at_random_moments_changes_no_table():
    command = (
        "train",
        "model=deepsurv",
        "split=kfold",
        "split.folds=2",
        "trainer.batch_size=32",
        "trainer.max_epochs=60",
        *OFTEN,
    )
    started(*command, "--out", "whole").communicate()
    rng, process = np.random.default_rng(0), started(*command, "--out", "cut")
    for kills in range(4):  # counted in epochs, of 180, so that no machine is fast enough to finish first
        wait_for_epochs("cut", saved_epochs("cut") + rng.integers(15, 35), process)
        time.sleep(rng.uniform(0, 0.05))
        if kills == 0:
            process.send_signal(signal.SIGSTOP)  # it keeps its lock, and cannot finish while resume waits for that
            assert "still running" in refused("resume", "cut")
        output = output_of(process)
        assert process.returncode == -signal.SIGKILL, output
        if kills == 0:
            assert "cut killed: its process was killed" in survcli("runs")
        process = started("resume", "cut")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert same_results("whole", "cut")


@pytest.mark.slow
def test_a_disk_that_fills_gives_one_message_and_damages_nothing():
    survcli("train", *COX, *QUICK, "--out", "earlier")
    before = {file: file.read_bytes() for file in Path("earlier").rglob("*.*")}
    process = started(
        "train",
        *COX,
        *QUICK,
        "--out",
        "full",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    output = process.communicate()[0]
    assert (process.returncode, output.count("Error: "), "Traceback" in output) == (2, 1, False)
    assert before == {file: file.read_bytes() for file in Path("earlier").rglob("*.*")}
    survcli("resume", "full")
    assert same_results("earlier", "full")
