"""These are the entries for treatment recommendations."""

from survcli.report.catalogue.entry import SCORED, Entry, Heading

TABLES = {
    "recommendation": Entry(
        "Patients who did and did not get their recommended arm",
        "The DeepSurv paper's comparison. It also favours recommending the better arm to everyone, so it does not "
        "show that personalising helps. " + SCORED,
        Heading.TREATMENT,
        leads=True,
    ),
    "policy": Entry(
        "Treatment policies",
        "Restricted mean survival (RMST) from the n patients whose treatment agreed with each policy, weighted by "
        "propensity, and the recommendations' gain over it, with 95% intervals.",
        Heading.TREATMENT,
        leads=True,
    ),
}

FIGURES = {
    "recommendation": Entry(
        "Survival with and without the recommended arm", "Kaplan-Meier curves. " + SCORED, Heading.TREATMENT
    ),
}
