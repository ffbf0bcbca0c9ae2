"""launcher=slurm: its scripts, and its jobs on a real SLURM that listens on loopback only."""

import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from survcli import slurm
from survcli.errors import Requeued
from survcli.launch.jobs import Stage, Submission, Work, _Job, scripts_of
from tests import images
from tests.support import (
    QUICK,
    ROOT,
    SMALL_GRID,
    configured,
    read_json,
    refused,
    same_results,
    saved_epochs,
    started,
    survcli,
    wait_for,
)

SLURM = ("launcher=slurm", "launcher.cpus=1", "launcher.memory=2G", *QUICK)
# With a checkpoint after every epoch, a test acts early in the training however fast the machine is.
LONG = ("model=deepsurv", "trainer.batch_size=16", "trainer.checkpoint_seconds=0")


def test_a_dry_run_shows_every_script_and_claims_nothing():
    resources = (
        "launcher.partition=gpu; rm -rf x",
        "launcher.account=lab",
        "launcher.gpus=1",
        "launcher.time=1-02:00:00",
    )
    scripts = survcli("train", "-m", "seed=range(0,5)", *SLURM, *resources, "launcher.options=[qos=long]", "--dry-run")
    array, closing_job = scripts.split("#!/bin/bash")[1:]
    for line in (
        "array=0-4%5",
        "partition='gpu; rm -rf x'",
        "account=lab",
        "gres=gpu:1",
        "time=1560",
        "mem=2G",
        "qos=long",
    ):
        assert f"#SBATCH --{line}\n" in array
    assert "#   survcli train seed=4 tracking.enabled=false " in array
    assert "--dependency=afterany:JOB1\n" in closing_job
    assert "gres" not in closing_job
    assert not Path("outputs").exists()
    assert "--array=0-3%4" in survcli("train", *SLURM, "split=kfold", "split.folds=3", "--dry-run")
    assert "--array" not in survcli("train", *SLURM, "model=linear", "split=kfold", "--dry-run")
    nodes = survcli(
        "train", *SLURM, "data=demo_slides", "trainer.num_nodes=2", "trainer.devices=4", "launcher.gpus=4", "--dry-run"
    )
    assert all(
        each in nodes for each in ("cut, 32 tasks", "--nodes=2", "--ntasks-per-node=4", "--dependency=afterok:JOB1")
    )
    assert "#   survcli reproduce pnn tracking" in survcli("reproduce", "pnn", *SLURM, "--dry-run")


def test_a_dry_run_shows_the_very_scripts_that_sbatch_gets(monkeypatch, tmp_path):
    (tmp_path / "sbatch").write_text('#!/bin/sh\ncat "$1" >> given\necho Submitted batch job 7\n')
    (tmp_path / "sbatch").chmod(0o755)
    (tmp_path / "srun").symlink_to("sbatch")  # submitit only looks for it
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    launcher = configured(*SLURM, "launcher.options=[comment=a b,exclusive]", "launcher.setup=[true]").launcher
    submission, work = Submission(launcher, tmp_path / "my logs", nodes=2), Work(print, "survcli train")
    scripts = scripts_of([Stage("train", [work] * 3, trains=True), Stage("sync", [work], is_final=True)], 2)
    submission.submit(scripts)
    assert Path("given").read_text() == "".join(submission.texts(scripts)).replace("JOB1", "7")


def sbatch_options(*keys):
    """The options of the job that trains, and of the final job."""
    scripts = survcli("train", "launcher=slurm", *keys, "--dry-run").split("#!/bin/bash")[1:]
    return [dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", script, re.MULTILINE)) for script in scripts]


@pytest.mark.parametrize(
    ("key", "memory"),
    [
        ("launcher.memory=null", [{}, {}]),
        ("launcher.memory=16000", [{"mem": "16000M"}, {"mem": "4G"}]),
        ("launcher.memory=0", [{"mem": "0"}, {"mem": "4G"}]),
        ("launcher.options=[mem-per-cpu=2G]", [{"mem-per-cpu": "2G"}] * 2),
        ("launcher.options=[gpus=1,mem-per-gpu=9G]", [{"mem-per-gpu": "9G"}, {"mem": "4G"}]),
    ],
)
def test_a_job_asks_for_memory_in_at_most_one_way(key, memory):
    assert [{name: job[name] for name in job if name.startswith("mem")} for job in sbatch_options(key)] == memory


def test_a_job_that_needs_no_gpu_gets_none_of_its_options():
    options = "launcher.options=[gres=scratch:9,constraint=a100,cpus-per-gpu=3,gpu-bind=closest,qos=gpu,mail-type=END]"
    training, final = sbatch_options("launcher.gpus=2", options, "launcher.cpu_options=[qos=normal]")
    assert (training["gres"], training["constraint"], training["qos"]) == ("gpu:2,scratch:9", "a100", "gpu")
    assert "cpus-per-task" not in training
    assert (final["gres"], final["mail-type"], final["qos"]) == ("scratch:9", "END", "normal")
    assert not {"constraint", "cpus-per-gpu", "gpu-bind"} & final.keys()


@given(st.lists(st.integers(1, 30), min_size=1, max_size=3), st.integers(1, 8), st.integers(1, 20))
def test_arrays_fit_the_cluster_and_keep_their_order_and_their_limit(sizes, limit, parallel):
    stages = [Stage(str(number), range(size)) for number, size in enumerate(sizes)]
    with mock.patch.object(slurm, "max_array_size", return_value=limit):
        scripts = scripts_of(stages, parallel)
    assert max(len(script.tasks) for script in scripts) <= limit
    assert [task for script in scripts for task in script.tasks] == [task for each in stages for task in each.tasks]
    ended = set()
    while waiting := set(range(len(scripts))) - ended:
        running = [each for each in waiting if ended >= {*scripts[each].after_success, *scripts[each].after_end}]
        assert len({scripts[each].stage.name for each in running}) == 1
        assert sum(min(len(scripts[each].tasks), parallel) for each in running) <= parallel
        ended.add(max(running))


def test_a_line_break_in_a_value_stays_inside_the_scripts_comments():
    assert "\ntouch x" not in survcli("train", *SLURM, "tracking.experiment=a\ntouch x", "--dry-run")


@pytest.mark.parametrize(
    ("arguments", "mentions"),
    [
        (("-m", "model=mlp", "model.hidden=2,0"), "model.hidden=0"),
        (("-m", "data=table", "data.path=lost.csv", "data.time=t", "data.event=e"), "no file lost.csv"),
        (("launcher.time=soon",), "HH:MM:SS"),
        (("launcher.memory=8",), "write 8G or 8M"),
        (("launcher.partition=a\nid",), "launcher.partition"),
        (("-m", "launcher.cpus=1,2"), "share their resources"),
        (("trainer.accelerator=gpu",), "launcher.gpus=1"),
    ],
)
def test_everything_is_checked_before_submission(arguments, mentions):
    assert mentions in refused("train", *SLURM, *arguments)
    assert not Path("outputs").exists()


def test_the_signals_that_follow_a_requeue_do_not_make_it_a_cancellation():
    """SLURM's SIGTERM may come after Lightning, on its way out, has put back the handlers that it found."""
    requeues = []

    def as_submitit(*_):
        requeues.append(1)
        sys.exit(-1)

    def task():
        found = signal.getsignal(signal.SIGTERM)
        try:
            signal.raise_signal(signal.SIGUSR2)
        finally:
            signal.signal(signal.SIGTERM, found)
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGUSR2)

    before = {
        signal.SIGTERM: signal.getsignal(signal.SIGTERM),
        signal.SIGUSR2: signal.signal(signal.SIGUSR2, as_submitit),
    }
    try:
        with pytest.raises(Requeued):
            _Job()(task)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    assert requeues == [1]


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.script = [ROOT / "tests/slurm-local.sh", "run", folder]

    def __call__(self, *command, check=True):
        done = subprocess.run([*self.script, *map(str, command)], capture_output=True, text=True)
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout + done.stderr

    def survcli(self, *arguments, check=True):
        return self(sys.executable, "-m", "survcli", *arguments, check=check)

    def submit(self, *arguments):
        """The job ids, by stage."""
        return {name: job for job, name in re.findall(r"Submitted job (\d+): ([\w-]+)", self.survcli(*arguments))}

    def wait_for(self, condition, seconds=180):
        wait_for(condition, seconds, self.explain)

    def explain(self):
        logs = [f"--- {log.name}\n{log.read_text()[-3000:]}" for log in sorted(self.folder.glob("slurm*.log"))]
        return "\n".join(["--- scontrol show job", self("scontrol", "show", "job", check=False), *logs])

    def drain(self):
        self.wait_for(lambda: not self("squeue", "--noheader").strip(), 400)

    def wait_for_requeue(self, job, run):
        """Wait until the job is back in the queue, where SLURM holds it for `cred_expire` seconds.

        Do not cut that short with StartTime=now. A job that starts again in the second in which it was ended fails
        with "Job credential revoked".
        """
        self.wait_for(lambda: "PENDING" in self("squeue", "--jobs", job, "--format=%T"))
        assert read_json(f"{run}/run.json")["status"] == "queued"


@pytest.fixture(scope="module")
def cluster():
    if not (shutil.which("slurmctld") and os.geteuid() == 0):
        pytest.skip("needs root and SLURM; see tests/slurm-local.sh")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        subprocess.run([ROOT / "tests/slurm-local.sh", "start", folder], check=True)
        try:
            yield Cluster(folder)
        finally:
            subprocess.run([ROOT / "tests/slurm-local.sh", "stop", folder], check=False)


def on_slurm(test):
    return pytest.mark.slow(pytest.mark.xdist_group("slurm")(test))


def in_mlflow():
    with closing(sqlite3.connect("outputs/mlflow.db")) as store:
        query = "select value, status from runs natural join tags where key = 'survcli.folder' and value like '%/%'"
        return dict(store.execute(query))


@on_slurm
def test_a_sweep_is_one_array_whose_failing_job_leaves_the_others(cluster):
    sweep = "train", "-m", "model=mlp", "loss=exponential", "optimizer.rule=sgd", "optimizer.lr=0.001,1e30,0.5"
    jobs = cluster.submit(
        *sweep, "trainer.max_epochs=40", *SLURM, "launcher.gpus=1", "tracking.enabled=true", "--out", "my sweep"
    )
    assert f"{jobs['train']}_2" in cluster.survcli("runs")
    cluster.drain()
    assert pd.read_csv("my sweep/sweep.csv")[["run", "status"]].to_numpy().tolist() == [
        [2, "finished"],
        [0, "finished"],
        [1, "failed"],
    ]
    assert "1 failed: the networks diverged" in cluster.survcli("runs")
    assert in_mlflow() == {"my sweep/0": "FINISHED", "my sweep/1": "FAILED", "my sweep/2": "FINISHED"}
    assert "SLURM refused" in cluster.survcli("train", *SLURM, "launcher.partition=none", "--out", "never", check=False)
    assert not Path("never").exists()


@on_slurm
def test_slides_are_cut_in_shards_and_folds_are_fitted_apart(cluster):
    given = (
        *images.slide_cohort(16),
        *images.TINY_CNN,
        "split=kfold",
        "split.folds=2",
        "trainer.max_epochs=2",
        "evaluation.heatmaps=0",
    )
    assert list(cluster.submit("prepare", *given, *SLURM, "launcher.shards=2")) == ["cut", "prepare"]
    cluster.drain()
    assert [log.read_text().count("Cutting 8 slides\n") for log in Path().glob("outputs/slurm/*/*_*_0_log.out")] == [
        1,
        1,
    ]
    jobs = cluster.submit("train", *given, *SLURM, "--out", "apart")
    assert list(jobs) == ["folds", "train", "sync"]
    assert "Already prepared" in survcli("prepare", *given)
    started("train", *given, *QUICK, "--out", "together", env=os.environ | {"OMP_NUM_THREADS": "1"}).communicate()
    cluster.drain()
    log = next(Path().glob(f"outputs/slurm/*/{jobs['train']}_0_log.out")).read_text()
    assert "Found 6 checkpoints" in log  # the weights and the outputs of three fits
    assert log.count("Scoring") == 2  # each fold's test cases, and none that the folds' own jobs scored
    assert same_results("together", "apart")


@on_slurm
def test_a_job_at_its_time_limit_or_preempted_requeues_and_resumes(cluster):
    command = "train", *LONG, "trainer.max_epochs=600"
    job = cluster.submit(*command, *SLURM, "--out", "requeued")["train"]
    cluster.wait_for(lambda: saved_epochs("requeued"))
    cluster("scancel", "--signal=USR2", job)  # what SLURM sends as the limit nears
    cluster.wait_for_requeue(job, "requeued")
    before = saved_epochs("requeued")
    cluster.wait_for(lambda: saved_epochs("requeued") > before)
    cluster("sbatch", "--partition=urgent", "--cpus-per-task=4", "--wrap", "true")
    cluster.wait_for_requeue(job, "requeued")
    started(*command, *QUICK, "--out", "whole", env=os.environ | {"OMP_NUM_THREADS": "1"}).communicate()
    cluster.drain()
    assert read_json("requeued/run.json")["step"].endswith(".2")
    assert same_results("whole", "requeued")


@on_slurm
def test_a_paper_is_one_job_and_can_be_submitted_again_from_another_folder(cluster, monkeypatch):
    paper = "reproduce", "ciampi", "data=whas500", *SMALL_GRID, "trainer.max_epochs=2", *SLURM
    jobs = cluster.submit(*paper, "launcher.setup=[exit 1]", "--out", "paper")
    assert list(jobs) == ["reproduce-ciampi", "sync"]
    cluster.drain()
    assert "failed before survcli started" in cluster.survcli("runs")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    cluster.submit("resume", "../paper", "launcher.setup=[]")
    cluster.drain()
    assert read_json("../paper/run.json")["status"] == "finished"
    assert not list(Path().iterdir())


@on_slurm
def test_a_cancelled_job_exits_non_zero_and_is_killed_everywhere(cluster):
    command = (
        "train",
        "-m",
        *LONG,
        "trainer.max_epochs=20000",
        "seed=0,1",
        *SLURM,
        "launcher.parallel=1",
        "tracking.enabled=true",
    )
    job = cluster.submit(*command, "--out", "sweep")["train"]
    cluster.wait_for(lambda: saved_epochs("sweep/0"))
    assert "still working" in cluster.survcli("resume", "sweep", check=False)
    cluster("scancel", job)
    cluster.drain()
    assert "ExitCode=0:0" not in cluster("scontrol", "show", "job", f"{job}_0").replace("DerivedExitCode", "")
    assert [read_json(f"sweep/{number}/run.json")["status"] for number in "01"] == ["killed", "killed"]
    assert in_mlflow() == {"sweep/0": "KILLED", "sweep/1": "KILLED"}


@on_slurm
def test_under_a_users_own_srun_two_ranks_make_one_run_with_one_devices_result(cluster):
    given = *images.arguments(images.embedding_cohort(), "embeddings"), "trainer.max_epochs=3", "model.hidden=4", *QUICK
    line = shlex.join([sys.executable, "-m", "survcli", "train", *given])
    cluster(
        "sbatch",
        "--wait",
        "--ntasks=2",
        "--wrap",
        f"srun {line} trainer.devices=2 && {line} --out one",
        check=False,
    )
    assert Path("one/run.json").exists(), next(Path().glob("slurm-*.out")).read_text()
    (two,) = Path("outputs").glob("*_train")
    risks = [pd.read_csv(Path(run, "predictions.csv"))["risk"].to_numpy() for run in ("one", two)]
    assert risks[1] == pytest.approx(risks[0], abs=1e-5)


@on_slurm
def test_from_inside_an_srun_a_long_sweep_is_submitted_once_and_does_not_wait_for_an_old_job(cluster):
    """The cluster's MaxArraySize is 3, and the outer job's memory would be fatal beside the inner jobs'."""
    old = cluster("sbatch", "--parsable", "--hold", "--job-name=survcli-sync", "--wrap", "true").strip()
    sweep = "train", "-m", "model=linear", "seed=range(4)", *SLURM, "launcher.gpus=1", "tracking.enabled=true"
    keys = (
        "launcher.options=[gres-flags=disable-binding]",
        "launcher.setup=[env > env.$SLURM_JOB_NAME]",
        "--out",
        "sweep",
    )
    outer = "srun", "-n", "2", "-c", "2", "--mem-per-cpu=1G", "env", "-u", "OMP_NUM_THREADS"
    output = cluster(*outer, sys.executable, "-m", "survcli", *sweep, *keys)
    assert re.findall(r"Submitted job \d+: (.*)", output) == ["train, an array of 3", "train", "sync"]
    assert output.count("has nothing to do") == 1
    cluster.wait_for(lambda: cluster("squeue", "--noheader", "--format=%i").split() == [old], 400)
    cluster("scancel", old)
    assert pd.read_csv("sweep/sweep.csv")["status"].tolist() == ["finished"] * 4
    assert sum(status == "FINISHED" for status in in_mlflow().values()) >= 4
    assert not re.search("SLURM_MEM_PER_CPU|OMP_NUM_THREADS|SLURM_STEP|GPU", Path("env.survcli-sync").read_text())


@on_slurm
def test_final_jobs_take_turns_in_the_order_in_which_they_started(cluster):
    ask = shlex.join([sys.executable, "-c", "from survcli import slurm; print(slurm.is_first_of('turns'))"])
    job = "--job-name=turns", "--wrap"
    late = cluster("sbatch", "--parsable", "--hold", *job, f"{ask} > late; touch done").strip()
    cluster("sbatch", *job, f"{ask} > early; sleep 1; touch started; until [ -e done ]; do sleep 0.2; done")
    cluster.wait_for(Path("started").exists)
    cluster("scontrol", "release", late)
    cluster.drain()
    assert [Path(name).read_text() for name in ("early", "late")] == ["True\n", "False\n"]


@on_slurm
def test_four_tasks_make_one_run_for_each_different_command(cluster):
    line = shlex.join([sys.executable, "-m", "survcli", "train", "model=mlp", "trainer.max_epochs=2", *QUICK])
    output = cluster("srun", "-n", "4", "bash", "-c", f"{line} seed=$((SLURM_PROCID / 3))")
    assert output.count("has nothing to do") == 2
    assert [read_json(file)["status"] for file in Path("outputs").glob("*/run.json")] == ["finished"] * 2
