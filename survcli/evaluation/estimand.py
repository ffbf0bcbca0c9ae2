"""Which quantity a survival model predicts under competing risks, delayed entry and weights, and how to say so."""

from typing import Self

from survcli.arrays import Floats, Indices
from survcli.errors import InputError, counted, listing
from survcli.outcomes import Outcome
from survcli.settings import Settings
from survcli.stats.risk_sets import events_recur

WEIGHTED_FIT = "The model was fitted with sampling weights, so it describes the population that they stand for."
INTERVALS = (
    "Some events are known only within intervals, and are assumed not to have prompted the visits that found them. "
    "The concordance counts only pairs whose order is known, so it tends to be higher than with exact times."
)
NOT_A_COHORT = (
    "The sample is not a cohort, since its rows depend on their outcome. So patients are only ranked, and there is no "
    "absolute risk, survival curve, calibration or calculator."
)


class Estimand(Settings):
    """The features of a follow-up that change what a prediction means. The default is plain survival."""

    causes: list[str] | None = None  # the labels of the competing ones
    first_entry: float | None = None
    recurs: bool = False
    weighted: bool = False
    relative: bool = False  # whether the rows were chosen by their outcome, so that risks can only be compared
    has_intervals: bool = False  # whether events are known only within intervals

    @classmethod
    def of(cls, outcome: Outcome, patients: Indices) -> Self:
        return cls(
            causes=None if outcome.competing is None else sorted(map(str, outcome.competing.dropna().unique())),
            first_entry=None if outcome.entry is None else float(outcome.entry.min()),
            recurs=events_recur(outcome, patients),
            weighted=outcome.weight is not None,
            relative=outcome.outcome_sampled is not None,
            has_intervals=outcome.last_free is not None,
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


def about_quantity(estimand: Estimand) -> str:
    """Say what is predicted and scored. Plain survival needs no words."""
    if estimand.relative:
        return NOT_A_COHORT
    sentences = []
    if estimand.causes is not None:
        sentences.append(f"Predictions are the cumulative incidence of the event, {with_competing(estimand.causes)}.")
    if estimand.first_entry is not None:
        sentences.append(_from_entry(estimand))
    if estimand.has_intervals:
        sentences.append(INTERVALS)
    if estimand.weighted:
        sentences.append("Estimates are weighted by the sampling weights; counts of patients are not.")
    return " ".join(sentences)


def about_columns(estimand: Estimand, entry: Floats | None, times: Floats, from_now: bool) -> list[str]:
    """Say what `predict`'s columns mean, for rows that enter at these times."""
    if estimand.relative:
        return [NOT_A_COHORT]
    sentences = []
    if estimand.causes is not None:
        sentences.append(
            f"F_<time> is the cumulative incidence of the event, {with_competing(estimand.causes)}. S_<time> "
            "and the median are of freedom from every event, so 1 − S is not the risk of this one."
        )
    if entry is not None:
        sentences.append(_from_entry(estimand))
        if len(times) and (late := int((entry >= times[0]).sum())):
            sentences.append(
                f"Survival is 1 up to a row's entry, which is at or after {times[0]:g} in {counted(late, 'row')}. "
                "To count the times from each row's entry, name its column in --survived."
            )
    elif estimand.first_entry is not None and not from_now:
        sentences.append(
            f"These rows have no entry time, so each curve is conditional on being free of events at "
            f"{estimand.first_entry:g}, with the row's covariates held fixed."
        )
    return [*sentences, WEIGHTED_FIT] if estimand.weighted else sentences


def concordance_name(estimand: Estimand) -> str:
    """Name the kind of concordance."""
    if estimand.causes is None:
        return "concordance"
    return "competing-risks concordance" if estimand.first_entry is None else "cause-specific concordance"


def with_competing(causes: list[str]) -> str:
    named = listing(f'"{cause}"' for cause in causes)
    return f"with {'cause' if len(causes) == 1 else 'causes'} {named} competing" if causes else "with others competing"


def _from_entry(estimand: Estimand) -> str:
    if estimand.recurs:
        return "Events recur, so survival is the chance of none after a row's entry, with its covariates held fixed."
    return (
        "Allowing for delayed entry, each curve is conditional on being free of events at the row's entry, with its "
        "covariates held fixed."
    )
