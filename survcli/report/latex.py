"""A table as LaTeX that compiles with booktabs alone, under pdfLaTeX, XeLaTeX or LuaLaTeX."""

import textwrap
import unicodedata

from survcli.report.tables import INTERVAL, Display

GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi - pi rho varsigma sigma tau "
    "upsilon varphi chi psi omega"
)
CAPITALS = {"Γ": "Gamma", "Δ": "Delta", "Θ": "Theta", "Λ": "Lambda", "Π": "Pi", "Σ": "Sigma", "Φ": "Phi", "Ω": "Omega"}
SYMBOLS = {
    **{chr(ord("α") + place): f"\\{name}" for place, name in enumerate(GREEK.split()) if name != "-"},
    **{letter: f"\\{name}" for letter, name in CAPITALS.items()},
    **{"≤": r"\leq", "≥": r"\geq", "≠": r"\neq", "≈": r"\approx", "∞": r"\infty", "→": r"\to", "−": "-", "′": "'"},
}
ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # at the start of a row, \\ would take them
    **{character: f"${command}$" for character, command in SYMBOLS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
# pdfLaTeX has these without a package: Latin-1 and Latin Extended-A, less what its default fonts lack, and punctuation.
LATIN = {*map(chr, range(0x20, 0x7F)), *map(chr, range(0xA0, 0x17F)), *"–—‘’“”…†‡•‰€"} - set(
    "«»ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų"
)
NEEDS_BOOKTABS = r"% Needs \usepackage{booktabs}"
NEEDS_A_FONT = "% Some text needs XeLaTeX or LuaLaTeX, and a font for its script. pdfLaTeX prints ? in its place."
SIZES = {"small": 72, "footnotesize": 84, "scriptsize": 92, "tiny": 104}  # the characters that fit across a page
LINES_ON_PAGE = 40


def latex(display: Display) -> str:
    """Return the table as one float, or as one for each page if it is long."""
    headings, rows, size = _fitted(display)
    pages, lines = [list[list[list[str]]]()], 0
    for row in rows:
        lines += max(map(len, row))
        if lines > LINES_ON_PAGE and pages[-1]:
            pages.append([])
            lines = max(map(len, row))
        pages[-1].append(row)
    sides = ["r" if numeric else "l" for numeric in display.numeric]
    title, floats = escape(display.title.rstrip(".")), []
    for place, page in enumerate(pages):
        caption = rf"\caption{{{title}{' ' if title.endswith('?') else ': '}{escape(display.caption)}}}"
        start = [
            rf"\begin{{table}}\centering\{size}\setlength{{\tabcolsep}}{{4pt}}",
            rf"{title}, continued\par" if place else caption,
            rf"\begin{{tabular}}{{{''.join(sides)}}}",
        ]
        body = [r"\toprule", _line(headings, sides, "b"), r"\midrule", *(_line(row, sides, "t") for row in page)]
        floats.append("\n".join([*start, *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]))
    text = "\\clearpage\n".join(floats)
    return "\n".join([NEEDS_BOOKTABS, *([NEEDS_A_FONT] if r"\Umathchar" in text else []), text])


def escape(text: str) -> str:
    """Return LaTeX that prints the text as it is."""
    text = unicodedata.normalize("NFC", text)
    if LATIN.issuperset(text):
        return text.translate(str.maketrans(ESCAPES))
    plain = "".join(ESCAPES.get(each, each if each in LATIN else "?") for each in text)
    if all(each in LATIN or each in ESCAPES for each in text):
        return plain
    exact = "".join(ESCAPES.get(each, each) if each in LATIN else each for each in text)
    return rf"\ifdefined\Umathchar{{}}{exact}\else{{}}{plain}\fi{{}}"


def _fitted(display: Display) -> tuple[list[list[str]], list[list[list[str]]], str]:
    """Return the lines of each heading and cell, and the largest size at which the table fits across the page."""
    for width, size_wanted in ((60, "footnotesize"), (28, "footnotesize"), (18, "tiny"), (10, "tiny")):
        headings = [
            textwrap.wrap(text, max(10, width // 2), break_long_words=False) or [""] for text in display.headings
        ]
        rows = [[_lines(cell, width) for cell in row] for row in display.rows]
        needed = sum(
            2 + max(len(line) for cell in column for line in cell) for column in zip(headings, *rows, strict=True)
        )
        if needed <= SIZES[size_wanted]:
            break
    return headings, rows, next((size for size, fits in SIZES.items() if needed <= fits), "tiny")


def _lines(cell: str, width: int) -> list[str]:
    if len(cell) <= width:
        return [cell]
    parts = interval.groups() if (interval := INTERVAL.match(cell)) else [cell]
    return [line for part in parts for line in textwrap.wrap(part, width, break_long_words=False)] or [""]


def _line(cells: list[list[str]], sides: list[str], anchor: str) -> str:
    def stacked(lines: list[str], side: str) -> str:
        text = r" \\ ".join(map(escape, lines))
        return text if len(lines) == 1 else rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}"

    return " & ".join(map(stacked, cells, sides)) + r" \\"
