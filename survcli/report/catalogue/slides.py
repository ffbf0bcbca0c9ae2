"""These are the entries for the models of slides."""

from survcli.report.catalogue.entry import SMALL, Entry, Heading

TABLES = {
    "stage_groups": Entry(
        "Risk groups by stage",
        "Observed survival of the test patients, with the log-rank test. " + SMALL,
        Heading.RISK_GROUPS,
        variants={"test": ("Risk groups by stage", "Observed outcomes of the test patients. " + SMALL)},
    ),
    "multivariable": Entry(
        "The image score beside the clinical columns",
        "One Cox regression on the test patients who have those columns, within strata, with 95% intervals.",
        Heading.COMPARISON,
    ),
    "subgroups": Entry(
        "The image score in subgroups",
        "Its hazard ratio per sd, from that regression in each subgroup with five events or more. The intervals are "
        "95%, and not adjusted for their number.",
        Heading.SUBGROUPS,
    ),
    "modalities": Entry(
        "What each modality adds",
        "Concordance within strata, on the test patients who have every modality. Without one, the joint model was "
        "fitted again to the others. The gain has a paired 95% interval.",
        Heading.COMPARISON,
        leads=True,
    ),
    "combinations": Entry(
        "Combinations of modalities",
        "Concordance within strata on the test patients who have every modality. Each row is a model of its own. "
        "The gain is over the first row, with a paired 95% interval.",
        Heading.COMPARISON,
    ),
    "added_value_by_stratum": Entry(
        "Added value in each stratum", "The leave-pair-out concordance, and the gain.", Heading.COMPARISON
    ),
    "added_value": Entry(
        "Does the image add to the clinical columns?",
        "Concordance within strata on the test patients who have the clinical columns, with 95% intervals. "
        "Clinical and both are Cox regressions. C "
        "leaves out one patient at a time, as the paper does, and is too low in small samples; the gain is in the C "
        "that leaves out each pair, counted from no lower than 0.5. Its interval allows for the fitting of the "
        "score's coefficient.",
        Heading.COMPARISON,
        leads=True,
    ),
}

FIGURES = {
    "stage_groups": Entry(
        "Survival by risk group and stage",
        "Kaplan-Meier curves of the test patients. " + SMALL,
        Heading.RISK_GROUPS,
        variants={
            "incidence": (
                "Cumulative incidence by risk group and stage",
                "Aalen-Johansen curves of the test patients. " + SMALL,
            )
        },
    ),
    "subgroups": Entry(
        "The image score in subgroups", "Adjusted for the clinical columns, with 95% intervals.", Heading.SUBGROUPS
    ),
    "training": Entry(
        "Training",
        "The cost on held-out cases, averaged over any folds; the dot marks the epoch that was kept.",
        Heading.MODEL,
    ),
}
