"""These are the entries for the models of classes and numbers, and of kernels."""

from survcli.report.catalogue.entry import SCORED, Entry, Heading

TABLES = {
    "target_performance": Entry(
        "Performance",
        "With 95% bootstrap intervals. For several classes, AUC averages each against the rest.",
        Heading.PERFORMANCE,
    ),
    "confusion": Entry(
        "Confusion matrix", "Each decision is that of least expected loss. " + SCORED, Heading.PERFORMANCE
    ),
    "smoothing": Entry(
        "Smoothing",
        "Leave-one-patient-out scores at each σ, without the test set; the first chooses.",
        Heading.SELECTION,
    ),
    "widths": Entry("Width of each covariate", "A narrower one counts for more.", Heading.MODEL),
    "rivals": Entry(
        "Beside the linear model",
        "Both fitted to the training and validation sets, with 95% intervals. "
        "The difference is the first row less the other, in the loss of the decisions if there is one, or else in the "
        "first metric.",
        Heading.COMPARISON,
        leads=True,
    ),
}

FIGURES = {
    "smoothing": Entry(
        "Smoothing", "The leave-one-patient-out error against σ, without the test set.", Heading.SELECTION
    ),
    "class_calibration": Entry(
        "Calibration",
        "The share of each class, with its exact 95% interval, in groups of its probability. " + SCORED,
        Heading.CALIBRATION,
    ),
    "number_calibration": Entry(
        "Calibration", "The mean target ± 2 SE, in groups of the predicted value. " + SCORED, Heading.CALIBRATION
    ),
}
