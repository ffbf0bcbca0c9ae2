"""Two covariates interact if the effect of changing one depends on the other.

The measure is the total interaction index (Fruth, Roustant and Kuhnt 2014). Like the numerator of Friedman's H, it is
zero if the two effects add up, but its cost grows only with the rows, and not with their square.
"""

from itertools import combinations

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.evaluation.predictors.risk_function import RiskFunction

CANDIDATES = 6  # the most influential covariates, among which all pairs are measured
SHOWN = 5
NEGLIGIBLE = 0.01  # as a share of the risk's variance
ROUNDING = 1e-9  # as a share of the risk's standard deviation


def predictions_per_row(covariates: int) -> int:
    candidates = min(covariates, CANDIDATES)
    return 1 + covariates + candidates * (candidates - 1) // 2


def interaction_table(risk: RiskFunction, x: Floats, donors: Floats) -> pd.DataFrame:
    """Tabulate the strongest pairs, by giving each row the values of its donor for one covariate and for both.

    `strength` is the standard deviation of the part of the risk that needs both covariates, and `share_of_variance` is
    its square over the variance of the risk. Pairs without any interaction are left out.
    """
    intact, singles = risk(x), np.eye(len(risk.variables), dtype=bool)
    changes = risk.mixed(x, donors[:, None], singles) - intact[:, None]
    influential = np.argsort(-np.square(changes).mean(0), kind="stable")[:CANDIDATES]
    first, second = np.array(list(combinations(influential, 2))).T
    together = risk.mixed(x, donors[:, None], singles[first] | singles[second]) - intact[:, None]
    strength = np.sqrt(np.square(together - changes[:, first] - changes[:, second]).mean(0)) / 2
    names, spread = np.array([variable.name for variable in risk.variables]), intact.std() or np.inf
    table = pd.DataFrame(
        {
            "covariate": names[first],
            "other_covariate": names[second],
            "strength": strength,
            "share_of_variance": (strength / spread) ** 2,
        }
    )
    return table[strength > ROUNDING * spread].nlargest(SHOWN, "strength").reset_index(drop=True)
