"""The analysis of an image model: that of any survival model, then Wulczyn et al.'s, and heatmaps."""

from functools import reduce
from typing import Self

import numpy as np

from survcli.cohort import Cohort
from survcli.errors import InputError
from survcli.evaluation.heatmaps import Heatmaps, heatmaps_of
from survcli.evaluation.narrative import slides as narrative
from survcli.evaluation.section import Section, note
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.slides.added_value import ScoredCases, added_value
from survcli.evaluation.survival.predictor import SurvivalPredictor
from survcli.models.images.model import ImageModel


class SlidePredictor(SurvivalPredictor[ImageModel]):
    def heatmaps(self, cases: Cohort) -> Heatmaps:
        if (found := heatmaps_of(self.model, cases)) is None:
            raise InputError("these embeddings have no coords, so there is nothing to draw.\nLeave out --heatmaps.")
        return found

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
            section = added_value(ScoredCases(cases, np.concatenate(risks), np.concatenate(groups), folds), settings)
        if settings.heatmaps:
            predictor, cohort = tested[0]
            order = np.argsort(-predictor.model.predict(cohort).risk, kind="stable")
            place = np.arange(len(order))
            shown = (place < (settings.heatmaps + 1) // 2) | (place[::-1] < settings.heatmaps // 2)
            section += Section(heatmaps=heatmaps_of(predictor.model, cohort[order[shown]]))
        return section
