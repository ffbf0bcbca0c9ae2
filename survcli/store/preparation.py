"""Prepared cohorts under data/, each in a folder named after everything that it depends on."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.config.frames import run_holding
from survcli.config.load import Config
from survcli.data import prepared as preparing
from survcli.data.prepared import Prepared
from survcli.data.source import Source
from survcli.data.table.schema import Schema
from survcli.data.table.source import FileSource
from survcli.data.table.spreadsheet import read_csv
from survcli.evaluation.cohort_table import describe
from survcli.store.contents import write_tables
from survcli.store.folder import Run
from survcli.store.formats import VERSIONS, read_json, write_json
from survcli.version import __version__

ROOT = Path("data/prepared")


@dataclass(frozen=True)
class Preparation:
    prepared: Prepared
    description: pd.DataFrame
    folder: Path
    fingerprint: str
    reused: bool


def prepare(config: Config) -> Preparation:
    config.data.make_files()
    settings = {"data": config.data.dump(), "split": config.split.dump()}
    parts = [settings, config.data.fingerprint(), __version__, VERSIONS["prepared.json"], _reader_digest()]
    fingerprint = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    root = _root_for(config.data)
    folder = root / f"{config.names['data']}-{fingerprint[:16]}"
    if (folder / "prepared.json").exists():
        description = read_csv(folder / "tables/cohort.csv", all_text=True)
        return Preparation(_read(folder), description, folder, fingerprint, reused=True)

    prepared = preparing.prepare(config.data, config.split)
    description = describe(prepared.cohort, prepared.groups())
    root.mkdir(parents=True, exist_ok=True)
    # Written beside its place and then renamed, so that no one reads half of it.
    with tempfile.TemporaryDirectory(dir=root, prefix=".partial-") as scratch:
        partial = Path(scratch, "cohort")
        _write(partial, prepared, description, settings)
        if not (folder / "prepared.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
        try:
            partial.rename(folder)
        except OSError:
            if not folder.exists():  # otherwise another process has just prepared the same cohort
                raise
    return Preparation(prepared, description, folder, fingerprint, reused=False)


def _root_for(data: Source) -> Path:
    """Return where to keep a preparation. That of a run's own DataFrames goes when the run's checkpoints do."""
    if isinstance(data, FileSource):
        for path in (data.path, *data.layout.join):
            folder = run_holding(path)
            if folder and (checkpoints := Run.open(folder).checkpoints).is_dir():
                return checkpoints / "prepared"
    return ROOT


@cache
def _reader_digest() -> str:
    """Of the code that reads and splits, so that an edited checkout prepares again."""
    files = sorted(Path(preparing.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _write(folder: Path, prepared: Prepared, description: pd.DataFrame, settings: dict) -> None:
    cohort = prepared.cohort
    write_tables(folder, {"cohort": description})
    columns = {"id": cohort.ids, "time": cohort.time, "event": cohort.event, "role": prepared.roles}
    optional = {"fold": prepared.folds, "visit": cohort.visit, "slides": cohort.slides}
    present = {name: values for name, values in optional.items() if values is not None}
    pd.DataFrame(columns | present).to_parquet(folder / "patients.parquet")
    cohort.covariates.to_parquet(folder / "covariates.parquet")
    if cohort.targets is not None:
        cohort.targets.to_parquet(folder / "targets.parquet")
    roles = {"strata": cohort.strata, "id": cohort.id_column, "treatment": cohort.treatment, "horizon": cohort.horizon}
    write_json(
        folder / "prepared.json",
        settings | roles | asdict(prepared.remarks) | {"schema": prepared.schema.model_dump()},
    )


def _read(folder: Path) -> Prepared:
    record, patients = read_json(folder / "prepared.json"), pd.read_parquet(folder / "patients.parquet")
    if "slides" in patients:
        patients["slides"] = patients["slides"].map(tuple)
    columns = {name: column.to_numpy(copy=True) for name, column in patients.items() if name != "id"}
    roles, folds, targets = columns.pop("role"), columns.pop("fold", None), folder / "targets.parquet"
    cohort = Cohort(
        pd.Index(patients["id"]).rename(None),
        pd.read_parquet(folder / "covariates.parquet").reindex(patients.index),
        strata=record["strata"],
        id_column=record["id"],
        treatment=record["treatment"],
        horizon=record.get("horizon"),
        targets=pd.read_parquet(targets) if targets.exists() else None,
        **columns,
    )
    return Prepared(
        cohort, roles, folds, Remarks(record["notes"], record["left_out"], record["alerts"]), Schema(**record["schema"])
    )
