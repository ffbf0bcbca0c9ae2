"""Running survcli in-process, and the data that the tests share."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from typer.testing import CliRunner

from survcli.analyses.performance import calibration_metrics, split_metrics
from survcli.cli import app
from survcli.commands.train import study_of
from survcli.config import overrides
from survcli.config.compose import compose_values
from survcli.config.load import Request, load_config
from survcli.config.overrides import options
from survcli.data.prepared import prepare
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.models.base import Estimator
from survcli.outcomes import Outcome
from survcli.selection.study import AsConfigured
from survcli.training.checkpoints import Checkpoint
from survcli.validation.stored import evaluate_predictions

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT / "tests/cases"
EXPORTS = ROOT / "tests/exports"
QUICK = (
    "tracking.enabled=false",
    "report.word=false",
    "evaluation.resamples=20",
    "evaluation.refits=0",
    "evaluation.importance=false",
    "evaluation.regression_details=false",
    "evaluation.spline_cox=false",
    "evaluation.effects=false",
)
SMALL_GRID = ("select.hidden=[1,2,3]", "select.restarts=2", "trainer.max_epochs=30")
COX = ("model=linear", "loss=cox", "split=none")


def shared(name):
    path = ROOT.parent / "shared/data" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/data/{name}, which is not part of the repository")
    return path


def table(path, time="time", event="event"):
    return "data=table", f"data.path={path}", f"data.time={time}", f"data.event={event}"


def clean():
    return pd.read_csv(CASES / "clean.csv")


def saved(frame, name="cohort.csv"):
    frame.to_csv(name, index=False)
    return table(name)


def configured(*arguments, command="train"):
    return load_config(Request(command, overrides.parse([*QUICK, *arguments])))


def estimator_class(name):
    return Estimator.locate(compose_values("train", {"model": name}, None)["model"]["_target_"])


def models_needing(*needs):
    return [name for name in options("model") if estimator_class(name).needs in needs]


def prepared(*arguments):
    return _prepared(configured(*arguments))


def _prepared(config):
    config.data.make_files()
    return prepare(config.data, config.split, config.evaluation.reported)


def trained(*arguments):
    """The results of `survcli train`, without its folder."""
    config = configured(*arguments)
    return AsConfigured().run(study_of(config, _prepared(config)))


def with_intervals(model, cohort, times, config):
    """The predictor of a model that is to be saved."""
    settings = config.evaluation.replace(refits=None, saves_model_=True)
    return SurvivalPredictor.fit(model, cohort, times, settings).with_intervals(cohort, config.recipe, settings)


def selected(*arguments):
    config = configured(*arguments, command="select-architecture")
    return config.select.run(study_of(config, _prepared(config)))


def invoked(*arguments, verbose=True):
    environment = {"SURVCLI_VERBOSE": str(int(verbose))}
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False, env=environment)


def survcli(*arguments, status=0):
    """The command's output."""
    result = invoked(*arguments)
    assert result.exit_code == status, result.output
    return result.output


def started(*arguments, **options):
    """The command in a process of its own."""
    command = [sys.executable, "-m", "survcli", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for(condition, seconds=180, explain=str):
    """Wait until `condition()` holds. A timeout shows every run.json and job log, and what `explain()` returns."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            files = [file for name in ("run.json", "*.out") for file in sorted(Path().rglob(name))]
            shown = [f"--- {file}\n{file.read_text(errors='replace')[-6000:]}" for file in files]
            pytest.fail("\n".join([f"timed out after {seconds} s", *shown, explain()]))
        time.sleep(0.05)


def wait_for_epochs(run, epochs, process):
    """Wait until the run's checkpoints hold this many epochs between them, or until its process has ended."""
    wait_for(lambda: process.poll() is not None or saved_epochs(run) >= epochs, explain=lambda: output_of(process))


def saved_epochs(run):
    states = (Checkpoint(file).read() for file in Path(run, "checkpoints").glob("*.safetensors"))
    return sum(state["epochs"] for state in states if state)


def output_of(process):
    """Kill the process, and return what it had printed."""
    process.kill()
    return process.communicate()[0]


def same_results(first, second):
    names = [file.relative_to(first) for file in (*Path(first).glob("tables/*.csv"), Path(first, "predictions.csv"))]
    return len(names) > 2 and all(Path(first, name).read_bytes() == Path(second, name).read_bytes() for name in names)


def refused(*arguments):
    output = survcli(*arguments, status=2)
    assert output.count("Error: ") == 1
    return output


def read_json(path):
    return json.loads(Path(path).read_text(), parse_constant=lambda name: pytest.fail(f"{name} in {path}"))


@st.composite
def tied_samples(draw, strata=True):
    """Small outcomes with risks, full of ties and zero times."""
    size = draw(st.integers(2, 25))

    def column(highest):
        return np.array(draw(st.lists(st.integers(0, highest), min_size=size, max_size=size)))

    groups = pd.Categorical(column(2).astype(str)) if strata and draw(st.booleans()) else None
    return Outcome(column(5).astype(float), column(1) == 1, groups), column(6) / 2


def metrics_of(rows, settings):
    """What metrics.json would hold for these rows of predictions, apart from their smooth calibration."""
    return split_metrics(SurvivalPredictions(rows), settings)


def scores_of(rows, times):
    """The metrics of these rows of predictions, without intervals."""
    found = SurvivalPredictions(rows).scored_on(times).statistics()(np.ones((len(rows), 1)))
    return {name: values[..., 0] for name, values in found.items()}


def calibration_of(rows, seed=0):
    return calibration_metrics(SurvivalPredictions(rows), seed)


def analysed(rows, settings):
    """The analyses of these rows of predictions, as test patients."""
    return evaluate_predictions(SurvivalPredictions(rows.assign(split="test")), settings, "it")


def with_censoring(rows):
    return SurvivalPredictions(rows).with_weights().rows
