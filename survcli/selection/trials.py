"""Trials of any model and any loss are compared by scores of their predictions.

A cost cannot compare them, since a loss's own keys change its scale, and a forest has none.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, Self, cast

import numpy as np
import pandas as pd
from pydantic import Field, PrivateAttr, TypeAdapter

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.encoder import CovariateEncoder
from survcli.data.sampling import VALIDATION_SHARE, set_aside
from survcli.errors import FitError, InputError, counted, listing
from survcli.evaluation.metrics import METRICS
from survcli.evaluation.metrics.curves import curve_scores
from survcli.evaluation.section import Results
from survcli.models.base import Estimator, Model, Recipe, SurvivalModel
from survcli.models.cross_fit import CrossFit
from survcli.models.neural import Folds, NeuralEstimator, stopping_task
from survcli.selection.space import Draw, Range, Space, applied, check_space, searchable, value_at, varies
from survcli.selection.study import Selection, Study, with_settings
from survcli.stats.sums import ratio
from survcli.training.population import train_population

Score = Literal["c_index", "uno_c", "c_td", "ibs"]
Scores = Annotated[tuple[Score, ...], Field(min_length=1)]

# A concordance alone would accept curves that are shrunk until they are flat.
USUAL_SCORES: Scores = "c_index", "ibs"
ENOUGH_EVENTS = 50  # for one set of held-out patients to choose by
FOLDS = 3  # that choose instead
PATIENCE = 15  # steps without a lower held-out cost, after which a trial's network stops
FINAL_FOLDS = 5  # of the chosen network, so that it learns from the validation patients too, as other models do
SAW_VALIDATION = (
    "The validation patients helped to choose the settings, so the scores on the validation set are a little "
    "optimistic. Those on the test set are not."
)


def scores_of(model: Model, patients: Cohort, names: Sequence[str] = ()) -> dict[str, float]:
    """Return the scores of whole curves, or at least those named. Here `ibs` is the one on a dense grid."""
    asked = ["ibs_dense" if name == "ibs" else name for name in names]
    scores = curve_scores(cast(SurvivalModel, model), patients, names=asked)
    return {name.removesuffix("_dense"): value for name, value in scores.items()}


class SharedEncoder(CovariateEncoder):
    """The networks of many trials are scored on the same few tables, each of which this encodes only once."""

    _encoded: list[tuple[pd.DataFrame, Floats]] = PrivateAttr(default_factory=list)

    def transform(self, covariates: pd.DataFrame) -> Floats:
        if not any(table is covariates for table, _ in self._encoded):
            self._encoded.append((covariates, super().transform(covariates)))
        return next(x for table, x in self._encoded if table is covariates)


@dataclass
class Trials:
    """Each trial is fitted to the first cohort of each of the `splits`, and scored on the second."""

    estimator: Estimator
    recipe: Recipe
    splits: list[tuple[Cohort, Cohort]]
    by: Sequence[str] = USUAL_SCORES
    draws: list[Draw] = field(default_factory=list)
    models: list[Sequence[Model | None]] = field(default_factory=list)  # [trials, splits]; None could not be fitted
    scores: list[Floats] = field(default_factory=list)  # [trials, by]
    errors: list[InputError] = field(default_factory=list)

    @classmethod
    def within(
        cls, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe, folds: int | None = None
    ) -> Self:
        """Score on `folds` of both sets. By default, score on the validation set if that has enough events."""
        if estimator.analysis not in ("survival", "slides"):
            raise InputError(
                f"the trials of {estimator.label} have no survival curves to score.\nLeave out that search."
            )
        events = VALIDATION_SHARE * train.event.sum() if val is None else val.event.sum()
        if folds is None and events >= ENOUGH_EVENTS:
            return cls(estimator, recipe, [set_aside(train, recipe.seed) if val is None else (train, val)])
        dealt = CrossFit.of_everyone(train, val, folds or FOLDS, recipe.seed)
        return cls(estimator, recipe, [(dealt.patients[~rows], dealt.patients[rows]) for rows in dealt.held_out])

    def run(self, draws: list[Draw]) -> list[float]:
        """Fit and score further trials, and return their merits. That of one which cannot be fitted is −∞."""
        candidates = [applied(draw, self.estimator, self.recipe) for draw in draws]
        fit = self._together if self.estimator.trains_as_population else self._in_turn
        self.draws += draws
        for models in zip(*(fit(candidates, *split) for split in self.splits), strict=True):
            self.models.append(models)
            self.scores.append(self._mean_scores(models, [held_out for _, held_out in self.splits], self.by))
        return self.merits[-len(draws) :].tolist()

    @property
    def merits(self) -> Floats:
        """Return the sum of each trial's scores, where higher is better. A score that no trial has is left out."""
        signed = pd.DataFrame(self.scores) * [METRICS[name].sign for name in self.by]
        return signed.dropna(axis=1, how="all").sum(axis=1, skipna=False, min_count=1).fillna(-np.inf).to_numpy()

    @property
    def best(self) -> int:
        if np.isfinite(self.merits).any():
            return int(np.argmax(self.merits))
        if self.errors:
            raise self.errors[0]
        raise FitError(
            f"no trial has a score ({listing(self.by)}): it diverged, or this outcome or model has none.\n"
            "Lower optimizer.lr, or choose by c_index."
        )

    def scores_on(self, patients: Cohort, name: str) -> Floats:
        """Return each trial's score on other patients, as the mean over its splits."""
        return np.array([self._mean_scores(each, [patients] * len(each), [name])[0] for each in self.models])

    def best_model(self, train: Cohort, val: Cohort | None, methods: str, scores_val: bool = True) -> Model:
        """Fit the best trial's settings again, as `survcli train` would. `methods` says how trials were proposed.

        Unless it `scores_val`, a model of folds is spared the work of predicting the validation patients honestly.
        """
        chosen = self.draws[self.best]
        if isinstance(self.estimator, NeuralEstimator) and self.estimator.folds is None:
            chosen = chosen | {"model.folds": chosen.get("model.folds", FINAL_FOLDS)}
        estimator, recipe = applied(chosen, self.estimator, self.recipe)
        if not scores_val and isinstance(estimator, NeuralEstimator) and estimator.folds:
            train, val = train.joined(val), None
        model = estimator.fit(train, val, recipe)
        if val is not None:
            model.remarks.note(SAW_VALIDATION)
        table = pd.DataFrame(self.draws).assign(
            score=np.where(np.isfinite(self.merits), self.merits, np.nan),
            selected=np.arange(len(self.draws)) == self.best,
        )
        where = "on held-out patients" if len(self.splits) == 1 else f"in {len(self.splits)}-fold cross-validation"
        used = about_scores([name for name, own in pd.DataFrame(self.scores, columns=self.by).items() if own.count()])
        choice = f"{methods} That with the best {used} {where}, outside the test set, was fitted again."
        return replace(
            model,
            description=f"{choice} {model.description}",
            tables=model.tables | {"trials": table.sort_values("score", ascending=False, kind="stable")},
            metrics=model.metrics | {"selection": chosen},
        )

    def _mean_scores(self, models: Sequence[Model | None], cohorts: Sequence[Cohort], names: Sequence[str]) -> Floats:
        found = []
        for model, patients in zip(models, cohorts, strict=True):
            if model is None:
                return np.full(len(names), np.nan)
            try:
                found.append(scores_of(model, patients, names))
            except FitError as error:
                self.errors.append(error)
                return np.full(len(names), np.nan)
        values = np.array([[each[name] for name in names] for each in found])
        return ratio(np.nansum(values, 0), np.isfinite(values).sum(0))

    def _in_turn(self, candidates: list[tuple[Estimator, Recipe]], train: Cohort, _: Cohort) -> list[Model | None]:
        models: list[Model | None] = []
        for estimator, recipe in candidates:
            try:
                models.append(estimator.fit(train, None, recipe))
            except InputError as error:
                models.append(None)
                self.errors.append(error)
        return models

    def _together(self, candidates: list[tuple[Estimator, Recipe]], train: Cohort, val: Cohort) -> list[Model | None]:
        """Train one network for each trial, and stop it on `val`. Those that share a loss are one population."""
        networks = cast(list[tuple[NeuralEstimator, Recipe]], candidates)
        inputs, task = stopping_task(train, val, self.recipe, Remarks())
        inputs = inputs.replace(encoder=SharedEncoder(variables=inputs.encoder.variables))
        by_loss, models = defaultdict(list), dict[int, Model]()
        for number, (_, recipe) in enumerate(networks):
            by_loss[recipe.loss.model_dump_json()].append(number)
        for numbers in by_loss.values():
            with suppress(FitError):
                own = replace(task, loss=networks[numbers[0]][1].loss_for(task.train.outcome), patience=PATIENCE)
                members = [networks[number][0].members(networks[number][1])[0] for number in numbers]
                for number, trained in zip(numbers, train_population(own, members), strict=True):
                    if not trained.diverged:
                        models[number] = networks[number][0].trained_model(inputs, own.loss, trained, own.train)
        return [models.get(number) for number in range(len(networks))]


def about_scores(names: Sequence[str]) -> str:
    """Return a phrase such as "Harrell's C − integrated Brier"."""
    metrics = sorted((METRICS[name] for name in names), key=lambda each: -each.sign)
    terms = (f"{'+' if each.sign == metrics[0].sign else '−'} {each.label}" for each in metrics)
    return " ".join(terms).removeprefix("+ ")


class Tuned(Selection):
    """`select=tune` searches what the model and the loss declare, and any `space`. A benchmark tunes by this."""

    trials: Annotated[int, Field(ge=1, le=10_000)]
    inner_folds: Folds | None
    by: Scores
    space: Space

    @property
    def chooses(self) -> list[str]:
        return list(self.space)

    @property
    def varied(self) -> Space:
        """Return the keys of `space` that have more than one value."""
        return {key: values for key, values in self.space.items() if varies(values)}

    def space_for(self, estimator: Estimator, recipe: Recipe) -> Space:
        of_loss = {} if "loss" in estimator.ignores else recipe.loss.search_space
        return TypeAdapter(Space).validate_python(of_loss | estimator.search_space) | self.space

    def check(self, study: Study) -> None:
        super().check(study)
        if not (space := self.space_for(study.estimator, study.recipe)):
            raise InputError(f"{study.estimator.label} has nothing to tune.\nAdd keys to select.space.")
        check_space(space, study.estimator, study.recipe)

    def draws(self, estimator: Estimator, recipe: Recipe, patients: int = 0) -> list[Draw]:
        """Return every combination if there are few enough, and otherwise a Latin hypercube.

        That spreads each key's values evenly over its range, which matters when trials are few. The number of
        `patients` joins the seed, so that the cohorts of a benchmark do not all share one lucky or unlucky draw.
        """
        space, configured = self.space_for(estimator, recipe), searchable(estimator, recipe)
        lists = [values for values in space.values() if not isinstance(values, Range)]
        if len(lists) == len(space) and math.prod(map(len, lists)) <= self.trials:
            return [dict(zip(space, values, strict=True)) for values in itertools.product(*lists)]
        rng = np.random.default_rng([recipe.seed, patients])
        shares = {key: (rng.permutation(self.trials) + rng.random(self.trials)) / self.trials for key in space}
        return [
            {key: value_at(values, shares[key][trial], configured[key]) for key, values in space.items()}
            for trial in range(self.trials)
        ]

    def tried(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Trials:
        trials = replace(Trials.within(train, val, estimator, recipe, self.inner_folds), by=self.by)
        trials.run(self.draws(estimator, recipe, len(train)))
        return trials

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
        trials = self.tried(train, val, estimator, recipe)
        return trials.best_model(train, val, f"The search tried {counted(len(trials.draws), 'setting')}.")

    def conclude(self, fits: list[Model], study: Study) -> Results:
        return with_settings(study.evaluate(fits))
