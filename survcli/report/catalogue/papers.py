"""These are the entries for the papers' experiments."""

from survcli.report.catalogue.entry import Entry, Heading

TABLES = {
    "ciampi_selection": Entry(
        "Selection, beside the published table",
        "The published cohort of 1,550 cardiac patients is not public, so its costs cannot be matched, only "
        "their pattern. Blank published cells are missing from our copy of the paper.",
        Heading.PUBLISHED,
    ),
    "ciampi_bias": Entry(
        "Bias, beside the published table",
        "The definitions of the bias and its standard error are our reconstruction of the paper's.",
        Heading.PUBLISHED,
    ),
    "ciampi_comparison": Entry(
        "Comparison, beside the published table",
        "The paper's refits on Le, which are not the saved networks.",
        Heading.PUBLISHED,
    ),
    "ciampi_rivals": Entry(
        "The same protocol under other losses",
        "H* as trained on Tr and scored on Ts, with 95% intervals. Costs of different losses cannot be compared.",
        Heading.PUBLISHED,
    ),
    "wulczyn_losses": Entry(
        "The three losses",
        "Concordance within studies, with 95% intervals. The loss is chosen on Vl, not on Ts.",
        Heading.PUBLISHED,
    ),
    "wulczyn_concordance": Entry(
        "Concordance within studies, beside the published values",
        "The published values are from pixels, on another split, and second-hand: we have not read them in the paper.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "actpc_methods": Entry(
        "AC-TPC and its baselines",
        "On the test patients, with 95% intervals. True ARI is against the simulation's phenotypes, at each patient's "
        "last visit. The paper's cohorts are not public, and we lack its tables.",
        Heading.PUBLISHED,
    ),
    "mclernon": Entry(
        "Beside R",
        "The coefficients and likelihoods are on the Rotterdam cohort, and the rest on GBSG's at five years. R's "
        "coefficients, observed / expected, slope and net benefit equal those published with the paper.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "burk_means": Entry(
        "Among Burk et al.'s models",
        "Means over the cohorts, each the mean of three folds. The unseen cohorts played no part in shaping the "
        "ensemble. The published models were tuned, and have the paper's abbreviations: CPH is Cox's regression, and "
        "KM is Kaplan-Meier's curve. The best on each cohort is picked among them in hindsight.",
        Heading.PUBLISHED,
        leads=True,
    ),
    "burk_cohorts": Entry(
        "Each of Burk et al.'s cohorts",
        "Means of three folds. The best is that of the published models. Our Cox regression beside theirs checks the "
        "folds and the scoring.",
        Heading.PUBLISHED,
    ),
    "burk_folds": Entry("Each fold of Burk et al.'s cohorts", "The scores behind our means.", Heading.PUBLISHED),
    "pnn_table": Entry(
        "Kernel networks on scikit-learn's data sets",
        "Accuracy, and R² for diabetes. The first row is leave-one-out on all rows; the others are five-fold "
        "cross-validation, with every choice made inside the folds.",
        Heading.PUBLISHED,
    ),
    "deepsurv_concordance": Entry(
        "Test concordance, beside the published values",
        "With 95% intervals over patients. The published values are second-hand: we have not read them in the paper.",
        Heading.PUBLISHED,
    ),
    "deepsurv_recommender": Entry(
        "The recommender experiments",
        "Median survival of the test patients who did and did not get their recommended arm, with the paper's "
        "unadjusted log-rank test; and whether the recommendations beat every single arm in the next table.",
        Heading.PUBLISHED,
    ),
    "deepsurv_policy": Entry(
        "Recommendations beside treating everyone and no one",
        "Restricted mean survival (RMST), adjusted for the covariates, with 95% intervals. Arm 1 is the treatment.",
        Heading.PUBLISHED,
    ),
}

FIGURES = {
    "burk": Entry(
        "Among Burk et al.'s models",
        "Means over all the cohorts. A score far behind the rest is written at the edge. Four published models give no "
        "curves, and so have no Brier score.",
        Heading.PUBLISHED,
    ),
    "surfaces": Entry(
        "True and learned risk surfaces",
        "Centred log hazards by the two covariates that matter; for sim_treatment, the treatment's log hazard ratio.",
        Heading.PUBLISHED,
    ),
}
