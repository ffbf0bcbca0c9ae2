"""The README's sample is what `make run` gives. Another CPU may stop a network an iteration earlier or later."""

import re

import pytest

from tests.support import ROOT, selected

SAMPLE = (ROOT / "README.md").read_text().partition("\n## ")[0]
DECIMAL = r"(-?\d+\.\d+)"


def agrees(shown, found):
    """Whether the text is in what was found, with its words and whole numbers exact and its decimals close."""
    pieces = re.split(DECIMAL, shown)
    match = re.search(DECIMAL.join(map(re.escape, pieces[::2])), found)
    return match is not None and all(
        float(number) == pytest.approx(float(own), abs=0.005 if len(own.partition(".")[2]) == 3 else 1)
        for number, own in zip(match.groups(), pieces[1::2], strict=True)
    )


def test_the_sample_is_what_make_run_gives():
    results = selected("select.bias=false")
    found = []
    for row in results.tables["comparison"].itertuples():
        difference = f"{row.difference:.2f} ({row.difference_lower:.2f} to {row.difference_upper:.2f}) "
        found.append(f"| {row.model} | {row.cost_test:.2f} | {row.c_index_test:.3f} | {difference * (row.Index > 0)}|")
    shown = re.findall(r"^\|.*", SAMPLE, re.MULTILINE)[2:]
    assert [row for row, own in zip(shown, found, strict=True) if not agrees(row, own)] == [], found

    quoted = " ".join(re.findall(r"^> (.*)", SAMPLE, re.MULTILINE)).split("[…]")
    assert "chose" in quoted[-1]
    assert [part for part in quoted if not agrees(part, results.conclusion)] == [], results.conclusion
