"""survcli's survival models as a scikit-learn estimator, with scikit-survival's conventions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from sksurv.functions import StepFunction
from sksurv.util import check_y_survival

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.config import overrides
from survcli.config.effects import is_unused
from survcli.config.load import Config, Request, load_config
from survcli.console import quiet, warn
from survcli.data.blocks import with_blocks
from survcli.data.table.audit.readings import as_sampled
from survcli.data.table.audit.sampling import are_sets
from survcli.data.table.infer import given_roles, infer_schema, read_covariates
from survcli.data.table.layout import Layout
from survcli.data.table.questions import Problems
from survcli.data.table.read.files import read_frame
from survcli.data.table.reader import read_known
from survcli.data.table.schema import Schema
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing
from survcli.evaluation.estimand import NOT_A_COHORT
from survcli.models.base import SurvivalModel
from survcli.outcomes import Outcome, Unknown
from survcli.process import exclusively, temporary_environment
from survcli.stats.concordance import harrell_c

DATA_KEYS = ("data.strata", "data.categorical", "data.reference")
RUN_SECTIONS = ("split", "select", "evaluation", "report", "tracking", "launcher")  # only a run has a use for them
STEPS_BETWEEN_VISITS = 240
# The config asks for a file and its outcome columns. X and y take their place, so these are never read.
PLACEHOLDERS = {"data": "table", "data.path": "X", "data.time": "time", "data.event": "event"}


class EstimatorInputError(InputError, ValueError):
    """Bad input to the estimator. It is also a ValueError, which is what scikit-learn's users catch."""


@contextmanager
def _as_an_estimator() -> Iterator[None]:
    """Wait for other threads' calls, print nothing, and refuse bad input with a ValueError."""
    try:
        with exclusively(), quiet():
            yield
    except InputError as error:
        raise EstimatorInputError(str(error)) from None


class SurvivalEstimator(BaseEstimator):
    """Any of survcli's survival models for tables, fitted in memory.

    Parameters
    ----------
    model, loss : str, optional
        Options of the config groups, such as "linear" and "weibull". None takes the default of `survcli train`.
    settings : dict or list of str, optional
        Further keys, as {"model.hidden": 4} or as ["model.hidden=4"].
    config_dir : str or Path, optional
        A folder with the YAML files of your own models and losses.

    Attributes
    ----------
    model_ : SurvivalModel
        The fitted model. The `tables` of a regression hold its "coefficients".
    unique_times_ : array of shape (n_times,)
        The distinct training times, at which the survival curves are given.
    notes_ : list of str
        What a report would say about the fit, such as the columns that were left out.
    """

    _only_ranks = False  # whether it was fitted to matched sets of cases and controls

    def __init__(
        self,
        model: str | None = None,
        loss: str | None = None,
        settings: Mapping[str, Any] | Sequence[str] | None = None,
        config_dir: str | Path | None = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.settings = settings
        self.config_dir = config_dir

    @_as_an_estimator()
    def fit(self, X: ArrayLike, y: np.ndarray, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model to all the rows, as `survcli train split=none` does.

        `X` is an array or a DataFrame of shape (n_patients, n_features), and may have missing values. `y` is a
        structured array whose first field is True for an event, and whose second is the time. Under competing risks
        the first field holds 0 for a censoring, 1 for the event of interest, and 2 and up for the other causes. A
        third field called "entry" gives delayed entry. Under interval censoring, the fields "left" and "right" take the
        place of the first two, as in `data.interval`. `sample_weight` holds sampling weights; 0 leaves a row out.
        """
        config, table, remarks = self._config(), _as_table(X), Remarks()
        outcome, counts = _as_outcome(y, sample_weight, len(table))
        table = table[counts].reset_index(drop=True)
        config.model.check_outcome(outcome, config.recipe)
        if not outcome.event.any() or np.ptp(outcome.at_midpoints().time) == 0:
            raise InputError("y has no events, or only one time, so nothing can be fitted.\nGive it more patients.")
        covariates, schema = _read_training_table(table, config.data.layout, remarks)
        ids = pd.RangeIndex(len(table))
        cohort = Cohort(ids, covariates, outcome, **schema.strata_and_treatment())
        if cohort.strata and are_sets(covariates[cohort.strata], outcome):
            cohort = as_sampled(cohort)
            config.model.check_outcome(cohort.stratified_by(None), config.recipe)
        cohort = with_blocks(cohort, schema.describing(cohort))

        config.trainer.require_devices()
        with temporary_environment():  # Lightning and torch set variables as the first network imports them
            model = config.model.fit(cohort, None, config.recipe)
        assert isinstance(model, SurvivalModel)
        remarks.include([model.remarks])

        self.model_ = model
        self.unique_times_ = np.union1d(outcome.time, outcome.free_until)
        if outcome.last_free is not None:  # the curves also fall between the visits
            between = np.linspace(self.unique_times_[0], self.unique_times_[-1], STEPS_BETWEEN_VISITS + 1)
            self.unique_times_ = np.union1d(self.unique_times_, between)
        self.notes_ = remarks.notes + [f'Column "{name}" {reason}.' for name, reason in remarks.left_out.items()]
        self.n_features_in_ = table.shape[1]
        if _has_names(X):
            self.feature_names_in_ = table.columns.to_numpy(object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self._schema, self._columns = schema, list(table.columns)
        self._only_ranks = cohort.stratified_by(None).outcome_sampled is not None
        return self

    @_as_an_estimator()
    def predict(self, X: ArrayLike) -> Floats:
        """Return each patient's risk score, of shape (n_patients,). Higher is worse."""
        patients = self._patients(X)
        return self.model_.predict(patients).risk

    @_as_an_estimator()
    def predict_survival_function(self, X: ArrayLike, return_array: bool = False) -> np.ndarray:
        """Return each patient's survival curve as a scikit-survival `StepFunction`.

        With `return_array`, return the curves' values at `unique_times_`, of shape (n_patients, n_times). Under
        competing risks, survival is freedom from every event. With delayed entry, it runs from the first entry.
        """
        patients = self._patients(X)
        return self._curves(self.model_.predict(patients).survival(self.unique_times_), return_array)

    @_as_an_estimator()
    def predict_cumulative_incidence(self, X: ArrayLike, return_array: bool = False) -> np.ndarray:
        """Return each patient's probability of the event of interest, in the form of `predict_survival_function`."""
        patients = self._patients(X)
        return self._curves(self.model_.predict(patients).incidence(self.unique_times_)[0], return_array)

    @_as_an_estimator()
    def score(self, X: ArrayLike, y: np.ndarray, sample_weight: ArrayLike | None = None) -> float:
        """Return Harrell's concordance, or Wolbers's under competing risks, within the model's strata if it has any."""
        patients = self._patients(X)
        outcome, counts = _as_outcome(y, sample_weight, len(patients))
        patients = patients[counts]
        strata = self.model_.inputs.spelled_strata(patients.covariates)
        return harrell_c(replace(outcome, strata=strata), self.model_.predict(patients).risk)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        tags.target_tags.required = True
        return tags

    def _curves(self, values: Floats, return_array: bool) -> np.ndarray:
        if self._only_ranks:
            raise InputError(f"{NOT_A_COHORT}\nEach stratum is a case with controls. Use predict for the risk scores.")
        if return_array:
            return values
        return np.array([StepFunction(self.unique_times_, curve) for curve in values], dtype=object)

    def _config(self) -> Config:
        typed = overrides.from_python(self.settings or ())
        for group, option in (("model", self.model), ("loss", self.loss)):
            if option is not None and typed.setdefault(group, option) != option:
                raise InputError(f'{group} is "{option}", but settings has {group}={typed[group]}.\nLeave out one.')
        for key in typed:
            if key.partition(".")[0] == "data" and key not in DATA_KEYS:
                raise InputError(
                    f"the estimator takes X and y as they are, so it has no key {key}.\n"
                    f"Change X or y instead. Its only keys of data are {listing(DATA_KEYS)}."
                )
        config_dir = None if self.config_dir is None else Path(self.config_dir)
        config = load_config(Request("train", typed | PLACEHOLDERS, config_dir))
        for key in typed:
            if key.partition(".")[0] in RUN_SECTIONS or is_unused(key, config):
                warn(f"{key} has no effect on SurvivalEstimator with model={config.names['model']}.")
        return config

    def _patients(self, X: ArrayLike) -> Cohort:
        """Read new rows as the training rows were read, and warn of values that the model has not seen."""
        check_is_fitted(self)
        table, inputs, remarks = _as_table(X), self.model_.inputs, Remarks()
        if _has_names(X) and hasattr(self, "feature_names_in_"):
            _check_names(list(table.columns), self._columns)
        elif table.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {counted(table.shape[1], 'feature')}, but the model was fitted to {self.n_features_in_}.\n"
                "Pass the same columns, in the same order."
            )
        else:
            if _has_names(X) or hasattr(self, "feature_names_in_"):
                warn("Only one of X and the training table has column names, so the columns are matched by position.")
            table.columns = self._columns
        values = Values(read_frame(table, []))
        covariates = read_known(values, self._schema, inputs.columns, len(table), trusted=values.frame.columns)
        inputs.note_unseen(covariates, remarks)
        for note in remarks.notes:
            warn(note)
        return Cohort(pd.RangeIndex(len(table)), covariates, Unknown.in_order(len(table)))


def _has_names(X: ArrayLike) -> bool:
    return isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X.columns)


def _as_table(X: ArrayLike) -> pd.DataFrame:
    """Return a new DataFrame without an index. Columns that have no names are called x0, x1 and so on."""
    if issparse(X):
        raise InputError("X is sparse.\nPass X.toarray(), or give the encoder before it sparse_output=False.")
    shape = np.shape(X)
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"X has the shape {shape}.\nGive it a row for each patient and a column for each covariate.")
    table = pd.DataFrame(X).reset_index(drop=True)
    if not _has_names(X):
        table.columns = [f"x{number}" for number in range(shape[1])]
    return table


def _as_outcome(y: np.ndarray, sample_weight: ArrayLike | None, rows: int) -> tuple[Outcome, Flags]:
    """Return the outcome of the rows that count, which are those with a positive weight, and flags for them."""
    try:
        outcome = _read_fields(y)
    except ValueError as error:
        raise InputError(
            f"y cannot be read: {error}\nMake it with sksurv.util.Surv.from_arrays(event, time)."
        ) from None
    if len(outcome) != rows:
        raise InputError(f"X has {counted(rows, 'row')}, but y has {len(outcome):,}.\nGive each row of X one outcome.")
    if sample_weight is None:
        return outcome, np.ones(rows, bool)
    weight = np.asarray(sample_weight, float)
    if weight.shape != (rows,) or not (np.isfinite(weight) & (weight >= 0)).all() or not weight.any():
        raise InputError(
            f"sample_weight is not {rows:,} finite numbers of 0 or more, with one above 0.\n"
            "Give each row of X a weight; 0 leaves it out."
        )
    return replace(outcome, weight=weight)[weight > 0], weight > 0


def _read_fields(y: np.ndarray) -> Outcome:
    """Read the status, the time and any entry of a structured array, or raise a ValueError."""
    fields = list(y.dtype.names or ()) if isinstance(y, np.ndarray) else []
    entry = None
    if len(fields) == 3 and "entry" in fields:
        fields.remove("entry")
        entry, y = y["entry"].astype(float), y[fields]
    if sorted(fields) == ["left", "right"]:
        return _read_bounds(y["left"].astype(float), y["right"].astype(float), entry)
    competing = None
    if len(fields) == 2 and y[fields[0]].dtype.kind in "iu":
        status = y[fields[0]]
        if status.min(initial=1) != 0:  # 1 and 2 often mean alive and dead
            raise InputError(
                f'the field "{fields[0]}" of y holds whole numbers, and its lowest is not 0.\nGive True for an event, '
                "or under competing risks 0 for a censoring, 1 for the event and 2 and up for the other causes."
            )
        if status.max() > 1:
            competing = pd.Categorical(np.where(status > 1, status.astype(str), np.array(None)))
        y = np.rec.fromarrays([status == 1, y[fields[1]]])
    event, time = check_y_survival(y, allow_all_censored=True)
    if entry is not None and not ((entry >= 0) & (entry < time)).all():
        raise InputError('the field "entry" of y is not from 0 to just before the time.\nCorrect or remove those rows.')
    return Outcome(time.astype(float), event.astype(bool), entry=entry, competing=competing)


def _read_bounds(left: Floats, right: Floats, entry: Floats | None) -> Outcome:
    start, event = 0.0 if entry is None else entry, np.isfinite(right)
    free = np.where(left > 0, left, start)
    time = np.where(event, right, free)
    is_sound = np.isfinite(free) & (start >= 0) & (start <= free) & (free <= time) & ~(np.fmin(left, right) < 0)
    if not (is_sound & (event | ~np.isnan(left)) & (entry is None or entry < time)).all():
        raise InputError(
            'some row of y has no bound, a negative one, a "right" before its "left", or one before its entry.\n'
            "Correct or remove those rows."
        )
    return Outcome(time, event, entry=entry, last_free=free if (free < time).any() else None).without_events_at_zero()


def _read_training_table(table: pd.DataFrame, layout: Layout, remarks: Remarks) -> tuple[pd.DataFrame, Schema]:
    """Read every column as a covariate, and every row as a patient. Unlike a run's table, X is not audited."""
    values, problems = Values(read_frame(table, [])), Problems()
    layout = layout.replace(time=None, event=None, features=tuple(values.frame.columns))
    schema = infer_schema(values, layout, given_roles(values, layout, None), np.arange(len(table)), remarks)
    covariates = read_covariates(values, schema, layout, problems)
    problems.stop()
    return covariates, schema


def _check_names(given: list[str], known: list[str]) -> None:
    differences = []
    if lacking := sorted(set(known) - set(given)):
        differences.append(f"it lacks {listing(lacking)}")
    if extra := sorted(set(given) - set(known)):
        differences.append(f"it adds {listing(extra)}")
    if differences:
        raise InputError(
            f"X has other columns than the training table: {', and '.join(differences)}.\n"
            "Pass X[estimator.feature_names_in_]."
        )
