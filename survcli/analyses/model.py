"""How the model was made, and the tables and figures that its own fit reports."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from survcli.analyses.base import EVERY_KIND, Analysis, Developed, Exhibit, Heading
from survcli.analyses.drawing import BLUE, RED, WIDTH
from survcli.cohort import Cohort
from survcli.evaluation.metrics import COLUMN_HEADINGS
from survcli.evaluation.predictors.base import far_rows, missing_values
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.base import Model
from survcli.outcomes import ANY_OUTCOME


def describe_model(given: Developed) -> Section:
    model = given.predictor.model
    return Section(
        [note(far_rows(given.predictions.of_split("test").rows))],
        methods=[_preprocessing(given.cohort, model), model.description],
        metrics=model.metrics,
        tables=model.tables,
    )


def _preprocessing(cohort: Cohort, model: "Model") -> str:
    """Say how the columns that the model uses were encoded."""
    variables = model.inputs.encoder.variables
    if not variables:
        return ""
    coded = "categories were coded as indicators and " if any(variable.levels for variable in variables) else ""
    encoding = f"Using only the rows that the model learned from, {coded}covariates were standardised."
    return " ".join(filter(None, [encoding, missing_values(cohort, model), _strata(cohort, model)]))


def _strata(cohort: Cohort, model: "Model") -> str:
    if not cohort.strata:
        return ""
    role = "had its own baseline hazard" if model.inputs.strata else "entered as a covariate"
    if cohort.units.max() < cohort.patient_codes.max():
        role += ", but the small ones were kept whole in splits and resamples, and their curves use a pooled baseline"
    return f'Each stratum of "{cohort.strata}" {role}.'


def draw_smoothing(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((WIDTH, 3.2))
    axes, error, chosen = figure.subplots(), points.columns[1], points[points["selected"]]
    axes.plot(points["sigma"], points[error], ".-", color=BLUE)
    axes.plot(chosen["sigma"], chosen[error], "o", color=RED)
    axes.set(xscale="log", xlabel="σ", ylabel=f"Leave-one-out {COLUMN_HEADINGS.get(error, error.upper())}")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.set_title(f"σ = {chosen['sigma'].iloc[0]:.3g}", color=RED)
    return figure


def draw_training(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure = Figure((WIDTH, 3))
    axes, chosen = figure.subplots(), points[points["chosen"]]
    for _, curve in points.groupby("network"):
        axes.plot(curve["epoch"], curve["cost"], color=BLUE, linewidth=1)
    axes.plot(chosen["epoch"], chosen["cost"], "o", color=RED, markersize=4)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Epoch", ylabel="Held-out cost")
    return figure


ANALYSIS = Analysis(
    label="the description of the model",
    run=describe_model,
    needs=Developed,
    supports=ANY_OUTCOME,
    kinds=EVERY_KIND,
    tables={
        "ensemble": Exhibit(
            "Ensemble",
            "Each kind's iterations, cross-validated cost, and share of the average.",
            Heading.MODEL,
            is_detail=True,
        ),
        "blocks": Exhibit(
            "What each block of columns adds",
            "The gain is in cross-validated log partial likelihood over the clinical covariates alone, among the "
            "training and validation patients who have the block. Above 3 it is clear. The score is multiplied by the "
            "weight.",
            Heading.EXPLANATION,
        ),
        "block_columns": Exhibit(
            "Strongest columns of each block",
            "Each column's share of the score's squared coefficients. Correlated columns stand in for each other, so "
            "this describes the score, and is no list of discoveries.",
            Heading.EXPLANATION,
            is_detail=True,
        ),
        "smoothing": Exhibit(
            "Smoothing",
            "Leave-one-patient-out scores at each σ, without the test set; the first chooses.",
            Heading.SELECTION,
        ),
        "widths": Exhibit("Width of each covariate", "A narrower one counts for more.", Heading.MODEL, is_detail=True),
        "stability": Exhibit(
            "Stability across seeds",
            "Each restart on the validation set, with the ARI of its clusters against the chosen one's.",
            Heading.PHENOTYPES,
        ),
    },
    figures={
        "smoothing": Exhibit(
            "Smoothing",
            "The leave-one-patient-out error against σ, without the test set.",
            Heading.SELECTION,
            draw=draw_smoothing,
        ),
        "training": Exhibit(
            "Training",
            "The cost on held-out cases, averaged over any folds; the dot marks the epoch that was kept.",
            Heading.MODEL,
            is_detail=True,
            draw=draw_training,
        ),
    },
)
