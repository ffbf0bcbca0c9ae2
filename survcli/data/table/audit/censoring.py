"""Is the censoring what survcli takes it for? It must mean that the event is still to come, at an unknown time."""

import re
from collections.abc import Mapping

import numpy as np

from survcli.arrays import Flags, Floats
from survcli.data.table.audit.evidence import CLEAR, sample_rows
from survcli.data.table.audit.follow_up import is_death
from survcli.data.table.layout import Layout
from survcli.data.table.names import DEATH, mentions
from survcli.data.table.questions import Question
from survcli.data.table.unused import possible_times
from survcli.data.table.values import Values
from survcli.outcomes import Feature

STAY = re.compile(r"\blos\b|\bstay\b|(icu|hosp\w*) days|days in (icu|hosp)|to disch|disch\w* ?(offset|time|date)")
IN_HOSPITAL = re.compile(r"disch|dispos|\bin ?(hosp|patient|icu)|(hosp\w*|icu|unit) ?(exp|dea|die|mort|out)|\bhome\b")
BOUNDS_TO_TRY = 60  # columns
NOT_FITTED = "survcli fits only right-censored times, and taking either bound for the time would bias the risks."


def refuse_intervals_of_time(
    values: Values, layout: Layout, names: Mapping[str, str], time: Floats, event: Floats
) -> None:
    """Refuse an event that is known only to lie between two columns, of which data.time is one.

    The day of a death is known, so a last contact before it is no bound.
    """
    is_exact = is_death(values, names["event"], event == 1) or mentions(DEATH, names["time"])
    if is_exact or names["time"] in layout.trusted(values.frame):
        return
    rows = sample_rows(event == 1)
    taken = {*names.values(), *layout.trusted(values.frame)} - {names.get("censor_time")}
    others = [name for name in list(values.frame.columns)[:BOUNDS_TO_TRY] if name not in taken]
    values = values[rows] if len(rows) < len(time) else values
    time, had_event, censored = time[rows], event[rows] == 1, event[rows] == 0
    for name, other in possible_times(values, others, layout, time).items() if censored.sum() >= 5 else ():
        are_bounds = _are_bounds(other, time, had_event, censored) or _are_bounds(time, other, had_event, censored)
        if are_bounds and not mentions(DEATH, name):
            raise Question(
                f'the times seem to be interval-censored: each event lies between "{name}" and "{names["time"]}".\n'
                f'{NOT_FITTED} Only if "{names["time"]}" is the exact time can it be taken as it is.',
                trust=[names["time"]],
            )


def _are_bounds(lower: Floats, upper: Floats, had_event: Flags, censored: Flags) -> bool:
    """Return whether each event lies between two times, while the upper is blank for the censored or repeats the lower.

    Two endpoints repeat each other too. But visits are evenly spaced, and some events come before the first.
    """
    widths = (upper - np.nan_to_num(lower))[had_event]
    is_open = (lower >= 0) & ~(np.abs(upper - lower) > 0)
    if not (widths >= 0).all() or (lower < upper)[had_event].sum() < CLEAR or is_open[censored].mean() < 0.98:
        return False
    are_visits = widths.std() < 0.6 * widths.mean() or (lower[had_event] == 0).mean() > 0.15
    return bool(np.isnan(upper[censored]).mean() > 0.5 or are_visits)


def discharge_questions(
    values: Values, layout: Layout, names: Mapping[str, str], time: Floats, event: Floats
) -> list[Question]:
    """Ask whether the "censored" left hospital alive, after which they cannot die there."""
    censored, last_event = event == 0, np.fmax.reduce(time[event == 1], initial=0)
    if layout.competing is not None or Feature.COMPETING not in layout.supports:
        return []
    labels = list(values.categories(names["event"])[censored].dropna().unique())
    is_a_stay = any(mentions(IN_HOSPITAL, text) for text in (names["event"], *labels)) or mentions(STAY, names["time"])
    if not is_a_stay or len(labels) != 1 or (time[censored] < last_event).mean() < 0.5:
        return []
    text = (
        f'follow-up seems to end with a stay in hospital, so {labels[0]} in "{names["event"]}" would be no censoring.\n'
        "One way of leaving competes with the other, as discharge alive does with death in hospital. Counted as a "
        "censoring, it makes the risks far too high."
    )
    return [Question(text, options={"those patients were only lost from sight": {"competing": []}}, competing=labels)]
