"""An explanation asks what a model's risk would be if some of a patient's covariates had other values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.data.encoder import Variable
from survcli.models.base import SurvivalModel
from survcli.models.linear import LinearModel

CELLS_PER_BLOCK = 2**20
# The work of one prediction is counted in multiplications, of which a core does about 2e9 a second.
WORK_PER_TERM = 30
WORK_OF_INCIDENCE = 4000


@dataclass(frozen=True)
class RiskFunction:
    """A model's `risk`, as a function of encoded rows [rows, terms]. It is the same in every stratum."""

    model: SurvivalModel

    def __call__(self, x: Floats) -> Floats:
        return self.model.prediction(x, None).risk

    @property
    def variables(self) -> list[Variable]:
        return self.model.inputs.encoder.variables

    @cached_property
    def owners(self) -> Indices:
        """Return the number of the covariate that each term encodes, [terms]."""
        return np.repeat(np.arange(len(self.variables)), [len(variable.terms) for variable in self.variables])

    @cached_property
    def reference(self) -> Floats:
        """Return the encoded reference patient, who has the training rows' medians and commonest levels, [terms]."""
        return np.concatenate([encoded(variable, [variable.fill])[0] for variable in self.variables])

    @property
    def has_no_interactions(self) -> bool:
        """Return whether the model is a regression in which each term depends on one covariate."""
        regression = self._regression
        return regression is not None and all(len(column.variables) == 1 for column in regression.formula or ())

    @property
    def is_linear_predictor(self) -> bool:
        """Return whether the risk is a regression's linear predictor, and not a curved function of it."""
        with_loss = self.model.as_loss_model()
        if self._regression is None or with_loss is None:
            return False
        loss = with_loss.loss
        is_incidence = loss.competing_causes and not loss.is_subdistribution and loss.risk_time_
        return loss.of_interest.outputs == 1 and not is_incidence

    @property
    def is_additive(self) -> bool:
        """Return whether the risk is known to be a sum of one function of each covariate."""
        return self.has_no_interactions and self.is_linear_predictor

    @property
    def _regression(self) -> LinearModel | None:
        return self.model.before_recalibration()[0].as_regression()

    @cached_property
    def work(self) -> int:
        """Return roughly how many multiplications the risk of one row takes."""
        own = self.model.before_recalibration()[0].work
        return own + WORK_PER_TERM * len(self.owners) + (0 if self.is_linear_predictor else WORK_OF_INCIDENCE)

    def mixed(self, x: Floats, others: Floats, replaced: Flags) -> Floats:
        """Return the risks [rows, mixtures] when each mixture's `replaced` covariates take the values of `others`.

        `replaced` is [mixtures, covariates], and `others` can be broadcast to [rows, mixtures, terms].
        """
        shape = len(x), len(replaced), x.shape[1]
        others, risks = np.broadcast_to(others, shape), np.empty(shape[:2])
        mixtures = max(1, min(len(replaced), CELLS_PER_BLOCK // x.shape[1]))
        rows = max(1, CELLS_PER_BLOCK // (mixtures * x.shape[1]))
        for start in range(0, len(replaced), mixtures):
            taken = replaced[start : start + mixtures, self.owners]
            for first in range(0, len(x), rows):
                block = np.s_[first : first + rows, start : start + mixtures]
                mixed = np.where(taken, others[block], x[first : first + rows, None])
                risks[block] = self(mixed.reshape(-1, x.shape[1])).reshape(mixed.shape[:2])
        return risks


def encoded(variable: Variable, values: list) -> Floats:
    """Return the standardised terms of one covariate at these values, [values, its terms]. None is a blank."""
    column = pd.Series(values, dtype=float if variable.levels is None else "category")
    unscaled = variable.unscaled(column, [term.level for term in variable.terms])
    return np.column_stack(
        [(own - term.center) / term.scale for own, term in zip(unscaled, variable.terms, strict=True)]
    )
