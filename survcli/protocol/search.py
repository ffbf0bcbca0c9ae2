"""Random search, as in the DeepSurv paper: every trial is cross-validated inside Le."""

from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, model_validator

from survcli.data.prepared import Partition
from survcli.errors import InputError, suggestion
from survcli.models.base import Model
from survcli.models.cross_fit import cross_fit
from survcli.models.linear import Linear
from survcli.models.neural import Folds, NeuralEstimator, note_unfinished
from survcli.protocol.contest import Entry, comparison_table, verdict
from survcli.protocol.results import Results
from survcli.protocol.study import Selection, Study
from survcli.settings import Settings
from survcli.training.settings import Optimizer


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
        """To two digits, so that a trial can be typed again."""
        bounds = self.low, self.high
        return float(f"{np.exp(rng.uniform(*np.log(bounds))) if self.log else rng.uniform(*bounds):.2g}")


class Search(Selection):
    trials: Annotated[int, Field(ge=1, le=10_000)]
    folds: Folds
    space: dict[str, Range | Annotated[list[Any], Field(min_length=1)]]

    @property
    def chooses(self) -> list[str]:
        return [*self.space, "model.restarts", "model.folds"]

    def run(self, study: Study) -> Results:
        study.require_test()
        folds = study.folds
        model, *fold_models = (self.fit(part, study) for part in [study.partition, *folds])
        results = study.evaluate(model, fold_models)
        tested = list(zip(fold_models or [model], folds or [study.partition], strict=True))
        contest = {
            "regression": [Entry(Linear().fit(part.learning_set, None, study.recipe), part) for _, part in tested],
            "best trial": [Entry(*pair) for pair in tested],
        }
        results.tables["comparison"] = comparison = comparison_table(contest)
        best = model.tables["search"].iloc[0]
        settings = {key: best[key] for key in self.space}
        results.metrics["selection"] = {
            "trial": best["trial"],
            **settings,
            **comparison.filter(like="difference").iloc[1],
        }
        subject = "out of fold that way of choosing" if folds else "on Ts it"
        results.finding = (
            f"Cross-validation inside Le chose {model.estimator.label}, trial {best['trial']} of {self.trials}; "
            f"{subject} {verdict(comparison.iloc[1])}."
        )
        return results

    def fit(self, partition: Partition, study: Study) -> Model:
        """The best trial's networks, one per fold, averaged."""
        if not isinstance(study.estimator, NeuralEstimator):
            raise InputError(f"{study.estimator.label} has no architecture to search.\nUse model=deepsurv.")
        recipe, rng = study.recipe, np.random.default_rng(study.recipe.seed)
        draws = [{key: _draw(values, rng) for key, values in self.space.items()} for _ in range(self.trials)]
        candidates = [_applied(draw, study.estimator.replace(folds=self.folds), recipe.optimizer) for draw in draws]
        fit = cross_fit(partition.train, partition.val, candidates, self.folds, recipe)
        best = int(fit.costs.argmin())
        estimator, optimizer = candidates[best]
        note_unfinished({f"trial {best + 1}": fit.iterations[best]}, recipe, fit.remarks)
        model = fit.average(estimator, 1.0 * (np.arange(self.trials) == best))

        table = pd.DataFrame(draws).assign(iteration=fit.iterations, cost_cv=fit.costs).replace(np.inf, np.nan)
        table.insert(0, "trial", table.index + 1)
        table = table.assign(selected=table.index == best).sort_values("cost_cv", kind="stable", ignore_index=True)
        model.tables["search"] = table
        model.description = (
            f"Of {self.trials} settings drawn at random, that with the lowest {self.folds}-fold cross-validated cost "
            "in the training and validation sets was kept. "
            + estimator.description(replace(recipe, optimizer=optimizer))
        )
        return model


def _draw(values: Range | list[Any], rng: np.random.Generator) -> Any:
    return values.draw(rng) if isinstance(values, Range) else values[rng.integers(len(values))]


def _applied(
    draw: dict[str, Any], estimator: NeuralEstimator, optimizer: Optimizer
) -> tuple[NeuralEstimator, Optimizer]:
    sections = {"model": estimator.model_dump(), "optimizer": optimizer.model_dump()}
    valid = [f"{section}.{key}" for section, values in sections.items() for key in values]
    for key, value in draw.items():
        if key not in valid:
            raise InputError(f"select.space has {key}, which is not a key of this model.\n{suggestion(key, valid)}")
        section, name = key.split(".")
        sections[section][name] = value
    try:
        return type(estimator).model_validate(sections["model"]), Optimizer.model_validate(sections["optimizer"])
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"select.space draws {problem['loc'][0]}={problem['input']}, which is not valid: {problem['msg']}.\n"
            "Narrow its range, or list its values."
        ) from error
