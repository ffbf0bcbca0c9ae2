"""A sweep over cohorts or seeds is a benchmark whose fits are runs, and gets the same tables."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from survcli.commands.benchmark.fits import Row, digest_of_ids
from survcli.commands.benchmark.plan import as_line
from survcli.errors import InputError
from survcli.evaluation.predictions.survival import SurvivalPredictions, are_of_survival
from survcli.evaluation.section import Section
from survcli.store.contents import FinishedRun
from survcli.store.folder import Status, StoredRun
from survcli.store.sweep import Sweep
from survcli.validation.benchmark import FAILED, FINISHED, SCORES, compare_methods

SEEDS = ("split.seed", "seed")
SCORING = (
    "The scores are those that each run stored. So Uno's C runs to the run's last horizon, and the integrated Brier "
    "score from its first horizon to its last. A run keeps no whole curves for D-calibration, and no trials."
)


def compare_sweep(sweep: Sweep) -> tuple[Section, bool] | None:
    """Return the tables, and whether all runs share their test patients. Without cohorts or seeds, return None."""
    settings, runs = pd.DataFrame(sweep.settings()), {int(run.folder.name): run for run in sweep.runs()}
    if not any(key in SEEDS or key.startswith(("data", "split")) for key in settings):
        return None
    rows = [row | {"run": number} for number, run in runs.items() for row in _rows_of(run)]
    fits = pd.DataFrame(rows).reindex(columns=list(dict.fromkeys(["patients", *(key for row in rows for key in row)])))
    if fits["patients"].isna().all():
        return None
    patients = fits.groupby("run")["patients"].first().dropna()
    seeds = [key for key in settings if key in SEEDS]
    of_cohort = [key for key in settings if key not in seeds and _changes(key, settings, patients)]
    if not seeds and not of_cohort:
        return None
    of_method = [key for key in settings if key not in (*seeds, *of_cohort)]
    first = next(iter(runs.values())).config()
    names = {
        "cohort": _names(settings[of_cohort], first["data"].get("path") or first["data"]["name"]),
        "method": _names(settings[of_method], first["model"]["name"]),
        "repeat": settings.groupby(seeds, sort=False).ngroup() if seeds else pd.Series(0, settings.index),
    }
    fits = fits.join(pd.DataFrame(names), on="run")
    if (fits.groupby(["cohort", "repeat"])["patients"].nunique() > 1).any():
        raise InputError("the sweep's methods have different test patients.\nGive them the same data and split.")
    return compare_methods(fits, "c_index") + Section(scoring_methods=[SCORING]), patients.nunique() == 1


def _changes(key: str, settings: pd.DataFrame, patients: pd.Series) -> bool:
    """Return whether runs that differ only in this key can have other test patients, or other outcomes."""
    others = settings.drop(columns=key).assign(**{key: ""}).agg(tuple, axis=1)
    return key.startswith(("data", "split")) and bool((patients.groupby(others).nunique() > 1).any())


def _names(settings: pd.DataFrame, otherwise: str) -> pd.Series:
    """Name each run by its values of these keys. An option or a file needs no key before it."""
    if list(settings) in (["data"], ["data.path"], ["model"], ["loss"], ["model._target_"]):
        return settings.iloc[:, 0]
    return pd.Series([as_line(keys) or otherwise for keys in settings.to_dict("index").values()], settings.index)


def _rows_of(stored: StoredRun) -> Iterator[Row]:
    """Yield the row of a run, or of each of its folds. One that has no test patients' survival yields none."""
    if stored.status is not Status.FINISHED:
        yield {"status": FAILED, "error": f"run {stored.folder.name} is {stored.status}; survcli runs says why"}
        return
    run = FinishedRun.open(stored.folder)
    rows, metrics = run.predictions(), run.metrics()
    if not are_of_survival(rows) or not metrics.get("test"):
        return
    tested = SurvivalPredictions(rows).by_split()["test"]
    outcomes = tested.rows.filter(["id", "fold", *tested.outcome_columns]).astype(str).agg(" ".join, axis=1)
    shared = {"status": FINISHED, "patients": digest_of_ids(outcomes), "seconds": run.record["seconds"].get("fit")}
    shared["alert"] = next(iter(run.record.get("alerts", [])), None)
    scores: list[dict[Any, Any]] = [metrics["test"]]
    if tested.folds is not None:
        scores = run.tables()["folds"].to_dict("records")
        shared["seconds"] = shared["seconds"] and shared["seconds"] / (len(scores) + 1)
    for own in scores:
        ids = tested.ids if tested.folds is None else tested.ids[tested.folds.astype(str) == str(own["fold"])]
        sizes = {"test_set": digest_of_ids(ids), "tested_per_trained": len(ids) / (len(rows) - len(ids))}
        yield shared | sizes | {name: own.get(name) for name in ("fold", *SCORES)}
