"""Which of a run's files MLflow gets. A server gets no patient's row, small count, rare label or pretrained encoder."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from survcli.data.table.schema import Schema
from survcli.disclosure import without_small_counts
from survcli.models.images.presets import preset_named
from survcli.store.formats import read_json, write_json

WITHOUT_PATIENT_ROWS = ("config.yaml", "run.json", "metrics.json", "report.html", "tables.docx", "tables", "figures")
PATIENT_ROWS = ("predictions.csv", "training_patients.csv", "heatmaps")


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
