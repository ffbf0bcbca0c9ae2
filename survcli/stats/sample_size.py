"""Riley et al. (2019, 2020) give the fewest patients from which to develop a prediction model for a time to event."""

import math

from survcli.stats.bootstrap import Z_95

SHRINKAGE = 0.9  # the calibration slope to be expected on new patients
OPTIMISM = 0.05  # in Nagelkerke's R²
MARGIN = 0.05  # of the overall risk at the horizon
TYPICAL_R2 = 0.15  # Nagelkerke's, which they suggest where nothing is known


def highest_r2(event_share: float) -> float:
    """Return the largest possible Cox-Snell R², for this many events a patient."""
    return 1 - math.exp(2 * event_share * (math.log(event_share) - 1))


def patients_for_shrinkage(terms: int, r2: float, shrinkage: float = SHRINKAGE) -> float:
    """Return the patients at which the expected shrinkage is as given, for a model with this Cox-Snell R²."""
    if r2 <= 0:
        return math.inf
    shrinkage = max(shrinkage, r2 / 0.999)
    return math.ceil(terms / ((shrinkage - 1) * math.log(1 - r2 / shrinkage))) if shrinkage < 1 else terms


def patients_for_optimism(terms: int, r2: float, event_share: float) -> float:
    """Return the patients at which the apparent Nagelkerke R² is at most `OPTIMISM` too high."""
    return patients_for_shrinkage(terms, r2, r2 / (r2 + OPTIMISM * highest_r2(event_share)) if r2 > 0 else 1)


def patients_for_overall_risk(rate: float, mean_follow_up: float, horizon: float) -> int:
    """Return the patients at which the upper limit of the overall risk is within `MARGIN`, at a constant event rate."""
    survival = math.exp(-rate * horizon)
    if survival <= MARGIN:
        return 1
    upper_rate = -math.log(survival - MARGIN) / horizon
    return math.ceil(rate * (Z_95 / (upper_rate - rate)) ** 2 / mean_follow_up)
