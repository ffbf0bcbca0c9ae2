"""Refitting a regression to bootstrap resamples shows its optimism, and how unstable its predictions are.

The optimism is Harrell's: each refit's score on its own resample, less its score on the original patients. The plot
of instability follows Riley and Collins (2023).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.analyses.drawing import BLUE, GREY
from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Sample
from survcli.data.table.predictions import outcome_columns
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.calibration import slope_of
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.compare import metric_lines
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.survival import curve_columns
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.models.linear import LinearModel
from survcli.outcomes import OF_A_COHORT
from survcli.stats.calibration import Slope
from survcli.time_units import duration

DEFAULT_REFITS = 200
MAX_CELLS = 100_000  # rows × terms, above which there are no refits by default
CORRECTED = ("c_index", "calibration_slope", "ibs", "auc", "brier")
BINS = 20
MATCHED_SETS = "The scores of matched sets are not corrected for optimism. Use split=kfold to validate the model."
PENALISED = "A penalised regression's scores are not corrected for optimism. Use split=kfold to validate it."
ONLY_REGRESSIONS = "evaluation.refits is for model=linear. Use split=kfold to validate another model on everyone."
TOO_LARGE = "The scores of a cohort this large are not corrected for optimism by default. Add evaluation.refits=200."


def _is_asked_for(given: Developed) -> bool:
    """By default, only a regression without test patients is refitted."""
    model = given.predictor.model
    return bool(model.term_count and (given.settings.refits or (not given.is_test and model.as_regression())))


def _run(given: Developed) -> Section:
    regression = given.predictor.model.as_regression()
    if regression is None:
        return Section([note(ONLY_REGRESSIONS)])
    return bootstrap_refits(regression, given.learning, given.times, given.settings)


def bootstrap_refits(model: LinearModel, cohort: Cohort, times: Floats, settings: Evaluation) -> Section:
    """Return the optimism-corrected scores and the instability."""
    sample, refits, seed = model.inputs.sample(cohort), settings.refits, settings.seed
    assert model.estimates is not None
    if model.estimates.solver.penalty:
        return Section([note(PENALISED)])
    if cohort.units.max() < cohort.patient_codes.max():  # a set drawn twice would be one stratum with tied events
        return Section([note(MATCHED_SETS)])
    if refits is None and sample.x.size > MAX_CELLS:
        return Section([note(TOO_LARGE)])
    observed = pd.DataFrame({"id": cohort.ids, **outcome_columns(sample.outcome)})
    observed = observed.assign(**CensoringModel.fit(cohort, times).columns(cohort.covariates))
    if cohort.strata is not None:
        observed["stratum"] = cohort.outcome.strata
    strata = model.inputs.strata_of(cohort.covariates)

    def predictions_of(fitted: LinearModel) -> SurvivalPredictions:
        prediction = fitted.prediction(sample.x, strata)
        curves = curve_columns(prediction, times) if cohort.entry is None else {}
        return SurvivalPredictions(pd.concat([observed, pd.DataFrame({"risk": prediction.risk, **curves})], axis=1))

    original = predictions_of(model)
    scored, slope = original.scored_times, slope_of(original)
    apparent = _scores(original, scored, slope, np.ones((len(cohort), 1), int))

    optimism, risks, shrunk = [], [], 0
    for counts, refitted in _refitted(model, sample, cohort.units, refits or DEFAULT_REFITS, seed):
        rows = predictions_of(refitted)
        scores = _scores(rows, scored, slope, np.column_stack([counts, np.ones_like(counts)]))
        shrunk += bool(refitted.shrunk_covariates)
        optimism.append(np.hstack([scores[name][..., 0] - scores[name][..., 1] for name in CORRECTED]))
        if len(scored):
            risks.append(_risk_by(scored[-1], rows))

    lines = [line for name in CORRECTED for line in metric_lines(name, original.labels[name], scored)]
    table = pd.DataFrame({"metric": lines, "apparent": np.hstack([apparent[name][..., 0] for name in CORRECTED])})
    table["optimism"] = pd.DataFrame(optimism).mean()
    table = table.assign(corrected=table["apparent"] - table["optimism"]).dropna()
    methods = _refit_methods(len(optimism), shrunk)
    section = Section(scoring_methods=[methods], tables={"optimism_corrected": table})
    if len(table):
        section += Section([caveat(_about_correction(*table.iloc[0][["metric", "apparent", "corrected"]]))])
    if not risks:
        return section
    return section + _instability(_risk_by(scored[-1], original), np.array(risks), scored[-1], settings.time_unit_)


def _scores(rows: SurvivalPredictions, times: Floats, slope: Slope, counts: Indices) -> dict[str, Floats]:
    """Return the metrics, [..., samples], of the samples that repeat each row by its `counts` [rows, samples]."""
    slopes = np.full(counts.shape[1], np.nan)
    if not np.isnan(slope.value):
        outcome, predicted = rows.outcome, rows.log_hazards(times[-1:])[:, 0]
        samples = [np.repeat(np.arange(len(rows)), each) for each in counts.T]
        slopes[:] = [slope.again(outcome[drawn], predicted[drawn], times[-1]) for drawn in samples]
    return rows.scored_on(times).statistics(CORRECTED)(counts.astype(float)) | {"calibration_slope": slopes}


def _refitted(
    model: LinearModel, sample: Sample, units: Indices, refits: int, seed: int
) -> Iterator[tuple[Indices, LinearModel]]:
    """Yield how often each row is in a resample of the patients, and the regression on it."""
    assert model.estimates is not None
    assert model.solution is not None
    rng, patients = np.random.default_rng(seed), units.max() + 1
    solver = replace(model.estimates.solver, is_quick=True)
    for _ in range(refits):
        counts = np.bincount(rng.integers(patients, size=patients), minlength=patients)[units]
        resample = sample[np.repeat(np.arange(len(counts)), counts)]
        if resample.outcome.event.any():
            solution = solver.refit(model.design, model.design.sample(resample), model.solution)
            refitted = replace(model, coef=solution.coef, bias=solution.bias, solution=solution)
            refitted.calibrate(resample)
            yield counts, refitted


def _risk_by(time: float, rows: SurvivalPredictions) -> Floats:
    return rows.probabilities(np.array([time]))[:, 0]


def _instability(original: Floats, refitted: Floats, time: float, unit: str | None) -> Section:
    """Summarise the `refitted` risks [refits, patients] within groups of the `original` risk."""
    error = float(np.abs(refitted - original).mean())
    groups = np.array_split(original.argsort(kind="stable"), max(1, min(BINS, len(original) // FEWEST_SHOWN)))
    lower, upper = np.quantile(refitted, [0.025, 0.975], 0)
    patients = pd.DataFrame({"risk": original, "lower": lower, "upper": upper})
    points = pd.DataFrame([patients.iloc[rows].mean() for rows in groups]).assign(time=time)
    return Section(
        [note(_about_instability(error, time, unit))],
        metrics={"instability": error},
        figures={"instability": points},
    )


def _refit_methods(refits: int, shrunk: int) -> str:
    """`shrunk` counts the refits that needed a prior."""
    prior = f" In {shrunk} of them, covariates with a level of hardly any events were penalised by a normal prior."
    return (
        "Optimism and instability were estimated by fitting the regression's coefficients and baseline hazard "
        f"again to {refits} bootstrap resamples of the patients.{prior if shrunk else ''}"
    )


def _about_correction(metric: str, apparent: float, corrected: float) -> str:
    return (
        f"Corrected for optimism by the bootstrap, {metric} is {corrected:.3f} rather than the apparent {apparent:.3f}."
    )


def _about_instability(error: float, time: float, unit: str | None) -> str:
    return (
        f"With another sample of this size, a patient's risk by {duration(time, unit)} would move by {error:.3f} on "
        "average."
    )


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((4.2, 4.0))
    axes, time = figure.subplots(), points["time"].iloc[0]
    top = min(1, 1.05 * points["upper"].max()) or 1
    axes.plot([0, top], [0, top], color=GREY, linewidth=0.6)
    axes.fill_between(points["risk"], points["lower"], points["upper"], color=BLUE, alpha=0.15, lw=0)
    axes.vlines(points["risk"], points["lower"], points["upper"], color=BLUE, lw=1)
    axes.set(xlim=(0, top), ylim=(0, top), aspect="equal", ylabel="Risk from the refitted models")
    axes.set_xlabel(f"Predicted risk by {duration(time, time_unit)}")
    return figure


ANALYSIS = Analysis(
    label="the correction for optimism",
    run=_run,
    needs=Developed,
    supports=OF_A_COHORT,
    key="refits",
    when=_is_asked_for,
    tables={
        "optimism_corrected": Exhibit(
            "Scores corrected for optimism",
            "The apparent score is on the patients that the regression was fitted to. The optimism is how much a "
            "regression fitted to a bootstrap resample scores better there than on the original patients.",
            Heading.STABILITY,
            leads=True,
        ),
    },
    figures={
        "instability": Exhibit(
            "Instability of the predictions",
            "The range that holds 95% of a patient's risks when the regression is fitted again to bootstrap resamples, "
            "averaged within groups of predicted risk.",
            Heading.STABILITY,
            draw=draw,
        ),
    },
)
