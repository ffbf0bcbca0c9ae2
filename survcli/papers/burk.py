"""A model's place among the 21 of Burk et al.'s neutral comparison, on their 34 cohorts and their own folds."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.examples import read_published
from survcli.data.prepared import Partition
from survcli.errors import InputError, counted, listing, suggestion
from survcli.evaluation.section import Results
from survcli.findings import caveat, headline, note
from survcli.models.base import SurvivalModel
from survcli.outcomes import Outcome
from survcli.stats.curves import KaplanMeier

PUBLISHED = "published.csv"
WHERE_FROM = "it and the cohorts; docs/papers.md describes them"
OURS, OUR_COX, THEIR_COX, HINDSIGHT = "survcli", "survcli's Cox", "CPH", "best on each cohort"
METRICS = ["c_index", "isbs"]
# These shaped the ensemble, or may share patients with a cohort that did: the last two are from the DIVAT registry.
SEEN = ("support", "metabric", "gbsg", "whas", "veteran", "flchain", "dataFTR", "dataSTR")
HORIZON = 0.8  # The Brier score is integrated until this share of the test patients has left.
LEAST_UNCENSORED = 1e-3  # stands in for a probability of 0
CELLS_PER_CHUNK = 2**22
AGREEMENT = 0.006  # between their Cox model's scores and ours
METHODS = (
    "Each cohort has the rows, the columns and the three folds that the published models had, with no audit. Our "
    "model was not tuned to any cohort. ISBS is the paper's integrated Brier score: it runs to the 80th percentile "
    "of the test times, with censoring weights from the training patients. Intervals are Student's, over the cohorts."
)


def published_scores(folder: Path, names: list[str] | None) -> pd.DataFrame:
    """Return each published model's scores on each fold of the named cohorts, or of all."""
    table = read_published(folder / PUBLISHED, ["data", "model", "fold", "harrell_c", "isbs"])
    known = table["data"].unique().tolist()
    if other := next((name for name in names or () if name not in known), None):
        raise InputError(f"data={other} is not one of the paper's.\n{suggestion(other, known)}")
    table = table[table["data"].isin(names or known)].rename(columns={"harrell_c": "c_index"})
    return table[["data", "model", "fold", *METRICS]]


def cohort_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.csv.gz"


def details(model: SurvivalModel, part: Partition, *_: object) -> dict[str, float]:
    """Return what each fit of the paper's plan stores beside a benchmark's scores."""
    assert part.test is not None
    return {"isbs": integrated_brier(model, part.learning_set, part.test)}


def integrated_brier(model: SurvivalModel, train: Cohort, test: Cohort) -> float:
    """Return the paper's `isbs`, which differs in its conventions from the integrated Brier score of a run.

    It is the trapezoidal mean over the test patients' times. The censoring curve G is the training patients'. An event
    at T is weighted by 1 / G(T), and not by 1 / G(T−).
    """
    times = np.unique(test.time)
    is_late = np.searchsorted(np.sort(test.time), times) / len(test) > HORIZON
    times = times[: is_late.argmax() + 1] if is_late.any() else times
    censoring = KaplanMeier(Outcome(train.time, ~train.event))

    def uncensored(at: Floats) -> Floats:
        chance = censoring.survival[np.searchsorted(censoring.times, at, "right")]
        return np.where(chance > 0, chance, LEAST_UNCENSORED)

    errors, size = np.zeros(len(times)), CELLS_PER_CHUNK // len(times) + 1
    for start in range(0, len(test), size):
        part = test[np.arange(start, min(start + size, len(test)))]
        survival, ended = model.predict(part).survival(times), part.time[:, None] <= times
        errors += (part.event / uncensored(part.time)) @ (ended * survival**2)
        errors += (~ended * (1 - survival) ** 2).sum(0) / uncensored(times)
    return float(np.trapezoid(errors, times) / np.ptp(times) / len(test))


def beside_the_paper(fits: pd.DataFrame, published: pd.DataFrame, label: str) -> Results:
    """Tabulate the means over the folds of each cohort, and then over the cohorts. `label` names our model."""
    ours = fits.rename(columns={"cohort": "data", "method": "model"})[["data", "model", "fold", *METRICS]]
    cohorts = pd.concat([ours, published]).groupby(["data", "model"], sort=False)[METRICS].mean()
    theirs = published["model"].unique()
    scores = {metric: cohorts[metric].unstack().loc[ours["data"].unique()] for metric in METRICS}
    scores["c_index"][HINDSIGHT] = scores["c_index"][theirs].max(axis=1)
    scores["isbs"][HINDSIGHT] = scores["isbs"][theirs].min(axis=1)
    is_seen = scores["c_index"].index.isin(SEEN)

    means = pd.DataFrame({metric: table.mean(skipna=False) for metric, table in scores.items()})
    means = means.join(pd.DataFrame({f"{m}_unseen": table[~is_seen].mean(skipna=False) for m, table in scores.items()}))
    means = means.sort_values("c_index", ascending=False, kind="stable").rename_axis("model")
    best = {"c_index": means["c_index"][theirs].idxmax(), "isbs": means["isbs"][theirs].idxmin()}
    leads = {metric: _mean_with_interval(table[OURS] - table[best[metric]]) for metric, table in scores.items()}

    shown = {OURS: "", HINDSIGHT: "_best", OUR_COX: "_our_cox", THEIR_COX: "_their_cox"}
    columns = {metric + suffix: scores[metric][model] for metric in METRICS for model, suffix in shown.items()}
    by_cohort = pd.DataFrame({"seen": pd.Series(is_seen, scores["c_index"].index), **columns}).rename_axis("cohort")
    gaps = pd.DataFrame({metric: table[OUR_COX] - table[THEIR_COX] for metric, table in scores.items()}).abs()
    apart = gaps.index[~(gaps <= AGREEMENT).all(axis=1)].tolist()
    table = means.reset_index()
    return Results(
        findings=[
            headline(_result(label, len(is_seen), means, best, leads)),
            caveat(_unseen(by_cohort.index[is_seen], means, theirs) if 0 < is_seen.mean() < 1 else ""),
            note(_check(len(is_seen), apart)),
        ],
        methods=[METHODS],
        metrics={"burk": means.loc[OURS].to_dict() | {"cohorts": len(is_seen), "unseen": int((~is_seen).sum())}},
        tables={"burk_means": table, "burk_cohorts": by_cohort.reset_index(), "burk_folds": ours},
        figures={"burk": table.assign(is_ours=table["model"] == OURS)[table["model"] != HINDSIGHT]},
    )


def _mean_with_interval(differences: pd.Series) -> tuple[float, float, float]:
    """Return the mean over the cohorts, and its 95% interval by Student's t."""
    mean, margin = differences.mean(), stdtrit(len(differences) - 1, 0.975) * differences.sem()
    return mean, mean - margin, mean + margin


def _result(
    label: str, cohorts: int, means: pd.DataFrame, best: Mapping[str, str], leads: Mapping[str, tuple[float, ...]]
) -> str:
    """Set our means beside those of the `best` published model by each metric. `leads` are ours less theirs."""
    clauses = []
    for metric, name in {"c_index": "concordance", "isbs": "integrated Brier score"}.items():
        lead, lower, upper = leads[metric]
        interval = f", 95% CI {lower:+.4f} to {upper:+.4f}" if cohorts > 1 else ""
        clauses.append(
            f"a mean {name} of {means[metric]['survcli']:.4f}, against {means[metric][best[metric]]:.4f} for the best "
            f"published model, {best[metric]} (difference {lead:+.4f}{interval})"
        )
    return f"On {counted(cohorts, 'cohort')}, {label} has {clauses[0]}. It has {clauses[1]}."


def _unseen(seen: Iterable[str], means: pd.DataFrame, published: Iterable[str]) -> str:
    ours, theirs = means.loc["survcli"], means.loc[list(published)]
    return (
        f"The ensemble's settings were shaped by {listing(seen, 20)}, or by related cohorts. Without those, the mean "
        f"concordance is {ours['c_index_unseen']:.4f} against the best published {theirs['c_index_unseen'].max():.4f}, "
        f"and the integrated Brier score {ours['isbs_unseen']:.4f} against {theirs['isbs_unseen'].min():.4f}."
    )


def _check(cohorts: int, apart: list[str]) -> str:
    return (
        f"Our Cox regression is within {AGREEMENT:g} of theirs in both scores on {cohorts - len(apart)} of "
        f"{counted(cohorts, 'cohort')}" + (f", but not on {listing(apart, 40)}." if apart else ".")
    )
