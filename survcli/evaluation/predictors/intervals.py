"""95% confidence intervals for the survival that a regression predicts, by the delta method.

They are normal on the scale of log(−log S), which covers better in small cohorts than R's default of log S.
"""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.disclosure import FEWEST_SHOWN
from survcli.losses.cox import Cox, RankingLoss, Steps, as_cox
from survcli.losses.prediction import LossPrediction, borrowing_rows
from survcli.models.base import SurvivalModel
from survcli.models.linear import LinearModel
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.bootstrap import Z_95
from survcli.stats.risk_sets import needs_robust_variance

MAX_KNOTS = 100
MAX_TERMS = 100
MAX_STRATA = 50
MAX_INCOMPLETE = 0.1  # the share of training rows with a blank
NUDGE = 1e-5  # of an output, for a central difference
SIDES = ("lower_", "upper_")
UNSTRATIFIED = ""
INTERVALS = (
    "lower_S_<time> and upper_S_<time> are 95% confidence intervals, which assume that the model is right. They are "
    "blank for a row with a blank covariate, and where the training events say too little."
)
# Each of these completes "There are no confidence intervals, because".
ONLY_REGRESSIONS = "only a regression (model=linear) can give honest ones"
NOT_UNDER_COMPETING_RISKS = "they are not computed under competing risks"
ONLY_SOME_LOSSES = "they are computed only for Cox, Weibull and constant-hazard regressions"
PENALISED = "a penalty biases the regression's predictions"
NOT_CONVERGED = "the regression did not converge"
NO_ROBUST_BASELINE = "the baseline hazard's variance is not computed with weights or several events a patient"
TOO_FEW_EVENTS = "no baseline hazard rests on enough events"
NOT_STORED = "the run did not store what they need"


class BaselineVariance(Settings):
    """What the intervals need of the baseline hazard H0 of one stratum. Each event adds a step dH0 to it.

    The sum of dH0 times the mean covariates of the risk set is kept only at knots, which are several events apart.
    Kept at every event, its differences would give the covariates of each patient who leaves the risk set.
    """

    squares: list[float]  # the running sum of dH0², at each time of H0
    knots: list[float]  # values of H0
    means: list[list[float]]  # the running sum of dH0 × mean covariates, [knots, terms]

    @classmethod
    def fit(cls, loss: RankingLoss, x: Floats, relative_hazard: Floats, outcome: Outcome, horizons: Floats) -> Self:
        """Sum over the rows of one stratum, which has at least `FEWEST_SHOWN` events. The horizons become knots."""
        risk_sets = loss.partial_likelihood(replace(outcome, strata=None), np.ones((1, len(outcome)), bool))
        order, lowest = risk_sets.order.numpy(), x.min(0)
        hazard = torch.tensor(relative_hazard[order])[None]
        steps = risk_sets.baseline_steps(hazard)[0].numpy()[::-1]
        sums = [risk_sets.denominators(hazard * torch.tensor(term[order]))[0].numpy()[::-1] for term in (x - lowest).T]
        means = np.cumsum(steps[:, None] * (np.transpose(sums) * steps[:, None] + lowest), 0)

        times = np.sort(outcome.time[outcome.event])
        counts = np.searchsorted(times, np.unique(times), "right")
        kept = _spaced(np.searchsorted(times, horizons, "right"), counts)
        knots, means = np.append(0, steps.cumsum()[kept - 1]), np.vstack([0 * lowest, means[kept - 1]])
        if kept[-1] < len(times):  # too few events follow the last knot, so they are given the mean before it
            slope = (means[-1] - means[-2]) / (knots[-1] - knots[-2])
            knots, means = (
                np.append(knots, steps.sum()),
                np.vstack([means, means[-1] + slope * steps[kept[-1] :].sum()]),
            )
        return cls(squares=np.cumsum(steps**2)[counts - 1].tolist(), knots=knots.tolist(), means=means.tolist())

    def at(self, baseline: Steps, times: Floats) -> tuple[Floats, Floats, Floats]:
        """Return H0 and the sum of dH0², both [times], and the sum of dH0 × mean covariates, [times, terms]."""
        hazard = baseline.at(times)
        squares = np.append(0, self.squares)[np.searchsorted(baseline.times, times, "right")]
        return (
            hazard,
            squares,
            np.column_stack([np.interp(hazard, self.knots, term) for term in np.array(self.means).T]),
        )


def _spaced(wanted: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Choose counts of events that are at least `FEWEST_SHOWN` apart: those `wanted` first, then any others."""
    kept = np.zeros(1, int)
    for count in (*wanted, possible[-1], *possible[:: -(-len(possible) // MAX_KNOTS)]):
        if np.abs(kept - count).min() >= FEWEST_SHOWN:
            kept = np.append(kept, count)
    return np.sort(kept)[1:]


def why_no_intervals(model: LinearModel, learning: Cohort) -> str:
    """Return the reason why the regression that was just fitted can give no honest intervals, or else nothing."""
    loss, solution, outcome = model.loss, model.solution, learning.stratified_by(None)
    if loss.competing_causes or outcome.competing is not None:
        return NOT_UNDER_COMPETING_RISKS
    if not (loss.is_cox or loss.has_parametric_hazard):
        return ONLY_SOME_LOSSES
    if solution is None or solution.covariance is None:
        return PENALISED
    if not solution.converged or solution.diverging.any():
        return NOT_CONVERGED
    if len(model.coef) > MAX_TERMS or len(model.inputs.known_strata) > MAX_STRATA:
        return f"the regression has more than {MAX_TERMS} terms or {MAX_STRATA} strata"
    if loss.is_cox and (solution.is_robust or needs_robust_variance(outcome, learning.patient_codes)):
        return NO_ROBUST_BASELINE
    if has_blanks(model, learning).mean() > MAX_INCOMPLETE:
        return f"more than {MAX_INCOMPLETE:.0%} of the training rows have a blank covariate"
    return ""


def has_blanks(model: SurvivalModel, patients: Cohort) -> Flags:
    """Flag the rows with a covariate that is blank, or that has a level which the training rows lack."""
    flags = np.zeros(len(patients), bool)
    for variable in model.inputs.encoder.variables:
        column = patients.covariates[variable.name]
        flags |= column.isna().to_numpy()
        if variable.levels is not None:
            flags |= variable.codes(column)[1]
    return flags


class Intervals(Settings):
    """What a saved model keeps for its intervals, or the reason why it has none."""

    why_none: str = NOT_STORED
    covariance: list[list[float]] = []  # noqa: RUF012 - of the coefficients, and then of any biases
    baselines: dict[str, BaselineVariance] = {}  # noqa: RUF012 - a Cox model's, by stratum

    @classmethod
    def fit(cls, fitted: SurvivalModel, learning: Cohort, horizons: Floats) -> Self:
        if not (model := fitted.as_regression()):
            return cls(why_none=ONLY_REGRESSIONS)
        if reason := why_no_intervals(model, learning):
            return cls(why_none=reason)
        assert model.solution is not None
        assert model.solution.joint_covariance is not None
        loss, terms, covariance = as_cox(model.loss), len(model.coef), model.solution.joint_covariance
        if not model.loss.is_cox:
            return cls(why_none="", covariance=covariance.tolist())
        encoded, outcome, baselines = model.encode(learning), learning.stratified_by(None), {}
        x, hazard = model.design.expand(encoded), np.exp(model.outputs(encoded)[:, 0] - loss.reference_risk_)
        for name, rows in _strata(model, learning).items():
            if outcome.event[rows].sum() >= FEWEST_SHOWN:
                baselines[name] = BaselineVariance.fit(loss, x[rows], hazard[rows], outcome[rows], horizons)
        if not baselines:
            return cls(why_none=TOO_FEW_EVENTS)
        return cls(why_none="", covariance=covariance[:terms, :terms].tolist(), baselines=baselines)

    def columns(self, fitted: SurvivalModel, patients: Cohort, times: Floats) -> pd.DataFrame:
        """Return `lower_S_<time>` and `upper_S_<time>`. They are blank where a covariate or a hazard was guessed."""
        if not len(times) or not (model := fitted.as_regression()):
            return pd.DataFrame()
        prediction = model.predict(patients)
        assert isinstance(prediction, LossPrediction)
        x = model.design.expand(model.encode(patients))
        with np.errstate(all="ignore"):
            if model.loss.is_cox:
                error = self._of_cox(as_cox(model.loss), x, _strata(model, patients), prediction.start, times)
                for number, time in enumerate(times):
                    if prediction.strata is not None:
                        error[borrowing_rows(model.loss, prediction.strata, prediction.start, time), number] = np.nan
            else:
                error = self._of_parametric(x, prediction, times)
            error[has_blanks(model, patients)] = np.nan
            bounds = prediction.survival(times)[..., None] ** np.exp(error[..., None] * [Z_95, -Z_95])
        bounds[np.isnan(error)] = np.nan  # 1 to any power is 1
        names = [side + name for name in survival_columns(times) for side in SIDES]
        return pd.DataFrame(bounds.reshape(len(x), -1), columns=names)

    def _of_cox(self, loss: Cox, x: Floats, strata: dict[str, Flags], start: Floats | None, times: Floats) -> Floats:
        """Return the standard error of the log cumulative hazard, [rows, times]."""
        errors, covariance = np.full((len(x), len(times)), np.nan), np.array(self.covariance)
        for name, variance in self.baselines.items():
            rows, baseline = strata[name], loss.strata_.get(name, loss.pooled_)
            before = variance.at(baseline, np.array([-1.0]) if start is None else start[rows])
            for number, at_time in enumerate(zip(*variance.at(baseline, times), strict=True)):
                hazard, squares, means = (now - then for now, then in zip(at_time, before, strict=True))
                hazard = np.where(hazard > 0, hazard, np.nan)
                distance = x[rows] - means / hazard[:, None]
                errors[rows, number] = np.sqrt(squares / hazard**2 + (distance @ covariance * distance).sum(1))
        return errors

    def _of_parametric(self, x: Floats, prediction: LossPrediction, times: Floats) -> Floats:
        """Return the same, where the first output is the linear predictor and any other is a constant."""

        def log_hazard(nudge: Floats) -> Floats:
            return np.log(-np.log(replace(prediction, outputs=prediction.outputs + nudge).survival(times)))

        nudges, covariance = NUDGE * np.eye(prediction.outputs.shape[1]), np.array(self.covariance)
        by_others = [(log_hazard(nudge) - log_hazard(-nudge)) / (2 * NUDGE) for nudge in nudges[1:]]
        errors = np.empty((len(x), len(times)))
        for number in range(len(times)):
            gradient = np.column_stack([x, np.ones(len(x)), *(each[:, number] for each in by_others)])
            errors[:, number] = np.sqrt((gradient @ covariance * gradient).sum(1))
        return errors


def _strata(model: SurvivalModel, patients: Cohort) -> dict[str, Flags]:
    strata = model.inputs.strata_of(patients.covariates)
    if strata is None:
        return {UNSTRATIFIED: np.ones(len(patients), bool)}
    return {name: np.asarray(strata == name) for name in model.inputs.known_strata}


def about_prediction_intervals(why_none: str) -> str:
    return f"There are no confidence intervals, because {why_none}." if why_none else INTERVALS
