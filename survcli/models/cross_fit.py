"""A model that learns from the validation patients too must predict each of them by a fit that left them out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.data.sampling import by_folds
from survcli.errors import InputError
from survcli.losses.base import Loss
from survcli.losses.prediction import LossPrediction, prediction_of
from survcli.models.base import SurvivalModel
from survcli.outcomes import Outcome

NEVER_LEFT_OUT = -1

M = TypeVar("M", bound=SurvivalModel)


@dataclass(frozen=True)
class CrossFit:
    """The training and then the validation `patients`, dealt into folds. Each fold has a fit that leaves it out.

    Networks train all their folds at once, from `held_out`, and `out_of_fold` picks each row's outputs from theirs.
    Any other model is `refitted` in turn. Either way, `validation` turns the outputs into honest predictions.
    """

    patients: Cohort
    training_rows: int
    fold: Indices  # each row's, from 0

    @classmethod
    def of_everyone(cls, train: Cohort, val: Cohort | None, folds: int, seed: int) -> Self:
        """Deal both sets together. There are fewer folds than asked for if one would otherwise have no event."""
        patients = train.joined(val)
        folds = min(folds, len(pd.unique(patients.units[patients.event])))
        if folds < 2:
            raise InputError("there are too few events to cross-validate.\nUse model=linear.")
        return cls(patients, len(train), by_folds(patients, folds, seed))

    @classmethod
    def of_each_set(cls, train: Cohort, val: Cohort | None, folds: int, seed: int) -> Self:
        """Deal the sets apart, so that every fold has training patients with events on which to stop."""
        alone = cls.of_everyone(train, None, folds, seed)
        if val is None:
            return alone
        return cls(train.joined(val), len(train), np.append(alone.fold, by_folds(val, alone.folds, seed)))

    @classmethod
    def of_validation(cls, train: Cohort, val: Cohort, folds: int, seed: int) -> Self:
        """Deal only the validation patients. Every fit learns from all the training patients."""
        fold = np.append(np.full(len(train), NEVER_LEFT_OUT), by_folds(val, folds, seed))
        return cls(train.joined(val), len(train), fold)

    def leaving_out_only(self, rows: Indices) -> Self:
        """Return a copy in which every fit learns from all the training rows but these."""
        fold = np.where(np.arange(len(self.fold)) < self.training_rows, NEVER_LEFT_OUT, self.fold)
        fold[rows] = self.fold[rows]
        return replace(self, fold=fold)

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def held_out(self) -> Flags:
        """Flag the rows that each fit leaves out, [folds, rows]."""
        return self.fold == np.arange(self.folds)[:, None]

    @property
    def in_validation(self) -> Flags | None:
        """Flag the validation rows, if there are any. No choice that their predictions rest on may look at them."""
        flags = np.arange(len(self.fold)) >= self.training_rows
        return flags if flags.any() else None

    def out_of_fold(self, outputs: Floats) -> Floats:
        """Return each row's outputs from the fit that left it out, given every fit's, [folds, rows, ...]."""
        return outputs[self.fold, np.arange(len(self.fold))]

    def refitted(self, fit_and_predict: Callable[[Flags], Floats], otherwise: Floats) -> Floats:
        """Return each row's outputs from a refit without its fold, or `otherwise` if it is never left out.

        The function learns from all but the flagged rows, and returns the outputs of those.
        """
        outputs = otherwise.copy()
        for rows in self.held_out:
            outputs[rows] = fit_and_predict(rows)
        return outputs

    def validation(self, loss: Loss, outputs: Floats, outcome: Outcome) -> LossPrediction | None:
        """Predict any validation rows from their `outputs`, with a baseline hazard from the training rows alone."""
        if self.in_validation is None:
            return None
        first = self.training_rows
        calibrated, held_out = loss.calibrate(outputs[:first], outcome[:first]), outcome[first:]
        return prediction_of(calibrated, outputs[first:], held_out.strata, held_out.entry)

    @staticmethod
    def twice(fit: Callable[[Cohort], M], train: Cohort, val: Cohort | None, sentence: str) -> M:
        """Return the model of both sets, with the validation patients predicted by a second, of the training set.

        This asks nothing of the model. It is also the only honest way for one that learns from held-out scores, since
        the outcomes of one fold are in the scores of all the others. The `sentence` joins the model's description.
        """
        model = fit(train.joined(val))
        if val is not None:
            model.out_of_fold = fit(train).predict(val)
            model.description = f"{model.description} {sentence}".strip()
        return model


def centres(outputs: Floats, loss: Loss) -> Floats:
    """Return what to take from each fit's `outputs`, [fits, rows, outputs], for all to agree on where zero is.

    Only a loss without an intercept leaves that open.
    """
    return outputs.mean(1, keepdims=True) * (not loss.has_intercept)
