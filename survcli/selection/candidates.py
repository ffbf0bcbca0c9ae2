"""Choosing among listed settings of any model, by the cost on the rows that each was stopped on."""

import itertools
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort
from survcli.console import say
from survcli.errors import InputError
from survcli.evaluation.results import Results
from survcli.evaluation.section import Section, headline
from survcli.models.base import Estimator, Model, Recipe
from survcli.selection import narrative
from survcli.selection.random_search import applied
from survcli.selection.study import Selection, Study

MAX_CANDIDATES = 1000


class Candidates(Selection):
    space: dict[str, Annotated[list[Any], Field(min_length=1)]]

    @property
    def chooses(self) -> list[str]:
        return list(self.space)

    @property
    def draws(self) -> list[dict[str, Any]]:
        combinations = itertools.islice(itertools.product(*self.space.values()), MAX_CANDIDATES + 1)
        return [dict(zip(self.space, values, strict=True)) for values in combinations]

    def check(self, study: Study) -> None:
        super().check(study)
        if len(self.draws) > MAX_CANDIDATES:
            raise InputError(f"select.space has over {MAX_CANDIDATES:,} combinations.\nList fewer values.")
        for draw in self.draws:
            applied(draw, study.estimator, study.recipe)

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
        models: list[Model] = []
        for draw in self.draws:
            say(" ".join(f"{key}={value}" for key, value in draw.items()))
            candidate, own_recipe = applied(draw, estimator, recipe)
            models.append(candidate.fit(train, val, own_recipe))
        costs = np.array([model.held_out_cost for model in models])
        if np.isnan(costs).any():
            raise InputError(f"{estimator.label} has no held-out cost to choose by.\nFit it with survcli train.")
        best = models[costs.argmin()]
        table = pd.DataFrame(self.draws).assign(cost_val=costs, selected=np.arange(len(costs)) == costs.argmin())
        return replace(
            best,
            description=f"{narrative.candidates_methods(len(costs))} {best.description}",
            tables=best.tables | {"candidates": table},
            metrics=best.metrics | {"selection": self.draws[costs.argmin()]},
        )

    def conclude(self, fits: list[Model], study: Study) -> Results:
        results = study.evaluate(fits)
        return results.preceded_by(Section([headline(narrative.candidate_choice(results.metrics["selection"]))]))
