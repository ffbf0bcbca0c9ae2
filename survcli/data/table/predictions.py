"""The predictions table, which a run writes and which any other tool may supply.

Its columns are `id`, `split`, `time`, `event`, `risk` and `S_<time>`, and where they apply `fold`, `stratum`,
`risk_group`, `cost`, `squared_error`, `weight`, `censoring_risk`, `last_free`, `entry` with `expected_events`, and
`competing` with `F_<time>`.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.roles import ROLES
from survcli.data.splits import roles_from_labels
from survcli.data.table.identifiers import patient_ids
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import censored_at, read_outcome
from survcli.data.table.questions import Question
from survcli.data.table.read.frame import Frame
from survcli.data.table.reported import Reported, read_reported
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome

TIME = r"(\d+(?:[.,]\d+)?(?:[eE][+-]?\d+)?)"
SURVIVAL_COLUMN = re.compile(f"[sS]_{TIME}")
INCIDENCE_COLUMN = re.compile(f"F_{TIME}")  # f_1 is more likely a feature

VISIT_COLUMN = re.compile(r"cluster|landmark_.+_F_.+", re.IGNORECASE)
ROUNDING = 1e-6
SUM_ROUNDING = 0.011  # of an incidence and a survival that were each written with two decimals
OVERLAP_ROUNDING = 1e-9  # of the time


def time_key(time: float) -> str:
    """Return '365' for 365.0."""
    return np.format_float_positional(time, trim="-")


def survival_columns(times: Floats) -> list[str]:
    return [f"S_{time_key(time)}" for time in times]


def incidence_columns(times: Floats) -> list[str]:
    return [f"F_{time_key(time)}" for time in times]


def numbers_in(table: pd.DataFrame, names: list[str]) -> Floats:
    """Return these columns, [rows, names]. Selecting them all at once would take pandas ten times as long."""
    return np.array([table[name].to_numpy(float) for name in names]).reshape(len(names), len(table)).T


def tested_once(rows: pd.DataFrame) -> Flags:
    """Flag the rows that pooled results count. A patient whom several folds test counts in one, picked by a hash."""
    if "fold" not in rows or rows["id"].is_unique:
        return np.ones(len(rows), bool)
    lots = pd.util.hash_pandas_object(rows[["id", "fold"]].astype(str), index=False).reset_index(drop=True)
    same = [rows[name].to_numpy() for name in ("id", "time") if name in rows]  # ids may start again in each fold
    return (lots == lots.groupby(same, dropna=False).transform("min")).to_numpy()


def outcome_columns(outcome: Outcome) -> pd.DataFrame:
    return outcome.to_frame().astype({"event": int})


def columns_by_time(names: Iterable, pattern: re.Pattern) -> dict[float, str]:
    """Return the matching columns by their times, in order."""
    matches = filter(None, map(pattern.fullmatch, names))
    return dict(sorted((float(match[1].replace(",", ".")), match[0]) for match in matches))


def read_predictions(
    path: Path, layout: Layout, typed: Collection[str], remarks: Remarks, reported: Reported
) -> pd.DataFrame:
    """Return the file as a predictions table. `typed` are the keys that the user gave, such as "data.weight"."""
    values = layout.values(layout.open(str(path), [*layout.expected, "risk"]), remarks)
    if values.frame.matches("visit") and any(map(VISIT_COLUMN.fullmatch, values.frame.columns)):
        raise InputError(f"{path.name} holds visits, not patients.\nEvaluate the run's folder instead.")
    layout = _with_usual_columns(layout, values.frame, typed)
    outcome, complete = read_outcome(values, layout, remarks)
    values = values[complete]
    if layout.competing is None and outcome.competing is None and values.frame.matches("competing"):
        outcome.require_exact_times('the column "competing"')
        outcome = replace(outcome, competing=_competing_causes(values, outcome))
    if "outcome_sampled" in values.frame.columns:
        outcome = replace(outcome, outcome_sampled=np.ones(len(outcome), bool))

    predictions = _scored_columns(values, layout).join(
        [_curves(values, outcome), _reported_columns(values, layout, outcome, reported)]
    )
    ids = pd.Index(predictions.pop("id"))
    cohort = censored_at(Cohort(ids, predictions, outcome), layout.censor_at, layout.time_unit, remarks)
    ended, columns = cohort.outcome, cohort.covariates
    if outcome.competing is not None and ended.competing is None:  # the predictions are still incidences
        ended = replace(ended, competing=pd.Categorical([None] * len(ended)))
    first = pd.DataFrame({"id": cohort.ids, "split": columns.pop("split")})
    predictions = pd.concat([first, outcome_columns(ended), columns], axis=1)
    _check_rows(predictions, values.frame.name)
    return predictions


def _with_usual_columns(layout: Layout, frame: Frame, typed: Collection[str]) -> Layout:
    """Take the columns `last_free`, `entry` and `weight` as a run's file means them, unless the user says otherwise."""
    if "data.interval" not in typed and not layout.current_status and frame.matches("last_free"):
        layout = layout.replace(interval=("last_free", layout.time))
    if "data.entry" not in typed and frame.matches("entry"):
        layout = layout.replace(entry="entry")
    if "data.weight" not in typed and frame.matches("weight"):
        if not _is_from_a_run(frame):
            raise Question(
                f'{frame.name} has a column "weight". If that is a body weight, add data.weight=null.\n'
                "Otherwise it is taken to hold sampling weights.",
                weight="weight",
            )
        layout = layout.replace(weight="weight")
    return layout


def _is_from_a_run(frame: Frame) -> bool:
    return {"id", "split", "risk_group"} <= set(frame.columns)


def _competing_causes(values: Values, outcome: Outcome) -> pd.Categorical:
    """Read the column `competing`, which names each competing event's cause and is blank elsewhere."""
    name = values.frame.find("competing", "a predictions file")
    if _is_from_a_run(values.frame):  # a cause may be called "unknown"
        values = values.protecting(filter(None, values.frame.text(name).unique().to_pylist()))
    causes = values.categories(name)
    if (both := outcome.event & (causes.codes >= 0)).any():
        raise Question(
            f'column "{name}" names a competing cause in {values.frame.where(both, name)}, which had the event.\n'
            "Leave it blank unless a row ends in a competing event, or read it as a status such as 0 and 1.",
            competing=[name],
        )
    return causes


def _scored_columns(values: Values, layout: Layout) -> pd.DataFrame:
    """Return all the columns apart from the outcome and the curves."""
    frame = values.frame

    def optional(name: str | None, default: str) -> str | None:
        return frame.find(name or default, "a predictions file") if name or frame.matches(default) else None

    split = optional(None, "split")
    columns = pd.DataFrame(
        {
            "id": patient_ids(values, optional(layout.id, "id")),
            "split": np.array(ROLES)[roles_from_labels(values.categories(split), split)] if split else "test",
            "risk": _complete_numbers(values, frame.find("risk", "a predictions file; higher is worse")),
        }
    )
    for name, column in (("fold", optional(None, "fold")), ("stratum", optional(layout.strata, "stratum"))):
        if column:
            columns[name] = values.strata(column)
    if column := optional(None, "censoring_risk"):
        columns["censoring_risk"] = values.numbers(column)
    # The expected events are those of each row's whole follow-up, which data.censor_at would shorten.
    if layout.entry and not layout.censor_at and (column := optional(None, "expected_events")):
        columns["expected_events"] = expected = _complete_numbers(values, column)
        cure = "Give each row's cumulative hazard from its entry to its time."
        frame.refuse(expected < 0, column, "is negative", cure)
    return columns


def _reported_columns(values: Values, layout: Layout, outcome: Outcome, reported: Reported) -> pd.DataFrame:
    """Return the subgroups and the comparator. A run's own file has them under their longer names."""
    frame, rows = values.frame, pd.RangeIndex(len(outcome))
    typed = {column: name for column, (_, name) in reported.columns.items() if column in frame.columns}
    layout = layout.replace(also_read_=(*typed, *reported.read_by(layout).also_read_))
    given = read_reported(values, layout, rows[:0])
    given = pd.DataFrame(index=rows) if given is None else given.rename(columns=typed)
    found = reported.taken_from(Cohort(rows, given.loc[:, ~given.columns.duplicated()], outcome)).reported
    reported.require(found, pd.Index(frame.columns), frame.name)
    return pd.DataFrame(index=rows) if found is None else found


def _curves(values: Values, outcome: Outcome) -> pd.DataFrame:
    """Return the columns F_<time> under competing risks, and otherwise S_<time>."""
    frame = values.frame
    survival, incidence = (columns_by_time(frame.columns, each) for each in (SURVIVAL_COLUMN, INCIDENCE_COLUMN))
    if outcome.competing is not None:
        if survival and not incidence:
            raise InputError(
                f"{frame.name} has competing events, so 1 − S_<time> is not the probability of the event.\n"
                "Give its cumulative incidence in columns F_<time>. To score a model that counted the competing "
                "events as censored, add data.competing=[]."
            )
        found = _probabilities(values, incidence, True)
    elif survival:
        found = _probabilities(values, survival, False)
        for time in found.keys() & incidence.keys():
            if (found[time] + values.numbers(incidence[time]) < 1 - SUM_ROUNDING).any():
                raise InputError(
                    f'"{incidence[time]}" and "{survival[time]}" sum to less than 1, so the predictions allow for '
                    "competing events, but no row is read as having one.\nSay which rows do, with data.competing."
                )
    else:
        found = {time: 1 - each for time, each in _probabilities(values, incidence, True).items()}
    letter = "S" if outcome.competing is None else "F"
    return pd.DataFrame({f"{letter}_{time_key(time)}": each for time, each in found.items()}, range(len(outcome)))


def _probabilities(values: Values, names: dict[float, str], rising: bool) -> dict[float, Floats]:
    """Read a curve's columns by time. Each must lie from 0 to 1, and go on from the one before."""
    kind, rule = "a survival probability", "S_<time> is the probability of no event"
    if rising:
        kind, rule = "a cumulative incidence", "F_<time> is the probability of the event"
    cure = f"Each {rule} by that time: from 0 to 1, and {'rising' if rising else 'falling'} with time."
    found, lowest, highest = {}, np.zeros(1), np.ones(1)
    for time, name in names.items():
        found[time] = column = _complete_numbers(values, name)
        wrong = (column < lowest - ROUNDING) | (column > highest + ROUNDING)
        values.frame.refuse(wrong, name, f"is not {kind}", cure)
        lowest, highest = (column, highest) if rising else (lowest, column)
    return found


def _check_rows(predictions: pd.DataFrame, file: str) -> None:
    """Refuse a patient who is in two splits, or is at risk twice at once."""
    same = ["id"] if "entry" in predictions else ["id", "time", "event"]
    twice = predictions.drop_duplicates([*same, "split"]).duplicated(same)
    if twice.any():
        raise InputError(
            f"{file} has {listing(predictions['id'][twice.index[twice]].unique())} in two splits.\n"
            "Keep each patient in one; for cross-validation, keep the out-of-fold rows and add a `fold` column."
        )
    if "entry" not in predictions:
        return
    rows = predictions[tested_once(predictions)].sort_values("entry")
    overlapping = rows["entry"] < rows.groupby("id")["time"].shift() * (1 - OVERLAP_ROUNDING)
    if overlapping.any():
        raise InputError(
            f"in {file}, the intervals of a patient overlap, for {listing(rows['id'][overlapping].unique())}.\n"
            "Each row must start at or after the end of the one before."
        )


def _complete_numbers(values: Values, name: str) -> Floats:
    numbers = values.numbers(name)
    values.frame.refuse(np.isnan(numbers), name, "has no prediction", "Fill in or remove those rows.")
    return numbers
