"""Turns a cohort's columns into the inputs of a model."""

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Remarks, Sample, VisitCohort, are_matched_sets, large_strata
from survcli.data.encoder import CovariateEncoder, Term, lacking
from survcli.data.table.labels import as_known
from survcli.data.table.schema import MAX_LEVELS
from survcli.disclosure import FEWEST_SHOWN, rare_labels, rare_pooled
from survcli.errors import InputError, counted, listing
from survcli.settings import Settings

MAX_ARMS = 20
FEWEST_EVENTS = 5  # observed or expected, for a stratum to have a term of its own


class Inputs(Settings):
    """Turns a cohort into what a loss and a network take, as learned from the training rows."""

    encoder: CovariateEncoder
    strata: str | None  # the column of strata, if the loss has a use for them
    known_strata: list[str]  # those with a baseline hazard of their own
    treatment: str | None
    arms: list[str]

    @classmethod
    def fit(cls, train: Cohort, stratified: bool, remarks: Remarks, chosen: list[str] | None = None) -> "Inputs":
        """Learn from the training rows. Unless the model is `stratified`, the strata are an ordinary covariate.

        If a formula has `chosen` the covariates, only those are used, and none is left out as a copy of another.
        """
        strata, treatment = train.strata if stratified else None, train.treatment
        # The treatment comes first, so that it is kept if another column is a copy of it.
        names = sorted((name for name in train.covariates if name != strata), key=lambda name: name != treatment)
        known_strata = large_strata(pd.Categorical(train.covariates[strata]) if strata else None)
        arms = list(train.covariates[treatment].cat.remove_unused_categories().cat.categories) if treatment else []
        if treatment and not 2 <= len(arms) <= MAX_ARMS:
            raise InputError(
                f'column "{treatment}" (data.treatment) has {counted(len(arms), "value")} in the training rows.\n'
                f"A treatment needs from 2 to {MAX_ARMS} arms."
            )
        marks_blanks = not isinstance(train, VisitCohort)  # visits flag their own
        covariates = train.covariates[chosen or names]
        # A small stratum's label is never saved. Among very many levels, the encoder pools it.
        if train.strata in covariates and (own := covariates[train.strata]).nunique() <= MAX_LEVELS:
            covariates = covariates.assign(**{str(train.strata): rare_pooled(own, rare_labels(own, train.people))})
        encoder = CovariateEncoder.fit(covariates, remarks, marks_blanks, keeps_copies=bool(chosen))
        return cls(encoder=encoder, strata=strata, known_strata=known_strata, treatment=treatment, arms=arms)

    @classmethod
    def strata_only(cls, train: Cohort) -> "Inputs":
        """Return the inputs of a model that takes no covariates."""
        known = large_strata(train.outcome.strata)
        return cls(
            encoder=CovariateEncoder(variables=[]), strata=train.strata, known_strata=known, treatment=None, arms=[]
        )

    def without_thin_strata(self, train: Cohort, remarks: Remarks) -> "Inputs":
        """Give no term to a stratum with hardly any events, for a model that would not shrink its effect.

        It then has the hazard of the reference level, which becomes the stratum whose rate is nearest the cohort's.
        """
        own = next((each for each in self.encoder.variables if each.name == train.strata), None)
        if own is None or own.levels is None:
            return self
        levels, codes = np.array(own.levels, object), own.codes(train.covariates[own.name])[0]
        seen, exposure = (np.bincount(codes, each, len(levels)) for each in (train.event, train.outcome.exposure))
        due, sound = exposure * seen.sum() / exposure.sum(), np.flatnonzero(seen >= FEWEST_EVENTS)
        thin = levels[np.maximum(seen, due) < FEWEST_EVENTS].tolist()
        if not thin or not len(sound):
            return self
        typical = levels[sound[np.abs(due[sound] / seen[sound] - 1).argmin()]]
        terms = [*Term.fit_each(1.0 * (codes == 0)[None], own.levels[:1]), *own.terms]
        pooled = own.replace(
            levels=sorted(own.levels, key=lambda level: level != typical),
            terms=[term for term in terms if term and term.level not in (*thin, typical)],
        )
        variables = [pooled if each is own else each for each in self.encoder.variables]
        if not (variables := [each for each in variables if each.terms]):
            return self
        named = listing(f'"{level}"' for level in thin)
        remarks.alert(
            f'The curves where "{own.name}" is {named} borrow from "{typical}", the most typical stratum, because of '
            f"fewer than {FEWEST_EVENTS} events."
        )
        return self.replace(encoder=CovariateEncoder(variables=variables))

    @property
    def columns(self) -> dict[str, list[str] | None]:
        """Return the columns that prediction needs, each with its levels, or with None if it is a number."""
        columns = {variable.name: variable.levels for variable in self.encoder.variables}
        return columns | ({self.strata: self.known_strata} if self.strata else {})

    def note_unseen(self, covariates: pd.DataFrame, remarks: Remarks) -> None:
        self.encoder.note_unseen(covariates, remarks)
        strata = self.strata_of(covariates)
        if strata is not None and self.known_strata and strata.isna().any() and not _are_small(covariates[self.strata]):
            unseen = covariates[self.strata][strata.isna()]
            whose = f'There is no "{self.strata}" for these patients'
            if unseen.notna().any():
                whose = f"{lacking(unseen)}, or have for fewer than {FEWEST_SHOWN} patients"
            remarks.note(f"{whose}; their risks, curves and risk groups are those of all strata pooled.")

    def strata_of(self, covariates: pd.DataFrame) -> pd.Categorical | None:
        return as_known(covariates[self.strata], self.known_strata) if self.strata else None

    def spelled_strata(self, covariates: pd.DataFrame) -> pd.Categorical | None:
        return pd.Categorical(_spelled(covariates[self.strata], self.known_strata)) if self.strata else None

    def arm_of(self, covariates: pd.DataFrame) -> pd.Series:
        return _spelled(covariates[self.treatment], self.arms)

    def sample(self, cohort: Cohort) -> Sample:
        return Sample(self.encoder.transform(cohort.covariates), cohort.stratified_by(self.strata))


def _spelled(given: pd.Series, known: list[str]) -> pd.Series:
    """Spell each label as the training rows do, if they have it."""
    return pd.Series(as_known(given, known)).astype(object).fillna(given.astype(object))


def _are_small(strata: pd.Series) -> bool:
    return are_matched_sets(strata.value_counts().to_numpy())
