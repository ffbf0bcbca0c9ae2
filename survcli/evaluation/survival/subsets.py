"""This scores the predictions within each subgroup of patients, and within each fold of a cross-validation."""

from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.cohort import patient_count
from survcli.data.table.labels import natural_order
from survcli.data.table.predictions import time_key
from survcli.data.table.reported import SUBGROUP
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.narrative import subsets as narrative
from survcli.evaluation.scoring import followed_times, statistics, survival_estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.smooth_calibration import slope_of
from survcli.findings import note
from survcli.stats.bootstrap import default_resamples, wald

MOST_LEVELS = 20
FEWEST_EVENTS = 5  # for the scores of a subgroup, and for the intervals of a fold
BLANK = "missing"
AT_HORIZON = ("auc", "brier", "observed_expected")


def by_subgroup(predictions: pd.DataFrame, settings: Evaluation) -> Section:
    """Score each level of each column of subgroups, at the last horizon that the whole table is scored at."""
    names = [name for name in settings.subgroups if SUBGROUP + name in predictions]
    section = Section([note(narrative.no_such_column(name)) for name in settings.subgroups if name not in names])
    times, settings, rows = followed_times(predictions)[-1:], same_resamples(predictions, settings), []
    for name in names:
        labels = predictions[SUBGROUP + name].astype(object).fillna(BLANK)
        sizes = predictions["id"].groupby(labels.to_numpy()).nunique()
        shown = sizes[sizes >= FEWEST_SHOWN].nlargest(MOST_LEVELS).index
        section += Section([note(narrative.levels_left_out(name, len(sizes) - len(shown), FEWEST_SHOWN, MOST_LEVELS))])
        for level in sorted(shown, key=lambda label: (label == BLANK, natural_order(label))):
            own = predictions[(labels == level).to_numpy()]
            scores = _scores(own, times, settings) if own["event"].sum() >= FEWEST_EVENTS else {}
            rows.append({"covariate": name, "level": level, **_counts(own), **scores})
    if not rows:
        return section
    table = _table(rows, without=("uno_c", "ibs"))
    return section + Section(
        [note(narrative.blank_scores(FEWEST_EVENTS) if table.isna().any(axis=None) else "")],
        scoring_methods=[narrative.subgroup_methods(names)],
        tables={"performance_by_subgroup": table},
        figures={"performance_by_subgroup": table} if "c_index" in table else {},
    )


def survival_by_fold(folds: dict[Any, pd.DataFrame], settings: Evaluation) -> pd.DataFrame:
    """Score each fold that has events, at the horizons that all those can be scored at, so that they compare."""
    scored = {fold: own for fold, own in folds.items() if own["event"].any()}
    times = reduce(np.intersect1d, map(followed_times, scored.values())) if scored else np.empty(0)
    scores = {fold: _scores(own, times, settings) for fold, own in scored.items()}
    rows = [{"fold": fold, **_counts(own), **scores.get(fold, {})} for fold, own in folds.items()]
    table = _table(rows, without=() if len(times) else ("uno_c",))
    bounds = [name for name in table if name.endswith(("_lower", "_upper"))]
    table.loc[table["events"] < FEWEST_EVENTS, bounds] = np.nan  # resampling one event can give 1.0 (1.0 to 1.0)
    return table


def same_resamples(predictions: pd.DataFrame, settings: Evaluation) -> Evaluation:
    """Give each part as many resamples as the whole has, so that together they take no longer than it does."""
    return settings.replace(resamples=settings.resamples or default_resamples(len(predictions)))


def _counts(rows: pd.DataFrame) -> dict[str, int]:
    return {"n": patient_count(rows), "events": int(rows["event"].sum())}


def _scores(rows: pd.DataFrame, times: Floats, settings: Evaluation) -> dict[str, Any]:
    """Return the columns of one part. Those of the last horizon are left out if it has only a handful at risk."""
    times = np.intersect1d(times, followed_times(rows))
    found = survival_estimates(partial(statistics, times=times), [rows], times, settings)
    found["calibration_slope"] = wald(*slope_of(rows)[:2])
    columns: dict[str, Any] = {}
    for name in ("c_index", "uno_c", "ibs", "calibration_slope", "observed_expected_events"):
        if name in found:
            columns |= {key: float(value) for key, value in found[name].columns(name).items()}
    if len(times):
        columns["time"] = time_key(times[-1])
        for name in AT_HORIZON:
            columns |= {key: values[-1] for key, values in found[name].columns(name).items()}
    return columns


def _table(rows: list[dict[str, Any]], without: tuple[str, ...]) -> pd.DataFrame:
    table = pd.DataFrame(rows).dropna(axis=1, how="all")
    return table[[name for name in table if not name.startswith(without)]]
