"""Random search, as in the DeepSurv paper: every trial is cross-validated inside Le."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort
from survcli.errors import InputError
from survcli.evaluation.section import Results, Section
from survcli.findings import headline
from survcli.models.average import FoldNetworks
from survcli.models.base import Estimator, LossModel, Model, Recipe
from survcli.models.neural import Folds, NeuralEstimator, note_unfinished
from survcli.selection.against_regression import HeldOutFit, against_regression
from survcli.selection.space import Draw, Range, Space, applied, searchable, varies_loss
from survcli.selection.study import Selection, Study, with_choice, with_settings
from survcli.selection.trials import Trials


class Search(Selection):
    trials: Annotated[int, Field(ge=1, le=10_000)]
    folds: Folds
    space: Space

    @property
    def chooses(self) -> list[str]:
        return [*self.space, "model.restarts", "model.folds"]

    def check(self, study: Study) -> None:
        if not study.estimator.trains_as_population:
            raise InputError(f"{study.estimator.label} has no architecture to search.\nUse model=deepsurv.")
        super().check(study)

    def conclude(self, fits: list[LossModel], study: Study) -> Results:
        results, pairs = study.evaluate(fits), list(zip(fits, study.parts, strict=True))
        if varies_loss(self.space) or not study.estimator.trains_as_population:
            return with_settings(results)
        tested = [HeldOutFit(*pair) for pair in pairs[1:] or pairs]  # beside folds, the saved model has no test set
        comparison, difference, verdict = against_regression({"best trial": tested}, results, study.recipe)
        best = fits[0].tables["search"].iloc[0]
        summary = {"trial": best["trial"], **best.filter(like=".").to_dict(), **difference}
        results += comparison + Section(metrics={"selection": summary})
        choice = f"trial {best['trial']} of {self.trials}"
        chosen = headline(f"Cross-validation among the training and validation patients chose {choice}.")
        return with_choice(results, chosen, verdict)

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
        assert isinstance(estimator, NeuralEstimator)
        rng, configured = np.random.default_rng(recipe.seed), searchable(estimator, recipe)
        draws = [
            {key: _draw(values, rng, configured.get(key)) for key, values in self.space.items()}
            for _ in range(self.trials)
        ]
        if varies_loss(self.space):
            trials = Trials.within(train, val, estimator, recipe, self.folds)
            trials.run(draws)
            return trials.best_model(train, val, f"{self.trials} settings were drawn at random.")
        fit = self.cross_validated(draws, train, val, estimator, recipe)
        methods = _methods(self.trials, self.folds)
        return self.best_trial(fit, draws, list(range(self.trials)), recipe, methods)

    def cross_validated(
        self, draws: list[Draw], train: Cohort, val: Cohort | None, estimator: NeuralEstimator, recipe: Recipe
    ) -> FoldNetworks:
        """Train the draws on every fold of Le, as one population. The folds depend only on the seed."""
        trials = [applied(draw, estimator.replace(folds=self.folds), recipe) for draw in draws]
        candidates = [(candidate, own.optimizer) for candidate, own in trials]
        return FoldNetworks.fit(train, val, candidates, self.folds, trials[0][1])  # they share their loss

    def best_trial(
        self, fit: FoldNetworks, draws: list[Draw], numbers: list[int], recipe: Recipe, methods: str
    ) -> Model:
        """Return the average of the best trial's networks. `numbers` gives the draw of each of the candidates."""
        best = int(fit.costs.argmin())
        estimator, optimizer = fit.candidates[best]
        assert isinstance(estimator, NeuralEstimator)
        note_unfinished({f"trial {numbers[best] + 1}": fit.iterations[best]}, recipe, fit.remarks)

        scores = pd.DataFrame({"iteration": fit.iterations, "cost_cv": fit.costs}, index=numbers)
        table = pd.DataFrame(draws).join(scores.replace(np.inf, np.nan))
        table.insert(0, "trial", table.index + 1)
        table["selected"] = table.index == numbers[best]
        table = table.sort_values("cost_cv", kind="stable", ignore_index=True)
        training = estimator.description(replace(recipe, loss=fit.task.loss, optimizer=optimizer))
        return fit.average(estimator, f"{methods} {training}", {"search": table})


def _draw(values: Range | list[Any], rng: np.random.Generator, configured: Any) -> Any:
    return values.at(rng.random(), configured) if isinstance(values, Range) else values[rng.integers(len(values))]


def _methods(trials: int, folds: int) -> str:
    return (
        f"Of {trials} settings drawn at random, that with the lowest {folds}-fold cross-validated cost "
        "in the training and validation sets was kept."
    )
