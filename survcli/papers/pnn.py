"""Specht's networks (1990, 1991) beside linear models on four public data sets."""

from dataclasses import replace

import pandas as pd

from survcli.errors import listing
from survcli.evaluation.section import Results
from survcli.findings import headline
from survcli.selection.study import AsConfigured, Study

DATA_SETS = {"breast_cancer": "pnn", "wine": "pnn", "iris": "pnn", "diabetes": "grnn"}
ROWS = ["leave-one-out at sigma = 1", "sigma chosen inside", "one sigma per variable, shrunk", "linear model"]
METHODS = "Covariates were scaled by their sd, and σ was chosen by the leave-one-out Brier score or squared error."


def reproduce(studies: dict[str, Study]) -> Results:
    """Tabulate the networks' scores. Each study must be a cross-validation."""
    table = pd.DataFrame({name: _column(study) for name, study in studies.items()}, ROWS)
    better = [name for name in table if table[name].iloc[1:3].max() > table[name].iloc[3]]
    sets = listing(better) or "no set"
    return Results(
        findings=[headline(f"Cross-validated, a kernel network scores above the linear model on {sets}.")],
        methods=[METHODS],
        metrics=table.to_dict(),
        tables={"pnn_table": table.reset_index(names="method")},
    )


def _column(study: Study) -> list[float]:
    """Return one data set's accuracy or R² for each of the ROWS."""
    estimator, everyone = study.estimator, study.prepared.cohort
    unit_width = estimator.replace(sigma=(1.0,), per_variable=False)
    fixed = unit_width.fit(everyone, None, study.recipe).metrics["leave_one_out"]
    metric = "r2" if "r2" in fixed else "accuracy"
    common, own = (
        AsConfigured().run(replace(study, estimator=estimator.replace(per_variable=each))).metrics
        for each in (False, True)
    )
    (linear,) = common["rivals"].values()
    return [fixed[metric], common["test"][metric], own["test"][metric], linear[metric]]
