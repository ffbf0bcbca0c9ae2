"""report.html as a real browser lays it out, on a phone and on a desktop."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.report.test_calculator import BROWSER, FLAGS
from tests.support import COX, clean, saved, survcli

PHONE, DESKTOP = 390, 1280
FONT_INCHES, PNG_DPI = 9 / 72, 150
# This opens each page in a frame of the given width, unfolds all of it, and reports what a reader then sees.
READER = """<body><script>
const answers = {};
for (const [name, [source, width]] of Object.entries(PAGES)) {
  const frame = Object.assign(document.createElement("iframe"), { srcdoc: source, width, height: 844 });
  frame.onload = () => {
    const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
    const shown = all("details[open] h3").map((title) => title.lastChild.textContent.trim());
    for (const part of all("details")) part.open = true;
    answers[name] = {
      shown,
      sideways: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      broken: all("a[href^='#']").filter((link) => !page.getElementById(link.hash.slice(1))).map(String),
      checklistLinks: all("#checklist a").length,
      testEdge: all("th.number").find((th) => th.textContent === "test")?.getBoundingClientRect().right,
      figureScale: Math.min(...all("img").map((image) => image.width / image.naturalWidth)),
      figureEdge: Math.max(...all("img").map((image) => image.getBoundingClientRect().right)),
    };
    document.title = JSON.stringify(answers);
  };
  document.body.append(frame);
}
</script>"""


def as_read(pages):
    given = json.dumps(pages).replace("<", r"\u003c")
    Path("reader.html").write_text(f"<!doctype html><meta charset=utf-8><script>const PAGES = {given}</script>{READER}")
    command = [BROWSER, *FLAGS, "--hide-scrollbars", f"--user-data-dir={Path('profile').resolve()}", "--dump-dom"]
    done = subprocess.run(
        [*command, Path("reader.html").resolve().as_uri()], capture_output=True, text=True, timeout=300
    )
    title = re.search("<title>({.*?)</title>", done.stdout)
    assert title, done.stderr[-2000:]
    return json.loads(html.unescape(title[1]))


@pytest.mark.slow
@pytest.mark.skipif(BROWSER is None, reason="needs chromium")
def test_the_page_fits_a_phone_and_its_links_resolve():
    keys = *saved(clean(), f"{'a_long_name_' * 5}.csv"), "tracking.enabled=false", "evaluation.resamples=20"
    survcli("train", *keys, "model=linear", "evaluation.by=stage", "evaluation.subgroups=[age]", "--out", "full")
    survcli("train", *keys, *COX, "model.formula=sex", "evaluation.refits=0", "--out", "term")
    full, term = (Path(run, "report.html").read_text() for run in ("full", "term"))
    found = as_read({"phone": (full, PHONE), "desktop": (full, DESKTOP), "term": (term, PHONE)})
    assert len(found) == 3
    for page in found.values():
        assert (page["sideways"], page["broken"]) == (0, [])
        assert page["checklistLinks"] > 30
        assert page["figureScale"] * PNG_DPI * FONT_INCHES >= 9  # pixels
    assert max(found["phone"]["testEdge"], found["phone"]["figureEdge"]) <= PHONE
    assert found["term"]["shown"] == [
        "Forest plot",
        "Cohort",
        "Hazard ratios",
        "Performance",
        "Sample size",
    ]  # too small
