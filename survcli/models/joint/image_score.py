"""An image model's risk is one score of a joint model, which learns from the held-out risks."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.console import say
from survcli.data.slides.modalities import has_slide
from survcli.models.base import Recipe
from survcli.models.block_scores import WEIGHT_IF_REVERSED
from survcli.models.cross_fit import deal_folds
from survcli.models.images.model import ImageModel
from survcli.stats.concordance import harrell_c

SCORE = "score of the image"
REFITS = 3  # of an image model that has no folds of its own


@dataclass(frozen=True)
class ImageScore:
    """The score is the risk less its stratum's mean, times the `weight`. It is blank for a case without a slide."""

    model: ImageModel
    means: Floats  # of each stratum, and last of them all
    weight: float = 1.0

    def __call__(self, cases: Cohort) -> Floats:
        scores, rows = np.full(len(cases), np.nan), has_slide(cases)
        if rows.any():
            own = cases[rows]
            scores[rows] = self.weight * (self.model.predict(own).risk - self.means[self.model.strata(own)])
        return scores

    @classmethod
    def centred_on(cls, model: ImageModel, cases: Cohort) -> "ImageScore":
        """Return the score that averages zero in each stratum of these cases, who all have slides."""
        risk = pd.Series(model.predict(cases).risk)
        means = risk.groupby(model.strata(cases)).mean().reindex(range(len(model.inputs.known_strata)))
        return cls(model, np.append(means.fillna(risk.mean()), risk.mean()))

    def weighted_by(self, held_out: Floats, cases: Cohort) -> tuple["ImageScore", int]:
        """Return the score with its weight, and the sign with which to learn from the held-out scores.

        A held-out score that points the wrong way does so by chance, and no model should learn to reverse it.
        """
        known = ~np.isnan(held_out)
        if known.any() and harrell_c(cases.outcome[known], held_out[known]) < 0.5:
            return replace(self, weight=WEIGHT_IF_REVERSED), -1
        return self, 1

    def state(self) -> dict[str, Any]:
        model = self.model
        return {"means": self.means, "weight": self.weight, "inputs": model.inputs.model_dump(), "model": model.state()}


def held_out_scores(score: ImageScore, cases: Cohort, recipe: Recipe) -> pd.Series:
    """Return the score of each case that the image model learned from, by id, from networks that did not see it."""
    model = score.model
    if model.held_out_outputs is not None:
        risk = model.loss.risk(model.held_out_outputs.loc[cases.ids].to_numpy())
        return pd.Series(risk - score.means[model.strata(cases)], cases.ids)
    scores, folds = np.empty(len(cases)), deal_folds(cases, REFITS, recipe.seed)
    for fold in np.unique(folds):
        say(f"Fitting the image model again without part {fold + 1} of {folds.max() + 1}, to score that part")
        others = cases[folds != fold]
        refit = cast(ImageModel, model.estimator.fit(others, None, recipe))
        scores[folds == fold] = ImageScore.centred_on(refit, others)(cases[folds == fold])
    return pd.Series(scores, cases.ids)
