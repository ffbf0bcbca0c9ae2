"""`survcli predict`."""

import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from survcli.cohort import Remarks
from survcli.console import warn
from survcli.data.table.spreadsheet import write_csv
from survcli.errors import InputError, counted
from survcli.files import replacing
from survcli.protocol.predictor import predict_patients
from survcli.runs.config import for_another_file
from survcli.runs.contents import FinishedRun
from survcli.runs.folder import check_free
from survcli.runs.overrides import as_list

OWN_HEADER = re.compile(rb"id,(risk,.*risk_group,median_survival|visit,cluster,risk,\"?p_|predicted,.*\bfar\b)")


def predict(
    run: Path,
    file: Path,
    typed: dict[str, str],
    times: str | None,
    out: Path | None,
    neighbours: int,
    heatmaps: Path | None,
) -> None:
    predictor, layout = FinishedRun.open(run).model()
    if times is not None:
        predictor = predictor.at_times(_times(times), "--times")
    if out is not None and out.exists() and not _is_earlier_output(out):
        raise InputError(f"{out} already exists, and is not a table that predict wrote.\nGive --out a new file.")
    if heatmaps is not None:
        check_free(heatmaps, "--heatmaps")
    remarks = Remarks()
    with redirect_stdout(sys.stderr):  # progress must not get into the table
        patients = for_another_file(layout, typed).new_patients(file, predictor.model.inputs, remarks)
        maps = predictor.heatmaps(patients) if heatmaps else None
        table = predict_patients(predictor, patients, remarks, neighbours)
    for note in remarks.notes:
        warn(note)
    if heatmaps and maps:
        from survcli.report.heatmaps import write_heatmaps

        write_heatmaps(heatmaps, maps)
        warn(f"The heatmaps are in {heatmaps / 'index.html'}")
    if out is None:
        write_csv(table, sys.stdout)
        return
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


def _is_earlier_output(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(100_000)
    return bool(OWN_HEADER.match(header))
