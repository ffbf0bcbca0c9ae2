"""What calculator.html needs: the form's fields, the model, and its baseline hazards on a coarse grid."""

from typing import Any, cast

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.encoder import Variable
from survcli.data.table.labels import BLANK
from survcli.data.table.schema import Schema
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.predictors.contributions import orders_of
from survcli.evaluation.predictors.risk_function import RiskFunction
from survcli.losses.base import Loss
from survcli.losses.competing import RISK_STEPS, CompetingRisks
from survcli.losses.concordance import ConcordanceBound
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.fine_gray import FineGray
from survcli.losses.time_varying import TimeVarying
from survcli.losses.weibull import Weibull
from survcli.models.base import LossModel, SurvivalModel

LOSSES = (Cox, ConcordanceBound, FineGray, Exponential, Weibull, TimeVarying)  # each has a baseline and hazard ratios
MAX_FIELDS = 50
MAX_STRATA = 50
MAX_WEIGHTS = 2_000_000
GRID_STEPS = 8, 50  # the fewest and the most that are aimed at
STEPS_IN_RANGE = 50  # A range is rounded outwards to a power of ten that divides it at least this finely.


def why_no_calculator(model: SurvivalModel) -> str:
    """Return the note that says why a run has no calculator, or nothing if it has one."""
    model, _ = model.before_recalibration()
    with_loss = model.as_loss_model()
    if model.unportable_part or not with_loss:
        return _no_calculator(model.unportable_part)
    if type(with_loss.loss.of_interest) not in LOSSES:
        return _no_calculator(with_loss.loss.of_interest.label)
    if len(model.inputs.encoder.variables) > MAX_FIELDS or len(model.inputs.known_strata) > MAX_STRATA:
        return _no_calculator(f"more than {MAX_FIELDS} covariates or {MAX_STRATA} strata")
    if sum(array.size for array in model.arrays().values()) > MAX_WEIGHTS:
        return _no_calculator(f"more than {MAX_WEIGHTS:,} weights")
    return ""


def has_ranges(model: SurvivalModel, schema: Schema) -> bool:
    """Return whether every number's range is known. It is not for an early format's model that was recalibrated."""
    numbers = [variable.name for variable in model.inputs.encoder.variables if variable.levels is None]
    return all(name in schema.columns and schema.columns[name].quantiles for name in numbers)


def calculator_values(model: LossModel, horizons: Floats, schema: Schema) -> dict[str, Any]:
    """Return plain values for report/calculator_model.js. Hazards are those of the reference patient."""
    risk, loss = RiskFunction(model), model.loss
    reference, orders = model.outputs(risk.reference[None]), orders_of(risk)
    strata: list[str | None] = [*model.inputs.known_strata]
    times = _grid(loss, horizons)
    original, slopes = model.before_recalibration()
    variables = [variable.model_dump(mode="json") for variable in original.inputs.encoder.variables]
    values = {
        "variables": variables,
        **original.portable(),
        "fields": [_field(variable, schema) for variable in risk.variables],
        "orders": None if orders is None else orders.tolist(),
        "effects": _effects(cast(LossModel, original).loss, np.ones(len(loss.of_each_cause)) * slopes),
        "times": times.tolist(),
        "horizons": horizons.tolist(),
        "strata": strata,
        "baselines": [_baseline(loss, reference, name, times, horizons) for name in strata or [None]],
    }
    if causes := _cause_specific(loss):
        values["product_limit"] = causes.product_limit_
        if loss.risk_time_ is not None:
            steps = np.linspace(0, loss.risk_time_, RISK_STEPS + 1)[None, 1:]
            values["risk_path"] = causes.cumulative_hazards(reference, steps, None)[:, 0].T.tolist()
            values["risk_starts"] = _starts(loss, reference, None)
    return schema.mask.values(values)


def _cause_specific(loss: Loss) -> CompetingRisks | None:
    """Return the loss if an incidence depends on the hazards of all its causes."""
    return cast(CompetingRisks, loss) if loss.competing_causes and not loss.is_subdistribution else None


def _effects(loss: Loss, slopes: Floats) -> list[dict[str, Any]]:
    """Return for each cause the weights that turn its outputs into its risk, and into each interval's log hazard."""
    effects, first = [], 0
    for own, slope in zip(loss.of_each_cause, slopes, strict=True):
        units = np.eye(own.outputs)
        ratios = own.log_hazard_ratios(units).T
        effects.append(
            {"first": first, "risk": (slope * own.risk(units)).tolist(), "ratios": (slope * ratios).tolist()}
        )
        first += own.outputs
    return effects


def _starts(loss: Loss, reference: Floats, strata: pd.Categorical | None) -> list[list[float]]:
    """Return for each cause the cumulative hazard at the start of each interval in which hazard ratios are constant."""
    starts, first = [], 0
    for own in loss.of_each_cause:
        starts.append([0.0])
        if own.varies_with_time:
            outputs = reference[:, first : first + own.outputs]
            starts[-1] += own.cumulative_hazard(outputs, own.change_times[None], strata)[0].tolist()
        first += own.outputs
    return starts


def _field(variable: Variable, schema: Schema) -> dict[str, Any]:
    """Return the choices of a covariate, or its range. The range is rounded, since its ends are two patients'."""
    if variable.levels is not None:
        return {"choices": [level for level in variable.levels if level != BLANK]}
    column = schema.columns[variable.name]
    if column.values:
        return {"choices": column.values}
    low, high = column.quantiles[0], column.quantiles[-1]
    return {"range": [_rounded_down(low, high - low), 0 - _rounded_down(-high, high - low)]}


def _rounded_down(end: float, span: float) -> float:
    """Keep at least two significant digits, and as many more as a narrow range needs."""
    step = 10 ** np.floor(np.log10(min(span / STEPS_IN_RANGE, abs(end) / 10 or span)))
    return _tidy(np.floor(round(end / step, 9)) * step)


def _grid(loss: Loss, horizons: Floats) -> Floats:
    """Return the horizons, and round times before the last that are several events apart on average."""
    start, end = loss.first_entry_, horizons.max() if len(horizons) else loss.last_time_
    events = loss.of_interest.knots if loss.has_steps else None
    count = GRID_STEPS[1] if events is None else np.clip((events <= end).sum() / FEWEST_SHOWN, *GRID_STEPS)
    steps = 10 ** np.floor(np.log10((end - start) / count)) * np.array([1, 2, 5, 10])
    step = steps[np.argmax((end - start) / steps <= count)]
    return np.union1d([_tidy(time) for time in step * np.arange(np.ceil(start / step), end / step)], horizons)


def _baseline(loss: Loss, reference: Floats, stratum: str | None, times: Floats, horizons: Floats) -> dict[str, Any]:
    """Return the cumulative hazards [times, causes], and under cause-specific hazards the `path` that they take.

    An incidence depends on the order in which the causes' hazards rise. The path has that order, but not the times.
    `marks` counts the steps of the path up to each of the times.
    """
    strata = None if stratum is None else pd.Categorical([stratum])
    starts = _starts(loss, reference, strata)
    if not (causes := _cause_specific(loss)):
        return {"hazards": loss.cumulative_hazard(reference, times[None], strata).T.tolist(), "starts": starts}
    grid = np.union1d(causes.knots_needed_for(times), horizons)
    path = causes.cumulative_hazards(reference, grid[None], strata)[:, 0].T
    marks = np.searchsorted(grid, times, "right")
    rises = np.diff(path, axis=0, prepend=0) > 0
    kept = rises.sum(1) > 0
    if not causes.product_limit_:  # consecutive steps of one cause amount to one step
        steps = np.flatnonzero(kept)
        is_same = (rises[steps[:-1]] == rises[steps[1:]]).all(1) & (rises[steps[1:]].sum(1) == 1)
        kept[steps[:-1][is_same & (np.diff(np.searchsorted(marks, steps, "right")) == 0)]] = False
    return {
        "hazards": causes.cumulative_hazards(reference, times[None], strata)[:, 0].T.tolist(),
        "starts": starts,
        "path": path[kept].tolist(),
        "marks": np.append(0, kept.cumsum())[marks].tolist(),
    }


def _tidy(number: float) -> float:
    """Return 0.3 for 3 × 0.1."""
    return float(f"{number + 0:.12g}")


def _no_calculator(unsupported: str) -> str:
    return f"There is no calculator.html, because it does not support {unsupported}; use survcli predict."
