"""What the report says of a regression beyond its coefficients: hazard ratios, joint tests, and its equation."""

import pandas as pd

from survcli.analyses.base import Analysis, Developed, Exhibit, Heading
from survcli.analyses.regression import equation, hazard_ratios, schoenfeld
from survcli.analyses.regression.contrasts import Contrasts, joint_tests
from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.linear import LinearModel
from survcli.outcomes import ANY_OUTCOME

COX_TABLE = (
    "Hazard ratios with 95% intervals, for each covariate alone and adjusted for the others; p is for the adjusted "
    "ratio. A number is compared between its quartiles, if they differ. "
    "Counts of fewer than five patients are blank, with any that would give them away."
)
MAX_TERMS = 100
TOO_WIDE = f"The regression has more than {MAX_TERMS} terms, so only its coefficients are tabulated."


def describe_regression(model: LinearModel, learning: Cohort, times: Floats, tests: pd.DataFrame | None) -> Section:
    """Describe a regression whose coefficients are hazard ratios. `tests` are those of proportional hazards, if any."""
    if model.estimates is None or not model.loss.of_interest.yields_hazard_ratios:
        return Section()
    if len(model.design.columns) > MAX_TERMS:
        return Section([note(TOO_WIDE)])
    contrasts = Contrasts(model.estimates.design, model.estimates.of_interest)
    joint = joint_tests(contrasts)
    section = hazard_ratios.hazard_ratios(model.estimates, model.inputs, contrasts, joint)
    section += Section(tables={"joint_tests": joint} if len(joint) else {})
    return section + schoenfeld.schoenfeld_curves(model, learning, tests) + equation.equation(model, learning, times)


def _run(given: Developed) -> Section:
    tests = given.earlier.tables.get("proportional_hazards")
    return describe_regression(given.predictor.model, given.learning, given.times, tests)


ANALYSIS = Analysis(
    label="the regression's hazard ratios and equation",
    run=_run,
    needs=Developed,
    supports=ANY_OUTCOME,
    key="regression_details",
    when=lambda given: given.predictor.model.as_regression() is not None,
    tables={
        "hazard_ratios": Exhibit(
            "Hazard ratios",
            COX_TABLE,
            Heading.MODEL,
            variants={"hazard": ("Hazard ratios for the event of interest", COX_TABLE)},
            additions={
                "p_nonlinear": "For a spline or a polynomial, p tests the whole curve, which one ratio cannot "
                "describe.",
                "p_interaction": "A covariate with an interaction has rows for each level or quartile of the other, "
                "as the note says; its univariable ratio is for everyone.",
            },
        ),
        "joint_tests": Exhibit(
            "Joint tests",
            "Wald tests that several coefficients are all zero. A covariate's test of any effect includes its "
            "nonlinear terms and its interactions.",
            Heading.MODEL,
            is_detail=True,
        ),
        "coefficients": Exhibit(
            "Regression",
            "Log hazard ratios and hazard ratios per unit of each covariate, with 95% intervals.",
            Heading.MODEL,
            variants={
                "hazard": (
                    "Regression: the event of interest",
                    "Log hazard ratios and hazard ratios per unit of each covariate, with 95% intervals. A "
                    "cause-specific hazard is among patients free of every event; a subdistribution hazard describes "
                    "the incidence.",
                )
            },
        ),
        "coefficients_competing": Exhibit(
            "Regression: competing causes",
            "The same for each competing cause. The table above is that of the event of interest.",
            Heading.MODEL,
        ),
        "equation": Exhibit(
            "The equation",
            "This gives the model's predictions. LP is the linear predictor, and S0 is exp(−cumulative hazard) where "
            "LP is 0, which without competing risks is survival. A condition in square brackets is 1 if it holds, and "
            "otherwise 0.",
            Heading.MODEL,
            is_detail=True,
        ),
    },
    figures={
        "forest": Exhibit(
            "Forest plot",
            "Adjusted hazard ratios with 95% intervals. An arrow marks an interval that runs beyond the axis.",
            Heading.MODEL,
            additions={"p_nonlinear": "For a spline or a polynomial, p tests the whole curve."},
            draw=hazard_ratios.draw_forest,
        ),
        "schoenfeld": Exhibit(
            "Hazard ratios over time",
            "Smoothed scaled Schoenfeld residuals with 95% bands, for up to twelve terms with the smallest p. Under "
            "proportional hazards a curve follows its dashed line, the fitted coefficient. A spline's curve is a "
            "multiple of its fitted effect, so its dashed line is at 1.",
            Heading.ASSUMPTIONS,
            draw=schoenfeld.draw,
        ),
    },
)
