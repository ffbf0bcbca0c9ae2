"""Refits show how unstable a model's predictions are, and a regression's optimism.

The optimism is Harrell's: each bootstrap refit's score on its own resample, less its score on the original patients.
The plot of instability follows Riley and Collins (2023). Without a bootstrap, it shows the refits to halves of the
patients from which the model has its intervals.
"""

from collections.abc import Iterator, Sequence
from itertools import tee
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.analyses.drawing import BLUE, GREY
from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.table.predictions import outcome_columns
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.calibration import slope_of
from survcli.evaluation.censoring import CensoringModel
from survcli.evaluation.compare import metric_lines
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.predictors.refits import HALVES, bounds, margins, on_halves, quantile_for, rows_tried
from survcli.evaluation.predictors.survival import curve_columns
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.wording import DISCRIMINATION
from survcli.findings import caveat, note
from survcli.models.base import Recipe, SurvivalModel
from survcli.models.linear import LinearModel
from survcli.outcomes import OF_A_COHORT, WITH_INTERVALS
from survcli.stats.calibration import Slope
from survcli.stats.curves import FEW_AT_RISK
from survcli.stats.horizons import followed
from survcli.time_units import duration

DEFAULT_REFITS = 200
MAX_CELLS = 100_000  # rows × terms, above which there are no refits by default
CORRECTED = ("c_index", "calibration_slope", "ibs", "auc", "brier")
BINS = 20
MATCHED_SETS = "The scores of matched sets are not corrected for optimism. Use split=kfold to validate the model."
PENALISED = "A penalised regression's scores are not corrected for optimism. Use split=kfold to validate it."
TOO_LARGE = "The scores of a cohort this large are not corrected for optimism by default. Add evaluation.refits=200."


def _is_bootstrapped(given: Developed) -> bool:
    """By default, only a regression without test patients is."""
    return bool(given.predictor.model.as_regression() and (given.settings.refits or not given.is_test))


def _is_asked_for(given: Developed) -> bool:
    predictor = given.predictor
    return bool(predictor.model.term_count and (predictor.refits or given.settings.refits or _is_bootstrapped(given)))


def _run(given: Developed) -> Section:
    model, settings, section = given.predictor.model, given.settings, Section()
    if _is_bootstrapped(given):
        section = bootstrap_refits(model, given.learning, given.times, given.recipe, settings)
    refits = () if given.predictor.intervals.is_unpenalised else given.predictor.refits
    if not (refits or model.as_regression()):
        refits = on_halves(model, given.learning, given.recipe, settings.refits or HALVES, settings.seed)
    if refits and "instability" not in section.figures:
        section += _of_halves(model, refits, given.learning, given.times, settings.time_unit_)
    return section


def _of_halves(
    model: SurvivalModel, refits: Sequence[SurvivalModel], learning: Cohort, times: Floats, unit: str | None
) -> Section:
    if not len(last := followed(learning.outcome, times, FEW_AT_RISK)[-1:]):
        return Section()
    patients = learning[rows_tried(learning)]
    own, *others = (each.predict(patients).from_start().incidence(last)[0, :, 0] for each in (model, *refits))
    methods = f"Instability was estimated by fitting the model again to {len(refits)} random halves of its patients."
    return Section(scoring_methods=[methods]) + _instability(own, others, last[0], unit)


def bootstrap_refits(
    model: LinearModel, cohort: Cohort, times: Floats, recipe: Recipe, settings: Evaluation
) -> Section:
    """Return the optimism-corrected scores and the instability."""
    sample, refits = model.inputs.sample(cohort), settings.refits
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

    def predictions_of(fitted: SurvivalModel) -> SurvivalPredictions:
        prediction = fitted.prediction(sample.x, strata)
        curves = curve_columns(prediction, times) if cohort.entry is None else {}
        return SurvivalPredictions(pd.concat([observed, pd.DataFrame({"risk": prediction.risk, **curves})], axis=1))

    original = predictions_of(model)
    scored, slope = original.scored_times, slope_of(original)
    apparent = _scores(original, scored, slope, np.ones((len(cohort), 1), int))

    optimism, risks, shrunk = [], [], 0
    resamples, to_fit = tee(_resamples(cohort, refits or DEFAULT_REFITS, settings.seed))
    for drawn, refitted in zip(resamples, model.estimator.refit(model, cohort, to_fit, recipe), strict=True):
        rows, counts = predictions_of(refitted), np.bincount(drawn, minlength=len(cohort))
        scores = _scores(rows, scored, slope, np.column_stack([counts, np.ones_like(counts)]))
        shrunk += bool(cast(LinearModel, refitted).shrunk_covariates)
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
        corrected = _about_correction(*table.iloc[0][["metric", "apparent", "corrected"]])
        section += Section([caveat(corrected, topic=DISCRIMINATION)])
    if not risks:
        return section
    return section + _instability(_risk_by(scored[-1], original), risks, scored[-1], settings.time_unit_)


def _scores(rows: SurvivalPredictions, times: Floats, slope: Slope, counts: Indices) -> dict[str, Floats]:
    """Return the metrics, [..., samples], of the samples that repeat each row by its `counts` [rows, samples]."""
    slopes = np.full(counts.shape[1], np.nan)
    if not np.isnan(slope.value) and rows.has_censoring_weights:
        outcome, predicted = rows.outcome, rows.log_hazards(times[-1:])[:, 0]
        samples = [np.repeat(np.arange(len(rows)), each) for each in counts.T]
        slopes[:] = [slope.again(outcome[drawn], predicted[drawn], times[-1]) for drawn in samples]
    return rows.scored_on(times).statistics(CORRECTED)(counts.astype(float)) | {"calibration_slope": slopes}


def _resamples(cohort: Cohort, count: int, seed: int) -> Iterator[Indices]:
    """Yield the rows of each resample of the patients that has an event."""
    rng, units = np.random.default_rng(seed), cohort.units
    size = units.max() + 1
    for _ in range(count):
        counts = np.bincount(rng.integers(size, size=size), minlength=size)[units]
        if counts[cohort.event].any():
            yield np.repeat(np.arange(len(units)), counts)


def _risk_by(time: float, rows: SurvivalPredictions) -> Floats:
    return rows.probabilities(np.array([time]))[:, 0]


def _instability(original: Floats, refitted: Sequence[Floats], time: float, unit: str | None) -> Section:
    """Summarise the `refitted` risks [refits, patients] within groups of the `original` risk."""
    error = float(np.abs(np.array(refitted) - original).mean())
    groups = np.array_split(original.argsort(kind="stable"), max(1, min(BINS, len(original) // FEWEST_SHOWN)))
    upper, lower = 1 - bounds(1 - original, margins(original, refitted, quantile_for(len(refitted)))).T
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
        f"When the model was refitted to resamples of its patients, a patient's risk by {duration(time, unit)} moved "
        f"by {error:.3f} on average."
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
    label="the refits for optimism and instability",
    kinds={"survival"},
    run=_run,
    needs=Developed,
    supports=OF_A_COHORT | WITH_INTERVALS,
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
            "A 95% range for a patient's risk, from how far it moves when the model is refitted to resamples of its "
            "patients. The ranges are averaged within groups of predicted risk.",
            Heading.STABILITY,
            draw=draw,
        ),
    },
)
