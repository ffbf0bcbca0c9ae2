"""The base of an estimator for tables that has only to fit the patients that it is given, with or without torch."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import without_blocks
from survcli.data.encoder import CovariateEncoder
from survcli.data.inputs import Inputs
from survcli.errors import InputError, listing
from survcli.models.base import Arrays, Estimator, Recipe, SurvivalModel, under
from survcli.models.cross_fit import CrossFit
from survcli.models.stacked import SCORE_FOLDS, BlockFit, Stacked, fit_blocks, load_blocks

VALIDATION = "For the validation scores, all of this was repeated on the training set alone."


class TableEstimator(Estimator):
    """A subclass fits and loads a model of a narrow table, and this does the rest.

    The model learns from the training and validation patients together, and its validation scores come from a second
    fit without them. It gets each block of a wide table, such as the genes, as one held-out score.
    """

    @abstractmethod
    def fit_table(self, patients: Cohort, recipe: Recipe) -> SurvivalModel:
        """Return a model that is fitted to all of these patients."""

    @abstractmethod
    def load_table(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> SurvivalModel:
        """Return the model of `fit_table` that saved these `arrays` and this `state`."""

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> SurvivalModel:
        fit = self._fit_wide if train.blocks else self.fit_table
        return CrossFit.twice(partial(fit, recipe=recipe), train, val, VALIDATION)

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> SurvivalModel:
        if "narrow_inputs" not in state:
            return self.load_table(inputs, arrays, state)
        narrow_inputs = Inputs.model_validate(state["narrow_inputs"])
        narrow = self.load_table(narrow_inputs, under("narrow.", arrays), state["narrow"])
        return Stacked.around(narrow, inputs, load_blocks(inputs, arrays, state["wide"]))

    def _fit_wide(self, patients: Cohort, recipe: Recipe) -> SurvivalModel:
        clinical, remarks = without_blocks(patients, patients.blocks), Remarks()
        beside = clinical.covariates.drop(columns=patients.strata or [])
        fits = list(fit_blocks(patients, beside, recipe.seed, remarks).values())
        if not fits and not len(beside.columns):
            reasons = listing(f"{name} {why}" for name, why in remarks.left_out.items())
            raise InputError(f"no covariate is left to learn from: {reasons}.\nGive the training set more patients.")
        covariates = pd.concat([clinical.covariates, *(fit.to_learn_from for fit in fits)], axis=1)
        narrow = self.fit_table(replace(clinical, covariates=covariates), recipe)

        scores = [name for fit in fits for name in fit.scores.names]
        variables = [variable for fit in fits for variable in fit.scores.encoder.variables]
        variables += [variable for variable in narrow.inputs.encoder.variables if variable.name not in scores]
        remarks.include([narrow.remarks])
        for sentence in _notes(fits, list(beside.columns)):
            remarks.note(sentence)
        return Stacked.around(
            narrow,
            narrow.inputs.replace(encoder=CovariateEncoder(variables=variables)),
            [fit.scores for fit in fits],
            held_out=pd.concat([covariates[[]], *(fit.held_out for fit in fits)], axis=1).set_axis(patients.ids),
            remarks=remarks,
            description=_description(fits) + narrow.description,
            tables=narrow.tables | _tables(fits),
            figures=narrow.figures,
            metrics=narrow.metrics,
            held_out_cost=narrow.held_out_cost,
        )


def _description(fits: list[BlockFit]) -> str:
    if not fits:
        return ""
    sizes = listing(f"{len(fit.scores.encoder.variables):,}" for fit in fits)
    return (
        f"Each block of columns ({sizes} columns) was reduced to a score: the average of ridge Cox regressions on all "
        "its columns and on the most strongly associated, fitted beside the clinical covariates and weighted by their "
        f"{SCORE_FOLDS}-fold cross-validated likelihood, with the screening inside the folds. The held-out scores "
        "joined the clinical covariates, and a score that did not clearly add to them was shrunk. "
    )


def _tables(fits: list[BlockFit]) -> dict[str, pd.DataFrame]:
    parts = {"blocks": [fit.summary for fit in fits], "block_columns": [fit.strongest for fit in fits]}
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items() if tables}


def _notes(fits: list[BlockFit], clinical: list[str]) -> list[str]:
    notes = [
        f"The model takes {listing(clinical, 20) if clinical else 'no column'} directly, and the other columns only "
        "through their block's score. To choose which, keep the clinical columns in data.path and name the rest in "
        "data.join.",
        "The training rows are scored with their held-out block scores, so survcli predict gives them other risks.",
    ]
    for fit in fits:
        for name in fit.summary["covariate"][fit.summary["gain"] <= 0]:
            notes.append(f"In cross-validation the {name} added nothing, so it is shrunk towards no effect.")
    return notes
