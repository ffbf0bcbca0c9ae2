"""These sentences say whether the model had enough patients, and how much its own patients flatter it."""

from survcli.errors import counted
from survcli.evaluation.narrative.common import duration

SHRINKAGE = "a calibration slope of at least 0.9 on new patients"
OPTIMISM = "an apparent R² at most 0.05 too high"
OVERALL_RISK = "the overall risk within 0.05 at each horizon"
NO_SAMPLE_SIZE = "Riley's sample size criteria are left out: they do not allow for weights or several events a patient."
MATCHED_SETS = "The scores of matched sets are not corrected for optimism. Use split=kfold to validate the model."
PENALISED = "A penalised regression's scores are not corrected for optimism. Use split=kfold to validate it."
ONLY_REGRESSIONS = "evaluation.refits is for model=linear. Use split=kfold to validate another model on everyone."
TOO_LARGE = "The scores of a cohort this large are not corrected for optimism by default. Add evaluation.refits=200."


def sample_size(terms: int, r2: float, needed: float, patients: int) -> str:
    return (
        f"By Riley's criteria, a regression on {counted(terms, 'term')} with an anticipated Nagelkerke R² of {r2:g} "
        f"needs {needed:,.0f} patients, and {patients:,} were used for development."
    )


def refit_methods(refits: int, shrunk: int) -> str:
    """`shrunk` counts the refits that needed a prior."""
    prior = f" In {shrunk} of them, covariates with a level of hardly any events were penalised by a normal prior."
    return (
        "Optimism and instability were estimated by fitting the regression's coefficients and baseline hazard "
        f"again to {refits} bootstrap resamples of the patients.{prior if shrunk else ''}"
    )


def infinite_coefficients(terms: list[str]) -> str:
    return f"The regression has no finite estimate for {', '.join(terms)}. Add model.penalty=1."


def corrected(metric: str, apparent: float, corrected: float) -> str:
    return (
        f"Corrected for optimism by the bootstrap, {metric} is {corrected:.3f} rather than the apparent {apparent:.3f}."
    )


def instability(error: float, time: float, unit: str | None) -> str:
    return (
        f"With another sample of this size, a patient's risk by {duration(time, unit)} would move by {error:.3f} on "
        "average."
    )
