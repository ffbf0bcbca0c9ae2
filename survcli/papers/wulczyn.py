"""Wulczyn et al.'s analysis (2020) of survival from whole slides, across ten cancers of TCGA."""

import pandas as pd

from survcli.errors import InputError
from survcli.evaluation.compare import estimate_in
from survcli.evaluation.section import Results
from survcli.findings import headline

LOSSES = ("censored_ce", "cox", "concordance")
PUBLISHED = {"clinical": 0.669, "image": 0.611, "both": 0.706}  # These concordances are second-hand.
LAYOUT = {
    "split": "column",
    "data.id": "case_id",
    "data.slide": "slide_id",
    "data.time": "time_months",
    "data.event": "event",
    "data.time_unit": "months",
    "data.strata": "study",
    "data.clinical": "[age,sex,stage]",
}
TABLES = (
    "cohort",
    "risk_groups",
    "stage_groups",
    "multivariable",
    "subgroups",
    "added_value",
    "added_value_by_stratum",
)
FIGURES = ("risk_groups", "stage_groups", "subgroups")


def beside_the_paper(by_loss: dict[str, Results]) -> Results:
    """Return the paper's tables, under the loss that does best on Vl."""
    if any(each.metrics["val"] is None or "added_value" not in each.tables for each in by_loss.values()):
        raise InputError("the paper's analysis needs Vl, Ts and clinical columns.\nCheck split and data.clinical.")
    chosen = max(by_loss, key=lambda loss: by_loss[loss].metrics["val"]["c_index"])
    ours, rows = by_loss[chosen], []
    for loss, each in by_loss.items():
        test, added = each.metrics["test"], each.tables["added_value"].iloc[-1]
        scores = estimate_in(test, "c_index").cells("c_index_test")
        rows.append(
            {
                "loss": loss,
                "Vl C": each.metrics["val"]["c_index"],
                **scores,
                **added.filter(like="gain"),
                "selected": loss == chosen,
            }
        )
    tables = {name: ours.tables[name] for name in TABLES if name in ours.tables}
    tables["wulczyn_losses"] = pd.DataFrame(rows)
    tables["wulczyn_concordance"] = (
        ours.tables["added_value"]
        .filter(regex="model|c_index(_lower|_upper)?$")
        .assign(published=lambda table: table["model"].map(PUBLISHED))
    )
    tables["multivariable"] = _age_in_decades(tables["multivariable"])
    return Results(
        findings=[headline(f"Of the three losses, {chosen} does best on Vl."), *ours.findings],
        methods=ours.methods,
        scoring_methods=ours.scoring_methods,
        left_out=ours.left_out,
        metrics={loss: dict(each.metrics) for loss, each in by_loss.items()},
        tables=tables,
        figures={name: ours.figures[name] for name in FIGURES if name in ours.figures},
        layout=ours.layout,
    )


def _age_in_decades(table: pd.DataFrame) -> pd.DataFrame:
    table, age = table.copy(), table["term"] == "age"
    table.loc[age, ["coef", "se"]] *= 10
    table.loc[age, ["hr", "hr_lower", "hr_upper"]] **= 10
    table.loc[age, "term"] = "age (per 10 years)"
    return table
