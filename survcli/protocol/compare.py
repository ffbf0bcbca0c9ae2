"""Comparing models on the same test patients, and correcting the best one for having been picked there."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd

from survcli.cohort import Floats
from survcli.data.table.predictions import outcome_of
from survcli.errors import InputError
from survcli.protocol.results import Results, interval
from survcli.protocol.scoring import NAMES, estimates, followed_times, statistics
from survcli.protocol.settings import Evaluation
from survcli.stats.concordance import Concordance
from survcli.stats.optimism import FOLDS, nine_tenths, optimism_of_mean

COMPARED = ("c_index", "uno_c", "ibs", "cost")


@dataclass(frozen=True)
class Contender:
    name: str
    predictions: pd.DataFrame
    loss: str | None = None  # costs are compared only under one loss


def compare(contenders: list[Contender], settings: Evaluation) -> Results:
    results, frames = Results(), _aligned(contenders)
    names = [contender.name for contender in contenders]
    times = reduce(np.intersect1d, map(followed_times, frames))
    one_loss = contenders[0].loss and len({contender.loss for contender in contenders}) == 1
    metrics = [name for name in COMPARED if (name != "cost" or one_loss) and (name != "ibs" or len(times) > 1)]
    if len(metrics) < len(COMPARED):
        results.remarks.note("Costs are compared only under one loss, and Brier scores only at shared times.")

    on_everyone, on_subsets = _concordances(frames, settings.seed)
    best = int(on_everyone.argmax())
    computers = [statistics(frame, times) for frame in frames]

    def compute(weights: Floats) -> dict[str, Floats]:
        scores = np.array([[each[name] for name in metrics] for each in (c(weights) for c in computers)])
        return {"score": scores, "difference": scores - scores[best]}

    found = estimates(compute, frames[0]["id"], settings)
    rows = []
    for column, metric in enumerate(metrics):
        for run, name in enumerate(names):
            row: dict[str, object] = {"metric": NAMES[metric], "run": name}
            for part in ["score"] if run == best else found:
                row |= {key: values[run, column] for key, values in found[part].columns(part).items()}
            rows.append(row)
    results.tables["runs"] = table = pd.DataFrame(rows)
    results.figures["runs"] = table[: len(names)]

    optimism = optimism_of_mean(on_subsets, on_everyone)
    summary = {
        "best": names[best],
        "c_index": on_everyone[best],
        "optimism": optimism,
        "c_index_corrected": on_everyone[best] - optimism,
    }
    results.metrics = {"comparison": summary, "runs": table.to_dict("records")}
    second = table[: len(names)].drop(index=best).sort_values("score").iloc[-1]
    lead = interval(-second["difference"], -second["difference_upper"], -second["difference_lower"])
    results.finding = (
        f"On the same {frames[0]['id'].nunique():,} test patients, {names[best]} has the highest concordance, "
        f"{on_everyone[best]:.3f}, or {summary['c_index_corrected']:.3f} once corrected for having been picked on "
        f"them; it {'beats' if second['difference_upper'] < 0 else 'does not clearly beat'} {second['run']}, "
        f"with a difference of {lead}."
    )
    results.methods.append(
        f"{len(names)} models were compared on the same test patients by paired bootstrap resampling of patients; "
        "the 95% intervals are not adjusted for the number of comparisons. The best model's concordance was "
        "corrected for selection by ten repeats of tenfold cross-validation of the choice among the models."
    )
    return results


def _concordances(frames: list[pd.DataFrame], seed: int) -> tuple[Floats, Floats]:
    """Each model's C on everyone, [models], and on each nine tenths, [models, subsets]."""
    subsets = nine_tenths(pd.factorize(frames[0]["id"])[0], seed)
    blocks = [np.ones((len(subsets), 1), bool), *np.hsplit(subsets, subsets.shape[1] // FOLDS)]
    indices = [Concordance(outcome_of(frame), frame["risk"].to_numpy()) for frame in frames]
    scores = np.array([np.concatenate([index.harrell(1.0 * block) for block in blocks]) for index in indices])
    return scores[:, 0], np.where(np.isnan(scores), scores[:, :1], scores)[:, 1:]


def _aligned(contenders: list[Contender]) -> list[pd.DataFrame]:
    """The test rows of each, in one order."""
    frames = []
    for contender in contenders:
        test = contender.predictions[contender.predictions["split"] == "test"]
        if test.empty:
            raise InputError(f"{contender.name} has no test patients.\nTrain it with split=holdout or split=kfold.")
        frames.append(test.sort_values(["id", "time", "event"], kind="stable", ignore_index=True))
    first = frames[0]
    for contender, frame in zip(contenders[1:], frames[1:], strict=True):
        pair = f"{contenders[0].name} and {contender.name}"
        if frame["id"].tolist() != first["id"].tolist():
            shared = len(set(frame["id"]) & set(first["id"]))
            raise InputError(
                f"{pair} have different test patients: {first['id'].nunique():,} and {frame['id'].nunique():,}, "
                f"with {shared:,} in common.\nTrain them with the same data, split and split.seed."
            )
        if not np.allclose(frame[["time", "event"]], first[["time", "event"]], rtol=1e-5):
            raise InputError(f"{pair} give the same ids different outcomes.\nCompare runs on the same data.")
        if not np.array_equal(*(pd.factorize(outcome_of(each).stratum_codes)[0] for each in (first, frame))):
            raise InputError(
                f"{pair} have different folds or strata, so their concordances count different pairs.\n"
                "Train them with the same split.seed and data.strata."
            )
    return frames
