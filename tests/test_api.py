"""survcli from Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import survcli
from tests.support import COX, QUICK, clean, prepared, read_json, same_results, saved
from tests.support import survcli as command
from tests.visits import BRIEF, registry


def test_a_dataframe_gives_what_its_file_gives():
    command("train", *saved(clean()), "model=linear", "data.drop=[marker]", *QUICK, "--out", "file")
    frame = clean().astype({"stage": "category", "event": bool, "age": object}).rename_axis("patient")
    run = survcli.train(frame, *QUICK, time="time", event="event", id="patient", drop=["marker"], model="linear")
    assert run.metrics["test"]["c_index"] == approx(read_json("file/metrics.json")["test"]["c_index"])
    assert run.tables["coefficients"]["coef"].tolist() == approx(
        pd.read_csv("file/tables/coefficients.csv")["coef"].tolist()
    )

    found = survcli.load(run.folder).predict(frame[::-1], times=[1])
    assert found["id"].tolist() == [str(number) for number in frame.index[::-1]]
    in_fold = (run.predictions["split"] != "val").to_numpy()[::-1]
    assert found["risk"][in_fold].tolist() == approx(run.predictions["risk"][::-1][in_fold].tolist())
    with pytest.raises(survcli.InputError, match="trained on"):
        survcli.evaluate(run, data=frame)
    with pytest.raises(survcli.InputError, match='no column "age"'):
        run.predict(frame.drop(columns="age"))


def test_other_kinds_of_data_and_validation_on_a_dataframe():
    keys = {"data": "visits", "id": "id", "visit": "day", "time": "time", "event": "event", "horizon": 365}
    run = survcli.select_architecture(registry(), *BRIEF, *QUICK, "select.clusters=[2]", **keys)
    others = registry(seed=1).assign(id=lambda frame: "new" + frame["id"])
    with pytest.warns(survcli.InputWarning, match="last earlier value"):
        found = run.predict(others.sample(frac=1, random_state=0)).sort_index()
    assert survcli.evaluate(run, data=others).predictions["cluster"].tolist() == found["cluster"].tolist()
    with pytest.raises(survcli.InputError, match=r"trained with data\.horizon=365"):
        survcli.evaluate(run, data=others, settings="data.horizon=100")
    with pytest.raises(survcli.InputError, match="holds visits"):
        survcli.evaluate(run.folder / "predictions.csv")


def test_a_column_called_id_is_never_replaced_by_row_numbers():
    frame = clean().assign(id=lambda frame: frame.index[::-1] + 1)
    run = survcli.train(frame, *QUICK, time="time", event="event", model="linear")
    assert run.predictions["id"].astype(int).tolist() == frame["id"].tolist()
    assert run.predict(frame[5:8], times=1)["id"].astype(int).equals(frame["id"][5:8])


def test_bad_arguments_are_input_errors():
    run = survcli.train("model=linear", *QUICK)
    patients = prepared().cohort.covariates
    for times in (["1y"], [-1], [float("nan")]):
        with pytest.raises(survcli.InputError, match="negative or no number"):
            run.predict(patients, times=times)
    with pytest.raises(survcli.InputError, match="not a list"):
        survcli.evaluate([run, run])


def test_the_functions_print_only_when_asked_and_predict_warns(capfd):
    frame, keys = clean(), {"time": "time", "event": "event", "model": "linear"}
    with pytest.warns(survcli.InputWarning, match="^optimizer.lr has no effect"):
        run = survcli.train(frame, *QUICK, "optimizer.lr=1", **keys)
    with pytest.warns(survcli.InputWarning, match=r"Missing values in age \(2\)") as caught:
        run.predict(frame[:2].assign(age=None))
    assert caught[0].filename == __file__
    survcli.evaluate(run)
    assert capfd.readouterr() == ("", "")
    survcli.evaluate(run, verbose=True)
    assert "Performance" in capfd.readouterr().out
    run = survcli.train(frame, *QUICK, verbose=True, **keys)
    assert run.conclusion in capfd.readouterr().out.replace("\n- ", " ").replace("\n", " ")


def test_dataframes_stay_in_the_runs_folder_from_which_its_config_runs_again(working_folder, monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    frame = clean().assign(patient=lambda frame: [f"P-{number}" for number in frame.index])
    markers, keys = frame[["patient", "marker"]], {"time": "time", "event": "event", "id": "patient", "model": "linear"}
    with monkeypatch.context() as patch:
        patch.setattr(os, "chdir", None)
        run = survcli.train(frame[:140].drop(columns="marker"), *QUICK, join=[markers], out="../run", **keys)
        other = survcli.evaluate(run, data=frame[140:], out="../other")
        with pytest.raises(survcli.InputError, match='no column "time"'):
            survcli.train(markers, *QUICK, out="../refused", **keys)
        with pytest.raises(survcli.InputError, match='no column "time"'):
            survcli.evaluate(run, data=markers, out="../refused")
    assert {file.parent for file in Path().rglob("*") if file.is_file()} == {Path("outputs/.elsewhere")}
    assert sorted(path.name for path in working_folder.iterdir()) == ["here", "other", "run"]
    assert [len(list(each.folder.rglob("*.parquet"))) for each in (run, other)] == [2, 1]
    assert "marker" in run.tables["coefficients"]["term"].tolist()

    shutil.move("../run", "../moved")
    command("train", "--config", "../moved/config.yaml", "--out", "again")
    assert same_results("../moved", "again")


def test_an_interrupted_run_resumes_on_its_dataframe_from_another_folder(working_folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("survcli.commands.finish.write_results", lambda *arguments: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            survcli.train(clean(), *QUICK, time="time", event="event", model="linear", out="run")
    monkeypatch.chdir("run")
    command("resume", ".")
    assert len(survcli.load(".").predictions) == len(clean())
    assert not (working_folder / "data").exists()


def test_commands_that_train_no_network_do_not_import_lightning():
    command("train", *saved(clean()), "trainer.max_epochs=2", *QUICK, "--out", "run")
    lines = [["prepare"], ["predict", "run", "cohort.csv"], ["evaluate", "run"], ["runs"], ["train", *COX, *QUICK]]
    script = f"from survcli.cli import app; [app(line, standalone_mode=False) for line in {lines[:2]}]\n"
    script += "import sys; assert 'matplotlib' not in sys.modules, 'prepare and predict draw nothing'\n"
    script += f"[app(line, standalone_mode=False) for line in {lines[2:]}]\n"
    script += "print(sorted(sys.modules))"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "'survcli.commands.runs'" in modules
    assert "lightning" not in modules.splitlines()[-1]
