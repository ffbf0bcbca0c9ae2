"""Runs are compared on the same test patients, and the best is corrected for having been picked there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Exhibit, Heading
from survcli.analyses.drawing import BLUE, labelled_rows
from survcli.arrays import Floats, Indices
from survcli.errors import InputError, listing
from survcli.evaluation.compare import about_widening, against_chance, compare_predictions
from survcli.evaluation.estimand import about_quantity, concordance_name
from survcli.evaluation.metrics import METRICS
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.outcomes import Feature
from survcli.stats.cross_validation import FOLDS, nine_tenths, optimism_of_mean
from survcli.time_units import duration

FEATURE_KEYS = {
    Feature.COMPETING: "data.competing",
    Feature.ENTRY: "data.entry",
    Feature.WEIGHTS: "data.weight",
    Feature.INTERVAL: "data.interval",
}
FEWER_METRICS = "Costs are compared only under one loss, and Brier scores only at shared times."
WITH_ENTRY = "Costs are compared only under one loss. With delayed entry, Uno's C and Brier scores are not reported."


@dataclass(frozen=True)
class Contender:
    """One model in a comparison: a run, or a file of another tool's predictions."""

    name: str
    predictions: Predictions
    loss: str | None = None  # costs are compared only under one loss


def compare_runs(models: list[Contender], settings: Evaluation) -> Section:
    """Compare the models by a paired bootstrap of the test patients whom they share."""
    tested, names = _aligned(models), [model.name for model in models]
    tested, first = tested[0].sharing_weights(tested), tested[0]
    metrics, labels, notes, taus = list(first.compared), first.labels, [], np.zeros(len(models))
    main, wording, quantity = metrics[0], labels[metrics[0]], ""
    if isinstance(first, SurvivalPredictions):
        survival = cast(list[SurvivalPredictions], tested)
        times = reduce(np.intersect1d, (each.scored_times for each in survival))
        tested = [each.scored_on(times, each.uno_tau) for each in survival]  # each keeps its own Uno's C
        wording, quantity = concordance_name(first.estimand), about_quantity(first.estimand)
        has_one_loss = models[0].loss and len({model.loss for model in models}) == 1
        has_costs = has_one_loss and all(each.costs is not None for each in survival)
        available = {"cost": has_costs, "ibs": len(times) > 1, "uno_c": first.has_censoring_weights}
        metrics = [name for name in metrics if available.get(name, True)]
        if len(metrics) < len(first.compared):
            notes.append(note(FEWER_METRICS if first.has_horizons else WITH_ENTRY))
        taus = np.array([each.uno_tau for each in survival])
        if "uno_c" in metrics and len(set(taus)) > 1:
            notes.append(
                note(_different_taus(labels["uno_c"], dict(zip(names, taus, strict=True)), settings.time_unit_))
            )

    on_everyone, on_subsets = _on_subsets(tested, main, settings.seed)
    if np.isnan(on_everyone).any():
        raise InputError(f"these test patients' outcomes give no {wording}.\nCompare on more of them.")
    best = int(on_everyone.argmax())
    found, blocks = compare_predictions(tested, metrics, settings, reference=best), []
    for name in metrics:
        differences = pd.DataFrame(found.differences[name].columns("difference"))
        if name == "uno_c":  # up to different times, it is not one quantity
            differences = differences[taus == taus[best]]
        scores = pd.DataFrame({"metric": labels[name], "run": names, **found.scores[name].columns("score")})
        blocks.append(scores.join(differences))
    table = pd.concat(blocks, ignore_index=True)

    highest, optimism, predicts = on_everyone[best], optimism_of_mean(on_subsets, on_everyone), None
    if METRICS[main].chance is not None:
        corrected = found.scores[main][best] - max(optimism, 0)
        predicts = against_chance(main, corrected, tested[best].statistics([main]), first.folds) is Standing.BETTER
    summary = {"best": names[best], main: highest, "optimism": optimism, f"{main}_corrected": highest - optimism}
    return Section(
        findings=[
            _best_model(names[best], first.patient_count, wording, highest, optimism, predicts),
            _lead(blocks[0].drop(index=best).sort_values("score").iloc[-1], predicts),
            caveat(quantity),
            *notes,
        ],
        methods=[_methods(len(names), wording), about_widening(first.folds), quantity],
        metrics={"comparison": summary, "runs": table.to_dict("records")},
        tables={"runs": table},
        figures={"runs": blocks[0]},
    )


def _on_subsets(models: Sequence[Predictions], name: str, seed: int) -> tuple[Floats, Floats]:
    """Return each model's score on everyone, [models], and on each nine tenths, [models, subsets]."""
    subsets = nine_tenths(models[0].units, seed)
    blocks = [np.ones((len(subsets), 1), bool), *np.hsplit(subsets, subsets.shape[1] // FOLDS)]
    statistics = [model.statistics([name]) for model in models]
    scores = np.array([np.concatenate([compute(1.0 * block)[name] for block in blocks]) for compute in statistics])
    return scores[:, 0], np.where(np.isnan(scores), scores[:, :1], scores)[:, 1:]


def _aligned(models: list[Contender]) -> list[Predictions]:
    """Return each model's test rows in the same order, and refuse models that cannot be compared."""
    tested = []
    for model in models:
        test = model.predictions.by_split().get("test")
        if test is None:
            raise InputError(f"{model.name} has no test patients.\nTrain it with split=holdout or split=kfold.")
        order = [name for name in test.outcome_columns if name != "competing"]  # tools may label the causes differently
        tested.append(replace(test, rows=test.rows.sort_values(["id", *order], kind="stable", ignore_index=True)))
    first = tested[0]
    for model, own in zip(models[1:], tested[1:], strict=True):
        pair = f"{models[0].name} and {model.name}"
        if type(own) is type(first) is SurvivalPredictions:
            _check_same_features(models[0], model)
        if type(own) is not type(first) or own.outcome_columns != first.outcome_columns:
            raise InputError(f"{pair} predict different kinds of outcome.\nCompare runs on the same data.")
        if own.ids.tolist() != first.ids.tolist():
            raise InputError(
                f"{pair} have different test patients: {first.ids.nunique():,} and {own.ids.nunique():,}, with "
                f"{len(set(own.ids) & set(first.ids)):,} in common.\n"
                "Train them with the same data, split and split.seed."
            )
        if not all(_agree(own.rows[name], first.rows[name]) for name in first.outcome_columns):
            raise InputError(f"{pair} give the same ids different outcomes.\nCompare runs on the same data.")
        if first.scored_at() != own.scored_at():
            raise InputError(
                f"{pair} are scored at different times: ({first.scored_at()}) and ({own.scored_at()}).\n"
                "Train them with the same evaluation.landmarks and evaluation.times."
            )
        if not np.array_equal(_pairing(first), _pairing(own)):
            raise InputError(
                f"{pair} have different folds or strata, so their scores count different pairs.\n"
                "Train them with the same folds, split.seed and data.strata."
            )
    return tested


def _check_same_features(first: Contender, second: Contender) -> None:
    """Refuse survival models that answer different questions, such as a net risk and a cumulative incidence."""
    for feature, key in FEATURE_KEYS.items():
        if (feature in first.predictions.features) != (feature in second.predictions.features):
            has, lacks = (first, second) if feature in first.predictions.features else (second, first)
            other = "gives the net risk, with competing events censored" if feature is Feature.COMPETING else "does not"
            raise InputError(
                f"{has.name} allows for {feature}, but {lacks.name} {other}, so their scores measure different "
                f"things.\nTrain them with the same {key}."
            )


def _agree(first: pd.Series, second: pd.Series) -> bool:
    if first.name == "competing":
        return first.isna().equals(second.isna())
    if pd.api.types.is_numeric_dtype(first) and pd.api.types.is_numeric_dtype(second):
        return np.allclose(first, second, rtol=1e-5, equal_nan=True)
    return first.astype(object).equals(second.astype(object))


def _pairing(predictions: Predictions) -> Indices:
    """Number the groups within which rows are compared, in the order in which they first appear."""
    groups = predictions.comparable_groups
    return np.zeros(len(predictions), np.intp) if groups is None else pd.factorize(groups.codes)[0]


def _best_model(name: str, patients: int, metric: str, score: float, optimism: float, predicts: bool | None) -> Finding:
    """Name the best model, and say whether it `predicts`, which is None for a metric that has no level of chance."""
    start = f"On the same {patients:,} test patients, "
    if predicts is False:
        start += "no model is clearly better than chance; "
    return headline(
        f"{start}{name} {'is better than chance, and ' if predicts else ''}has the highest {metric}, {score:.3f}, "
        f"or {score - optimism:.3f} once corrected for having been picked on them.",
        Claim.PREDICTS if predicts else None,
    )


def _lead(second: pd.Series, predicts: bool | None) -> Finding:
    """State the best model's lead. `second` is the runner-up's row of the table of runs."""
    gain, upper, lower = -second[["difference", "difference_lower", "difference_upper"]]
    standing = Standing.of(gain, lower, upper)
    wins = standing is Standing.BETTER and predicts is not False
    verb = standing.verb if wins or standing is Standing.ALIKE else "does not clearly beat"
    if standing is Standing.BETTER and not wins:
        verb = "scores higher than"
    return headline(
        f"It {verb} {second['run']}, with a difference of {interval(gain, lower, upper, against=0)}.",
        Claim.BEATS_OTHER_RUN if wins else None,
    )


def _methods(models: int, metric: str) -> str:
    return (
        f"{models} models were compared on the same test patients by paired bootstrap resampling of patients; "
        f"the 95% intervals are not adjusted for the number of comparisons. The best model's {metric} was "
        "corrected for selection by ten repeats of tenfold cross-validation of the choice among the models."
    )


def _different_taus(metric: str, taus: dict[str, float], unit: str | None) -> str:
    ends = listing(f"{duration(tau, unit) if np.isfinite(tau) else 'the end'} for {name}" for name, tau in taus.items())
    return (
        f"{metric} counts events up to each run's own last horizon: {ends}. Its difference is given only between "
        "runs that share that horizon."
    )


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, axes = labelled_rows(points["run"])
    axes.hlines(range(len(points)), points["score_lower"], points["score_upper"], color=BLUE)
    axes.plot(points["score"], range(len(points)), "o", color=BLUE)
    axes.set_xlabel(points["metric"].iloc[0])
    return figure


TABLES = {
    "runs": Exhibit(
        "Comparison of runs",
        "On the same test patients. The difference from the run that is best in the first metric is paired by "
        "patient; intervals are 95%.",
        Heading.COMPARISON,
    ),
}
FIGURES = {
    "runs": Exhibit(
        "Score of each run", "On the same test patients, with 95% intervals.", Heading.COMPARISON, draw=draw
    ),
}
