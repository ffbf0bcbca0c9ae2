"""Training and validation share these steps, which find each row's patient and outcome."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from survcli.arrays import Flags
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.audit.rows import audit_rows
from survcli.data.table.audit.sampling import as_matched_sets, without_made_rows
from survcli.data.table.audit.time_units import refuse_mixed_units
from survcli.data.table.identifiers import find_id_column
from survcli.data.table.infer import unused_columns
from survcli.data.table.layout import Layout
from survcli.data.table.outcomes import read_outcome, read_targets
from survcli.data.table.schema import Role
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


def with_audited_rows(
    cohort: Cohort, unused: Sequence[str], fixed: Collection[str], values: Values, layout: Layout, remarks: Remarks
) -> Cohort:
    """Audit the rows of a survival cohort. What a row is may show only in the `unused` columns, which it gains.

    The `fixed` columns must be the same on all of a patient's rows.
    """
    table = pd.concat([cohort.covariates, unused_columns(values, unused, layout, cohort.time)], axis=1)
    rows = Rows(replace(cohort, covariates=table), cohort.covariates.columns, fixed, values, layout)
    refuse_mixed_units(rows)
    if matched := as_matched_sets(rows, remarks):  # a control may be drawn again, or become a case
        return matched
    return audit_rows(replace(rows, cohort=without_made_rows(rows, remarks)), remarks)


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
