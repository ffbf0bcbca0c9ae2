"""Which column of a table means what."""

from typing import Any, Literal, Self

from survcli.data.table.files import Tabular, read_sheet
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.settings import Settings

TimeUnit = Literal["days", "months", "years"]


class Layout(Settings):
    """The keys are described in conf/data/table.yaml."""

    time: str | None = None
    event: str | None = None
    target: tuple[str, ...] = ()
    event_value: tuple[str, ...] = ()
    start: str | None = None
    censor_time: str | None = None
    time_unit: TimeUnit | None = None
    missing_outcome: Literal["check", "drop", "censored"] = "check"
    id: str | None = None

    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()
    strata: str | None = None
    treatment: str | None = None

    missing: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    decimal: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    sheet: str | None = None
    encoding: str | None = None

    @classmethod
    def excused(cls, values: dict[str, Any]) -> tuple[str, ...]:
        return ("time", "event") if values.get("target") else ()

    def open(self, table: Tabular, expected: list[str]) -> Values:
        sheet = read_sheet(table, expected, worksheet=self.sheet, encoding=self.encoding)
        return Values(sheet, {"point": ".", "comma": ",", None: None}[self.decimal], self.missing, self.labels)

    def for_another_file(self) -> Self:
        """The meaning of the columns, without what concerned only the way one file was saved."""
        return self.replace(sheet=None, encoding=None, decimal=None, date_order=None)

    @property
    def outcome_columns(self) -> dict[str, str]:
        """The names that were given, by key."""
        named = {key: getattr(self, key) for key in ("time", "event", "start", "censor_time")}
        return {key: name for key, name in named.items() if name is not None}

    @property
    def expected(self) -> list[str]:
        """The names by which the header is recognised."""
        return [*self.target] or [name for name in (self.time, self.event) if name]

    def require(self, *keys: str) -> None:
        if missing := [f"data.{key}=..." for key in keys if not getattr(self, key)]:
            raise InputError(f"some keys have no default.\nAdd {listing(missing)}")
