"""A model is updated for another cohort: its baseline hazard, and if asked its calibration slope."""

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd

from survcli.analyses.balance import balance
from survcli.analyses.base import Exhibit, Heading
from survcli.analyses.performance import calibration_metrics, split_metrics
from survcli.analyses.risk_groups import describe_risk_groups
from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Sample, large_strata
from survcli.errors import InputError, listing
from survcli.evaluation.adjustment import adjust
from survcli.evaluation.compare import performance_table
from survcli.evaluation.predictors.base import Predictor, missing_values, unseen_values
from survcli.evaluation.predictors.calculator import why_no_calculator
from survcli.evaluation.predictors.intervals import Intervals
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Results, Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.wording import interval
from survcli.findings import alert, caveat, headline, note
from survcli.losses.base import Loss
from survcli.losses.competing import learn_loss
from survcli.losses.cox import Cox
from survcli.losses.fine_gray import FineGray
from survcli.losses.time_varying import TimeVarying
from survcli.models.base import LossModel
from survcli.models.recalibrated import Recalibrated, log_hazard_ratios
from survcli.outcomes import RIGHT_CENSORED, Outcome
from survcli.stats.bootstrap import Z_95
from survcli.stats.calibration import FEWEST_EVENTS, calibration_slope
from survcli.time_units import duration
from survcli.validation.external import fingerprints, predict_external
from survcli.validation.stored import evaluate_predictions

KINDS = ("baseline", "slope")
CHANGED = ("calibration_slope", "observed_expected", "observed_expected_events", "ici", "brier")
APPARENT = (
    "The model was recalibrated on the patients whom its report scores, so those scores are apparent: its calibration "
    "there is good by construction. Only new patients can validate it."
)
NO_INTERVALS = "the model has been recalibrated"


def recalibrate(
    predictor: Predictor, training: pd.DataFrame, cohort: Cohort, kind: str, settings: Evaluation
) -> Results:
    """Return a run of the updated model. The cohort's patients are its `train` rows, since it learned from them."""
    predictor = _recalibratable(predictor)
    if predictor.estimand.relative or cohort.outcome.outcome_sampled is not None:
        raise InputError("--recalibrate needs cohorts, and a sample here depends on the outcome.\nLeave it out.")
    cohort.outcome.require_support(RIGHT_CENSORED, "--recalibrate", "Leave it out.")
    before, overlap = predict_external(predictor, training, cohort)
    model, slopes = _recalibrated(predictor.model, cohort, kind)
    end = cohort.time.max()
    times = predictor.times[predictor.times <= end]
    updated = SurvivalPredictor.fit(model, cohort, times if len(times) else np.array([end]), settings)
    updated = replace(updated, intervals=Intervals(why_none=NO_INTERVALS))
    apparent = updated.typed(updated.stored_rows(cohort, "train"))
    apparent = updated.typed(apparent.rows.join(adjust(apparent, cohort, model.inputs.treatment)))
    scored, label = apparent.with_weights(), model.estimator.label
    section = evaluate_predictions(apparent, settings, label, updated)
    if model.inputs.treatment:
        section += balance(scored, cohort, model.inputs.treatment)
    unchanged = predictor.typed(before.rows).with_weights()
    scores = {"before": split_metrics(unchanged, settings) | calibration_metrics(unchanged, settings.seed)}
    scores["before"] |= describe_risk_groups(unchanged)[1]
    labels = {name: label for name, label in apparent.labels.items() if name in CHANGED}
    table = performance_table(scores | {"after": section.metrics["train"]}, ["before", "after"], labels)
    patients = pd.concat([training, fingerprints(model, cohort)], ignore_index=True)
    blanks = missing_values(cohort, model, is_new=True)
    return Results(predictions=apparent.rows, predictor=updated, training_patients=patients).followed_by(
        Section(
            [headline(_result(label, cohort.size, slopes), topic="Recalibration"), alert(APPARENT)],
            methods=[_methods(kind == "slope", bool(model.loss.competing_causes)), blanks],
            metrics={"recalibration": {"kind": kind, "slopes": model.slopes, **scores}},
            tables={"recalibration": table},
        ),
        section,
        unseen_values(model, cohort),
        Section([note(why_no_calculator(model))]),
        Section([caveat(overlap), note(_shorter_follow_up(end, settings) if end < predictor.follow_up else "")]),
    )


def check_new_patients(recalibrated_on: pd.DataFrame, scored: pd.DataFrame) -> Section:
    """Warn if most scored events have the time and the risk of an event that the model was recalibrated on.

    Without ids, a few covariates cannot tell these patients from others, but their outcomes can.
    """
    known, new = (rows.loc[rows["event"] == 1, ["time", "risk"]].round(9) for rows in (recalibrated_on, scored))
    repeated = len(new.merge(known.drop_duplicates()))
    return Section([caveat(_same_patients(repeated, len(new)) if repeated > len(new) / 2 else "")])


def _recalibratable(predictor: Predictor) -> SurvivalPredictor[LossModel]:
    """Refuse a model whose predictions are not a baseline hazard times each patient's hazard ratio."""
    if type(predictor) is not SurvivalPredictor or not (model := predictor.model.as_loss_model()):
        label = predictor.model.estimator.label
        raise InputError(f"--recalibrate is for regressions and networks on a table, unlike {label}.\nLeave it out.")
    if model.loss.varies_with_time and not model.loss.has_steps:
        raise InputError("--recalibrate does not support this model of intervals.\nTrain it with loss=cox.")
    if model.loss.assumes is None and not (model.loss.is_subdistribution or model.loss.of_interest.varies_with_time):
        raise InputError(
            f"a model fitted by {model.loss.label} has no baseline hazard to estimate again.\n"
            "Train with loss=cox, or another loss with proportional hazards."
        )
    return predictor


def _recalibrated(model: LossModel, cohort: Cohort, kind: str) -> tuple[Recalibrated, Floats | None]:
    """Return the updated model, and if it was estimated, the slope of the event of interest with its standard error."""
    strata = model.inputs.spelled_strata(cohort.covariates)
    if strata is not None and strata.isna().any():  # the table has no such column
        strata = None
    outcome, x = replace(cohort.stratified_by(None), strata=strata), model.encode(cohort)
    loss = learn_loss(FineGray() if model.loss.is_subdistribution else Cox(ties="efron"), outcome)
    by_cause = loss.by_cause(outcome)
    _check_events(model.loss, loss, by_cause)
    if model.loss.of_interest.varies_with_time:
        varying = cast(list[TimeVarying], model.loss.of_each_cause)
        moved: list[Loss] = [own.moved_to(cause) for own, cause in zip(varying, by_cause, strict=True)]
        loss = loss.replace(losses=moved) if loss.competing_causes else moved[0]

    original, slopes = model.before_recalibration()
    slopes, found = slopes * np.ones(len(by_cause)), None
    if kind == "slope":
        found = _slopes(model, x, by_cause, cohort.units)
        slopes *= np.nan_to_num(found[:, 0], nan=1)  # a competing cause may have no covariates
    inputs = model.inputs.replace(known_strata=large_strata(strata))
    updated = Recalibrated(model.estimator, inputs, loss, cast(LossModel, original), slopes)
    updated.calibrate(Sample(x, outcome))
    return updated, None if found is None else found[0]


def _check_events(before: Loss, after: Loss, by_cause: list[Outcome]) -> None:
    """Refuse a cohort from which some cause's baseline hazard cannot be estimated."""
    known, seen = before.competing_causes, after.competing_causes
    if known != seen:
        raise InputError(
            f"the model's competing causes are {listing(known) or 'none'}, but this cohort's are "
            f"{listing(seen) or 'none'}.\nRecalibrate on a cohort that records the same causes."
        )
    if (events := by_cause[0].event.sum()) < FEWEST_EVENTS:
        raise InputError(
            f"a new baseline hazard needs at least {FEWEST_EVENTS} events, and this cohort has {events}.\n"
            "Leave out --recalibrate, or give more patients."
        )


def _slopes(model: LossModel, x: Floats, by_cause: list[Outcome], units: Indices) -> Floats:
    """Return each cause's calibration slope and its standard error, [causes, 2]."""
    if not model.loss.is_subdistribution:  # for a cause-specific hazard, other causes are censorings
        by_cause = [replace(own, competing=None) for own in by_cause]
    if model.loss.of_interest.varies_with_time:
        varying, outputs = model.loss.of_each_cause, model.loss.outputs_by_cause(model.outputs(x))
        found = np.array([_varying_slope(*each, units) for each in zip(varying, outputs, by_cause, strict=True)])
    else:
        pairs = zip(by_cause, log_hazard_ratios(model, x).T, strict=True)
        found = np.array([calibration_slope(own, column, units) for own, column in pairs])
    if not found[0, 0] > 0:
        raise InputError(
            "in this cohort, a higher predicted risk does not go with earlier events, so the model has no positive "
            "calibration slope.\nCheck it with survcli evaluate, without --recalibrate."
        )
    return found


def _varying_slope(loss: Loss, outputs: Floats, outcome: Outcome, units: Indices) -> tuple[float, float]:
    """Return the slope and its error, from start/stop rows that are cut wherever the hazard ratios change."""
    entry = np.full(len(outcome), -1.0) if outcome.entry is None else outcome.entry
    starts = np.maximum(entry[:, None], np.append(-1, loss.change_times))
    stops = np.minimum(outcome.time[:, None], np.append(loss.change_times, np.inf))
    at_risk = starts < stops
    rows, time = at_risk.nonzero()[0], stops[at_risk]
    event = outcome.event[rows] & (time == outcome.time[rows])
    pieces = replace(outcome[rows], entry=starts[at_risk], time=time, event=event)
    return calibration_slope(pieces, loss.log_hazard_ratios(outputs)[at_risk], units[rows])


def _result(subject: str, cohort: str, slope: Floats | None) -> str:
    """Say what was changed. `slope` is the estimate and its standard error, if there is one."""
    text = f"This is {subject} with its baseline hazard estimated again, on {cohort}"
    if slope is None:
        return text + "."
    value, error = slope
    factor = interval(value, value - Z_95 * error, value + Z_95 * error, digits=2, against=1)
    return f"{text}, and its log hazard ratios multiplied by {factor}."


def _methods(has_slope: bool, has_competing: bool) -> str:
    return (
        f"The saved model was recalibrated{', one cause at a time' if has_competing else ''}: its predicted log hazard "
        f"was the only {'covariate' if has_slope else 'term, with a coefficient of 1,'} in a proportional hazards "
        "model of the new cohort, which gave a new baseline hazard. The risk groups were cut again on that cohort."
    )


def _same_patients(repeated: int, events: int) -> str:
    return (
        f"Of these {events:,} events, {repeated:,} have the time and the risk of one that the model was recalibrated "
        "on. If these are the same patients, its scores are apparent, and this is no validation."
    )


def _shorter_follow_up(end: float, settings: Evaluation) -> str:
    last = duration(end, settings.time_unit_)
    return f"This cohort's follow-up ends at {last}, so the recalibrated model predicts no further."


TABLES = {
    "recalibration": Exhibit(
        "Before and after recalibration",
        "On the new cohort, with 95% intervals. Before is an external validation. After is apparent, since the model "
        "has learned from these patients.",
        Heading.CALIBRATION,
        leads=True,
    ),
}
