"""The sentences that say how an architecture was chosen, and what was chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from survcli.errors import counted, listing
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Finding, headline
from survcli.losses.base import Loss
from survcli.models.base import Recipe
from survcli.models.linear import Linear
from survcli.selection.space import Range, Space

OPTUNA_SAW_VALIDATION = (
    "Optuna proposed its trials from costs that include the validation patients, so the scores on the validation set "
    "are a little optimistic. Those on the test set are not."
)


def grid_methods(hidden: Sequence[int], restarts: int, bias: bool, loss: Loss, recipe: Recipe) -> str:
    text = (
        f"Networks with one hidden layer of H = {listing(sorted(set(hidden)), 100)} sigmoid units were "
        f"trained on {loss.label} by {recipe.optimizer.label}, each from "
        f"{counted(restarts, 'random start')} for {counted(recipe.trainer.max_epochs, 'iteration')}. "
        "H, the start and the iteration were chosen by the cost on the validation set. That network was saved and "
        "judged. For the paper's own table, it was also refitted on the training and validation sets together."
    )
    if bias:
        text += (
            " The optimism of choosing on the test set instead was estimated by ten repeats of tenfold "
            "cross-validation of that choice, in a reconstruction of Ciampi and Lechevallier's protocol."
        )
    return text


def grid_choice(hidden: int, by_fold: Sequence[int]) -> str:
    folds = f" (in the folds, H = {listing(by_fold, 100)})" if by_fold else ""
    return f"The validation set chose the network with H = {hidden}{folds}."


def shortcut(bias: dict[str, Any]) -> str:
    """Say what choosing on the test set would have seemed to gain, among the paper's refits."""
    return (
        "Among the paper's refits, choosing everything on the test set would have picked "
        f"H = {listing(np.atleast_1d(bias['hidden_on_test']), 100)}, with a cost {bias['bias']:.1f} below the honest "
        f"choice's (the overall bias, SE {bias['bias_se']:.1f}) and {bias['optimism']:.1f} below what it would be on "
        "new patients (the overall optimism)."
    )


def search_methods(trials: int, folds: int) -> str:
    return (
        f"Of {trials} settings drawn at random, that with the lowest {folds}-fold cross-validated cost "
        "in the training and validation sets was kept."
    )


def optuna_methods(trials: int, space: Space, folds: int | None) -> str:
    ranges = []
    for key, values in space.items():
        if isinstance(values, Range):
            ranges.append(f"{key} from {values.low:g} to {values.high:g}" + (" on the log scale" if values.log else ""))
        else:
            ranges.append(f"{key} of {listing(values, 12, 'or')}")
    cost = f"{folds}-fold cross-validated cost in the training and validation sets" if folds else "held-out cost"
    return (
        f"Optuna's tree-structured Parzen estimator proposed {counted(trials, 'setting')} ({'; '.join(ranges)}), and "
        f"that with the lowest {cost} was kept."
    )


def search_choice(trial: int, trials: int) -> str:
    return f"Cross-validation among the training and validation patients chose trial {trial} of {trials}."


def candidates_methods(count: int) -> str:
    return f"Of {count} settings, that with the lowest held-out cost was kept."


def candidate_choice(settings: dict[str, Any]) -> str:
    chosen = " ".join(f"{key}={value}" for key, value in settings.items())
    return f"Held-out patients outside the test set chose {chosen}."


def sigma_choice(sigma: float) -> str:
    return f"Leaving out one patient at a time chose σ = {sigma:.3g}."


def regression_methods(rivals: Sequence[Linear]) -> str:
    """Describe the regression of the split, or those of the folds."""
    penalties = listing((f"{rival.penalty:g}" for rival in rivals), 100)
    return (
        "The network was compared with the regression by the paired difference in their costs on the test patients. "
        "The regression was fitted to the training and validation patients, with a ridge penalty that was chosen by "
        f"cross-validation among them ({penalties})."
    )


def verdict(standing: Standing, difference: tuple[float, float, float], predicts: bool, has_folds: bool) -> Finding:
    """Say how the chosen network stands against the regression. `difference` is that in cost, with its bounds."""
    subject = "Out of fold, that way of choosing" if has_folds else "The saved model"
    if not np.isfinite(difference).all():
        return headline(
            f"{subject} cannot be compared with the regression: an extreme covariate makes a cost infinite."
        )
    shown = interval(*difference, 1, against=0)
    if standing is Standing.BETTER and not predicts:
        return headline(
            f"{subject} differs in cost from the regression by {shown}, which counts for nothing, "
            "since it does not clearly predict."
        )
    verb = "does not clearly beat" if standing is Standing.UNCLEAR else standing.verb
    return headline(f"{subject} {verb} the regression, with a cost difference of {shown}.", standing.claim)


def cluster_count_methods(counts: list[int]) -> str:
    return (
        f"Of K = {listing(counts, 30)}, the smallest within one standard error of the lowest validation cost was kept."
    )


def cluster_count_choice(clusters: int) -> str:
    return f"The validation set chose K = {clusters}."
