"""These are the sentences about clusters of visits."""

import numpy as np
import pandas as pd

from survcli.data.encoder import lacking
from survcli.errors import counted
from survcli.evaluation.narrative.common import OPTIMISTIC, about_intervals, interval, scored_patients
from survcli.evaluation.settings import Evaluation

RARE = 0.01  # of the visits
POOLED_FOLDS = "Each fold has phenotypes of its own; the tables pool those with the same number."
FOLDS_LACK_A_CLASS = "Some folds' training rows lack a class, so the cost of clustering is not computed."


def performance(subject: str, role: str, rows: pd.DataFrame, metrics: dict) -> str:
    text = (
        f"On {counted(len(rows), 'visit')} of {scored_patients(role, rows)}, {subject} finds "
        f"{counted(metrics['clusters'], 'phenotype')}"
    )
    if np.isfinite(metrics["auroc"]):
        text += f", whose risks have an AUROC of {interval(metrics['auroc'], *metrics['auroc_ci'])}"
    return text + ("." if role == "test" else OPTIMISTIC)


def collapsed_clusters(asked: int, used: int) -> str:
    return f"The {asked} clusters that were asked for collapsed to {used} in training." if used < asked else ""


def rare_clusters(visits: pd.Series, used: int) -> str:
    """Say how many of the clusters `used` in training are rare, given the number of scored visits in each."""
    rare = used - (visits >= RARE * visits.sum()).sum()
    if rare <= 0:
        return ""
    return f"{rare} of the {used} found in training {'holds' if rare == 1 else 'hold'} under 1% of these visits."


def unscored_labels(unseen: pd.Series) -> str:
    return f"{lacking(unseen)}; they are not scored."


def scoring_methods(rows: int, settings: Evaluation) -> str:
    return (
        "Each visit was scored by its phenotype's probabilities; purity, NMI and ARI compare phenotypes with "
        f"outcomes, and the silhouette is in the space that was clustered. {about_intervals(rows, settings)}"
    )
