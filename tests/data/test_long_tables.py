"""A long table takes shortcuts through the reading, the audit and the encoder. None may change what is found."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from survcli.cohort import Remarks
from survcli.data.encoder import CovariateEncoder
from survcli.data.table import infer
from survcli.data.table.numbers import widened
from survcli.data.table.read import files
from survcli.errors import InputError
from tests import registries
from tests.support import prepared, table

ROWS = 21_000


def registry(columns=15):
    return registries.table("registry", ROWS, columns).drop(columns="part")


def read(frame):
    frame.to_parquet("cohort.parquet")
    return prepared(*table("cohort.parquet"))


@given(st.lists(st.floats(-(2**23), 2**23, width=32) | st.integers(-(10**6), 10**6).map(lambda n: n / 1000)))
def test_single_precision_is_widened_to_the_number_that_is_printed(numbers):
    single = np.array([*numbers, np.nan, np.inf], np.float32)
    assert widened(single) == approx(single.astype(str).astype(float), rel=1e-15, abs=1e-22, nan_ok=True)


@given(st.lists(st.text('a,"\n ', max_size=5), min_size=1, max_size=4))
def test_arrow_reads_quotes_as_the_csv_module_does_or_not_at_all(cells):
    Path("cohort.csv").write_text("x,y\n" + "".join(f'"b",{cell}\n' for cell in cells))

    def columns():
        try:
            return {name: each.to_pylist() for name, each in files.read_frame("cohort.csv", ["x"]).columns.items()}
        except InputError as error:
            return str(error)

    by_arrow = columns()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "_plain_columns", lambda *_: None)
        assert by_arrow == columns()


def test_a_table_in_single_precision_is_described_and_encoded_alike(monkeypatch):
    frame = registry()[:1000].assign(dose=np.resize([0.1, 3.22], 1000), age=np.linspace(20, 90, 1000))
    double = read(frame)
    monkeypatch.setattr(infer, "MANY_CELLS", 0)
    single = read(frame)
    assert set(single.cohort.covariates.dtypes) == {np.dtype(np.float32)}
    assert all(single.schema.columns[name] == double.schema.columns[name] for name in ("dose", "x5"))
    encoder = CovariateEncoder.fit(single.cohort.covariates, Remarks())
    assert (encoder.transform(double.cohort.covariates) == encoder.transform(single.cohort.covariates)).all()


def test_only_a_copy_in_every_row_is_left_out():
    frame, remarks = registry().filter(like="x"), Remarks()
    nearly = frame["x1"].mask(frame.index == 1, 3)  # in a row that the screening passes over
    CovariateEncoder.fit(frame.assign(copy=1 - 2 * frame["x0"], nearly=nearly), remarks)
    assert remarks.left_out == {"copy": 'is a copy of "x0"'}


def test_a_code_in_the_last_rows_is_found():
    frame = registry()
    frame.loc[ROWS - 3 :, "x3"] = 999
    with pytest.raises(InputError, match='"x3" has 999'):
        read(frame)


def test_two_units_of_time_are_found_among_many_columns():
    frame = registry(110)
    frame.insert(60, "site", 1.0 * (frame.index > 15_000))
    with pytest.raises(InputError, match='seems to differ by "site"'):
        read(frame.assign(time=frame["time"] * (1 + 29 * frame["site"])))


def test_matched_sets_are_found():
    frame, sets = registry(), np.arange(ROWS) // 3
    frame = frame.assign(q=sets * 7 % 7001, event=1 * (np.arange(ROWS) % 3 == 0), time=frame["time"].to_numpy()[sets])
    with pytest.raises(InputError, match=r'nested case-control.*each value of "q"'):
        read(frame)


def test_rows_are_repeats_only_if_all_their_columns_agree():
    frame = registry()[:2000]
    frame = pd.concat([frame, frame[:10], frame[10:30].assign(x14=0.5)], ignore_index=True)
    frame.assign(part=np.where(frame.index < 1500, "train", "test")).to_parquet("cohort.parquet")
    notes = prepared(*table("cohort.parquet"), "split=column", "split.column=part").remarks.notes
    assert any(note.startswith("10 held-out rows repeated") for note in notes)
