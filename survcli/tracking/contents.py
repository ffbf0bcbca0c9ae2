"""What MLflow gets of a run folder, even while the run is going: its values, and which of its files.

A server gets no patient's row, small count, rare label or pretrained encoder.
"""

import io
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from survcli.data.roles import fold_label
from survcli.data.table.schema import Schema
from survcli.data.table.spreadsheet import read_csv
from survcli.disclosure import without_small_counts
from survcli.models.images.presets import preset_named
from survcli.store.folder import Status, StoredRun
from survcli.store.formats import read_json, write_json
from survcli.store.sweep import Sweep
from survcli.training.journal import Journal

STATUSES = {"queued": "SCHEDULED", "running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "killed": "KILLED"}
# A sweep has the first of these that any of its runs has.
LEADING = (Status.RUNNING, Status.KILLED, Status.QUEUED, Status.FAILED, Status.FINISHED)
SEARCHABLE = re.compile(r"(model|loss)\.(?!name$|_target_$).*|optimizer\..*")
# These columns of a benchmark's table are the metrics of its children, under these names.
OF_A_FIT = {name: f"test.{name}" for name in ("c_index", "uno_c", "c_td", "ibs")}
OF_A_FIT |= {"seconds": "seconds", "gain_from_test": "gain_from_test"}
# Runs differ in their horizons, so of the hundreds of scores by horizon only the test set's AUC and Brier are metrics.
ONLY_IN_THE_FILE = re.compile(r"(?!test\.(auc|brier)\.)(train|val|test)\.\w+\.\d")
CURVE_POINTS = 300
MAX_NAME_LENGTH = 200

WITHOUT_PATIENT_ROWS = ("config.yaml", "run.json", "metrics.json", "report.html", "tables.docx", "tables", "figures")
PATIENT_ROWS = ("predictions.csv", "training_patients.csv", "heatmaps")


class Point(NamedTuple):
    """One value of a metric. It has the same time whenever it is read, so a store keeps it only once."""

    name: str
    value: float
    time: float
    step: int


@dataclass(frozen=True)
class TrackedRun:
    """One MLflow run. Its `uid` finds it again, and its times are seconds since 1970."""

    uid: str
    name: str
    status: str  # as in run.json
    began: float
    ended: float | None = None
    params: dict[str, Any] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)
    tags: dict[str, str] = field(default_factory=dict)


def entry_of(run: StoredRun, config: dict[str, Any], with_curves: bool = True) -> TrackedRun:
    """Describe the run itself. Its error is left out, because that may name patients."""
    began, metrics = _began(run), run.folder / "metrics.json"
    points = _curves(Journal.of(run.folder)) if with_curves else []
    if run.status in (Status.RUNNING, Status.FINISHED) and metrics.exists():
        values = {name: x for name, x in _flat(read_json(metrics), lists=True) if not ONLY_IN_THE_FILE.match(name)}
        points += _points(values, began)
    tags = {"survcli.command": run.record["command"], "survcli.folder": run.folder.name}
    if Sweep.at(run.folder.parent):
        tags["survcli.folder"] = f"{run.folder.parent.name}/{run.folder.name}"
    return TrackedRun(_uid(run), _name(run), run.status, began, _ended(run), _params(run, config), points, tags)


def _params(run: StoredRun, config: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that the model was trained with. MLflow cannot change one, so a search's wait for its end."""
    params = dict(_flat(config))
    if run.record["command"] == "benchmark":  # its plan can change, and its config is only its first fit's
        return {}
    if run.record["command"] in ("train", "evaluate", "prepare"):
        return params
    if run.status is Status.FINISHED and "chosen" in run.record:
        if "optimizer.rule" in run.record["chosen"]:  # the option's name is that of another rule
            params.pop("optimizer.name", None)
        return params | dict(_flat(run.record["chosen"]))
    return {key: value for key, value in params.items() if not SEARCHABLE.fullmatch(key)}


def parent_of(run: StoredRun) -> TrackedRun | None:
    """Describe the sweep that the run is in, or the paper's run that holds it, without any results."""
    folder = run.folder.parent
    if sweep := Sweep.at(folder):
        runs, settings = sweep.runs(), sweep.settings()
        statuses = {each.status for each in runs}
        status = next(each for each in LEADING if each in statuses)
        began = min(_began(each) for each in [run, *runs] if each is run or each.status is not Status.QUEUED)
        ended = max(filter(None, map(_ended, runs))) if status.has_ended else None
        params = {key: ",".join(dict.fromkeys(str(each[key]) for each in settings)) for key in settings[0]}
        name = " ".join([_given_name(folder) or f"{run.record['command']} sweep", *map("=".join, params.items())])
        tags = {"survcli.folder": folder.name}
        return TrackedRun(f"{_uid(runs[0])}/sweep", name[:MAX_NAME_LENGTH], status, began, ended, params, [], tags)
    if (folder / "run.json").is_file() and (paper := StoredRun.open(folder)).record["command"].startswith("reproduce"):
        tags = {"survcli.command": paper.record["command"], "survcli.folder": folder.name}
        return TrackedRun(_uid(paper), _name(paper), paper.status, _began(paper), _ended(paper), tags=tags)
    return None


def folds_of(run: StoredRun, only: int | None = None) -> Iterator[TrackedRun]:
    """Describe each fold that has begun, with its curves and its scores on its own test patients."""
    scores = {row.pop("fold"): row for row in _rows(run.folder / "tables/folds.csv")}
    for number, journal in Journal.of_folds(run.folder).items():
        if only not in (None, number):
            continue
        record, points = journal.record(), _curves(journal)
        label = record.get("name") or dict(enumerate(scores, 1)).get(number, str(number))  # older runs kept no name
        own = scores.get(label, {})
        points += _points({f"test.{name}": value for name, value in own.items()}, record["began"])
        status, ended = ("finished", record["ended"]) if "ended" in record else (run.status, _ended(run))
        uid, name = f"{_uid(run)}/fold {number}", fold_label(label)
        yield TrackedRun(uid, name, status, record["began"], ended, {"fold": label}, points)


def widths_of(run: StoredRun) -> Iterator[TrackedRun]:
    """Describe each H of a grid, with its validation curve. They train together, and so share their times."""
    rows, curves = _rows(run.folder / "tables/selection.csv"), _table(run.folder / "figures/curves.csv")
    if not (rows and "hidden" in rows[0] and {"chosen", "hidden"} <= set(curves)):  # a plug-in may use these names too
        return
    bias = {row.get("hidden"): row for row in _rows(run.folder / "tables/bias.csv")}
    began, chosen = _began(run), curves[curves["chosen"]]
    ended = max((row["time"] for row in Journal.of(run.folder).losses()), default=began)
    for row in rows:
        row = bias.get(row["hidden"], {}) | row
        hidden = row.pop("hidden")
        curve, points = chosen[chosen["hidden"] == hidden], _points(row, began)
        for point in curve[:: math.ceil(len(curve) / CURVE_POINTS) or 1].itertuples():
            points += _points({"val_curve": point.cost_val}, began, point.iteration)
        yield TrackedRun(f"{_uid(run)}/{hidden}", f"H={hidden}", "finished", began, ended, {"hidden": hidden}, points)


def methods_of(run: StoredRun) -> Iterator[TrackedRun]:
    """Describe each method on each cohort of a benchmark, by its mean scores. One with a failed fit has none."""
    if run.record["command"] != "benchmark" or run.status is not Status.FINISHED:
        return
    fits, began = read_csv(run.folder / "tables/benchmark.csv", ("cohort", "method")), _began(run)
    renewal = run.record.get("renewal")  # MLflow cannot take a score back, so each renewal has new children.
    for (cohort, method), own in fits.groupby(["cohort", "method"], sort=False):
        means = own.filter(OF_A_FIT).mean().rename(OF_A_FIT).to_dict()
        status, points = ("finished", _points(means, began)) if own["status"].eq("finished").all() else ("failed", [])
        uid, name = f"{_uid(run)}/{[renewal, cohort, method]}", f"{method} on {cohort}"[:MAX_NAME_LENGTH]
        yield TrackedRun(uid, name, status, began, _ended(run), {"cohort": cohort, "method": method}, points)


def _uid(run: StoredRun) -> str:
    return run.record.get("uid") or f"{run.record['started']}-{run.record['data_fingerprint']}"


def _name(run: StoredRun) -> str:
    """Return what tells the run from others: its values in its sweep, or its folder and the keys that were typed."""
    if sweep := Sweep.at(run.folder.parent):
        swept = sweep.settings()[int(run.folder.name)]
        return " ".join(f"{key}={value}" for key, value in swept.items())[:MAX_NAME_LENGTH] or run.folder.name
    if "typed" not in run.record:
        return run.folder.name
    return " ".join([_given_name(run.folder) or run.record["command"], *run.record["typed"]])[:MAX_NAME_LENGTH]


def _given_name(folder: Path) -> str | None:
    """Return the folder's name, unless survcli chose it."""
    return None if re.match(r"\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d_", folder.name) else folder.name


def _began(run: StoredRun) -> float:
    """Return when work on the run began. Older runs recorded only when they were submitted."""
    return run.record.get("began") or datetime.fromisoformat(run.record["started"]).timestamp()


def _ended(run: StoredRun) -> float | None:
    """Return when the run ended, or the last sign of life of one that could not record that."""
    if not run.status.has_ended:
        return None
    if run.record.get("ended"):
        return run.record["ended"]
    journals = [Journal.of(run.folder), *Journal.of_folds(run.folder).values()]
    times = [row["time"] for journal in journals for row in journal.losses()]
    return max([_began(run) + sum(run.record["seconds"].values()), *times])


def _curves(journal: Journal) -> list[Point]:
    """Return what every fit logged. The first fit's metrics have plain names, so that runs can be overlaid."""
    points = []
    for row in journal.losses() + journal.metrics():
        fit, epoch, time = (row.pop(key) for key in ("fit", "epoch", "time"))
        prefix = "" if fit == 1 else f"fit_{fit:.0f}/"
        points += [p._replace(name=prefix + p.name[:MAX_NAME_LENGTH]) for p in _points(row, time, int(epoch))]
    return points


def _points(values: dict[str, Any], time: float, step: int = 0) -> list[Point]:
    """Return the finite numbers among the values, under names that MLflow accepts."""
    numbers = {re.sub(r"[^\w. -]", "_", key): float(x) for key, x in values.items() if isinstance(x, int | float)}
    return [Point(key, value, time, step) for key, value in numbers.items() if math.isfinite(value)]


def _table(file: Path) -> pd.DataFrame:
    """Return the table, or an empty one if the file is missing or is still being written."""
    contents = file.read_bytes() if file.exists() else b""
    if not (contents.strip() and contents.endswith(b"\n")):
        return pd.DataFrame()
    return pd.read_csv(io.BytesIO(contents), converters={"fold": str})


def _rows(file: Path) -> list[dict[Any, Any]]:
    return _table(file).to_dict("records")


def _flat(values: dict[str, Any], lists: bool = False, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the nested values under dotted keys. With `lists`, an interval becomes its `lower` and `upper` bounds."""
    for key, value in values.items():
        if lists and isinstance(value, list) and "_ci" in f"{prefix}{key}":
            value = dict(zip(("lower", "upper"), value, strict=True))
        if isinstance(value, dict):
            yield from _flat(value, lists, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def uploads(folder: Path, with_patient_rows: bool, stays_here: bool) -> Iterator[Path]:
    """Yield each file or folder to copy. The frames, which hold the whole table, are never among them."""
    parts = WITHOUT_PATIENT_ROWS + (PATIENT_ROWS if with_patient_rows else ())
    for path in filter(Path.exists, map(folder.joinpath, parts)):
        yield from [path] if with_patient_rows or not path.is_dir() else _without_small_counts(path)
    model = folder / "model"
    if not (model / "model.json").exists():
        return
    record = read_json(model / "model.json")
    if holds_pretrained_encoder(record["estimator"]) and not stays_here:
        return
    if with_patient_rows:
        yield model
    elif not record["keeps_patients"]:
        yield from _without_rare_labels(model, record)


def holds_pretrained_encoder(estimator: Any) -> bool:
    """Return whether these stored settings name an encoder whose makers' terms may forbid passing its weights on."""
    if not isinstance(estimator, dict):
        return False
    if isinstance(name := estimator.get("encoder"), str) and "weights" in estimator:
        return estimator["weights"] != "random" or preset_named(name) is not None
    return any(map(holds_pretrained_encoder, estimator.values()))


def _without_small_counts(folder: Path) -> Iterator[Path]:
    """Yield a folder of tables or figures, or a copy of it if its CSV files, which are for programs, have any."""
    changed = {}
    for file in folder.glob("*.csv"):
        with suppress(pd.errors.EmptyDataError):
            table = pd.read_csv(file, dtype=object, keep_default_na=False)
            if not (hidden := without_small_counts(table)).equals(table):
                changed[file.name] = hidden
    if not changed:
        yield folder
        return
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        copy = shutil.copytree(folder, Path(scratch, folder.name))
        for name, table in changed.items():
            table.to_csv(copy / name, index=False, lineterminator="\n")
        yield copy


def _without_rare_labels(model: Path, record: dict[str, Any]) -> Iterator[Path]:
    """Yield the model, or a copy that knows each rare label only by its alias, and so refuses a patient who has it."""
    mask = Schema(**(record["layout"].get("schema_") or {})).mask
    if not mask.aliases:
        yield model
        return
    with tempfile.TemporaryDirectory(dir=model.parent, prefix=".partial-") as scratch:
        copy = shutil.copytree(model, Path(scratch, model.name))
        write_json(copy / "model.json", mask.values(record))
        yield copy
