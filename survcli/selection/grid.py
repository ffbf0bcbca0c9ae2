"""Ciampi and Lechevallier's protocol: choose H on Vl, compare with the regression on Ts, measure the bias."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort, Floats
from survcli.data.prepared import Partition
from survcli.data.sampling import set_aside
from survcli.errors import InputError, counted, listing
from survcli.evaluation.results import Results
from survcli.models.base import Estimator, LossModel, Recipe
from survcli.models.linear import Linear
from survcli.models.mlp import Mlp
from survcli.models.neural import Hidden, Restarts
from survcli.selection.against_regression import Entry, comparison_table, costs, units_of_all, verdict
from survcli.selection.study import Selection, Study
from survcli.selection.test_set_bias import Shortcut, take_shortcuts
from survcli.selection.validation_choice import Choice, choose
from survcli.stats.bootstrap import sum_and_error

RESTARTS_DRAWN = 10


@dataclass(frozen=True)
class Trial:
    """The protocol on one test set. A cross-validation has one trial per fold."""

    choice: Choice
    test: Cohort
    regression: LossModel
    refits: dict[int, LossModel]
    shortcuts: dict[int, Shortcut]
    joint: Shortcut | None

    @property
    def partition(self) -> Partition:
        return Partition(self.choice.train, self.choice.val, self.test)

    def costs(self, model: LossModel) -> Floats:
        return costs(model, self.test)

    def ranked(self, place: int) -> LossModel:
        return self.refits[self.choice.ranking[place]]


class Grid(Selection):
    hidden: Annotated[tuple[Hidden, ...], Field(min_length=1)]
    restarts: Restarts
    bias: bool

    @property
    def chooses(self) -> list[str]:
        return ["model.hidden", "model.restarts", "model.folds"]

    def check(self, study: Study) -> None:
        if not isinstance(study.estimator, Mlp):
            raise InputError(
                f"{study.estimator.label} has no grid of H to choose from.\n"
                "Use model=mlp or model=deepsurv, or fit it with survcli train."
            )
        super().check(study)

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Choice:
        if val is None:
            train, val = set_aside(train, recipe.seed)
        networks = [Mlp(hidden=hidden, restarts=self.restarts) for hidden in sorted(set(self.hidden))]
        return choose(train, val, networks, recipe)

    def with_test(self, fit: Choice, test: Cohort, recipe: Recipe) -> Trial:
        """Fit what the choice is compared with on a test set. The model that a cross-validation saves has none."""
        regression = Linear().fit(fit.learning_set, None, recipe)
        refits = fit.refit(fit.ranking if self.bias else fit.ranking[:2])
        shortcuts = take_shortcuts(fit, test, recipe.seed) if self.bias else ({}, None)
        return Trial(fit, test, regression, refits, *shortcuts)

    def conclude(self, fits: list[Any], study: Study) -> Results:
        folds = len(fits) > 1
        choice, trials = (fits[0], fits[1:]) if folds else (fits[0].choice, fits)
        model = choice.model(choice.ranking[0])
        model.remarks, model.description = choice.remarks, self._description(study)
        fold_models = [trial.choice.model(trial.choice.ranking[0]) for trial in trials] if folds else []

        results = study.evaluate([model, *fold_models])
        results.remarks.include([trials[0].regression.remarks])
        results.figures["curves"] = _curves(choice)
        results.tables["selection"] = _selection(choice, trials)
        results.tables["comparison"] = comparison = comparison_table(_contenders(trials))
        summary = {"hidden": choice.ranking[0], **comparison.filter(like="difference").iloc[1]}
        if folds:
            summary["hidden_by_fold"] = [trial.choice.ranking[0] for trial in trials]
        if self.bias:
            results.tables["bias"] = results.figures["bias"] = _bias(trials)
            summary |= _joint_bias(trials)
        results.metrics["selection"], results.finding = summary, _conclusion(summary)
        return results

    def _description(self, study: Study) -> str:
        recipe = study.recipe
        text = (
            f"Networks with one hidden layer of H = {listing(sorted(set(self.hidden)), 100)} sigmoid units were "
            f"trained on {recipe.loss.label} by {recipe.optimizer.label}, each from "
            f"{counted(self.restarts, 'random start')} for {counted(recipe.trainer.max_epochs, 'iteration')}. "
            "H, the start and the iteration were chosen by the cost on the validation set. The chosen network "
            "was trained again on the training and validation sets together, and compared on the test set "
            "with the regression fitted to the same patients, by the paired difference in cost."
        )
        if self.bias:
            text += (
                " The optimism of choosing on the test set instead was estimated by ten repeats of tenfold "
                "cross-validation of that choice, in a reconstruction of Ciampi and Lechevallier's protocol."
            )
        return text


def _common_widths(trials: list[Trial]) -> list[int]:
    return sorted(set.intersection(*(set(trial.choice.widths) for trial in trials)))


def _curves(choice: Choice) -> pd.DataFrame:
    frames = []
    for hidden, width in choice.widths.items():
        for restart in np.argsort([member.cost for member in width.trained], kind="stable")[:RESTARTS_DRAWN]:
            curve = width.trained[restart].curve
            frame = pd.DataFrame({"hidden": hidden, "restart": restart + 1, "cost_val": curve})
            frames.append(frame.assign(iteration=frame.index + 1, chosen=restart == width.restart))
    return pd.concat(frames)


def _selection(choice: Choice, trials: list[Trial]) -> pd.DataFrame:
    rows, tested = [], _common_widths(trials)
    for hidden, width in choice.widths.items():
        model = choice.model(hidden)
        on_test = [trial.costs(trial.choice.model(hidden)).sum() for trial in trials if hidden in tested]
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


def _contenders(trials: list[Trial]) -> dict[str, list[Entry]]:
    contenders = {"regression": [Entry(trial.regression, trial.partition) for trial in trials]}
    for place, name in enumerate(["H*", "runner-up"][: min(len(trial.refits) for trial in trials)]):
        hidden = listing((trial.choice.ranking[place] for trial in trials), 100)
        contenders[f"{name} (H = {hidden})"] = [Entry(trial.ranked(place), trial.partition) for trial in trials]
    return contenders


def _bias_of(trials: list[Trial], honest: list[LossModel], shortcuts: list[Shortcut]) -> dict[str, float]:
    cases = zip(trials, honest, shortcuts, strict=True)
    gains = np.concatenate([shortcut.gains_over(trial.costs(model)) for trial, model, shortcut in cases])
    bias, error = sum_and_error(gains, units_of_all([trial.test for trial in trials]))
    return {"bias": bias, "bias_se": error, "optimism": sum(shortcut.optimism for shortcut in shortcuts)}


def _bias(trials: list[Trial]) -> pd.DataFrame:
    rows = []
    for hidden in _common_widths(trials):
        shortcuts = [trial.shortcuts[hidden] for trial in trials]
        row = {"hidden": hidden, **_bias_of(trials, [trial.refits[hidden] for trial in trials], shortcuts)}
        if len(trials) == 1:
            row |= {"iteration_test": shortcuts[0].iteration, "restart_test": shortcuts[0].restart + 1}
        rows.append(row)
    return pd.DataFrame(rows)


def _joint_bias(trials: list[Trial]) -> dict[str, Any]:
    shortcuts = [trial.joint for trial in trials if trial.joint]
    hidden = [shortcut.hidden for shortcut in shortcuts]
    on_test = {"hidden_on_test": hidden[0] if len(trials) == 1 else hidden}
    return on_test | _bias_of(trials, [trial.ranked(0) for trial in trials], shortcuts)


def _conclusion(summary: dict[str, Any]) -> str:
    subject = "on Ts it"
    if "hidden_by_fold" in summary:
        subject = f"out of fold that way of choosing (H = {listing(summary['hidden_by_fold'], 100)})"
    text = f"The validation set chose the network with H = {summary['hidden']}; {subject} {verdict(pd.Series(summary))}"
    if "bias" not in summary:
        return text + "."
    return text + (
        f"; choosing everything on Ts would have picked H = {listing(np.atleast_1d(summary['hidden_on_test']), 100)} "
        f"and flattered its cost by {summary['optimism']:.1f} (optimism), while looking {summary['bias']:.1f} "
        f"better than the honest choice (bias, SE {summary['bias_se']:.1f})."
    )
