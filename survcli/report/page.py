"""report.html is one page that needs no other file."""

import base64
import re
import struct
from collections import defaultdict
from pathlib import Path

import jinja2

from survcli.disclosure import in_full
from survcli.evaluation.section import Results
from survcli.findings import Finding, Severity
from survcli.report.outline import Item, Outline
from survcli.report.tables import INTERVAL, Display
from survcli.report.tripod import FILES, FINDINGS, METHODS, NOTES
from survcli.version import __version__

PNG_TO_SCREEN = 0.75  # of a figure's pixels, which brings its text to the size of the tables'
ESTIMATE = re.compile(r"([-+]?\d[\d.e+-]*) (\(95% CI [^)]*\))")
GLOSSARY = {
    "cost": "Cost is the negative log-likelihood summed over patients; lower is better.",
    "EMS": "EMS is the mean squared error of the predicted mean time; lower is better.",
}


def render(template: str, **values: object) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(f"{template}.html.jinja").render(values)


def render_page(title: str, results: Results, outline: Outline, checklist: Display | None, folder: Path) -> str:
    """Return the HTML of the report. `folder` is the run's, to which the figures have been written."""
    topics, caveats = _by_topic(results)
    files = {name: what for name, what in FILES.items() if (folder / name).exists()}
    if "benchmark_methods" in results.tables:  # a benchmark's config is only that of its first fit
        files.pop("config.yaml", None)
    anchors = {item.label: item.anchor for item in filter(None, [outline.key_figure, *outline.items])}
    return render(
        "page",
        title=title,
        results=results,
        topics=topics,
        caveats=caveats,
        pieces=ESTIMATE.split,
        outline=outline,
        checklist=checklist,
        images={name: _image(folder / f"figures/{name}.png") for name in results.figures},
        methods=_methods(results),
        has_paper_terms=_has_paper_terms(results, outline),
        interval=INTERVAL.match,
        glossary=[text for term, text in GLOSSARY.items() if any(_shows(term, item) for item in outline.items)],
        files=files,
        anchors=anchors | {name: name.lower() for name in (FINDINGS, METHODS, NOTES)} | dict.fromkeys(files, "files"),
    )


def _by_topic(results: Results) -> tuple[list[list[Finding]], list[str]]:
    """Return the findings that open the page, in a group for each topic, and then the caveats that have no topic."""
    topics, caveats = defaultdict(list), []
    for each in (each._replace(text=in_full(each.text)) for each in results.findings):
        if each.severity is Severity.HEADLINE or each.topic:
            topics[each.topic or each.text].append(each)
        elif each.severity is Severity.CAVEAT:
            caveats.append(each.text)
    return list(topics.values()), caveats


def _shows(term: str, item: Item) -> bool:
    cells = [*item.table.headings, *(row[0] for row in item.table.rows)] if item.table else []
    return any(re.search(rf"\b{term}\b", cell) for cell in cells)


def _methods(results: Results) -> list[str]:
    """Return the paragraphs of the methods. A paper must state the doubts about the data and its changes too."""
    checks = ["The checks of the data reported the following.", *results.alerts] if results.alerts else []
    scoring = [*results.scoring_methods, f"The analysis used survcli {__version__}."]
    return [" ".join(sentences) for sentences in (results.methods, checks, scoring)]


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
