"""Ciampi and Lechevallier's protocol: choose H on Vl, compare with the regression on Ts, and measure the bias.

The bias is what choosing on Ts instead of Vl would have seemed to gain. No network that is chosen so is saved.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any, cast

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.prepared import Partition
from survcli.data.sampling import set_aside
from survcli.errors import InputError, counted, listing
from survcli.evaluation.section import Results, Section
from survcli.findings import headline
from survcli.losses.base import Loss
from survcli.models.base import Estimator, LossModel, Recipe
from survcli.models.linear import Linear
from survcli.models.mlp import Mlp
from survcli.models.neural import Hidden, Restarts
from survcli.selection.against_regression import HeldOutFit, against_regression, comparison_table, costs
from survcli.selection.study import Selection, Study, with_choice
from survcli.selection.validation_choice import Choice, choose
from survcli.stats.bootstrap import sum_and_error
from survcli.stats.cross_validation import nine_tenths, optimism
from survcli.training.population import best_of, train_grid
from survcli.training.task import Trained

RESTARTS_DRAWN = 10


@dataclass(frozen=True)
class ChoiceOnTest:
    """The choice (iTs, rTs) of the lowest cost on Ts, among the networks trained on Le."""

    hidden: int
    iteration: int
    restart: int
    costs: Floats  # of each Ts patient
    optimism: float

    def gains_over(self, honest_costs: Floats) -> Floats:
        """Return each patient's part of the bias. The network chosen on Vl is one of this choice's candidates."""
        gains = honest_costs - self.costs
        return gains if gains.sum() > 0 else np.zeros_like(gains)


def choose_on_test(choice: Choice, test: Cohort, seed: int) -> tuple[dict[int, ChoiceOnTest], ChoiceOnTest]:
    """Return the choice on Ts for each H, and the one that chooses H on Ts as well."""
    subsets = nine_tenths(test.units, seed)
    task = replace(choice.learning_task, validation=choice.inputs.sample(test), subsets=subsets)
    grid = train_grid(task, [width.members for width in choice.widths.values()])
    choices = {}
    for hidden, restarts in zip(choice.widths, grid, strict=True):
        restart = best_of(restarts)
        own = costs(choice.model_of(hidden, restarts[restart], task), test)
        choices[hidden] = ChoiceOnTest(hidden, restarts[restart].iteration, restart, own, _optimism(restarts))
    best = min(choices.values(), key=lambda each: each.costs.sum())
    return choices, replace(best, optimism=_optimism([member for restarts in grid for member in restarts]))


def _optimism(trained: list[Trained]) -> float:
    sound = [member for member in trained if not member.diverged]
    chosen_on = np.array([member.subset_costs for member in sound])
    held_out = np.array([member.held_out_costs for member in sound])
    return max(0.0, optimism(chosen_on, held_out, min(member.cost for member in sound)))  # below 0 by rounding only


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
                "The grid and its bias table need a table, and model=gated or model=mlp. "
                "Leave out select=grid, or use survcli train."
            )
        super().check(study)
        # The regression that judges the networks has its penalty chosen on folds, after they have all been trained.
        study.recipe.loss_for(study.partition.train.outcome).of_interest.check_holding_out()

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Choice:
        if val is None:
            train, val = set_aside(train, recipe.seed)
        network = cast(Mlp, estimator).replace(restarts=self.restarts, folds=None)
        return choose(train, val, [network.replace(hidden=hidden) for hidden in sorted(set(self.hidden))], recipe)

    def with_test(self, fit: Choice, test: Cohort, recipe: Recipe) -> GridFit:
        """Fit what the choice is compared with on a test set. The model that a cross-validation saves has none."""
        regression = Linear().fit(fit.learning_set, None, recipe)
        refits = fit.refit(fit.ranking if self.bias else fit.ranking[:2])
        on_test = choose_on_test(fit, test, recipe.seed) if self.bias else ({}, None)
        return GridFit(fit, test, regression, refits, *on_test)

    def conclude(self, fits: list[Any], study: Study) -> Results:
        folds = len(fits) > 1
        choice, tested = (fits[0], fits[1:]) if folds else (fits[0].choice, fits)
        description = self._methods(cast(Mlp, study.estimator), choice.task.loss, study.recipe)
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
        sentences = [headline(_choice(choice.ranking[0], summary.get("hidden_by_fold", []))), verdict]
        if self.bias:
            tables["bias"] = figures["bias"] = _bias(tested)
            overall = _joint_bias(tested)
            summary |= overall
            chosen = listing(np.atleast_1d(overall["hidden_on_test"]), 100)
            tables["bias_overall"] = pd.DataFrame([overall | {"hidden_on_test": chosen}])
            sentences.append(headline(_shortcut(overall)))
        results += comparison + Section(metrics={"selection": summary}, tables=tables, figures=figures)
        return with_choice(results, *sentences)

    def _methods(self, network: Mlp, loss: Loss, recipe: Recipe) -> str:
        text = (
            f"Networks with one hidden layer of H = {listing(sorted(set(self.hidden)), 100)} units "
            f"({network.details}) were trained on {loss.label} by {recipe.optimizer.label}, each from "
            f"{counted(self.restarts, 'random start')} for {counted(recipe.trainer.max_epochs, 'iteration')}. "
            "H, the start and the iteration were chosen by the cost on the validation set. That network was saved and "
            "judged. For the paper's own table, it was also refitted on the training and validation sets together."
        )
        if self.bias:
            text += (
                " The optimism of choosing on the test set instead was estimated by ten repeats of tenfold "
                "cross-validation of that choice, in a reconstruction of Ciampi and Lechevallier's protocol."
            )
        return text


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


def _choice(hidden: int, by_fold: Sequence[int]) -> str:
    folds = f" (in the folds, H = {listing(by_fold, 100)})" if by_fold else ""
    return f"The validation set chose the network with H = {hidden}{folds}."


def _shortcut(bias: dict[str, Any]) -> str:
    """Say what choosing on the test set would have seemed to gain, among the paper's refits."""
    return (
        "Among the paper's refits, choosing everything on the test set would have picked "
        f"H = {listing(np.atleast_1d(bias['hidden_on_test']), 100)}, with a cost {bias['bias']:.1f} below the honest "
        f"choice's (the overall bias, SE {bias['bias_se']:.1f}) and {bias['optimism']:.1f} below what it would be on "
        "new patients (the overall optimism)."
    )
