"""`survcli doctor`. Its SLURM is a script, and its MLflow server a small one on loopback."""

import os
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

from survcli.commands import doctor as command
from survcli.config.compose import compose_values
from survcli.config.overrides import options
from survcli.doctor import machine
from survcli.doctor.cases import FITTING_GROUPS, all_cases, packaged_values
from survcli.doctor.checks import Diagnosis, diagnosis_of, run_apart
from survcli.doctor.comparison import compare
from survcli.training.optimizer import PopulationOptimizer
from tests.pretend_gpu import pretend_gpu
from tests.support import read_json, refused, survcli

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="pretends to have a GPU, or none")
CASES = {case.name: case for case in all_cases()}


@pytest.fixture(autouse=True)
def no_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def slurm_says(script):
    for name in ("sbatch", "sinfo"):
        Path(name).write_text(f"#!/bin/sh\n{script}\n")
        Path(name).chmod(0o755)
    return machine.slurm()


@pytest.mark.parametrize("group", FITTING_GROUPS)
def test_the_defaults_are_read_as_hydra_reads_them(group):
    for option in options(group):
        composed, found = compose_values("train", {group: option}, None), packaged_values({group: option})
        for each in FITTING_GROUPS:
            del composed[each]["name"]
        assert found == {key: composed[key] for key in found}


def test_a_sound_machine_passes_and_is_left_as_it_was():
    output = survcli("doctor")
    assert "reads a slide" in output
    assert "will be made by the first run" in output
    assert "3 ok and 1 skipped" in output
    assert list(Path().iterdir()) == []


@without_gpu
def test_a_missing_gpu_fails_where_one_was_asked_for(monkeypatch):
    assert "no GPU to check" in survcli("doctor", "--gpu", status=1)
    assert read_json("outputs/doctor.json")["checks"]["--gpu"]["status"] == "failed"
    assert "no check has" in refused("doctor", "--gpu", "--only", "nothing")
    assert "Add --gpu" in refused("doctor", "--only", "bag")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    assert "use trainer.accelerator=cpu" in survcli("doctor", status=1)


def test_slurm_is_described_or_its_fault_is_named():
    found = slurm_says("echo 'short*|up|(null)'; echo 'old|down|gpu:2'; echo 'big|up|(null)'; echo 'big|up|gpu:a100:4'")
    assert found == Diagnosis(
        "ok", "jobs can go to short and big. For a GPU, add launcher.partition=big launcher.gpus=1."
    )
    assert "give launcher.partition" in slurm_says("echo 'short|up|(null)'").text
    assert slurm_says("echo 'short*|down|(null)'").status == "failed"
    assert "Unable to contact" in slurm_says("echo 'Unable to contact slurm controller' >&2; exit 1").text


def test_a_damaged_or_foreign_store_is_named_and_not_changed(monkeypatch):
    Path("outputs").mkdir()
    with closing(sqlite3.connect(file := Path("outputs/mlflow.db"))) as database:
        database.execute("CREATE TABLE mine (x)")
    for contents in (file.read_bytes(), b"not a database" * 100):
        file.write_bytes(contents)
        assert "Move it aside" in machine.mlflow().text
        assert file.read_bytes() == contents
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://127.0.0.1/unopened")
    assert machine.mlflow().status == "skipped"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "mlruns")
    assert "needs a database or a server" in machine.mlflow().text


@pytest.mark.parametrize(("code", "status"), [(200, "ok"), (401, "failed")])
def test_a_server_is_only_read_and_its_password_is_not_shown(code, status, monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(code)
            self.end_headers()
            self.wfile.write(b"{}")

        do_GET = do_POST = answer  # noqa: N815

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{server.server_port}")
        found = diagnosis_of(machine.mlflow)
        server.shutdown()
    assert found.status == status
    assert "secret" not in repr(found)
    assert asked[-1].endswith("experiments/search")


@pytest.mark.slow
def test_a_crash_a_hang_or_an_error_stops_no_other_check():
    fine = partial(Diagnosis, "ok", "fine")
    checks = {
        "crash": partial(os._exit, 9),
        "hang": partial(time.sleep, 600),
        "error": partial(int, "x"),
        "library": partial(__import__, "no_such_library"),
        "last": fine,
    }
    found = dict(run_apart(checks, 2, 5, time.monotonic() + 120))
    assert "status 9" in found["crash"].text
    assert "did not finish" in found["hang"].text
    assert "ValueError" in found["error"].details["traceback"]
    assert found["library"] == Diagnosis("skipped", "no_such_library is not installed.")
    assert found["last"] == fine()
    assert dict(run_apart({"late": fine}, 1, 1, 0))["late"].details["out_of_time"]


@without_gpu
def test_a_sound_gpu_passes_and_one_file_says_so(monkeypatch):
    def in_this_process(checks, *_):
        return ((name, diagnosis_of(check)) for name, check in checks.items())

    monkeypatch.setattr(command, "run_apart", in_this_process)
    with pretend_gpu():
        survcli("doctor", "--gpu", "--only", "model=deepsurv", "--out", "found.json")
    check = read_json("found.json")["checks"]["model=deepsurv"]
    assert all(check[mode]["repeats"] and check[mode]["difference"] < 1e-3 for mode in ("gpu", "bf16", "graph"))


@without_gpu
def test_a_mode_that_the_model_refuses_is_no_fault():
    with pretend_gpu():
        found = compare(CASES["model=module"], ("cpu", "graph"))
    assert (found.status, "graph is refused" in found.text) == ("ok", True)


@without_gpu
@pytest.mark.parametrize(("fault", "text"), [("stale", "differs from the CPU"), ("noisy", "one seed gave two results")])
def test_a_gpu_that_trains_wrongly_fails(fault, text, monkeypatch):
    step, calls = PopulationOptimizer.update, iter(range(10**6))

    def faulty(optimizer, *arguments):
        if optimizer.gradient.is_cuda and fault == "noisy":
            optimizer.gradient.add_(1e-8 * next(calls))
        if not (optimizer.gradient.is_cuda and fault == "stale" and next(calls) % 12 > 8):
            step(optimizer, *arguments)

    monkeypatch.setattr(PopulationOptimizer, "update", faulty)
    with pretend_gpu():
        found = compare(CASES["model=mlp"], ("cpu", "gpu"))
    assert (found.status, text in found.text) == ("failed", True)


@pytest.mark.slow
def test_it_runs_without_the_large_libraries():
    script = """
import sys
sys.modules.update(dict.fromkeys("hydra omegaconf mlflow openslide sksurv imagecodecs submitit".split()))
from survcli.commands.doctor import doctor
from survcli.doctor.cases import all_cases
from survcli.doctor.comparison import compare
assert doctor(False, [], None, None)
for case in all_cases():
    if case.name in ("default model, strata", "model=bag", "model=patch_cnn", "model=recurrent", "model=pnn"):
        found = compare(case, ("cpu",))
        print(found.status, case.name, found.text)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "skipped model=patch_cnn imagecodecs is not installed" in output
    assert output.count("\nok ") == 4
