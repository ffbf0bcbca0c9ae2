"""These are the sentences about validation: its horizons, calibration and net benefit."""

from survcli.arrays import Floats, Indices
from survcli.errors import listing
from survcli.evaluation.narrative.common import PATIENTS
from survcli.stats.incidence import FEW_AT_RISK


def unscored_times(role: str, times: Floats, followed: Indices) -> str:
    """Name the horizons that are not scored, given how many patients are followed through each."""
    if not len(times):
        return ""
    late, verb = listing(f"{time:g}" for time in times), "it is" if len(times) == 1 else "they are"
    if not followed.any():
        return f"No {PATIENTS[role]} patient is followed beyond {late}, so {verb} not scored."
    return (
        f"Fewer than {FEW_AT_RISK} {PATIENTS[role]} patients are still at risk at {late}, so {verb} not scored: "
        "so few cannot stand for everyone who is free of the event."
    )
