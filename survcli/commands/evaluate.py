"""`survcli evaluate`: one run, a run on another cohort, another tool's predictions, or a comparison.

Each kind obeys some keys of `evaluation`, and refuses any other that asks for something.
"""

import json
from collections.abc import Callable, Collection
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.commands.benchmark.sweeps import compare_sweep
from survcli.commands.finish import finish, working_on
from survcli.config.compose import compose_values
from survcli.config.effects import is_reported
from survcli.config.grammar import escaped, resolved, without_functions
from survcli.config.load import OF_THE_MODEL, Tracking, build, check_keys, for_another_file, keys_of
from survcli.config.stored import Frames
from survcli.data.roles import ROLES
from survcli.data.table.predictions import read_predictions
from survcli.data.table.read.files import existing_file
from survcli.data.table.reader import Reader
from survcli.data.table.reported import SITE, Reported
from survcli.errors import InputError, listing
from survcli.evaluation.predictions.survival import SurvivalPredictions, are_of_survival
from survcli.evaluation.predictors.base import Predictor, unseen_values
from survcli.evaluation.section import SCORES, Results, Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import Circumstance, Finding, Severity, note
from survcli.models.base import Estimator
from survcli.report.settings import Report
from survcli.settings import Settings
from survcli.store.contents import FinishedRun, check_whole
from survcli.store.folder import Status, StoredRun
from survcli.store.formats import read_json
from survcli.store.listing import mark_killed
from survcli.store.sweep import Sweep
from survcli.tags import stored_name
from survcli.validation.comparison import Contender, compare_runs
from survcli.validation.external import RECALIBRATION, beside_development, predict_external, validate
from survcli.validation.recalibration import KINDS, check_new_patients, recalibrate
from survcli.validation.stored import (
    NO_TRAINING_ROWS,
    NOT_CARRIED_OVER,
    evaluate_predictions,
    groups_in,
    regrouped,
    repeats_other_scores,
    risk_cuts_of,
    sample_size_again,
)

SECTIONS: dict[str, type[Settings]] = {"evaluation": Evaluation, "report": Report, "tracking": Tracking}
PREDICTIONS_LAYOUT = Reader(time="time", event="event")
NOT_FOR_A_FILE = OF_THE_MODEL - {"strata"} | {"target"}


class Kind(Enum):
    AGAIN = auto()  # a run's stored predictions
    FILE = auto()  # any tool's predictions
    EXTERNAL = auto()
    RECALIBRATION = auto()
    COMPARISON = auto()
    EXTERNAL_COMPARISON = auto()


OF_SCORES = {"resamples", "seed", "risk_groups", "subgroups", "comparator", "site", "thresholds"}
OBEYS = {
    Kind.AGAIN: OF_SCORES | {"anticipated_r2"},
    Kind.FILE: OF_SCORES,
    Kind.EXTERNAL: OF_SCORES | {"times", "by", "importance", "heatmaps", "stage"},
    Kind.RECALIBRATION: OF_SCORES - {"site"} | {"times"},
    Kind.COMPARISON: {"resamples", "seed"},
    Kind.EXTERNAL_COMPARISON: {"resamples", "seed", "times"},
}


def check_obeyed(
    kind: Kind, names: Collection[str], settings: Evaluation, before: Evaluation, is_reported: Callable[[str], bool]
) -> None:
    """Refuse any of the typed `names` that would be ignored. `before` holds the settings without them."""
    for name in sorted(set(names) - set(settings.switched_off)):
        value, earlier = getattr(settings, name), getattr(before, name)
        if not (value or earlier):
            continue
        if not is_reported(name):
            raise InputError(f"the report of this model has no use for evaluation.{name}.\nLeave it out.")
        is_carried_over = kind is Kind.AGAIN and value == earlier and name != "heatmaps"
        if name not in OBEYS[kind] and not is_carried_over:
            raise InputError(_why_not(kind, name))


def _why_not(kind: Kind, name: str) -> str:
    key = f"evaluation.{name}"
    if kind in (Kind.AGAIN, Kind.FILE, Kind.COMPARISON) and name == "times":
        return f"stored predictions are scored at their own times.\nTrain with {key}, or give the patients with --data."
    if name == "landmarks":
        return f"a run is scored at its own landmarks, at which its Cox models were fitted.\nTrain with {key}."
    if kind in (Kind.COMPARISON, Kind.EXTERNAL_COMPARISON):
        return f"a comparison of runs has no use for {key}.\nLeave it out, or evaluate each run on its own."
    if name not in OBEYS[Kind.EXTERNAL]:
        return f"{key} needs the training patients' covariates, which no run keeps.\nTrain with {key}."
    if kind is Kind.RECALIBRATION:
        return f"a recalibration has no use for {key}.\nLeave out one of the two."
    return (
        f"{key} needs the patients' table, and stored predictions hold no covariates.\n"
        f"Train with {key}, or give one run and its table with --data."
    )


def evaluate(
    sources: list[Path],
    keys: dict[str, str],
    data: Path | None,
    out: Path | None,
    frames: Frames | None = None,
    recalibration: str | None = None,
) -> Path:
    """Return the folder of the evaluation. If `data` is one of the `frames`, it is a path inside that folder."""
    sweep = Sweep.at(sources[0]) if len(sources) == 1 and data is None else None
    sources, about_sweeps = _without_sweeps(sources)
    if not sources:
        raise InputError("there is nothing to evaluate.\nGive a run folder or a predictions file.")
    _check_recalibration(recalibration, sources, data)
    typed = {key: value for key, value in keys.items() if key.startswith("data.")}  # each model checks its own
    valid = [f"{name}.{key}" for name, cls in SECTIONS.items() for key in keys_of(cls)]
    check_keys([key for key in keys if key not in typed], valid, {})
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
    names = [key.removeprefix("evaluation.") for key in keys if key.startswith("evaluation.")]
    kind, before = _kind_of(sources, data, recalibration), build(Evaluation, "evaluation.", values["evaluation"], {})
    check_obeyed(kind, names, settings, before, _reads(sources))
    changed = [name for name in names if getattr(settings, name) != getattr(before, name)]
    # A column that the run was trained with may be lacking here, but one that is asked for now must not be.
    asked = Reported(
        settings.subgroups if "evaluation.subgroups" in keys else (),
        settings.comparator if "evaluation.comparator" in keys else None,
        settings.site if "evaluation.site" in keys else None,
    )
    tracking = build(Tracking, "tracking.", values["tracking"], keys)
    config: dict[str, Any] = {
        "runs": [str(source) for source in sources],
        "data": {"path": data and str(data)} | {key.removeprefix("data."): value for key, value in typed.items()},
        "evaluation": settings.model_dump(mode="json"),
        "report": _report(values["report"], keys, sources, settings).model_dump(mode="json"),
        "tracking": tracking.model_dump(),
    }
    if recalibration:
        config["recalibrate"] = recalibration
    run = StoredRun.claim("evaluate", out, config, frames=frames)
    if data and frames:
        data = run.folder / data
    with working_on(run):
        sections: tuple[Section, ...] = ()  # about each model of a comparison
        with run.stage("evaluate"):
            by_method, is_paired = (sweep and compare_sweep(sweep)) or (Section(), True)
            if not is_paired:
                results = Results() + by_method + Section([each for run in sources for each in _leaks_in(run)])
                about_sweeps = Section()
            elif len(sources) > 1:
                about_sweeps += replace(by_method, findings=())
                models, sections = zip(*(_model_predictions(s, typed, data, settings) for s in sources), strict=True)
                layout = _without_model(sources)
                results = Results(layout=layout) + compare_runs(
                    list(models), settings.replace(time_unit_=layout.time_unit)
                )
            elif data is not None and recalibration:
                results = _recalibrated(FinishedRun.open(sources[0]), typed, data, recalibration, settings)
            elif data is not None:
                results = external_validation(FinishedRun.open(sources[0]), typed, data, settings, changed)
            elif sources[0].is_dir():
                results = _again(FinishedRun.open(sources[0]), settings, changed)
            else:
                results = _foreign(sources[0], typed, settings)
        _check_reported(asked, results.predictions, data)
        results = results.followed_by(about_sweeps, *sections)
        done = "Recalibration" if recalibration else "Evaluation"
        title = f"{done} of {sources[0].resolve().name}" if len(sources) == 1 else "Comparison of runs"
        finish(run, title + (f" on {data.name}" if data else ""), results)
    return run.folder


def _without_model(sources: list[Path]) -> Reader:
    """Return the layout of a report that has no model to take it from, with the unit of time if its runs share one."""
    units = {FinishedRun.open(source).record.get("time_unit") for source in sources if source.is_dir()} - {None}
    return PREDICTIONS_LAYOUT.replace(time_unit=units.pop() if len(units) == 1 else None)


def _kind_of(sources: list[Path], data: Path | None, recalibration: str | None) -> Kind:
    if len(sources) > 1:
        return Kind.EXTERNAL_COMPARISON if data else Kind.COMPARISON
    if data:
        return Kind.RECALIBRATION if recalibration else Kind.EXTERNAL
    return Kind.AGAIN if sources[0].is_dir() else Kind.FILE


def _reads(sources: list[Path]) -> Callable[[str], bool]:
    """Return a test of whether the report of the one run's model, if there is one, reads a key of `evaluation`."""
    if len(sources) > 1 or not (sources[0] / "model").is_dir():
        return lambda name: True
    stored = read_json(sources[0] / "model/model.json")["estimator"]
    return lambda name: is_reported(name, Estimator.restore(stored))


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
        if predictions is None or not are_of_survival(predictions):
            raise InputError(f"{key} is for survival models of a table or of slides.\nLeave it out.")
        if column in predictions:
            continue
        if data:
            raise InputError(f'{data.name} has no column "{name}" ({key}).\nName one of its columns.')
        raise InputError(f'a run keeps no covariates, so it has no column "{name}".\nTrain it with {key}.')


def _report(values: dict[str, Any], keys: dict[str, str], sources: list[Path], settings: Evaluation) -> Report:
    """Return the report's settings. Labels that are given now must be of columns that the report can show."""
    report = build(Report, "report.", values, keys)
    typed = [f"report.{name}" for name in ("labels", "units") if f"report.{name}" in keys and getattr(report, name)]
    if not typed:
        return report
    if len(sources) > 1:
        raise InputError(f"a comparison of runs shows no columns, so it has no use for {typed[0]}.\nLeave it out.")
    if (sources[0] / "model").is_dir():
        schema = FinishedRun.open(sources[0]).model()[1].schema_
        if schema and schema.columns:
            report.check_columns(schema.columns)
    elif not sources[0].is_dir():
        if not settings.subgroups:
            raise InputError(f"a file's report names no columns but its subgroups.\nLeave out {typed[0]}.")
        report.check_columns(settings.subgroups)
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
                notes.append(note(f"Left out {listing(lost)} of the sweep."))
            found += [run.folder for run in runs if run.status is Status.FINISHED]
        elif not (source.stem == "sweep" and source.is_file() and Sweep.at(source.parent)):
            found.append(source)
    return found, Section(notes)


def external_validation(
    run: FinishedRun, typed: dict[str, str], data: Path, settings: Evaluation, changed: Collection[str] = ()
) -> Results:
    """Validate the run's model on another table, which is read with the `typed` keys of `data`.

    `changed` names the `settings` that differ from the run's.
    """
    predictor, layout, cohort, reading = _new_cohort(run, typed, data, settings)
    if "risk_groups" in changed:
        predictor, _ = regrouped(predictor, run.predictions(), settings)
    settings = settings.replace(time_unit_=layout.time_unit)
    results = replace(validate(predictor, run.training_patients(), cohort, settings), layout=layout)
    table = beside_development(run.tables().get("cohort"), cohort, "test")
    reading += _seen_in_recalibration(run, results.predictions)
    return results + reading + Section(_kept_leaks(run), tables={"cohort": table})


def _recalibrated(run: FinishedRun, typed: dict[str, str], data: Path, kind: str, settings: Evaluation) -> Results:
    predictor, layout, cohort, reading = _new_cohort(run, typed, data, settings)
    settings = settings.replace(time_unit_=layout.time_unit)
    results = replace(recalibrate(predictor, run.training_patients(), cohort, kind, settings), layout=layout)
    table = beside_development(run.tables().get("cohort"), cohort, RECALIBRATION)
    # The doubts about the original's data stay with the model.
    doubts = Section([each for each in run.findings() if each.severity is Severity.ALERT], tables={"cohort": table})
    return results.preceded_by(Section(methods=run.record["methods"])) + reading + doubts


def _seen_in_recalibration(run: FinishedRun, scored: pd.DataFrame | None) -> Section:
    if scored is None or "recalibration" not in run.metrics():
        return Section()
    return check_new_patients(run.predictions(), scored)


def _kept_leaks(run: FinishedRun) -> list[Finding]:
    """Return the run's alerts about columns that leak the outcome and were kept, which follow the model everywhere."""
    return [each for each in run.findings() if each.code is Circumstance.KEPT_LEAK]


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


def _again(run: FinishedRun, settings: Evaluation, changed: Collection[str]) -> Results:
    """Score the stored predictions. `changed` names the `settings` that differ from the run's.

    What needed the covariates is carried over, unless it is switched off or would contradict the new scores.
    """
    predictions, stored, layout = run.predictions(), run.section(), _without_model([run.folder])
    if "site" in changed:
        if settings.site:
            raise InputError(
                f'a run keeps no covariates, so it has no column "{settings.site}".\nTrain it with evaluation.site.'
            )
        predictions = predictions.drop(columns=SITE, errors="ignore")
    anew = Section()
    if (run.folder / "model").exists() or not are_of_survival(predictions):
        predictor, layout = run.model()
        settings = settings.replace(time_unit_=layout.time_unit)
        if "risk_groups" in changed:
            if "stage_groups" in stored.tables:
                raise InputError(
                    "the risk groups by stage need the clinical columns, which no run keeps.\n"
                    "Train with evaluation.risk_groups, or give the cases with --data."
                )
            predictor, predictions = regrouped(predictor, predictions, settings)
        if "anticipated_r2" in changed:
            anew = sample_size_again(predictor, predictions, stored, settings)
        scored = evaluate_predictions(
            predictor.typed(predictions), settings, predictor.model.estimator.label, predictor
        )
    else:
        if needing := [name for name in ("risk_groups", "anticipated_r2") if name in changed]:
            raise InputError(
                f"evaluation.{needing[0]} needs the model, which {run.folder} does not hold.\n"
                "Give that key to the command that made this run."
            )
        settings = settings.replace(time_unit_=layout.time_unit)
        horizon = next(stored.metrics[role].get("ems_restricted_to") for role in ROLES if stored.metrics[role])
        scored = evaluate_predictions(SurvivalPredictions(predictions, horizon), settings, "the run's model")
    # Under folds, only the test rows are kept, so the other splits' scores are the run's own.
    splits = {role: scored.metrics.get(role) or stored.metrics.get(role) for role in ROLES}
    scored = replace(scored, metrics={**scored.metrics, **splits})
    carried = stored.without(SCORES, *settings.switched_off, *anew.origins)
    if stale := repeats_other_scores(carried, stored.metrics, scored.metrics):
        carried = carried.without(*stale) + Section([note(NOT_CARRIED_OVER)])
    findings = [each for each in carried.findings if each.severity is not Severity.HEADLINE]
    last = Section(findings, scoring_methods=carried.scoring_methods)
    results = Results(predictions=predictions, layout=layout) + replace(carried, findings=(), scoring_methods=())
    return results.followed_by(scored, anew, last)


def _foreign(file: Path, typed: dict[str, str], settings: Evaluation) -> Results:
    predictions, reading = _read(file, typed, settings)
    training = predictions.of_split("train")
    if not len(training):
        training, reading = predictions, reading + Section([note(NO_TRAINING_ROWS)])
    predictions = predictions.assign(risk_group=groups_in(predictions, risk_cuts_of(training, settings)))
    layout = for_another_file(PREDICTIONS_LAYOUT, typed, NOT_FOR_A_FILE)
    scores = evaluate_predictions(predictions, settings.replace(time_unit_=layout.time_unit), file.name)
    return Results(predictions=predictions.rows, layout=layout) + scores + reading


def _leaks_in(run: Path) -> list[Finding]:
    return [each._replace(text=f"In {run}: {each.text}") for each in _kept_leaks(FinishedRun.open(run))]


def _model_predictions(
    source: Path, typed: dict[str, str], data: Path | None, settings: Evaluation
) -> tuple[Contender, Section]:
    """Return one model's predictions for a comparison, and what a reader must know about them."""
    if not source.is_dir() and data is None:
        read, section = _read(source, typed, settings)
        return Contender(str(source), read), section
    run = FinishedRun.open(source)
    section = Section(_leaks_in(source))
    if data is None:
        rows = run.predictions()
        predictions = SurvivalPredictions(rows) if are_of_survival(rows) else run.model()[0].typed(rows)
    else:
        predictor, _, cohort, reading = _new_cohort(run, typed, data, settings)
        predictions, overlap = predict_external(predictor, run.training_patients(), cohort)
        section += reading + unseen_values(predictor.model, cohort) + Section([note(overlap)])
        section += _seen_in_recalibration(run, predictions.rows)
    loss = run.record.get("loss")
    loss = loss and json.dumps(loss | {"_target_": stored_name(loss["_target_"])})
    return Contender(str(source), predictions, loss), section


def _read(file: Path, typed: dict[str, str], settings: Evaluation) -> tuple[SurvivalPredictions, Section]:
    if file.name == "predictions.csv" and (file.parent / "metrics.json").is_file():
        check_whole(file)
    layout, remarks = for_another_file(PREDICTIONS_LAYOUT, typed, NOT_FOR_A_FILE), Remarks()
    predictions = read_predictions(existing_file(file), layout, typed, remarks, settings.reported)
    return SurvivalPredictions(predictions), Section.from_remarks(remarks)
