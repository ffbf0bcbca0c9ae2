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
from survcli.evaluation.survival.censoring import CensoringModel
from survcli.evaluation.survival.columns import curve_columns
from survcli.evaluation.survival.groups import FEWEST_SHOWN
from survcli.evaluation.survival.smooth_calibration import log_hazards_at, slope_of
from survcli.findings import caveat, note
from survcli.losses.cox import Cox
from survcli.models.linear import LinearModel
from survcli.stats.calibration import Slope
from survcli.stats.cox import CoxRegression
from survcli.training.estimable import aliased_terms, compared_rows, covariance_within
from survcli.training.newton import DIVERGING_ERROR, Solution
from survcli.training.solver import Solver

DEFAULT_REFITS = 200
MAX_CELLS = 100_000  # rows × terms, above which there are no refits by default
CORRECTED = ("c_index", "calibration_slope", "ibs", "auc", "brier")
BINS = 20
TOLERANCE = 1e-2  # of a refit's cost. A finer one only polishes the coefficients of the competing causes.


def bootstrap_refits(model: LinearModel, cohort: Cohort, times: Floats, settings: Evaluation) -> Section:
    """Return the optimism-corrected scores and the instability."""
    sample, refits, seed = model.inputs.sample(cohort), settings.refits, settings.seed
    assert model.estimates is not None
    if model.estimates.solver.penalty:
        return Section([note(narrative.PENALISED)])
    if cohort.units.max() < cohort.patient_codes.max():  # a set drawn twice would be one stratum with tied events
        return Section([note(narrative.MATCHED_SETS)])
    if refits is None and sample.x.size > MAX_CELLS:
        return Section([note(narrative.TOO_LARGE)])
    observed = pd.DataFrame({"id": cohort.ids, **outcome_columns(sample.outcome)})
    observed = observed.assign(**CensoringModel.fit(cohort, times).columns(cohort.covariates))
    if cohort.strata is not None:
        observed["stratum"] = cohort.outcome.strata
    strata = model.inputs.strata_of(cohort.covariates)

    def predictions_of(fitted: LinearModel) -> pd.DataFrame:
        prediction = fitted.prediction(sample.x, strata)
        curves = curve_columns(prediction, times) if cohort.entry is None else {}
        return pd.concat([observed, pd.DataFrame({"risk": prediction.risk, **curves})], axis=1)

    original = predictions_of(model)
    scored, slope = followed_times(original), slope_of(original)
    apparent = _scores(original, scored, slope, np.ones((len(cohort), 1), int))

    optimism, risks, shrunk = [], [], 0
    for counts, refitted in _refitted(model, sample, cohort.units, refits or DEFAULT_REFITS, seed):
        rows = predictions_of(refitted)
        scores = _scores(rows, scored, slope, np.column_stack([counts, np.ones_like(counts)]))
        shrunk += bool(refitted.shrunk_covariates)
        optimism.append(np.hstack([scores[name][..., 0] - scores[name][..., 1] for name in CORRECTED]))
        if len(scored):
            risks.append(_risk_by(scored[-1], rows))

    labels, lines = metric_names(original), []
    for name in CORRECTED:
        is_by_time = apparent[name].ndim > 1
        lines += [f"{labels[name]} at {time_key(time)}" for time in scored] if is_by_time else [labels[name]]
    table = pd.DataFrame({"metric": lines, "apparent": np.hstack([apparent[name][..., 0] for name in CORRECTED])})
    table["optimism"] = pd.DataFrame(optimism).mean()
    table = table.assign(corrected=table["apparent"] - table["optimism"]).dropna()
    methods = narrative.refit_methods(len(optimism), shrunk)
    section = Section(scoring_methods=[methods], tables={"optimism_corrected": table})
    if len(table):
        section += Section([caveat(narrative.corrected(*table.iloc[0][["metric", "apparent", "corrected"]]))])
    if not risks:
        return section
    return section + _instability(_risk_by(scored[-1], original), np.array(risks), scored[-1], settings.time_unit_)


def _scores(rows: pd.DataFrame, times: Floats, slope: Slope, counts: Indices) -> dict[str, Floats]:
    """Return the metrics, [..., samples], of the samples that repeat each row by its `counts` [rows, samples]."""
    slopes = np.full(counts.shape[1], np.nan)
    if not np.isnan(slope.value):
        outcome, predicted = outcome_of(rows), log_hazards_at(rows, times[-1:])[:, 0]
        samples = [np.repeat(np.arange(len(rows)), each) for each in counts.T]
        slopes[:] = [slope.again(outcome[drawn], predicted[drawn], times[-1]) for drawn in samples]
    return statistics(rows, times)(counts.astype(float)) | {"calibration_slope": slopes}


def _refitted(
    model: LinearModel, sample: Sample, units: Indices, refits: int, seed: int
) -> Iterator[tuple[Indices, LinearModel]]:
    """Yield how often each row is in a resample of the patients, and the regression on it."""
    assert model.estimates is not None
    assert model.solution is not None
    rng, patients = np.random.default_rng(seed), units.max() + 1
    whole = model.estimates.solver
    solver = _QuickSolver(model.loss, model.design, None, whole.left_out, TOLERANCE, whole.precisions)
    for _ in range(refits):
        counts = np.bincount(rng.integers(patients, size=patients), minlength=patients)[units]
        resample = sample[np.repeat(np.arange(len(counts)), counts)]
        if resample.outcome.event.any():
            solution = solver.refit(resample, model.solution)
            refitted = replace(model, coef=solution.coef, bias=solution.bias, solution=solution)
            refitted.calibrate(resample)
            yield counts, refitted


class _QuickSolver(Solver):
    def fit(self, expanded: Sample, patients: Indices | None, start: Solution | None, prior: Floats | None) -> Solution:
        return _quick_fit(self, expanded, start, prior) or super().fit(expanded, patients, start, prior)


def _quick_fit(solver: Solver, sample: Sample, start: Solution | None, prior: Floats | None) -> Solution | None:
    """Refit Cox's model, or one for each cause, by its own formulas: five times as fast as the solver for any loss.

    Return None for another model, or if the formulas find no estimate.
    """
    loss, outcomes = solver.loss, solver.outcomes(sample.outcome)
    if not isinstance(loss.of_interest, Cox) or not loss.of_interest.efron:
        return None
    terms = ~aliased_terms(covariance_within(compared_rows(sample.outcome, loss), sample.x))[0]
    if not terms.any():
        return None
    shape = len(outcomes), len(terms)
    coef, diverging = np.zeros(shape), np.zeros(shape, bool)
    for cause, outcome in enumerate(outcomes):
        if solver.left_out is not None and solver.left_out[cause]:
            continue
        guess = None if start is None else start.coef.reshape(shape)[cause, terms]
        root = None if prior is None else prior.reshape(-1, *shape)[:, cause, terms]
        precision = None if root is None else loss.weight_unit_ * root.T @ root
        regression = CoxRegression(replace(outcome, competing=None))
        fit = regression.fit(sample.x[:, terms], guess, allows_infinite=True, prior=precision)
        if fit is None:
            return None
        coef[cause, terms] = fit.coef
        diverging[cause, terms] = fit.covariance.diagonal() * loss.weight_unit_ > DIVERGING_ERROR**2
    solution = Solution.without_errors(coef.ravel(), np.zeros(loss.outputs), converged=True)
    return replace(solution, diverging=diverging.ravel())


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
