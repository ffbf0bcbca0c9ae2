"""`survcli predict` applies a run's model to new patients."""

import csv
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.config.load import NOT_FOR_PREDICTION, for_another_file
from survcli.config.overrides import as_list
from survcli.console import warn
from survcli.data.inputs import Inputs
from survcli.data.table.spreadsheet import write_csv
from survcli.errors import InputError, counted, listing
from survcli.evaluation.predictors.base import predict_patients
from survcli.evaluation.predictors.contributions import PREFIX, REFERENCE
from survcli.evaluation.section import Section
from survcli.files import replacing
from survcli.store.contents import FinishedRun
from survcli.store.folder import check_free

OPTIONAL = ("entry", "survived", "median_survival", "median_remaining", "restricted_mean_")
NEIGHBOUR = re.compile(r"(neighbour|distance)_\d+")
OWN_HEADER = re.compile(rb"id,((entry,|survived,|visit,)?risk,.*median_|visit,cluster,risk,\"?p_|predicted,.*\bfar\b)")


def predict(
    run: Path,
    file: Path,
    typed: dict[str, str],
    times: str | None,
    out: Path | None,
    neighbours: int,
    heatmaps: Path | None,
    contributions: bool | None = None,
    survived: str | None = None,
    intervals: bool | None = None,
) -> None:
    finished = FinishedRun.open(run)
    predictor, layout = finished.model()
    if survived:
        predictor = predictor.from_now()
    if times is not None:
        predictor = predictor.at_times(_times(times), "--times")
    if out is not None and out.exists() and not _is_earlier_output(out):
        raise InputError(f"{out} already exists, and is not a table that predict wrote.\nGive --out a new file.")
    if heatmaps is not None:
        check_free(heatmaps, "--heatmaps")
    remarks = Remarks()
    with redirect_stdout(sys.stderr):  # progress must not get into the table
        reader = for_another_file(layout, typed, NOT_FOR_PREDICTION).replace(survived_=survived)
        patients = reader.new_patients(file, predictor.model.inputs, remarks)
        maps = predictor.heatmaps(patients) if heatmaps else None
        table, said = predict_patients(predictor, patients, neighbours, contributions, intervals)
    said = Section.from_remarks(remarks) + said
    for note in (*finished.warnings(), *said.alerts, *said.notes, *said.methods):
        warn(note)
    if heatmaps and maps:
        from survcli.report.heatmaps import write_heatmaps

        write_heatmaps(heatmaps, maps)
        warn(f"The heatmaps are in {heatmaps / 'index.html'}")
    if out is None:
        write_csv(table, sys.stdout)
        return
    if out.exists():
        _check_nothing_added(out, table.columns, predictor.model.inputs)
    with replacing(out) as partial:
        write_csv(table, partial)
    warn(f"Predictions for {counted(len(table), 'row')} are in {out}")


def _times(text: str) -> np.ndarray:
    try:
        times = np.unique(np.array(as_list(text), float))
    except ValueError:
        times = np.empty(0)
    if not len(times) or not (times >= 0).all():
        raise InputError(f"--times {text} is not a list of times.\nWrite them as in --times 365,730.")
    return times


def _check_nothing_added(out: Path, columns: pd.Index, inputs: Inputs) -> None:
    """Refuse to replace earlier predictions that have since gained a column, with or without a heading."""
    with out.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv.reader(file)
        header = next(rows)
        has_longer_rows = any(len(row) > len(header) for row in rows)
    kinds = {*OPTIONAL, REFERENCE, *(PREFIX + name for name in inputs.columns), *map(_without_numbers, columns)}
    added = [name for name in header if _without_numbers(name) not in kinds and not NEIGHBOUR.fullmatch(name)]
    if added or len(set(header)) < len(header) or has_longer_rows:
        named = f": {listing(filter(None, added))}" if any(added) else ""
        raise InputError(f"{out} has columns that this command would not write{named}.\nGive --out a new file.")


def _without_numbers(column: str) -> str:
    """Return the same for S_365 and S_730, since earlier predictions may have been for other times."""
    return re.sub(r"^(?:lower_|upper_)?([SF]_|restricted_mean_)[\d.]+", r"\1", column)


def _is_earlier_output(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(100_000)
    return bool(OWN_HEADER.match(header))
