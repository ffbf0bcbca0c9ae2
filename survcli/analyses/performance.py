"""The scores of survival predictions in each split, and the sentence that says whether the model predicts at all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from survcli.analyses.base import Analysis, Exhibit, Heading, Scored
from survcli.arrays import LARGE_COHORT, Floats, Indices
from survcli.data.roles import ROLES
from survcli.data.table.predictions import time_key
from survcli.errors import counted
from survcli.evaluation.compare import (
    MOST_PARTS,
    about_intervals,
    against_chance,
    estimate_in,
    performance_table,
    sample_of,
    score,
    with_intervals,
)
from survcli.evaluation.estimand import Estimand, about_quantity, concordance_name
from survcli.evaluation.predictions.base import PATIENTS
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import SMALLEST_SHARE, Standing, against_a_half
from survcli.evaluation.wording import (
    ACCURACY,
    CALIBRATION,
    DISCRIMINATION,
    OPTIMISTIC,
    against_no_covariates,
    interval,
)
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.outcomes import ANY_OUTCOME, Feature
from survcli.process import in_threads
from survcli.stats.cross_validation import INFLATION
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.horizons import followed, still_followed
from survcli.time_units import duration, durations

ROWS_FOR_THREADS = 2000
RESAMPLES_IF_LARGE = 100
SUMS = ("cost", "ems")  # these metrics cost next to nothing
IMPUTED = (
    ". A patient whose status at a horizon was unknown counted by their probability of being a case, given their "
    "interval. That came from a smoothed piecewise-hazard regression of the scored patients' intervals on a spline of "
    "the predictions, and the intervals of the scores allow for it"
)


def performance(given: Scored[SurvivalPredictions]) -> Section:
    metrics, predictions, unit = _score_splits(given), given.scored, given.settings.time_unit_
    estimand = predictions.estimand
    findings = [
        whether_it_predicts(given.label, given.role, metrics[given.role], predictions, unit)._replace(
            topic=DISCRIMINATION
        ),
        *_other_scores(metrics[given.role], predictions.features, given.is_test),
        caveat(about_quantity(estimand)),
        note(_not_reported(estimand, predictions.expected_events is not None)),
    ]
    if predictions.has_horizons:
        findings += [_unscored(role, own, role == given.role, given.settings) for role, own in given.splits.items()]
        findings.append(caveat(_between_visits(predictions, unit)))
    section = Section(
        findings,
        scoring_methods=[
            about_quantity(estimand),
            _scoring_methods(predictions, _settings_for(predictions, given)),
            _about_sample(metrics.get("train", {})),
        ],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"performance": performance_table(metrics, list(given.splits), predictions.labels)},
    )
    if isinstance(given.predictor, SurvivalPredictor):
        borrowed = given.predictor.about_borrowing(given.splits.values())
        differences = _differences(given.predictor.estimand, estimand) if list(given.splits) == ["test"] else ""
        section += Section([caveat(borrowed), caveat(differences)], scoring_methods=[borrowed])
    return section


def split_metrics(
    predictions: SurvivalPredictions, settings: Evaluation, sample: SurvivalPredictions | None = None
) -> dict[str, Any]:
    """Return one split's part of metrics.json, apart from its smooth calibration.

    A `sample` of its rows stands for them in the metrics that are slow.
    """
    times, outcome = predictions.scored_times, predictions.outcome
    metrics: dict[str, Any] = {"n": len(predictions), "events": predictions.event_count}
    if outcome.competing is not None:
        metrics["competing_events"] = int(outcome.competed.sum())
    metrics |= {"cost": np.nan, "cost_ci": None, "ems": np.nan, "ems_ci": None}
    if sample is None:
        found = score(predictions, settings)
    else:
        found = score(sample, settings.with_resamples_for(len(predictions))) | score(predictions, settings, SUMS)
        metrics["n_sampled"] = len(sample)
    metrics |= with_intervals(found, list(map(time_key, times)))
    ems_horizon = None if predictions.squared_errors is None else predictions.ems_horizon
    return metrics | {"ems_restricted_to": ems_horizon, "uno_tau": times[-1] if len(times) else None}


def calibration_metrics(predictions: SurvivalPredictions, seed: int) -> dict[str, Any]:
    smooth, keys = predictions.calibration, list(map(time_key, predictions.scored_times))
    return with_intervals(smooth.estimates(seed), keys) | {"calibration_slope_se": smooth.overall.error}


def _score_splits(given: Scored[SurvivalPredictions]) -> dict[str, dict[str, Any]]:
    """Return each split's metrics. The scores of the training patients are only apparent, so a sample gives them."""
    roles, tasks = list(given.splits)[::-1], []
    for role in roles:
        own, settings = given.splits[role], _settings_for(given.splits[role], given)
        sample = sample_of(own, settings) if role == "train" != given.role else own
        # A copy for each thread, since pandas indexes a table's labels on first use, which is unsafe in threads.
        tasks.append(partial(split_metrics, _unshared(own), settings, None if sample is own else _unshared(sample)))
        tasks.append(partial(calibration_metrics, sample, settings.seed))
    found = list(in_threads(tasks, sum(map(len, given.splits.values())) >= ROWS_FOR_THREADS))
    metrics = {role: scores | smooth for role, scores, smooth in zip(roles, found[::2], found[1::2], strict=True)}
    return {role: metrics[role] for role in given.splits}


def _settings_for(split: SurvivalPredictions, given: Scored[SurvivalPredictions]) -> Evaluation:
    """In a large cohort, a split whose estimates are normal needs only enough resamples for their standard errors."""
    settings = given.settings
    if settings.resamples or sum(map(len, given.splits.values())) < LARGE_COHORT or not split.is_large_sample:
        return settings
    return settings.replace(resamples=min(settings.resamples_for(len(split)), RESAMPLES_IF_LARGE))


def _unshared(predictions: SurvivalPredictions) -> SurvivalPredictions:
    """Return a copy with labels of its own. Its ids are numbers, which group rows much faster than text."""
    rows = predictions.rows.assign(id=predictions.patient_codes)
    return replace(predictions, rows=rows.reset_index(drop=True).set_axis(list(rows), axis=1))


def whether_it_predicts(
    subject: str, role: str, metrics: dict[str, Any], predictions: SurvivalPredictions, unit: str | None
) -> Finding:
    """Judge one split's predictions by their `metrics`. Only test patients can show that a model predicts."""
    events = counted(metrics["events"], "event")
    if "competing_events" in metrics:
        events += f" and {counted(metrics['competing_events'], 'competing event')}"
    start = f"On {predictions.described(role)} with {events}, {subject}"
    if np.isnan(metrics["c_index"]):
        return headline(f"{start} has no pair of patients to rank.")
    lower, upper = metrics["c_index_ci"]
    scores = f"a {concordance_name(predictions.estimand)} of {interval(metrics['c_index'], lower, upper, against=0.5)}"
    if role != "test":
        return headline(f"{start} has {scores}{OPTIMISTIC}")

    def concordance(weights: Floats) -> dict[str, Floats]:
        return predictions.statistics(["c_index"])(weights)

    found = against_chance("c_index", estimate_in(metrics, "c_index"), concordance, predictions.folds)
    if found is not Standing.BETTER and (time := _informed_horizon(metrics, predictions)):
        return headline(
            f"{start} is better than chance in its probabilities by {duration(float(time), unit)}, though not in its "
            f"one risk score, as when curves cross: it has {scores}.",
            Claim.PREDICTS,
        )
    words, claim = against_a_half(found, lower)
    if predictions.strata is not None:  # only there are patients compared
        words = words.replace("chance", "chance within strata")
    cure = " Check that a higher risk means an earlier event." if found is Standing.WORSE else ""
    return headline(f"{start} {words}: it has {scores}.{cure}", claim)


def _other_scores(metrics: dict[str, Any], features: list[Feature], is_test: bool) -> Iterator[Finding]:
    """State the integrated Brier score, and observed against expected events, where they were measured."""
    the = "The" if is_test else "The apparent"
    if not np.isnan(metrics["ibs"]):
        score = against_no_covariates(metrics, "ibs", features)
        yield headline(f"{the} integrated Brier score is {score}.", topic=ACCURACY)
    if not np.isnan(metrics.get("observed_expected_events", np.nan)):
        ratio = interval(*estimate_in(metrics, "observed_expected_events").numbers(), digits=2)
        yield headline(f"{the} ratio of observed to expected events is {ratio}, where 1 is ideal.", topic=CALIBRATION)


def _informed_horizon(metrics: dict[str, Any], predictions: SurvivalPredictions) -> str | None:
    """Return a horizon at which the Brier score is clearly below that of a curve without covariates, if there is one.

    The interval is widened as for folds, which also allows for there being several horizons. Strata would lower the
    score by their baselines alone.
    """
    if predictions.strata is not None:
        return None
    for time, gain in metrics["scaled_brier"].items():
        margin = np.sqrt(INFLATION) * (gain - metrics["scaled_brier_ci"][time][0])
        if Standing.of(gain, gain - margin, np.inf, SMALLEST_SHARE) is Standing.BETTER:
            return time
    return None


def _unscored(role: str, predictions: SurvivalPredictions, is_main: bool, settings: Evaluation) -> Finding:
    """Say which horizons a split has too few patients for. That qualifies the result, if the user chose them."""
    times = np.setdiff1d(predictions.times, followed(predictions.outcome, predictions.times, FEW_AT_RISK))
    text = _unscored_times(role, times, still_followed(predictions.outcome, times), settings.time_unit_)
    return caveat(text) if is_main and settings.times else note(text)


def _between_visits(predictions: SurvivalPredictions, unit: str | None) -> str:
    times = np.setdiff1d(followed(predictions.outcome, predictions.times, FEW_AT_RISK), predictions.scored_times)
    if not len(times):
        return ""
    return (
        f"Hardly anyone was seen near {durations(times, unit)}, so predictions there rest on the assumed shape of the "
        "hazard, and are not scored."
    )


def _unscored_times(role: str, times: Floats, counts: Indices, unit: str | None) -> str:
    """Name the horizons that are not scored, given how many patients are followed through each."""
    if not len(times):
        return ""
    late, verb = durations(times, unit), "it is" if len(times) == 1 else "they are"
    if not counts.any():
        return f"No {PATIENTS[role]} patient is followed beyond {late}, so {verb} not scored."
    return (
        f"Fewer than {FEW_AT_RISK} {PATIENTS[role]} patients are still at risk at {late}, so {verb} not scored: "
        "so few cannot stand for everyone who is free of the event."
    )


def _scoring_methods(predictions: SurvivalPredictions, settings: Evaluation) -> str:
    times, estimand = predictions.scored_times, predictions.estimand
    if estimand.has_intervals:
        index = "Harrell's concordance over the pairs whose order is known"
    elif estimand.first_entry is not None:
        index = f"Harrell's {concordance_name(estimand)} among the rows at risk at each event"
    elif estimand.causes is not None:
        index = "Wolbers's concordance for competing risks, with and without censoring weights,"
    else:
        index = "Harrell's and Uno's concordance"
    text = f"Discrimination was measured by {index}"
    if predictions.strata is not None:
        text += " within strata"
    if len(times):
        controls = "" if estimand.causes is None else " (competing events being controls)"
        text += (
            f" and by the cumulative/dynamic AUC{controls} at {durations(times, settings.time_unit_)}, "
            "accuracy by the Brier score at those times and its trapezoidal mean, and calibration by observed over "
            "expected risk"
        )
        text += IMPUTED if estimand.has_intervals else ", with inverse-probability-of-censoring weights"
    if estimand.first_entry is not None and predictions.expected_events is not None:
        text += ", and calibration by observed over expected events"
    text = f"{text.removesuffix(',')}. {about_intervals(len(predictions), settings)}"
    if (parts := predictions.part_count(settings.resamples_for(len(predictions)))) > 1:
        text += (
            f" The patients were divided at random into {parts} parts. Each resample was of one of "
            f"{min(parts, MOST_PARTS)} of those, and was rescaled to the whole; the estimates use every patient."
        )
    return text


def _about_sample(training: dict[str, Any]) -> str:
    if "n_sampled" not in training:
        return ""
    return (
        f"Apart from the cost and EMS, the scores of the training set are those of a random {training['n_sampled']:,} "
        f"of its {training['n']:,} rows."
    )


def _not_reported(estimand: Estimand, has_expected_events: bool) -> str:
    if estimand.first_entry is None:
        return (
            "Uno's C, Antolini's C and EMS are not reported: they need exact times." if estimand.has_intervals else ""
        )
    if estimand.has_intervals:
        reason = "the patients have no common horizon"
    else:
        reason = "censoring may depend on entry, so censoring weights cannot be trusted"
    text = f"With delayed entry or start/stop rows, the Brier score, AUC and Uno's C are not reported: {reason}."
    return text if has_expected_events else f"{text} Calibration needs a column expected_events."


def _differences(model: Estimand, cohort: Estimand) -> str:
    """Say how the scored cohort's follow-up differs from the one that the model was trained on."""
    sentences = []
    if model.weighted and not cohort.weighted:
        sentences.append("The model was fitted with sampling weights, but these scores are not weighted.")
    if model.recurs and cohort.first_entry is None:
        sentences.append("The model was fitted to recurrent events, but is scored on each row's first event.")
    return " ".join(sentences)


ANALYSIS = Analysis(
    label="the scores",
    run=performance,
    needs=Scored,
    supports=ANY_OUTCOME,
    tables={
        "performance": Exhibit(
            "Performance",
            "With 95% intervals. Higher is better for C, the concordance, and lower for Brier; "
            "the calibration slope and observed / expected should be 1.",
            Heading.PERFORMANCE,
            additions={"val": "Validation scores can be optimistic for a network that was stopped on those patients."},
        ),
    },
)
