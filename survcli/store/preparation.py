"""Prepared cohorts are cached under data/, each in a folder named after a digest of everything that it depends on."""

import hashlib
import json
import shutil
import tempfile
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import pandas as pd
import pyarrow as pa

from survcli.arrays import LARGE_COHORT
from survcli.cohort import Cohort, Remarks, SlideCohort, VisitCohort
from survcli.config.load import Config
from survcli.config.stored import run_holding
from survcli.console import progress
from survcli.data import prepared as preparing
from survcli.data.prepared import Prepared
from survcli.data.source import Source
from survcli.data.table.schema import Schema
from survcli.data.table.source import FileSource
from survcli.data.table.spreadsheet import read_csv
from survcli.evaluation.cohort_table import describe
from survcli.findings import Finding
from survcli.outcomes import Outcome, Targets
from survcli.store.contents import write_tables
from survcli.store.folder import StoredRun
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
    """Return the config's cohort, checked and split. It is read from the cache, or else prepared and stored there."""
    config.data.make_files()
    settings = {"data": config.data.dump(), "split": config.split.dump()}
    reported = config.evaluation.reported
    if reported.columns:
        settings["reported"] = asdict(reported)
    parts = [settings, config.data.fingerprint(), __version__, VERSIONS["prepared.json"], _reader_digest()]
    parts += config.split.fingerprint()
    fingerprint = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    root = _root_for(config.data)
    folder = root / f"{config.names['data']}-{fingerprint[:16]}"
    if (folder / "prepared.json").exists():
        description = read_csv(folder / "tables/cohort.csv", all_text=True)
        return Preparation(_read(folder), description, folder, fingerprint, reused=True)

    prepared = preparing.prepare(config.data, config.split, reported)
    root.mkdir(parents=True, exist_ok=True)
    # The folder is written under another name and then renamed, so that no process reads half of it.
    with (
        progress("Describing and storing the cohort", 2, len(prepared.cohort) >= LARGE_COHORT) as advance,
        tempfile.TemporaryDirectory(dir=root, prefix=".partial-") as scratch,
    ):
        description = describe(prepared.cohort, prepared.groups())
        advance(1)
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
    """Return the cache's folder. A cohort from a run's own DataFrames is kept, and deleted, with its checkpoints."""
    if isinstance(data, FileSource):
        for path in (data.path, *data.layout.join):
            folder = run_holding(path)
            if folder and (checkpoints := StoredRun.open(folder).checkpoints).is_dir():
                return checkpoints / "prepared"
    return ROOT


@cache
def _reader_digest() -> str:
    """Return a digest of the code that reads and splits cohorts, so that editing it invalidates the cache."""
    files = sorted(Path(preparing.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def _write(folder: Path, prepared: Prepared, description: pd.DataFrame, settings: dict) -> None:
    cohort = prepared.cohort
    write_tables(folder, {"cohort": description})
    patients = pd.DataFrame({"id": cohort.ids, "role": prepared.roles, **cohort.arrays()})
    patients = patients.assign(**{f"fold {name}": roles for name, roles in prepared.fold_roles.items()})
    if cohort.follow_up is not None:
        patients = patients.join(cohort.follow_up.to_frame())
    for name, table in {"patients": patients, "covariates": cohort.covariates}.items():
        # Packing a large table's numbers takes longer than all the checks.
        labelled = list(table.select_dtypes("category"))
        table.to_parquet(folder / f"{name}.parquet", compression=None, use_dictionary=labelled, write_statistics=False)
    if cohort.reported is not None:
        cohort.reported.to_parquet(folder / "reported.parquet")
    if cohort.has_targets:
        cohort.targets.to_parquet(folder / "targets.parquet")
    horizon = cohort.horizon if isinstance(cohort, VisitCohort) else None
    roles: dict[str, object] = {
        "strata": cohort.strata,
        "id": cohort.id_column,
        "treatment": cohort.treatment,
        "horizon": horizon,
        "clustered": cohort.clustered,
    }
    roles |= {"blocks": cohort.blocks, "folds": list(prepared.fold_roles)}
    remarks = {"findings": [each.stored() for each in prepared.remarks.findings], "left_out": prepared.remarks.left_out}
    write_json(folder / "prepared.json", settings | roles | remarks | {"schema": prepared.schema.model_dump()})


def _read(folder: Path) -> Prepared:
    record, patients = read_json(folder / "prepared.json"), pd.read_parquet(folder / "patients.parquet")
    cohort = Cohort(
        pd.Index(patients["id"]).rename(None),
        pd.read_parquet(folder / "covariates.parquet", pre_buffer=False).reindex(patients.index),
        _read_outcome(folder, patients),
        strata=record["strata"],
        id_column=record["id"],
        treatment=record["treatment"],
        reported=pd.read_parquet(folder / "reported.parquet") if (folder / "reported.parquet").exists() else None,
        blocks=record["blocks"],
        clustered=record.get("clustered", False),
    )
    pa.default_memory_pool().release_unused()  # which Arrow would keep for itself
    if "slides" in patients:
        cohort = SlideCohort(**vars(cohort), slides=patients["slides"].map(tuple).to_numpy())
    elif "visit" in patients:
        cohort = VisitCohort(**vars(cohort), visit=patients["visit"].to_numpy(copy=True), horizon=record["horizon"])
    folds = {name: patients[f"fold {name}"].to_numpy(copy=True) for name in record["folds"]}
    remarks = Remarks([Finding.from_stored(each) for each in record["findings"]], record["left_out"])
    return Prepared(cohort, patients["role"].to_numpy(copy=True), folds, remarks, Schema(**record["schema"]))


def _read_outcome(folder: Path, patients: pd.DataFrame) -> Outcome | Targets:
    if not (folder / "targets.parquet").exists():
        return Outcome.from_frame(patients)
    is_followed = "time" in patients and patients["time"].notna().any()
    return Targets(pd.read_parquet(folder / "targets.parquet"), Outcome.from_frame(patients) if is_followed else None)
