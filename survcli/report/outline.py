"""The outline numbers a run's tables and figures, and puts them under the headings of a paper."""

from collections import Counter
from dataclasses import dataclass

from survcli.analyses.base import Heading
from survcli.evaluation.section import Results
from survcli.report.catalogue import figure_exhibits, table_exhibits
from survcli.report.tables import Display, displays
from survcli.report.wording import Wording

MOST_ROWS = 200
# The first of these that a run has is its key figure.
KEY_FIGURES = (
    *("curves", "surfaces", "critical_difference", "runs", "recommendation", "phenotypes", "landmarks"),
    *("risk_groups", "class_calibration", "number_calibration"),
)


@dataclass(frozen=True)
class Item:
    """An item is a numbered table or figure. `name` is that of its files."""

    name: str
    heading: Heading
    number: int
    title: str
    caption: str
    table: Display | None = None

    @property
    def label(self) -> str:
        return f"{'Table' if self.table else 'Figure'} {self.number}"

    @property
    def anchor(self) -> str:
        return self.label.lower().replace(" ", "-")


@dataclass(frozen=True)
class Outline:
    items: list[Item]  # in the order of the page, apart from the key figure
    key_figure: Item | None

    @classmethod
    def of(cls, results: Results, wording: Wording) -> "Outline":
        counts: Counter[bool] = Counter()

        def numbered(name: str, heading: Heading, title: str, caption: str, table: Display | None = None) -> Item:
            counts[table is None] += 1
            return Item(name, heading, counts[table is None], title, caption, table)

        def figure(name: str) -> Item:
            entry = wording.figure_exhibit(name, results.figures[name])
            return numbered(name, entry.heading, entry.title, entry.caption)

        tables, figures = table_exhibits(results.tables), figure_exhibits(results.figures)
        key = _key_figure(results)
        key_figure, items = figure(key) if key else None, []
        for heading in Heading:
            names = [name for name, entry in tables.items() if entry.heading is heading]
            for name in sorted(names, key=lambda name: not tables[name].leads):
                for table in displays(name, results.tables[name], wording, MOST_ROWS):
                    items.append(numbered(name, heading, table.title, table.caption, table))
            items += [figure(name) for name, entry in figures.items() if entry.heading is heading and name != key]
        return cls(items, key_figure)

    def by_heading(self) -> dict[Heading, list[Item]]:
        found: dict[Heading, list[Item]] = {}
        for item in self.items:
            found.setdefault(item.heading, []).append(item)
        return found


def _key_figure(results: Results) -> str | None:
    """Return the figure that opens the page.

    An external validation turns on its calibration, and a regression without test patients on its hazard ratios.
    """
    first = ["calibration"] if results.is_external else []
    if not results.metrics.get("test"):
        first.append("forest")
    return next((name for name in (*first, *KEY_FIGURES) if name in results.figures), None)
