"""The `report` section of the config."""

from collections import Counter
from collections.abc import Collection, Mapping

from pydantic import field_validator

from survcli.errors import InputError, suggestion
from survcli.settings import Settings


class Report(Settings):
    labels: tuple[str, ...] = ()  # each is COLUMN=LABEL
    units: tuple[str, ...] = ()  # each is COLUMN=UNIT
    word: bool = True

    @field_validator("labels", "units")
    @classmethod
    def _are_pairs(cls, items: tuple[str, ...]) -> tuple[str, ...]:
        for item in items:
            column, _, text = item.partition("=")
            if not column.strip() or not text.strip():
                raise ValueError(f'"{item}" is not COLUMN=TEXT; text with a comma goes in quotes')
        return items

    def check_columns(self, columns: Collection[str]) -> None:
        """Refuse a label or a unit for a column that the table lacks."""
        for key, items in (("labels", self.labels), ("units", self.units)):
            for name in _by_column(items):
                if name not in columns:
                    raise InputError(f'report.{key} names "{name}", which is no column.\n{suggestion(name, columns)}')

    def column_labels(self, declared: Mapping[str, str]) -> dict[str, str]:
        """Return the text that stands for each column, given what the data call it. No two columns get the same."""
        labels = dict(declared) | _by_column(self.labels)
        labels |= {name: f"{labels.get(name, name)} ({unit})" for name, unit in _by_column(self.units).items()}
        uses = Counter(labels.values())
        return {
            name: label if uses[label] == 1 or label == name else f"{label} [{name}]" for name, label in labels.items()
        }


def _by_column(items: tuple[str, ...]) -> dict[str, str]:
    pairs = (item.partition("=") for item in items)
    return {column.strip(): _unquoted(text.strip()) for column, _, text in pairs}


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
