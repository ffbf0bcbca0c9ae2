"""What lies ahead of patients who have already been free of events for some time, with times counted from now.

Any model's curves serve, since the incidence from now on is its rise from now, over the survival until now.
"""

import shlex
from typing import NamedTuple

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.table.questions import typed_key
from survcli.errors import counted
from survcli.losses.prediction import Prediction
from survcli.models.base import SurvivalModel
from survcli.outcomes import Outcome
from survcli.stats.curves import FEW_AT_RISK

ROWS_PER_BLOCK = 256
MAX_SPANS = 1024  # of time, over which a curve is summed. A curve with no more steps than this is summed exactly.
LEAST_SURVIVAL = 1e-9  # until now, below which a ratio to it is rounding error
ROUNDING = 1e-12  # of a sum of two times


class Remaining(NamedTuple):
    """Whatever would end after the `follow_up` is NaN."""

    incidence: Floats  # [rows, causes, times], within each time from now
    restricted_mean: Floats  # [rows, times], the expected time free of events within it
    median: Floats  # [rows]


def well_followed(outcome: Outcome) -> float:
    """Return the last time to which enough rows were followed. A curve from now may rest on its tail alone."""
    return float(np.sort(outcome.time)[-FEW_AT_RISK:][0])


def remaining(model: SurvivalModel, patients: Cohort, times: Floats, follow_up: float) -> Remaining:
    """Predict from the time that each patient has `survived`. Like times are taken together, and share their work."""
    assert patients.survived is not None
    order, blocks = patients.survived.argsort(), []
    edges, has_steps = _spans(model, follow_up)
    for rows in np.split(order, range(ROWS_PER_BLOCK, len(order), ROWS_PER_BLOCK)):
        prediction, start = model.predict(patients[rows]), patients.survived[rows]
        if takes_entry(model):  # which is exact however unlikely it was to get so far
            prediction = prediction.after(start)
        blocks.append(_ahead(prediction, start[:, None], times, edges, has_steps))
    return Remaining(*(np.concatenate(parts)[order.argsort()] for parts in zip(*blocks, strict=True)))


def takes_entry(model: SurvivalModel) -> bool:
    """Return whether the model's own curves can start at a row's entry."""
    with_loss = model.as_loss_model()
    return with_loss is not None and not with_loss.loss.is_subdistribution


def ends_from(start: Floats, times: Floats) -> Floats:
    """Return each `start` [rows, 1] plus each time. 0.1 + 0.7 must not fall short of an event at 0.8."""
    return (start + times) * (1 + ROUNDING)


def is_beyond(start: Floats, times: Floats, follow_up: float) -> np.ndarray:
    """Flag the times from each `start` [rows, 1] that end after the training follow-up, [rows, times]."""
    return start + times > follow_up * (1 + ROUNDING)


def _spans(model: SurvivalModel, follow_up: float) -> tuple[Floats, bool]:
    """Return the edges of spans that divide the follow-up, and whether the curves are level within each."""
    with_loss = model.as_loss_model()
    if with_loss is None or not with_loss.loss.has_steps:
        return follow_up * np.linspace(0, 1, MAX_SPANS + 1) ** 2, False
    knots = np.asarray(with_loss.loss.knots)
    kept = knots[np.linspace(0, len(knots) - 1, MAX_SPANS).round().astype(int)]
    return np.union1d([0, follow_up], kept[kept < follow_up]), len(knots) <= MAX_SPANS


def _ahead(prediction: Prediction, start: Floats, times: Floats, edges: Floats, has_steps: bool) -> Remaining:
    """Return what remains after each row's `start`, [rows, 1]."""
    follow_up, middles = edges[-1], np.append((edges[:-1] + edges[1:]) / 2, edges[-1])
    ends = ends_from(start, times)
    grid = np.unique(np.concatenate([start[:, 0], ends.ravel(), middles]))
    incidence = prediction.incidence(grid)
    until_now = np.take_along_axis(incidence, np.searchsorted(grid, start)[None], 2)
    free = 1 - until_now.sum(0)
    incidence = ((incidence - until_now) / np.where(free > LEAST_SURVIVAL, free, np.nan)).clip(0, 1)
    by_time = np.take_along_axis(incidence, np.searchsorted(grid, ends)[None], 2)

    survival = 1 - incidence[..., np.searchsorted(grid, middles)].sum(0)
    means = np.array([(survival[:, :-1] * np.diff(edges.clip(start, start + time))).sum(1) for time in times])
    has_fallen = survival <= 0.5
    first, rows = has_fallen.argmax(1), np.arange(len(start))
    median = edges[first]
    if not has_steps:
        before = np.maximum(first - 1, 0)
        higher, lower = survival[rows, before], survival[rows, first]
        median = middles[first] - (middles[first] - middles[before]) * (0.5 - lower) / (higher - lower).clip(1e-300)
    unknown = is_beyond(start, times, follow_up)
    return Remaining(
        np.where(unknown, np.nan, by_time).swapaxes(0, 1),
        np.where(unknown, np.nan, means.reshape(len(times), len(start)).T),
        np.where(has_fallen.any(1), (median - start[:, 0]).clip(0), np.nan),
    )


def about_remaining(model: SurvivalModel, survived: Floats, times: Floats, follow_up: float) -> list[str]:
    """Say what the columns mean when their times count from now."""
    sentences = [
        "Times count from now, and every row is taken to be free of events so far. S_<time> is the chance of lasting "
        "that much longer, and restricted_mean_<time> how much of that time is expected to be free of events. risk and "
        "risk_group take no account of the time survived."
    ]
    if late := int(is_beyond(survived[:, None], times, follow_up).any(1).sum()):
        sentences.append(
            f"Hardly any training patients were followed beyond {follow_up:g}, so whatever would end later is blank, "
            f"in {counted(late, 'row')}. Shorter times leave fewer blanks."
        )
    if len(times) and (with_loss := model.as_loss_model()) and with_loss.loss.has_steps:
        spans = np.column_stack([survived, ends_from(survived, times[:1])])
        first, last = np.searchsorted(np.asarray(with_loss.loss.of_interest.knots), spans, "right").T
        if quiet := int(((first == last) & ~is_beyond(survived, times[:1], follow_up)).sum()):
            sentences.append(
                f"In {counted(quiet, 'row')}, no training patient had the event within the next {times[0]:g}, so its "
                "risk is given as 0. That is too low; longer times rest on more events."
            )
    return sentences


def about_unused_times(column: str | None, model: SurvivalModel) -> str:
    """Say which question was answered, if the table holds the time column."""
    if column is None:
        return ""
    entry = f" {typed_key('entry', column)} allows for that time too, but keeps counting from time zero." * takes_entry(
        model
    )
    return (
        f'Column "{column}" was not used: each curve starts at time zero, as for someone who has just begun. If it is '
        f"the time already survived, add --survived {shlex.quote(column)} to count from now.{entry}"
    )
