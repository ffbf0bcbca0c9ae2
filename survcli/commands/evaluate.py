"""`survcli evaluate`: one run, a run on another cohort, another tool's predictions, or a comparison."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.commands.finish import finish, working_on
from survcli.config.compose import compose_values
from survcli.config.frames import Frames
from survcli.config.grammar import without_functions
from survcli.config.interpolation import escaped, resolved
from survcli.config.load import Tracking, build, check_keys, for_another_file, keys_of
from survcli.data.roles import ROLES
from survcli.data.table.predictions_file import read_predictions
from survcli.data.table.read.files import existing_file
from survcli.data.table.reader import Reader
from survcli.data.table.reported import Reported
from survcli.errors import InputError, listing
from survcli.evaluation.cohort_table import describe
from survcli.evaluation.compare import ModelPredictions, compare
from survcli.evaluation.evaluate import predict_external, split_up, validate
from survcli.evaluation.fold_scores import by_fold
from survcli.evaluation.narrative.comparison import left_out_of_sweep
from survcli.evaluation.narrative.survival import NO_TRAINING_ROWS
from survcli.evaluation.predictor import Predictor, unseen_values
from survcli.evaluation.recalibration import KINDS, check_new_patients, recalibrate
from survcli.evaluation.results import Results
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.scores import evaluate_predictions, risk_groups_of
from survcli.evaluation.two_cohorts import RECALIBRATION, side_by_side
from survcli.findings import Circumstance, Finding, Severity, note
from survcli.report.settings import Report
from survcli.settings import Settings
from survcli.store.contents import FinishedRun, check_whole
from survcli.store.folder import Run
from survcli.store.listing import mark_killed
from survcli.store.status import Status
from survcli.store.sweep import Sweep
from survcli.tags import stored_name

SECTIONS: dict[str, type[Settings]] = {"evaluation": Evaluation, "report": Report, "tracking": Tracking}
PREDICTIONS_LAYOUT = Reader(time="time", event="event")


def evaluate(
    sources: list[Path],
    keys: dict[str, str],
    data: Path | None,
    out: Path | None,
    frames: Frames | None = None,
    recalibration: str | None = None,
) -> Path:
    """Return the folder of the evaluation. If `data` is one of the `frames`, it is a path inside that folder."""
    sources, about_sweeps = _without_sweeps(sources)
    if not sources:
        raise InputError("there is nothing to evaluate.\nGive a run folder or a predictions file.")
    _check_recalibration(recalibration, sources, data)
    typed = {key: value for key, value in keys.items() if key.startswith("data.")}  # each model checks its own
    valid = [f"{name}.{key}" for name, cls in SECTIONS.items() for key in keys_of(cls)]
    check_keys([key for key in keys if key not in typed], valid, {})
    if "evaluation.times" in keys and data is None:
        raise InputError(
            "stored predictions are scored at their own times.\n"
            "Train with evaluation.times, or give the patients' table with --data."
        )
    if "evaluation.by" in keys and (data is None or len(sources) > 1):
        raise InputError(
            "evaluation.by describes the patients' table, and stored predictions hold no covariates.\n"
            "Train with evaluation.by, or give one run and its table with --data."
        )
    if "evaluation.landmarks" in keys:
        raise InputError(
            "a run is scored at its own landmarks, at which its Cox models were fitted.\n"
            "Train with evaluation.landmarks."
        )
    if data is None and all(map(Path.is_dir, sources)) and typed:
        raise InputError(f"{min(typed)} says how to read a table, and none is given.\nAdd --data, or train again.")
    values = compose_values("train", {}, None)
    if sources[0].is_dir():
        values |= {name: own for name, own in FinishedRun.open(sources[0]).config().items() if name in SECTIONS}
        values["tracking"]["upload_patient_rows"] = False  # consent covers one command
        if len(sources) > 1:  # each run keeps its own horizons, whichever is named first
            values["evaluation"] |= {"times": [], "subgroups": [], "comparator": None, "site": None}
    keys = resolved(escaped(values), without_functions(keys))[1]
    settings = build(Evaluation, "evaluation.", values["evaluation"], keys)
    # A column that the run was trained with may be lacking here, but one that is asked for now must not be.
    asked = Reported(
        settings.subgroups if "evaluation.subgroups" in keys else (),
        settings.comparator if "evaluation.comparator" in keys else None,
        settings.site if "evaluation.site" in keys else None,
    )
    if asked.columns and len(sources) > 1:
        raise InputError("a comparison of runs has no subgroups and no comparator.\nEvaluate each run on its own.")
    tracking = build(Tracking, "tracking.", values["tracking"], keys)
    config: dict[str, Any] = {
        "runs": [str(source) for source in sources],
        "data": {"path": data and str(data)} | {key.removeprefix("data."): value for key, value in typed.items()},
        "evaluation": settings.model_dump(mode="json"),
        "report": _report(values["report"], keys, sources[0]).model_dump(mode="json"),
        "tracking": tracking.model_dump(),
    }
    if recalibration:
        config["recalibrate"] = recalibration
    run = Run.claim("evaluate", out, config, frames=frames)
    if data and frames:
        data = run.folder / data
    with working_on(run):
        sections: tuple[Section, ...] = ()  # about each model of a comparison
        with run.stage("evaluate"):
            if len(sources) > 1:
                models, sections = zip(*(_model_predictions(s, typed, data, settings) for s in sources), strict=True)
                results = Results() + compare(list(models), settings)
            elif data is not None and recalibration:
                results = _recalibrated(FinishedRun.open(sources[0]), typed, data, recalibration, settings)
            elif data is not None:
                results = external_validation(FinishedRun.open(sources[0]), typed, data, settings)
            elif sources[0].is_dir():
                results = _again(FinishedRun.open(sources[0]), settings)
            else:
                results = _foreign(sources[0], typed, settings)
        _check_reported(asked, results.predictions, data)
        results = results.followed_by(about_sweeps, *sections)
        done = "Recalibration" if recalibration else "Evaluation"
        title = f"{done} of {sources[0].resolve().name}" if len(sources) == 1 else "Comparison of runs"
        finish(run, title + (f" on {data.name}" if data else ""), results)
    return run.folder


def _check_recalibration(kind: str | None, sources: list[Path], data: Path | None) -> None:
    if kind is None:
        return
    if kind not in KINDS:
        raise InputError(f"--recalibrate {kind} is not valid.\nGive baseline, or slope for the baseline and the slope.")
    if data is None or len(sources) > 1:
        raise InputError("--recalibrate updates one run for another cohort.\nGive one run, and the cohort with --data.")


def _check_reported(asked: Reported, predictions: pd.DataFrame | None, data: Path | None) -> None:
    """Refuse subgroups or a comparator that the report could not show."""
    for column, (key, name) in asked.columns.items():
        if predictions is None or not _is_survival(predictions):
            raise InputError(f"{key} is for survival models of a table or of slides.\nLeave it out.")
        if column in predictions:
            continue
        if data:
            raise InputError(f'{data.name} has no column "{name}" ({key}).\nName one of its columns.')
        raise InputError(f'a run keeps no covariates, so it has no column "{name}".\nTrain it with {key}.')


def _report(values: dict[str, Any], keys: dict[str, str], source: Path) -> Report:
    """Return the report's settings. Labels that are given now must be of columns that the run's model knows."""
    report = build(Report, "report.", values, keys)
    if keys.keys() & {"report.labels", "report.units"} and (source / "model").is_dir():
        schema = FinishedRun.open(source).model()[1].schema_
        if schema and schema.columns:
            report.check_columns(schema.columns)
    return report


def _without_sweeps(sources: list[Path]) -> tuple[list[Path], Section]:
    """Replace each sweep by its finished runs, and drop the sweep's own files, which SWEEP/* names too."""
    found, notes = [], []
    for source in sources:
        if sweep := Sweep.at(source):
            mark_killed(runs := sweep.runs())
            if waiting := [run.folder for run in runs if not run.status.has_ended]:
                raise InputError(
                    f"the sweep is still working on {listing(waiting)}.\nWait, or name the runs to compare."
                )
            if lost := [f"{run.folder} ({run.status})" for run in runs if run.status is not Status.FINISHED]:
                notes.append(note(left_out_of_sweep(lost)))
            found += [run.folder for run in runs if run.status is Status.FINISHED]
        elif not (source.stem == "sweep" and source.is_file() and Sweep.at(source.parent)):
            found.append(source)
    return found, Section(notes)


def external_validation(run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation) -> Results:
    """Validate the run's model on another table, which is read with the `typed` keys of `data`."""
    predictor, layout, cohort, reading = _new_cohort(run, typed, data, settings)
    settings = settings.replace(time_unit_=layout.time_unit)
    results = replace(validate(predictor, run.training_patients(), cohort, settings), layout=layout)
    table = side_by_side(run.tables().get("cohort"), results.tables["cohort"])
    reading += _seen_in_recalibration(run, results.predictions)
    return results + reading + Section(_kept_leaks(run), tables={"cohort": table})


def _recalibrated(run: FinishedRun, typed: dict[str, str], data: Path, kind: str, settings: Evaluation) -> Results:
    predictor, layout, cohort, reading = _new_cohort(run, typed, data, settings)
    settings = settings.replace(time_unit_=layout.time_unit)
    results = replace(recalibrate(predictor, run.training_patients(), cohort, kind, settings), layout=layout)
    table = side_by_side(run.tables().get("cohort"), describe(cohort, {RECALIBRATION: np.arange(len(cohort))}))
    # The doubts about the original's data stay with the model.
    doubts = Section([each for each in _findings(run) if each.severity is Severity.ALERT], tables={"cohort": table})
    return results.preceded_by(Section(methods=run.record["methods"])) + reading + doubts


def _seen_in_recalibration(run: FinishedRun, scored: pd.DataFrame | None) -> Section:
    if scored is None or "recalibration" not in run.metrics():
        return Section()
    return check_new_patients(run.predictions(), scored)


def _findings(run: FinishedRun) -> list[Finding]:
    return [Finding.from_stored(each) for each in run.record["findings"]]


def _kept_leaks(run: FinishedRun) -> list[Finding]:
    """Return the run's alerts about columns that leak the outcome and were kept, which follow the model everywhere."""
    return [each for each in _findings(run) if each.code is Circumstance.KEPT_LEAK]


def _new_cohort(
    run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation
) -> tuple[Predictor, Reader, Cohort, Section]:
    predictor, layout = run.model()
    if settings.times:
        predictor = predictor.at_times(np.array(settings.times), "evaluation.times")
    layout, remarks = for_another_file(layout, typed), Remarks()
    cohort = settings.reported.read_by(layout).new_cohort(data, predictor.model.inputs, remarks)
    cohort = settings.reported.taken_from(cohort)
    return predictor, layout, cohort, Section.from_remarks(remarks)


def _again(run: FinishedRun, settings: Evaluation) -> Results:
    """Score the stored predictions. What needed the covariates is carried over from the run."""
    predictions, stored = run.predictions(), run.metrics()
    if (run.folder / "model").exists() or not _is_survival(predictions):
        predictor, layout = run.model()
        scored = predictor.score(split_up(predictions), settings.replace(time_unit_=layout.time_unit))
        scored += by_fold(predictions, settings, predictor.comparison_metrics())
    else:
        horizon = next(stored[role].get("ems_restricted_to") for role in ROLES if stored[role])
        layout, scored = None, evaluate_predictions(split_up(predictions), settings, "the run's model", horizon)
        scored += by_fold(predictions, settings)
    scored = replace(scored, metrics={name: scores for name, scores in scored.metrics.items() if scores})
    before = Section(methods=run.record["methods"], metrics=stored, tables=run.tables(), figures=run.tables("figures"))
    said = Section(_findings(run))
    return Results(predictions=predictions, layout=layout, of_scores=(*scored.findings,)) + before + scored + said


def _foreign(file: Path, typed: dict[str, str], settings: Evaluation) -> Results:
    predictions, reading = _read(file, typed, settings)
    training = predictions[predictions["split"] == "train"]
    if training.empty:
        reading += Section([note(NO_TRAINING_ROWS)])
    predictions["risk_group"] = risk_groups_of(predictions, predictions if training.empty else training, settings)
    layout = for_another_file(PREDICTIONS_LAYOUT, typed)
    results, settings = Results(predictions=predictions, layout=layout), settings.replace(time_unit_=layout.time_unit)
    results += evaluate_predictions(split_up(predictions), settings, file.name)
    return results + by_fold(predictions, settings) + reading


def _model_predictions(
    source: Path, typed: dict[str, str], data: Path | None, settings: Evaluation
) -> tuple[ModelPredictions, Section]:
    """Return one model's predictions for a comparison, and what a reader must know about them."""
    if not source.is_dir() and data is None:
        predictions, section = _read(source, typed, settings)
        return ModelPredictions(str(source), predictions), section
    run = FinishedRun.open(source)
    section = Section([each._replace(text=f"In {source}: {each.text}") for each in _kept_leaks(run)])
    if data is None:
        predictions = run.predictions()
        metrics = None if _is_survival(predictions) else run.model()[0].comparison_metrics()
    else:
        predictor, _, cohort, reading = _new_cohort(run, typed, data, settings)
        predictions, overlap = predict_external(predictor, run.training_patients(), cohort)
        section += reading + unseen_values(predictor.model, cohort) + Section([note(overlap)])
        section += _seen_in_recalibration(run, predictions)
        metrics = predictor.comparison_metrics()
    loss = run.record.get("loss")
    loss = loss and json.dumps(loss | {"_target_": stored_name(loss["_target_"])})
    return ModelPredictions(str(source), predictions, loss, metrics), section


def _is_survival(predictions: pd.DataFrame) -> bool:
    """Tell survival predictions from the others, which can be scored only with their model's classes."""
    return "risk_group" in predictions


def _read(file: Path, typed: dict[str, str], settings: Evaluation) -> tuple[pd.DataFrame, Section]:
    if file.name == "predictions.csv" and (file.parent / "metrics.json").is_file():
        check_whole(file)
    layout, remarks = for_another_file(PREDICTIONS_LAYOUT, typed), Remarks()
    predictions = read_predictions(existing_file(file), layout, typed, remarks, settings.reported)
    return predictions, Section.from_remarks(remarks)
