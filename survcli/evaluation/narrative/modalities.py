"""These are the sentences about what each modality of a joint model adds."""

import pandas as pd

from survcli.data.slides.modalities import NAMES
from survcli.errors import counted
from survcli.evaluation.narrative.common import interval
from survcli.evaluation.narrative.slides import ADDS
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, Finding, caveat

NEEDS_TEST_PATIENTS = "What each modality adds is measured only on test patients."
NOT_COMPARED = "The modalities are not compared, since some could not be learned from in every fit."
TOO_FEW = "What each modality adds cannot be judged, because too few test patients with an event have them all."
METHODS = (
    "To measure what a modality adds, the joint model was fitted again without it, on the same training patients. The "
    "two concordances were compared on the same resamples of the test patients who have every modality. The intervals "
    "were not adjusted for their number."
)


def together(base: str, table: pd.DataFrame) -> str:
    """Compare the last row, which has every modality, with the first, which has only the `base`."""
    first, last = table.iloc[0], table.iloc[-1]
    if len(table) == 3 or pd.isna(last["gain"]):  # With two modalities, the sentence on each says this.
        return ""
    return (
        f"In the same patients, C goes from {first['c_index']:.3f} with {NAMES.get(base, base)} alone to "
        f"{last['c_index']:.3f} with every modality, a gain of {_gain(last)}."
    )


def each_modality(table: pd.DataFrame, patients: int, predicts: bool = True) -> Finding:
    """Say whether each modality adds to the others. None does unless the joint model `predicts`."""
    clauses, claim = [], None
    for _, row in table.iterrows():
        standing = Standing.of(row["gain"], row["gain_lower"], row["gain_upper"])
        if standing is Standing.BETTER and not predicts:
            standing = Standing.UNCLEAR
        if standing is Standing.BETTER:
            claim = Claim.MODALITY_ADDS
        name = NAMES.get(row["modality"], row["modality"])
        clauses.append(f"{name} {ADDS[standing]}, with a gain in C of {_gain(row)}")
    compared = table["n"].iloc[0]
    among = f" in the {compared:,} of {counted(patients, 'patient')} who have them all" if compared < patients else ""
    return caveat(f"Beside the other modalities{among}, {'; '.join(clauses)}.", claim)


def _gain(row: pd.Series) -> str:
    return interval(row["gain"], row["gain_lower"], row["gain_upper"], against=0)
