"""This asks whether following the recommendations would have helped, beside giving everyone the same arm."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.data.table.predictions import outcome_of, units_of
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import treatments as narrative
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.scoring import estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import SMALLEST_SHARE, Standing
from survcli.evaluation.survival.adjustment import FEWEST_IN_ARM, Adjustment, is_adjusted, restriction, under
from survcli.evaluation.survival.groups import survival_by_group, without_small_groups
from survcli.findings import Claim, Finding, caveat, note
from survcli.stats.cross_validation import INFLATION
from survcli.stats.horizons import Horizons
from survcli.stats.sums import ratio

# These are shares of the patients, for whom a policy's arm was hardly ever given to their like.
POOR_OVERLAP = 0.05  # the verdict is qualified
NO_OVERLAP = 0.25  # the policy gets no value
GROUPS = ["as recommended", "otherwise"]


def evaluate_policy(predictions: pd.DataFrame, role: str, settings: Evaluation) -> Section:
    """Compare policies by their restricted mean survival, and the patients who did and did not follow the model's."""
    if not is_adjusted(predictions):
        return Section([caveat(narrative.NOT_ADJUSTED), caveat(narrative.NOT_CAUSAL)])
    found, tau = Adjustment.read(predictions), restriction(predictions)
    # One arm for everyone is the same rule in every fold, so its intervals need no widening.
    is_learned = bool(widened(predictions)) and predictions["recommended"].nunique() > 1
    recommended = np.searchsorted(found.arms, predictions["recommended"].to_numpy(str))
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
    verdict = _verdict(table, role, tau, is_confounded)
    inflation: float = INFLATION if is_learned else 1
    if _is_censored_by_covariates(predictions):
        inflation, verdict = np.nan, [*verdict, note(narrative.NO_LOG_RANK)]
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
        findings=[*verdict, caveat(narrative.NOT_CAUSAL)],
        scoring_methods=[narrative.policy_methods(tau), widened(predictions) if is_learned else ""],
        metrics={"treatment": summary},
        tables={"recommendation": groups, "policy": table},
        figures={"recommendation": curves} if len(curves) else {},
    )


def _restricted_means(
    predictions: pd.DataFrame,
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
    horizons = Horizons(outcome_of(predictions), np.array([tau]))

    def restricted_mean(policy: Indices, weights: Floats) -> Floats:
        following = (found.given == policy) * found.weights
        observed = horizons.restricted_mean(horizons.weigh(weights * following[:, None]))[0]
        everyone, followers = (
            ratio((each * under(found.expected, policy)) @ weights, each @ weights)
            for each in (found.sampling_weights, found.sampling_weights * following)
        )
        return (observed + everyone - followers).clip(0, tau)

    def compute(weights: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore"):  # a resample may hold no one who followed a policy
            means = np.array([restricted_mean(policy, weights) for policy in policies])
        return {"rmst": means, "gain": np.vstack([means[:1] * np.nan, means[0] - means[1:]])}

    values = estimates(compute, units_of(predictions), settings)
    if is_learned:
        values |= cross_validated({"gain": values["gain"]}, compute, predictions["fold"])
    return pd.DataFrame(values["rmst"].columns("rmst") | values["gain"].columns("gain"))


def _verdict(table: pd.DataFrame, role: str, tau: float, is_confounded: bool) -> list[Finding]:
    """Say whether the recommendations beat every single arm, or if they are one arm, whether it beats the others."""
    arms, findings = table[1:], []
    is_everyones = arms["recommended_to"] == table["recommended_to"][0]
    if is_everyones.any():
        findings = [
            caveat(narrative.one_arm_for_all(arms["policy"][is_everyones].item())),
            note(narrative.NO_INTERACTIONS),
        ]
    rivals, rarest = arms[~is_everyones], table.loc[table["without_overlap"].idxmax()]
    if rarest["without_overlap"] > NO_OVERLAP:
        return [*findings, caveat(narrative.no_overlap(rarest))]
    if role != "test":
        return [*findings, caveat(narrative.NEEDS_TEST_PATIENTS)]
    if rivals.empty or table["n"].min() < FEWEST_IN_ARM:
        return [*findings, caveat(narrative.TOO_FEW_TO_COMPARE)]
    if is_confounded:
        return [*findings, caveat(narrative.STILL_CONFOUNDED, Claim.ARMS_UNBALANCED)]
    gains = all(
        Standing.of(row.gain, row.gain_lower, row.gain_upper, SMALLEST_SHARE * row.rmst) is Standing.BETTER
        and table["recommended_to"][0] - row.recommended_to >= FEWEST_IN_ARM
        for row in rivals.itertuples()
    )
    # Where there is no gain, the sentence names the arm that stands in its way.
    findings.append(narrative.policy_gain(rivals.loc[rivals["gain_lower"].idxmin()], gains, is_everyones.any(), tau))
    return [*findings, caveat(narrative.poor_overlap(rarest) if rarest["without_overlap"] > POOR_OVERLAP else "")]


def _is_censored_by_covariates(predictions: pd.DataFrame) -> bool:
    """Return whether censoring depends on more than the arm. If the sick leave one arm first, a log-rank test fails."""
    return "censoring_risk" in predictions and predictions.groupby("treatment")["censoring_risk"].nunique().max() > 1


def _by_agreement(
    predictions: pd.DataFrame, found: Adjustment, recommended: Indices, inflation: float
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """Compare the patients who did and did not get their recommended arm, as the DeepSurv paper does, but weighted.

    Each row is weighted by its chance of being in the other group (Li, Morgan and Zaslavsky 2018). The test's
    variance is multiplied by the `inflation`, which is NaN where there can be no test.
    """
    outcome, followed, chance = (
        outcome_of(predictions),
        found.given == recommended,
        under(found.propensities, recommended),
    )
    weights = np.where(followed, 1 - chance, chance).clip(1e-6) * outcome.weights
    table, curves, test = survival_by_group(
        replace(outcome, weight=weights),
        pd.Categorical.from_codes(1 * ~followed, GROUPS),
        units_of(predictions),
        inflation=inflation,
    )
    table = table.drop(columns=["sum_of_weights", "test"]).rename(columns={"chi_square": "log_rank_chi_square"})
    return *without_small_groups(table, curves), test
