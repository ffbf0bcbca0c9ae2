"""The rule of five: whatever may leave the machine describes no group of fewer than five patients.

Counts go through `hidden_counts`. A sentence marks what it quotes of one patient as `private`. `Mask` takes that, and
the labels that few patients have, out of everything that is written for others to read.
"""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Indices

FEWEST_SHOWN = 5  # patients; to describe fewer, beside what they have in common, is to give a patient's row
FEW, HIDDEN, WITHHELD, OTHER = f"<{FEWEST_SHOWN}", "hidden", "(withheld)", "(other)"
GRADE = re.compile(r"\d|I{1,3}|IV")  # such a label says nothing of who has it
COUNTS = ("n", "events", "competing_events")  # the columns of a table of groups
# A label that is short, a number or one of the report's own words, is known only by its place in a sentence.
OWN_WORDS = re.compile(
    r".{1,2}|[\d.,+-]+|low(er)?|middle|high(er)?|\(?(other|missing)\)?|unknown|none|not|yes|all|any|both|one|two|"
    r"first|last|train(ing)?|val(idation)?|test|event|death|censored|risk|model|mean|median|time|early|late|new|"
    r"small|large|and|the|per|few|more|less|better|worse|same|positive|negative|normal|reference|category|number|date",
    re.IGNORECASE,
)
OPENS, CLOSES = "\u2063", "\u2064"  # invisible, so that a sentence reads the same with them


def private(text: object) -> str:
    """Mark a part of a sentence, such as patients' ids, to be shown in the terminal and nowhere else."""
    return f"{OPENS}{in_full(str(text))}{CLOSES}"


def in_full(sentence: str) -> str:
    return sentence.replace(OPENS, "").replace(CLOSES, "")


def is_few(counts: Any) -> Any:
    return (counts > 0) & (counts < FEWEST_SHOWN)


def rare_labels(column: pd.Series, people: Indices) -> list[str]:
    """Return the labels of a category that fewer than five people have, apart from mere grades."""
    labels, size = column.cat.categories, int(people.max(initial=0)) + 1
    codes = column.cat.codes.to_numpy(np.int64)
    holders = np.bincount(pd.unique((codes * size + people)[codes >= 0]) // size, minlength=len(labels))
    return [str(label) for label in labels[is_few(holders)] if not GRADE.fullmatch(str(label))]


def rare_pooled(column: pd.Series, rare: Sequence[str]) -> pd.Series:
    """Return a category in which "(other)" replaces the `rare` labels."""
    if not rare:
        return column
    kept = [label for label in column.cat.categories if str(label) not in {*rare, OTHER}]
    return column.cat.set_categories([*kept, OTHER]).fillna(OTHER).where(column.notna())


def hidden_counts(counts: np.ndarray, has_total: bool = False) -> np.ndarray:
    """Return what to print in place of each count, [levels, groups], or "" where the count itself can be printed.

    Each group's size is taken to be public. If it `has_total`, the first column is the sum of the others. A count
    from 1 to 4 is hidden with enough others that subtraction cannot recover it, and those are given as ranges.
    """
    texts, few = np.full(counts.shape, "", object), is_few(counts)
    few |= np.outer(counts.any(1), is_few(counts.sum(0)))  # in a tiny group, even a zero tells about its patients
    if not few.any():
        return texts
    rows, columns = _two_or_more(few.any(1), counts.sum(1)), few.any(0)
    if has_total and columns[0]:
        columns = np.ones_like(columns)
    elif has_total:
        columns[1:] = _two_or_more(columns[1:], counts[:, 1:].sum(0))
    block = counts[np.ix_(rows, columns)]
    is_small = block < FEWEST_SHOWN
    low, high = np.where(is_small, 0, FEWEST_SHOWN), np.where(is_small, FEWEST_SHOWN - 1, block.sum())
    for axis in (0, 1, 0, 1) if has_total and not columns[0] else (0,):  # what a reader can work out from the sums
        total, least, most = (each.sum(axis, keepdims=True) for each in (block, low, high))
        low, high = np.maximum(low, total - (most - high)), np.minimum(high, total - (least - low))
    ranges = np.where(is_small, FEW, np.vectorize("{:,} to {:,}".format)(low, high))
    texts[np.ix_(rows, columns)] = HIDDEN if (is_few(block) & (low == high)).any() else ranges
    return texts


def without_small_counts(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of groups with its `hidden_counts`, or their curves without the small numbers at risk.

    The counts may be numbers or text. Those of each covariate's groups add up to a known total.
    """
    if "group" in table and "at_risk" in table:
        return table.assign(at_risk=table["at_risk"].astype(object).mask(is_few(_numbers(table["at_risk"])), FEW))
    is_by_random_fold = "fold" in table and _numbers(table["fold"]).tolist() == list(range(1, len(table) + 1))
    if "events" not in table or is_by_random_fold:
        return table
    blocks = pd.factorize(table["covariate"])[0] if "covariate" in table else np.zeros(len(table), int)
    for name in table.filter(COUNTS):
        counts, texts = _numbers(table[name]), np.full(len(table), "", object)
        for block in np.unique(blocks[is_few(counts)]):
            texts[blocks == block] = hidden_counts(counts[blocks == block, None])[:, 0]
        if (is_hidden := (texts != "") & (counts > 0)).any():
            table = table.assign(**{name: table[name].convert_dtypes().astype(object).mask(is_hidden, texts)})
    return table


def _numbers(counts: pd.Series) -> Indices:
    return pd.to_numeric(counts, errors="coerce").fillna(0).to_numpy(int)


def _two_or_more(chosen: Flags, sizes: np.ndarray) -> Flags:
    """Return the flags, with the smallest other that is not empty if only one is set."""
    others = np.flatnonzero(~chosen & (sizes > 0))
    if chosen.sum() > 1 or not len(others):
        return chosen
    return chosen | (np.arange(len(chosen)) == others[sizes[others].argmin()])


class Mask:
    """Replaces what is `private`, and each column's `rare` labels, which become "(rare 1)", "(rare 2)" and so on."""

    def __init__(self, rare: Mapping[str, Sequence[str]]) -> None:
        self.rare = {name: labels for name, labels in rare.items() if labels}
        distinct = dict.fromkeys(label for labels in self.rare.values() for label in labels)
        self.aliases = {label: f"(rare {number})" for number, label in enumerate(distinct, 1)}

    def text(self, text: str) -> str:
        text = re.sub(f"{OPENS}.*?{CLOSES}", WITHHELD, text, flags=re.DOTALL)
        return self._pattern.sub(self._aliased, text) if self.aliases else text

    def table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Mask the headings and the text. One of our own words is a label only in a row that names its column."""
        texts = table.select_dtypes(exclude=["number", "bool"]).astype(object)
        masked = table.copy(deep=False)
        for heading, cells in texts.items():
            changes = {cell: self.text(cell) for cell in cells.dropna().unique() if isinstance(cell, str)}
            new = cells.replace({old: new for old, new in changes.items() if new != old})
            for name, labels in self.rare.items():
                if (is_label := cells.isin(labels)).any():
                    new = new.mask(is_label & texts.eq(name).any(axis=1), cells.map(self.aliases))
            if not new.equals(cells):
                masked[heading] = new
        return masked.rename(columns=lambda heading: self.text(heading) if isinstance(heading, str) else heading)

    def values(self, values: Any) -> Any:
        """Mask nested lists and dictionaries, such as a model. Every text that is a rare label gets its alias."""
        if not self.aliases:
            return values
        if isinstance(values, str):
            return self.aliases.get(values) or self.text(values)
        if isinstance(values, Mapping):
            return {self.text(key) if isinstance(key, str) else key: self.values(each) for key, each in values.items()}
        if isinstance(values, list | tuple) and set(map(type, values)) != {float}:  # weights may be millions
            return [self.values(each) for each in values]
        return values

    def _aliased(self, found: re.Match[str]) -> str:
        before, label = (each for each in found.groups() if each is not None)
        return before + self.aliases[label]

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Match a label in the place of one, and any that is no word of ours anywhere."""

        def any_of(labels: Sequence[str]) -> str:
            return f"({'|'.join(map(re.escape, sorted(labels, key=len, reverse=True)))})(?!\\w|[.,]\\d)"

        places = [f'({re.escape(name)}"?(?: ?= ?| is |: )){any_of(labels)}' for name, labels in self.rare.items()]
        places.append(f'("|against |LP_|S0_){any_of(list(self.aliases))}')
        if names := [label for label in self.aliases if not OWN_WORDS.fullmatch(label)]:
            places.append(f"(?<!\\w)(){any_of(names)}")
        return re.compile("|".join(places))
