"""The rows that repeat one patient's outcome are merged, so that no death is counted twice."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from survcli.arrays import Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.table.audit.patient_rows import Rows
from survcli.data.table.audit.restated import as_numbers
from survcli.data.table.questions import typed_key
from survcli.errors import InputError, counted, listing

FEW_VALUES = 10  # a number with no more values is a code, which has no mean
OFTEN = 0.2  # a code that differs within more than this share of the patients describes rows, and not patients


def one_row_each(
    cohort: Cohort, ranks: Indices, used: Collection[str], fixed: Collection[str], remarks: Remarks
) -> Cohort:
    """Merge each patient's rows of the lowest rank, in a way that does not depend on their order.

    Measurements are averaged. A code or a label that differs between a patient's rows is unknown for that patient.
    The `fixed` columns must not differ. Only what happens to the `used` columns is reported.
    """
    rows, id_column = len(cohort), cohort.id_column
    preferred = ranks == pd.Series(ranks).groupby(cohort.patient_codes).transform("min").to_numpy()
    cohort = cohort[preferred]
    patients, table = cohort.patient_codes, cohort.covariates
    by_patient = pd.DataFrame({name: as_numbers(column) for name, column in table.items()}).groupby(patients)
    differs, means = (by_patient.min() < by_patient.max()), by_patient.mean()
    merged = table.groupby(patients).first()
    averaged, blanked, dropped = [], [], []
    for name in differs.columns[differs.any()]:
        if name not in used:
            continue
        if name in fixed:
            raise InputError(
                f'column "{name}" differs between the rows of {listing(cohort.ids.unique()[differs[name]])}, which '
                "have one outcome.\nGive all of a patient's rows the same value, or keep one of them with data.where."
            )
        if table[name].dtype == float and table[name].nunique() > FEW_VALUES:
            merged[name] = merged[name].mask(differs[name], means[name])
            averaged.append(name)
        elif differs[name].mean() > OFTEN or differs[name].sum() > 0.8 * (np.bincount(patients) > 1).sum() >= 8:
            remarks.left_out[name] = "differs between a patient's rows"
            dropped.append(name)
        else:
            merged[name] = merged[name].mask(differs[name])
            blanked.append(name)

    steps = [] if preferred.all() else [f"{counted((~preferred).sum(), 'sample')} gave way to a primary tumour's"]
    for names, what in ((averaged, "averaged"), (blanked, "left blank where they differ"), (dropped, "left out")):
        steps += [f"{listing(names, 5)} {'was' if len(names) == 1 else 'were'} {what}"] if names else []
    remarks.alert(
        f'By "{id_column}", the {rows:,} rows repeat the outcomes of {counted(len(merged), "patient")}, so each '
        f"patient's rows were merged into one{': ' if steps else ''}{'; '.join(steps)}."
    )
    first = cohort[~cohort.ids.duplicated()]
    return replace(first, covariates=merged.drop(columns=dropped).reset_index(drop=True))


def without_copies(rows: Rows, remarks: Remarks, by_id: bool = True) -> Cohort:
    """Drop the rows that repeat another's outcome and its used columns, and if `by_id` its id."""
    cohort = rows.cohort
    table = cohort.covariates if by_id else cohort.covariates[list(rows.used)]
    keys = {"row": pd.util.hash_pandas_object(table, index=False), "id": cohort.patient_codes if by_id else 0}
    copies = cohort.stratified_by(None).to_frame().assign(**keys).duplicated().to_numpy()
    if copies.any():
        keep = typed_key("trust", [cohort.id_column if by_id else rows.time_column])
        remarks.alert(
            f"Left out {counted(copies.sum(), 'row')} that only repeated another, outcome and all. "
            f"To keep such rows, add {keep}."
        )
    return cohort[~copies]
