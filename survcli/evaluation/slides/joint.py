"""This is the analysis of a joint model: that of a table of its scores, what each modality adds, and heatmaps."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from survcli.cohort import Cohort
from survcli.data.slides.modalities import has_slide
from survcli.errors import InputError
from survcli.evaluation.heatmaps import Heatmaps
from survcli.evaluation.narrative import modalities as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.slides.modalities import by_modality
from survcli.evaluation.slides.predictor import extreme_heatmaps, required_heatmaps
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.findings import note
from survcli.models.joint import JointModel


@dataclass(frozen=True)
class JointPredictor(SurvivalPredictor[JointModel]):
    def predict(self, patients: Cohort) -> pd.DataFrame:
        return super().predict(patients).assign(modalities=self._modalities(patients))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        return super().rows(cohort, role).assign(modalities=self._modalities(cohort))

    def heatmaps(self, cases: Cohort) -> Heatmaps:
        if not has_slide(cases).any():
            raise InputError("none of these cases has a slide, so there is nothing to draw.\nLeave out --heatmaps.")
        return required_heatmaps(self.model.image.model, cases[has_slide(cases)])

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        """Compare the modalities, and draw heatmaps. Under cross-validation, those are the first fold's."""
        section = super().analyse(tested, is_test, settings)
        if is_test:
            section += by_modality([(each.model, cohort) for each, cohort in tested], settings)
        else:
            section += Section([note(narrative.NEEDS_TEST_PATIENTS)])
        predictor, cases = tested[0]
        if not has_slide(cases).any():
            return section
        return section + extreme_heatmaps(predictor.model.image.model, cases[has_slide(cases)], settings.heatmaps)

    def _modalities(self, cases: Cohort) -> list[str]:
        """Name the modalities that each case's prediction rests on."""
        has = self.model.presence(cases)
        return [" + ".join(has.columns[row]) or "none" for row in has.to_numpy()]
