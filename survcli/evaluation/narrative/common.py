"""Sentences and phrases that the reports of every kind of outcome share."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pandas as pd

from survcli.cohort import Cohort, VisitCohort, counted_patients
from survcli.data.table.dates import DAYS
from survcli.data.table.labels import BLANK
from survcli.errors import counted, listing
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.findings import Finding, caveat
from survcli.stats.bootstrap import ENOUGH_FOR_PERCENTILES, default_resamples

if TYPE_CHECKING:  # importing it loads torch, which `survcli runs` does not need
    from survcli.models.base import Model

MOST_DIGITS = 6
PATIENTS = {"train": "training", "val": "validation", "test": "test"}
OPTIMISTIC = "; no patients were kept for testing, so this is optimistic."
APPLIED_UNCHANGED = "The saved model, with its preprocessing and risk groups, was applied unchanged."


def interval(
    value: float, lower: float, upper: float, digits: int = 3, against: float | None = None, signed: bool = False
) -> str:
    """Return an estimate in the form '0.712 (95% CI 0.655 to 0.768)'.

    It gets more than `digits` decimals if its bounds would look equal. So it does if it is compared `against` a
    value, such as 0 for a difference, and a bound that excludes that value would look equal to it.
    """
    apart = [(lower, upper)] if lower < upper else []
    if against is not None and (lower > against or upper < against):
        apart += [(lower, against), (upper, against)]
    while digits < MOST_DIGITS and any(round(one, digits) == round(other, digits) for one, other in apart):
        digits += 1
    sign = "+" if signed else ""
    shown = (f"{each:{sign}z.{digits}f}" if abs(each) < 1e7 else f"{each:{sign}.2g}" for each in (value, lower, upper))
    return "{} (95% CI {} to {})".format(*shown)


def duration(time: float, unit: str | None) -> str:
    """Return a phrase such as '90 days', or '3 years' for 1,095 days. Without a unit it is 'time 90'."""
    if unit is None:
        return f"time {time:g}"
    years = round(time / DAYS["years"])
    if unit == "days" and years and 365 * years <= time <= DAYS["years"] * years + 0.75:
        time, unit = years, "years"
    return f"{time:g} {unit.removesuffix('s') if time == 1 else unit}"


def durations(times: Iterable[float | str], unit: str | None) -> str:
    """Return a phrase such as '90 days and 1 year'."""
    return listing((duration(float(time), unit) for time in times), 100)


def scored_patients(role: str, predictions: pd.DataFrame) -> str:
    """Return a phrase such as '177 test patients'."""
    kind = "cross-validated" if "fold" in predictions else PATIENTS[role]
    return counted_patients(predictions["id"], "clustered" in predictions, f"{kind} patient")


def about_intervals(rows: int, settings: Evaluation) -> str:
    resamples = settings.resamples or default_resamples(rows)
    kind = "percentile" if resamples >= ENOUGH_FOR_PERCENTILES else "standard-error"
    return f"The 95% intervals are {kind} intervals from {resamples:,} bootstrap resamples of patients."


def preprocessing(cohort: Cohort, model: "Model") -> str:
    """Say how the columns that the model uses were encoded."""
    variables = model.inputs.encoder.variables
    if not variables:
        return ""
    coded = "categories were coded as indicators and " if any(variable.levels for variable in variables) else ""
    encoding = f"Using only the rows that the model learned from, {coded}covariates were standardised."
    return " ".join(filter(None, [encoding, missing_values(cohort, model), _strata(cohort, model)]))


def missing_values(cohort: Cohort, model: "Model", is_new: bool = False) -> str:
    """Say how many blanks the model met in this cohort, its own or a new one, and what it did with them."""
    variables = {variable.name: variable for variable in model.inputs.encoder.variables}
    blanks = cohort.covariates.isna().sum()
    blanks = blanks[(blanks > 0) & blanks.index.isin(variables)]
    by_handling: dict[str, list[str]] = {}
    for name, count in blanks.items():
        variable = variables[str(name)]
        handling = f"took the training rows' {'commonest level' if variable.levels else 'median'}"
        if isinstance(cohort, VisitCohort):
            handling = (
                "took the patient's last earlier value, or else the training rows' median or commonest level, and had "
                "an indicator if the training rows had any"
            )
        elif any(term.level == BLANK for term in variable.terms):
            handling = "were a level of their own" if variable.levels else f"{handling}, with an indicator"
        by_handling.setdefault(handling, []).append(f"{name} ({count:,})")
    clauses = [f"in {listing(names)} {handling}" for handling, names in by_handling.items()]
    where = "In the new cohort" if is_new else "For prediction"
    return f"{where}, missing values {'; those '.join(clauses)}." if clauses else ""


def _strata(cohort: Cohort, model: "Model") -> str:
    if not cohort.strata:
        return ""
    role = "had its own baseline hazard" if model.inputs.strata else "entered as a covariate"
    if cohort.units.max() < cohort.patient_codes.max():
        role += ", but the small ones were kept whole in splits and resamples, and their curves use a pooled baseline"
    return f'Each stratum of "{cohort.strata}" {role}.'


def far_rows(rows: pd.DataFrame) -> str:
    if "far" not in rows or not rows["far"].any():
        return ""
    return (
        f'"far" marks {int(rows["far"].sum()):,} of {counted(len(rows), "row")}, for lying far from all training '
        "patients. The model cannot extrapolate, and answers as for the nearest of them."
    )


def against_baselines(
    table: pd.DataFrame, metric: str, predicts: bool = True, loss: str | None = None
) -> list[Finding]:
    """Return a sentence for each baseline in a `baseline_table`. Higher is better, unless it compares a `loss` column.

    Unless the model `predicts`, it is not said to beat anything: a baseline that fits noise is easily beaten.
    """
    findings = []
    for row in table[1:].dropna(subset="difference_lower").itertuples():
        difference = row.difference, row.difference_lower, row.difference_upper
        if not any(difference):
            findings.append(caveat(f"It has the same {metric} as the {row.model}."))
            continue
        standing = Standing.of_loss(*difference, getattr(row, loss)) if loss else Standing.of(*difference)
        verb, claim = standing.verb, standing.claim
        if standing is Standing.BETTER and not predicts:
            verb, claim = "is no worse than", None
        shown = interval(*difference, against=0, signed=True)
        findings.append(caveat(f"It {verb} the {row.model}, with a difference in {metric} of {shown}.", claim))
    return findings
