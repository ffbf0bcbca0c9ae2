"""The outline numbers a run's tables and figures, and puts them under the headings of a paper."""

from collections import Counter
from dataclasses import dataclass

from survcli.analyses.base import Exhibit, Heading
from survcli.evaluation.section import Results
from survcli.findings import Claim
from survcli.report.catalogue import BY_HORIZON, figure_exhibits, table_exhibits
from survcli.report.tables import Display, displays
from survcli.report.wording import Wording

MOST_ROWS = 200
# The first of these that a run has is its key figure.
KEY_FIGURES = (
    *("curves", "surfaces", "critical_difference", "runs", "recommendation", "phenotypes", "landmarks"),
    *("risk_groups", "class_calibration", "number_calibration"),
)
OF_NEW_PATIENTS = (Heading.CALIBRATION, Heading.USEFULNESS, Heading.RISK_GROUPS)  # a model's own patients flatter it


@dataclass(frozen=True)
class Item:
    """An item is a numbered table or figure. `name` is that of its files."""

    name: str
    heading: Heading
    number: int
    title: str
    caption: str
    table: Display | None = None
    is_folded: bool = False  # the page shows only its title, until the reader opens it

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
        counts: Counter[str] = Counter()
        tables, figures, key = table_exhibits(results.tables), figure_exhibits(results.figures), _key_figure(results)

        def figure(name: str) -> Item:
            entry = wording.figure_exhibit(name, results.figures[name])
            counts["figures"] += 1
            is_folded = name != key and _is_aside(name, entry, results)
            return Item(name, entry.heading, counts["figures"], entry.title, entry.caption, None, is_folded)

        def table(name: str, shown: Display) -> Item:
            counts["tables"] += 1
            is_folded = _is_aside(name, tables[name], results) or _is_repeated(name, tables[name], results)
            is_folded |= shown.title == BY_HORIZON.title and _is_untested(results)
            return Item(name, tables[name].heading, counts["tables"], shown.title, shown.caption, shown, is_folded)

        key_figure, items = figure(key) if key else None, []
        for heading in Heading:
            names = [name for name, entry in tables.items() if entry.heading is heading]
            for name in sorted(names, key=lambda name: not tables[name].leads):
                items += [table(name, shown) for shown in displays(name, results.tables[name], wording, MOST_ROWS)]
            items += [figure(name) for name, entry in figures.items() if entry.heading is heading and name != key]
        return cls(items, key_figure)

    def by_heading(self) -> dict[Heading, list[Item]]:
        found: dict[Heading, list[Item]] = {}
        for item in self.items:
            found.setdefault(item.heading, []).append(item)
        return found


def _is_aside(name: str, entry: Exhibit, results: Results) -> bool:
    """Return whether a table or a figure has little bearing on this model: a detail, or a check that it passed."""
    if entry.leads:
        return False
    if name in ("sample_size", "instability"):
        return "sample_size" in results.tables and bool(results.tables["sample_size"]["met"].all())
    if entry.heading is Heading.ASSUMPTIONS:
        return not results.claims & {Claim.EFFECTS_CHANGE, Claim.HAZARD_NOT_CONSTANT}
    ratios = results.tables.get("hazard_ratios")
    if ratios is not None and name in ("effects", "importance"):
        return name == "importance" or "p_nonlinear" not in ratios  # the ratios describe all but a curve
    return entry.is_detail or (entry.heading in OF_NEW_PATIENTS and _is_untested(results))


def _is_untested(results: Results) -> bool:
    return "train" in results.metrics and not results.metrics.get("test")


def _is_repeated(name: str, entry: Exhibit, results: Results) -> bool:
    """Return whether a table only adds digits to a figure, or to another table."""
    if entry.leads or entry.heading is Heading.OTHER:
        return False
    return name in results.figures or (name == "coefficients" and "hazard_ratios" in results.tables)


def _key_figure(results: Results) -> str | None:
    """Return the figure that opens the page.

    An external validation turns on its calibration, and a regression without test patients on its hazard ratios.
    """
    first = ["calibration"] if results.is_external else []
    if not results.metrics.get("test"):
        first.append("forest")
    return next((name for name in (*first, *KEY_FIGURES) if name in results.figures), None)
