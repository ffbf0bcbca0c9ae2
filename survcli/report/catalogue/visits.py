"""These are the entries for the models of visits: landmarks and phenotypes."""

from survcli.report.catalogue.entry import SCORED, SMALL, Entry, Heading

TABLES = {
    "visit_performance": Entry(
        "Performance",
        "Over visits, with 95% intervals over patients. Lower is better for cost, the summed cross-entropy, and higher "
        "for the rest. Purity, NMI and ARI compare phenotypes with outcomes.",
        Heading.PERFORMANCE,
        additions={"val": "The validation scores are optimistic, since those patients stopped and chose the model."},
    ),
    "landmark_performance": Entry(
        "Performance",
        "Means over the windows that each split can score, with 95% intervals over patients. Higher is better for AUC "
        "and C, and lower for Brier and for cost, which is a sum over visits.",
        Heading.PERFORMANCE,
    ),
    "landmark_errors": Entry(
        "Brier score after each landmark",
        "With 95% intervals. Lower is better. The difference is the network's less Cox's, paired by patient. " + SCORED,
        Heading.PERFORMANCE,
    ),
    "landmark_calibration": Entry(
        "Calibration after each landmark",
        "The observed risk within the window over the mean predicted risk, with 95% intervals. Above 1, the "
        "predictions are too low. " + SCORED,
        Heading.CALIBRATION,
    ),
    "landmarks": Entry(
        "AUC after each landmark",
        "For an event within the window, among the patients at risk at the landmark, with 95% intervals. Cox is a "
        "regression on the last visit; the difference is the network's AUC less Cox's, paired by patient. " + SCORED,
        Heading.PERFORMANCE,
        leads=True,
    ),
    "profiles": Entry(
        "Profiles",
        "The visits in each phenotype, with missing values carried forward. " + f"{SCORED} {SMALL}",
        Heading.PHENOTYPES,
    ),
    "transitions": Entry(
        "Transitions", "Counts of moves from one visit to the patient's next. " + SCORED, Heading.PHENOTYPES
    ),
    "stability": Entry(
        "Stability across seeds",
        "Each restart on the validation set, with the ARI of its clusters against the chosen one's.",
        Heading.PHENOTYPES,
    ),
    "phenotypes": Entry(
        "Phenotypes",
        "Numbered by predicted risk. Observed risk allows for censoring, and has its 95% interval; survival is from a "
        "patient's first visit in the phenotype. " + SCORED,
        Heading.PHENOTYPES,
        leads=True,
    ),
    "clustering_cost": Entry(
        "What clustering costs, and whether history helps",
        "With 95% intervals over patients. The difference is the first row's AUROC less this row's. " + SCORED,
        Heading.COMPARISON,
        leads=True,
    ),
    "clusters": Entry(
        "Choice of K",
        "On the validation set. SE is that of the cost's excess over the lowest; the smallest K within it is chosen. "
        "K is 1 only if those clusters' outcomes differ by no more than chance explains.",
        Heading.SELECTION,
        leads=True,
    ),
}

FIGURES = {
    "clusters": Entry(
        "Quality against K", "On the validation set; the dotted line is the chosen K.", Heading.SELECTION
    ),
    "phenotypes": Entry(
        "Survival by phenotype",
        "Kaplan-Meier curves from each patient's first visit in the phenotype. " + SCORED,
        Heading.PHENOTYPES,
    ),
    "landmarks": Entry(
        "Prediction after each landmark",
        "For an event within the window, with 95% intervals, at up to six landmarks. " + SCORED,
        Heading.PERFORMANCE,
    ),
    "transitions": Entry(
        "Transitions between phenotypes", "The share of each phenotype's visits. " + SCORED, Heading.PHENOTYPES
    ),
}
