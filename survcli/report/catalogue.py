"""The title, caption and heading of every table and figure, gathered from the modules that make them.

Name a table's column `covariate` or `term` if it holds the names of covariates, so that the user's labels replace them.
"""

from collections.abc import Collection
from functools import cache

from survcli.analyses import every_analysis
from survcli.analyses.base import HIDDEN_COUNTS, SMALL, Exhibit, Heading
from survcli.evaluation.metrics import COLUMN_HEADINGS

AGAINST_COX = {"auc": "AUC", "brier": "Brier", "c_index": "C"}
BESIDE_BURK = {"unseen": "{}, unseen", "best": "best {}", "our_cox": "our Cox's {}", "their_cox": "their Cox's {}"}
HEADINGS = {  # of columns; any other is headed by its own name
    **COLUMN_HEADINGS,
    "person_time": "person-time",
    "hidden": "H",
    "train": "training",
    "val": "validation",
    "cost_train": "training cost",
    "cost_val": "validation cost",
    "cost_test": "test cost",
    "cost_cv": "cross-validated cost",
    "c_index_pairs": "leave-pair-out C",
    "c_alone": "C alone",
    "c_without": "C without it",
    "c_with": "C with it",
    "isbs": "ISBS",
    "d_calibrated": "D-calibrated",
    **{
        f"{name}_{suffix}": wording.format(label)
        for name, label in {"c_index": "C", "isbs": "ISBS"}.items()
        for suffix, wording in BESIDE_BURK.items()
    },
    "published": "published (second-hand)",
    "rmst": "RMST",
    "clusters": "K",
    "mse": "MSE",
    "cox_observed_expected": "Cox's observed / expected",
    **{f"cox_{name}": f"Cox's {label}" for name, label in AGAINST_COX.items()},
    **{f"{name}_difference": f"difference in {label}" for name, label in AGAINST_COX.items()},
    "bias_se": "SE",
    "se": "SE",
    "spline_cox": "spline Cox",
    "difference_in_risk": "difference in risk score",
    "hr": "hazard ratio",
    "p_adjusted": "adjusted p",
    "p_nonlinear": "nonlinearity p",
    "p_interaction": "interaction p",
    "chi_square": "chi-square",
    "log_rank_chi_square": "log-rank chi-square",
}
PAPER_HEADINGS = {
    "hidden_on_test": "H chosen on Ts",
    "cost_train": "Tr cost",
    "cost_val": "Vl cost",
    "cost_test": "Ts cost",
    "cost_le": "Le cost",
    "ems_le": "Le EMS",
    "ems_test": "Ts EMS",
    "c_index_le": "Le C",
    "c_index_test": "Ts C",
    "iteration_test": "iteration on Ts",
    "restart_test": "restart on Ts",
}

# Only these tables say Tr, Vl, Ts and Le, as Ciampi and Lechevallier do. The others use words.
PAPER_TERMS = (
    "selection",
    "bias",
    "bias_overall",
    "comparison",
    "refit",
    "ciampi_selection",
    "ciampi_bias",
    "ciampi_comparison",
)
BY_HORIZON = Exhibit(
    "Performance at each horizon",
    "With 95% intervals. Higher is better for AUC and scaled Brier, and lower for Brier; observed / expected "
    "and the calibration slope should be 1. "
    "ICI, E50 and E90 are the mean, median and 90th percentile of the error in a patient's risk.",
)
# These come from no analysis, so `survcli runs` and `prepare` need not import any.
FIRST_TABLES = {
    "cohort": Exhibit(
        "Cohort", f"Follow-up is the reverse Kaplan-Meier median. {HIDDEN_COUNTS} {SMALL}", Heading.PATIENTS
    ),
    "left_out": Exhibit("Columns left out", "These are not covariates.", Heading.PATIENTS, is_detail=True),
    "listing": Exhibit(
        "Runs", "Oldest first, with each one's main metric on the validation and test sets.", Heading.COMPARISON
    ),
    "sweep": Exhibit(
        "Sweep",
        "Runs have a rank if they share one validation set, which flatters a network that was stopped or chosen on it. "
        "The test set is shown to report a choice, not to make it.",
        Heading.COMPARISON,
    ),
}


def table_exhibits(names: Collection[str]) -> dict[str, Exhibit]:
    return _entries(names, FIRST_TABLES if FIRST_TABLES.keys() >= set(names) else catalogue()[0])


def figure_exhibits(names: Collection[str]) -> dict[str, Exhibit]:
    return _entries(names, catalogue()[1])


@cache
def catalogue() -> tuple[dict[str, Exhibit], dict[str, Exhibit]]:
    """Return the entries of all the tables and of all the figures, in the order of the report under each heading."""
    from survcli.papers import report as papers
    from survcli.selection import report as selection
    from survcli.validation import benchmark, comparison, recalibration

    tables, figures = dict(FIRST_TABLES), dict[str, Exhibit]()
    for analysis in every_analysis():
        tables |= analysis.tables
        figures |= analysis.figures
    tables |= recalibration.TABLES | comparison.TABLES | selection.TABLES | papers.TABLES | benchmark.TABLES
    return tables, figures | comparison.FIGURES | selection.FIGURES | papers.FIGURES | benchmark.FIGURES


def _entries(names: Collection[str], known: dict[str, Exhibit]) -> dict[str, Exhibit]:
    """Return the entries in the catalogue's order. A plug-in's own names come last, and are their own titles."""
    listed = {name: entry for name, entry in known.items() if name in names}
    return listed | {name: Exhibit(name, "") for name in names if name not in known}
