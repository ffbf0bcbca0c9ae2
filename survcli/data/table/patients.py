"""Training and validation share these steps, which find each row's patient and outcome."""

from collections.abc import Collection, Mapping

from survcli.arrays import Flags
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.follow_up import is_death
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.audit.rows import audit_rows
from survcli.data.table.dates import days_since_epoch
from survcli.data.table.identifiers import find_id_column, is_barcode
from survcli.data.table.layout import Layout
from survcli.data.table.names import named_like_id, named_like_patient
from survcli.data.table.outcomes import read_outcome
from survcli.data.table.schema import Role
from survcli.data.table.targets import read_targets
from survcli.data.table.values import Values
from survcli.errors import InputError, listing
from survcli.outcomes import Outcome, Targets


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


def one_outcome_each(
    cohort: Cohort, used: Collection[str], fixed: Collection[str], values: Values, layout: Layout, remarks: Remarks
) -> Cohort:
    """Audit the rows of a survival cohort. See `Rows` for the `used` and the `fixed` columns."""
    frame, column = values.frame, cohort.id_column
    names, interval = layout.outcome_names(frame), None
    if layout.start and not layout.entry:
        columns = [names["start"], names["time"]]
        ends = days_since_epoch(values, columns, layout.date_order, layout.subtract_start)
        start, stop = ends or [values.numbers(name) for name in columns]
        interval = names["start"], start, stop
    trusted = layout.trusted(frame)
    rows = Rows(
        cohort,
        used,
        fixed,
        frame,
        interval,
        is_person=bool(column and (named_like_patient(column) or not named_like_id(column) or is_barcode(cohort.ids))),
        is_death=is_death(values, names["event"]),
        trusted=trusted,
        time_column=names["time"],
        event_column=names["event"],
        entry_column=names.get("entry"),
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
