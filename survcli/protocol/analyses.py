"""The analysis that each `Estimator.analysis` names. Each is imported when it is first needed."""

import pkgutil

from survcli.models.base import Estimator
from survcli.protocol.predictor import Predictor

ANALYSES = {
    "survival": "survcli.protocol.survival.SurvivalPredictor",
    "slides": "survcli.protocol.slides.SlidePredictor",
    "phenotypes": "survcli.protocol.phenotypes.PhenotypePredictor",
    "classes": "survcli.protocol.targets.ClassPredictor",
    "numbers": "survcli.protocol.targets.NumberPredictor",
}


def predictor_of(estimator: Estimator) -> type[Predictor]:
    """An `analysis` that is not listed is the import path of a `Predictor`."""
    return pkgutil.resolve_name(ANALYSES.get(estimator.analysis, estimator.analysis))
