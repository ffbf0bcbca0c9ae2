"""A regression of censoring on the covariates, which gives each patient the risk that censoring weights follow."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import large_blocks
from survcli.data.encoder import CovariateEncoder, usable_variables
from survcli.outcomes import FROM_TIME_ZERO, Outcome
from survcli.stats.censoring import censoring_coefficients
from survcli.stats.horizons import Horizons

CENSORING_RISK = "censoring_risk"
MOST_ROWS = 20_000  # that the regression learns from
MOST_CELLS = 2_000_000
STRONG = 0.5  # the sd of the log hazard of censoring, from which a model could gain by imitating it
FARTHEST = 3  # sd, beyond which a number counts as no more extreme


@dataclass(frozen=True)
class CensoringModel:
    """A Cox regression of censoring on the covariates and their squares. It may have no terms."""

    encoder: CovariateEncoder
    coef: Floats

    @classmethod
    def independent(cls) -> "CensoringModel":
        return cls(CovariateEncoder(variables=[]), np.empty(0))

    @classmethod
    def fit(cls, cohort: Cohort, times: Floats) -> "CensoringModel":
        """Learn from the censorings up to the last time. Large blocks of columns, such as genes, are left out."""
        if not len(times) or not FROM_TIME_ZERO.issuperset(cohort.stratified_by(None).features):
            return cls.independent()
        in_blocks = [name for names in large_blocks(cohort).values() for name in names]
        return cls.of(cohort.covariates.drop(columns=in_blocks), cohort.stratified_by(None), times[-1])

    @classmethod
    def of(cls, covariates: pd.DataFrame, outcome: Outcome, horizon: float) -> "CensoringModel":
        rows = some_rows(*covariates.shape)
        covariates, outcome = covariates.iloc[rows], outcome[rows]
        if not (variables := usable_variables(covariates, Remarks())):
            return cls.independent()
        terms = _terms(CovariateEncoder(variables=variables), covariates)
        x = np.hstack(terms)
        coef = censoring_coefficients(outcome, x, horizon)
        if not coef.any() or not _matters(outcome, x @ coef, horizon):
            return cls.independent()
        # Only the variables that count are kept, so that a long table is encoded quickly.
        by_variable = np.split(coef, np.cumsum([each.shape[1] for each in terms])[:-1])
        used = [(each, own) for each, own in zip(variables, by_variable, strict=True) if own.any()]
        return cls(CovariateEncoder(variables=[each for each, _ in used]), np.concatenate([own for _, own in used]))

    def risk(self, covariates: pd.DataFrame) -> Floats | None:
        """Return each row's log relative hazard of censoring, if censoring depends on anything."""
        return (np.hstack(_terms(self.encoder, covariates)) @ self.coef).round(6) if len(self.coef) else None

    def columns(self, covariates: pd.DataFrame) -> dict[str, Floats]:
        """Return the `risk`, if there is one, as a column for a table of predictions."""
        risk = self.risk(covariates)
        return {} if risk is None else {CENSORING_RISK: risk}


def _matters(outcome: Outcome, censoring_risk: Floats, horizon: float) -> bool:
    """Return whether the dependence is strong, or moves the probability of the event by half its standard error."""
    if censoring_risk.std() >= STRONG:
        return True
    ones, dependent = np.ones((len(outcome), 1)), replace(outcome, censoring_risk=censoring_risk)
    plain, weighted = (Horizons(each, np.array([horizon])).weigh(ones).failed.item() for each in (outcome, dependent))
    return abs(weighted - plain) > np.sqrt(max(plain * (1 - plain), 0) / len(outcome)) / 2


def some_rows(rows: int, columns: int) -> Indices:
    most = min(MOST_ROWS, MOST_CELLS // max(columns, 1))
    return np.arange(rows) if rows <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def _terms(encoder: CovariateEncoder, covariates: pd.DataFrame) -> list[Floats]:
    """Return each variable's terms, [rows, terms]. A number is followed by its square."""
    x, terms, start = encoder.transform(covariates), [], 0
    for variable in encoder.variables:
        own, start = x[:, start : start + len(variable.terms)], start + len(variable.terms)
        if variable.terms[0].level is None:
            number = own[:, 0].clip(-FARTHEST, FARTHEST)
            own = np.column_stack([number, (number**2 - 1) / np.sqrt(2), own[:, 1:]])
        terms.append(own)
    return terms
