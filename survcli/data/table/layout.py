"""A layout's keys say which rows of a table count, which column means what, and how its cells are written."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic import Field, PositiveFloat, field_validator, model_validator

from survcli.arrays import Flags, Floats
from survcli.cohort import Remarks
from survcli.data.table.dates import ISO_DATE, day_of, days_since_epoch, holds_dates
from survcli.data.table.join import joined
from survcli.data.table.labels import label_key, label_of
from survcli.data.table.names import fold
from survcli.data.table.questions import Question
from survcli.data.table.read.files import Tabular, read_frame
from survcli.data.table.read.frame import Frame
from survcli.data.table.read.stray import without_stray_rows
from survcli.data.table.schema import Schema
from survcli.data.table.values import Values
from survcli.errors import InputError, counted, listing, suggestion
from survcli.outcomes import Feature
from survcli.settings import Settings
from survcli.time_units import TimeUnit

MARKS = {"point": ".", "comma": ",", None: None}
CONDITION = re.compile(r"(.+?) *(!=|<=|>=|==?|<|>) *(.*)")
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
INFINITE = ("inf", "infinity", "infinite", "∞")
# An open end of data.interval is read as a blank: first on the left, then on the right.
OPEN_ENDS = [frozenset(sign + word for sign in signs for word in INFINITE) for signs in (("-", "−"), ("", "+"))]
COLUMNS_TO_COMPARE = 300  # with the outcome


class Layout(Settings):
    """The keys for reading a table, which conf/data/table.yaml describes."""

    kind: ClassVar[str] = "tables"  # for messages
    supports: ClassVar[frozenset[Feature]] = frozenset(Feature)

    time: str | None = None
    event: str | None = None
    interval: tuple[str, ...] = ()
    current_status: bool = False
    target: tuple[str, ...] = ()
    event_value: tuple[str, ...] = ()
    competing: tuple[str, ...] | None = None  # None takes the evident ones, and () none
    entry: str | None = None
    weight: str | None = None
    censor_at: PositiveFloat | None = None
    start: str | None = None
    subtract_start: bool = False
    censor_time: str | None = None
    time_unit: TimeUnit | None = None
    missing_outcome: Literal["check", "drop", "censored"] = "check"
    id: str | None = None
    where: tuple[str, ...] = ()
    join: tuple[str, ...] = ()

    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    strata: str | None = None
    treatment: str | None = None

    missing: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    recode: tuple[str, ...] = ()
    scale: tuple[str, ...] = ()
    trust: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    encoding: str | None = None

    schema_: Schema | None = None  # of the training table, once there is a model
    also_read_: tuple[str, ...] = Field(default=(), exclude=True)  # columns for one report, whether covariates or not
    survived_: str | None = Field(default=None, exclude=True)  # the column from which one prediction counts its times

    @classmethod
    def excused(cls, values: dict[str, Any]) -> tuple[str, ...]:
        return ("time", "event") if values.get("target") or values.get("interval") else ()

    @field_validator("interval")
    @classmethod
    def _is_a_pair(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len(names) not in (0, 2):
            raise ValueError("it takes two columns, as in data.interval=[left,right]")
        return names

    @model_validator(mode="after")
    def _has_a_supported_outcome(self) -> Self:
        keys = {"competing": Feature.COMPETING, "entry": Feature.ENTRY, "weight": Feature.WEIGHTS, "censor_at": None}
        keys |= {"interval": Feature.INTERVAL, "current_status": Feature.INTERVAL}
        for key, feature in keys.items():
            if getattr(self, key) and self.target:
                raise InputError(f"data.{key} has no meaning with data.target.\nLeave it out.")
            if getattr(self, key) and feature and feature not in self.supports:
                cure = "Leave that key out."
                if key == "competing":
                    cure = "Add data.competing=[] to count the other causes as censored."
                raise InputError(f"{self.kind} do not support {feature}.\n{cure}")
        return self

    @model_validator(mode="after")
    def _has_no_idle_key_beside_bounds(self) -> Self:
        idle = {
            "time": self.time and fold(self.time) not in map(fold, self.interval),
            "current_status": self.current_status,
            "event_value": self.event_value and not self.event,
            "missing_outcome": self.missing_outcome == "censored" and not self.event,
        }
        for key in filter(idle.get, idle if self.interval else ()):
            raise InputError(f"data.{key} has no meaning here, since data.interval gives the outcome.\nLeave it out.")
        return self

    def open(self, table: Tabular, expected: list[str], files: str | None = None) -> Frame:
        """Read a table and those that `join` names. The `expected` names are those that its header should have."""
        labels = [*self.labels, *(self.schema_.labels if self.schema_ else ())]
        frame = without_stray_rows(read_frame(table, expected, sheet=self.sheet, encoding=self.encoding), labels, files)
        return joined(frame, self.join, self.id, self.encoding, self.schema_) if self.join else frame

    def values(self, frame: Frame, remarks: Remarks) -> Values:
        """Return the rows that `where` keeps, with the conventions that their cells are read by."""
        for note in frame.notes:
            remarks.note(note)
        everywhere, by_column = self._missing_codes(frame)
        values = Values(
            recoded(frame, [item for item in self.recode if self._applies(frame, item.partition(":")[0])]),
            decimal=MARKS[self.decimal],
            usual_decimal=self.schema_.decimal if self.schema_ else None,
            missing=everywhere,
            missing_in=by_column,
            labels=frozenset(map(fold, self.labels)),
            scales=self._scales(frame),
        )
        trained = self.schema_.columns if self.schema_ else {}
        numbers = frame.present(name for name, column in trained.items() if column.quantiles)
        values = values.with_quantities(set(numbers), frame.present([*self.outcome_columns.values(), *self.target]))
        if self.schema_ and not self.where:
            self._refuse_other_population(values, self.schema_.where)
        kept = rows_where(values, self.where, self.date_order, must_occur=self.schema_ is None)
        if not kept.any():
            raise InputError(f"no row of {frame.name} has {listing(self.where)}.\nCheck data.where.")
        if not kept.all():
            remarks.note(f"data.where kept {kept.sum():,} of {counted(len(frame), 'row')}.")
        return values[kept]

    def trusted(self, frame: Frame) -> set[str]:
        """Return the columns whose values are to be taken as they are. A file's name stands for all its columns."""
        files = {frame.name, *(origin.name for origin in frame.joined.values())} & set(self.trust)
        whole = {name for name in frame.columns if frame.origin_of(name).name in files} if files else set()
        return whole | {frame.find(name, "data.trust") for name in self.trust if name not in files}

    def forced(self, frame: Frame) -> set[str]:
        """Return the columns that stay covariates even if they look like part of the outcome."""
        return {*self.trusted(frame), *frame.present(self.features)}

    def for_another_file(self) -> Self:
        """Return the meaning of the columns, without what concerned only one file."""
        layout = self.replace(censor_time=None) if self.closing_date else self
        return layout.replace(sheet=None, encoding=None, decimal=None, date_order=None, join=(), trust=(), where=())

    def trained_on(self, schema: Schema) -> Self:
        """Return what is saved with a model: these keys, the training table's schema, and any evident unit of time."""
        units = [column.unit for column in schema.columns.values() if column.role == "outcome" and column.unit]
        time = None if self.interval else self.time  # a bound must not be shown, or offered, as the time
        return self.replace(schema_=schema, time=time, time_unit=self.time_unit or next(iter(units), None))

    @property
    def closing_date(self) -> str | None:
        """Return `censor_time` if it is no column, but the date up to which everyone without an end was followed."""
        return self.censor_time if ISO_DATE.fullmatch(self.censor_time or "") else None

    @property
    def event_name(self) -> str:
        """Return what to call the event, such as 'death' or 'status = relapse'."""
        values = listing(self.event_value, conjunction="or")
        return f"{self.event} = {values}" if self.event and values else self.event or ""

    @property
    def time_column(self) -> str | None:
        """Return the column of the times, or of their right bounds."""
        return self.interval[1] if self.interval else self.time

    @property
    def outcome_columns(self) -> dict[str, str]:
        """Return the names that were given, by key. The bounds of `interval` are under "left" and "time"."""
        named = {key: getattr(self, key) for key in ("time", "event", "start", "censor_time", "entry", "weight")}
        if self.interval:
            named |= {"left": self.interval[0], "time": self.interval[1], "censor_time": None}
        return {key: name for key, name in named.items() if name not in (None, self.closing_date)}

    def outcome_names(self, frame: Frame) -> dict[str, str]:
        """Return the frame's columns that make up the outcome, by key."""
        names = {}
        for key, name in self.outcome_columns.items():
            is_optional = key in ("entry", "weight") or (key == "event" and self.interval)
            typed = "data.interval" if name in self.interval else f"data.{key}"
            names[key] = frame.find(name, f"{typed}; {typed}=null goes without" if is_optional else typed)
        if column := self.competing_column(frame):
            names["competing"] = column
        return names

    def competing_column(self, frame: Frame) -> str | None:
        """Return the column that `competing` names, unless it lists values of the event column."""
        if not (self.competing and self.event) or len(self.competing) > 1 or not frame.matches(self.competing[0]):
            return None
        column = frame.find(self.competing[0], "data.competing")
        statuses = frame.text(frame.find(str(self.event), "data.event")).unique().to_pylist()
        return None if label_key(column) in map(label_key, statuses) else column

    @property
    def expected(self) -> list[str]:
        """Return the names by which the header is recognised."""
        return [*self.target] or [name for name in (self.time, *self.interval, self.event) if name]

    def require(self, *keys: str) -> None:
        if missing := [f"data.{key}=..." for key in keys if not getattr(self, key)]:
            raise InputError(f"some keys have no default.\nAdd {listing(missing)}")

    def _refuse_other_population(self, values: Values, training: list[str]) -> None:
        """Ask about the rows of a new table that the training run's `where` would not have kept."""
        frame, trusted = values.frame, self.trusted(values.frame)
        conditions = [each for each in training if set(frame.matches(column_of(each))) - trusted]
        outside = ~rows_where(values, conditions, self.date_order, must_occur=False)
        if outside.any():
            raise Question(
                f"the model was trained only on rows with {listing(conditions)}, unlike {frame.where(outside)}.\n"
                "Those rows can be left out.",
                trust=frame.present(map(column_of, conditions)),
                where=None if outside.all() else conditions,
            )

    def _applies(self, frame: Frame, column: str) -> bool:
        """Return whether a setting applies. That of a saved model may name a column that a new table does not need."""
        was_in_training = self.schema_ is not None and self.schema_.has(column.strip())
        return bool(frame.matches(column.strip())) or not was_in_training

    def _missing_codes(self, frame: Frame) -> tuple[frozenset[str], dict[str, frozenset[str]]]:
        everywhere, by_column = set(), dict[str, frozenset[str]]()
        for bound, spellings in zip(self.interval, OPEN_ENDS, strict=False):
            by_column |= dict.fromkeys(frame.matches(bound), spellings)
        for item in self.missing:
            typed, equals, code = item.partition("=")
            if frame.matches(item.rpartition("=")[0]):  # the name holds an equals sign too
                typed, equals, code = item.rpartition("=")
            if not equals or not re.search(r"\w", typed):  # "<=0.5" is a code
                everywhere.add(label_key(item))
            elif self._applies(frame, typed):
                name = frame.find(typed.strip(), "data.missing")
                by_column[name] = by_column.get(name, frozenset()) | {fold(code), label_key(code)}
        return frozenset(everywhere), by_column

    def _scales(self, frame: Frame) -> dict[str, float]:
        scales = {}
        for item in self.scale:
            match = re.fullmatch(r"(.+)= *(\d*\.?\d+)(?: */ *(\d*\.?\d+))?", item)
            if not match or not np.all([float(part) for part in match.groups()[1:] if part]):
                raise InputError(f'data.scale has "{item}".\nWrite a column and a factor, as in creat=88.4 or t=1/24.')
            if self._applies(frame, match[1]):
                scales[frame.find(match[1].strip(), "data.scale")] = float(match[2]) / float(match[3] or 1)
        return scales


@dataclass(frozen=True)
class KeyedTable:
    """A table's rows, with the keys that say what its columns mean, and the remarks that reading it adds to."""

    values: Values
    layout: Layout
    remarks: Remarks

    @property
    def frame(self) -> Frame:
        return self.values.frame

    @cached_property
    def names(self) -> dict[str, str]:
        """Return the columns of the outcome, by key."""
        return self.layout.outcome_names(self.frame)

    @cached_property
    def trusted(self) -> set[str]:
        """Return the columns of `data.trust`. If the id is among them, each row is an observation of its own."""
        return self.layout.trusted(self.frame)

    @cached_property
    def settled(self) -> set[str]:
        """Return the columns that the user has already ruled in or out."""
        return {*self.trusted, *self.frame.present(self.layout.drop)}

    def others(self, limit: int = COLUMNS_TO_COMPARE) -> list[str]:
        """Return those of the first columns that are neither part of the outcome nor trusted."""
        taken = {*self.names.values(), *self.trusted}
        return [name for name in list(self.frame.columns)[:limit] if name not in taken]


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
    if ISO_DATE.fullmatch(value) and holds_dates(values, name):
        return np.floor((days_since_epoch(values, [name], date_order) or [])[0]), day_of(value, "data.where")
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
