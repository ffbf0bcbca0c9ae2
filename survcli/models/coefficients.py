"""A regression's coefficients are reported as hazard ratios, in the units of the user's covariates."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from survcli.data.design import Design, Factor
from survcli.data.encoder import Variable
from survcli.training.newton import Solution


def coefficient_table(
    design: Design, solution: Solution, penalised: bool = False, rescale: float | None = None
) -> pd.DataFrame:
    """Tabulate log hazard ratios per unit of each covariate as the user has it, or against the reference level.

    Intervals and p-values are Wald's. Coefficients that are multiplied by `rescale` have neither.
    """
    scale = np.array([column.scale for column in design.columns])
    lost = np.isnan(solution.error) & (not penalised)
    coef, error = np.where(lost, np.nan, solution.coef / scale), solution.error / scale
    if rescale is not None:
        coef, error = coef * rescale, error * np.nan
    reasons = np.where(solution.aliased, "not estimable: determined by other terms", "not estimable: no finite maximum")
    margin = stdtrit(solution.degrees_of_freedom, 0.975) * error
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp([coef, coef - margin, coef + margin])
    return pd.DataFrame(
        {
            "term": design.names,
            "coef": coef,
            "se": error,
            "hr": ratio,
            "hr_lower": lower,
            "hr_upper": upper,
            "p": 2 * stdtr(solution.degrees_of_freedom, -np.abs(coef / error)),
            "note": np.where(lost, reasons, _notes(design)),
        }
    )


def _notes(design: Design) -> list[str]:
    """Say of each term what it is compared with, or why its ratio cannot be read alone."""
    variables = {variable.name: variable for variable in design.encoder.variables}
    splines = {factor.effect for column in design.columns for factor in column.factors if factor.knots}
    interacting = {factor for column in design.columns if len(column.factors) > 1 for factor in column.factors}
    notes = []
    for column in design.columns:
        factor = column.factors[0]
        if len(column.factors) > 1:
            notes.append("interaction")
        elif factor.effect in splines:
            notes.append("part of a spline")
        else:
            parts = [_reference(factor, variables[factor.variable]), "has an interaction" * (factor in interacting)]
            notes.append("; ".join(filter(None, parts)))
    return notes


def _reference(factor: Factor, variable: Variable) -> str:
    """Return what an indicator term is compared with. For a missing number, that is the median that fills it in."""
    if variable.levels:
        return f"against {variable.levels[0]}"
    return f"against the median, {variable.fill:g}" if factor.level else ""
