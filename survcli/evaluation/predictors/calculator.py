"""What calculator.html needs: the form's fields, the model, and its baseline hazards on a coarse grid."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.encoder import Variable
from survcli.data.table.labels import BLANK, in_order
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
from survcli.losses.flexible import Flexible
from survcli.losses.prediction import borrowing_rows
from survcli.losses.time_varying import TimeVarying
from survcli.losses.weibull import Weibull
from survcli.models.base import LossModel, SurvivalModel

if TYPE_CHECKING:
    from survcli.evaluation.predictors.survival import SurvivalPredictor

# Each of these has a baseline and hazard ratios.
LOSSES = (Cox, ConcordanceBound, FineGray, Exponential, Weibull, TimeVarying, Flexible)
MAX_FIELDS = 50
MAX_STRATA = 50
MAX_WEIGHTS = 2_000_000
GRID_STEPS = 8, 100  # the fewest and the most that are aimed at
LAST_EVENTS = 10  # before which the curves end, unless a horizon is later
SAME_TIME = 1e-3
YEARS = 1900, 2100  # Whole numbers that all lie between these are calendar years.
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


def whole_numbers(model: SurvivalModel, patients: Cohort) -> list[str]:
    """Return the covariates of a form that have only whole values, such as counts."""
    variables = model.inputs.encoder.variables
    names = [each.name for each in variables if each.levels is None and len(variables) <= MAX_FIELDS]
    return [
        str(name) for name, column in patients.covariates.filter(names).items() if not (column > np.floor(column)).any()
    ]


def has_ranges(model: SurvivalModel, schema: Schema) -> bool:
    """Return whether every number's range is known. It is not for an early format's model that was recalibrated."""
    numbers = [variable.name for variable in model.inputs.encoder.variables if variable.levels is None]
    return all(name in schema.columns and schema.columns[name].quantiles for name in numbers)


def calculator_values(predictor: "SurvivalPredictor[LossModel]", schema: Schema, time_size: float) -> dict[str, Any]:
    """Return plain values for report/calculator_model.js. Hazards are those of the reference patient.

    The times are round when divided by `time_size`, as the page shows them.
    """
    model, horizons, intervals = predictor.model, predictor.times, predictor.intervals
    risk, loss = RiskFunction(model), model.loss
    reference, orders = model.outputs(risk.reference[None]), orders_of(risk)
    strata: list[str | None] = [*model.inputs.known_strata] or [None]
    times = _grid(loss, horizons, time_size)
    original, slopes = model.before_recalibration()
    baselines = [
        _baseline(loss, reference, name, times) | _path(loss, reference, name, times) | _unsure(predictor, name, times)
        for name in strata
    ]
    values = {
        "variables": [variable.model_dump(mode="json") for variable in original.inputs.encoder.variables],
        **original.portable(),
        "fields": [_field(variable, schema, variable.name in predictor.whole_numbers) for variable in risk.variables],
        "orders": None if orders is None else orders.tolist(),
        "effects": _effects(cast(LossModel, original).loss, np.ones(len(loss.of_each_cause)) * slopes),
        "times": times.tolist(),
        "horizons": horizons.tolist(),
        "strata": model.inputs.known_strata,
        "baselines": baselines,
        "covariance": intervals.covariance,
        "quantile": intervals.quantile,
        "is_unpenalised": intervals.is_unpenalised,
        "rare": intervals.rare,
        "unseen": intervals.unseen,
        "refits": [_refit(each, risk.reference, strata, times) for each in predictor.refits],
    }
    if causes := _cause_specific(loss):
        values["product_limit"] = causes.product_limit_
        if loss.risk_time_ is not None:
            steps = np.linspace(0, loss.risk_time_, RISK_STEPS + 1)[None, 1:]
            values["risk_path"] = causes.cumulative_hazards(reference, steps, None)[:, 0].T.tolist()
            values["risk_starts"] = _starts(loss, reference, None)
    return schema.mask.values(values)


def _refit(refit: LossModel, reference: Floats, strata: list[str | None], times: Floats) -> dict[str, Any]:
    """Return the values in which a refit differs from the model."""
    portable, outputs = refit.portable(), refit.outputs(reference[None])
    baselines = [_baseline(refit.loss, outputs, name, times) for name in strata]
    return {
        "linear": _shortened(portable["linear"]),
        "bias": portable["bias"],
        "networks": portable["networks"],
        "baselines": [own | {"hazards": _shortened(own["hazards"])} for own in baselines],
    }


def _unsure(predictor: "SurvivalPredictor[LossModel]", stratum: str | None, times: Floats) -> dict[str, Any]:
    """Return the steps up to each time in which a stratum `borrows`, and any `sums` that the delta method needs."""
    model, strata = predictor.model, pd.Categorical([stratum] * len(times))
    values = {"borrows": borrowing_rows(model.loss, strata, np.append(-1, times[:-1]), times).tolist()}
    if (regression := model.as_regression()) and (sums := predictor.intervals.sums(regression, stratum, times)):
        values["sums"] = _shortened(np.column_stack(sums))
    return values


def _cause_specific(loss: Loss) -> CompetingRisks | None:
    """Return the loss if an incidence depends on the hazards of all its causes."""
    return cast(CompetingRisks, loss) if loss.competing_causes and not loss.is_subdistribution else None


def _effects(loss: Loss, slopes: Floats) -> list[dict[str, Any]]:
    """Return for each cause what turns its outputs into its risk, and into each interval's log hazard."""
    effects, first = [], 0
    for own, slope in zip(loss.of_each_cause, slopes, strict=True):
        units = np.eye(own.outputs)
        effect = {"first": first, "ratios": (slope * own.log_hazard_ratios(units).T).tolist()}
        if isinstance(own, TimeVarying) and own.hazards_:
            effect["averaging"] = {"hazards": list(own.hazards_), "observable": list(own.observable_)}
        else:
            effect["risk"] = (slope * own.risk(units)).tolist()
        effects.append(effect)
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


def _field(variable: Variable, schema: Schema, is_whole: bool) -> dict[str, Any]:
    """Return the choices of a covariate, or its range. The range is rounded, since its ends are two patients'."""
    if variable.levels is not None:
        return {"choices": in_order(level for level in variable.levels if level != BLANK)}
    column = schema.columns[variable.name]
    low, high = column.quantiles[0], column.quantiles[-1]
    kind = {"is_whole": is_whole, "is_year": is_whole and YEARS[0] <= low <= high <= YEARS[1]}
    if column.values:
        return kind | {"choices": column.values}
    if kind["is_year"]:  # which is no secret, and later ones count as the last
        return kind | {"range": [low, high]}
    return kind | {"range": [_rounded_down(low, high - low), 0 - _rounded_down(-high, high - low)]}


def _rounded_down(end: float, span: float) -> float:
    """Keep at least two significant digits, and as many more as a narrow range needs."""
    step = 10 ** np.floor(np.log10(min(span / STEPS_IN_RANGE, abs(end) / 10 or span)))
    return _tidy(np.floor(round(end / step, 9)) * step)


def _grid(loss: Loss, horizons: Floats, size: float) -> Floats:
    """Return the horizons, and round times that are several events apart on average, while events last."""
    start, end, count = loss.first_entry_, loss.last_time_, GRID_STEPS[1]
    if loss.has_steps:
        events = np.asarray(loss.of_interest.knots)
        end = max([events[-LAST_EVENTS:][0], *horizons])
        end = end if end > start else loss.last_time_
        count = np.clip((events <= end).sum() / FEWEST_SHOWN, *GRID_STEPS)
    span = (end - start) / size
    steps = 10 ** np.floor(np.log10(span / count)) * np.array([1, 2, 5, 10])
    step = size * steps[np.argmax(span / steps <= count)]
    times = np.array([_tidy(time) for time in step * np.arange(np.ceil(start / step), end // step + 1)])
    is_horizon = np.isclose(times[:, None], horizons, rtol=SAME_TIME if size > 1 else 0).any(1)  # 5 years is 1,825 days
    return np.union1d(times[~is_horizon], horizons)


def _baseline(loss: Loss, reference: Floats, stratum: str | None, times: Floats) -> dict[str, Any]:
    """Return the cumulative hazards, [times, causes]."""
    strata = None if stratum is None else pd.Categorical([stratum])
    if causes := _cause_specific(loss):
        hazards = causes.cumulative_hazards(reference, times[None], strata)[:, 0]
    else:
        hazards = loss.cumulative_hazard(reference, times[None], strata)
    return {"hazards": hazards.T.tolist(), "starts": _starts(loss, reference, strata)}


def _path(loss: Loss, reference: Floats, stratum: str | None, times: Floats) -> dict[str, Any]:
    """Return the `path` that cause-specific hazards take, and the `marks` that count its steps up to each time.

    An incidence depends on the order in which the causes' hazards rise. The path has that order, but not the times.
    """
    if not (causes := _cause_specific(loss)):
        return {}
    grid = np.union1d(causes.knots_needed_for(times), times)
    path = causes.cumulative_hazards(reference, grid[None], None if stratum is None else pd.Categorical([stratum]))
    path, marks = path[:, 0].T, np.searchsorted(grid, times, "right")
    rises = np.diff(path, axis=0, prepend=0) > 0
    kept = rises.sum(1) > 0
    if not causes.product_limit_:  # consecutive steps of one cause amount to one step
        steps = np.flatnonzero(kept)
        is_same = (rises[steps[:-1]] == rises[steps[1:]]).all(1) & (rises[steps[1:]].sum(1) == 1)
        kept[steps[:-1][is_same & (np.diff(np.searchsorted(marks, steps, "right")) == 0)]] = False
    return {"path": path[kept].tolist(), "marks": np.append(0, kept.cumsum())[marks].tolist()}


def _shortened(rows: Any) -> list[list[float]]:
    """Keep only the digits that an interval needs, which halves the size of the page."""
    return [[float(f"{number:.6g}") for number in row] for row in rows]


def _tidy(number: float) -> float:
    """Return 0.3 for 3 × 0.1."""
    return float(f"{number + 0:.12g}")


def _no_calculator(unsupported: str) -> str:
    return f"There is no calculator.html, because it does not support {unsupported}; use survcli predict."
