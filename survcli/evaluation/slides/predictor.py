"""The analysis of an image model: that of any survival model, then Wulczyn et al.'s, and heatmaps."""

from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.errors import InputError
from survcli.evaluation.heatmaps import Heatmaps, heatmaps_of
from survcli.evaluation.narrative import slides as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.slides.added_value import ScoredCases, added_value
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.findings import note
from survcli.models.images.model import ImageModel


@dataclass(frozen=True)
class SlidePredictor(SurvivalPredictor[ImageModel]):
    usual: dict[str, float | str] = field(default_factory=dict)  # each clinical column's median or commonest level

    @classmethod
    def fit(cls, model: ImageModel, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        columns = {str(name): column.dropna() for name, column in train.covariates.items() if name != train.strata}
        usual = {name: _usual(column) for name, column in columns.items() if len(column)}
        return replace(super().fit(model, train, times, settings), usual=usual)

    def state(self) -> dict[str, Any]:
        return super().state() | {"usual": self.usual}

    @classmethod
    def restore(cls, model: ImageModel, state: dict[str, Any]) -> Self:
        return replace(super().restore(model, state), usual=state.get("usual", {}))

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        return required_heatmaps(self.model, cases)

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        """Measure the added value and draw heatmaps. Under cross-validation, the heatmaps are the first fold's."""
        if not is_test:
            section = Section([note(narrative.NEEDS_TEST_PATIENTS)])
        else:
            risks = [each.model.predict(cohort).risk for each, cohort in tested]
            groups = [
                each.risk_cuts.groups(risk, each.model.inputs.strata_of(cohort.covariates))
                for (each, cohort), risk in zip(tested, risks, strict=True)
            ]
            folds = np.repeat(np.arange(len(tested)), list(map(len, risks)))
            cases = reduce(Cohort.joined, (cohort for _, cohort in tested))
            filled = _filled(cases.covariates, [each.usual for each, _ in tested], folds)
            scored = ScoredCases(cases, np.concatenate(risks), np.concatenate(groups), folds, filled)
            section = added_value(scored, settings)
        predictor, cohort = tested[0]
        return section + extreme_heatmaps(predictor.model, cohort, settings.heatmaps)


def required_heatmaps(model: ImageModel, cases: Cohort) -> Heatmaps:
    """Return the heatmaps that `--heatmaps` asks for, or refuse."""
    if (found := heatmaps_of(model, cases)) is None:
        raise InputError("these embeddings have no coords, so there is nothing to draw.\nLeave out --heatmaps.")
    return found


def extreme_heatmaps(model: ImageModel, cases: Cohort, count: int) -> Section:
    """Return the heatmaps of this many cases, half with the highest risks and half with the lowest."""
    if not count:
        return Section()
    order = np.argsort(-model.predict(cases).risk, kind="stable")
    place = np.arange(len(order))
    shown = (place < (count + 1) // 2) | (place[::-1] < count // 2)
    return Section(heatmaps=heatmaps_of(model, cases[order[shown]]))


def _usual(column: pd.Series) -> float | str:
    return str(column.mode().iloc[0]) if isinstance(column.dtype, pd.CategoricalDtype) else float(column.median())


def _filled(covariates: pd.DataFrame, usual: list[dict[str, float | str]], folds: Indices) -> pd.DataFrame:
    """Fill each fold's blanks with its `usual` values, in the columns that have the type that they had in training."""
    filled = covariates.copy()
    for name in covariates.columns[covariates.isna().any()]:
        column, fills = (
            covariates[name],
            pd.Series([each.get(name) for each in usual]).iloc[folds].set_axis(filled.index),
        )
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        if is_category and not pd.api.types.is_numeric_dtype(fills):
            levels = column.cat.categories.union(fills.dropna().unique(), sort=False)
            filled[name] = pd.Categorical(column.astype(object).fillna(fills), levels)
        elif not is_category and pd.api.types.is_numeric_dtype(fills):
            filled[name] = column.fillna(fills)
    return filled
