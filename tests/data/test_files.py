"""One table, saved in the ways that people save it, is one cohort."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from survcli.data.table.read import frame as frames
from survcli.errors import InputError
from tests.support import clean, prepared, saved, table


def original():
    frame = clean().rename(columns={"age": "âge (années)"})
    return frame.assign(sex=frame["sex"].map({"F": "Féminin", "M": "Masculin"}), dose=np.arange(200) % 37 * 125.5)


def text(**options):
    return original().to_csv(**{"index": False, "lineterminator": "\n"} | options)


def grouped(thousands, decimal, separator):
    def spell(number):
        return f"{number:,}".translate(str.maketrans({",": thousands, ".": decimal}))

    frame = original()
    return frame.assign(**{n: frame[n].map(spell) for n in ("time", "marker", "dose")}).to_csv(
        sep=separator, index=False
    )


TEXTS = {
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "quoted decimal commas": text(decimal=","),
    "tabs": text(sep="\t"),
    "pipes": text(sep="|"),
    "padded": text().replace(",", " , "),
    "everything quoted": text(quoting=csv.QUOTE_ALL),
    "windows line ends": text(lineterminator="\r\n"),
    "old mac line ends": text(lineterminator="\r"),
    "excel separator line": "sep=;\n" + text(sep=";"),
    "titles": 'Cohort export, 3 March "final\nTime to event,,,,,,\n\n' + text(),
    "comments": "# made by the registry\n#time,event\n" + text() + "# end\n",
    "commented header": "# " + text(),
    "empty rows": text().replace("\n", "\n\n,,,,,,\n", 30) + ",,,,,,\n" * 5,
    "footer": text() + "\nSource: the registry\n",
    "trailing separators": text().replace("\n", ",,\n"),
    "trailing separators below the header": re.sub(r"(?<=\d)\n", ",\n", text()),
    "header repeated": text() + text().splitlines()[0],
    "r write.csv": text(index=True, quoting=csv.QUOTE_NONNUMERIC),
    "r write.table": text(index=True, index_label=False, sep=" ", quoting=csv.QUOTE_NONNUMERIC),
    "upper-case outcome names": text().replace("time,event", "TIME,Event"),
    "labels in any case": text().replace("Féminin", "FÉMININ ", 9),
    "floats for integers": original().astype({"time": float, "event": float}).to_csv(index=False),
    "english thousands": grouped(",", ".", ","),
    "german thousands": grouped(".", ",", ";"),
    "french thousands": grouped("\u202f", ",", ";"),
    "swiss thousands": grouped("'", ".", ";"),
}


def assert_original(path, *arguments):
    found, expected = prepared(*table(path), *arguments).cohort, prepared(*saved(original())).cohort
    pd.testing.assert_frame_equal(found.covariates, expected.covariates, check_exact=True)
    np.testing.assert_equal([found.time, found.event], [expected.time, expected.event])


@pytest.mark.parametrize("name", TEXTS)
def test_text_files(name):
    Path("export.txt").write_bytes(TEXTS[name].encode())
    assert_original("export.txt")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    Path("export.csv").write_bytes(text().encode(encoding))
    assert_original("export.csv")


def test_a_named_encoding():
    Path("export.csv").write_bytes(clean().rename(columns={"age": "возраст"}).to_csv(index=False).encode("cp1251"))
    assert "возраст" in prepared(*table("export.csv"), "data.encoding=cp1251").cohort.covariates


def test_parquet():
    frame = original().astype({"sex": "category", "event": bool})
    frame.assign(time=pd.to_timedelta(frame["time"], "D")).set_axis(np.arange(200) * 7 % 201).to_parquet(
        "export.parquet"
    )
    assert_original("export.parquet")


def test_a_workbook_with_a_cover_sheet_and_a_title():
    with pd.ExcelWriter("export.xlsx") as book:
        pd.DataFrame({"Read me": ["exported in March"]}).to_excel(book, sheet_name="cover")
        original().to_excel(book, sheet_name="patients", index=False, startrow=3, startcol=1)
        book.sheets["patients"]["A1"] = "Cohort of 2020"
    assert_original("export.xlsx")


def test_a_workbook_with_two_cohorts_asks_which():
    with pd.ExcelWriter("export.xlsx") as book:
        original()[:50].to_excel(book, sheet_name="pilot", index=False)
        original().to_excel(book, sheet_name="main", index=False)
    with pytest.raises(InputError, match=r"pilot and main.*\n.*data\.sheet"):
        prepared(*table("export.xlsx"))
    assert_original("export.xlsx", "data.sheet=main")


@pytest.mark.parametrize(("mark", "decimal", "others"), [(",", "point", "age"), (".", "comma", "marker")])
def test_thousands_or_decimals_are_not_guessed(mark, decimal, others):
    frame = clean()[["time", "event", others]]
    frame.assign(time=frame["time"].map("{:,}".format).str.replace(",", mark)).to_csv("export.csv", index=False)
    with pytest.raises(InputError, match=r"data\.decimal"):
        prepared(*table("export.csv"))
    assert prepared(*table("export.csv"), f"data.decimal={decimal}").cohort.time.tolist() == frame["time"].tolist()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", b"", "empty"),
        ("a.csv", b"time,event,age\n", "no rows"),
        ("a.csv", b"\x00\x01\x02\x81" * 99, "not text"),
        ("a.csv", b"time,event,age\n1,1,50\n2,0,6,1\n3,1,70\n", "data row 2"),
        ("a.csv", b"time,event,time\n1,1,5\n2,0,6\n", "several columns"),
        ("a.csv", b"tim,event,age\n1,1,50\n2,0,60\n", "Did you mean tim"),
        ("a.csv", b'time,event,age\n1,1,"50\n2,0,60\n', "quote"),
        ("a.xlsx", b"time,event\n", "cannot be read"),
        ("a.parquet", b"time,event\n", "cannot be read"),
        ("a.sav", b"$FL2", "cannot be read as a .sav"),
        ("a.xls", b"time,event", "Save it as"),
        ("a.csv.gz", b"time,event", "cannot be unpacked"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(name, content, cause):
    Path(name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        prepared(*table(name))


def test_a_table_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(frames, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="limits are 100 rows"):
        prepared(*saved(clean()))
