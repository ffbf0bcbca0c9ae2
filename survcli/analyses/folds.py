"""The scores of each fold of a cross-validation, with their mean and sd."""

from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from survcli.analyses.base import EVERY_KIND, SURVIVAL, Analysis, Exhibit, Heading, Scored
from survcli.analyses.subgroups import AT_HORIZON, FEWEST_EVENTS, subset_scores
from survcli.data.table.labels import natural_order
from survcli.data.table.predictions import tested_once
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import InputError, counted
from survcli.evaluation.compare import are_cross_validated, score
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import caveat, headline, note
from survcli.outcomes import ANY_OUTCOME


def by_fold(given: Scored) -> Section:
    """Score each fold on all its test patients."""
    test = given.predictions.of_split("test").with_weights()
    settings = given.settings.with_resamples_for(len(test))
    names = sorted(test.folds.unique(), key=lambda name: natural_order(str(name)))
    folds = {name: test[(test.folds == name).to_numpy()] for name in names}
    folds = {name: own for name, own in folds.items() if own.patient_count >= FEWEST_SHOWN}
    section = Section([caveat(_overlap(test.ids[~tested_once(test.rows)].nunique()))])
    if len(folds) < 2:
        few = f"There is no table of folds, because they have fewer than {FEWEST_SHOWN} patients each."
        return section + Section([note(few)])
    table = _survival_table(folds, settings) if given.kind in SURVIVAL else _table(folds, settings)
    section += Section([note(_not_shown(len(names) - len(folds)))], tables={"folds": table})
    main, labels = test.compared[0], test.labels
    if main not in table or table[main].count() < 2:
        return section
    scored = table.dropna(subset=main)
    scores = scored[[name for name in table if name in labels]].dropna(axis=1)  # every mean is over the same folds
    if "time" in scored:
        labels |= {name: f"{labels[name]} at {scored['time'].iloc[0]}" for name in AT_HORIZON}
    summary = scores.agg(["mean", "std", "min", "max"]).set_axis(["mean", "sd", "lowest", "highest"]).T
    labelled = summary.rename(index=labels).rename_axis("metric").reset_index()
    return section + Section(
        [headline(_spread(len(scored), len(names), labelled.iloc[0]), topic="Across the folds")],
        metrics={"folds": {"count": len(scored), **summary[["mean", "sd"]].to_dict()}},
        tables={"fold_summary": labelled},
    )


def _survival_table(folds: dict[Any, SurvivalPredictions], settings: Evaluation) -> pd.DataFrame:
    """Score each fold that has events, at the horizons that all those can be scored at, so that they compare."""
    reached = [own.scored_times for own in folds.values() if own.event_count]
    times = reduce(np.intersect1d, reached) if reached else np.empty(0)
    overall = ["c_index", "uno_c", "ibs"] if len(times) else ["c_index"]
    lines = [
        _counts(name, own) | (subset_scores(own, times, overall, settings) if own.event_count else {})
        for name, own in folds.items()
    ]
    table = pd.DataFrame(lines).dropna(axis=1, how="all")
    bounds = [name for name in table if name.endswith(("_lower", "_upper"))]
    table.loc[table["events"] < FEWEST_EVENTS, bounds] = np.nan  # resampling one event can give 1.0 (1.0 to 1.0)
    return table


def _table(folds: dict[Any, Predictions], settings: Evaluation) -> pd.DataFrame:
    lines = []
    for name, own in folds.items():
        lines.append(_counts(name, own))
        with suppress(InputError):  # the fold has too few events for any landmark
            lines[-1]["scored_at"] = own.scored_at()
            found = score(own, settings, own.compared)
            for metric in own.compared:
                lines[-1] |= found[metric].cells(metric)
    table = pd.DataFrame(lines)
    differ = "scored_at" in table and table["scored_at"].nunique(dropna=False) > 1
    return table if differ else table.drop(columns="scored_at", errors="ignore")


def _counts(name: Any, own: Predictions) -> dict[str, Any]:
    return {"fold": name, "n": own.patient_count} | ({} if own.event_count is None else {"events": own.event_count})


def _not_shown(folds: int) -> str:
    if not folds:
        return ""
    return f"The tables of folds leave out {counted(folds, 'fold')} of fewer than {FEWEST_SHOWN} patients."


def _overlap(patients: int) -> str:
    if not patients:
        return ""
    return (
        f"The folds' test sets overlap in {counted(patients, 'patient')}. Each fold is scored on all of its own, and "
        "the pooled results count each patient in one fold only."
    )


def _spread(scored: int, folds: int, row: pd.Series) -> str:
    which = f"the {folds} folds" if scored == folds else f"the {scored} of {folds} folds that can be scored"
    return f"Over {which}, {row['metric']} has a mean of {row['mean']:.3f} and an sd of {row['sd']:.3f}."


ANALYSIS = Analysis(
    label="the scores by fold",
    run=by_fold,
    needs=Scored,
    supports=ANY_OUTCOME,
    kinds=EVERY_KIND,
    when=lambda given: are_cross_validated(given.predictions.of_split("test").folds),
    tables={
        "folds": Exhibit(
            "Performance in each fold",
            "Each fold is scored by the model that left it out, with 95% intervals if it has enough events.",
            Heading.PERFORMANCE,
            is_detail=True,
            additions={
                "time": "The AUC, the Brier score and observed / expected are at the time shown: the last horizon at "
                "which every fold has enough patients at risk."
            },
        ),
        "fold_summary": Exhibit(
            "Performance over the folds",
            "The folds count equally. They share their training patients, so the sd is no standard error.",
            Heading.PERFORMANCE,
        ),
    },
)
