"""`select=optuna` lets Optuna propose each batch of trials from the costs, inside Le, of the trials before it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any, cast

import numpy as np
from pydantic import Field

from survcli.cohort import Cohort, Remarks
from survcli.console import say
from survcli.errors import InputError, counted, require_extra
from survcli.models.base import Estimator, Model, Recipe
from survcli.models.neural import NeuralEstimator
from survcli.selection.candidates import best_candidate, fit_candidate
from survcli.selection.random_search import Search
from survcli.selection.space import Draw, Range, Space, about_space, check_space, searchable, varies_loss
from survcli.selection.study import Study
from survcli.selection.trials import SAW_VALIDATION, Trials
from survcli.training.population import DivergedError, require_finite

RANDOM_TRIALS = 8  # those that are drawn at random before Optuna has anything to learn from
# Without `select.space`, those of these keys that the model has are searched.
USUAL_SPACE: Space = {
    "model.depth": [1, 2, 3],
    "model.hidden": [4, 8, 16, 32],
    "model.dropout": Range(low=0, high=0.4),
    "model.weight_decay": Range(low=1, high=100, log=True),
    "optimizer.lr": Range(low=0.001, high=0.1, log=True),
}


class OptunaSearch(Search):
    """A table's networks are cross-validated a batch at a time. Other models are fitted one by one, as candidates.

    Optuna keeps no database. Its sampler is seeded and every fit has a checkpoint, so a resumed run is given the same
    trials again, and reads the costs of those that had finished.
    """

    batch: Annotated[int, Field(ge=1, le=1000)]

    @property
    def chooses(self) -> list[str]:
        return list(self.space or USUAL_SPACE)

    def check(self, study: Study) -> None:
        require_extra("optuna", "select=optuna")
        study.require_test()
        estimator, recipe = study.estimator, study.recipe
        if "optimizer" in estimator.ignores:
            raise InputError(f"{estimator.label} is not trained by an optimiser.\nLeave out select=optuna.")
        check_space(self.space_for(estimator, recipe), estimator, recipe)

    def space_for(self, estimator: Estimator, recipe: Recipe) -> Space:
        """Return `select.space`, or else the usual ranges of those of the model's keys that hold a number."""
        configured = searchable(estimator, recipe)
        usual = {key: values for key, values in USUAL_SPACE.items() if type(configured.get(key)) in (int, float)}
        if self.space or estimator.trains_as_population:
            return self.space or usual
        raise InputError(
            f"there is no usual space to search for {estimator.label}.\n"
            'Give one, as in "select.space.optimizer.lr=tag(log,interval(0.001,0.1))".'
        )

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
        proposals = Proposals(self.space_for(estimator, recipe), searchable(estimator, recipe), recipe.seed)
        if varies_loss(proposals.space):
            return self._by_scores(proposals, train, val, estimator, recipe)
        if estimator.trains_as_population:
            return self._in_batches(proposals, train, val, cast(NeuralEstimator, estimator), recipe)
        models: list[Model | None] = []
        for _ in range(self.trials):
            try:
                model = fit_candidate(proposals.ask(1)[0], train, val, estimator, recipe)
            except DivergedError:
                model = None
            models.append(model)
            proposals.tell([np.inf if model is None else model.held_out_cost])
        methods = _methods(self.trials, proposals.space, None)
        return best_candidate(proposals.draws, models, methods)

    def _by_scores(
        self, proposals: "Proposals", train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe
    ) -> Model:
        trials = Trials.within(train, val, estimator, recipe, self.folds)
        for first in range(0, self.trials, self.batch):
            merits = trials.run(proposals.ask(min(self.batch, self.trials - first)))
            proposals.tell([-merit for merit in merits])
        return trials.best_model(train, val, f"{_proposed(self.trials, proposals.space)}.")

    def _in_batches(
        self, proposals: "Proposals", train: Cohort, val: Cohort | None, estimator: NeuralEstimator, recipe: Recipe
    ) -> Model:
        fits = []
        numbers: list[int] = []  # of the trials that are in those fits
        for first in range(0, self.trials, self.batch):
            draws = proposals.ask(min(self.batch, self.trials - first))
            try:
                fits.append(self.cross_validated(draws, train, val, estimator, recipe))
            except DivergedError:
                proposals.tell([np.inf] * len(draws))
            else:
                numbers += range(first, first + len(draws))
                proposals.tell(fits[-1].costs.tolist())
            say(f"{first + len(draws)} of {self.trials} trials: the lowest cost is {min(proposals.costs):.2f}")
        require_finite(np.array(proposals.costs))
        remarks = Remarks()
        remarks.include([each.remarks for each in fits])
        if val is not None and self.trials > max(self.batch, RANDOM_TRIALS):
            remarks.note(SAW_VALIDATION)
        whole = replace(
            fits[0],
            candidates=[candidate for each in fits for candidate in each.candidates],
            trained=[row for each in fits for row in each.trained],
            remarks=remarks,
        )
        methods = _methods(self.trials, proposals.space, self.folds)
        return self.best_trial(whole, proposals.draws, numbers, recipe, methods)


class Proposals:
    """Asks Optuna's tree-structured Parzen estimator (Bergstra et al. 2011) for draws, and reports costs."""

    def __init__(self, space: Space, configured: Draw, seed: int) -> None:
        import optuna

        self.space, self.configured = space, configured
        self.draws: list[Draw] = []
        self.costs: list[float] = []
        with _quiet_optuna():
            # With a constant liar, the trials of one batch keep away from each other.
            sampler = optuna.samplers.TPESampler(
                seed=seed % 2**32, n_startup_trials=RANDOM_TRIALS, multivariate=True, constant_liar=True
            )
            self.study = optuna.create_study(sampler=sampler, direction="minimize")

    def ask(self, count: int) -> list[Draw]:
        """Return this many new draws."""
        with _quiet_optuna():
            for _ in range(count):
                trial = self.study.ask()
                self.draws.append({key: self._suggested(trial, key) for key in self.space})
        return self.draws[-count:]

    def tell(self, costs: list[float]) -> None:
        """Report the costs of the draws that have none yet, in their order."""
        with _quiet_optuna():
            for cost in costs:
                self.study.tell(len(self.costs), cost)
                self.costs.append(cost)

    def _suggested(self, trial: Any, key: str) -> Any:
        values = self.space[key]
        if not isinstance(values, Range):  # Optuna takes only scalars, and a value may be a list of widths.
            return values[trial.suggest_categorical(key, range(len(values)))]
        if values.is_whole(self.configured[key]):
            return trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
        return values.rounded(trial.suggest_float(key, values.low, values.high, log=values.log))


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """Silence Optuna inside the block only, since the calling program may have studies of its own."""
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _methods(trials: int, space: Space, folds: int | None) -> str:
    cost = f"{folds}-fold cross-validated cost in the training and validation sets" if folds else "held-out cost"
    return f"{_proposed(trials, space)}, and that with the lowest {cost} was kept."


def _proposed(trials: int, space: Space) -> str:
    return f"Optuna's tree-structured Parzen estimator proposed {counted(trials, 'setting')} ({about_space(space)})"
