"""The tables of Ciampi and Lechevallier, "Application des réseaux de neurones aux données censurées"."""

import pandas as pd

from survcli.evaluation.compare import estimate_in
from survcli.evaluation.section import Results, Section
from survcli.findings import headline, note

# The paper discusses these models without fitting them. Each is the same network under another loss.
OTHER_MODELS = {"mixture of exponentials": "mixture", "Faraggi-Simon": "cox", "Biganzoli": "logistic_hazard"}

# None marks a cell that our copy of the paper lacks. The labels of its cost columns are our reading.
PUBLISHED = {
    "selection": pd.DataFrame(
        {
            "hidden": range(1, 11),
            "iteration": [275, 185, 57, 143, 67, 50, 39, 79, 22, 73],
            "cost_train": [426.38, 420.05, 423.18, 407.46, 415.38, 420.20, 420.00, 410.60, 423.31, 409.12],
            "cost_val": [152.68, 151.15, None, 152.35, 150.77, 150.60, 152.67, 149.19, 153.58, None],
            "cost_test": [298.16, 296.40, 296.16, 307.56, 299.34, 298.54, 302.68, 299.82, 294.50, 303.51],
            "selected": [hidden == 8 for hidden in range(1, 11)],
        }
    ),
    "bias": pd.DataFrame(
        {
            "hidden": range(1, 11),
            "bias": [3.73, 6.69, 8.36, 5.84, 5.57, 5.08, 6.63, 4.12, 3.69, 5.23],
            "bias_se": [1.82, 3.05, 4.53, 2.29, None, 2.08, 4.06, 1.88, 2.62, 4.07],
            "optimism": float("nan"),
        }
    ),
    "comparison": pd.DataFrame(
        [
            ["regression", 573.73, 169.46, 0.68, 327.98, 178.11, 0.69],
            ["H = 8", 563.14, 137.87, 0.70, 294.28, 180.28, 0.70],
            ["H = 2", 563.50, 106.13, 0.68, 298.29, 116.98, 0.70],
        ],
        columns=["model", "cost_le", "ems_le", "c_index_le", "cost_test", "ems_test", "c_index_test"],
    ),
}


def beside_the_paper(ours: dict[str, Results], others: dict[tuple[str, str], Results]) -> Results:
    """Follow each published table with ours for every cohort. `others` holds OTHER_MODELS, by cohort and name."""
    tables = {}
    for table, published in PUBLISHED.items():
        own = "refit" if table == "comparison" else table  # the paper compares networks that were refitted on Le
        parts = {name: each.tables[own][published.columns] for name, each in ours.items() if own in each.tables}
        stacked = pd.concat({"published": published, **parts}, names=["cohort"])
        tables[f"ciampi_{table}"] = stacked.reset_index("cohort").reset_index(drop=True)
    models = {(name, "Ciampi-Lechevallier"): each for name, each in ours.items()} | others
    tables["ciampi_rivals"] = pd.DataFrame(
        {"cohort": cohort, "model": model, **_scores(each)}
        for name in ours
        for (cohort, model), each in models.items()
        if cohort == name
    )
    results = Results(
        findings=[headline(_result({name: each.conclusion for name, each in ours.items()}))],
        metrics={name: dict(each.metrics) for name, each in ours.items()},
        tables=tables,
    )
    for name, each in ours.items():
        notes = [note(f"{name}: {text}") for text in each.notes]
        results += Section(notes, methods=[f"{name}:", *each.methods, *each.scoring_methods])
    return results


def _scores(results: Results) -> dict[str, float]:
    test, scores = results.metrics["test"], {"hidden": results.metrics["selection"]["hidden"]}
    for name in ("c_index", "uno_c", "ibs"):
        scores |= estimate_in(test, name).cells(name)
    return scores


def _result(conclusions: dict[str, str]) -> str:
    return (
        "The paper's cohort is not public, so this repeats its protocol on other patients, not its numbers. "
        + " ".join(f"For {cohort}: {conclusion}" for cohort, conclusion in conclusions.items())
    )
