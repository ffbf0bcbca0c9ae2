"""`survcli evaluate`: one run, a run on another cohort, another tool's predictions, or a comparison."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.cohort import Remarks
from survcli.commands.finish import finish
from survcli.data.splits import ROLES
from survcli.data.table.files import existing_file
from survcli.data.table.layout import Layout
from survcli.data.table.predictions import read_predictions
from survcli.errors import InputError
from survcli.protocol.compare import Contender, compare
from survcli.protocol.evaluate import evaluate_predictions, split_up
from survcli.protocol.external import validate
from survcli.protocol.groups import risk_group
from survcli.protocol.results import Results
from survcli.protocol.settings import Evaluation, check_times
from survcli.runs.compose import compose_values
from survcli.runs.config import Tracking, build, check_keys, keys_of
from survcli.runs.contents import FinishedRun
from survcli.runs.folder import start_run
from survcli.settings import Settings

SECTIONS: dict[str, type[Settings]] = {"data": Layout, "evaluation": Evaluation, "tracking": Tracking}
PREDICTIONS_LAYOUT = Layout(time="time", event="event")


def evaluate(sources: list[Path], typed: dict[str, str], data: Path | None, out: Path | None) -> None:
    if not sources:
        raise InputError("there is nothing to evaluate.\nGive a run folder or a predictions file.")
    check_keys(list(typed), [f"{name}.{key}" for name, cls in SECTIONS.items() for key in keys_of(cls)], {})
    if "evaluation.times" in typed and data is None:
        raise InputError(
            "stored predictions are scored at their own times.\n"
            "Train with evaluation.times, or give the patients' table with --data."
        )
    if data is None and all(map(Path.is_dir, sources)) and (idle := [key for key in typed if key.startswith("data.")]):
        raise InputError(f"{idle[0]} says how to read a table, and none is given.\nAdd --data, or train again.")
    values = compose_values("train", {}, None)
    if sources[0].is_dir():
        values |= {name: FinishedRun.open(sources[0]).config()[name] for name in ("evaluation", "tracking")}
        values["tracking"]["upload_patient_rows"] = False  # consent covers one command
    settings = build(Evaluation, "evaluation.", values["evaluation"], typed)
    tracking = build(Tracking, "tracking.", values["tracking"], typed)
    config = {
        "runs": [str(source) for source in sources],
        "data": {"path": data and str(data)} | {k[5:]: v for k, v in typed.items() if k.startswith("data.")},
        "evaluation": settings.model_dump(mode="json"),
        "tracking": tracking.model_dump(),
    }
    with start_run("evaluate", out, config) as run:
        with run.stage("evaluate"):
            if len(sources) > 1:
                remarks = Remarks()
                results = compare([_contender(s, typed, data, settings, remarks) for s in sources], settings)
                results.remarks.include([remarks])
            elif data is not None:
                results = _external(FinishedRun.open(sources[0]), typed, data, settings)
            elif sources[0].is_dir():
                results = _again(FinishedRun.open(sources[0]), settings)
            else:
                results = _foreign(sources[0], typed, settings)
        title = f"Evaluation of {sources[0].resolve().name}" if len(sources) == 1 else "Comparison of runs"
        finish(run, title + (f" on {data.name}" if data else ""), results, tracking)


def _external(run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation) -> Results:
    predictor, layout = run.model()
    if settings.times:
        check_times(np.array(settings.times), predictor.follow_up, "evaluation.times")
        predictor = replace(predictor, times=np.unique(settings.times))
    layout = build(Layout, "data.", layout.for_another_file().model_dump(), typed)
    results = validate(predictor, run.training_patients(), layout, str(data), settings)
    results.layout = layout
    return results


def _again(run: FinishedRun, settings: Evaluation) -> Results:
    """Score the stored predictions. What needed the covariates is carried over from the run."""
    predictions, stored = run.predictions(), run.metrics()
    horizon = next(stored[role]["ems_restricted_to"] for role in ROLES if stored[role])
    results = evaluate_predictions(split_up(predictions), settings, "the run's model", horizon)
    results.predictions, results.metrics = (
        predictions,
        stored | {k: v for k, v in results.metrics.items() if v},
    )
    results.tables = run.tables() | results.tables
    results.figures = run.tables("figures") | results.figures
    results.remarks.include([Remarks(run.record["notes"])])
    results.methods = run.record["methods"]
    results.layout = run.model()[1] if (run.folder / "model").exists() else None
    return results


def _foreign(file: Path, typed: dict[str, str], settings: Evaluation) -> Results:
    remarks = Remarks()
    predictions = _read(file, typed, remarks)
    training = predictions["split"] == "train"
    if not training.any():
        remarks.note("The file has no training rows, so the risk groups are cut on the scored patients' risks.")
    cuts = settings.risk_cuts((predictions[training] if training.any() else predictions)["risk"].to_numpy())
    predictions["risk_group"] = risk_group(predictions["risk"].to_numpy(), cuts)
    results = evaluate_predictions(split_up(predictions), settings, file.name)
    results.predictions = predictions
    results.remarks.include([remarks])
    results.layout = build(Layout, "data.", PREDICTIONS_LAYOUT.model_dump(), typed)
    return results


def _contender(
    source: Path, typed: dict[str, str], data: Path | None, settings: Evaluation, remarks: Remarks
) -> Contender:
    if not source.is_dir() and data is None:
        return Contender(str(source), _read(source, typed, remarks))
    run = FinishedRun.open(source)
    loss = run.record.get("loss") and json.dumps(run.record["loss"])
    if data is None:
        return Contender(str(source), run.predictions(), loss)
    results = _external(run, typed, data, settings.replace(importance=False, resamples=20))
    remarks.include([results.remarks])
    return Contender(str(source), results.predictions, loss)


def _read(file: Path, typed: dict[str, str], remarks: Remarks) -> pd.DataFrame:
    layout = build(Layout, "data.", PREDICTIONS_LAYOUT.model_dump(), typed)
    return read_predictions(existing_file(file), layout, remarks)
