"""The heatmaps of the scored cases with the highest and the lowest risks. Under cross-validation, the first fold's."""

import numpy as np

from survcli.analyses.base import Analysis, Tested
from survcli.data.slides.modalities import has_slide
from survcli.evaluation.heatmaps import heatmaps_of
from survcli.evaluation.section import Section
from survcli.outcomes import RIGHT_CENSORED


def extreme_heatmaps(given: Tested) -> Section:
    (predictor, cases), count = given.fits[0], given.settings.heatmaps
    model, cases = predictor.image_model, cases[has_slide(cases)]
    if not len(cases):
        return Section()
    order = np.argsort(-model.predict(cases).risk, kind="stable")
    place = np.arange(len(order))
    shown = (place < (count + 1) // 2) | (place[::-1] < count // 2)
    return Section(heatmaps=heatmaps_of(model, cases[order[shown]]))


ANALYSIS = Analysis(
    label="the heatmaps",
    run=extreme_heatmaps,
    needs=Tested,
    supports=RIGHT_CENSORED,
    kinds=("slides", "joint"),
    key="heatmaps",
)
