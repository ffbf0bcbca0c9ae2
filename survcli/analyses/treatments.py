"""Would following the recommendations have helped, beside giving everyone the same arm?"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import draw_curves
from survcli.arrays import Floats, Indices
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.adjustment import FEWEST_IN_ARM, Adjustment, is_adjusted, restriction, under
from survcli.evaluation.compare import about_widening, are_cross_validated, compare
from survcli.evaluation.groups import survival_by_group, without_small_groups
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import SMALLEST_SHARE, Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, note
from survcli.outcomes import Feature
from survcli.stats.cross_validation import INFLATION
from survcli.stats.horizons import Horizons
from survcli.stats.sums import ratio
from survcli.time_units import TimeScale, duration

# These are shares of the patients, for whom a policy's arm was hardly ever given to their like.
POOR_OVERLAP = 0.05  # the verdict is qualified
NO_OVERLAP = 0.25  # the policy gets no value
GROUPS = ["as recommended", "otherwise"]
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


def evaluate_policy(predictions: SurvivalPredictions, role: str, settings: Evaluation) -> Section:
    """Compare policies by their restricted mean survival, and the patients who did and did not follow the model's."""
    if not is_adjusted(predictions):
        return Section([caveat(NOT_ADJUSTED), caveat(NOT_CAUSAL)])
    found, tau = Adjustment.read(predictions), restriction(predictions)
    # One arm for everyone is the same rule in every fold, so its intervals need no widening.
    is_learned = are_cross_validated(predictions.folds) and predictions.rows["recommended"].nunique() > 1
    recommended = np.searchsorted(found.arms, predictions.rows["recommended"].to_numpy(str))
    policies = [recommended, *(np.full(len(predictions), arm) for arm in range(len(found.arms)))]
    table = pd.DataFrame({"policy": [GROUPS[0], *(f"everyone on {arm}" for arm in found.arms)]})
    table["recommended_to"] = [len(predictions), *np.bincount(recommended, minlength=len(found.arms))]
    table["n"] = [(found.given == policy).sum() for policy in policies]
    table["without_overlap"] = [
        np.average(under(found.is_rare, each), weights=found.sampling_weights) for each in policies
    ]
    values = _restricted_means(predictions, found, policies, tau, is_learned, settings)
    has_value = (table["without_overlap"] <= NO_OVERLAP) & (table["n"] >= FEWEST_SHOWN)
    table = table.join(values.where(has_value))
    if not has_value[0]:
        table[["gain", "gain_lower", "gain_upper"]] = np.nan

    is_confounded = bool(found.imbalance(found.expected.mean(1, keepdims=True), found.weights)[1].any())
    verdict = _verdict(table, role, tau, settings.time_unit_, is_confounded)
    inflation: float = INFLATION if is_learned else 1
    if _is_censored_by_covariates(predictions):
        inflation, verdict = np.nan, [*verdict, note(NO_LOG_RANK)]
    groups, curves, test = _by_agreement(predictions, found, recommended, inflation if has_value[0] else np.nan)
    best = table[1:].sort_values("rmst", na_position="first").iloc[-1]
    summary = {
        "tau": tau,
        "rmst": table["rmst"][0],
        "rmst_ci": [table["rmst_lower"][0], table["rmst_upper"][0]],
        "rmst_by_arm": dict(zip(found.arms.tolist(), table["rmst"][1:], strict=True)),
        "gain": best["gain"],
        "gain_ci": [best["gain_lower"], best["gain_upper"]],
        "personalising_gains": any(each.code is Claim.PERSONALISING_HELPS for each in verdict),
        "without_overlap": table["without_overlap"].max(),
        "log_rank": test,
    }
    return Section(
        findings=[*verdict, caveat(NOT_CAUSAL)],
        scoring_methods=[
            _policy_methods(duration(tau, settings.time_unit_)),
            about_widening(predictions.folds) if is_learned else "",
        ],
        metrics={"treatment": summary},
        tables={"recommendation": groups, "policy": table},
        figures={"recommendation": curves} if len(curves) else {},
    )


def _restricted_means(
    predictions: SurvivalPredictions,
    found: Adjustment,
    policies: list[Indices],
    tau: float,
    is_learned: bool,
    settings: Evaluation,
) -> pd.DataFrame:
    """Estimate the restricted mean of each policy, which gives each row an arm, and the first's gain over the others.

    The weighted mean of a policy's followers is corrected by how far their expected survival is from everyone's. It
    is right if either the propensities or the expectations are (Robins, Rotnitzky and Zhao 1994).
    """
    horizons = Horizons(predictions.outcome, np.array([tau]))

    def restricted_mean(policy: Indices, weights: Floats) -> dict[str, Floats]:
        following = (found.given == policy) * found.weights
        with np.errstate(invalid="ignore"):  # a resample may hold no one who followed the policy
            observed = horizons.restricted_mean(horizons.weigh(weights * following[:, None]))[0]
        everyone, followers = (
            ratio((each * under(found.expected, policy)) @ weights, each @ weights)
            for each in (found.sampling_weights, found.sampling_weights * following)
        )
        return {"rmst": (observed + everyone - followers).clip(0, tau)}

    models = [partial(restricted_mean, policy) for policy in policies]
    values = compare(models, predictions.units, predictions.folds if is_learned else None, settings)
    return pd.DataFrame(values.scores["rmst"].columns("rmst") | (-values.differences["rmst"]).columns("gain"))


def _verdict(table: pd.DataFrame, role: str, tau: float, unit: str | None, is_confounded: bool) -> list[Finding]:
    """Say whether the recommendations beat every single arm, or if they are one arm, whether it beats the others."""
    arms, findings = table[1:], []
    is_everyones = arms["recommended_to"] == table["recommended_to"][0]
    if is_everyones.any():
        arm = arms["policy"][is_everyones].item().removeprefix("everyone on ")
        text = f"Personalising gains nothing with this model: every patient is recommended {arm}."
        findings = [caveat(text), note(NO_INTERACTIONS)]
    rivals, rarest = arms[~is_everyones], table.loc[table["without_overlap"].idxmax()]
    if rarest["without_overlap"] > NO_OVERLAP:
        text = f"There is no verdict on the recommendations, because the arms do not overlap: {_rarely_given(rarest)}."
        return [*findings, caveat(text)]
    if role != "test":
        return [*findings, caveat(NEEDS_TEST_PATIENTS)]
    if rivals.empty or table["n"].min() < FEWEST_IN_ARM:
        return [*findings, caveat(TOO_FEW_TO_COMPARE)]
    if is_confounded:
        return [*findings, caveat(STILL_CONFOUNDED, Claim.ARMS_UNBALANCED)]
    gains = all(
        Standing.of(row.gain, row.gain_lower, row.gain_upper, SMALLEST_SHARE * row.rmst) is Standing.BETTER
        and table["recommended_to"][0] - row.recommended_to >= FEWEST_IN_ARM
        for row in rivals.itertuples()
    )
    # Where there is no gain, the sentence names the arm that stands in its way.
    findings.append(_policy_gain(rivals.loc[rivals["gain_lower"].idxmin()], gains, is_everyones.any(), tau, unit))
    if rarest["without_overlap"] > POOR_OVERLAP:
        text = f"The arms overlap poorly, so that result is partly an extrapolation: {_rarely_given(rarest)}."
        findings.append(caveat(text))
    return findings


def _is_censored_by_covariates(predictions: SurvivalPredictions) -> bool:
    """Return whether censoring depends on more than the arm. If the sick leave one arm first, a log-rank test fails."""
    risks = predictions.outcome.censoring_risk
    return risks is not None and pd.Series(risks).groupby(predictions.rows["treatment"].to_numpy()).nunique().max() > 1


def _by_agreement(
    predictions: SurvivalPredictions, found: Adjustment, recommended: Indices, inflation: float
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Compare the patients who did and did not get their recommended arm, as the DeepSurv paper does, but weighted.

    Each row is weighted by its chance of being in the other group (Li, Morgan and Zaslavsky 2018). The test's
    variance is multiplied by the `inflation`, which is NaN where there can be no test.
    """
    outcome = predictions.outcome
    followed = found.given == recommended
    chance = under(found.propensities, recommended)
    weights = np.where(followed, 1 - chance, chance).clip(1e-6) * outcome.weights
    table, curves, test = survival_by_group(
        replace(outcome, weight=weights),
        pd.Categorical.from_codes(1 * ~followed, GROUPS),
        predictions.units,
        inflation=inflation,
    )
    table = table.drop(columns=["sum_of_weights", "test"]).rename(columns={"chi_square": "log_rank_chi_square"})
    return *without_small_groups(table, curves), test


def _policy_gain(rival: pd.Series, gains: bool, is_one_arm: bool, tau: float, unit: str | None) -> Finding:
    """State what the recommendations gain over a single arm, given that arm's row of the policy table."""
    if is_one_arm:
        verdict, claim = f"That arm {'is' if gains else 'is not clearly'} the best", Claim.ONE_ARM_IS_BEST
    else:
        verdict = f"Personalising {'beats every single arm' if gains else 'shows no gain'}"
        claim = Claim.PERSONALISING_HELPS
    if not gains and rival["gain_lower"] > 0:
        verdict += ", by an amount that matters"
    scale = TimeScale.of(unit, tau)
    value, lower, upper = rival[["gain", "gain_lower", "gain_upper"]] / scale.size
    gain = interval(value, lower, upper, max(0, 3 - int(np.floor(np.log10(tau / scale.size)))), against=0)
    return caveat(
        f"{verdict}: against {rival['policy']}, the recommendations change mean survival up to "
        f"{duration(tau, unit)} by {gain}{f' {scale.unit}' if unit else ''}.",
        claim if gains else None,
    )


def _rarely_given(policy: pd.Series) -> str:
    return (
        f'"{policy["policy"]}" would give {policy["without_overlap"]:.0%} of the patients an arm that patients like '
        "them hardly ever got"
    )


def _policy_methods(horizon: str) -> str:
    return (
        f"Each patient was recommended the arm of lowest predicted risk. A policy's mean survival up to {horizon} was "
        "estimated doubly robustly: the area under the inverse-propensity-weighted curve of the patients whose "
        "treatment agreed with it was corrected by a regression of restricted survival time. That regression and the "
        "propensities were cross-fitted in five folds of the scored patients, by logistic regressions that select "
        "among the covariates and their bends, steps and pairwise products. The patients who did and did not get "
        "their recommended arm were compared with overlap weights, by a robust log-rank test."
    )


ANALYSIS = Analysis(
    label="the treatment policies",
    run=lambda given: evaluate_policy(given.scored, given.role, given.settings),
    needs=Scored,
    supports=frozenset({Feature.WEIGHTS}),
    when=lambda given: given.scored.has_recommendations,
    tables={
        "recommendation": Exhibit(
            "Patients who did and did not get their recommended arm",
            "The DeepSurv paper's comparison, weighted by propensity, with a robust log-rank test. It also favours "
            "recommending the better arm to everyone, so it does not show that personalising helps. " + SCORED,
            Heading.TREATMENT,
            leads=True,
        ),
        "policy": Exhibit(
            "Treatment policies",
            "Restricted mean survival (RMST) from the n patients whose treatment agreed with each policy, adjusted for "
            "the covariates, and the recommendations' gain over it, with 95% intervals. Without overlap is the share "
            "of patients whose like hardly ever got the policy's arm; above a quarter, no value is given.",
            Heading.TREATMENT,
            leads=True,
            times=["gain"],
        ),
    },
    figures={
        "recommendation": Exhibit(
            "Survival with and without the recommended arm",
            "Kaplan-Meier curves, weighted by propensity. " + SCORED,
            Heading.TREATMENT,
            draw=draw_curves,
        ),
    },
)
