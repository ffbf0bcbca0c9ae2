"""Is a value a code? A 999, a −3 or a placeholder date that stands for "unknown" would be fitted as a measurement."""

import re
from collections.abc import Callable, Collection

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.data.table.numbers import by_chunks, count_each, widened
from survcli.data.table.questions import Question
from survcli.data.table.values import Values
from survcli.errors import listing

CONVENTIONAL = re.compile(r"-?(9+[5-9]|9|8{2,}|7{2,}|6{3,})(\.9+)?")
LARGE_CODES = (999, 9999, 99999, -999, -9999)
MAX_CODES = 4  # of one column, at one end
WIDE = 200  # columns; among so many, a few extreme values happen by chance
REPEATS_IF_WIDE = 5
YEARS_APART = 5 * 365


def code_questions(values: Values, table: pd.DataFrame, trusted: Collection[str]) -> list[Question]:
    """Ask about the codes in each numeric column of `table`, whose rows are those of `values`."""
    numeric = table.select_dtypes("number")
    repeats = REPEATS_IF_WIDE if numeric.shape[1] > WIDE else 1
    questions = []
    for places, chunk in by_chunks(numeric):
        flagged = _worth_a_look(chunk.T, repeats)
        for name, numbers in zip(numeric.columns[places][flagged], widened(chunk[flagged]), strict=True):
            if name not in trusted and (codes := numeric_codes(numbers, repeats)):
                rows = np.isin(numbers, codes)
                questions.append(code_question(values, name, rows, span_of(numbers[~rows])))
    return questions


def code_question(values: Values, name: str, rows: Flags, others: str) -> Question:
    spellings = values.frame.spellings(rows, name)
    return Question(
        f'column "{name}" has {listing(spellings)} in {values.frame.where(rows)}, while its other values run from '
        f"{others}.\nThat looks like a code for a missing value.",
        trust=[name],
        missing=[f"{name}={spelling}" for spelling in spellings],
    )


def span_of(numbers: Floats, spell: Callable[[float], str] = "{:g}".format) -> str:
    return f"{spell(np.nanmin(numbers))} to {spell(np.nanmax(numbers))}"


def numeric_codes(numbers: Floats, min_repeats: int = 1) -> list[float]:
    """Return the values of a column that look like codes."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(distinct) < 3:
        return []
    codes = _beyond(distinct, counts, min_repeats) + _beyond(-distinct[::-1], counts[::-1], min_repeats, sign=-1)
    codes += _negative(distinct, counts, min_repeats) + _spikes(distinct, counts)
    # A dose may be zero for many, but a weight or an age that is zero for a few was not recorded.
    if distinct[0] == 0 and len(distinct) > 10 and distinct[1] > np.ptp(distinct[1:]) / 2:
        is_rounded = np.allclose(distinct, distinct.round(1))  # unlike the logarithm of a count
        codes += [0.0] if is_rounded and min_repeats == 1 and 3 <= counts[0] < counts.sum() / 10 else []
    return sorted(set(codes)) if len(set(codes)) < len(distinct) - 1 else []


def placeholder_dates(days: Floats) -> list[float]:
    """Return the dates that lie further from the others than those lie from each other: much further, if only once."""
    distinct, counts = np.unique(days[~np.isnan(days)], return_counts=True)
    if len(distinct) < 10:
        return []
    inner = distinct[MAX_CODES - 1 : len(distinct) - MAX_CODES + 1]
    reach = max(np.ptp(inner), YEARS_APART)
    distance = np.maximum(inner[0] - distinct, distinct - inner[-1])
    return distinct[distance > np.where(counts > 1, reach, 4 * reach)].tolist()


def _worth_a_look(matrix: Floats, repeats: int) -> Flags:
    """Flag the columns that have a whole number, or a run of nines, at one end, or a large code anywhere."""
    flagged = np.zeros(matrix.shape[1], bool)
    for end in (np.fmin.reduce(matrix), np.fmax.reduce(matrix)):
        is_round = (end == np.floor(end)) | (np.abs(end) % 100 > 99.8) | (np.abs(end) % 10 > 9.8)
        flagged |= is_round & (count_each((matrix == end).T) >= repeats)
        far = np.flatnonzero(np.abs(end) > LARGE_CODES[0])
        flagged[far] |= np.isin(matrix[:, far], LARGE_CODES).sum(0) >= REPEATS_IF_WIDE
    return flagged


def _beyond(distinct: Floats, counts: np.ndarray, min_repeats: int, sign: int = 1) -> list[float]:
    """Return the highest values, if a gap sets them apart. The rounder they are, the smaller the gap may be."""
    for number in range(min(MAX_CODES, len(distinct) - 2), 0, -1):
        top, rest, repeats = distinct[-number:], distinct[:-number], counts[-number:].sum()
        gap, span, smallest = top[0] - rest[-1], np.ptp(rest), np.abs(top).min()
        spelled = [f"{sign * value:.15g}" for value in top]
        if repeats < min_repeats:
            continue
        if all(map(CONVENTIONAL.fullmatch, spelled)) or set(spelled) <= {"7", "8", "9"}:
            if smallest < 10:  # a 9 is a code only beside a few grades
                are_grades = sign > 0 and rest[0] in (0, 1) and (np.diff(rest) == 1).all()
                is_code = repeats >= 3 and (gap >= 4 if are_grades else sign < 0 and gap > span)
            elif repeats == 1:
                is_code = gap > 3 * span and (smallest > 900 or gap > 10 * span)
            else:
                spacing = np.diff(rest[-4:]).max()
                is_code = gap > span or (counts[-number:].max() >= 3 and gap > max(span / 5, 4 * spacing))
        else:
            is_round = not (top % 1).any() and smallest > 0 and counts[-number:].min() >= 3
            is_code = is_round and len(rest) >= 10 and gap > 5 * span and 3 * repeats < counts.sum()
        if is_code:
            return (sign * top).tolist()
    return []


def _negative(distinct: Floats, counts: np.ndarray, min_repeats: int) -> list[float]:
    """Return the few negative whole numbers of a column that is otherwise never negative."""
    number = int((distinct < 0).sum())
    low, rest = distinct[:number], distinct[number:]
    if not 0 < number <= MAX_CODES or len(rest) < 2 or (low % 1).any() or counts[:number].sum() < max(min_repeats, 2):
        return []
    step = np.diff(rest[:3]).max()
    if np.diff(distinct[: number + 1]).max() > 1.5 * step and not np.array_equal(-low[::-1], rest[-number:]):
        return low.tolist()
    # −1 beside 0, 1 and 2 may be the end of a scale, but not beside a long run of counts.
    return [-1.0] if low.tolist() == [-1] and len(rest) > 15 and not (rest % 1).any() and counts[0] >= 5 else []


def _spikes(distinct: Floats, counts: np.ndarray) -> list[float]:
    """Return the large codes that lie among real values, but are far commoner than their neighbours."""
    found = []
    for at in np.flatnonzero(np.isin(distinct, LARGE_CODES)).tolist():
        neighbours = np.delete(counts[max(at - 10, 0) : at + 11], min(at, 10))
        if len(neighbours) >= 10 and counts[at] >= REPEATS_IF_WIDE + 3 * neighbours.max():
            found.append(float(distinct[at]))
    return found
