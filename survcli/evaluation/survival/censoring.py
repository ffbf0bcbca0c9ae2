"""Where censoring follows the covariates, a table of predictions gets the column `censoring_risk`.

Every censoring weight follows that column, through `outcome_of`. It comes from the covariates and not from a model's
predictions, so that all the models of one cohort share it. A table without it is tested by its own predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import large_blocks
from survcli.data.encoder import Encoder, usable_variables
from survcli.data.table.predictions import event_probabilities, outcome_of, time_key
from survcli.evaluation.narrative import validation as narrative
from survcli.evaluation.scoring import followed_times
from survcli.evaluation.section import Section
from survcli.findings import Claim, caveat
from survcli.outcomes import Outcome
from survcli.stats.censoring import censoring_coefficients, censoring_until
from survcli.stats.concordance import harrell_c
from survcli.stats.horizons import Horizons

COLUMN = "censoring_risk"
MOST_ROWS = 20_000  # that the regression learns from
MOST_CELLS = 2_000_000
STRONG = 0.5  # the sd of the log hazard of censoring, from which a model could gain by imitating it
FARTHEST = 3  # sd, beyond which a number counts as no more extreme
SMALLEST_DEPARTURE = 0.05  # of the concordance for censoring from a half, for the conclusion to mention it


@dataclass(frozen=True)
class CensoringModel:
    """This is a Cox regression of censoring on the covariates and their squares. It may have no terms."""

    encoder: Encoder
    coef: Floats

    @classmethod
    def independent(cls) -> "CensoringModel":
        return cls(Encoder(variables=[]), np.empty(0))

    @classmethod
    def fit(cls, cohort: Cohort, times: Floats) -> "CensoringModel":
        """Learn from the censorings up to the last time. Large blocks of columns, such as genes, are left out."""
        if cohort.entry is not None or not len(times):
            return cls.independent()
        in_blocks = [name for names in large_blocks(cohort).values() for name in names]
        return cls.of(cohort.covariates.drop(columns=in_blocks), cohort.stratified_by(None), times[-1])

    @classmethod
    def of(cls, covariates: pd.DataFrame, outcome: Outcome, horizon: float) -> "CensoringModel":
        rows = _some_rows(*covariates.shape)
        covariates, outcome = covariates.iloc[rows], outcome[rows]
        if not (variables := usable_variables(covariates, Remarks())):
            return cls.independent()
        terms = _terms(Encoder(variables=variables), covariates)
        x = np.hstack(terms)
        coef = censoring_coefficients(outcome, x, horizon)
        if not coef.any() or not _matters(outcome, x @ coef, horizon):
            return cls.independent()
        # Only the variables that count are kept, so that a long table is encoded quickly.
        by_variable = np.split(coef, np.cumsum([each.shape[1] for each in terms])[:-1])
        used = [(each, own) for each, own in zip(variables, by_variable, strict=True) if own.any()]
        return cls(Encoder(variables=[each for each, _ in used]), np.concatenate([own for _, own in used]))

    def risk(self, covariates: pd.DataFrame) -> Floats | None:
        """Return each row's log relative hazard of censoring, if censoring depends on anything."""
        return (np.hstack(_terms(self.encoder, covariates)) @ self.coef).round(6) if len(self.coef) else None

    def columns(self, covariates: pd.DataFrame) -> dict[str, Floats]:
        """Return the `risk`, if there is one, as a column for a table of predictions."""
        risk = self.risk(covariates)
        return {} if risk is None else {COLUMN: risk}


def _matters(outcome: Outcome, censoring_risk: Floats, horizon: float) -> bool:
    """Return whether the dependence is strong, or moves the probability of the event by half its standard error."""
    if censoring_risk.std() >= STRONG:
        return True
    ones, dependent = np.ones((len(outcome), 1)), replace(outcome, censoring_risk=censoring_risk)
    plain, weighted = (Horizons(each, np.array([horizon])).weigh(ones).failed.item() for each in (outcome, dependent))
    return abs(weighted - plain) > np.sqrt(max(plain * (1 - plain), 0) / len(outcome)) / 2


def _some_rows(rows: int, columns: int) -> Indices:
    most = min(MOST_ROWS, MOST_CELLS // max(columns, 1))
    return np.arange(rows) if rows <= most else np.random.default_rng(0).choice(rows, most, replace=False)


def _terms(encoder: Encoder, covariates: pd.DataFrame) -> list[Floats]:
    """Return each variable's terms, [rows, terms]. A number is followed by its square."""
    x, terms, start = encoder.transform(covariates), [], 0
    for variable in encoder.variables:
        own, start = x[:, start : start + len(variable.terms)], start + len(variable.terms)
        if variable.terms[0].level is None:
            number = own[:, 0].clip(-FARTHEST, FARTHEST)
            own = np.column_stack([number, (number**2 - 1) / np.sqrt(2), own[:, 1:]])
        terms.append(own)
    return terms


def sharing_censoring(tables: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Give several models' predictions of the same rows one set of censoring weights, whatever their order.

    The weights follow the covariates if any table says how. Otherwise they follow the predictions, if censoring does.
    """
    known = [rows[COLUMN].to_numpy(float) for rows in tables if COLUMN in rows and rows[COLUMN].notna().all()]
    tables = [rows.drop(columns=COLUMN, errors="ignore") for rows in tables]
    if known:
        column = known[0] if all(np.array_equal(each, known[0]) for each in known) else np.mean(known, 0)
        return [rows.assign(**{COLUMN: column}) for rows in tables]
    times = np.concatenate([followed_times(rows) for rows in tables])
    # A model has seen its training patients' events, so its risks there would seem to foretell censoring.
    if not len(times) or ("split" in tables[0] and (tables[0]["split"] == "train").all()):
        return tables
    markers = pd.DataFrame(np.column_stack([_markers(rows) for rows in tables])).rename(columns=str)
    if "stratum" in tables[0]:
        markers["stratum"] = pd.Categorical(tables[0]["stratum"].astype(str))
    columns = CensoringModel.of(markers, Outcome.from_frame(tables[0]), times.max()).columns(markers)
    return [rows.assign(**columns) for rows in tables]


def with_censoring(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one model's predictions, with the weights that follow them if the covariates gave none."""
    return sharing_censoring([predictions])[0]


def _markers(predictions: pd.DataFrame) -> Floats:
    """Return the normal scores of the risk, and of the first and last probabilities where they rank otherwise."""
    times = followed_times(predictions)
    markers = [
        predictions["risk"].to_numpy(float),
        *event_probabilities(predictions, np.union1d(times[:1], times[-1:])).T,
    ]
    rows = _some_rows(len(predictions), 1)
    kept: list[Floats] = []
    for marker in markers:
        distinct, counts = np.unique(marker[rows], return_counts=True)
        scores = np.interp(marker, distinct, ndtri((counts.cumsum() - counts / 2) / len(rows)))
        if all(np.abs(scores - other).mean() > 0.01 for other in kept):
            kept.append(scores)
    return np.column_stack(kept)


def describe_censoring(predictions: pd.DataFrame, metrics: dict[str, Any], unit: str | None) -> Section:
    """Say what the weights follow, and whom a horizon leaves out. `metrics` are those of these predictions."""
    outcome, times = outcome_of(predictions), followed_times(predictions)
    if outcome.censoring_risk is None:
        return Section(scoring_methods=[narrative.INDEPENDENT_CENSORING])
    horizons, rows = Horizons(outcome, times), _some_rows(len(outcome), 1)
    concordance = harrell_c(censoring_until(outcome[rows], times[-1]), outcome.censoring_risk[rows])
    left_out = (~horizons.counts).sum(0)
    findings = [caveat(narrative.unfollowed(times, left_out, len(outcome), unit))]
    if concordance > 0.5 + SMALLEST_DEPARTURE:
        text = narrative.dependent_censoring(metrics, outcome.competing is not None)
        findings.insert(0, caveat(text, Claim.DEPENDENT_CENSORING))
    summary = {"c_index": concordance, "left_out": dict(zip(map(time_key, times), left_out.tolist(), strict=True))}
    methods = narrative.censoring_methods(horizons.censoring.count)
    return Section(findings, scoring_methods=[methods], metrics={"censoring": summary})
