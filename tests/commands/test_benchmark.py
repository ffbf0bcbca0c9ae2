"""`survcli benchmark`, and `evaluate` on a sweep over cohorts or seeds."""

import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

import survcli as api
from survcli.commands.benchmark import code
from survcli.commands.benchmark.fits import Fit
from survcli.commands.benchmark.plan import BenchmarkPlan
from survcli.commands.benchmark.sweeps import compare_sweep
from survcli.errors import InputError
from survcli.store.folder import StoredRun
from survcli.store.sweep import Sweep
from survcli.tracking.contents import entry_of, methods_of, uploads
from survcli.validation.benchmark import compare_methods
from tests.support import QUICK, read_json, refused, saved, survcli, trained, wait_for

SHORT = "tracking.enabled=false", "report.word=false", "--out", "out"
COX = ["model=linear"]
NET = """
import torch
from width import WIDTH

class Net(torch.nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(torch.nn.Linear(inputs, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, outputs))
"""


def patients(seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(150, 3)), columns=["a", "b", "c"])
    time = rng.exponential(np.exp(-frame["a"]))
    return frame.assign(time=time.clip(max=2), event=1 * (time < 2))


def plan(methods=None, cohorts=("one",), **keys):
    tables = {name: list(saved(patients(seed), f"{name}.csv")) for seed, name in enumerate(cohorts)}
    values = {"cohorts": tables, "methods": methods or {"Cox": COX}, "repeats": 1, "trials": 0} | keys
    Path("plan.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return values


def results(*arguments):
    survcli("benchmark", "plan.yaml", *arguments, *SHORT)
    return pd.read_csv("out/tables/benchmark.csv")


@pytest.fixture
def fitted(monkeypatch):
    """The methods that are fitted, as the test goes on."""
    names, rows = [], Fit.rows
    monkeypatch.setattr(Fit, "rows", lambda fit, *rest: names.append(fit.method) or rows(fit, *rest))
    return names


def test_a_row_is_what_train_gives_with_the_chosen_keys():
    net = ["model=deepsurv", "model.depth=1", "model.hidden=4", "trainer.max_epochs=5"]
    plan({"my_net": net, "=Cox & <b>": COX}, repeats=2, trials=2, inner_folds=2)
    fits, chosen = results(), pd.read_csv("out/tables/chosen_settings.csv")["chosen"]
    assert fits["trials"].tolist() == [2] * 4
    assert (fits["gain_from_test"] >= 0).all()
    assert all("model.depth=1 model.hidden=4" in keys for keys in chosen[:2])
    again = trained(*saved(patients(), "one.csv"), *net, *chosen[1].split(), "seed=1", "split.seed=1")
    assert fits["c_index"][1] == approx(again.metrics["test"]["c_index"])
    page = Path("out/report.html").read_text()
    assert "<th>my_net</th>" in page
    assert "<th>=Cox &amp; &lt;b&gt;</th>" in page
    assert r"my\_net" in Path("out/tables/benchmark_ibs.tex").read_text()
    assert "'=Cox" in Path("out/tables/benchmark_ibs.csv").read_text()
    assert Path("out/figures/critical_difference.png").exists()


def test_the_test_patients_choose_nothing():
    frame = patients().assign(part=np.resize(["train", "val", "test"], 150))
    noise = frame.assign(a=frame["a"].mask(frame["part"] == "test", frame["b"] * frame["c"]))
    given = "split=column", "split.column=part"
    tables = {"real": [*saved(frame, "real.csv"), *given], "noise": [*saved(noise, "noise.csv"), *given]}
    run = api.benchmark({"cohorts": tables, "methods": {"Cox": COX}, "repeats": 1, "trials": 4}, *SHORT[:2])
    first, second = (read_json(run.folder / file)["rows"][0] for file in read_json(run.folder / "run.json")["fits"])
    assert first["tried"] == second["tried"]
    assert first["c_index"] > second["c_index"] + 0.1
    assert any("share one test set" in note for note in run.notes)


def test_only_what_is_new_or_changed_is_fitted(fitted):
    plan()
    first = results()
    methods = {"Renamed": COX, "Ridge": [*COX, "model.penalty=5"]}
    plan(methods)
    assert results()["c_index"][0] == first["c_index"][0]
    assert fitted == ["Cox", "Ridge"]
    plan(methods | {"Ridge": [*COX, "model.penalty=6"]})
    results()
    assert fitted[2:] == ["Ridge"]
    patients(5).to_csv("one.csv", index=False)
    assert results()["c_index"][0] != first["c_index"][0]
    assert fitted[3:] == ["Renamed", "Ridge"]
    run = StoredRun.open(Path("out"))
    assert not entry_of(run, run.config()).params
    assert {child.name: len(child.points) for child in methods_of(run)} == {"Renamed on one": 5, "Ridge on one": 5}


def test_an_edit_to_what_a_plug_in_imports_is_noticed(monkeypatch):
    Path("edited_net.py").write_text(NET)
    Path("width.py").write_text("WIDTH = 2")
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(code, "_distributions", dict)
    values = {"model": {"module": "edited_net.Net"}}
    before = code.code_of(values)
    Path("width.py").write_text("WIDTH = 3")
    assert {name for name, digest in code.code_of(values).items() if digest != before[name]} == {"width"}
    __import__("edited_net")
    code.code_of(values)
    Path("width.py").write_text("WIDTH = 4")
    with pytest.raises(InputError, match="edited since Python imported it"):
        code.code_of(values)
    del sys.modules["edited_net"], sys.modules["width"]


def test_a_failure_is_shown_and_tried_again(fitted):
    diverging = ["model=mlp", "loss=exponential", "optimizer.rule=sgd", "optimizer.lr=1e30"]
    plan({"Cox": COX, "Bad": diverging}, cohorts=("one", "two"))
    assert results("trainer.max_epochs=3")["status"].tolist() == ["finished", "failed"] * 2
    assert "2 of 4 fits failed: Bad on one and two" in read_json("out/run.json")["conclusion"]
    assert pd.read_csv("out/tables/benchmark_c_index.csv")["Bad"].tolist() == ["failed 1 of 1"] * 2
    assert "diverged" in pd.read_csv("out/tables/failures.csv")["error"][0]
    results("trainer.max_epochs=3")
    assert fitted[4:] == ["Bad", "Bad"]


def test_an_error_names_no_patient_and_a_risk_that_is_no_number_is_a_failure(monkeypatch):
    monkeypatch.setattr("survcli.models.forest.Forest.fit_table", Mock(side_effect=KeyError("MRN-0007")))
    monkeypatch.setattr("survcli.models.boosting.Boosting.outputs_of", lambda _, x, loss: np.where(x > 0, np.nan, x))
    plan({"Cox": COX, "Forest": ["model=forest"], "Blank": ["model=boosting", "model.trees=3"]})
    patients().assign(id=[f"MRN-{number:04}" for number in range(150)]).to_csv("one.csv", index=False)
    assert "Forest failed on one: KeyError: 'MRN-0007'" in survcli("benchmark", "plan.yaml", *SHORT)
    named, blank = pd.read_csv("out/tables/failures.csv")["error"]
    assert "MRN-0007" in Path("out", named.removeprefix("KeyError, whose message is in ")).read_text()
    sent = [file for path in uploads(Path("out"), False, False) for file in (path, *path.glob("*")) if file.is_file()]
    assert not any(b"MRN-0007" in file.read_bytes() for file in sent)
    assert "no number" in blank


def test_one_test_set_gives_no_marks_and_claims_no_test():
    fits = pd.DataFrame({"method": ["Cox", "Noise"] * 2, "repeat": [0, 0, 1, 1], "c_index": [0.8, 0.5, 0.81, 0.5]})
    fits = fits.assign(cohort="one", status="finished", seconds=1, tested_per_trained=0.5)
    same, other = (compare_methods(fits.assign(test_set=sets), "c_index") for sets in ("a", list("aabb")))
    assert same.tables["benchmark_c_index"].iloc[0].tolist() == ["one", "0.805 ± 0.007", "0.500 ± 0.000"]
    assert "the differences were not tested" in same.conclusion
    assert not same.scoring_methods
    assert other.tables["benchmark_c_index"]["Cox"][0].endswith("*")
    assert len(other.scoring_methods) == 1


@pytest.mark.parametrize(("metric", "scores"), [("c_index", [0.7, 0.698, 0.69]), ("ibs", [0.2, 0.201, 0.21])])
def test_a_steady_lead_is_clear_only_if_it_matters(metric, scores):
    fits = pd.DataFrame({"method": list("ABCABC"), "repeat": [0] * 3 + [1] * 3, metric: scores * 2})
    fits = fits.assign(cohort="one", status="finished", test_set=fits["repeat"], tested_per_trained=0.5, seconds=1)
    assert "Clearly worse: C." in compare_methods(fits, metric).conclusion


def test_means_that_leave_out_a_cohort_say_so():
    scores = {"cohort": ["plain", "late entry"], "c_index": 0.7, "ibs": [0.1, np.nan]}
    fits = pd.DataFrame(scores).assign(method="Cox", repeat=0, status="finished", test_set="a", seconds=1)
    assert any("do not exist on late entry," in each.text for each in compare_methods(fits, "c_index").findings)


def test_an_interrupted_benchmark_resumes(fitted, monkeypatch):
    plan(repeats=2)
    with monkeypatch.context() as patch:
        rows = Fit.rows
        patch.setattr(Fit, "rows", lambda fit, *rest: sys.exit(143) if fit.repeat else rows(fit, *rest))
        survcli("benchmark", "plan.yaml", *SHORT, status=143)
    assert "Found 1 of the 2 fits" in survcli("resume", "out")
    assert len(fitted) == len(pd.read_csv("out/tables/benchmark.csv")) == 2


def test_slurm_gets_an_array_of_methods_on_cohorts():
    plan({"Cox": COX, "Ours": []}, cohorts=("one", "two"))
    shown = survcli("benchmark", "plan.yaml", "launcher=slurm", "launcher.time=30", "--dry-run")
    assert "JOB1: fits, 4 tasks" in shown
    assert "# only Ours on two" in shown
    assert "--dependency=afterok:JOB1" in shown
    assert not list(Path().glob("outputs/benchmark*"))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"methods": {"A": ["model=linear", "model.penlty=1"]}}, "for A on one, model=linear has no key"),
        ({"methods": {"A": ["split.seed=1"]}}, "Move it to cohorts"),
        ({"methods": {"A": ["select.trials=99"]}}, "the same search"),
        ({"methods": {"A": ["select.space.loss.bins=interval(2", "9)"]}}, "Put quotes"),
        ({"methods": {"A": [*COX, "select.space.optimizer.lr=[0.1,1]"]}, "trials": 2}, "no effect"),
        ({"methods": {"A": [*COX, "model.penalty=1", "select.space.model.penalty=[1,2]"]}, "trials": 2}, "both decide"),
        ({"methods": {"A": [*COX, "select.space.model.penalty=[1,2]"]}}, "no trials"),
        ({"methods": {"A": COX, "B": [*COX, "data.where=[b>0]"]}}, "other patients"),
        ({"methods": {"A": COX, "B": [*COX, "data.censor_at=1"]}}, "other patients, outcomes"),
        ({"repeat": 2}, "Did you mean repeats"),
    ],
)
def test_a_plan_that_would_mislead_is_refused(keys, cause):
    plan(**keys)
    assert cause in refused("benchmark", "plan.yaml", *SHORT)
    assert not Path("out").exists()


def test_a_method_may_choose_its_columns():
    plan({"All": COX, "Noise": [*COX, "data.features=[b,c]"]})
    assert results()["c_index"].diff()[1] < -0.1


def test_a_name_given_twice_is_refused():
    Path("plan.yaml").write_text("methods:\n  A: [model=linear]\n  A: [model=mlp]\n")
    assert '"A" twice' in refused("benchmark", "plan.yaml")


def test_the_built_in_plan_tunes_every_baseline():
    built_in = BenchmarkPlan.read(None, {})
    configs = built_in.replace(cohorts={"whas": built_in.cohorts["WHAS500"]}).configs()
    assert [method for (_, method), config in configs.items() if not config.select.chooses] == ["Ensemble"]


@pytest.mark.slow
@pytest.mark.parametrize("split", [[], ["split=kfold", "split.folds=2"]])
def test_a_sweep_over_seeds_gets_the_same_tables(split, monkeypatch):
    monkeypatch.setattr("survcli.report.figures.save_figure", lambda *_: None)
    monkeypatch.setattr("survcli.report.page.render_page", lambda *_: "")
    plan({"model.penalty=1": [*COX, "model.penalty=1"], "model.penalty=50": [*COX, "model.penalty=50"]}, repeats=2)
    results(*split)
    sweep = *saved(patients(), "one.csv"), *COX, "model.penalty=1,50", "split.seed=0,1", *split
    survcli("train", "-m", *sweep, *QUICK, "--out", "sweep")
    survcli("evaluate", "sweep", "--out", "compared")
    ours, theirs = (pd.read_csv(f"{name}/tables/benchmark_c_index.csv").iloc[:, 1:] for name in ("out", "compared"))
    assert ours.equals(theirs)
    StoredRun.open(Path("sweep/0")).update(alerts=["Training failed."])
    assert "such as: Training failed." in compare_sweep(Sweep(Path("sweep")))[0].findings[-1].text


@pytest.mark.slow
def test_a_helper_process_gives_the_same_fits(monkeypatch):
    plan(repeats=2, trials=2)
    alone, rows = results(), Fit.rows

    def only_the_first(fit, *rest):
        assert not fit.repeat
        wait_for(lambda: list(Path("helped/fits").glob("*.json")))
        return rows(fit, *rest)

    monkeypatch.setattr(Fit, "rows", only_the_first)
    survcli("benchmark", "plan.yaml", "--jobs", "2", *SHORT[:-1], "helped")
    helped = pd.read_csv("helped/tables/benchmark.csv")
    pd.testing.assert_frame_equal(helped.drop(columns="seconds"), alone.drop(columns="seconds"))
