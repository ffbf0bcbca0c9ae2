"""The equation by which a regression predicts, written out so that a reader can compute a risk by hand."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.design import Design, Factor
from survcli.data.table.labels import BLANK
from survcli.data.table.predictions import time_key
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.section import Section
from survcli.losses.base import Loss
from survcli.models.linear import LinearModel

MAX_STRATA = 20
Line = tuple[str, str]  # a quantity, and what it equals
SURVIVAL_EQUATION = ("S(t)", "S0(t)^exp(LP)")
AFTER_ENTRY_EQUATION = ("S(t), given entry at u", "(S0(t) / S0(u))^exp(LP)")
FINE_GRAY_EQUATION = ("F(t)", "1 - S0(t)^exp(LP)")
CAUSE_SPECIFIC_EQUATION = (
    "F(t)",
    "the integral to t of S dH, where each cause has H = -log(S0) × exp(LP) and S = exp(-sum of all H). "
    "It needs S0 at every event time, which model/model.json holds.",
)
OTHER_STRATA = ("S0(t) of the other strata", "in model/model.json")


def equation(model: LinearModel, learning: Cohort, times: Floats) -> Section:
    """Tabulate the linear predictor, the definitions of its terms and the baseline survival at the `times`."""
    if learning.outcome.outcome_sampled is not None:  # such a sample has no baseline survival
        return Section()
    loss, design = model.loss, model.design
    coef, strata = np.split(model.coef, len(loss.directions)), _strata(model, learning)
    outputs = loss.outputs_by_cause(model.bias[None])  # of a patient whose linear predictor is zero
    suffixes = [""]  # of LP and S0, for each cause that the equation needs
    if not loss.competing_causes:
        lines = [SURVIVAL_EQUATION if learning.entry is None else AFTER_ENTRY_EQUATION]
    elif loss.is_subdistribution:
        lines = [FINE_GRAY_EQUATION]
    else:
        lines = [CAUSE_SPECIFIC_EQUATION]
        suffixes += [f"_{cause}" for cause in loss.competing_causes]
    for number, suffix in enumerate(suffixes):
        lines.append((f"LP{suffix}", _linear_predictor(design, coef[number])))
        lines += _baseline(f"S0{suffix}", loss.of_each_cause[number], outputs[number], times, strata)
    if len(strata) < max(1, len(model.inputs.known_strata)):
        lines.append(OTHER_STRATA)
    lines += [*_splines(design), *_blanks(design, learning)]
    return Section(tables={"equation": pd.DataFrame(lines, columns=["quantity", "equals"])})


def _linear_predictor(design: Design, coef: Floats) -> str:
    per_unit = coef / [column.scale for column in design.columns]
    constant = -float(per_unit @ [column.center for column in design.columns])
    text = f"({_number(constant)})" if constant < 0 else _number(constant)  # a leading minus is a spreadsheet's formula
    for value, column in zip(per_unit, design.columns, strict=True):
        if value:
            text += " × ".join([f" {'-' if value < 0 else '+'} {_number(abs(value))}", *map(_name, column.factors)])
    return text


def _name(factor: Factor) -> str:
    return factor.name if factor.level is None else f"[{factor.name}]"


def _strata(model: LinearModel, learning: Cohort) -> dict[str, str | None]:
    """Return the strata whose baselines are shown, by the words that follow each baseline's name."""
    name, known = model.inputs.strata, model.inputs.known_strata
    if name is None or not known:
        return {"": None}
    sizes = learning.covariates[name].value_counts()
    return {f" if {name} is {level}": level for level in known[:MAX_STRATA] if sizes[level] >= FEWEST_SHOWN}


def _baseline(name: str, loss: Loss, outputs: Floats, times: Floats, strata: dict[str, str | None]) -> Iterator[Line]:
    for condition, stratum in strata.items():
        hazard = loss.cumulative_hazard(outputs, times[None], None if stratum is None else pd.Categorical([stratum]))
        for time, survival in zip(times, np.exp(-hazard[0]), strict=True):
            yield f"{name}({time_key(time)}){condition}", _number(survival)


def _splines(design: Design) -> Iterator[Line]:
    for factor in dict.fromkeys(factor for column in design.columns for factor in column.factors if factor.knots):
        knots, x = factor.knots, factor.effect
        own, before_last, last = knots[factor.basis], knots[-2], knots[-1]
        cubes = [f"max({x} {'+' if knot < 0 else '-'} {_number(abs(knot))}, 0)^3" for knot in (own, before_last, last)]
        second, third = (_number((knot - own) / (last - before_last)) for knot in (last, before_last))
        scale = _number((last - knots[0]) ** 2)
        yield factor.name, f"({cubes[0]} - {second} × {cubes[1]} + {third} × {cubes[2]}) / {scale}"


def _blanks(design: Design, learning: Cohort) -> Iterator[Line]:
    for variable in design.encoder.variables:
        if learning.covariates[variable.name].isna().any() and BLANK not in (variable.levels or ()):
            fill = variable.fill
            yield f"{variable.name}, if it is missing", fill if isinstance(fill, str) else _number(fill)


def _number(value: float) -> str:
    return f"{value + 0:.8g}"
