"""These are 95% confidence intervals for the survival that a regression predicts, by the delta method.

They are normal on the scale of log(−log S), which covers better in small cohorts than R's default of log S.
"""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.table.predictions import survival_columns
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.narrative import explanation as narrative
from survcli.evaluation.survival.baseline_variance import BaselineVariance
from survcli.losses.competing import CompetingRisks
from survcli.losses.cox import Cox
from survcli.losses.exponential import Exponential
from survcli.losses.prediction import LossPrediction, borrowing_rows
from survcli.losses.weibull import Weibull
from survcli.models.base import SurvivalModel
from survcli.models.linear import LinearModel
from survcli.settings import Settings
from survcli.stats.bootstrap import Z_95
from survcli.stats.patients import needs_robust_variance

MAX_TERMS = 100
MAX_STRATA = 50
MAX_INCOMPLETE = 0.1  # the share of training rows with a blank
NUDGE = 1e-5  # of an output, for a central difference
SIDES = ("lower_", "upper_")
UNSTRATIFIED = ""


def why_no_intervals(model: SurvivalModel, learning: Cohort) -> str:
    """Return the reason why the model that was just fitted can give no honest intervals, or else nothing."""
    if not isinstance(model, LinearModel):
        return narrative.ONLY_REGRESSIONS
    loss, solution, outcome = model.loss, model.solution, learning.stratified_by(None)
    if isinstance(loss, CompetingRisks) or outcome.competing is not None:
        return narrative.NOT_UNDER_COMPETING_RISKS
    if not (isinstance(loss, Cox | Weibull) or (isinstance(loss, Exponential) and loss.curves_ is None)):
        return narrative.ONLY_SOME_LOSSES
    if solution is None or solution.covariance is None:
        return narrative.PENALISED
    if not solution.converged or solution.diverging.any():
        return narrative.NOT_CONVERGED
    if len(model.coef) > MAX_TERMS or len(model.inputs.known_strata) > MAX_STRATA:
        return narrative.too_many_for_intervals(MAX_TERMS, MAX_STRATA)
    if isinstance(loss, Cox) and (solution.is_robust or needs_robust_variance(outcome, learning.patient_codes)):
        return narrative.NO_ROBUST_BASELINE
    if has_blanks(model, learning).mean() > MAX_INCOMPLETE:
        return narrative.too_incomplete(MAX_INCOMPLETE)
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
    """This is what a saved model keeps for its intervals, or the reason why it has none."""

    why_none: str = narrative.NOT_STORED
    covariance: list[list[float]] = []  # noqa: RUF012 - of the coefficients, and then of any biases
    baselines: dict[str, BaselineVariance] = {}  # noqa: RUF012 - a Cox model's, by stratum

    @classmethod
    def fit(cls, model: SurvivalModel, learning: Cohort, horizons: Floats) -> Self:
        if reason := why_no_intervals(model, learning):
            return cls(why_none=reason)
        assert isinstance(model, LinearModel)
        assert model.solution is not None
        assert model.solution.joint_covariance is not None
        loss, terms, covariance = model.loss, len(model.coef), model.solution.joint_covariance
        if not isinstance(loss, Cox):
            return cls(why_none="", covariance=covariance.tolist())
        encoded, outcome, baselines = model.encode(learning), learning.stratified_by(None), {}
        x, hazard = model.design.expand(encoded), np.exp(model.outputs(encoded)[:, 0] - loss.reference_risk_)
        for name, rows in _strata(model, learning).items():
            if outcome.event[rows].sum() >= FEWEST_SHOWN:
                baselines[name] = BaselineVariance.fit(loss, x[rows], hazard[rows], outcome[rows], horizons)
        if not baselines:
            return cls(why_none=narrative.TOO_FEW_EVENTS)
        return cls(why_none="", covariance=covariance[:terms, :terms].tolist(), baselines=baselines)

    def columns(self, model: SurvivalModel, patients: Cohort, times: Floats) -> pd.DataFrame:
        """Return `lower_S_<time>` and `upper_S_<time>`. They are blank where a covariate or a hazard was guessed."""
        if not len(times):
            return pd.DataFrame()
        prediction = model.predict(patients)
        assert isinstance(model, LinearModel)
        assert isinstance(prediction, LossPrediction)
        x = model.design.expand(model.encode(patients))
        with np.errstate(all="ignore"):
            if isinstance(model.loss, Cox):
                error = self._of_cox(model.loss, x, _strata(model, patients), prediction.start, times)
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
