"""This scores each fold of a cross-validation, and gives the mean and the sd over them."""

from typing import Any

import pandas as pd

from survcli.cohort import patient_count
from survcli.data.table.labels import natural_order
from survcli.data.table.predictions import tested_once
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import InputError
from survcli.evaluation.narrative import folds as narrative
from survcli.evaluation.predictor import ComparisonMetrics
from survcli.evaluation.scoring import estimates, metric_names
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.censoring import with_censoring
from survcli.evaluation.survival.subsets import AT_HORIZON, same_resamples, survival_by_fold
from survcli.findings import caveat, headline, note


def by_fold(predictions: pd.DataFrame, settings: Evaluation, metrics: ComparisonMetrics | None = None) -> Section:
    """Score each fold on all its test patients. Without `metrics`, these are predictions of survival."""
    if "fold" not in predictions:
        return Section()
    test = predictions[predictions["split"] == "test"]
    test = with_censoring(test) if metrics is None else test
    folds = dict(sorted(test.groupby("fold", observed=True), key=lambda pair: natural_order(str(pair[0]))))
    if len(folds) < 2:
        return Section()
    repeated = test["id"][~tested_once(test)].nunique()
    section = Section([caveat(narrative.overlap(repeated))])
    count, folds = len(folds), {name: rows for name, rows in folds.items() if patient_count(rows) >= FEWEST_SHOWN}
    if len(folds) < 2:
        return section + Section([note(narrative.too_small(FEWEST_SHOWN))])
    section += Section([note(narrative.not_shown(count - len(folds), FEWEST_SHOWN))])
    settings = same_resamples(test, settings)
    if metrics is None:
        table, names = survival_by_fold(folds, settings), metric_names(test)
    else:
        table = pd.DataFrame([{"fold": fold, **_scores(rows, metrics, settings)} for fold, rows in folds.items()])
        names = metrics.names
        if "scored_at" in table and table["scored_at"].nunique(dropna=False) == 1:  # it is shown only if it differs
            table = table.drop(columns="scored_at")
    section += Section(tables={"folds": table})
    main = "c_index" if metrics is None else next(iter(names))
    if main not in table or table[main].count() < 2:
        return section
    scored = table.dropna(subset=main)
    scores = scored[[name for name in table if name in names]].dropna(axis=1)  # every mean is over the same folds
    if "time" in scored:
        names = names | {name: f"{names[name]} at {scored['time'].iloc[0]}" for name in AT_HORIZON}
    summary = scores.agg(["mean", "std", "min", "max"]).set_axis(["mean", "sd", "lowest", "highest"]).T
    labelled = summary.rename(index=names).rename_axis("metric").reset_index()
    return section + Section(
        [headline(narrative.spread(len(scored), count, labelled.iloc[0]))],
        metrics={"folds": {"count": len(scored), **summary[["mean", "sd"]].to_dict()}},
        tables={"fold_summary": labelled},
    )


def _scores(rows: pd.DataFrame, metrics: ComparisonMetrics, settings: Evaluation) -> dict[str, Any]:
    columns: dict[str, Any] = {"n": patient_count(rows)}
    if "event" in rows:
        columns["events"] = int(rows.drop_duplicates("id")["event"].eq(1).sum())
    try:
        if metrics.scored_at:
            columns["scored_at"] = metrics.scored_at(rows)
    except InputError:  # the fold has too few events for any landmark
        return columns
    found = estimates(metrics.statistics(rows), rows["id"], settings)
    return columns | {key: float(value) for name in metrics.names for key, value in found[name].columns(name).items()}
