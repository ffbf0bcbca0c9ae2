"""These are the sentences of the reports that `survcli reproduce` writes."""

from collections.abc import Iterable

import pandas as pd

from survcli.arrays import Flags
from survcli.errors import listing

ACTPC_METHODS = "Every method has the same K, inputs and split, is stopped on Vl, and keeps its best restart there."
PNN_METHODS = "Covariates were scaled by their sd, and σ was chosen by the leave-one-out Brier score or squared error."


def actpc_result(data: str, table: pd.DataFrame) -> str:
    """Set AC-TPC, the table's first row, beside the best of the other methods that cluster."""
    metric, label = ("true ARI", "ARI against the true phenotype") if "true ARI" in table else ("auroc", "AUROC")
    best = table.loc[table[1:].dropna(subset="clusters_in_use")[metric].idxmax()]
    return (
        f"On {data}, AC-TPC has an {label} of {table[metric][0]:.3f}, and the best baseline, {best['model']}, "
        f"{best[metric]:.3f}."
    )


def ciampi_result(conclusions: dict[str, str]) -> str:
    return (
        "The paper's cohort is not public, so this repeats its protocol on other patients, not its numbers. "
        + " ".join(f"For {cohort}: {conclusion}" for cohort, conclusion in conclusions.items())
    )


def deepsurv_result(data_sets: Iterable[str], means: pd.Series) -> str:
    return (
        f"Over {listing(data_sets)}, the mean test concordance is "
        f"{listing(f'{mean:.3f} for {model}' for model, mean in means.items())}; differences on one set are mostly "
        "within its interval."
    )


def deepsurv_methods(forest: dict[str, int], trials: int, folds: int) -> str:
    return (
        "All models were fitted on each set's published training and validation patients, and scored once on its "
        f"test patients. The forest is scikit-survival's, with {forest['n_estimators']} trees and at least "
        f"{forest['min_samples_leaf']} patients in a leaf. DeepSurv is the best of {trials} random settings by "
        f"{folds}-fold cross-validation, averaged over its folds. Intervals come from resampling test patients."
    )


def repeated_test_rows(data: str, event: Flags, is_new: Flags) -> str:
    return (
        f"{data}: {(~is_new).sum()} of its {len(event)} test rows repeat training rows. The rest are no random "
        f"sample: {event[is_new].mean():.0%} of them are events, against {event.mean():.0%} of all."
    )


def pnn_result(better: list[str]) -> str:
    return f"Cross-validated, a kernel network scores above the linear model on {listing(better) or 'no set'}."


def wulczyn_result(loss: str) -> str:
    return f"Of the three losses, {loss} does best on Vl."


def mclernon_result(figures: int, largest: float) -> str:
    return (
        "McLernon et al.'s Cox model was developed on the Rotterdam cohort and validated on GBSG's. "
        f"Its {figures} figures differ from R's by at most {largest:.1g}."
    )
