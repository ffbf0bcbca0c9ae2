"""The fonts for a figure's text, in whatever script the user's labels are."""

import atexit
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd
from fontTools import subset
from matplotlib import font_manager, get_data_path
from matplotlib.ft2font import FaceFlags, FT2Font, StyleFlags

USUAL = "DejaVu Sans"  # it comes with matplotlib, and has Latin, Greek, Cyrillic, Arabic and Hebrew
USUAL_FILE = Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")
COMMON_CHARACTERS = "".join(map(chr, range(0x20, 0x7F))) + "±×²−–…≤≥σβ"


def style_for(points: pd.DataFrame) -> tuple[dict[Any, Any], set[str]]:
    """Return matplotlib's settings for the figure of these points, and the characters that no font here has."""
    cells = (cell for _, column in points.select_dtypes(exclude=["number", "bool"]).items() for cell in column.unique())
    characters = set("".join(map(str, (*points.columns, *cells))))
    missing = {each for each in characters if each.isprintable() and not _usual().get_char_index(ord(each))}
    files = []
    for font in _installed() if missing else ():
        if found := {each for each in missing if font.get_char_index(ord(each))}:
            files.append(str(font.fname))
            missing -= found
    style: dict[Any, Any] = {"font.family": [_small_font(), USUAL, *map(_registered, files)]}
    if any(map(_has_postscript_outlines, files)):  # matplotlib would embed them as TrueType, which readers reject
        style["pdf.fonttype"] = 3
    return style, missing


@cache
def _usual() -> FT2Font:
    return FT2Font(str(USUAL_FILE))


@cache
def _small_font() -> str:
    """Return a copy of the usual font that has only the common characters.

    Every PDF cuts its glyphs out of its font anew, and from the whole font that is a third of a figure's time.
    """
    options = subset.Options(glyph_names=True, layout_features=["kern"], hinting=False)
    options.drop_tables += ["FFTM", "MATH"]
    subsetter = subset.Subsetter(options)
    subsetter.populate(text=COMMON_CHARACTERS)
    folder = tempfile.mkdtemp(prefix="survcli-font-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    with subset.load_font(USUAL_FILE, options, lazy=True) as font:
        subsetter.subset(font)
        font.save(file := f"{folder}/common.ttf")
    return _registered(file)


@cache
def _installed() -> list[FT2Font]:
    """Return the machine's upright fonts, sans-serif first. Matplotlib's own list lacks those installed after it."""
    fonts = []
    for file in sorted(font_manager.findSystemFonts()):
        try:
            font = FT2Font(file)
        except (OSError, RuntimeError):
            continue
        is_drawable = FaceFlags.SCALABLE in font.face_flags and FaceFlags.COLOR not in font.face_flags
        if is_drawable and font.style_flags == StyleFlags.NORMAL and "lastresort" not in font.postscript_name.lower():
            fonts.append(font)
    return sorted(fonts, key=lambda font: (_has_postscript_outlines(str(font.fname)), "Sans" not in font.family_name))


@cache
def _has_postscript_outlines(file: str) -> bool:
    """Return whether a font file has PostScript outlines, and not TrueType ones."""
    with Path(file).open("rb") as content:
        return b"CFF " in content.read(1024)


@cache
def _registered(file: str) -> str:
    """Make a font file known to matplotlib as a family of its own, and return that family's name."""
    name = f"survcli {file}"
    font_manager.fontManager.ttflist.append(font_manager.FontEntry(fname=file, name=name, size="scalable"))
    return name
