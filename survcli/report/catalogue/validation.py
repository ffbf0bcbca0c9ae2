"""These are the entries for a survival model's performance, and the comparison of runs."""

from survcli.report.catalogue.entry import SCORED, Entry, Heading

TABLES = {
    "performance": Entry(
        "Performance",
        "With 95% bootstrap intervals. Lower is better for cost, EMS and Brier, and higher for C and AUC; "
        "observed / expected should be 1. Cost is a sum over patients.",
        Heading.PERFORMANCE,
    ),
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
        variants={
            "aalen_johansen": (
                "Calibration",
                "Observed (Aalen-Johansen, 95% interval) against predicted cumulative incidence. " + SCORED,
            ),
            "expected_events": (
                "Calibration",
                "Observed over expected events, with 95% intervals, in groups of predicted risk. " + SCORED,
            ),
        },
    ),
    "runs": Entry("Score of each run", "On the same test patients, with 95% intervals.", Heading.COMPARISON),
}
