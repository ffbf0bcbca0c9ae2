"""Comparing models on the same test patients, and correcting the best one for having been picked there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from survcli.cohort import Floats, Indices, Remarks
from survcli.data.table.predictions import comparable_groups, outcome_of, units_of
from survcli.errors import InputError
from survcli.evaluation.predictor import Measure
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import NAMES, estimates, followed_times, statistics
from survcli.evaluation.settings import Evaluation
from survcli.stats.bootstrap import Statistics
from survcli.stats.concordance import Concordance
from survcli.stats.optimism import FOLDS, nine_tenths, optimism_of_mean

COMPARED = ("c_index", "uno_c", "ibs", "cost")

Score = Callable[[Floats], Floats]  # of case weights


@dataclass(frozen=True)
class Contender:
    name: str
    predictions: pd.DataFrame
    loss: str | None = None  # costs are compared only under one loss
    measure: Measure | None = None  # survival needs none: its predictions say it all

    @property
    def outcome(self) -> list[str]:
        return self.measure.outcome if self.measure else ["time", "event"]


def compare(contenders: list[Contender], settings: Evaluation) -> Results:
    results, frames = Results(), _aligned(contenders)
    names = [contender.name for contender in contenders]
    metrics, computers, leading = _metrics(contenders, frames, results.remarks)
    headline = next(iter(metrics))
    wording = metrics[headline] if contenders[0].measure else "concordance"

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
    results.tables["runs"] = table = pd.concat(blocks, ignore_index=True)
    results.figures["runs"] = table[: len(names)]

    highest, optimism = on_everyone[best], optimism_of_mean(on_subsets, on_everyone)
    summary = {
        "best": names[best],
        headline: highest,
        "optimism": optimism,
        f"{headline}_corrected": highest - optimism,
    }
    results.metrics = {"comparison": summary, "runs": table.to_dict("records")}
    second = table[: len(names)].drop(index=best).sort_values("score").iloc[-1]
    lead = interval(*(0 - second[["difference", "difference_upper", "difference_lower"]]))  # no −0 for a tie
    results.finding = (
        f"On the same {frames[0]['id'].nunique():,} test patients, {names[best]} has the highest {wording}, "
        f"{highest:.3f}, or {highest - optimism:.3f} once corrected for having been picked on "
        f"them; it {'beats' if second['difference_upper'] < 0 else 'does not clearly beat'} {second['run']}, "
        f"with a difference of {lead}."
    )
    results.methods.append(
        f"{len(names)} models were compared on the same test patients by paired bootstrap resampling of patients; "
        f"the 95% intervals are not adjusted for the number of comparisons. The best model's {wording} was "
        "corrected for selection by ten repeats of tenfold cross-validation of the choice among the models."
    )
    return results


def _metrics(
    contenders: list[Contender], frames: list[pd.DataFrame], remarks: Remarks
) -> tuple[dict[str, str], list[Statistics], list[Score]]:
    """The metrics' labels; for each model all of them; and for each model the first alone."""
    if measures := [each.measure for each in contenders if each.measure]:
        names = measures[0].names
        computers = [measure.statistics(frame) for measure, frame in zip(measures, frames, strict=True)]
        return names, computers, [_only(next(iter(names)), each) for each in computers]
    times = reduce(np.intersect1d, map(followed_times, frames))
    one_loss = contenders[0].loss and len({contender.loss for contender in contenders}) == 1
    names = {n: NAMES[n] for n in COMPARED if (n != "cost" or one_loss) and (n != "ibs" or len(times) > 1)}
    if len(names) < len(COMPARED):
        remarks.note("Costs are compared only under one loss, and Brier scores only at shared times.")
    concordances: list[Score] = [Concordance(outcome_of(frame), frame["risk"].to_numpy()).harrell for frame in frames]
    return names, [statistics(frame, times) for frame in frames], concordances


def _only(name: str, compute: Statistics) -> Score:
    return lambda weights: compute(weights)[name]


def _on_subsets(leading: list[Score], units: Indices, seed: int) -> tuple[Floats, Floats]:
    """Each model's score on everyone, [models], and on each nine tenths, [models, subsets]."""
    subsets = nine_tenths(units, seed)
    blocks = [np.ones((len(subsets), 1), bool), *np.hsplit(subsets, subsets.shape[1] // FOLDS)]
    scores = np.array([np.concatenate([score(1.0 * block) for block in blocks]) for score in leading])
    return scores[:, 0], np.where(np.isnan(scores), scores[:, :1], scores)[:, 1:]


def _aligned(contenders: list[Contender]) -> list[pd.DataFrame]:
    """The test rows of each, in one order."""
    frames = []
    for contender in contenders:
        test = contender.predictions[contender.predictions["split"] == "test"]
        if test.empty:
            raise InputError(f"{contender.name} has no test patients.\nTrain it with split=holdout or split=kfold.")
        frames.append(test.sort_values(["id", *contender.outcome], kind="stable", ignore_index=True))
    first, leader = frames[0], contenders[0]
    for contender, frame in zip(contenders[1:], frames[1:], strict=True):
        pair = f"{leader.name} and {contender.name}"
        if len({(*each.outcome, *(each.measure.names if each.measure else ())) for each in (leader, contender)}) > 1:
            raise InputError(f"{pair} predict different kinds of outcome.\nCompare runs on the same data.")
        if frame["id"].tolist() != first["id"].tolist():
            shared = len(set(frame["id"]) & set(first["id"]))
            raise InputError(
                f"{pair} have different test patients: {first['id'].nunique():,} and {frame['id'].nunique():,}, "
                f"with {shared:,} in common.\nTrain them with the same data, split and split.seed."
            )
        if not all(_agree(frame[name], first[name]) for name in leader.outcome):
            raise InputError(f"{pair} give the same ids different outcomes.\nCompare runs on the same data.")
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
    """Its comparable groups, numbered as they first appear."""
    groups = comparable_groups(frame)
    return np.zeros(len(frame), int) if groups is None else pd.factorize(groups.codes)[0]
