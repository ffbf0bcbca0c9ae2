"""These are the sentences about clusters of visits."""

from itertools import pairwise

import numpy as np
import pandas as pd

from survcli.data.encoder import lacking
from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import OPTIMISTIC, about_intervals, interval, scored_patients
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing, against_a_half
from survcli.findings import Claim, Finding, caveat, headline
from survcli.stats.bootstrap import Estimate

RARE = 0.01  # of the visits
SMALLEST_IN_RISK = 0.01
POOLED_FOLDS = "Each fold has phenotypes of its own; the tables pool those with the same number."
FOLDS_LACK_A_CLASS = "Some folds' training rows lack a class, so the cost of clustering is not computed."


def performance(subject: str, role: str, rows: pd.DataFrame, metrics: dict, used: int, standing: Standing) -> Finding:
    """Say whether the model predicts, and how many phenotypes it has. Only test patients can show the first."""
    start = f"On {counted(len(rows), 'visit')} of {scored_patients(role, rows)}, {subject}"
    if used == 1:
        return headline(f"{start} does not predict: it finds no phenotypes, and puts every visit in one cluster.")
    found = f"finds {counted(used, 'phenotype')}"
    if not np.isfinite(metrics["auroc"]):
        return headline(f"{start} cannot be scored, because their outcomes do not differ. In training it {found}.")
    found += f", whose risks have an AUROC of {interval(metrics['auroc'], *metrics['auroc_ci'], against=0.5)}"
    if role != "test":
        return headline(f"{start} {found}{OPTIMISTIC}")
    verdict, claim = against_a_half(standing, metrics["auroc_ci"][0])
    return headline(f"{start} {verdict}: it {found}.", claim)


def collapsed_clusters(asked: int, used: int) -> str:
    if used == asked:
        return ""
    if used > 1:
        return f"The {asked} clusters that were asked for collapsed to {used} in training."
    return (
        f"The {asked} clusters that were asked for collapsed to 1, because chance and the stage of follow-up could "
        "explain the differences between their outcomes in a cohort of this size."
    )


def folds_in_one_group(single: int, folds: int, used: int) -> str:
    """Say how many folds' models disagree with the saved one, which has `used` clusters, on there being phenotypes."""
    if used > 1 and single:
        return f"The models of {single} of the {folds} folds found no phenotypes."
    if used == 1 and single < folds:
        return f"The models of {folds - single} of the {folds} folds did find some, and the scores include theirs."
    return ""


def differences(table: pd.DataFrame, found: Estimate, predicts: bool) -> list[Finding]:
    """Compare the observed risks of the `table`'s phenotypes: each with the next, and then the last with the first."""
    numbers, (*steps, span) = table["phenotype"].tolist(), zip(found.value, found.lower, found.upper, strict=True)
    findings = []
    if predicts and Standing.of(*span, SMALLEST_IN_RISK) is Standing.BETTER:
        rise = interval(*span, against=0)
        text = f"The observed risk is higher in phenotype {numbers[-1]} than in {numbers[0]}, by {rise}."
        findings.append(caveat(text, Claim.PHENOTYPES_DIFFER))
    alike = [
        f"{higher} than in {lower}"
        for (lower, higher), step in zip(pairwise(numbers), steps, strict=True)
        if Standing.of(*step, SMALLEST_IN_RISK) is not Standing.BETTER
    ]
    if predicts and alike:
        findings.append(caveat(f"The risk is not clearly higher in phenotype {', or in '.join(alike)}."))
    return findings


def count_methods(counts: list[int]) -> str:
    return (
        f"Of K = {listing(counts, 30)}, the smallest within one standard error of the lowest validation cost was kept."
    )


def count_choice(clusters: int) -> str:
    return f"The validation set chose K = {clusters}."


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
