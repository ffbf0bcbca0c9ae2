"""The mirror in MLflow."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from unittest.mock import Mock

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from pytest import approx

from survcli import api
from survcli.commands.train import Train
from survcli.errors import InputWarning
from survcli.launch.slurm import fit_part
from survcli.store.folder import StoredRun
from survcli.tracking.destination import tracking_uri
from survcli.tracking.helper import Helper, helper
from survcli.training.table_fit import OneStepFit
from tests import images
from tests.support import (
    COX,
    QUICK,
    SMALL_GRID,
    clean,
    configured,
    prepared,
    read_json,
    refused,
    saved,
    started,
    survcli,
    wait_for,
)
from tests.visits import registry, visits

TRACKED = (*QUICK, "tracking.enabled=true")
PATIENT_ID = re.compile(rb"mrn-\d", re.IGNORECASE)
TIMES = ("start_time", "end_time")
LINEAR = {"time": "time", "event": "event", "model": "linear"}


def with_ids(frame, first=0):
    return frame.assign(patient=[f"MRN-{first + number:04}" for number in range(len(frame))])


def embeddings_with_ids():
    """The files are named after the patients too."""
    frame = with_ids(images.embedding_cohort())
    for row in frame.itertuples():
        Path(f"embeddings/{row.slide}.h5").rename(f"embeddings/{row.patient}.h5")
    return *images.arguments(frame.assign(slide=frame["patient"]), "embeddings"), "trainer.max_epochs=2"


def files_in(path):
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]


def naming_patients(files):
    return {file.name for file in files if PATIENT_ID.search(file.read_bytes() + file.name.encode())}


@pytest.fixture
def received(monkeypatch):
    """Replace the client of a server, and return a function that lists all that it was given, as files."""
    client = Mock()
    client.search_runs.return_value = []
    client.create_run.return_value.info = Mock(run_id="0", artifact_uri="mlflow-artifacts:/0")
    client.create_run.return_value.data.tags = {}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr("survcli.tracking.mirror.MlflowClient", lambda uri: client)
    copies = []

    def keep(run_id, folder, name):
        """Copy a folder as it is sent, since it may be a temporary one."""
        copies.append(shutil.copytree(folder, Path("received", str(len(copies)), name)))

    client.log_artifacts.side_effect = keep

    def files():
        Path("calls.txt").write_text("\n".join(map(repr, client.mock_calls)))
        uploads = [Path(call.args[1]) for call in client.log_artifact.call_args_list] + copies
        return [Path("calls.txt"), *(file for path in uploads for file in files_in(path))]

    return files


def test_nothing_that_a_server_receives_of_a_table_names_a_patient(received):
    frame = with_ids(clean()).assign(letter=lambda frame: "Re: " + frame["patient"])
    frame.loc[3, "time"] = np.nan  # rows that are left out or merged get notes, which reach the page and run.json
    cohort = pd.concat([frame[:120], frame[:5]]).drop(columns="marker")
    run = api.train(cohort, *TRACKED, join=[frame[["patient", "marker"]][20:]], **LINEAR)
    others = frame[110:].assign(age=lambda frame: frame["age"] + 1)
    assert "the id of a training patient" in api.evaluate(run, data=others).conclusion
    names = {file.name for file in received()}
    assert {"report.html", "run.json", "config.yaml", "model.json", "left_out.csv"} <= names
    assert not any(name.endswith(".parquet") for name in names)
    assert naming_patients(received()) == set()


def test_nothing_that_a_server_receives_of_slides_names_a_patient(received):
    slides = embeddings_with_ids()
    Path("embeddings/MRN-0007.h5").write_text("damaged")
    survcli("train", *slides, "data.unusable=skip", "evaluation.heatmaps=2", *TRACKED, "--out", "run")
    assert {"report.html", "run.json", "model.json"} <= {file.name for file in received()}
    assert naming_patients(files_in(Path("run/heatmaps")))
    assert naming_patients(received()) == set()


@pytest.mark.parametrize("model", ["actpc", "dtw_kmeans", "recurrent"])
def test_nothing_that_a_server_receives_of_visits_names_a_patient(received, model):
    frame = registry(50).assign(id=lambda frame: frame["id"].str.replace("p", "MRN-"))
    frame.loc[3, "day"] = 9999  # a visit after the end of follow-up gets a note
    survcli("train", *visits(frame), f"model={model}", "trainer.max_epochs=2", *TRACKED, "--out", "run")
    assert {"report.html", "run.json"} <= {file.name for file in received()}
    assert naming_patients(received()) == set()


@pytest.mark.parametrize("settings", [["model=beran"], ["model=linear", "loss=cox", "data.strata=pair"]])
def test_a_server_receives_no_ids_from_a_kernel_or_from_strata_named_after_patients(received, settings):
    frame = with_ids(clean()).assign(pair=lambda frame: np.repeat(frame["patient"][::2].to_numpy(), 2))
    survcli("train", *saved(frame), "data.id=patient", *settings, *TRACKED, "--out", "run")
    assert {"report.html", "run.json"} <= {file.name for file in received()}
    assert naming_patients(received()) == set()


def test_a_server_is_not_told_the_error_of_a_failed_run(received, monkeypatch):
    monkeypatch.setattr("survcli.commands.finish.write_results", Mock(side_effect=KeyError("MRN-0007")))
    with pytest.raises(KeyError):
        api.train(with_ids(clean()), *TRACKED, out="run", **LINEAR)
    assert "MRN-0007" in read_json("run/run.json")["error"]
    assert "FAILED" in received()[0].read_text()
    assert naming_patients(received()) == set()


def test_consent_sends_the_predictions_but_never_the_dataframe(received):
    before = dict(os.environ)
    api.train(with_ids(clean()), *TRACKED, "tracking.upload_patient_rows=true", **LINEAR)
    assert naming_patients(received()) == {"predictions.csv", "training_patients.csv"}
    assert not any(file.suffix == ".parquet" for file in received())
    assert dict(os.environ) == before


def test_the_local_store_takes_no_rows_of_a_dataframe_whose_run_is_elsewhere(monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    run = api.train(with_ids(clean()), *TRACKED, out="../run", **LINEAR)
    assert {"model", "report.html"} <= artifacts(MlflowClient(tracking_uri()), run.folder)
    assert naming_patients(files_in(Path())) == set()


def artifacts(client, run):
    return {artifact.path for artifact in client.list_artifacts(read_json(f"{run}/run.json")["mlflow_run_id"])}


def test_a_selection_is_mirrored_with_a_child_per_width(monkeypatch):
    Path("my work #1 (100%)").mkdir()
    monkeypatch.chdir("my work #1 (100%)")
    survcli("select-architecture", *TRACKED, *SMALL_GRID, "--out", "run")
    assert sorted(path.name for path in Path().iterdir()) == ["data", "outputs", "run"]
    assert Path("outputs/mlflow.db").exists()
    client = MlflowClient(tracking_uri())
    run, metrics = client.get_run(read_json("run/run.json")["mlflow_run_id"]), read_json("run/metrics.json")
    assert run.info.status == "FINISHED"
    assert run.data.params["select.restarts"] == "2"
    assert run.data.metrics["test.c_index"] == approx(metrics["test"]["c_index"])
    assert run.data.metrics["selection.optimism"] == approx(metrics["selection"]["optimism"])
    assert {"model", "tables", "figures", "report.html", "config.yaml", "predictions.csv"} <= artifacts(client, "run")

    children = client.search_runs([run.info.experiment_id], f"tags.mlflow.parentRunId = '{run.info.run_id}'")
    assert sorted(child.info.run_name for child in children) == ["H=1", "H=2", "H=3"]
    curve = [point.value for point in client.get_metric_history(children[0].info.run_id, "val_curve")]
    assert len(curve) == 30
    assert min(curve) == approx(children[0].data.metrics["cost_val"], rel=1e-5)


@pytest.mark.slow
def test_a_benchmark_that_is_run_again_has_only_its_present_methods_as_children():
    for name in ("Old name", "New name"):
        plan = {"cohorts": {"ours": list(saved(clean()))}, "methods": {name: ["model=linear"]}}
        api.benchmark(plan | {"repeats": 1, "trials": 0}, "tracking.enabled=true", "report.word=false", out="run")
    client = MlflowClient(tracking_uri())
    parent = client.get_run(read_json("run/run.json")["mlflow_run_id"]).info
    children = client.search_runs([parent.experiment_id], f"tags.mlflow.parentRunId = '{parent.run_id}'")
    assert [child.info.run_name for child in children] == ["New name on ours"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def mlflow_server():
    port = free_port()
    command = f"-m mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///server.db"
    with serving(command, port):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def serving(command, port, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, *command.split()], start_new_session=True, **quiet, **options) as server:
        try:
            for _ in range(240):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def all_runs(client):
    return client.search_runs([client.get_experiment_by_name("survcli").experiment_id])


def test_a_mirror_cut_short_is_completed_without_duplicates(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "log_artifacts", lambda *arguments: 1 / 0)
        assert "survcli sync tries again" in survcli("select-architecture", *TRACKED, *SMALL_GRID, "--out", "run")
    assert "Mirrored 1 run;" in survcli("sync")
    assert "Mirrored 0 runs" in survcli("sync")
    client = MlflowClient(tracking_uri())
    assert [run.info.status for run in all_runs(client)] == ["FINISHED"] * 4
    run_id = read_json("run/run.json")["mlflow_run_id"]
    assert len(client.get_metric_history(run_id, "test.c_index")) == 1
    steps = [point.step for point in client.get_metric_history(run_id, "val_loss")]
    assert len(steps) == len(set(steps)) > 25

    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    patients = prepared().cohort.covariates
    found = mlflow.pyfunc.load_model(f"runs:/{run_id}/model").predict(patients.iloc[:, ::-1])
    assert found["risk"].to_numpy() == approx(pd.read_csv("run/predictions.csv")["risk"].to_numpy())


MLP = ("train", "model=mlp", "model.restarts=1", "trainer.max_epochs=8", *TRACKED)


def by_name():
    """The local store's runs, or none while it is being made."""
    if not Path("outputs/mlflow.db").exists() or not MlflowClient(tracking_uri()).get_experiment_by_name("survcli"):
        return {}
    return {run.info.run_name: run for run in all_runs(MlflowClient(tracking_uri()))}


def statuses():
    return {name: run.info.status for name, run in by_name().items()}


def history(run, name):
    points = MlflowClient(tracking_uri()).get_metric_history(run.info.run_id, name)
    return sorted((point.step, point.value) for point in points)


@pytest.mark.follows
def test_a_run_shows_its_curves_while_it_trains_and_goes_on_in_the_same_run_when_resumed(monkeypatch):
    name, step = "run model=mlp model.restarts=1 trainer.max_epochs=8", OneStepFit.steps_of_an_epoch

    def only(runs):
        (run,) = runs.values()
        return run

    def fail_once_shown(fit):
        if fit.epochs == 3:
            wait_for(lambda: by_name() and len(history(only(by_name()), "val_loss")) == 3, seconds=90)
            assert list(statuses().values()) == ["RUNNING"]
            raise ZeroDivisionError
        return step(fit)

    with monkeypatch.context() as patch:
        patch.setattr(OneStepFit, "steps_of_an_epoch", fail_once_shown)
        with pytest.raises(ZeroDivisionError):
            survcli(*MLP, "trainer.checkpoint_seconds=0", "--out", "run")
    assert list(statuses().values()) == ["FAILED"]
    survcli("resume", "run")
    run, losses = only(by_name()), pd.read_csv("run/training/losses.csv")
    assert run.info.run_name.startswith(name)
    assert run.info.status == "FINISHED"
    assert losses["epoch"].tolist() == list(range(1, 9))
    for column in ("train_loss", "val_loss"):
        assert np.array(history(run, column)) == approx(losses[["epoch", column]].to_numpy())


def test_a_sweep_has_a_parent_and_folds_are_children_each_with_its_own_times():
    survcli(*MLP, "-m", "seed=0,1", "split=kfold", "split.folds=2", "--out", "seeds")
    client = MlflowClient(tracking_uri())
    sweep, first, second = (by_name()[name] for name in ("seeds seed=0,1", "seed=0", "seed=1"))
    assert [run.info.status for run in all_runs(client)] == ["FINISHED"] * 7
    assert {run.data.tags["mlflow.parentRunId"] for run in (first, second)} == {sweep.info.run_id}
    one, two = sorted(
        (run for run in all_runs(client) if run.data.tags.get("mlflow.parentRunId") == second.info.run_id),
        key=lambda run: run.info.run_name,
    )
    assert (one.info.run_name, two.info.run_name) == ("fold 1", "fold 2")
    scores = pd.read_csv("seeds/1/tables/folds.csv")["c_index"]
    assert [run.data.metrics["test.c_index"] for run in (one, two)] == approx(scores[:2].tolist())
    assert len(history(one, "val_loss")) == 8
    assert history(one, "val_loss") != history(two, "val_loss")
    starts, ends = ([getattr(run.info, at) for run in (sweep, first, second, one, two)] for at in TIMES)
    order = [starts[0], starts[1], ends[1], starts[2], starts[3], ends[3], starts[4], ends[4], ends[2], ends[0]]
    assert order == sorted(order)
    assert "Mirrored 0 runs" in survcli("sync")


def test_the_job_of_a_fold_shows_its_own_fold_and_the_last_job_repeats_nothing():
    frame = clean().assign(fold=lambda frame: frame.index % 2)
    config = configured(*MLP[1:], *saved(frame), "split=kfold", "split.column=fold")
    run = StoredRun.claim("train", Path("run"), config.values())
    fit_part(Train(), run.folder, 2)
    assert statuses() == {"run": "RUNNING", "fold 1": "FINISHED"}
    before = by_name()["fold 1"]
    survcli("resume", "run")
    after = by_name()["fold 1"]
    assert statuses() == dict.fromkeys(["run", "fold 0", "fold 1"], "FINISHED")
    assert after.data.params["fold"] == "1"
    assert after.data.metrics["test.c_index"] == approx(pd.read_csv("run/tables/folds.csv")["c_index"][1])
    assert (after.info.run_id, after.info.end_time) == (before.info.run_id, before.info.end_time)
    assert len(history(after, "val_loss")) == 8


def test_refused_input_leaves_no_run_and_an_interrupted_sweep_is_not_left_running(monkeypatch):
    refused("train", *saved(clean()), "data.event=absent", *TRACKED)
    assert statuses() == {}
    monkeypatch.setattr("survcli.commands.finish.write_results", Mock(side_effect=SystemExit(143)))
    survcli("train", *COX, *TRACKED, "-m", "seed=0,1", status=143)
    assert statuses() == {"train sweep seed=0,1": "KILLED", "seed=0": "KILLED"}


@pytest.mark.slow
def test_a_dead_helper_and_a_dead_server_lose_nothing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        patch.setattr("survcli.commands.finish.print_results", lambda *_: helper.process.kill())
        assert "HTTPConnectionPool" in survcli(*MLP, "--out", "run")
    assert read_json("run/run.json")["mlflow_run_id"] is None
    assert "Mirrored 1 run;" in survcli("sync")
    (run,) = by_name().values()
    assert len(history(run, "val_loss")) == 8


def test_a_run_gets_a_new_follower_only_if_its_folder_or_its_environment_is_another(monkeypatch):
    start = Mock(side_effect=lambda *_, **__: Mock(**{"poll.return_value": None}))
    monkeypatch.setattr("survcli.tracking.helper.start_module", start)
    own = Helper()

    def processes_after_a_run():
        own.follow(Path("run"), None)
        own.following.clear()
        return start.call_count

    own.start_for(["train"])
    monkeypatch.setenv("KMP_WARNINGS", "0")
    assert processes_after_a_run() == 1
    monkeypatch.setenv("AWS_PROFILE", "another")
    assert (processes_after_a_run(), processes_after_a_run()) == (2, 2)
    monkeypatch.chdir("..")
    assert processes_after_a_run() == 3


def test_a_logged_model_has_a_signature_and_takes_times():
    frame = with_ids(clean()).assign(nodes=lambda frame: np.arange(len(frame)) % 17)
    run = api.train(frame, *QUICK, **LINEAR)
    model = mlflow.pyfunc.load_model(str(run.folder / "model"))
    covariates = set(frame) - {"patient", "time", "event"}
    assert set(model.metadata.signature.inputs.required_input_names()) == covariates
    assert f"pandas=={pd.__version__}" in (run.folder / "model/requirements.txt").read_text().split()
    new = frame[5:9].assign(age=[np.nan, 50, 60, 70]).drop(columns=["time", "event"])
    with pytest.warns(InputWarning):
        pd.testing.assert_frame_equal(model.predict(new), run.predict(new))
    new = frame[5:9]
    pd.testing.assert_frame_equal(model.predict(new, params={"times": [1, 2.5]}), run.predict(new, times=[1, 2.5]))


@pytest.mark.slow
def test_mlflow_serves_a_logged_model():
    run, port = api.train(clean(), *TRACKED, **LINEAR), free_port()
    command = f"-m mlflow models serve -m runs:/{run.mlflow_run_id}/model --env-manager local -h 127.0.0.1 -p {port}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    new = clean()[:3].drop(columns=["time", "event"])
    body = {"dataframe_split": json.loads(new.to_json(orient="split", index=False)), "params": {"times": [1, 2]}}
    with serving(command, port, env=os.environ | {"MLFLOW_TRACKING_URI": tracking_uri(), "PATH": path}):
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/invocations", json.dumps(body), {"Content-Type": "application/json"})
        answer = json.load(connection.getresponse())
    found, expected = pd.DataFrame(answer["predictions"]), run.predict(new, times=[1, 2])
    assert found[["risk", "S_1", "S_2"]].to_numpy() == approx(expected[["risk", "S_1", "S_2"]].to_numpy())


@pytest.mark.slow
def test_sigkill_of_a_script_without_a_main_guard_leaves_no_process_and_no_running_run():
    Path("script.py").write_text(
        "import survcli\nfrom survcli.tracking.helper import helper\n"
        f"survcli.train(None, *{(*COX, *TRACKED)}, out='quick')\nprint(helper.process.pid, flush=True)\n"
        "survcli.train(None, 'model=mlp', 'trainer.max_epochs=100000', out='long')\n"
    )
    with subprocess.Popen([sys.executable, "script.py"], stdout=subprocess.PIPE) as script:
        try:
            pid = int(script.stdout.readline())
            wait_for(lambda: sorted(statuses().values()) == ["FINISHED", "RUNNING"])
        finally:
            script.kill()

    def has_ended():
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
        return state.strip()[:1] in ("", "Z")

    wait_for(has_ended)
    assert sorted(statuses().values()) == ["FINISHED", "KILLED"]
    assert read_json("long/run.json")["status"] == "killed"


@pytest.mark.slow
def test_a_server_gets_all_but_patient_rows_and_may_go_down_in_mid_run(monkeypatch):
    slides = embeddings_with_ids()
    with mlflow_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        survcli("train", *slides, *TRACKED, "--out", "private")
        stored = [*Path().glob("server.db*"), *files_in(Path("mlartifacts"))]
        assert {"server.db", "report.html", "run.json"} <= {file.name for file in stored}
        assert naming_patients(stored) == set()
        survcli("train", *slides, *TRACKED, "tracking.upload_patient_rows=true", "--out", "shared")
        survcli("train", "model=beran", *TRACKED, "--out", "kernel")
        private, shared, kernel = (artifacts(MlflowClient(uri), run) for run in ("private", "shared", "kernel"))
        running = started("train", *TRACKED, "--out", "orphan")
        wait_for(Path("orphan/run.json").exists)
    assert shared - private == {"predictions.csv", "training_patients.csv", "heatmaps"}
    assert private - kernel == {"model"}
    assert "MLflow did not take it" in running.communicate()[0]
    assert (running.returncode, read_json("orphan/run.json")["status"]) == (0, "finished")
    assert "Nothing is lost" in refused("sync")

    with mlflow_server() as uri:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert "Mirrored 1 run; MLflow already had 3" in survcli("sync")
        assert len(all_runs(MlflowClient(uri))) == 4
        assert artifacts(MlflowClient(uri), "orphan") == private


@pytest.mark.slow
def test_eight_commands_started_together_all_finish_and_all_appear():
    processes = [started("train", *COX, *TRACKED, f"seed={seed}") for seed in range(8)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 8, outputs
    assert sorted(run.data.params["seed"] for run in all_runs(MlflowClient(tracking_uri()))) == list("01234567")
