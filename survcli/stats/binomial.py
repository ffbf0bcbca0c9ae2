"""This regresses "had the event by the horizon" on some terms, which assumes nothing about the hazard before then."""

import numpy as np

from survcli.arrays import Floats
from survcli.stats.horizons import Status

MAX_STEPS = 40
CONVERGED = 1e-5  # a step in the coefficients of standardised terms; the error after it is about its square
SINGULAR = 1e-9  # the information on a standardised term, per unit of weight
LARGEST_LOG_HAZARD = 50
LARGEST_LEVERAGE = 0.5


def binomial_regression(status: Status, design: Floats) -> tuple[Floats, Floats] | None:
    """Return the coefficients and each row's influence on them, or None if they have no finite estimate.

    The design has a column of ones, and then centred terms, of which the first predicts the log hazard. The link is
    log(−log(1 − p)). The equations are Σ w x (y − p) = 0, with censoring weights w (Scheike, Zhang and Gerds 2008).
    Maximum likelihood would rest on the few survivors at the highest risks, whose weights can be the largest too.
    """
    known = status.weights > 0
    x, weights, is_case = np.asfortranarray(design[known]), status.weights[known], status.is_case[known]
    total, spread = weights.sum(), np.append(1, x[:, 1:].std(0))
    if is_case.all() or not is_case.any() or not (spread > 0).all():
        return None
    coef = np.zeros(design.shape[1])
    coef[:2] = np.log(-np.log1p(-(weights @ is_case) / total)), min(1, 1 / spread[1])
    for _ in range(MAX_STEPS):
        hazard = np.exp((x @ coef).clip(max=LARGEST_LOG_HAZARD))
        survival = np.exp(-hazard)
        residuals, curvatures = is_case - 1 + survival, weights * hazard * survival
        information = (x.T * curvatures) @ x
        if not np.linalg.eigvalsh(information / np.outer(spread, spread))[0] > SINGULAR * total:
            return None
        inverse = np.linalg.inv(information)
        step = inverse @ ((weights * residuals) @ x)
        coef = coef + step / max(1, np.sqrt(np.mean((x @ step) ** 2)))  # Newton's steps can overshoot from afar
        if np.abs(step * spread).max() < CONVERGED:
            # A row pulls the fit towards itself, so its residual is enlarged by its leverage, as in HC3.
            leverage, enlarged = curvatures * np.einsum("ij,ij->i", x @ inverse, x), np.zeros(len(design))
            enlarged[known] = residuals / (1 - leverage.clip(max=LARGEST_LEVERAGE))
            return coef, status.influence(design * enlarged[:, None]) @ inverse
    return None
