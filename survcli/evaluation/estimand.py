"""This says which quantity a survival model predicts, and which other cohorts it can therefore be scored on."""

from typing import Self

from survcli.arrays import Indices
from survcli.errors import InputError
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.patients import events_recur


class Estimand(Settings):
    """These are the features of a follow-up that change what a prediction means. The default is plain survival."""

    causes: list[str] | None = None  # the labels of the competing ones
    first_entry: float | None = None
    recurs: bool = False
    weighted: bool = False
    relative: bool = False  # whether the rows were chosen by their outcome, so that risks can only be compared

    @classmethod
    def of(cls, outcome: Outcome, patients: Indices) -> Self:
        return cls(
            causes=None if outcome.competing is None else sorted(map(str, outcome.competing.dropna().unique())),
            first_entry=None if outcome.entry is None else float(outcome.entry.min()),
            recurs=events_recur(outcome, patients),
            weighted=outcome.weight is not None,
            relative=outcome.outcome_sampled is not None,
        )

    def check_scores(self, other: "Estimand") -> None:
        """Refuse another cohort's follow-up, if it is not on this model's time scale or counts other events."""
        if self.first_entry and other.first_entry is None:
            raise InputError(
                f"the model's time scale starts at {self.first_entry:g}, but this cohort has no entry times.\n"
                "Add data.entry= with the column that says when each row comes under observation."
            )
        if other.recurs and not self.recurs:
            raise InputError(
                "this cohort has recurrent events, but the model was trained on first events.\n"
                "Keep each patient's rows up to their first event."
            )
