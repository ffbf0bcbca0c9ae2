"""Random search, as in the DeepSurv paper: every trial is cross-validated inside Le."""

from dataclasses import replace
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, model_validator

from survcli.cohort import Cohort
from survcli.errors import InputError, suggestion
from survcli.evaluation.results import Results
from survcli.evaluation.section import Section
from survcli.models.base import Estimator, LossModel, Recipe
from survcli.models.cross_fit import cross_fit, only_the_best
from survcli.models.linear import Linear
from survcli.models.neural import Folds, NeuralEstimator, note_unfinished
from survcli.selection import narrative
from survcli.selection.against_regression import HeldOutFit, comparison_table
from survcli.selection.study import Selection, Study
from survcli.settings import Settings
from survcli.training.settings import Optimizer

E = TypeVar("E", bound=Estimator)


class Range(Settings):
    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _is_drawable(self) -> "Range":
        if self.high < self.low or (self.log and self.low <= 0):
            raise ValueError("a range needs low ≤ high, and low > 0 on the log scale")
        return self

    def draw(self, rng: np.random.Generator) -> float:
        """Draw a value to two digits, so that a trial can be typed again."""
        bounds = self.low, self.high
        return float(f"{np.exp(rng.uniform(*np.log(bounds))) if self.log else rng.uniform(*bounds):.2g}")


class Search(Selection):
    trials: Annotated[int, Field(ge=1, le=10_000)]
    folds: Folds
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]]

    @property
    def chooses(self) -> list[str]:
        return [*self.space, "model.restarts", "model.folds"]

    def check(self, study: Study) -> None:
        if not isinstance(study.estimator, NeuralEstimator):
            raise InputError(f"{study.estimator.label} has no architecture to search.\nUse model=deepsurv.")
        super().check(study)

    def conclude(self, fits: list[LossModel], study: Study) -> Results:
        results, model, folds = study.evaluate(fits), fits[0], len(fits) > 1
        tested = list(zip(fits, study.parts, strict=True))
        if folds:  # the saved model has no test patients
            tested = tested[1:]
        models = {
            "regression": [HeldOutFit(Linear().fit(part.learning_set, None, study.recipe), part) for _, part in tested],
            "best trial": [HeldOutFit(*pair) for pair in tested],
        }
        comparison = comparison_table(models)
        best = model.tables["search"].iloc[0]
        settings = {key: best[key] for key in self.space}
        summary = {"trial": best["trial"], **settings, **comparison.filter(like="difference").iloc[1]}
        results += Section(metrics={"selection": summary}, tables={"comparison": comparison})
        return results.with_headline(narrative.search_choice(model.estimator.label, summary, self.trials, folds))

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> LossModel:
        """Return the average of the best trial's networks, one for each fold."""
        assert isinstance(estimator, NeuralEstimator)
        rng = np.random.default_rng(recipe.seed)
        draws = [{key: _draw(values, rng) for key, values in self.space.items()} for _ in range(self.trials)]
        trials = [applied(draw, estimator.replace(folds=self.folds), recipe) for draw in draws]
        candidates = [(candidate, own.optimizer) for candidate, own in trials]
        fit = cross_fit(train, val, candidates, self.folds, recipe)
        best = int(fit.costs.argmin())
        estimator, recipe = trials[best]
        note_unfinished({f"trial {best + 1}": fit.iterations[best]}, recipe, fit.remarks)

        table = pd.DataFrame(draws).assign(iteration=fit.iterations, cost_cv=fit.costs).replace(np.inf, np.nan)
        table.insert(0, "trial", table.index + 1)
        table = table.assign(selected=table.index == best).sort_values("cost_cv", kind="stable", ignore_index=True)
        training = estimator.description(replace(recipe, loss=fit.task.loss))
        description = f"{narrative.search_methods(self.trials, self.folds)} {training}"
        return fit.average(estimator, only_the_best, description, {"search": table})


def _draw(values: Range | list[Any], rng: np.random.Generator) -> Any:
    return values.draw(rng) if isinstance(values, Range) else values[rng.integers(len(values))]


def applied(draw: dict[str, Any], estimator: E, recipe: Recipe) -> tuple[E, Recipe]:
    """Return the estimator and the recipe with the drawn keys of `model` and `optimizer` set."""
    sections = {"model": estimator.model_dump(), "optimizer": recipe.optimizer.model_dump()}
    valid = [f"{section}.{key}" for section, values in sections.items() for key in values]
    for key, value in draw.items():
        if key not in valid:
            raise InputError(f"select.space has {key}, which is not a key of this model.\n{suggestion(key, valid)}")
        section, name = key.split(".")
        sections[section][name] = value
    try:
        optimizer = Optimizer.model_validate(sections["optimizer"])
        return type(estimator).model_validate(sections["model"]), replace(recipe, optimizer=optimizer)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"select.space draws {problem['loc'][0]}={problem['input']}, which is not valid: {problem['msg']}.\n"
            "Narrow its range, or list its values."
        ) from error
