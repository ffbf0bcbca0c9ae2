"""These are the entries for a regression and its assumptions."""

from survcli.report.catalogue.entry import Entry, Heading

TABLES = {
    "coefficients": Entry(
        "Regression",
        "Log hazard ratios and hazard ratios per unit of each covariate, with 95% intervals.",
        Heading.MODEL,
        variants={
            "hazard": (
                "Regression: the event of interest",
                "Log hazard ratios and hazard ratios per unit of each covariate, with 95% intervals. A cause-specific "
                "hazard is among patients free of every event; a subdistribution hazard describes the incidence.",
            )
        },
    ),
    "coefficients_competing": Entry(
        "Regression: competing causes",
        "The same for each competing cause. The table above is that of the event of interest.",
        Heading.MODEL,
    ),
    "constant_hazard": Entry(
        "Is the hazard constant?", "The shape of a Weibull fit to the training rows is 1 if it is.", Heading.ASSUMPTIONS
    ),
    "proportional_hazards": Entry(
        "Are the hazards proportional?",
        "Score tests for an effect that changes with time, on the training rows.",
        Heading.ASSUMPTIONS,
    ),
}

FIGURES: dict[str, Entry] = {}
