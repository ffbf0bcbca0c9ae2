"""These are the entries for the patients, and their outcomes by group."""

from survcli.report.catalogue.entry import FROM_ENTRY, SCORED, SMALL, TIME_UNIT, Entry, Heading

WHOLE = "This is the whole cohort, and no model plays a part."
WEIGHTED = "The estimates are weighted by data.weight; the counts are not."
CENSORING_WEIGHTED = "Some kinds of patient were censored sooner than others, so the curves have censoring weights."
COUNTS = f"Times are in {TIME_UNIT}. A count below five is hidden, and those that would give it away are ranges."
MARKS = "A tick marks a short stretch of time with censoring. "


def _curves(groups: str, patients: str, heading: Heading) -> Entry:
    """Return the entry of a figure of curves by group, with a variant for each kind of outcome."""
    shown = "with numbers at risk, and 95% bands for up to four groups. " + MARKS
    return Entry(
        f"Survival by {groups}",
        f"Kaplan-Meier curves, {shown}{patients}",
        heading,
        additions={"weighted": WEIGHTED, "censoring_weighted": CENSORING_WEIGHTED},
        variants={
            "incidence": (
                f"Cumulative incidence by {groups}",
                f"Aalen-Johansen curves of the event of interest, {shown}{patients}",
            ),
            "mean_count": (
                f"Recurrent events by {groups}",
                f"The mean cumulative count of events, {shown}{FROM_ENTRY}{patients}",
            ),
            "from_entry": (
                f"Survival by {groups}",
                "Kaplan-Meier curves, conditional on being free of events at the group's first entry, "
                f"{shown}{FROM_ENTRY}{patients}",
            ),
        },
    )


TABLES = {
    "cohort": Entry("Cohort", f"Follow-up is the reverse Kaplan-Meier median. {COUNTS} {SMALL}", Heading.PATIENTS),
    "cohort_by": Entry(
        "Patients by group",
        f"The whole cohort. Follow-up is the reverse Kaplan-Meier median. {COUNTS}",
        Heading.PATIENTS,
        variants={
            "p": (
                "Patients by group",
                f"The whole cohort. Follow-up is the reverse Kaplan-Meier median. {COUNTS} The "
                "p-values compare the groups whose value is known, by the Kruskal-Wallis, chi-square or Fisher's exact "
                "test. One is blank if the counts are too small, and none is adjusted for their number.",
            )
        },
    ),
    "survival_by": Entry(
        "Survival by group",
        "Kaplan-Meier medians, with the test between the groups. " + WHOLE,
        Heading.PATIENTS,
        additions={"sum_of_weights": WEIGHTED},
        variants={
            "mean_count": ("Events by group", "The mean number of events, with its 95% interval. " + WHOLE),
            "competing_events": (
                "Cumulative incidence by group",
                "Of the event of interest (Aalen-Johansen, 95% interval). " + WHOLE,
            ),
            "person_time": (
                "Survival by group",
                "Kaplan-Meier medians, allowing for entry. " + FROM_ENTRY + WHOLE,
            ),
        },
    ),
    "left_out": Entry("Columns left out", "These are not covariates.", Heading.PATIENTS),
    "risk_groups": Entry(
        "Risk groups",
        f"Observed survival in groups of predicted risk, with the log-rank test. {SMALL} {SCORED}",
        Heading.RISK_GROUPS,
        additions={"sum_of_weights": WEIGHTED},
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
    "survival_by": _curves("group", WHOLE, Heading.PATIENTS),
    "risk_groups": _curves("risk group", SCORED, Heading.RISK_GROUPS),
}
