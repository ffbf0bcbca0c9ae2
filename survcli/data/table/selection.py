"""`data.where` keeps some rows, and `data.recode` replaces some values."""

import operator
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from survcli.arrays import Flags, Floats
from survcli.data.table.dates import days_since_epoch, holds_dates
from survcli.data.table.labels import label_key, label_of
from survcli.data.table.read.frame import Frame
from survcli.data.table.values import Values
from survcli.errors import InputError, suggestion

CONDITION = re.compile(r"(.+?) *(!=|<=|>=|==?|<|>) *(.*)")
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def rows_where(values: Values, conditions: Sequence[str], date_order: str | None, must_occur: bool) -> Flags:
    """Flag the rows that meet every condition. Several `=` conditions on one column are alternatives.

    If a value `must_occur`, one that no row has is taken for a typing error.
    """
    frame = values.frame
    keep, alternatives = np.ones(len(frame), bool), dict[str, Flags]()
    for condition in conditions:
        match = CONDITION.fullmatch(condition)
        if not match:
            raise InputError(f'data.where has "{condition}".\nWrite conditions such as PARAMCD=OS or age>=18.')
        name, sign, value = frame.find(match[1], "data.where"), match[2], match[3]
        if sign in COMPARISONS:
            keep &= COMPARISONS[sign](*_comparable(values, name, value, date_order))
        elif sign == "!=":
            keep &= ~_equal(values, name, value, must_occur)
        else:
            alternatives[name] = alternatives.get(name, False) | _equal(values, name, value, must_occur)
    for rows in alternatives.values():
        keep &= rows
    return keep


def recoded(frame: Frame, replacements: Sequence[str]) -> Frame:
    """Apply replacements of the form column:old=new. They happen at once, so two values can be exchanged."""
    changes: dict[str, dict[str, str]] = {}
    for item in replacements:
        # A name or a label may hold a colon, and a label such as <=20 an equals sign.
        cuts = [at for at, character in enumerate(item) if character == ":"]
        cut = next((at for at in cuts if frame.matches(item[:at])), cuts[0] if cuts else 0)
        pair = re.fullmatch(r"(.*?)(?<![<>])=(.*)", item[cut + 1 :])
        if not cut or not pair:
            raise InputError(f'data.recode has "{item}".\nWrite column:old=new, as in sex:Male=M.')
        changes.setdefault(frame.find(item[:cut], "data.recode"), {})[label_key(pair[1])] = pair[2].strip()
    columns, codes = dict(frame.columns), dict(frame.codes)
    for name, change in changes.items():
        is_declared = pa.types.is_dictionary(columns[name].type)
        encoded = columns[name] if is_declared else frame.text(name).dictionary_encode()
        labels = pa.array([change.get(label_key(old), old) for old in encoded.dictionary.to_pylist()], pa.string())
        columns[name] = labels.take(encoded.indices).fill_null("")
        if is_declared:
            columns[name] = pa.DictionaryArray.from_arrays(encoded.indices, labels)
            codes.pop(name, None)
    return replace(frame, columns=columns, codes=codes) if changes else frame


def _comparable(values: Values, name: str, value: str, date_order: str | None) -> tuple[Floats, float]:
    """Return a column and a value as numbers, or as days if they are dates."""
    if re.fullmatch(r"\d{4}-\d\d-\d\d", value) and holds_dates(values, name):
        with suppress(ValueError):
            day = float(np.datetime64(value).astype(int))
            return np.floor((days_since_epoch(values, [name], date_order) or [])[0]), day
    numbers, text = values.numbers_and_text(name)
    if text.any() or not re.fullmatch(r"-?\d*\.?\d+", value):
        raise InputError(
            f'data.where cannot compare "{name}" with {value}.\n'
            "Use < and > with numbers, or with dates such as 2011-01-31. For labels, use = or !=."
        )
    return numbers, float(value)


def column_of(condition: str) -> str:
    return re.split("[!<>=]", condition)[0].strip()


def _equal(values: Values, name: str, value: str, must_occur: bool) -> Flags:
    """Flag the rows that have a value. A value label can also be given by its code."""
    codes, labels = pd.factorize(values.frame.text(name).to_pandas())
    numbers = values.frame.codes.get(name, {})
    matching = np.array([label_key(value) in (label_key(label), label_of(numbers.get(label))) for label in labels])
    if not matching.any() and value and must_occur:
        hint = suggestion(value, labels) if len(labels) <= 30 else "Check data.where."
        raise InputError(f'column "{name}" has no value "{value}" (data.where).\n{hint}')
    return matching[codes]
