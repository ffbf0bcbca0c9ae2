"""These are the sentences about what each modality of a joint model adds."""

import pandas as pd

from survcli.data.slides.modalities import NAMES
from survcli.errors import counted
from survcli.evaluation.narrative.common import interval

NEEDS_TEST_PATIENTS = "What each modality adds is measured only on test patients."
NOT_COMPARED = "The modalities are not compared, since some could not be learned from in every fit."
METHODS = (
    "To measure what a modality adds, the joint model was fitted again without it, on the same training patients. The "
    "two concordances were compared on the same resamples of the test patients who have that modality. The intervals "
    "were not adjusted for their number."
)


def together(base: str, table: pd.DataFrame) -> str:
    """Compare the last row, which has every modality, with the first, which has only the `base`."""
    first, last = table.iloc[0], table.iloc[-1]
    if len(table) == 3 or pd.isna(last["gain"]):  # With two modalities, the sentence on each says this.
        return ""
    return (
        f"C goes from {first['c_index']:.3f} with {NAMES[base]} alone to {last['c_index']:.3f} with every modality, "
        f"a gain of {_gain(last)}."
    )


def each_modality(table: pd.DataFrame, patients: int) -> str:
    """Say that a modality adds to the others only if its whole interval is above zero."""
    clauses = []
    for _, row in table.iterrows():
        name = NAMES.get(row["modality"], row["modality"])
        among = f" in the {counted(row['n'], 'patient')} who have it" if row["n"] < patients else ""
        if pd.isna(row["gain"]):
            clauses.append(f"{name} is there for too few patients with an event to judge")
        else:
            verdict = "adds" if row["gain_lower"] > 0 else "does not clearly add"
            clauses.append(f"{name} {verdict}{among}, with a gain in C of {_gain(row)}")
    return f"Beside the other modalities, {'; '.join(clauses)}."


def _gain(row: pd.Series) -> str:
    return interval(row["gain"], row["gain_lower"], row["gain_upper"])
