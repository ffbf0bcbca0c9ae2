"""The predictors of an image model, and of one that joins the image with other modalities. Both draw heatmaps."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.slides.modalities import Modalities, has_slide, presence
from survcli.errors import InputError
from survcli.evaluation.heatmaps import Heatmaps, heatmaps_of
from survcli.evaluation.predictors.survival import SurvivalPredictor
from survcli.evaluation.settings import Evaluation
from survcli.models.images.model import ImageModel
from survcli.models.joint import JointModel


@dataclass(frozen=True)
class SlidePredictor(SurvivalPredictor[ImageModel]):
    usual: dict[str, float | str] = field(default_factory=dict)  # each clinical column's median or commonest level

    @classmethod
    def fit(cls, model: ImageModel, train: Cohort, times: Floats, settings: Evaluation) -> Self:
        columns = {str(name): column.dropna() for name, column in train.covariates.items() if name != train.strata}
        usual = {name: _usual(column) for name, column in columns.items() if len(column) and not model.fusion}
        return replace(super().fit(model, train, times, settings), usual=usual)

    def state(self) -> dict[str, Any]:
        return super().state() | {"usual": self.usual}

    @classmethod
    def restore(cls, model: ImageModel, state: dict[str, Any]) -> Self:
        return replace(super().restore(model, state), usual=state.get("usual", {}))

    def predict(self, patients: Cohort) -> pd.DataFrame:
        return super().predict(patients).assign(**self._modalities(patients))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        return super().rows(cohort, role).assign(**self._modalities(cohort))

    def _modalities(self, cases: Cohort) -> dict[str, list[str]]:
        return _modalities(cases, self.model.fusion.modalities) if self.model.fusion else {}

    @property
    def image_model(self) -> ImageModel:
        return self.model

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        return required_heatmaps(self.model, cases)


@dataclass(frozen=True)
class JointPredictor(SurvivalPredictor[JointModel]):
    def predict(self, patients: Cohort) -> pd.DataFrame:
        return super().predict(patients).assign(**self._modalities(patients, None))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        return super().rows(cohort, role).assign(**self._modalities(cohort, role))

    @property
    def image_model(self) -> ImageModel:
        return self.model.image.model

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        if not has_slide(cases).any():
            raise InputError("none of these cases has a slide, so there is nothing to draw.\nLeave out --heatmaps.")
        return required_heatmaps(self.image_model, cases[has_slide(cases)])

    def _modalities(self, cases: Cohort, role: str | None) -> dict[str, Any]:
        """Return the column `modalities`, and `risk_<modality>`, which is blank for a case that lacks it."""
        has, risks = self.model.presence(cases), self.model.risks_alone(cases, role)
        alone = {f"risk_{name}": np.where(has[name], risk, np.nan) for name, risk in risks.items()}
        return _modalities(cases, self.model.modalities) | alone


def _modalities(cases: Cohort, modalities: Modalities) -> dict[str, list[str]]:
    """Return the column that names the modalities on which each case's prediction rests."""
    has = presence(cases, modalities)
    return {"modalities": [" + ".join(has.columns[row]) or "none" for row in has.to_numpy()]}


def required_heatmaps(model: ImageModel, cases: Cohort) -> Heatmaps:
    """Return the heatmaps that `--heatmaps` asks for, or refuse."""
    if (found := heatmaps_of(model, cases)) is None:
        raise InputError("these embeddings have no coords, so there is nothing to draw.\nLeave out --heatmaps.")
    return found


def _usual(column: pd.Series) -> float | str:
    return str(column.mode().iloc[0]) if isinstance(column.dtype, pd.CategoricalDtype) else float(column.median())
