"""The metrics of classes, numbers, landmarks and phenotypes. Each kind of predictions computes its own."""

from survcli.evaluation.metrics.base import POSITIVE, SHARE, UP_TO_ONE, Better, Metric

METRICS = (
    Metric("accuracy", "accuracy", Better.HIGHER, SHARE),
    Metric("log_loss", "log-loss", Better.LOWER, POSITIVE),
    Metric("auroc", "AUROC", Better.HIGHER, SHARE, chance=0.5),
    Metric("auprc", "AUPRC", Better.HIGHER, SHARE),
    Metric("decision_loss", "loss of the decisions", Better.LOWER, POSITIVE, heading="decision loss"),
    Metric("r2", "R²", Better.HIGHER, UP_TO_ONE, chance=0),
    Metric("rmse", "RMSE", Better.LOWER, POSITIVE),
    Metric("mae", "mean absolute error", Better.LOWER, POSITIVE, heading="MAE"),
    Metric("mean_auc", "mean AUC", Better.HIGHER, SHARE, chance=0.5),
    Metric("mean_c_index", "mean C", Better.HIGHER, SHARE, chance=0.5),
    Metric("mean_brier", "mean Brier", Better.LOWER, SHARE),
    Metric("mean_brier_km", "mean Brier, no covariates", Better.LOWER, SHARE),
    Metric("mean_observed_expected", "mean observed / expected", Better.NEARER_ONE, POSITIVE),
    Metric("purity", "purity", Better.HIGHER, SHARE),
    Metric("nmi", "NMI", Better.HIGHER, SHARE),
    Metric("ari", "ARI", Better.HIGHER, UP_TO_ONE),
    Metric("silhouette", "silhouette", Better.HIGHER, UP_TO_ONE),
)
