"""report.html is one page that needs no other file."""

import base64
import re
import struct
from pathlib import Path

import jinja2

from survcli.evaluation.section import Results
from survcli.findings import Severity
from survcli.report.outline import Outline
from survcli.report.tables import INTERVAL, Display
from survcli.version import __version__

PNG_TO_SCREEN = 0.75  # of a figure's pixels, which brings its text to the size of the tables'


def render(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(f"{template}.html.jinja").render(values)


def render_page(title: str, results: Results, outline: Outline, checklist: Display | None, folder: Path) -> str:
    """Return the HTML of the report. `folder` is the run's, to which the figures have been written."""
    return render(
        "page",
        title=title,
        results=results,
        headline=" ".join(results.sentences(Severity.HEADLINE)),
        caveats=results.sentences(Severity.CAVEAT),
        outline=outline,
        checklist=checklist,
        images={name: _image(folder / f"figures/{name}.png") for name in results.figures},
        methods=methods_paragraph(results),
        has_paper_terms=_has_paper_terms(results, outline),
        interval=INTERVAL.match,
        files={file.name for file in folder.iterdir()},
    )


def methods_paragraph(results: Results) -> str:
    """Return the methods, with the doubts about the data and the changes to it, which a paper must state too."""
    checks = ["The checks of the data reported the following.", *results.alerts] if results.alerts else []
    return " ".join([*results.methods, *checks, *results.scoring_methods, f"The analysis used survcli {__version__}."])


def _has_paper_terms(results: Results, outline: Outline) -> bool:
    """Return whether the page says Tr, Vl, Ts or Le, which its footer must then explain."""
    texts = [results.conclusion, *results.notes, *(item.caption for item in outline.items)]
    texts += [heading for item in outline.items if item.table for heading in item.table.headings]
    return bool(re.search(r"\b(Tr|Vl|Ts|Le)\b", " ".join(texts)))


def _image(file: Path) -> tuple[str, int]:
    """Return a PNG file as base64, and its width on the page."""
    content = file.read_bytes()
    (width,) = struct.unpack(">I", content[16:20].rjust(4, b"\0"))
    return base64.b64encode(content).decode(), round(PNG_TO_SCREEN * width)
