"""A run's tables as one Word file, with the numbers that they have on the page."""

import re
from pathlib import Path
from xml.sax.saxutils import escape

from docx import Document
from docx.enum.section import WD_ORIENT
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from docx.shared import Mm, Pt

from survcli.report.outline import Outline
from survcli.report.tables import Display

CHARACTERS_UPRIGHT = 130  # a wider table gets a page on its side
PAGE, MARGIN = (Mm(210), Mm(297)), Mm(18)
TWIPS_PER_CHARACTER = 92  # at the size of the cells' text
LONGEST_UNWRAPPED = 45
NOT_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
RULE = 'w:val="single" w:sz="8"'


def write_word(file: Path, title: str, outline: Outline, checklist: Display | None) -> None:
    document = Document()
    properties = document.core_properties
    properties.author, properties.comments, properties.title = "", "", _plain(title)[:255]
    cells = document.styles["Normal"]
    cells.font.name, cells.font.size = "Calibri", Pt(9)
    cells.paragraph_format.space_after, cells.paragraph_format.line_spacing = Pt(2), 1
    document.add_heading(_plain(title), 1)
    section = document.sections[0]
    section.left_margin = section.right_margin = section.top_margin = section.bottom_margin = MARGIN
    section.page_width, section.page_height = PAGE
    tables = {f"{item.label}. {item.title}": item.table for item in outline.items if item.table}
    if checklist:
        tables[checklist.title] = checklist
    for heading, table in tables.items():
        is_wide = sum(_widths(table)) > CHARACTERS_UPRIGHT
        if is_wide != (section.orientation == WD_ORIENT.LANDSCAPE):
            section = document.add_section() if document.tables else section
            section.orientation = WD_ORIENT.LANDSCAPE if is_wide else WD_ORIENT.PORTRAIT
            section.page_width, section.page_height = PAGE[::-1] if is_wide else PAGE
        document.add_heading(_plain(heading), 2)
        caption = document.add_paragraph(_plain(table.caption))
        caption.paragraph_format.keep_with_next = True
        room = (PAGE[is_wide] - 2 * MARGIN) // Pt(1) * 20
        document.element.body.insert_element_before(parse_xml(_table(table, room)), "w:sectPr")
    document.save(str(file))


def _widths(table: Display) -> list[int]:
    """Return the characters that each column needs. Headings and long text may wrap between words."""
    longest_words = [max(map(len, heading.split()), default=0) for heading in table.headings]
    longest_cells = [max((len(row[at]) for row in table.rows), default=0) for at in range(len(table.headings))]
    return [
        3 + max(word, min(cell, LONGEST_UNWRAPPED)) for word, cell in zip(longest_words, longest_cells, strict=True)
    ]


def _table(table: Display, room: int) -> str:
    """Return the table as XML, within `room` twips. Filling python-docx's cells one by one is many times slower."""
    characters = _widths(table)
    widths = [int(each * min(TWIPS_PER_CHARACTER, room / sum(characters))) for each in characters]

    def row(cells: list[str], is_header: bool) -> str:
        border = f"<w:tcBorders><w:bottom {RULE}/></w:tcBorders>" if is_header else ""
        keep, bold = ("<w:keepNext/>", "<w:rPr><w:b/></w:rPr>") if is_header else ("", "")
        xml = "".join(
            f'<w:tc><w:tcPr><w:tcW w:w="{width}" w:type="dxa"/>{border}</w:tcPr>'
            f'<w:p><w:pPr>{keep}<w:jc w:val="{"right" if numeric else "left"}"/></w:pPr>'
            f'<w:r>{bold}<w:t xml:space="preserve">{escape(_plain(text))}</w:t></w:r></w:p></w:tc>'
            for text, numeric, width in zip(cells, table.numeric, widths, strict=True)
        )
        return f"<w:tr><w:trPr><w:cantSplit/>{'<w:tblHeader/>' if is_header else ''}</w:trPr>{xml}</w:tr>"

    grid = "".join(f'<w:gridCol w:w="{width}"/>' for width in widths)
    return (
        f'<w:tbl {nsdecls("w")}><w:tblPr><w:tblW w:w="{sum(widths)}" w:type="dxa"/>'
        f"<w:tblBorders><w:top {RULE}/><w:bottom {RULE}/></w:tblBorders></w:tblPr><w:tblGrid>{grid}</w:tblGrid>"
        f"{row(table.headings, True)}{''.join(row(cells, False) for cells in table.rows)}</w:tbl>"
    )


def _plain(text: str) -> str:
    return NOT_XML.sub(" ", text)
