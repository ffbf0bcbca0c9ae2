"""This is the Cox table of a paper: each level against its reference, and each number between its quartiles.

Every ratio compares two patients who differ in one covariate, so it is also right for splines and interactions.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Sample
from survcli.data.design import Design
from survcli.data.encoder import Variable
from survcli.data.inputs import Inputs
from survcli.data.table.labels import BLANK
from survcli.evaluation.narrative import regression as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.survival.groups import FEWEST_SHOWN
from survcli.findings import note
from survcli.losses.competing import CompetingRisks
from survcli.models.linear import kind_of_hazard
from survcli.models.missing import Estimates, filled, fit_pooled
from survcli.training.newton import Solution
from survcli.training.solver import Solver

MAX_ROWS_FITTED = 2_000_000  # summed over the univariable regressions
ROUNDING = 1e-9  # a difference in a standardised term


class Level(NamedTuple):
    """This is one row of the table: the patients whom it counts, and the two values whose hazards it compares."""

    label: str
    rows: Flags
    value: float | str
    against: float | str


def hazard_ratios(estimates: Estimates, inputs: Inputs) -> Section:
    """Tabulate the univariable and the adjusted hazard ratios of the event of interest."""
    design, cohort, adjusted = estimates.design, estimates.cohort, estimates.of_interest
    variables = design.encoder.variables
    levels = {variable.name: list(_levels(variable, cohort)) for variable in variables}
    usual = {variable.name: _usual(variable, levels[variable.name]) for variable in variables}
    is_small = len(cohort) * sum(len(_imputations(name, estimates)) for name in levels) <= MAX_ROWS_FITTED
    rows = []
    for name, own_levels in levels.items():
        main = np.array([column.variables == (name,) for column in design.columns])
        alone = _univariable(name, main, estimates, inputs) if is_small and main.any() else None
        modifiers = {other: usual[other] for other in _modifiers(name, design)}
        for level, contrast in zip(own_levels, _contrasts(name, own_levels, usual, design), strict=True):
            row = {"covariate": name, "level": level.label, **_counts(cohort, level.rows)}
            row |= _ratio("univariable", alone, contrast[main]) | _ratio("adjusted", adjusted, contrast)
            if level.value == level.against:
                row["note"] = narrative.REFERENCE
            else:
                row["note"] = narrative.NOT_ESTIMABLE if np.isnan(row["adjusted"]) else narrative.held_at(modifiers)
            rows.append(row)
    table = pd.DataFrame(rows).astype({"n": "Int64", "events": "Int64"}).drop(columns="univariable_p")
    table = table.rename(columns={"adjusted_p": "p"})
    findings = [] if is_small else [note(narrative.NO_UNIVARIABLE)]
    if adjusted.covariance is None:
        findings.append(note(narrative.PENALISED))
    if isinstance(estimates.solver.loss, CompetingRisks):
        table["hazard"] = kind_of_hazard(estimates.solver.loss)
    figures = {"forest": table} if table["adjusted"].notna().any() else {}
    return Section(findings, tables={"hazard_ratios": table}, figures=figures)


def _levels(variable: Variable, cohort: Cohort) -> Iterator[Level]:
    column = cohort.covariates[variable.name]
    known = column.notna().to_numpy()
    if variable.levels is not None:
        codes, _ = variable.codes(column)
        for code, label in enumerate(variable.levels):
            yield Level(label, (codes == code) & (known | (label == BLANK)), label, variable.levels[0])
        return
    values = column.to_numpy(float)
    distinct = np.unique(values[known])
    if len(distinct) == 2:
        yield from (Level(f"{value:g}", values == value, value, distinct[0]) for value in distinct)
    elif len(distinct) > 2:
        low, high = _compared_values(cohort.values_held(variable.name).to_numpy(float))
        yield Level(narrative.between(high, low), known, high, low)
    if any(term.level == BLANK for term in variable.terms):
        yield Level(narrative.blank_against(float(variable.fill)), ~known, np.nan, variable.fill)


def _compared_values(values: Floats) -> tuple[float, float]:
    """Return the quartiles. If they are the same value, return that value and the median of those beyond it."""
    low, high = np.quantile(values, [0.25, 0.75]).tolist()
    if low < high:
        return low, high
    above, below = values[values > low], values[values < low]
    return (low, float(np.median(above))) if len(above) >= len(below) else (float(np.median(below)), high)


def _usual(variable: Variable, levels: list[Level]) -> float | str:
    """Return the value at which a covariate is held: its reference level, or else its median."""
    return levels[0].value if levels[0].value == levels[0].against else variable.fill


def _modifiers(name: str, design: Design) -> list[str]:
    partners = (other for column in design.columns if name in column.variables for other in column.variables)
    return [other for other in dict.fromkeys(partners) if other != name]


def _contrasts(name: str, levels: list[Level], usual: dict[str, float | str], design: Design) -> Floats:
    """Return the difference in the standardised terms that each level's comparison makes, [levels, terms]."""
    values = [level.value for level in levels] + [level.against for level in levels]
    patients = pd.DataFrame({**usual, name: values})
    first, second = np.split(design.expand(design.encoder.transform(patients)), 2)
    return np.where(np.abs(first - second) < ROUNDING, 0, first - second)


def _counts(cohort: Cohort, rows: Flags) -> dict[str, Any]:
    patients = cohort.ids[rows].nunique()
    if patients < FEWEST_SHOWN:
        return {"n": pd.NA, "events": pd.NA}
    return {"n": patients, "events": cohort.event[rows].sum()}


def _ratio(name: str, solution: Solution | None, contrast: Floats) -> dict[str, float]:
    """Return a contrast's hazard ratio with its interval and p-value, as far as the solution has them."""
    estimate, error, freedom, used = np.nan, np.nan, np.inf, contrast != 0
    if solution is not None and used.any():
        estimate = float(contrast @ solution.coef)
        if solution.covariance is not None:
            error = np.sqrt(contrast[used] @ solution.covariance[np.ix_(used, used)] @ contrast[used])
            estimate, freedom = estimate if np.isfinite(error) else np.nan, solution.freedom_of(used)
    margin = stdtrit(freedom, 0.975) * error
    with np.errstate(all="ignore"):
        ratio, lower, upper = np.exp([estimate, estimate - margin, estimate + margin])
        p = 2 * stdtr(freedom, -np.abs(np.divide(estimate, error)))
    return {name: ratio, f"{name}_lower": lower, f"{name}_upper": upper, f"{name}_p": p}


def _imputations(name: str, estimates: Estimates) -> list[pd.DataFrame]:
    """Return each imputation of a covariate, or just one if it has no blanks to impute."""
    return [table[[name]] for table in estimates.completed if name in table] or [pd.DataFrame()]


def _univariable(name: str, main: Flags, estimates: Estimates, inputs: Inputs) -> Solution:
    """Fit one covariate's `main` terms without a penalty, on the adjusted model's rows, strata and imputations."""
    cohort, loss, design = estimates.cohort, estimates.solver.loss, estimates.design
    outcome = cohort.stratified_by(inputs.strata)
    if isinstance(loss, CompetingRisks):
        outcome = loss.by_cause(outcome)[0]
    encoder = design.encoder.replace(variables=[each for each in design.encoder.variables if each.name == name])
    alone = replace(design, encoder=encoder, formula=list(compress(design.columns, main)))
    solver = Solver(loss.of_interest, design=alone)
    samples = [
        Sample(encoder.transform(filled(cohort, columns).covariates), outcome)
        for columns in _imputations(name, estimates)
    ]
    return fit_pooled(solver, samples) if len(samples) > 1 else solver(samples[0], cohort.patient_codes)
