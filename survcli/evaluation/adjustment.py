"""Treatments may not have been given at random. This adjusts for the covariates.

The scored rows of predictions.csv get each arm's `arm_<arm>_propensity`, and `arm_<arm>_rmst`, the restricted mean
survival that is expected under it. A row's values come from regressions on other scored rows. Those of the training set
would not do, since another cohort may have been treated by other rules.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Remarks
from survcli.data.blocks import large_blocks, without_blocks
from survcli.data.encoder import CovariateEncoder, usable_variables
from survcli.data.sampling import by_folds
from survcli.data.table.predictions import numbers_in
from survcli.evaluation.predictions.base import Predictions
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.stats.horizons import status_at
from survcli.stats.stepwise import StepwiseLogistic
from survcli.stats.sums import ratio

FOLDS = 5
FARTHEST = 4  # sd, beyond which a covariate counts as no more extreme
FEWEST_IN_ARM = 20  # with fewer, an interval is too narrow to rest a claim on
# These are shares of an arm's overall frequency. With two equal arms they are propensities of 0.05 and 0.02.
RARELY_GIVEN = 0.1
LOWEST_PROPENSITY = 0.04
BALANCED = 0.1  # the largest standardised difference that does not matter


@dataclass(frozen=True)
class Adjustment:
    """The arrays are [rows, arms], or [rows]."""

    arms: np.ndarray
    given: Indices  # each row's arm
    propensities: Floats
    expected: Floats  # restricted means
    sampling_weights: Floats

    @classmethod
    def read(cls, predictions: SurvivalPredictions) -> Self:
        rows, (arms, given) = predictions.rows, _arms(predictions)
        propensities, expected = (numbers_in(rows, _columns(arms, name)) for name in ("propensity", "rmst"))
        return cls(arms, given, propensities, expected, predictions.outcome.weights)

    @property
    def frequencies(self) -> Floats:
        return np.bincount(self.given, self.sampling_weights, len(self.arms)) / self.sampling_weights.sum()

    @property
    def is_rare(self) -> Flags:
        """Flag the arms that patients like each row's hardly ever got."""
        return self.propensities <= RARELY_GIVEN * self.frequencies

    @property
    def weights(self) -> Floats:
        """Return one over the propensity of each row's own arm, within a limit."""
        return 1 / under(np.maximum(self.propensities, LOWEST_PROPENSITY * self.frequencies), self.given)

    def imbalance(self, values: Floats, weights: Floats) -> tuple[Floats, Flags]:
        """Return the widest standardised difference between two arms in each column, and flag those that matter.

        A difference matters if it is large, and if chance does not explain it among so many columns and arms.
        """
        means, variances, weights = [], [], weights * self.sampling_weights
        for arm in np.flatnonzero(np.bincount(self.given) >= FEWEST_IN_ARM):
            own, shares = values[self.given == arm], weights[self.given == arm] / weights[self.given == arm].sum()
            means.append(shares @ own)
            variances.append(shares**2 @ (own - means[-1]) ** 2)
        if len(means) < 2:
            return np.full(values.shape[1], np.nan), np.zeros(values.shape[1], bool)
        extremes = np.array([np.argmin(means, 0), np.argmax(means, 0)])
        gaps, errors = np.ptp(means, axis=0), np.sqrt(np.take_along_axis(np.array(variances), extremes, 0).sum(0))
        z = -ndtri(0.05 / (values.shape[1] * len(means) * (len(means) - 1)))
        differences = ratio(gaps, values.std(0), otherwise=0)
        return differences, (differences > BALANCED) & (gaps > z * errors)


def under(by_arm: np.ndarray, arm: Indices) -> np.ndarray:
    """Return each row's value under one arm."""
    return by_arm[np.arange(len(arm)), arm]


def restriction(predictions: SurvivalPredictions) -> float:
    """Return the time up to which mean survival is counted: the last horizon that these rows can be scored at."""
    return float(max(predictions.scored_times, default=predictions.outcome.time.max()))


def is_adjusted(predictions: SurvivalPredictions) -> bool:
    return set(_columns(_arms(predictions)[0], "rmst")) <= set(predictions.rows)


def adjust(predictions: Predictions, patients: Cohort, treatment: str | None) -> pd.DataFrame:
    """Return the columns to add to these `patients`' rows. `treatment` names the model's column of arms, if any."""
    if treatment is None:
        return predictions.rows[[]]
    assert isinstance(predictions, SurvivalPredictions)
    found = _cross_fitted(predictions, confounders(patients, treatment)[0], by_folds(patients, FOLDS, seed=0))
    return pd.DataFrame(
        np.column_stack([under(found.propensities, found.given), found.propensities, found.expected]),
        predictions.rows.index,
        ["propensity", *_columns(found.arms, "propensity"), *_columns(found.arms, "rmst")],
    )


def confounders(patients: Cohort, treatment: str) -> tuple[Floats, list[str]]:
    """Return the terms to adjust for, and each one's covariate. The model's risk stands for any large block."""
    covariates = without_blocks(patients, large_blocks(patients)).covariates.drop(columns=treatment)
    encoder = CovariateEncoder(variables=usable_variables(covariates, Remarks()))
    return encoder.transform(covariates).clip(-FARTHEST, FARTHEST), [variable.name for variable, _ in encoder.terms]


def _arms(predictions: SurvivalPredictions) -> tuple[np.ndarray, Indices]:
    """Return the arms that were given or recommended, and the number of the one that each row was given."""
    given = predictions.rows["treatment"].to_numpy(str)
    arms = np.union1d(given, predictions.rows["recommended"].to_numpy(str))
    return arms, np.searchsorted(arms, given)


def _columns(arms: np.ndarray, name: str) -> list[str]:
    return [f"arm_{arm}_{name}" for arm in arms]


def _cross_fitted(predictions: SurvivalPredictions, x: Floats, folds: Indices) -> Adjustment:
    """Predict each fold's survival under every arm, and then its propensities, from the other folds.

    The first regression always has the arm and the model's risk. The second always has the prognosis that the first
    gives, since that is what must be balanced.
    """
    (arms, given), outcome, tau = _arms(predictions), predictions.outcome, restriction(predictions)
    rows = predictions.rows
    lived, followed = np.minimum(outcome.time / tau, 1), status_at(outcome, tau)[1]
    risks = _standardised(np.column_stack([rows.get(f"risk_{arm}", rows["risk"]) for arm in arms]))
    everyone_on = [np.full(len(rows), arm) for arm in range(len(arms))]

    def treated(arm: Indices) -> Floats:
        return np.column_stack([arm[:, None] == np.arange(1, len(arms)), under(risks, arm), x])

    propensities, expected = np.zeros((2, len(rows), len(arms)))
    for fold in np.unique(folds):
        own, others = folds == fold, folds != fold
        survival = StepwiseLogistic.fit(treated(given)[others], len(arms), lived[others], followed[others])
        logits = np.column_stack([survival.logit(treated(arm)) for arm in everyone_on])
        expected[own] = tau * expit(logits[own])
        terms = np.column_stack([_standardised(logits.mean(1)), x])
        for arm in range(len(arms) == 2, len(arms)):
            choice = StepwiseLogistic.fit(terms[others], 1, 1.0 * (given[others] == arm), outcome.weights[others])
            propensities[own, arm] = expit(choice.logit(terms[own])) if arm in given else 0
    if len(arms) == 2:
        propensities[:, 0] = (1 - propensities[:, 1]) * (0 in given)
    return Adjustment(arms, given, propensities / propensities.sum(1, keepdims=True), expected, outcome.weights)


def _standardised(values: Floats) -> Floats:
    return ((values - values.mean()) / (values.std() or 1)).clip(-FARTHEST, FARTHEST)
