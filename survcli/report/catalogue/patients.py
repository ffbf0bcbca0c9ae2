"""These are the entries for the patients, and their outcomes by group."""

from survcli.report.catalogue.entry import FROM_ENTRY, SCORED, TIME_UNIT, Entry, Heading

TABLES = {
    "cohort": Entry(
        "Cohort", f"Follow-up is the reverse Kaplan-Meier median; times are in {TIME_UNIT}.", Heading.PATIENTS
    ),
    "left_out": Entry("Columns left out", "These are not covariates.", Heading.PATIENTS),
    "risk_groups": Entry(
        "Risk groups",
        "Observed survival in groups of predicted risk, with the log-rank test. " + SCORED,
        Heading.RISK_GROUPS,
        variants={
            "mean_count": (
                "Risk groups",
                "The mean number of events, with its 95% interval, in groups of predicted risk. " + FROM_ENTRY + SCORED,
            ),
            "competing_events": (
                "Risk groups",
                "The cumulative incidence of the event (Aalen-Johansen, 95% interval) in groups of predicted risk. "
                + SCORED,
            ),
            "person_time": ("Risk groups", "Observed survival in groups of predicted risk. " + FROM_ENTRY + SCORED),
        },
    ),
}

FIGURES = {
    "risk_groups": Entry(
        "Survival by risk group",
        "Kaplan-Meier curves with 95% bands and numbers at risk. " + SCORED,
        Heading.RISK_GROUPS,
        variants={
            "incidence": (
                "Cumulative incidence by risk group",
                "Aalen-Johansen curves of the event of interest, with 95% bands and numbers at risk. " + SCORED,
            ),
            "mean_count": (
                "Recurrent events by risk group",
                "The mean cumulative count of events, with 95% bands and numbers at risk. " + FROM_ENTRY + SCORED,
            ),
            "from_entry": (
                "Survival by risk group",
                "Kaplan-Meier curves, conditional on being free of events at the group's first entry, with 95% bands "
                "and numbers at risk. " + FROM_ENTRY + SCORED,
            ),
        },
    ),
}
