"""`survcli evaluate`: one run, a run on another cohort, another tool's predictions, or a comparison."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.commands.finish import finish, working_on
from survcli.config.compose import compose_values
from survcli.config.frames import Frames
from survcli.config.load import Tracking, build, check_keys, for_another_file, keys_of
from survcli.data.splits import ROLES
from survcli.data.table.audit.verdicts import KEPT_AS_ASKED
from survcli.data.table.predictions import read_predictions
from survcli.data.table.read.files import existing_file
from survcli.data.table.reader import Reader
from survcli.errors import InputError, listing
from survcli.evaluation.compare import Contender, compare
from survcli.evaluation.evaluate import predict_external, split_up, validate
from survcli.evaluation.predictor import Predictor
from survcli.evaluation.results import Results
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.risk_groups import RiskCuts
from survcli.evaluation.survival.scores import evaluate_predictions
from survcli.settings import Settings
from survcli.store.contents import FinishedRun, check_whole
from survcli.store.folder import ENDED, Run
from survcli.store.listing import settle
from survcli.store.sweep import Sweep
from survcli.tags import stored_name

SECTIONS: dict[str, type[Settings]] = {"evaluation": Evaluation, "tracking": Tracking}
PREDICTIONS_LAYOUT = Reader(time="time", event="event")


def evaluate(
    sources: list[Path], keys: dict[str, str], data: Path | None, out: Path | None, frames: Frames | None = None
) -> Path:
    """Return the folder of the evaluation. If `data` is one of the `frames`, it is a path inside that folder."""
    remarks = Remarks()
    sources = _without_sweeps(sources, remarks)
    if not sources:
        raise InputError("there is nothing to evaluate.\nGive a run folder or a predictions file.")
    typed = {key: value for key, value in keys.items() if key.startswith("data.")}  # each model checks its own
    valid = [f"{name}.{key}" for name, cls in SECTIONS.items() for key in keys_of(cls)]
    check_keys([key for key in keys if key not in typed], valid, {})
    if "evaluation.times" in keys and data is None:
        raise InputError(
            "stored predictions are scored at their own times.\n"
            "Train with evaluation.times, or give the patients' table with --data."
        )
    if data is None and all(map(Path.is_dir, sources)) and typed:
        raise InputError(f"{min(typed)} says how to read a table, and none is given.\nAdd --data, or train again.")
    values = compose_values("train", {}, None)
    if sources[0].is_dir():
        values |= {name: FinishedRun.open(sources[0]).config()[name] for name in ("evaluation", "tracking")}
        values["tracking"]["upload_patient_rows"] = False  # consent covers one command
    settings = build(Evaluation, "evaluation.", values["evaluation"], keys)
    tracking = build(Tracking, "tracking.", values["tracking"], keys)
    config = {
        "runs": [str(source) for source in sources],
        "data": {"path": data and str(data)} | {key.removeprefix("data."): value for key, value in typed.items()},
        "evaluation": settings.model_dump(mode="json"),
        "tracking": tracking.model_dump(),
    }
    run = Run.claim("evaluate", out, config, frames=frames)
    if data and frames:
        data = run.folder / data
    with working_on(run):
        with run.stage("evaluate"):
            if len(sources) > 1:
                results = compare([_contender(s, typed, data, settings, remarks) for s in sources], settings)
            elif data is not None:
                results = _external(FinishedRun.open(sources[0]), typed, data, settings)
            elif sources[0].is_dir():
                results = _again(FinishedRun.open(sources[0]), settings)
            else:
                results = _foreign(sources[0], typed, settings)
        results.remarks.include([remarks])
        title = f"Evaluation of {sources[0].resolve().name}" if len(sources) == 1 else "Comparison of runs"
        finish(run, title + (f" on {data.name}" if data else ""), results)
    return run.folder


def _without_sweeps(sources: list[Path], remarks: Remarks) -> list[Path]:
    """A sweep stands for its finished runs, and its own files, which SWEEP/* names too, for nothing."""
    found = []
    for source in sources:
        if sweep := Sweep.at(source):
            settle(runs := sweep.runs())
            if waiting := [run.folder for run in runs if run.status not in ENDED]:
                raise InputError(
                    f"the sweep is still working on {listing(waiting)}.\nWait, or name the runs to compare."
                )
            if lost := [f"{run.folder} ({run.status})" for run in runs if run.status != "finished"]:
                remarks.note(f"Left out {listing(lost)} of the sweep.")
            found += [run.folder for run in runs if run.status == "finished"]
        elif not (source.stem == "sweep" and source.is_file() and Sweep.at(source.parent)):
            found.append(source)
    return found


def _external(run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation) -> Results:
    remarks = Remarks()
    predictor, layout, cohort = _new_cohort(run, typed, data, settings, remarks)
    results = validate(predictor, run.training_patients(), cohort, settings)
    remarks.alerts += [alert for alert in run.record.get("alerts", []) if alert.startswith(KEPT_AS_ASKED)]
    results.remarks.include([remarks])
    results.layout = layout
    return results


def _new_cohort(
    run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation, remarks: Remarks
) -> tuple[Predictor, Reader, Cohort]:
    predictor, layout = run.model()
    if settings.times:
        predictor = predictor.at_times(np.array(settings.times), "evaluation.times")
    layout = for_another_file(layout, typed)
    return predictor, layout, layout.new_cohort(data, predictor.model.inputs, remarks)


def _again(run: FinishedRun, settings: Evaluation) -> Results:
    """Score the stored predictions. What needed the covariates is carried over from the run."""
    predictions, stored = run.predictions(), run.metrics()
    if (run.folder / "model").exists() or not _is_survival(predictions):
        predictor, layout = run.model()
        results = predictor.score(split_up(predictions), settings)
        results.layout = layout
    else:
        horizon = next(stored[role].get("ems_restricted_to") for role in ROLES if stored[role])
        results = evaluate_predictions(split_up(predictions), settings, "the run's model", horizon)
    results.predictions = predictions
    results.metrics = stored | {role: scores for role, scores in results.metrics.items() if scores}
    results.tables = run.tables() | results.tables
    results.figures = run.tables("figures") | results.figures
    results.remarks.include([Remarks(run.record["notes"], alerts=run.record.get("alerts", []))])
    results.methods = run.record["methods"]
    return results


def _foreign(file: Path, typed: dict[str, str], settings: Evaluation) -> Results:
    remarks = Remarks()
    predictions = _read(file, typed, remarks)
    training = (predictions["split"] == "train").to_numpy()
    if not training.any():
        remarks.note("The file has no training rows, so the risk groups are cut on the scored patients' risks.")
    risk = predictions["risk"].to_numpy()
    cuts = RiskCuts.fit(risk[training] if training.any() else risk, None, settings.risk_groups)
    predictions["risk_group"] = cuts.groups(risk, None)
    results = evaluate_predictions(split_up(predictions), settings, file.name)
    results.predictions = predictions
    results.remarks.include([remarks])
    results.layout = for_another_file(PREDICTIONS_LAYOUT, typed)
    return results


def _contender(
    source: Path, typed: dict[str, str], data: Path | None, settings: Evaluation, remarks: Remarks
) -> Contender:
    if not source.is_dir() and data is None:
        return Contender(str(source), _read(source, typed, remarks))
    run = FinishedRun.open(source)
    for alert in run.record.get("alerts", []):
        if alert.startswith(KEPT_AS_ASKED):
            remarks.alert(f"In {source}: {alert}")
    if data is None:
        predictions = run.predictions()
        measure = None if _is_survival(predictions) else run.model()[0].measure()
    else:
        predictor, _, cohort = _new_cohort(run, typed, data, settings, remarks)
        predictions, overlap = predict_external(predictor, run.training_patients(), cohort, remarks)
        remarks.include([Remarks([overlap] if overlap else [])])
        measure = predictor.measure()
    loss = run.record.get("loss")
    loss = loss and json.dumps(loss | {"_target_": stored_name(loss["_target_"])})
    return Contender(str(source), predictions, loss, measure)


def _is_survival(predictions: pd.DataFrame) -> bool:
    """Other predictions can be scored only with their model, which knows the classes."""
    return "risk_group" in predictions


def _read(file: Path, typed: dict[str, str], remarks: Remarks) -> pd.DataFrame:
    if file.name == "predictions.csv" and (file.parent / "metrics.json").is_file():
        check_whole(file)
    return read_predictions(existing_file(file), for_another_file(PREDICTIONS_LAYOUT, typed), remarks)
