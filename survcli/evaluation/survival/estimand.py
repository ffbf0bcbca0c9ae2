"""This says which quantity a survival model predicts, and which other cohorts it can therefore be scored on."""

from typing import Self

from survcli.arrays import Indices
from survcli.errors import InputError, listing
from survcli.outcomes import Feature, Outcome
from survcli.settings import Settings
from survcli.stats.patients import events_recur


class Estimand(Settings):
    """These are the features of a follow-up that change what a prediction means. The default is plain survival."""

    causes: list[str] | None = None  # the labels of the competing ones
    first_entry: float | None = None
    recurs: bool = False
    weighted: bool = False

    @classmethod
    def of(cls, outcome: Outcome, patients: Indices) -> Self:
        return cls(
            causes=None if outcome.competing is None else sorted(map(str, outcome.competing.dropna().unique())),
            first_entry=None if outcome.entry is None else float(outcome.entry.min()),
            recurs=events_recur(outcome, patients),
            weighted=outcome.weight is not None,
        )

    def check_scores(self, other: "Estimand") -> None:
        """Refuse another cohort's follow-up, if it does not measure what this model predicts."""
        if other.causes and self.causes is None:
            raise InputError(
                f"this cohort has {Feature.COMPETING}, but the model knows one event, so it predicts no cumulative "
                "incidence.\nAdd data.competing=[] to count them as censored, or train with them."
            )
        if self.causes and len(self.causes) > 1 and (new := sorted({*(other.causes or ())} - {*self.causes})):
            raise InputError(
                f"this cohort has the competing cause {listing(new)}, but the model's are {listing(self.causes)}.\n"
                "Give them the model's labels with data.recode."
            )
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
