"""These are the sentences about treatment recommendations."""

import numpy as np
import pandas as pd

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval
from survcli.findings import Claim, Finding, caveat

NOT_CAUSAL = (
    "Unless the treatment was randomised, this cannot show what a treatment causes: weighting adjusts only for "
    "the covariates in the table, and not for a column that was left out."
)
NO_INTERACTIONS = (
    "A regression without interactions always recommends one arm; nor can data.strata change a recommendation. "
    "A network, such as model=ensemble, can find patients who differ."
)
NEEDS_TEST_PATIENTS = "Only test patients can show a gain from the recommendations, and none were kept."
TOO_FEW_TO_COMPARE = "There are too few test patients in an arm to show a gain from the recommendations."
STILL_CONFOUNDED = (
    "There is no verdict on the recommendations: even after weighting, the arms' patients clearly differ in prognosis."
)
NO_LOG_RANK = (
    "The patients who did and did not get their recommended arm have no log-rank test, because censoring depends on "
    "the covariates. That may bias their curves too. The table of policies allows for it."
)
NOT_ADJUSTED = (
    "This run adjusted its treatment tables by a linear model, which can leave them confounded. To adjust them "
    "flexibly, train again."
)
WITHOUT_TREATMENT = "For a patient without a treatment, risk and survival are those of the recommended arm."


def one_arm_for_all(policy: str) -> str:
    """Name the only arm that is recommended, given its policy's name."""
    arm = policy.removeprefix("everyone on ")
    return f"Personalising gains nothing with this model: every patient is recommended {arm}."


def policy_gain(rival: pd.Series, gains: bool, is_one_arm: bool, tau: float) -> Finding:
    """State what the recommendations gain over a single arm, given that arm's row of the policy table."""
    if is_one_arm:
        verdict, claim = f"That arm {'is' if gains else 'is not clearly'} the best", Claim.ONE_ARM_IS_BEST
    else:
        verdict = f"Personalising {'beats every single arm' if gains else 'shows no gain'}"
        claim = Claim.PERSONALISING_HELPS
    if not gains and rival["gain_lower"] > 0:
        verdict += ", by an amount that matters"
    digits = max(0, 3 - int(np.floor(np.log10(tau))))
    gain = interval(rival["gain"], rival["gain_lower"], rival["gain_upper"], digits, against=0)
    return caveat(
        f"{verdict}: against {rival['policy']}, the recommendations change mean survival up to {tau:g} by {gain}.",
        claim if gains else None,
    )


def no_overlap(policy: pd.Series) -> str:
    return f"There is no verdict on the recommendations, because the arms do not overlap: {_rarely_given(policy)}."


def poor_overlap(policy: pd.Series) -> str:
    return f"The arms overlap poorly, so that result is partly an extrapolation: {_rarely_given(policy)}."


def _rarely_given(policy: pd.Series) -> str:
    return (
        f'"{policy["policy"]}" would give {policy["without_overlap"]:.0%} of the patients an arm that patients like '
        "them hardly ever got"
    )


def unbalanced(covariates: list[str]) -> str:
    if not covariates:
        return ""
    return f"After weighting, the arms still differ in {listing(covariates)}, so their comparison may be confounded."


def policy_methods(tau: float) -> str:
    return (
        f"Each patient was recommended the arm of lowest predicted risk. A policy's mean survival up to {tau:g} was "
        "estimated doubly robustly: the area under the inverse-propensity-weighted curve of the patients whose "
        "treatment agreed with it was corrected by a regression of restricted survival time. That regression and the "
        "propensities were cross-fitted in five folds of the scored patients, by logistic regressions that select "
        "among the covariates and their bends, steps and pairwise products. The patients who did and did not get "
        "their recommended arm were compared with overlap weights, by a robust log-rank test."
    )
