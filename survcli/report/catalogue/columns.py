"""These are the headings of tables' columns. Any other column is headed by its own name."""

AGAINST_COX = {"auc": "AUC", "brier": "Brier", "c_index": "C"}
BESIDE_BURK = {"unseen": "{}, unseen", "best": "best {}", "our_cox": "our Cox's {}", "their_cox": "their Cox's {}"}
HEADINGS = {
    "person_time": "person-time",
    "hidden": "H",
    "train": "training",
    "val": "validation",
    "cost_train": "training cost",
    "cost_val": "validation cost",
    "cost_test": "test cost",
    "cost_cv": "cross-validated cost",
    "c_index": "C",
    "c_index_pairs": "leave-pair-out C",
    "c_alone": "C alone",
    "c_without": "C without it",
    "c_with": "C with it",
    "uno_c": "Uno's C",
    "ibs": "integrated Brier",
    "isbs": "ISBS",
    **{
        f"{name}_{suffix}": wording.format(label)
        for name, label in {"c_index": "C", "isbs": "ISBS"}.items()
        for suffix, wording in BESIDE_BURK.items()
    },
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
    "ems": "EMS",
    "bias_se": "SE",
    "se": "SE",
    "spline_cox": "spline Cox",
    "difference_in_risk": "difference in risk score",
    "hr": "hazard ratio",
    "p_adjusted": "adjusted p",
    "p_nonlinear": "nonlinearity p",
    "p_interaction": "interaction p",
    "chi_square": "chi-square",
    "log_rank_chi_square": "log-rank chi-square",
}
PAPER_HEADINGS = {
    "hidden_on_test": "H chosen on Ts",
    "cost_train": "Tr cost",
    "cost_val": "Vl cost",
    "cost_test": "Ts cost",
    "cost_le": "Le cost",
    "ems_le": "Le EMS",
    "ems_test": "Ts EMS",
    "c_index_le": "Le C",
    "c_index_test": "Ts C",
    "iteration_test": "iteration on Ts",
    "restart_test": "restart on Ts",
}
