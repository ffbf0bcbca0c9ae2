"""survcli from Python. Each function does what the command of its name does, and leaves the same run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survcli.cohort import Remarks, SlideCohort
from survcli.config import overrides
from survcli.config.load import NOT_FOR_PREDICTION, Request, for_another_file
from survcli.config.overrides import GROUPS
from survcli.config.stored import Frames, as_file
from survcli.console import quiet, verbosely, warn
from survcli.data.table.read.files import Tabular
from survcli.data.table.reader import Reader
from survcli.errors import InputError
from survcli.evaluation.predictors.base import Predictor, predict_patients
from survcli.evaluation.section import Section
from survcli.process import exclusively
from survcli.store.contents import FinishedRun

if TYPE_CHECKING:
    from survcli.commands.train import Train


@dataclass(frozen=True)
class SavedModel:
    predictor: Predictor
    layout: Reader
    warnings: Sequence[str] = ()  # about the data that it was trained on

    @exclusively()
    @quiet()
    def predict(
        self,
        table: Tabular,
        *settings: str,
        times: Sequence[float] = (),
        neighbours: int = 0,
        contributions: bool | None = None,
        survived: str | None = None,
        intervals: bool | None = None,
    ) -> pd.DataFrame:
        """Return what `survcli predict` writes, for a DataFrame or a file with the training table's columns.

        `survived` names the column of how long each row has already lasted, from which the `times` then count.
        What the command would remark on, such as values that were filled in, comes as an `InputWarning`.
        """
        predictor, remarks = self.predictor, Remarks()
        if survived:
            predictor = predictor.from_now()
        if np.size(times):
            predictor = predictor.at_times(np.asarray(pd.to_numeric(np.ravel(times), errors="coerce"), float), "times")
        reader = for_another_file(self.layout, overrides.from_python(settings), NOT_FOR_PREDICTION)
        patients = reader.replace(survived_=survived).new_patients(_checked(table), predictor.model.inputs, remarks)
        found, said = predict_patients(predictor, patients, neighbours, contributions, intervals)
        said = Section.from_remarks(remarks) + said
        for note in [*self.warnings, *said.alerts, *said.notes]:
            warn(note)
        if isinstance(table, pd.DataFrame) and not isinstance(patients, SlideCohort):
            return found.set_axis(table.index[found.index])
        return found


class Run:
    """A finished run's folder."""

    def __init__(self, folder: str | Path) -> None:
        self._run = FinishedRun.open(Path(folder).absolute())
        self.folder: Path = self._run.folder
        self.conclusion: str = self._run.record["conclusion"]
        self.mlflow_run_id: str | None = self._run.record["mlflow_run_id"]
        self.notes: list[str] = self._run.record["notes"]

    def __repr__(self) -> str:
        return f"<Run {self.folder.name}: {self.conclusion}>"

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self._run.metrics()

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return self._run.tables()

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self._run.predictions()

    @cached_property
    @exclusively()
    def model(self) -> SavedModel:
        return SavedModel(*self._run.model(), self._run.warnings())

    def predict(
        self,
        table: Tabular,
        *settings: str,
        times: Sequence[float] = (),
        neighbours: int = 0,
        contributions: bool | None = None,
        survived: str | None = None,
        intervals: bool | None = None,
    ) -> pd.DataFrame:
        return self.model.predict(
            table,
            *settings,
            times=times,
            neighbours=neighbours,
            contributions=contributions,
            survived=survived,
            intervals=intervals,
        )

    @exclusively()
    @quiet()
    def embed(self, slides: Tabular, *settings: str) -> pd.DataFrame:
        """Return one vector for each case, as `survcli embed --run` does."""
        from survcli.commands.embed import case_embeddings

        model = self.model
        return case_embeddings(model.predictor, model.layout, _checked(slides), overrides.from_python(settings))


def load(folder: str | Path) -> Run:
    return Run(folder)


@exclusively()
def train(table: Tabular | None = None, *settings: str, verbose: bool = False, **keys: Any) -> Run:
    """Fit one model and evaluate it.

    `table` is a DataFrame or a file, and `settings` are KEY=VALUE, as on the command line. `keys` are `out`,
    `config_dir`, `seed`, the groups (`model="linear"`), and the keys of `data` (`time="days"`). With `verbose`,
    it prints what the command prints with `--verbose`.
    """
    from survcli.commands.train import Train

    with quiet(not verbose), verbosely(verbose):
        return _fit(Train(), table, settings, keys)


@exclusively()
def select_architecture(table: Tabular | None = None, *settings: str, verbose: bool = False, **keys: Any) -> Run:
    """Choose a network on the validation set, then test it. The arguments are those of `train`."""
    from survcli.commands.select_architecture import SelectArchitecture

    with quiet(not verbose), verbosely(verbose):
        return _fit(SelectArchitecture(), table, settings, keys)


@exclusively()
def benchmark(
    plan: Mapping[str, Any] | str | Path | None = None,
    *settings: str,
    out: str | Path | None = None,
    jobs: int | None = None,
    config_dir: str | Path | None = None,
    verbose: bool = False,
) -> Run:
    """Compare methods on several cohorts. `plan` is a YAML file, or a dict of the same shape.

    The run's `tables["benchmark"]` has a row for each fit, and `tables["ranks"]` one for each method.
    """
    from survcli.commands.benchmark.command import Benchmark
    from survcli.commands.benchmark.plan import BenchmarkPlan

    typed = overrides.from_python(settings)
    _check_local(typed)
    source = Path(plan) if isinstance(plan, str) else plan
    with quiet(not verbose), verbosely(verbose):
        checked = BenchmarkPlan.read(source, typed, _path(config_dir))
        return Run(Benchmark(checked, source if isinstance(source, Path) else None, jobs).start(_path(out)))


@exclusively()
def evaluate(
    *runs: Run | str | Path,
    data: Tabular | None = None,
    recalibrate: str | None = None,
    settings: Sequence[str] = (),
    out: str | Path | None = None,
    verbose: bool = False,
) -> Run:
    """Score one run or predictions file, validate it on other `data`, or compare several.

    With `recalibrate`, "baseline" or "slope", the new run holds the model as updated for the `data`.
    """
    from survcli.commands.evaluate import evaluate

    if odd := [type(each).__name__ for each in runs if not isinstance(each, Run | str | Path)]:
        raise InputError(f"evaluate takes runs and paths, not a {odd[0]}.\nPass each on its own; save a table first.")
    sources = [each.folder if isinstance(each, Run) else Path(each) for each in runs]
    paths, frames = _as_files([] if data is None else [data])
    with quiet(not verbose), verbosely(verbose):
        folder = evaluate(
            sources, overrides.from_python(settings), Path(paths[0]) if paths else None, _path(out), frames, recalibrate
        )
    return Run(folder)


@exclusively()
def embed(
    slides: Tabular, *settings: str, encoder: str | None = None, out: str | Path | None = None, verbose: bool = False
) -> pd.DataFrame:
    """Embed the patches of a slide, or of a folder or a table of slides. Return each slide's status and its file."""
    from survcli.commands.embed import embed

    typed = ({"model.encoder": str(encoder)} if encoder else {}) | overrides.from_python(settings)
    with quiet(not verbose):
        return embed(_checked(slides), typed, _path(out))


def _fit(command: "Train", table: Tabular | None, settings: Sequence[str], keys: dict[str, Any]) -> Run:
    out, config_dir = _path(keys.pop("out", None)), _path(keys.pop("config_dir", None))
    if isinstance(table, str) and overrides.is_setting(table):
        settings = (table, *settings)
        table = None
    paths, frames = _as_files([] if table is None else [table])
    if isinstance(keys.get("join"), pd.DataFrame | str | Path):
        keys["join"] = [keys["join"]]
    if keys.get("join"):
        keys["join"], joined_frames = _as_files(keys["join"])
        frames |= joined_frames
    typed = {"data": "table", "data.path": paths[0]} if paths else {}
    for key, value in keys.items():
        typed[key if key in (*GROUPS, "seed") else f"data.{key}"] = overrides.as_typed(value)
    typed |= overrides.from_python(settings)
    _check_local(typed)
    folder = command.start([Request(command.name, typed, config_dir)], out, frames=frames)
    assert folder is not None
    return Run(folder)


def _check_local(typed: dict[str, str]) -> None:
    if typed.get("launcher", "local") != "local":
        raise InputError("a function returns a finished run, so it takes no launcher.\nSubmit jobs from the shell.")


def _checked(table: Tabular) -> Tabular:
    if not isinstance(table, pd.DataFrame | str | Path):
        raise InputError(f"a table is a DataFrame or a path, not a {type(table).__name__}.\nPass pd.DataFrame(...).")
    return table


def _as_files(tables: Sequence[Tabular]) -> tuple[list[str], Frames]:
    """Return each table's path for the config, and the files that the run must keep of the DataFrames among them."""
    paths, frames = [], Frames()
    for table in map(_checked, tables):
        if isinstance(table, pd.DataFrame):
            path, contents = as_file(table)
            frames[path] = contents
        else:
            path = str(table)
        paths.append(path)
    return paths, frames


def _path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)
