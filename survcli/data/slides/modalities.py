"""A joint model takes columns beside the slides. Its modalities are the image, the clinical columns and each assay."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pandas as pd

from survcli.arrays import Flags
from survcli.cohort import Cohort, Remarks, SlideCohort
from survcli.data.blocks import MOST_COLUMNS, has_block
from survcli.data.encoder import filled_in
from survcli.data.inputs import Inputs
from survcli.data.table.layout import Layout
from survcli.data.table.read.frame import Frame
from survcli.data.table.reader import read_known
from survcli.data.table.schema import Schema
from survcli.data.table.values import Values, filled_within, require_agreement
from survcli.disclosure import private
from survcli.errors import counted, listing

CLINICAL, IMAGE = "clinical", "image"
NAMES = {CLINICAL: "the clinical data", IMAGE: "the image"}  # in sentences

Modalities = dict[str, list[str]]  # the columns of each modality other than the image


def asked_for(frame: Frame, layout: Layout, named: list[str], others: Collection[str], remarks: Remarks) -> Modalities:
    """Return the modalities that the keys ask for, which are none for a model of the image alone.

    A table of `data.join` is a modality, unless it supplies the `named` clinical columns or `others` that keys name.
    One that is too wide to be a clinical record is a modality even then.
    """
    dropped = {frame.find(name, "data.drop") for name in layout.drop}
    dropped |= {*named, *others, *frame.present(layout.also_read_)}
    widths = Counter(origin.name for origin in frame.joined.values())
    drawn_on = {frame.joined[name].name for name in (*named, *others) if name in frame.joined}
    drawn_on = {table for table in drawn_on if widths[table] <= MOST_COLUMNS}
    if drawn_on:
        remarks.note(f"Keys name some columns of {listing(sorted(drawn_on))}, so the rest are not read.")
    assays: Modalities = {}
    for name, origin in frame.joined.items():
        if origin.name not in drawn_on and name not in dropped:
            assays.setdefault(origin.name, []).append(name)
    if not (assays or layout.features):
        return {}
    named = [name for name in named if name not in frame.present(layout.drop)]
    return ({CLINICAL: named} if named else {}) | assays


def of_cohort(cohort: Cohort, schema: Schema) -> Modalities:
    """Return the modalities that the audit has left. A block among the clinical columns is one of its own."""
    own_blocks = {name: columns for name, columns in cohort.blocks.items() if name not in schema.modalities}
    others = set(cohort.covariates).difference(*own_blocks.values())
    found = {name: [each for each in columns if each in others] for name, columns in schema.modalities.items()}
    return {name: columns for name, columns in (found | own_blocks).items() if columns}


def has_slide(cohort: Cohort) -> Flags:
    return np.array([bool(files) for files in cohort.of_kind(SlideCohort).slides], bool)


def presence(cohort: Cohort, modalities: Modalities) -> pd.DataFrame:
    """Flag the cases that have each modality, with the image after the clinical columns."""
    flags = {name: has_block(cohort.covariates.filter(items=columns)) for name, columns in modalities.items()}
    first = {CLINICAL: flags[CLINICAL]} if CLINICAL in flags else {}
    return pd.DataFrame(first | {IMAGE: has_slide(cohort)} | flags)


def known_columns(
    values: Values | None, ids: pd.Index, layout: Layout, inputs: Inputs, remarks: Remarks
) -> pd.DataFrame:
    """Read a joint model's columns for new cases. A table may lack a whole modality, but not a part of one."""
    schema, wanted = layout.schema_ or Schema(), {each.name: each.levels for each in inputs.encoder.variables}
    blanks = {name: np.nan if levels is None else pd.Categorical([None] * len(ids)) for name, levels in wanted.items()}
    for modality, columns in schema.modalities.items():
        own = [name for name in columns if name in wanted]
        if own and (values is None or not values.frame.present(own)):
            cure = f"list the cases in a table with {listing(own)}"
            remarks.alert(
                f"No case has {'the clinical columns' if modality == CLINICAL else f'the columns of {modality}'}, "
                "so the predictions rest on the other modalities. To use them, "
                f"{cure if modality == CLINICAL else 'name their table in data.join'}."
            )
            wanted = {name: wanted[name] for name in wanted.keys() - own}
    if values is None or not wanted:
        return pd.DataFrame(blanks, range(len(ids)))

    stated = [name for name in values.frame.present(wanted) if not (layout.id and name in values.frame.joined)]
    values = filled_within(values, ids, stated)
    wanted = {name: wanted[name] for name in blanks if name in wanted}
    found = read_known(values, schema, wanted, ids.nunique(), layout.trusted(values.frame))
    require_agreement(found[[name for name in found if values.frame.matches(name)[0] in stated]], ids, "slides")
    missing = found.filter(items=schema.modalities.get(CLINICAL, []))[~ids.duplicated()].isna().sum()
    if missing.any():
        remarks.note(filled_in(missing[missing > 0]))
    return pd.DataFrame(blanks | dict(found.items()), found.index)


def note_lacking(cohort: Cohort, modalities: Modalities, remarks: Remarks) -> None:
    """Count the cases that lack each modality, and name those that lack them all."""
    has = presence(cohort, modalities)
    counts = [f"{NAMES.get(str(name), name)} for {count:,}" for name, count in (~has).sum().items() if count]
    if counts:
        remarks.note(
            f"Some modalities are missing: {listing(counts)} of {counted(len(cohort), 'case')}. A case's risk comes "
            "from the modalities that it has."
        )
    if len(unknown := cohort.ids[~has.any(axis=1).to_numpy()]):
        remarks.alert(f"Nothing is known of {private(listing(unknown))}, so the risk there means nothing.")
