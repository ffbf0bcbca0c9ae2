"""These are the entries for a survival model's performance, and the comparison of runs."""

from survcli.report.catalogue.entry import SCORED, Entry, Heading

NET_BENEFIT = (
    "Net benefit is true positives less false positives weighted by the threshold's odds, per patient. The model is "
    "useful at thresholds where it beats both treating all and treating none, which has a net benefit of 0. "
)

TABLES = {
    "performance": Entry(
        "Performance",
        "With 95% intervals. Lower is better for cost, EMS and Brier, and higher for C; "
        "the calibration slope and observed / expected should be 1. Cost is a sum over patients.",
        Heading.PERFORMANCE,
        additions={"val": "Validation scores can be optimistic for a network that was stopped on those patients."},
    ),
    "recalibration": Entry(
        "Before and after recalibration",
        "On the new cohort, with 95% intervals. Before is an external validation. After is apparent, since the model "
        "has learned from these patients.",
        Heading.CALIBRATION,
        leads=True,
    ),
    "folds": Entry(
        "Performance in each fold",
        "Each fold is scored by the model that left it out, with 95% intervals if it has enough events.",
        Heading.PERFORMANCE,
        additions={
            "time": "The AUC, the Brier score and observed / expected are at the time shown: the last horizon at which "
            "every fold has enough patients at risk."
        },
    ),
    "fold_summary": Entry(
        "Performance over the folds",
        "The folds count equally. They share their training patients, so the sd is no standard error.",
        Heading.PERFORMANCE,
    ),
    "sites": Entry(
        "Does site predict the outcome?",
        "Concordance on the test patients, with 95% intervals. Within sites, only patients of the same site are "
        "compared, so recognising a site cannot help the model.",
        Heading.COMPARISON,
    ),
    "comparator": Entry(
        "Beside the existing score",
        "The difference is the model's less the score's, paired by patient; above zero favours the model. Intervals "
        "are 95%. " + SCORED,
        Heading.COMPARISON,
        leads=True,
    ),
    "performance_by_subgroup": Entry(
        "Performance by subgroup",
        "With 95% intervals, which are not adjusted for their number. C is lower where patients are more alike, even "
        "if the model is as good for them. " + SCORED,
        Heading.SUBGROUPS,
    ),
    "net_benefit": Entry("Net benefit", NET_BENEFIT + "Intervals are 95%. " + SCORED, Heading.USEFULNESS),
    "runs": Entry(
        "Comparison of runs",
        "On the same test patients. The difference from the run that is best in the first metric is paired by "
        "patient; intervals are 95%.",
        Heading.COMPARISON,
    ),
    "listing": Entry(
        "Runs", "Oldest first, with each one's main metric on the validation and test sets.", Heading.COMPARISON
    ),
    "sweep": Entry(
        "Sweep",
        "Runs have a rank if they share one validation set, which flatters a network that was stopped or chosen on it. "
        "The test set is shown to report a choice, not to make it.",
        Heading.COMPARISON,
    ),
}

FIGURES = {
    "calibration": Entry(
        "Calibration",
        "Observed (Kaplan-Meier, 95% interval) against predicted probability of the event. " + SCORED,
        Heading.CALIBRATION,
        additions={
            "smooth": "The line is a smooth curve, with its 95% band.",
            "patients": "The histogram shows the predicted risks.",
        },
        variants={
            "aalen_johansen": (
                "Calibration",
                "Observed (Aalen-Johansen, 95% interval) against predicted cumulative incidence. " + SCORED,
            ),
            "censoring_weighted": (
                "Calibration",
                "Observed (with censoring weights, 95% interval) against predicted probability of the event. " + SCORED,
            ),
            "expected_events": (
                "Calibration",
                "Observed over expected events, with 95% intervals, in groups of predicted risk. " + SCORED,
            ),
        },
    ),
    "net_benefit": Entry("Decision curve", NET_BENEFIT + "The band is 95%. " + SCORED, Heading.USEFULNESS),
    "performance_by_subgroup": Entry("Performance by subgroup", "With 95% intervals. " + SCORED, Heading.SUBGROUPS),
    "runs": Entry("Score of each run", "On the same test patients, with 95% intervals.", Heading.COMPARISON),
}
