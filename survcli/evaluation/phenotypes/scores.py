"""This module scores clusters of visits from their rows of predictions.csv."""

from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.visits.labels import Labels
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.scoring import estimates, fold_codes, with_intervals
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.groups import survival_by_group, without_small_groups
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Estimate, Statistics
from survcli.stats.classes import Discrimination
from survcli.stats.clusters import Agreement
from survcli.stats.sums import ratio

NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "cost": "cost",
    "purity": "purity",
    "nmi": "NMI",
    "ari": "ARI",
    "silhouette": "silhouette",
}


def weighted_labels(rows: pd.DataFrame, labels: Labels) -> Floats:
    return labels.indicators(rows) * rows[["weight"]].to_numpy()


def prediction_statistics(probabilities: Floats, rows: pd.DataFrame, labels: Labels) -> Statistics:
    y = weighted_labels(rows, labels)
    discrimination = Discrimination(probabilities, y, labels.sizes, fold_codes(rows))
    costs = -(y * np.log(probabilities.clip(1e-15))).sum(1)
    return lambda weights: discrimination(weights) | {"cost": costs @ weights}


def cluster_predictions(rows: pd.DataFrame, labels: Labels) -> Statistics:
    """Return the prediction metrics of the probabilities that the rows themselves hold."""
    return prediction_statistics(rows[labels.columns].to_numpy(float), rows, labels)


def statistics(rows: pd.DataFrame, labels: Labels) -> Statistics:
    """Return all the metrics. Purity, NMI and ARI take a visit's labels together, and are averaged over folds."""
    predicting = cluster_predictions(rows, labels)
    indicators, folds, clusters = labels.indicators(rows), fold_codes(rows), rows["cluster"].to_numpy()
    classes = np.unique(indicators, axis=0, return_inverse=True)[1].ravel()
    known = rows["weight"].to_numpy() * (indicators.sum(1) == len(labels.sizes))
    agreements = [Agreement(clusters, classes, known * (folds == fold)) for fold in np.unique(folds)]
    silhouette = rows["silhouette"].to_numpy(float)

    def compute(weights: Floats) -> dict[str, Floats]:
        found = [agreement(weights) for agreement in agreements]
        return (
            predicting(weights)
            | {name: np.mean([each[name] for each in found], 0) for name in found[0]}
            | {"silhouette": ratio(np.nan_to_num(silhouette) @ weights, np.isfinite(silhouette) @ weights)}
        )

    return compute


def score(rows: pd.DataFrame, labels: Labels, settings: Evaluation) -> dict[str, Any]:
    sizes = {"n": len(rows), "patients": rows["id"].nunique(), "clusters": rows["cluster"].nunique()}
    events = {"events": int(rows.drop_duplicates("id")["event"].sum())} if "event" in rows else {}
    return sizes | events | with_intervals(estimates(statistics(rows, labels), rows["id"], settings))


def phenotype_table(rows: pd.DataFrame, labels: Labels, settings: Evaluation) -> pd.DataFrame:
    """Tabulate each phenotype's size, and its predicted and observed risk."""
    groups, found = rows.groupby("cluster"), estimates(_observed_risks(rows, labels), rows["id"], settings)
    shown = groups["id"].nunique() >= FEWEST_SHOWN
    return pd.DataFrame(
        {
            "visits": groups.size(),
            "patients": groups["id"].nunique(),
            "predicted_risk": groups["risk"].mean(),
            **{
                name: np.where(shown, values.clip(0, 1), np.nan)
                for name, values in found["risk"].columns("observed_risk").items()
            },
        }
    ).reset_index(names="phenotype")


def risk_differences(rows: pd.DataFrame, labels: Labels, settings: Evaluation) -> Estimate:
    """Return the rise in observed risk from each phenotype to the next, and then from the first to the last."""
    observed = _observed_risks(rows, labels)

    def compute(weights: Floats) -> dict[str, Floats]:
        risks = observed(weights)["risk"]
        return {"rise": np.vstack([np.diff(risks, axis=0), risks[-1] - risks[0]])}

    return estimates(compute, rows["id"], settings)["rise"]


def _observed_risks(rows: pd.DataFrame, labels: Labels) -> Statistics:
    y, members = weighted_labels(rows, labels), rows["cluster"].to_numpy() == np.unique(rows["cluster"])[:, None]
    known = y.sum(1)
    at_risk = known - y[:, np.cumsum(labels.sizes) - labels.sizes].sum(1)
    return lambda weights: {"risk": ratio(members * at_risk @ weights, members * known @ weights)}


def survival_from_entry(rows: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Return each phenotype's median survival and curve, from each patient's first visit in it.

    A patient can enter several phenotypes, so there is no log-rank test.
    """
    entries = rows[rows["visit"] < rows["time"]].drop_duplicates(["id", "cluster"])
    outcome = Outcome((entries["time"] - entries["visit"]).to_numpy(), entries["event"].to_numpy(bool))
    groups = pd.Categorical(entries["cluster"]).rename_categories(lambda number: f"phenotype {number}")
    table, curves = without_small_groups(*survival_by_group(outcome, groups)[:2])
    return table["median_survival"].set_axis(np.unique(entries["cluster"])), curves.assign(log_rank_p=np.nan)


def transitions(rows: pd.DataFrame) -> pd.DataFrame:
    """Count the moves from one visit's phenotype to the next visit's, with their shares of each starting one."""
    numbers = np.unique(rows["cluster"])
    pairs = pd.DataFrame({"from": rows["cluster"], "to": rows.groupby("id")["cluster"].shift(-1)}).dropna().astype(int)
    counts = pairs.value_counts().reindex(
        pd.MultiIndex.from_product([numbers, numbers], names=list(pairs)), fill_value=0
    )
    return pd.DataFrame({"visits": counts, "share": counts / counts.groupby("from").transform("sum")}).reset_index()
