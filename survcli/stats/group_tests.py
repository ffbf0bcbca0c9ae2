"""Tests of whether groups differ: in a covariate, and in their outcomes by the log-rank test or Gray's.

A test of outcomes is stratified by the outcome's strata, and returns a chi-square and its p-value, or NaN for both.
"""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from survcli.arrays import Floats, Indices
from survcli.outcomes import Outcome
from survcli.stats.risk_sets import RiskSets
from survcli.stats.sums import ratio, running_total, sum_by
from survcli.stats.turnbull import Turnbull

UNDEFINED = np.nan, np.nan
SINGULAR = 1e-10  # the smallest eigenvalue of a variance, over its largest

FEWEST_EXPECTED = 5


def log_rank(outcome: Outcome, groups: Indices) -> tuple[float, float]:
    """Test for equal hazards of the event of interest. A weight counts as that many independent rows."""
    member, sets = _membership(groups), RiskSets(outcome, outcome.event)
    at_risk, events, share = _risk_tables(sets, outcome, member)
    spread = events * ratio(at_risk - events, at_risk - 1, otherwise=0)
    score = (outcome.weights * outcome.event) @ member - events @ share
    return _chi_square(score, np.diag(spread @ share) - (share.T * spread) @ share)


def robust_log_rank(
    outcome: Outcome, groups: Indices, patients: Indices, cautious: bool = False
) -> tuple[float, float]:
    """Test the same by the robust score test of a Cox model with Breslow's ties (Lin and Wei 1989).

    Its variance comes from each patient's share of the score, so it suits sampling weights and recurrent events.
    In small samples that variance is too low. A `cautious` test takes the smaller of this chi-square and one whose
    variance pools the rows' residuals over the groups.
    """
    member, sets = _membership(groups), RiskSets(outcome, outcome.event)
    at_risk, events, share = _risk_tables(sets, outcome, member)
    hazard = (events / at_risk)[:, None]
    residuals = sets.while_at_risk(share * hazard) - member * sets.while_at_risk(hazard)
    residuals[outcome.event] += member[outcome.event] - share[sets.stop[outcome.event] - 1]
    terms = sum_by(patients, residuals * outcome.weights[:, None], patients.max() + 1)
    robust = _chi_square(terms.sum(0), terms.T @ terms)
    if not cautious or np.isnan(robust[0]):
        return robust
    squares = (outcome.weights * (outcome.event - sets.while_at_risk(hazard)[:, 0])) ** 2
    stratum = pd.factorize(outcome.stratum_codes)[0]
    sizes = sum_by(stratum, member * outcome.weights[:, None], stratum.max() + 1)
    shares, spread = sizes / sizes.sum(1, keepdims=True), np.bincount(stratum, squares)
    return min(robust, _chi_square(terms.sum(0), np.diag(spread @ shares) - (shares.T * spread) @ shares))


def interval_log_rank(outcome: Outcome, groups: Indices, patients: Indices) -> tuple[float, float]:
    """Test the same under interval censoring, by Finkelstein's (1986) scores: the residuals of Turnbull's curve.

    The variance is the robust one, so the groups may be seen at different times. It is as `cautious` as the one above.
    """
    member, strata = _membership(groups), pd.factorize(outcome.stratum_codes)[0]
    terms, pooled = np.zeros(member.shape), np.zeros((member.shape[1],) * 2)
    for stratum in range(strata.max() + 1):
        rows = strata == stratum
        residuals = outcome.weights[rows] * Turnbull(outcome[rows]).residuals()
        shares = np.average(member[rows], 0, outcome.weights[rows])
        terms[rows] = residuals[:, None] * (member[rows] - shares)
        pooled += (residuals @ residuals) * (np.diag(shares) - np.outer(shares, shares))
    terms = sum_by(patients, terms, patients.max() + 1)
    robust = _chi_square(terms.sum(0), terms.T @ terms)
    return robust if np.isnan(robust[0]) else min(robust, _chi_square(terms.sum(0), pooled))


def gray_test(outcome: Outcome, groups: Indices) -> tuple[float, float]:
    """Test for equal cumulative incidences of the event of interest (Gray 1988), as `cmprsk::cuminc` does."""
    if outcome.entry is not None or outcome.weight is not None:
        raise ValueError("Gray's test allows neither delayed entry nor weights.")
    member, strata = _membership(groups), outcome.stratum_codes
    score, variance = np.zeros(member.shape[1]), np.zeros((member.shape[1],) * 2)
    order = np.argsort(strata, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        if outcome.event[rows].any():
            own_score, own_variance = _gray_score(outcome[rows], member[rows])
            score, variance = score + own_score, variance + own_variance
    return _chi_square(score, variance)


def _gray_score(outcome: Outcome, member: Floats) -> tuple[Floats, Floats]:
    """Return one stratum's scores and their variance, by Gray's section 2. The arrays are [times, groups]."""
    sets = RiskSets(outcome, outcome.any_event)
    at_risk = sets.at_risk(member)
    events, competing = sets.ending(member, outcome.event), sets.ending(member, outcome.competed)
    free = np.cumprod(1 - ratio(events + competing, at_risk, otherwise=0), axis=0, dtype=np.float64)
    free_before = np.vstack([np.ones(member.shape[1]), free[:-1]])
    uncensored = ratio(at_risk, free_before, otherwise=0)  # the group's size times its chance of being followed
    still_counted = uncensored * (1 - running_total(ratio(events, uncensored, otherwise=0))[:-1])
    all_events, all_uncensored = events.sum(1), uncensored.sum(1)
    score = events.sum(0) - all_events @ (still_counted / still_counted.sum(1, keepdims=True))

    steps = all_events / all_uncensored  # of the incidence that all groups share under the null hypothesis
    pooled = running_total(steps)
    pooled_hazard = ratio(steps, 1 - pooled[:-1], otherwise=0)
    variance = np.zeros((member.shape[1],) * 2)
    for group, own in enumerate(np.eye(member.shape[1])):
        # A jump in this group's counts moves the scores at once, and through its curves at every later time.
        at_once = uncensored[:, [group]] * (own - uncensored / all_uncensored[:, None])
        so_far = (at_once * pooled_hazard[:, None]).cumsum(0)
        later = so_far[-1] - so_far
        odds = ratio(1 - pooled[1:], free[:, group], otherwise=0)[:, None]
        event_variance = ratio(steps, uncensored[:, group], otherwise=0)
        event_variance *= _for_ties(all_events, all_uncensored * free_before[:, group])
        competing_variance = ratio(competing[:, group], np.square(uncensored[:, group]), otherwise=0)
        competing_variance *= _for_ties(competing[:, group], at_risk[:, group])
        for effect, jumps in ((at_once + (1 - odds) * later, event_variance), (odds * later, competing_variance)):
            variance += (effect.T * jumps) @ effect
    return score, variance


def _for_ties(events: Floats, at_risk: Floats) -> Floats:
    """Return the hypergeometric correction (n − d) / (n − 1) to the variance of d tied events."""
    return 1 - np.divide(events - 1, at_risk - 1, out=np.zeros(len(events)), where=(events > 1) & (at_risk != 1))


def _membership(groups: Indices) -> Floats:
    return 1.0 * (groups[:, None] == np.unique(groups))


def _risk_tables(sets: RiskSets, outcome: Outcome, member: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each risk set's weight, the weight of its events, and each group's share of it."""
    by_group = sets.at_risk(member * outcome.weights[:, None])
    at_risk = by_group.sum(1)
    return at_risk, sets.ending(outcome.weights, outcome.event), by_group / at_risk[:, None]


def _chi_square(score: Floats, variance: Floats) -> tuple[float, float]:
    """Test scores that sum to zero. The test is undefined if a group is never at risk beside another."""
    if len(score) < 2 or not np.isfinite(variance).all():
        return UNDEFINED
    sizes = np.linalg.eigvalsh(variance[1:, 1:])
    if sizes[0] <= SINGULAR * abs(sizes[-1]):
        return UNDEFINED
    chi_square = float(score[1:] @ np.linalg.solve(variance[1:, 1:], score[1:]))
    return chi_square, float(chdtrc(len(score) - 1, chi_square))


def p_between_groups(column: pd.Series, groups: Indices) -> float:
    """Return the p-value of R's `kruskal.test` for a number, and for a category that of `chisq.test(correct=FALSE)`.

    Where an expected count is below five, a two-by-two table gets `fisher.test`. A larger one that breaks Cochran's
    rule (no expected count below one, and at most a fifth below five) gets NaN. Missing values are left out.
    """
    from scipy import stats

    known = column.notna().to_numpy()
    column, groups = column[known], pd.factorize(groups[known])[0]
    codes, values = pd.factorize(column)
    if len(values) < 2 or groups.max() < 1:
        return np.nan
    if len(values) > 2 and not isinstance(column.dtype, pd.CategoricalDtype):
        numbers = column.to_numpy(float)
        return float(stats.kruskal(*(numbers[groups == group] for group in range(groups.max() + 1))).pvalue)
    counts = np.zeros((len(values), groups.max() + 1), int)
    np.add.at(counts, (codes, groups), 1)
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    if counts.shape == (2, 2) and expected.min() < FEWEST_EXPECTED:
        return float(stats.fisher_exact(counts).pvalue)
    if expected.min() < 1 or (expected < FEWEST_EXPECTED).mean() > 0.2:
        return np.nan
    return float(stats.chi2_contingency(counts, correction=False).pvalue)
