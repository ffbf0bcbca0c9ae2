"""These are the entries for a regression and its assumptions."""

from survcli.report.catalogue.entry import Entry, Heading

COX_TABLE = (
    "Hazard ratios with 95% intervals, for each covariate alone and adjusted for the others; p is for the adjusted "
    "ratio. A number is compared between its quartiles, if they differ. "
    "Counts of fewer than five patients are blank, with any that would give them away."
)

TABLES = {
    "hazard_ratios": Entry(
        "Hazard ratios",
        COX_TABLE,
        Heading.MODEL,
        variants={"hazard": ("Hazard ratios for the event of interest", COX_TABLE)},
        additions={
            "p_nonlinear": "For a spline or a polynomial, p tests the whole curve, which one ratio cannot describe.",
            "p_interaction": "A covariate with an interaction has rows for each level or quartile of the other, as the "
            "note says; its univariable ratio is for everyone.",
        },
    ),
    "joint_tests": Entry(
        "Joint tests",
        "Wald tests that several coefficients are all zero. A covariate's test of any effect includes its nonlinear "
        "terms and its interactions.",
        Heading.MODEL,
    ),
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
    "equation": Entry(
        "The equation",
        "This gives the model's predictions. LP is the linear predictor, and S0 is exp(−cumulative hazard) where LP "
        "is 0, which without competing risks is survival. A condition in square brackets is 1 if it holds, and "
        "otherwise 0.",
        Heading.MODEL,
    ),
    "spline_cox": Entry(
        "Is the network worth it?",
        "This model and a spline Cox model, fitted to the same patients and scored on the same test patients. Higher "
        "is better for C, and lower for Brier. The 95% intervals are paired, and take both fits as given.",
        Heading.COMPARISON,
    ),
    "constant_hazard": Entry(
        "Is the hazard constant?", "The shape of a Weibull fit to the training rows is 1 if it is.", Heading.ASSUMPTIONS
    ),
    "proportional_hazards": Entry(
        "Are the hazards proportional?",
        "Score tests for an effect that changes with time. The test patients play no part.",
        Heading.ASSUMPTIONS,
        additions={"p_adjusted": "The adjusted p allows for all the tests, and leaves out the levels with few events."},
    ),
}

FIGURES = {
    "forest": Entry(
        "Forest plot",
        "Adjusted hazard ratios with 95% intervals. An arrow marks an interval that runs beyond the axis.",
        Heading.MODEL,
        additions={"p_nonlinear": "For a spline or a polynomial, p tests the whole curve."},
    ),
    "schoenfeld": Entry(
        "Hazard ratios over time",
        "Smoothed scaled Schoenfeld residuals with 95% bands, for up to twelve terms with the smallest p. Under "
        "proportional hazards a curve follows its dashed line, the fitted coefficient. A spline's curve is a multiple "
        "of its fitted effect, so its dashed line is at 1.",
        Heading.ASSUMPTIONS,
    ),
}
