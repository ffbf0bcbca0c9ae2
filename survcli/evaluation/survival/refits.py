"""Refitting a regression to bootstrap resamples shows its optimism, and how unstable its predictions are.

The optimism is Harrell's: each refit's score on its own resample, less its score on the original patients. The plot
of instability follows Riley and Collins (2023).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Sample
from survcli.data.table.predictions import event_probabilities, outcome_columns, outcome_of, time_key
from survcli.evaluation.narrative import development as narrative
from survcli.evaluation.scoring import followed_times, metric_names, statistics
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.columns import curve_columns
from survcli.evaluation.survival.groups import FEWEST_SHOWN
from survcli.evaluation.survival.smooth_calibration import last_log_hazard
from survcli.findings import caveat, note
from survcli.losses.cause_specific import CauseSpecific
from survcli.losses.cox import Cox
from survcli.models.linear import LinearModel
from survcli.stats.calibration import calibration_slope
from survcli.stats.cox import CoxRegression
from survcli.training.newton import Solution, aliased_terms
from survcli.training.solver import Solver

DEFAULT_REFITS = 200
MOST_DIVERGING = 50  # the refits with an infinite coefficient, which are slow, after which the default ones stop
MAX_CELLS = 100_000  # rows × terms, above which there are no refits by default
CORRECTED = ("c_index", "calibration_slope", "ibs", "auc", "brier")
BINS = 20
TOLERANCE = 1e-2  # of a refit's cost. A finer one only follows a rare competing cause's coefficients to infinity.


def bootstrap_refits(model: LinearModel, cohort: Cohort, times: Floats, settings: Evaluation) -> Section:
    """Return the optimism-corrected scores and the instability."""
    sample, refits, seed = model.inputs.sample(cohort), settings.refits, settings.seed
    if not model.estimable.any():
        return Section([note(narrative.PENALISED)])
    if cohort.units.max() < cohort.patient_codes.max():  # a set drawn twice would be one stratum with tied events
        return Section([note(narrative.MATCHED_SETS)])
    if refits is None and sample.x.size > MAX_CELLS:
        return Section([note(narrative.TOO_LARGE)])
    observed = pd.DataFrame({"id": cohort.ids, **outcome_columns(sample.outcome)})
    if cohort.strata is not None:
        observed["stratum"] = cohort.outcome.strata
    strata = model.inputs.strata_of(cohort.covariates)

    def predictions_of(fitted: LinearModel) -> pd.DataFrame:
        prediction = fitted.prediction(sample.x, strata)
        curves = curve_columns(prediction, times) if cohort.entry is None else {}
        return pd.concat([observed, pd.DataFrame({"risk": prediction.risk, **curves})], axis=1)

    original = predictions_of(model)
    scored = followed_times(original)
    apparent = _scores(original, scored, np.ones((len(cohort), 1), int))

    optimism, risks, diverged = [], [], 0
    for counts, refitted, diverges in _refitted(model, sample, cohort.units, refits or DEFAULT_REFITS, seed):
        rows = predictions_of(refitted)
        scores = _scores(rows, scored, np.column_stack([counts, np.ones_like(counts)]))
        if diverges:  # the slope would measure only where the solver stopped
            scores["calibration_slope"] *= np.nan
            diverged += 1
        optimism.append(np.hstack([scores[name][..., 0] - scores[name][..., 1] for name in CORRECTED]))
        if len(scored):
            risks.append(_risk_by(scored[-1], rows))
        if refits is None and diverged == MOST_DIVERGING:
            break

    labels, lines = metric_names(original), []
    for name in CORRECTED:
        is_by_time = apparent[name].ndim > 1
        lines += [f"{labels[name]} at {time_key(time)}" for time in scored] if is_by_time else [labels[name]]
    table = pd.DataFrame({"metric": lines, "apparent": np.hstack([apparent[name][..., 0] for name in CORRECTED])})
    table["optimism"] = pd.DataFrame(optimism).mean()
    has_slope = diverged <= len(optimism) / 2
    if not has_slope:
        table = table[table["metric"] != labels["calibration_slope"]]
    table = table.assign(corrected=table["apparent"] - table["optimism"]).dropna()
    section = Section(scoring_methods=[narrative.refit_methods(len(optimism))], tables={"optimism_corrected": table})
    if diverged:
        section += Section([note(narrative.diverging_refits(diverged, len(optimism), has_slope))])
    if len(table):
        section += Section([caveat(narrative.corrected(*table.iloc[0][["metric", "apparent", "corrected"]]))])
    if not risks:
        return section
    return section + _instability(_risk_by(scored[-1], original), np.array(risks), scored[-1], settings.time_unit_)


def _scores(rows: pd.DataFrame, times: Floats, counts: Indices) -> dict[str, Floats]:
    """Return the metrics, [..., samples], of the samples that repeat each row by its `counts` [rows, samples]."""
    outcome, predicted = outcome_of(rows), last_log_hazard(rows)
    samples = [np.repeat(np.arange(len(rows)), each) for each in counts.T]
    slopes = [calibration_slope(outcome[drawn], predicted[drawn], np.arange(len(drawn)))[0] for drawn in samples]
    return statistics(rows, times)(counts.astype(float)) | {"calibration_slope": np.array(slopes)}


def _refitted(
    model: LinearModel, sample: Sample, units: Indices, refits: int, seed: int
) -> Iterator[tuple[Indices, LinearModel, bool]]:
    """Yield how often each row is in a resample of the patients, the regression on it, and whether that diverges."""
    rng, patients = np.random.default_rng(seed), units.max() + 1
    left_out = model.estimates.solver.left_out if model.estimates else None
    solver = Solver(model.loss, left_out=left_out, design=model.design, tolerance=TOLERANCE)
    whole = solver(sample)
    for _ in range(refits):
        counts = np.bincount(rng.integers(patients, size=patients), minlength=patients)[units]
        resample = sample[np.repeat(np.arange(len(counts)), counts)]
        if resample.outcome.event.any():
            expanded = model.design.sample(resample)
            solution = _quick_fit(solver, expanded, whole) or solver(resample, start=whole)
            refitted = replace(model, coef=solution.coef, bias=solution.bias)
            refitted.calibrate(resample)
            yield counts, refitted, bool(model.infinite_terms) or _lacks_events(expanded)


def _quick_fit(solver: Solver, sample: Sample, whole: Solution) -> Solution | None:
    """Refit Cox's model, or one for each cause, by its own formulas: five times as fast as the solver for any loss.

    Return None for another model, or if the formulas find no estimate.
    """
    loss = solver.loss
    outcomes = loss.by_cause(sample.outcome) if isinstance(loss, CauseSpecific) else [sample.outcome]
    if not isinstance(loss.of_interest, Cox) or not loss.of_interest.efron:
        return None
    coef, terms = np.zeros((len(outcomes), sample.x.shape[1])), ~aliased_terms(sample)
    if not terms.any():
        return None
    for cause, (outcome, start) in enumerate(zip(outcomes, whole.by_cause(len(outcomes)), strict=True)):
        if solver.left_out is not None and solver.left_out[cause]:
            continue
        regression = CoxRegression(replace(outcome, competing=None))
        fit = regression.fit(sample.x[:, terms], guess=start.coef[terms], allows_infinite=True)
        if fit is None:
            return None
        coef[cause, terms] = fit.coef
    return replace(whole, coef=coef.ravel())


def _lacks_events(sample: Sample) -> bool:
    """Return whether the terms vary in a way that they do not among the events, as when a level has none.

    A refit stops too soon for its standard errors to show such an infinite coefficient.
    """
    x = np.column_stack([np.ones(len(sample.x)), sample.x])
    return bool(np.linalg.matrix_rank(x[sample.outcome.event]) < np.linalg.matrix_rank(x))


def _risk_by(time: float, rows: pd.DataFrame) -> Floats:
    return event_probabilities(rows, np.array([time]))[:, 0]


def _instability(original: Floats, refitted: Floats, time: float, unit: str | None) -> Section:
    """Summarise the `refitted` risks [refits, patients] within groups of the `original` risk."""
    error = float(np.abs(refitted - original).mean())
    groups = np.array_split(original.argsort(kind="stable"), max(1, min(BINS, len(original) // FEWEST_SHOWN)))
    lower, upper = np.quantile(refitted, [0.025, 0.975], 0)
    patients = pd.DataFrame({"risk": original, "lower": lower, "upper": upper})
    points = pd.DataFrame([patients.iloc[rows].mean() for rows in groups]).assign(time=time)
    return Section(
        [note(narrative.instability(error, time, unit))],
        metrics={"instability": error},
        figures={"instability": points},
    )
