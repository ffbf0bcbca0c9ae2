"""These are the entries for treatment recommendations."""

from survcli.report.catalogue.entry import SCORED, Entry, Heading

TABLES = {
    "recommendation": Entry(
        "Patients who did and did not get their recommended arm",
        "The DeepSurv paper's comparison, weighted by propensity, with a robust log-rank test. It also favours "
        "recommending the better arm to everyone, so it does not show that personalising helps. " + SCORED,
        Heading.TREATMENT,
        leads=True,
    ),
    "policy": Entry(
        "Treatment policies",
        "Restricted mean survival (RMST) from the n patients whose treatment agreed with each policy, adjusted for the "
        "covariates, and the recommendations' gain over it, with 95% intervals. Without overlap is the share of "
        "patients whose like hardly ever got the policy's arm; above a quarter, no value is given.",
        Heading.TREATMENT,
        leads=True,
    ),
    "balance": Entry(
        "Balance between the arms",
        "The largest standardised difference between two arms in each covariate's levels, or in its value or its "
        "square, before and after weighting by propensity. Chance alone gives more than 0.1 in a small cohort. "
        + SCORED,
        Heading.TREATMENT,
    ),
}

FIGURES = {
    "recommendation": Entry(
        "Survival with and without the recommended arm",
        "Kaplan-Meier curves, weighted by propensity. " + SCORED,
        Heading.TREATMENT,
    ),
}
