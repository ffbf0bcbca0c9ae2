"""Choosing among listed settings of any model, by the cost on the rows that each was stopped on."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort
from survcli.console import say
from survcli.errors import InputError
from survcli.evaluation.section import Results
from survcli.models.base import Estimator, Model, Recipe
from survcli.selection.space import Draw, applied, as_keys, varies_loss
from survcli.selection.study import Selection, Study, with_settings
from survcli.selection.trials import Trials
from survcli.training.population import require_finite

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
        if varies_loss(self.space):
            trials = Trials.within(train, val, estimator, recipe)
            trials.run(self.draws)
            return trials.best_model(train, val, f"All {len(self.draws)} listed settings were tried.")
        models = [fit_candidate(draw, train, val, estimator, recipe) for draw in self.draws]
        methods = f"Of {len(models)} settings, that with the lowest held-out cost was kept."
        return best_candidate(self.draws, models, methods)

    def conclude(self, fits: list[Model], study: Study) -> Results:
        return with_settings(study.evaluate(fits))


def fit_candidate(draw: Draw, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
    """Fit the estimator with the drawn settings, and refuse it if it has no held-out cost."""
    say(as_keys(draw))
    candidate, own_recipe = applied(draw, estimator, recipe)
    model = candidate.fit(train, val, own_recipe)
    if np.isnan(model.held_out_cost):
        raise InputError(f"{estimator.label} has no held-out cost to choose by.\nFit it with survcli train.")
    return model


def best_candidate(draws: list[Draw], models: Sequence[Model | None], methods: str) -> Model:
    """Return the model with the lowest held-out cost, with a table of them all. One that diverged is None."""
    costs = np.array([np.inf if model is None else model.held_out_cost for model in models])
    require_finite(costs)
    best = models[int(costs.argmin())]
    assert best is not None
    table = pd.DataFrame(draws).assign(
        cost_val=np.where(np.isinf(costs), np.nan, costs), selected=np.arange(len(costs)) == costs.argmin()
    )
    return replace(
        best,
        description=f"{methods} {best.description}",
        tables=best.tables | {"candidates": table},
        metrics=best.metrics | {"selection": draws[costs.argmin()]},
    )
