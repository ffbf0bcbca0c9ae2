"""Lee and van der Schaar's comparison (2020) of AC-TPC with its baselines, from the same networks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from survcli.errors import InputError
from survcli.evaluation.compare import estimates
from survcli.evaluation.predictions.phenotypes import PhenotypePredictions
from survcli.evaluation.predictors.phenotypes import PhenotypePredictor
from survcli.evaluation.section import Results
from survcli.findings import headline
from survcli.models.phenotypes.base import PhenotypeEstimator, fit_together
from survcli.selection.study import Study
from survcli.stats.bootstrap import Statistics
from survcli.stats.classes import Agreement

BASELINES = ("km_e2p_z", "km_e2p_y", "dcn_e2p", "som_vae_p", "dcn_s2s", "som_vae", "dtw_kmeans")
WITH_INTERVALS = ("auroc", "auprc")
METHODS = "Every method has the same K, inputs and split, is stopped on Vl, and keeps its best restart there."


def compare_methods(study: Study, estimators: Sequence[PhenotypeEstimator], truth: pd.Series | None) -> pd.DataFrame:
    """Return a row for each method, and for the two models that do not cluster. `truth` gives each id's phenotype."""
    partition, test = study.partition, study.partition.test
    if test is None:
        raise InputError("the methods are compared on one test set.\nUse split=holdout, column or group.")
    models = fit_together(estimators, partition.train, partition.val, study.recipe)

    def scores(compute: Statistics) -> dict[str, float]:
        found = estimates(compute, test.ids, study.evaluation)
        columns = [each.columns(name) if name in WITH_INTERVALS else {name: each.value} for name, each in found.items()]
        return {key: float(value) for each in columns for key, value in each.items() if key != "cost"}

    lines, labels = [], models[0].coding.labels
    for model in models:
        rows = PhenotypePredictor(model).rows(test, "test")
        line = {
            "model": model.estimator.label,
            "clusters_in_use": len(model.order),
            **scores(PhenotypePredictions(rows, labels).statistics()),
        }
        lines.append(line | ({} if truth is None else {"true ARI": true_ari(rows, truth)}))
    for name, baseline in models[0].baselines.items():
        probabilities = baseline(models[0].coding.sequences(test))
        lines.append({"model": name, **scores(PhenotypePredictions(rows, labels).statistics_of(probabilities))})
    return pd.DataFrame(lines).astype({"clusters_in_use": "Int64"})


def true_ari(rows: pd.DataFrame, truth: pd.Series) -> float:
    """Return the adjusted Rand index against the true phenotypes, at each patient's last visit."""
    last = rows.drop_duplicates("id", keep="last")
    everyone = np.ones((len(last), 1))
    return Agreement(last["cluster"].to_numpy(), truth[last["id"]].to_numpy(), everyone[:, 0])(everyone)["ari"][0]


def summary(tables: dict[str, pd.DataFrame]) -> Results:
    """Return the report of the comparison, given the table of `compare_methods` for each cohort."""
    stacked = pd.concat(tables, names=["data"]).reset_index("data").reset_index(drop=True)
    return Results(
        findings=[headline(_result(name, table)) for name, table in tables.items()],
        methods=[METHODS],
        metrics={
            name: table.astype({"clusters_in_use": float}).set_index("model").to_dict("index")
            for name, table in tables.items()
        },
        tables={"actpc_methods": stacked},
    )


def _result(data: str, table: pd.DataFrame) -> str:
    """Set AC-TPC, the table's first row, beside the best of the other methods that cluster."""
    metric, label = ("true ARI", "ARI against the true phenotype") if "true ARI" in table else ("auroc", "AUROC")
    best = table.loc[table[1:].dropna(subset="clusters_in_use")[metric].idxmax()]
    return (
        f"On {data}, AC-TPC has an {label} of {table[metric][0]:.3f}, and the best baseline, {best['model']}, "
        f"{best[metric]:.3f}."
    )
