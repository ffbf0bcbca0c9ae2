"""Ciampi and Lechevallier's protocol: choose H on Vl, compare with the regression on Ts, measure the bias."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.prepared import Partition
from survcli.data.sampling import set_aside
from survcli.errors import InputError, listing
from survcli.evaluation.section import Results, Section
from survcli.findings import headline
from survcli.models.base import Estimator, LossModel, Recipe
from survcli.models.linear import Linear
from survcli.models.mlp import Mlp
from survcli.models.neural import Hidden, Restarts
from survcli.selection import narrative
from survcli.selection.against_regression import HeldOutFit, against_regression, comparison_table, costs
from survcli.selection.study import Selection, Study, with_choice
from survcli.selection.test_set_bias import ChoiceOnTest, choose_on_test
from survcli.selection.validation_choice import Choice, choose
from survcli.stats.bootstrap import sum_and_error

RESTARTS_DRAWN = 10


@dataclass(frozen=True)
class GridFit:
    """A choice made on Vl, with the fits that it is compared with on one test set. Each fold has its own."""

    choice: Choice
    test: Cohort
    regression: LossModel  # the paper's, which `model=linear` fits
    refits: dict[int, LossModel]  # the paper's networks, trained again on Le
    on_test: dict[int, ChoiceOnTest]
    joint: ChoiceOnTest | None  # H is chosen on Ts too

    @property
    def partition(self) -> Partition:
        return Partition(self.choice.train, self.choice.val, self.test)

    def costs(self, model: LossModel) -> Floats:
        return costs(model, self.test)

    def network(self, hidden: int) -> LossModel:
        return self.choice.model(hidden)

    def refit(self, hidden: int) -> LossModel:
        return self.refits[hidden]


class Grid(Selection):
    hidden: Annotated[tuple[Hidden, ...], Field(min_length=1)]
    restarts: Restarts
    bias: bool

    @property
    def chooses(self) -> list[str]:
        return ["model.hidden", "model.restarts", "model.folds"]

    def check(self, study: Study) -> None:
        if not study.estimator.has_one_hidden_layer:
            raise InputError(
                f"{study.estimator.label} has no grid of H to choose from.\n"
                "The grid and its bias table need a table and model=mlp. Leave out select=grid, or use survcli train."
            )
        super().check(study)
        # The regression that judges the networks has its penalty chosen on folds, after they have all been trained.
        study.recipe.loss_for(study.partition.train.outcome).of_interest.check_holding_out()

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Choice:
        if val is None:
            train, val = set_aside(train, recipe.seed)
        networks = [Mlp(hidden=hidden, restarts=self.restarts) for hidden in sorted(set(self.hidden))]
        return choose(train, val, networks, recipe)

    def with_test(self, fit: Choice, test: Cohort, recipe: Recipe) -> GridFit:
        """Fit what the choice is compared with on a test set. The model that a cross-validation saves has none."""
        regression = Linear().fit(fit.learning_set, None, recipe)
        refits = fit.refit(fit.ranking if self.bias else fit.ranking[:2])
        on_test = choose_on_test(fit, test, recipe.seed) if self.bias else ({}, None)
        return GridFit(fit, test, regression, refits, *on_test)

    def conclude(self, fits: list[Any], study: Study) -> Results:
        folds = len(fits) > 1
        choice, tested = (fits[0], fits[1:]) if folds else (fits[0].choice, fits)
        description = narrative.grid_methods(self.hidden, self.restarts, self.bias, choice.task.loss, study.recipe)
        model = replace(choice.model(choice.ranking[0]), remarks=choice.remarks, description=description)
        fold_models = [fit.choice.model(fit.choice.ranking[0]) for fit in tested] if folds else []

        results = study.evaluate([model, *fold_models])
        networks = _best_two(tested, GridFit.network)
        comparison, difference, verdict = against_regression(networks, results, study.recipe)
        tables = {"selection": _selection(choice, tested), "refit": _refits(tested)}
        figures = {"curves": _curves(choice)}
        summary: dict[str, Any] = {"hidden": choice.ranking[0], **difference}
        if folds:
            summary["hidden_by_fold"] = [fit.choice.ranking[0] for fit in tested]
        sentences = [headline(narrative.grid_choice(choice.ranking[0], summary.get("hidden_by_fold", []))), verdict]
        if self.bias:
            tables["bias"] = figures["bias"] = _bias(tested)
            overall = _joint_bias(tested)
            summary |= overall
            chosen = listing(np.atleast_1d(overall["hidden_on_test"]), 100)
            tables["bias_overall"] = pd.DataFrame([overall | {"hidden_on_test": chosen}])
            sentences.append(headline(narrative.shortcut(overall)))
        results += comparison + Section(metrics={"selection": summary}, tables=tables, figures=figures)
        return with_choice(results, *sentences)


def _common_widths(tested: list[GridFit]) -> list[int]:
    return sorted(set.intersection(*(set(fit.choice.widths) for fit in tested)))


def _curves(choice: Choice) -> pd.DataFrame:
    frames = []
    for hidden, width in choice.widths.items():
        for restart in np.argsort([member.cost for member in width.trained], kind="stable")[:RESTARTS_DRAWN]:
            curve = width.trained[restart].curve
            frame = pd.DataFrame({"hidden": hidden, "restart": restart + 1, "cost_val": curve})
            frames.append(frame.assign(iteration=frame.index + 1, chosen=restart == width.restart))
    return pd.concat(frames)


def _selection(choice: Choice, tested: list[GridFit]) -> pd.DataFrame:
    rows, common = [], _common_widths(tested)
    for hidden, width in choice.widths.items():
        model = choice.model(hidden)
        on_test = [fit.costs(fit.choice.model(hidden)).sum() for fit in tested if hidden in common]
        rows.append(
            {
                "hidden": hidden,
                "iteration": width.best.iteration,
                "restart": width.restart + 1,
                "cost_train": costs(model, choice.train).sum(),
                "cost_val": costs(model, choice.val).sum(),
                "cost_test": sum(on_test) if on_test else np.nan,
                "selected": hidden == choice.ranking[0],
            }
        )
    return pd.DataFrame(rows)


def _best_two(tested: list[GridFit], model_of: Callable[[GridFit, int], LossModel]) -> dict[str, list[HeldOutFit]]:
    """Return the models of H* and of the runner-up in each fold, under their names in a table."""
    models = {}
    for place, name in enumerate(["H*", "runner-up"][: min(len(fit.refits) for fit in tested)]):
        hidden = listing((fit.choice.ranking[place] for fit in tested), 100)
        models[f"{name} (H = {hidden})"] = [
            HeldOutFit(model_of(fit, fit.choice.ranking[place]), fit.partition) for fit in tested
        ]
    return models


def _refits(tested: list[GridFit]) -> pd.DataFrame:
    """Return the paper's comparison, whose networks are not the ones that are saved."""
    refits = {f"{name}, refitted": fits for name, fits in _best_two(tested, GridFit.refit).items()}
    regressions = [HeldOutFit(fit.regression, fit.partition) for fit in tested]
    return comparison_table({"plain regression": regressions} | refits)


def _bias_of(tested: list[GridFit], honest: list[LossModel], on_test: list[ChoiceOnTest]) -> dict[str, float]:
    cases = zip(tested, honest, on_test, strict=True)
    gains = np.concatenate([chosen.gains_over(fit.costs(model)) for fit, model, chosen in cases])
    bias, error = sum_and_error(gains, reduce(Cohort.joined, (fit.test for fit in tested)).units)
    return {"bias": bias, "bias_se": error, "optimism": sum(chosen.optimism for chosen in on_test)}


def _bias(tested: list[GridFit]) -> pd.DataFrame:
    rows = []
    for hidden in _common_widths(tested):
        on_test = [fit.on_test[hidden] for fit in tested]
        row = {"hidden": hidden, **_bias_of(tested, [fit.refits[hidden] for fit in tested], on_test)}
        if len(tested) == 1:
            row |= {"iteration_test": on_test[0].iteration, "restart_test": on_test[0].restart + 1}
        rows.append(row)
    return pd.DataFrame(rows)


def _joint_bias(tested: list[GridFit]) -> dict[str, Any]:
    on_test = [fit.joint for fit in tested if fit.joint]
    hidden = [chosen.hidden for chosen in on_test]
    summary = {"hidden_on_test": hidden[0] if len(tested) == 1 else hidden}
    return summary | _bias_of(tested, [fit.refit(fit.choice.ranking[0]) for fit in tested], on_test)
