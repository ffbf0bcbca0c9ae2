"""These are the entries on whether the cohort was large enough for the model."""

from survcli.report.catalogue.entry import Entry, Heading

TABLES = {
    "optimism_corrected": Entry(
        "Scores corrected for optimism",
        "The apparent score is on the patients that the regression was fitted to. The optimism is how much a "
        "regression fitted to a bootstrap resample scores better there than on the original patients.",
        Heading.STABILITY,
        leads=True,
    ),
    "sample_size": Entry(
        "Sample size",
        "The patients needed to develop a regression with this many terms, by the criteria of Riley et al. (2020). "
        "A more flexible model needs more.",
        Heading.STABILITY,
    ),
}

FIGURES = {
    "instability": Entry(
        "Instability of the predictions",
        "The range that holds 95% of a patient's risks when the regression is fitted again to bootstrap resamples, "
        "averaged within groups of predicted risk.",
        Heading.STABILITY,
    ),
}
