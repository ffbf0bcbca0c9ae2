"""Comparing models on the same test patients, and correcting the best one for having been picked there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import comparable_groups, outcome_of, units_of
from survcli.errors import InputError
from survcli.evaluation.narrative import comparison as narrative
from survcli.evaluation.predictor import ComparisonMetrics
from survcli.evaluation.scoring import NAMES, estimates, followed_times, statistics
from survcli.evaluation.section import Section, headline, note
from survcli.evaluation.settings import Evaluation
from survcli.stats.bootstrap import Statistics
from survcli.stats.concordance import Concordance
from survcli.stats.optimism import FOLDS, nine_tenths, optimism_of_mean

COMPARED = ("c_index", "uno_c", "ibs", "cost")

Score = Callable[[Floats], Floats]  # of case weights


@dataclass(frozen=True)
class ModelPredictions:
    """One model in a comparison: a run, or a file of another tool's predictions."""

    name: str
    predictions: pd.DataFrame
    loss: str | None = None  # costs are compared only under one loss
    metrics: ComparisonMetrics | None = None  # survival needs none: its predictions say it all

    @property
    def outcome(self) -> list[str]:
        return self.metrics.outcome if self.metrics else ["time", "event"]


def compare(models: list[ModelPredictions], settings: Evaluation) -> Section:
    """Compare the models by a paired bootstrap of the test patients whom they share."""
    frames = _aligned(models)
    names = [model.name for model in models]
    metrics, computers, leading = _metrics(models, frames)
    first_metric = next(iter(metrics))
    wording = metrics[first_metric] if models[0].metrics else "concordance"

    on_everyone, on_subsets = _on_subsets(leading, units_of(frames[0]), settings.seed)
    if np.isnan(on_everyone).any():
        raise InputError(f"these test patients' outcomes give no {wording}.\nCompare on more of them.")
    best = int(on_everyone.argmax())

    def compute(weights: Floats) -> dict[str, Floats]:
        each = [computer(weights) for computer in computers]
        scores = {metric: np.array([own[metric] for own in each]) for metric in metrics}
        return scores | {f"{metric} difference": values - values[best] for metric, values in scores.items()}

    found = estimates(compute, units_of(frames[0]), settings)
    blocks = []
    for metric, label in metrics.items():
        differences = pd.DataFrame(found[f"{metric} difference"].columns("difference")).drop(index=best)
        blocks.append(pd.DataFrame({"metric": label, "run": names, **found[metric].columns("score")}).join(differences))
    table = pd.concat(blocks, ignore_index=True)

    highest, optimism = on_everyone[best], optimism_of_mean(on_subsets, on_everyone)
    summary = {
        "best": names[best],
        first_metric: highest,
        "optimism": optimism,
        f"{first_metric}_corrected": highest - optimism,
    }
    second = table[: len(names)].drop(index=best).sort_values("score").iloc[-1]
    findings = [
        headline(narrative.best_model(names[best], frames[0]["id"].nunique(), wording, highest, optimism, second))
    ]
    if models[0].metrics is None and len(metrics) < len(COMPARED):
        findings.append(note(narrative.FEWER_METRICS))
    return Section(
        findings=findings,
        methods=[narrative.methods(len(names), wording)],
        metrics={"comparison": summary, "runs": table.to_dict("records")},
        tables={"runs": table},
        figures={"runs": table[: len(names)]},
    )


def _metrics(
    models: list[ModelPredictions], frames: list[pd.DataFrame]
) -> tuple[dict[str, str], list[Statistics], list[Score]]:
    """Return the metrics' labels, each model's function for all metrics, and its function for the first alone."""
    if given := [each.metrics for each in models if each.metrics]:
        names = given[0].names
        computers = [each.statistics(frame) for each, frame in zip(given, frames, strict=True)]
        return names, computers, [_only(next(iter(names)), each) for each in computers]
    times = reduce(np.intersect1d, map(followed_times, frames))
    one_loss = models[0].loss and len({model.loss for model in models}) == 1
    names = {n: NAMES[n] for n in COMPARED if (n != "cost" or one_loss) and (n != "ibs" or len(times) > 1)}
    concordances: list[Score] = [Concordance(outcome_of(frame), frame["risk"].to_numpy()).harrell for frame in frames]
    return names, [statistics(frame, times) for frame in frames], concordances


def _only(name: str, compute: Statistics) -> Score:
    return lambda weights: compute(weights)[name]


def _on_subsets(leading: list[Score], units: Indices, seed: int) -> tuple[Floats, Floats]:
    """Return each model's score on everyone, [models], and on each nine tenths, [models, subsets]."""
    subsets = nine_tenths(units, seed)
    blocks = [np.ones((len(subsets), 1), bool), *np.hsplit(subsets, subsets.shape[1] // FOLDS)]
    scores = np.array([np.concatenate([score(1.0 * block) for block in blocks]) for score in leading])
    return scores[:, 0], np.where(np.isnan(scores), scores[:, :1], scores)[:, 1:]


def _aligned(models: list[ModelPredictions]) -> list[pd.DataFrame]:
    """Return each model's test rows in the same order, and refuse models that cannot be compared."""
    frames = []
    for model in models:
        test = model.predictions[model.predictions["split"] == "test"]
        if test.empty:
            raise InputError(f"{model.name} has no test patients.\nTrain it with split=holdout or split=kfold.")
        frames.append(test.sort_values(["id", *model.outcome], kind="stable", ignore_index=True))
    first, first_model = frames[0], models[0]
    for model, frame in zip(models[1:], frames[1:], strict=True):
        pair = f"{first_model.name} and {model.name}"
        if len({(*each.outcome, *(each.metrics.names if each.metrics else ())) for each in (first_model, model)}) > 1:
            raise InputError(f"{pair} predict different kinds of outcome.\nCompare runs on the same data.")
        if frame["id"].tolist() != first["id"].tolist():
            shared = len(set(frame["id"]) & set(first["id"]))
            raise InputError(
                f"{pair} have different test patients: {first['id'].nunique():,} and {frame['id'].nunique():,}, "
                f"with {shared:,} in common.\nTrain them with the same data, split and split.seed."
            )
        if not all(_agree(frame[name], first[name]) for name in first_model.outcome):
            raise InputError(f"{pair} give the same ids different outcomes.\nCompare runs on the same data.")
        scored_at = model.metrics.scored_at if model.metrics else None
        if scored_at and scored_at(first) != scored_at(frame):
            raise InputError(
                f"{pair} are scored at different times: ({scored_at(first)}) and ({scored_at(frame)}).\n"
                "Train them with the same evaluation.landmarks and evaluation.times."
            )
        if not np.array_equal(_pairing(first), _pairing(frame)):
            raise InputError(
                f"{pair} have different folds or strata, so their scores count different pairs.\n"
                "Train them with the same split.seed and data.strata."
            )
    return frames


def _agree(first: pd.Series, second: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(first) and pd.api.types.is_numeric_dtype(second):
        return np.allclose(first, second, rtol=1e-5, equal_nan=True)
    return first.astype(object).equals(second.astype(object))


def _pairing(frame: pd.DataFrame) -> np.ndarray:
    """Number the groups within which rows are compared, in the order in which they first appear."""
    groups = comparable_groups(frame)
    return np.zeros(len(frame), int) if groups is None else pd.factorize(groups.codes)[0]
