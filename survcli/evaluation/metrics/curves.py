"""The scores that need each patient's whole curve, and so a model in place of a table of predictions.

They are those by which methods papers compare models. They have no intervals, and take a few milliseconds.
"""

import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtrc

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort
from survcli.errors import FitError
from survcli.evaluation.metrics.base import SHARE, Better, Metric
from survcli.outcomes import Feature, Outcome
from survcli.stats.concordance import Concordance, harrell_c
from survcli.stats.horizons import Horizons
from survcli.stats.imputed_horizons import ImputedHorizons, is_seen
from survcli.stats.sums import ratio, risk_ranks

if TYPE_CHECKING:
    from survcli.models.base import SurvivalModel

GRID = 100  # equally spaced times
FOLLOW_UP = 0.9  # the quantile of the scored patients' times at which the grid ends
SEEN_SHARE = 0.75  # of the grid, near which there must be visits under interval censoring
BINS = 10  # of D-calibration
MOST_PAIRED = 2500  # patients, whose curves at each other's times are in memory together
SAME_PROBABILITY = 1e-13

METRICS = (
    Metric("ibs_dense", "integrated Brier", Better.LOWER, SHARE),
    Metric("d_calibration", "D-calibration's p", Better.HIGHER, SHARE),
)


def curve_scores(
    model: "SurvivalModel", patients: Cohort, follow_up: float = FOLLOW_UP, names: Collection[str] = ()
) -> dict[str, float]:
    """Return `c_index`, `uno_c`, `c_td`, `ibs_dense` and `d_calibration` of patients whom the model has not seen.

    The Brier score and Uno's C run from 0 to `scored_until`, which is the `follow_up` quantile of these patients'
    times. A score is NaN if it does not support the outcome, or if it needs curves and the model has none.
    A benchmark's tables show `ibs_dense` as `ibs`, which in metrics.json is the mean over a run's few horizons.
    If `names` are given, the slower scores that are not among them are left as NaN.
    """
    outcome, prediction, once = patients.outcome, model.predict(patients), np.ones((len(patients), 1))
    if np.isnan(prediction.risk).any():  # They would be ranked as the highest risks.
        raise FitError("the model gives some patients a risk that is no number.\nLook for a log, a root or a division.")
    scores = dict.fromkeys(["c_index", "uno_c", "c_td", "ibs_dense", "d_calibration", "scored_until"], np.nan)
    if {Feature.ENTRY, Feature.SAMPLED} & set(outcome.features) or set(names) == {"c_index"}:
        return scores | {"c_index": Concordance(outcome, prediction.risk).harrell(once).item()}

    until = float(np.quantile(outcome.free_until, follow_up, method="lower"))
    if outcome.last_free is not None:
        scores["c_index"], times = harrell_c(outcome, prediction.risk), np.linspace(0, until, GRID)[1:]
        free = prediction.survival(times)
        if until and is_seen(outcome, times).mean() >= SEEN_SHARE and not np.isnan(free).any():
            imputed = ImputedHorizons(outcome, times, free, times)
            errors = imputed.brier(imputed.weigh(once), free)[:, 0]
            scores |= {"ibs_dense": float(np.trapezoid(np.append(0, errors))) / len(times), "scored_until": until}
        return scores
    horizons = Horizons(outcome, np.unique(np.linspace(0, until, GRID)))
    sample = horizons.weigh(once)
    concordance = Concordance(outcome, prediction.risk, horizons.censoring)
    c_index, uno_c = concordance.harrell_and_uno(once, sample.curves, until)
    scores |= {"c_index": c_index.item(), "uno_c": uno_c.item(), "scored_until": until}
    free = 1 - prediction.incidence(horizons.times)[0]
    if np.isnan(free).any():
        return scores
    scores["ibs_dense"] = horizons.integrate(horizons.brier(sample, free)).item()
    if names and {"c_td", "d_calibration"}.isdisjoint(names):
        return scores

    pairs, counts = np.zeros(2), np.zeros(BINS)
    parts = math.ceil(len(patients) / MOST_PAIRED)
    for rows in np.array_split(np.random.default_rng(0).permutation(len(patients)), parts):
        own, predicted = (outcome, prediction) if parts == 1 else (outcome[rows], model.predict(patients[rows]))
        times, place = np.unique(own.time, return_inverse=True)
        incidence = predicted.incidence(times)[0]
        pairs += _antolini_pairs(own, incidence[:, place[own.event]].T, predicted.risk)
        counts += d_calibration_counts(1 - incidence, place, own.event)
    scores["c_td"] = ratio(pairs[:1], pairs[1:]).item()
    if not outcome.features and not patients.clustered:  # Pearson's test needs independent patients of equal weight
        scores["d_calibration"] = float(chdtrc(BINS - 1, counts.var() * BINS / counts.mean()))
    return scores


def _antolini_pairs(outcome: Outcome, incidence: Floats, risk: Floats) -> Floats:
    """Return the weight of the concordant pairs and of all pairs, by the `incidence` at each event, [events, patients].

    The pairs are those of `Concordance`. The risk breaks a tie between two curves.
    """
    cases, strata, rank = np.flatnonzero(outcome.event), outcome.stratum_codes, risk_ranks(risk)
    then = outcome.time[cases, None]
    comparable = (outcome.time > then) | ((outcome.time == then) & ~outcome.event) | outcome.competed
    comparable &= strata == strata[cases, None]
    lead = incidence[np.arange(len(cases)), cases, None] - incidence
    order = np.sign(np.where(np.abs(lead) > SAME_PROBABILITY, lead, rank[cases, None] - rank))
    weights = outcome.weights
    return np.array([weights[cases] @ (each @ weights) for each in (comparable * (order + 1) / 2, comparable)])


def d_calibration_counts(survival: Floats, place: Indices, event: Flags) -> Floats:
    """Count the patients in equal bins of their survival at their own time, which is uniform if the curves are true.

    `survival` is [patients, distinct times], and `place` is each patient's own time among those. A censored patient is
    spread evenly from there down to 0 (Haider et al. 2020). Events that share a time happened since the time before,
    so each is spread over its curve's fall between the two.
    """
    rows = np.arange(len(place))
    now, before = survival[rows, place].clip(0, 1), np.where(place > 0, survival[rows, place - 1], 1).clip(0, 1)
    is_tied = event & (np.bincount(place, event)[place] > 1)
    low, high = np.where(event, now, 0)[:, None], np.where(is_tied, before, now)[:, None]
    edges = np.arange(1, BINS) / BINS
    below = np.where(high > low, ratio(edges - low, high - low).clip(0, 1), low < edges)
    return np.diff(below.sum(0), prepend=0, append=len(place))
