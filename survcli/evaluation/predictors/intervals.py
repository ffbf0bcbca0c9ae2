"""95% confidence intervals for predicted probabilities: a plain regression's by the delta method, others' by refits.

They are formed on the scale of log(−log S), which covers better in small cohorts than R's default of log S.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, cast

import numpy as np
import pandas as pd
import torch

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort
from survcli.data.table.labels import as_known, label_of
from survcli.data.table.predictions import incidence_columns, numbers_in, survival_columns
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import listing
from survcli.evaluation.predictors.refits import (
    HALVES,
    bounds,
    margins,
    on_halves,
    probabilities,
    quantile_for,
    spread_kept,
)
from survcli.evaluation.predictors.remaining import ends_from
from survcli.evaluation.settings import Evaluation
from survcli.losses.cox import RankingLoss, Steps, as_cox
from survcli.losses.fine_gray import FineGray
from survcli.losses.flexible import Flexible
from survcli.losses.prediction import borrowing_rows
from survcli.losses.time_varying import TimeVarying
from survcli.models.base import LossModel, Recipe, SurvivalModel
from survcli.models.linear import LinearModel
from survcli.models.stacked import Stacked
from survcli.outcomes import Outcome
from survcli.plug_ins import plug_ins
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
MAX_ROWS, MAX_CELLS = 10_000, 300_000  # Above these rows, or rows × terms, there are no refits by default.
FEWEST_UNITS = 30  # patients or clusters, to be halved
EVENTS_PER_TERM = 5
LEAST_SPREAD = 0.5  # that the refits must keep
FEWEST_OF_A_LEVEL = 10  # rows
FEWEST_EVENTS_IF_SHRUNK, MINORITY = 20, 0.25  # that a level needs, if it has less than this share of the rows
BEYOND = 1  # sd past the training rows, up to which a network's intervals are given
BY_DELTA_METHOD = "which assume that the model is right"
BLANKS = "They are blank for a row with a blank covariate, and where the training patients say too little."
BETWEEN_VISITS = (
    "For a time near which hardly any training patient was seen, a risk or a median rests on the assumed shape of the "
    "hazard, and has no confidence interval."
)
# Each of these completes "There are no confidence intervals, because". Any later sentence says what to do.
ONLY_SOME_MODELS = "they are known to hold only for the default model and for regressions"
ONLY_SOME_LOSSES = "they are known to hold only for hazards of Cox's, Fine and Gray's, Weibull's or a constant form"
HAS_BLOCKS = "they would leave out how uncertain the score of a block of columns is"
NOT_CONVERGED = "the regression did not converge"
TOO_FEW_EVENTS = "no baseline hazard rests on enough events"
FEW_EVENTS_PER_TERM = f"with fewer than {EVENTS_PER_TERM} events for each term, they miss the truth too often"
FEW_UNITS = f"refits need at least {FEWEST_UNITS} patients or clusters, and no matched sets"
TOO_SHRUNK = "the predictions are shrunk so much that intervals would miss the truth too often"
NOT_REFITTED = f"the model was not refitted. Train with evaluation.refits={HALVES}"
TOO_LARGE = f"a cohort this large is not refitted by default. Train with evaluation.refits={HALVES}"
NOT_STORED = "the run did not store what they need. Train it again"

Sums = tuple[Floats, Floats, Floats]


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

    def at(self, baseline: Steps, times: Floats) -> Sums:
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


def _has_formulas(model: LinearModel, learning: Cohort) -> bool:
    """Return whether the delta method holds for the regression that was just fitted."""
    loss, solution, outcome = model.loss, model.solution, learning.stratified_by(None)
    if outcome.competing is not None or solution is None or solution.covariance is None or solution.diverging.any():
        return False
    if len(model.coef) > MAX_TERMS or len(model.inputs.known_strata) > MAX_STRATA:
        return False
    if loss.is_cox:
        return not (solution.is_robust or needs_robust_variance(outcome, learning.patient_codes))
    return loss.has_parametric_hazard


def _why_none(model: SurvivalModel, learning: Cohort) -> str:
    """Return the reason why the model that was just fitted can give no honest intervals by either method."""
    with_loss, regression = model.as_loss_model(), model.as_regression()
    if not model.estimator.refits_give_intervals or with_loss is None:
        return ONLY_SOME_MODELS
    if isinstance(model, Stacked):
        return HAS_BLOCKS
    loss = with_loss.loss.of_interest
    if not (loss.is_cox or loss.has_parametric_hazard or type(loss) in (TimeVarying, FineGray, Flexible)):
        return ONLY_SOME_LOSSES
    if regression and regression.solution and not regression.solution.converged:
        return NOT_CONVERGED
    if regression and has_blanks(model, learning).mean() > MAX_INCOMPLETE:
        return f"more than {MAX_INCOMPLETE:.0%} of the training rows have a blank covariate"
    return ""


def _why_no_refits(model: SurvivalModel, learning: Cohort, settings: Evaluation) -> str:
    if plug_ins([model.estimator, getattr(model, "loss", None)]):
        return ONLY_SOME_MODELS
    if settings.refits == 0 or not settings.saves_model_:
        return NOT_REFITTED
    if not settings.refits and (len(learning) > MAX_ROWS or len(learning) * model.term_count > MAX_CELLS):
        return TOO_LARGE
    units = learning.units.max()
    if units + 1 < FEWEST_UNITS or units < learning.patient_codes.max():
        return FEW_UNITS
    return FEW_EVENTS_PER_TERM if learning.event.sum() < EVENTS_PER_TERM * model.term_count else ""


def _rare_values(model: SurvivalModel, learning: Cohort) -> dict[str, list[float | str]]:
    """Return the levels, and the values of binary covariates, whose effects the halves can hardly tell.

    A network and its refits all shrink away the effect of a level with few events, so they agree and are wrong.
    """
    rare, fewest_events = {}, 0 if model.as_regression() else FEWEST_EVENTS_IF_SHRUNK
    for variable in model.inputs.encoder.variables:
        column = learning.covariates[variable.name]
        counts = column.value_counts()
        if variable.levels is not None or len(counts) == 2:
            events = column[learning.event].value_counts().reindex(counts.index, fill_value=0)
            is_shrunk = (events < fewest_events) & (counts < MINORITY * len(column))
            few = counts.index[(counts < FEWEST_OF_A_LEVEL) | is_shrunk].tolist()
            rare[variable.name] = [value for value in few if variable.levels is None or value in variable.levels]
    return {name: values for name, values in rare.items() if values}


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
    quantile: float = Z_95  # by which a standard error, or the refits' distance, is multiplied
    is_unpenalised: bool = False  # whether the refits lack the model's penalty, so that intervals lie about their mean
    rare: dict[str, list[float | str]] = {}  # noqa: RUF012 - the values for which the refits give no interval
    unseen: list[float] = []  # noqa: RUF012 - the ends of the spans of time in which hardly anyone had a visit

    @classmethod
    def fit(
        cls, model: SurvivalModel, learning: Cohort, horizons: Floats, recipe: Recipe, settings: Evaluation
    ) -> tuple[Self, list[SurvivalModel]]:
        """Return them with any refits that they need. A regression's `settings.refits` are those of its bootstrap."""
        regression = model.as_regression()
        if reason := _why_none(model, learning):
            return cls(why_none=reason), []
        if regression and _has_formulas(regression, learning):
            return cls.by_delta_method(regression, learning, horizons), []
        if reason := _why_no_refits(model, learning, settings):
            return cls(why_none=reason), []
        count = HALVES if regression else settings.refits or HALVES
        unpenalised = regression and regression.without_penalty()
        refits = on_halves(unpenalised or model, learning, recipe, count, settings.seed)
        if len(refits) < 2:
            return cls(why_none=NOT_REFITTED), []
        if (spread := spread_kept(model, refits, learning)) < LEAST_SPREAD:
            return cls(why_none=TOO_SHRUNK), []
        quantile, rare = quantile_for(len(refits), spread, bool(unpenalised)), _rare_values(model, learning)
        return cls(why_none="", quantile=quantile, is_unpenalised=bool(unpenalised), rare=rare), refits

    @classmethod
    def by_delta_method(cls, model: LinearModel, learning: Cohort, horizons: Floats) -> Self:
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

    def columns(
        self, model: SurvivalModel, refits: Sequence[LossModel], patients: Cohort, times: Floats, table: pd.DataFrame
    ) -> pd.DataFrame:
        """Return the `lower_` and `upper_` bounds of the table's S_<time>, and of any F_<time> before them."""
        with_loss, regression = model.as_loss_model(), model.as_regression()
        assert with_loss is not None
        start = patients.entry if patients.survived is None else patients.survived
        ends = times[None] if patients.survived is None else ends_from(patients.survived[:, None], times)
        with np.errstate(all="ignore"):
            if regression and not refits:
                reach = self._standard_errors(regression, patients, start, ends)[None, ..., None] * [Z_95, -Z_95]
            else:
                blocks = probabilities([with_loss, *refits], patients, times)
                reach = np.hstack([margins(own, others, self.quantile, self.is_unpenalised) for own, *others in blocks])
            reach = np.where(self._are_guessed(with_loss, patients, start, ends)[..., None], np.nan, reach)
            names = survival_columns(times)
            found = bounds(numbers_in(table, names), reach[-1])
            if (incidences := incidence_columns(times))[0] in table:
                found = np.hstack([1 - bounds(1 - numbers_in(table, incidences), reach[0])[..., ::-1], found])
                names = incidences + names
        return pd.DataFrame(found.reshape(len(table), -1), columns=[side + name for name in names for side in SIDES])

    def sums(self, model: LinearModel, stratum: str | None, times: Floats) -> Sums | None:
        """Return `BaselineVariance.at` these times, if the delta method holds in this stratum.

        A parametric hazard has no variance of its own. Its means are minus its derivatives by the `covariance`'s terms.
        """
        if model.loss.is_cox or not self.covariance:
            loss, name = as_cox(model.loss), stratum or UNSTRATIFIED
            return (
                self.baselines[name].at(loss.strata_.get(name, loss.pooled_), times) if name in self.baselines else None
            )

        def hazard(nudge: Floats | float) -> Floats:
            return model.loss.cumulative_hazard((model.bias + nudge)[None], times[None].clip(0), None)[0]

        by_bias = [(hazard(-nudge) - hazard(nudge)) / (2 * NUDGE) for nudge in NUDGE * np.eye(len(model.bias))]
        return hazard(0), np.zeros(len(times)), np.column_stack([np.zeros((len(times), len(model.coef))), *by_bias])

    def _standard_errors(self, model: LinearModel, patients: Cohort, start: Floats | None, ends: Floats) -> Floats:
        """Return those of the log cumulative hazard from each `start` to the `ends` [rows or 1, times]."""
        covariance, x = np.array(self.covariance), model.design.expand(model.encode(patients))
        x, errors = np.pad(x, ((0, 0), (0, len(covariance) - x.shape[1]))), np.full((len(x), ends.shape[1]), np.nan)
        for name, rows in _strata(model, patients).items():
            earliest = model.loss.first_entry_ or -1.0
            before = self.sums(model, name, np.array([earliest]) if start is None else start[rows].clip(earliest))
            if before is None:
                continue
            for number, times in enumerate((ends[rows] if len(ends) == len(x) else ends).T):
                after = cast(Sums, self.sums(model, name, times))
                hazard, squares, means = (now - then for now, then in zip(after, before, strict=True))
                hazard = np.where(hazard > 0, hazard, np.nan)
                distance = x[rows] - means / hazard[:, None]
                errors[rows, number] = np.sqrt(squares / hazard**2 + (distance @ covariance * distance).sum(1))
        return errors

    def between_visits(self, start: Floats | None, ends: Floats) -> Flags:
        """Flag the predictions, [rows or 1, times], that start or end where hardly anyone had a visit."""
        flags = np.searchsorted(self.unseen, ends) % 2 == 1
        return flags if start is None else flags | (np.searchsorted(self.unseen, start)[:, None] % 2 == 1)

    def _are_guessed(self, model: LossModel, patients: Cohort, start: Floats | None, ends: Floats) -> Flags:
        """Flag the predictions, [rows, times], that rest on a guess at a covariate, at its effect or at a hazard."""
        flags = has_blanks(model, patients)
        if not model.as_regression():  # a network and its refits all level off beyond the training rows
            for variable, term in model.inputs.encoder.terms:
                if term.level is None:
                    distance = np.abs(patients.covariates[variable.name].to_numpy(float) - term.center)
                    flags |= distance > (term.reach + BEYOND) * term.scale
        for name, values in self.rare.items():
            column, levels = patients.covariates[name], model.inputs.columns[name]
            flags |= pd.Series(column if levels is None else as_known(column, levels)).isin(values).to_numpy()
        if (strata := model.inputs.strata_of(patients.covariates)) is None:
            return flags[:, None] | self.between_visits(start, ends)
        borrows = [borrowing_rows(model.loss, strata, start, times) for times in ends.T]
        return np.transpose(flags | strata.isna() | borrows)

    def description(self, refits: int) -> str:
        if self.why_none:
            return f"There are no confidence intervals, because {self.why_none}."
        how = f"from {refits} refits to halves of the training patients" if refits else BY_DELTA_METHOD
        if self.is_unpenalised:
            how += ", without the penalty. They are off centre as far as the penalty biases the predictions"
        levels = [f"{name} = {label_of(value)}" for name, values in self.rare.items() for value in values]
        rare = f" There were too few events to tell the effect of {listing(levels, 5)}." if levels else ""
        return f"The lower_ and upper_ columns are 95% confidence intervals, {how}. {BLANKS}{rare}"


def _strata(model: SurvivalModel, patients: Cohort) -> dict[str, Flags]:
    strata = model.inputs.strata_of(patients.covariates)
    if strata is None:
        return {UNSTRATIFIED: np.ones(len(patients), bool)}
    return {name: np.asarray(strata == name) for name in model.inputs.known_strata}
