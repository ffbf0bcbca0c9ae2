"""This compares models on the same test patients, and corrects the best one for having been picked there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import patient_count
from survcli.data.table.predictions import comparable_groups, outcome_of, units_of
from survcli.errors import InputError
from survcli.evaluation.evaluate import split_up
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import comparison as narrative
from survcli.evaluation.narrative import estimand as about_estimand
from survcli.evaluation.narrative import folds as about_folds
from survcli.evaluation.predictor import ComparisonMetrics
from survcli.evaluation.scoring import estimates, followed_times, metric_names, statistics, uno_tau
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.survival.censoring import sharing_censoring
from survcli.evaluation.survival.scores import estimand_of
from survcli.findings import caveat, note
from survcli.outcomes import Feature
from survcli.stats.bootstrap import Statistics
from survcli.stats.concordance import Concordance
from survcli.stats.optimism import FOLDS, nine_tenths, optimism_of_mean

COMPARED = ("c_index", "uno_c", "ibs", "cost")
CHANCE = {"c_index": 0.5, "auc": 0.5, "auroc": 0.5, "r2": 0.0}
FEATURE_COLUMNS = {"competing": Feature.COMPETING, "entry": Feature.ENTRY, "weight": Feature.WEIGHTS}

Score = Callable[[Floats], Floats]  # of case weights


@dataclass(frozen=True)
class ModelPredictions:
    """This is one model in a comparison: a run, or a file of another tool's predictions."""

    name: str
    predictions: pd.DataFrame
    loss: str | None = None  # costs are compared only under one loss
    metrics: ComparisonMetrics | None = None  # survival needs none: its predictions say it all

    @property
    def outcome(self) -> list[str]:
        if self.metrics:
            return self.metrics.outcome
        return ["time", "event", *(name for name in FEATURE_COLUMNS if name in self.predictions)]


def compare(models: list[ModelPredictions], settings: Evaluation) -> Section:
    """Compare the models by a paired bootstrap of the test patients whom they share."""
    sharing_weights = models[0].metrics.sharing_weights if models[0].metrics else sharing_censoring
    frames = sharing_weights(_aligned(models))
    names = [model.name for model in models]
    metrics, computers, leading = _metrics(models, frames)
    first_metric = next(iter(metrics))
    estimand = None if models[0].metrics else estimand_of(frames[0])
    wording = metrics[first_metric] if estimand is None else about_estimand.concordance(estimand)
    quantity = "" if estimand is None else about_estimand.quantity(estimand)

    on_everyone, on_subsets = _on_subsets(leading, units_of(frames[0]), settings.seed)
    if np.isnan(on_everyone).any():
        raise InputError(f"these test patients' outcomes give no {wording}.\nCompare on more of them.")
    best = int(on_everyone.argmax())

    def compute(weights: Floats) -> dict[str, Floats]:
        each = [computer(weights) for computer in computers]
        scores = {metric: np.array([own[metric] for own in each]) for metric in metrics}
        return scores | {f"{metric} difference": values - values[best] for metric, values in scores.items()}

    found, folds = estimates(compute, units_of(frames[0]), settings), frames[0].get("fold")
    found |= cross_validated({name: found[name] for name in found if name.endswith(" difference")}, compute, folds)
    taus = np.array([_own_tau(frame) for frame in frames] if "uno_c" in metrics else [])
    blocks = []
    for metric, label in metrics.items():
        differences = pd.DataFrame(found[f"{metric} difference"].columns("difference")).drop(index=best)
        if metric == "uno_c":  # up to different times, it is not one quantity
            differences = differences[taus[differences.index] == taus[best]]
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
    predicts = None
    if first_metric in CHANCE:
        lower = cross_validated({first_metric: found[first_metric]}, compute, folds)[first_metric].lower[best]
        level = CHANCE[first_metric] + max(optimism, 0)
        predicts = Standing.of(highest - level, lower - level, np.inf) is Standing.BETTER
    findings = [
        narrative.best_model(names[best], patient_count(frames[0]), wording, highest, optimism, predicts),
        narrative.lead(second, predicts),
        caveat(quantity),
    ]
    if estimand is not None and len(metrics) < len(COMPARED):
        findings.append(note(narrative.FEWER_METRICS if estimand.first_entry is None else narrative.WITH_ENTRY))
    if len(set(taus)) > 1:
        findings.append(note(narrative.different_taus(metrics["uno_c"], dict(zip(names, taus, strict=True)))))
    return Section(
        findings=findings,
        methods=[narrative.methods(len(names), wording), about_folds.widened(frames[0]), quantity],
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
    available = {"cost": one_loss, "ibs": len(times) > 1, "uno_c": "entry" not in frames[0]}
    names = {name: metric_names(frames[0])[name] for name in COMPARED if available.get(name, True)}
    concordances: list[Score] = [Concordance(outcome_of(frame), frame["risk"].to_numpy()).harrell for frame in frames]
    return names, [statistics(frame, times, _own_tau(frame)) for frame in frames], concordances


def _own_tau(frame: pd.DataFrame) -> float:
    """Return the time up to which a model's own report counts events in Uno's C."""
    return uno_tau(followed_times(frame))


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
        test = split_up(model.predictions).get("test")
        if test is None:
            raise InputError(f"{model.name} has no test patients.\nTrain it with split=holdout or split=kfold.")
        order = [name for name in model.outcome if name != "competing"]  # tools may label the causes differently
        frames.append(test.sort_values(["id", *order], kind="stable", ignore_index=True))
    first, first_model = frames[0], models[0]
    for model, frame in zip(models[1:], frames[1:], strict=True):
        pair = f"{first_model.name} and {model.name}"
        _check_same_features(first_model, model)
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
                "Train them with the same folds, split.seed and data.strata."
            )
    return frames


def _check_same_features(first: ModelPredictions, second: ModelPredictions) -> None:
    """Refuse survival models that answer different questions, such as a net risk and a cumulative incidence."""
    if first.metrics or second.metrics:
        return
    for column, feature in FEATURE_COLUMNS.items():
        if (column in first.outcome) != (column in second.outcome):
            has, lacks = (first, second) if column in first.outcome else (second, first)
            other = "gives the net risk, with competing events censored" if column == "competing" else "does not"
            raise InputError(
                f"{has.name} allows for {feature}, but {lacks.name} {other}, so their scores measure different "
                f"things.\nTrain them with the same data.{column}."
            )


def _agree(first: pd.Series, second: pd.Series) -> bool:
    if first.name == "competing":
        return first.isna().equals(second.isna())
    if pd.api.types.is_numeric_dtype(first) and pd.api.types.is_numeric_dtype(second):
        return np.allclose(first, second, rtol=1e-5, equal_nan=True)
    return first.astype(object).equals(second.astype(object))


def _pairing(frame: pd.DataFrame) -> np.ndarray:
    """Number the groups within which rows are compared, in the order in which they first appear."""
    groups = comparable_groups(frame)
    return np.zeros(len(frame), int) if groups is None else pd.factorize(groups.codes)[0]
