"""Who the rows of a table are, and what became of them: the steps that training and validation share."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import product

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.follow_up import is_death
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.audit.restated import rank_correlation
from survcli.data.table.audit.rows import audit_rows
from survcli.data.table.dates import days_since_epoch
from survcli.data.table.identifiers import find_id_column, is_barcode
from survcli.data.table.layout import Layout
from survcli.data.table.names import named_like_id, named_like_patient
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.schema import Role, Schema
from survcli.data.table.targets import read_targets
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome, Targets

UNUSED_COLUMNS_TO_READ = 200
MAX_LABELS_TO_READ = 20_000
MAX_DATES_TO_PAIR = 8


def read_outcomes(values: Values, layout: Layout, remarks: Remarks) -> tuple[Outcome | Targets, Flags]:
    """Return the follow-up or the targets of the rows that have an outcome, and flags for those rows."""
    if not layout.target:
        return read_outcome(values, layout, remarks)
    targets, complete = read_targets(values, layout.target, remarks)
    return Targets(targets)[complete], complete


def id_column_of(
    values: Values, layout: Layout, roles: Mapping[str, Role], observed: Outcome | Targets | None
) -> str | None:
    """Return the column that names the patients, whether it was given or has to be found."""
    frame = values.frame
    if layout.id:
        return frame.find(layout.id, "data.id; data.id=null goes without")
    known = layout.schema_.named("covariate") if layout.schema_ else []
    taken = {*roles, *frame.joined, *frame.present([*layout.features, *layout.categorical, *known])}
    # A dropped id still says which rows belong together, unless it is incomplete.
    taken |= {name for name in frame.present(layout.drop) if values.absent(name).any()}
    time = observed.time if isinstance(observed, Outcome) else None
    return find_id_column(values, [name for name in frame.columns if name not in taken], time)


def unused_columns(values: Values, schema: Schema, layout: Layout, time: Floats) -> pd.DataFrame:
    """Return the columns that were left out, which the audit still takes as evidence.

    A date becomes the days since follow-up began, so that the date of a relapse is seen to be another endpoint.
    """
    columns: dict[str, Floats | pd.Categorical] = {}
    dates: dict[str, Floats] = {}
    for name in schema.named("left out")[:UNUSED_COLUMNS_TO_READ]:
        with suppress(InputError):
            kind = schema.columns[name].kind
            if kind == "date" and (days := days_since_epoch(values, [name], layout.date_order)):
                dates[name] = days[0]
            elif kind == "number":
                columns[name] = values.numbers_and_text(name)[0]
            elif len(values.frame.columns[name].unique()) <= MAX_LABELS_TO_READ:
                columns[name] = values.categories(name)
    if dates:
        start = _start_of_follow_up(values, layout, list(dates.values()), time)
        columns |= {name: days - start for name, days in dates.items()}
    return pd.DataFrame(columns, index=range(len(values.frame)))


def _start_of_follow_up(values: Values, layout: Layout, dates: list[Floats], time: Floats) -> Floats:
    """Return the dates of data.start; or those from which the time runs to another date; or the last that all have."""
    with suppress(InputError):
        if layout.start and (given := days_since_epoch(values, values.frame.matches(layout.start), layout.date_order)):
            return given[0]
    complete = [days for days in dates[:MAX_DATES_TO_PAIR] if np.isnan(days).mean() < 0.05]
    for start, end in product(complete, dates[:MAX_DATES_TO_PAIR]):
        if rank_correlation(end - start, time) > 0.99:
            return start
    return max(complete, key=np.nanmedian, default=np.zeros(len(time)))


def one_outcome_each(
    cohort: Cohort, used: Collection[str], fixed: Collection[str], values: Values, layout: Layout, remarks: Remarks
) -> Cohort:
    """Audit the rows of a survival cohort. See `Rows` for the `used` and the `fixed` columns."""
    frame, column = values.frame, cohort.id_column
    interval = None
    if layout.start:
        names = [frame.find(str(name), "data.start") for name in (layout.start, layout.time)]
        ends = days_since_epoch(values, names, layout.date_order, layout.subtract_start)
        start, stop = ends or [values.numbers(name) for name in names]
        interval = names[0], start, stop
    trusted = layout.trusted(frame)
    rows = Rows(
        cohort,
        used,
        fixed,
        frame,
        interval,
        is_person=bool(column and (named_like_patient(column) or not named_like_id(column) or is_barcode(cohort.ids))),
        is_death=is_death(values, frame.find(str(layout.event), "data.event")),
        trusted=trusted,
        time_column=frame.find(str(layout.time), "data.time"),
    )
    return audit_rows(rows, remarks)


def refuse_scattered(values: Values, complete: Flags) -> None:
    """Refuse a table such as REDCap's longitudinal export, where one row holds the baseline and another the outcome."""
    if complete.all():
        return
    present = {name: ~values.absent(name) for name in values.frame.columns if not name.startswith("redcap_")}
    lost = [name for name, cells in present.items() if cells.any() and not cells[complete].any()]
    kept = sum(cells[complete].any() for cells in present.values()) - 3  # the time, the event and an id
    if len(lost) > max(kept, 0):
        raise InputError(
            f"columns {listing(lost)} are filled only in rows that have no outcome.\n"
            "Merge each patient's rows into one, or list the columns to use in data.features."
        )
