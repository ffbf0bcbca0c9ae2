"""The sentences about strata that borrow their baseline hazard."""

from survcli.errors import listing
from survcli.losses.cox import FEWEST_EVENTS


def borrowed(column: str | None, strata: list[str]) -> str:
    if not strata:
        return ""
    named = listing((f'"{name}"' for name in strata), 5)
    return (
        f'The curves where "{column}" is {named} borrow from the other strata, because of short follow-up or fewer '
        f"than {FEWEST_EVENTS} events of a kind. Where a stratum cannot tell its hazard, it is taken to be "
        "proportional to the others'."
    )
