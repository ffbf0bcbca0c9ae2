"""These are the title and caption of every table and figure, in the order in which they are shown."""

from collections.abc import Collection, Mapping
from typing import NamedTuple


class Entry(NamedTuple):
    title: str
    caption: str
    leads: bool = False  # the conclusion rests on it: first on the page, and last on the terminal
    variants: Mapping[str, tuple[str, str]] = {}  # the title and caption to use instead, if the table has that column

    def for_columns(self, columns: Collection[str]) -> "Entry":
        title, caption = next((self.variants[name] for name in self.variants if name in columns), self[:2])
        return Entry(title, caption, self.leads)


def entries_for(names: Collection[str], catalogue: dict[str, Entry]) -> dict[str, Entry]:
    """Return the entries in the catalogue's order. A plug-in's own names come last, and are their own titles."""
    listed = {name: entry for name, entry in catalogue.items() if name in names}
    return listed | {name: Entry(name, "") for name in names if name not in catalogue}


SCORED = "These are the test patients, if the split has any."
SMALL = "Groups of fewer than five patients are not described."
FROM_ENTRY = "A row counts in its group from its entry, so a patient with start/stop rows can be in several. "

TABLES = {
    "cohort": Entry("Cohort", "Follow-up is the reverse Kaplan-Meier median; times are in the data's unit."),
    "left_out": Entry("Columns left out", "These are not covariates."),
    "coefficients": Entry(
        "Regression",
        "Log hazard ratios and hazard ratios per unit of each covariate, with 95% intervals.",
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
    ),
    "performance": Entry(
        "Performance",
        "With 95% bootstrap intervals. Lower is better for cost, EMS and Brier, and higher for C and AUC; "
        "observed / expected should be 1. Cost is a sum over patients.",
    ),
    "risk_groups": Entry(
        "Risk groups",
        "Observed survival in groups of predicted risk, with the log-rank test. " + SCORED,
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
    "importance": Entry("Permutation importance", "The fall in C when a covariate is shuffled; sd over shuffles."),
    "constant_hazard": Entry(
        "Is the hazard constant?", "The shape of a Weibull fit to the training rows is 1 if it is."
    ),
    "proportional_hazards": Entry(
        "Are the hazards proportional?",
        "Score tests for an effect that changes with time, on the training rows.",
    ),
    "ensemble": Entry("Ensemble", "Each kind's median stopping point, cross-validated cost in Le, and share."),
    "recommendation": Entry(
        "Patients who did and did not get their recommended arm",
        "The DeepSurv paper's comparison. It also favours recommending the better arm to everyone, so it does not "
        "show that personalising helps. " + SCORED,
        leads=True,
    ),
    "policy": Entry(
        "Treatment policies",
        "Restricted mean survival (RMST) from the n patients whose treatment agreed with each policy, weighted by "
        "propensity, and the recommendations' gain over it, with 95% intervals.",
        leads=True,
    ),
    "stage_groups": Entry(
        "Risk groups by stage",
        "Observed survival of the test patients, with the log-rank test. " + SMALL,
        variants={"test": ("Risk groups by stage", "Observed outcomes of the test patients. " + SMALL)},
    ),
    "multivariable": Entry(
        "The image score beside the clinical columns",
        "One Cox regression on the test patients, within strata, with 95% intervals.",
    ),
    "subgroups": Entry(
        "The image score in subgroups",
        "Its hazard ratio per sd, from that regression in each subgroup with five events or more. The intervals are "
        "95%, and not adjusted for their number.",
    ),
    "added_value_by_stratum": Entry("Added value in each stratum", "The leave-pair-out concordance, and the gain."),
    "added_value": Entry(
        "Does the image add to the clinical columns?",
        "Concordance within strata on the test patients, with 95% intervals. Clinical and both are Cox regressions. C "
        "leaves out one patient at a time, as the paper does, and is too low in small samples; the gain is in the C "
        "that leaves out each pair, counted from no lower than 0.5.",
        leads=True,
    ),
    "visit_performance": Entry(
        "Performance",
        "Over visits, with 95% intervals over patients. Lower is better for cost, the summed cross-entropy, and higher "
        "for the rest. Purity, NMI and ARI compare phenotypes with outcomes.",
    ),
    "landmark_performance": Entry(
        "Performance",
        "Means over the windows that each split can score, with 95% intervals over patients. Higher is better for AUC "
        "and C, and lower for Brier and for cost, which is a sum over visits.",
    ),
    "landmark_errors": Entry(
        "Brier score after each landmark",
        "With 95% intervals. Lower is better. The difference is the network's less Cox's, paired by patient. " + SCORED,
    ),
    "landmark_calibration": Entry(
        "Calibration after each landmark",
        "The observed risk within the window over the mean predicted risk, with 95% intervals. Above 1, the "
        "predictions are too low. " + SCORED,
    ),
    "landmarks": Entry(
        "AUC after each landmark",
        "For an event within the window, among the patients at risk at the landmark, with 95% intervals. Cox is a "
        "regression on the last visit; the difference is the network's AUC less Cox's, paired by patient. " + SCORED,
        leads=True,
    ),
    "profiles": Entry(
        "Profiles", "The visits in each phenotype, with missing values carried forward. " + f"{SCORED} {SMALL}"
    ),
    "transitions": Entry("Transitions", "Counts of moves from one visit to the patient's next. " + SCORED),
    "stability": Entry(
        "Stability across seeds", "Each restart on Vl, with the ARI of its clusters against the chosen one's."
    ),
    "phenotypes": Entry(
        "Phenotypes",
        "Numbered by predicted risk. Observed risk allows for censoring, and has its 95% interval; survival is from a "
        "patient's first visit in the phenotype. " + SCORED,
        leads=True,
    ),
    "clustering_cost": Entry(
        "What clustering costs, and whether history helps",
        "With 95% intervals over patients. The difference is the first row's AUROC less this row's. " + SCORED,
        leads=True,
    ),
    "clusters": Entry(
        "Choice of K",
        "On Vl. SE is that of the cost's excess over the lowest; the smallest K within it is chosen.",
        leads=True,
    ),
    "target_performance": Entry(
        "Performance",
        "With 95% bootstrap intervals. For several classes, AUC averages each against the rest.",
    ),
    "confusion": Entry("Confusion matrix", "Each decision is that of least expected loss. " + SCORED),
    "smoothing": Entry("Smoothing", "Leave-one-patient-out scores in Le at each σ; the first chooses."),
    "widths": Entry("Width of each covariate", "A narrower one counts for more."),
    "rivals": Entry(
        "Beside the linear model",
        "Both fitted on Le, with 95% intervals. The difference is the first row's lead in the first metric.",
        leads=True,
    ),
    "candidates": Entry("Candidates", "Each setting's cost on the patients of Le that it was stopped on.", leads=True),
    "search": Entry("Search", "The trials, ranked by their cross-validated cost inside Le.", leads=True),
    "selection": Entry(
        "Selection",
        "For each H, the network trained on Tr at the iteration and restart with the lowest cost on Vl. "
        "Ts plays no part in the choice.",
        leads=True,
    ),
    "bias": Entry(
        "Bias of choosing on Ts",
        "Bias: how much lower the Ts cost is when the iteration and restart are chosen on Ts rather than Vl. "
        "Optimism: how much worse that choice will do on new patients than it looks.",
        leads=True,
    ),
    "comparison": Entry(
        "Networks against the regression",
        "All fitted on Le. The difference is the Ts cost less the regression's, paired by patient, with its 95% "
        "interval; below zero favours the network.",
        leads=True,
    ),
    "runs": Entry(
        "Comparison of runs",
        "On the same test patients. The difference from the run that is best in the first metric is paired by "
        "patient; intervals are 95%.",
    ),
    "listing": Entry("Runs", "Oldest first, with each one's main metric on Vl and Ts."),
    "sweep": Entry(
        "Sweep",
        "Runs have a rank if they share one Vl, which flatters a network that was stopped or chosen on it. Ts is "
        "shown to report a choice, not to make it.",
    ),
    "ciampi_selection": Entry(
        "Selection, beside the published table",
        "The published cohort of 1,550 cardiac patients is not public, so its costs cannot be matched, only "
        "their pattern. Blank published cells are missing from our copy of the paper.",
    ),
    "ciampi_bias": Entry(
        "Bias, beside the published table",
        "The definitions of the bias and its standard error are our reconstruction of the paper's.",
    ),
    "ciampi_comparison": Entry("Comparison, beside the published table", "All fitted on Le."),
    "ciampi_rivals": Entry(
        "The same protocol under other losses",
        "H* as trained on Tr and scored on Ts, with 95% intervals. Costs of different losses cannot be compared.",
    ),
    "wulczyn_losses": Entry(
        "The three losses", "Concordance within studies, with 95% intervals. The loss is chosen on Vl, not on Ts."
    ),
    "wulczyn_concordance": Entry(
        "Concordance within studies, beside the published values",
        "The published values are from pixels, on another split, and second-hand: we have not read them in the paper.",
        leads=True,
    ),
    "actpc_methods": Entry(
        "AC-TPC and its baselines",
        "On the test patients, with 95% intervals. True ARI is against the simulation's phenotypes, at each patient's "
        "last visit. The paper's cohorts are not public, and we lack its tables.",
    ),
    "pnn_table": Entry(
        "Kernel networks on scikit-learn's data sets",
        "Accuracy, and R² for diabetes. The first row is leave-one-out on all rows; the others are five-fold "
        "cross-validation, with every choice made inside the folds.",
    ),
    "deepsurv_concordance": Entry(
        "Test concordance, beside the published values",
        "With 95% intervals over patients. The published values are second-hand: we have not read them in the paper.",
    ),
    "deepsurv_recommender": Entry(
        "The recommender experiments",
        "Median survival of the test patients who did and did not get their recommended arm, with the log-rank "
        "test; and whether the recommendations beat every single arm in the next table.",
    ),
    "deepsurv_policy": Entry(
        "Recommendations beside treating everyone and no one",
        "Restricted mean survival (RMST), weighted by propensity, with 95% intervals. Arm 1 is the treatment.",
    ),
}

FIGURES = {
    "curves": Entry(
        "Validation curves",
        "The cost on Vl for each H and up to ten restarts; the dot marks the chosen iteration.",
    ),
    "bias": Entry("Bias of choosing on Ts", "Bias with one standard error, and optimism, for each H."),
    "risk_groups": Entry(
        "Survival by risk group",
        "Kaplan-Meier curves with 95% bands and numbers at risk. " + SCORED,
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
    "stage_groups": Entry(
        "Survival by risk group and stage",
        "Kaplan-Meier curves of the test patients. " + SMALL,
        variants={
            "incidence": (
                "Cumulative incidence by risk group and stage",
                "Aalen-Johansen curves of the test patients. " + SMALL,
            )
        },
    ),
    "subgroups": Entry("The image score in subgroups", "Adjusted for the clinical columns, with 95% intervals."),
    "clusters": Entry("Quality against K", "On Vl; the dotted line is the chosen K."),
    "phenotypes": Entry(
        "Survival by phenotype", "Kaplan-Meier curves from each patient's first visit in the phenotype. " + SCORED
    ),
    "landmarks": Entry(
        "Prediction after each landmark",
        "For an event within the window, with 95% intervals, at up to six landmarks. " + SCORED,
    ),
    "transitions": Entry("Transitions between phenotypes", "The share of each phenotype's visits. " + SCORED),
    "smoothing": Entry("Smoothing", "The leave-one-patient-out error in Le against σ."),
    "class_calibration": Entry(
        "Calibration", "The share of each class, with its exact 95% interval, in groups of its probability. " + SCORED
    ),
    "number_calibration": Entry("Calibration", "The mean target ± 2 SE, in groups of the predicted value. " + SCORED),
    "training": Entry(
        "Training", "The cost on held-out cases, averaged over any folds; the dot marks the epoch that was kept."
    ),
    "recommendation": Entry("Survival with and without the recommended arm", "Kaplan-Meier curves. " + SCORED),
    "calibration": Entry(
        "Calibration",
        "Observed (Kaplan-Meier, 95% interval) against predicted probability of the event. " + SCORED,
        variants={
            "aalen_johansen": (
                "Calibration",
                "Observed (Aalen-Johansen, 95% interval) against predicted cumulative incidence. " + SCORED,
            ),
            "expected_events": (
                "Calibration",
                "Observed over expected events, with 95% intervals, in groups of predicted risk. " + SCORED,
            ),
        },
    ),
    "importance": Entry("Permutation importance", "The fall in C when a covariate is shuffled, with one sd."),
    "surfaces": Entry(
        "True and learned risk surfaces",
        "Centred log hazards by the two covariates that matter; for sim_treatment, the treatment's log hazard ratio.",
    ),
    "runs": Entry("Score of each run", "On the same test patients, with 95% intervals."),
}

AGAINST_COX = {"auc": "AUC", "brier": "Brier", "c_index": "C"}
HEADINGS = {
    "person_time": "person-time",
    "hidden": "H",
    "cost_train": "Tr cost",
    "cost_val": "Vl cost",
    "cost_test": "Ts cost",
    "cost_cv": "cross-validated cost",
    "c_index": "C",
    "c_index_pairs": "leave-pair-out C",
    "uno_c": "Uno's C",
    "ibs": "integrated Brier",
    "published": "published (second-hand)",
    "rmst": "RMST",
    "clusters": "K",
    **{name: name.upper() for name in ("auroc", "auprc", "nmi", "ari", "rmse", "mse", "mae")},
    "r2": "R²",
    "brier": "Brier",
    "brier_km": "Brier without covariates",
    "observed_expected": "observed / expected",
    "cox_observed_expected": "Cox's observed / expected",
    "auc": "AUC",
    **{f"cox_{name}": f"Cox's {label}" for name, label in AGAINST_COX.items()},
    **{f"{name}_difference": f"difference in {label}" for name, label in AGAINST_COX.items()},
    "log_loss": "log-loss",
    "cost_le": "Le cost",
    "ems_le": "Le EMS",
    "ems_test": "Ts EMS",
    "ems": "EMS",
    "c_index_le": "Le C",
    "c_index_test": "Ts C",
    "bias_se": "SE",
    "se": "SE",
    "hr": "hazard ratio",
    "iteration_test": "iteration on Ts",
    "restart_test": "restart on Ts",
    "chi_square": "chi-square",
    "log_rank_chi_square": "log-rank chi-square",
}
