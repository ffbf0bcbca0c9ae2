"""This sets the model's discrimination beside that of an existing score, on the same patients."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import patient_count
from survcli.data.table.predictions import incidence_columns, outcome_of, survival_columns, time_key, units_of
from survcli.data.table.reported import COMPARATOR
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import subsets as narrative
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.scoring import estimates, followed_times, metric_names, statistics
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, note
from survcli.stats.concordance import harrell_c


def against_comparator(by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
    """Compare on those patients of the last split who have the score. The first split says which way it points.

    A score need not be a probability, so only its ranking is compared.
    """
    name = settings.comparator
    if not name:
        return Section()
    column, (role, scored) = COMPARATOR + name, list(by_split.items())[-1]
    if column not in scored:
        return Section([note(narrative.no_such_column(name))])
    rows = scored.dropna(subset=column)
    if patient_count(rows) < FEWEST_SHOWN or np.isnan(_concordance(rows, column)):
        return Section([caveat(narrative.too_few_scores(name))])
    first = next(iter(by_split.values())).dropna(subset=column)
    is_reversed = _concordance(first if first["event"].any() else rows, column) < 0.5
    table = _paired_table(rows, rows[column].to_numpy(float) * (-1 if is_reversed else 1), settings)
    lacking = patient_count(scored) - patient_count(rows)
    return Section(
        findings=[
            narrative.against_comparator(name, table.iloc[0], role == "test"),
            caveat(narrative.comparator_caveats(name, is_reversed, lacking, role == "test")),
        ],
        scoring_methods=[narrative.comparator_methods(name), widened(rows)],
        metrics={"comparator": {"column": name, "reversed": is_reversed, "scores": table.to_dict("records")}},
        tables={"comparator": table},
    )


def _concordance(rows: pd.DataFrame, column: str) -> float:
    return harrell_c(outcome_of(rows), rows[column].to_numpy(float))


def _paired_table(rows: pd.DataFrame, score: Floats, settings: Evaluation) -> pd.DataFrame:
    times, names = followed_times(rows), metric_names(rows)
    # The AUC ranks the columns F_<time> under competing risks, and otherwise S_<time>.
    ranked = dict.fromkeys(["risk", *incidence_columns(times)], score) | dict.fromkeys(survival_columns(times), -score)
    theirs = rows.assign(**ranked)
    computers = {"model": statistics(rows, times), "comparator": statistics(theirs, times)}

    def compute(weights: Floats) -> dict[str, Floats]:
        found = {who: each(weights) for who, each in computers.items()}
        scores = {who: np.vstack([own["c_index"], own["uno_c"], own["auc"]]) for who, own in found.items()}
        return scores | {"difference": scores["model"] - scores["comparator"]}

    table = pd.DataFrame({"metric": [names["c_index"], names["uno_c"], *(f"AUC at {time_key(t)}" for t in times)]})
    found = estimates(compute, units_of(rows), settings)
    found |= cross_validated({"difference": found["difference"]}, compute, rows.get("fold"))
    for who, estimate in found.items():
        table = table.assign(**estimate.within(-1 if who == "difference" else 0, 1).columns(who))
    return table.dropna(subset="model")
