"""This writes report.html, one page that needs no other file."""

import base64
from pathlib import Path

import jinja2

from survcli.evaluation.results import Results
from survcli.report.catalogue import FIGURES, TABLES, entries_for
from survcli.report.tables import Display
from survcli.version import __version__

ROWS_ON_PAGE = 200
ABOUT_THE_COHORT = ("cohort", "left_out")


def render(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(f"{template}.html.jinja").render(values)


def render_page(title: str, results: Results, figures: Path) -> str:
    """Return the HTML of the report. `figures` is the folder that holds the PNG files."""
    entries = entries_for(results.tables, TABLES)
    names = sorted(entries, key=lambda name: not entries[name].leads)
    tables = {name: Display.of(name, results.tables[name], ROWS_ON_PAGE) for name in names}
    return render(
        "page",
        title=title,
        results=results,
        cohort=tables.get("cohort"),
        left_out=tables.get("left_out"),
        tables=[table for name, table in tables.items() if name not in ABOUT_THE_COHORT],
        figures=[
            (
                entry.for_columns(results.figures[name]),
                base64.b64encode((figures / f"{name}.png").read_bytes()).decode(),
            )
            for name, entry in entries_for(results.figures, FIGURES).items()
        ],
        version=__version__,
    )
