"""`survcli predict`."""

import sys
from pathlib import Path

import numpy as np

from survcli.cohort import Remarks
from survcli.console import warn
from survcli.data.table.spreadsheet import write_csv
from survcli.errors import InputError, counted
from survcli.runs.config import for_another_file
from survcli.runs.contents import FinishedRun
from survcli.runs.overrides import as_list


def predict(run: Path, file: Path, typed: dict[str, str], times: str | None, out: Path | None) -> None:
    predictor, layout = FinishedRun.open(run).model()
    if times is not None:
        predictor = predictor.at_times(_times(times), "--times")
    if out is not None and out.exists() and not _is_earlier_output(out):
        raise InputError(f"{out} already exists, and is not a table that predict wrote.\nGive --out a new file.")
    remarks = Remarks()
    patients = for_another_file(layout, typed).new_patients(file, predictor.model.inputs, remarks)
    predictor.model.inputs.note_unseen(patients.covariates, remarks)
    table = predictor.predict(patients, remarks)
    for note in remarks.notes:
        warn(note)
    if out is None:
        write_csv(table, sys.stdout)
        return
    out.parent.mkdir(parents=True, exist_ok=True)
    write_csv(table, out)
    warn(f"Predictions for {counted(len(table), 'row')} are in {out}")


def _times(text: str) -> np.ndarray:
    try:
        times = np.unique(np.array(as_list(text), float))
    except ValueError:
        times = np.empty(0)
    if not len(times) or not (times >= 0).all():
        raise InputError(f"--times {text} is not a list of times.\nWrite them as in --times 365,730.")
    return times


def _is_earlier_output(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(100_000)
    return header.startswith(b"id,risk,") and b",risk_group,median_survival" in header
