"""This asks whether following the recommendations would have helped, beside giving everyone the same arm."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats
from survcli.data.table.predictions import outcome_of, patients_of, units_of
from survcli.evaluation.folds import cross_validated
from survcli.evaluation.narrative import treatments as narrative
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.scoring import estimates
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.groups import survival_by_group
from survcli.findings import caveat, note
from survcli.outcomes import Outcome
from survcli.stats.horizons import Horizons

MIN_PROPENSITY = 0.02  # no patient stands for more than 50
MIN_FOLLOWERS = 20  # with fewer, a bootstrap interval is too narrow to rest a claim on


def evaluate_policy(predictions: pd.DataFrame, role: str, tau: float, settings: Evaluation) -> Section:
    """Compare policies by restricted mean survival up to `tau`, and by DeepSurv's Kaplan-Meier curves."""
    treatment, recommended = (predictions[name].to_numpy(str) for name in ("treatment", "recommended"))
    followed, arms = treatment == recommended, np.unique(treatment)
    outcome = outcome_of(predictions)
    groups = pd.Categorical.from_codes(1 * ~followed, ["as recommended", "otherwise"])
    by_group, curves, test = survival_by_group(outcome, groups, patients_of(predictions))

    propensity = predictions["propensity"].to_numpy()
    following = np.array([followed, *(treatment == arm for arm in arms)])
    table = pd.DataFrame({"policy": ["as recommended", *(f"everyone on {arm}" for arm in arms)]})
    table["recommended_to"] = [len(followed), *((recommended == arm).sum() for arm in arms)]
    table["n"] = following.sum(1)
    values = _restricted_means(outcome, following / np.maximum(propensity, MIN_PROPENSITY), tau, predictions, settings)
    table = table.join(values)

    best = table[1:].sort_values("rmst").iloc[-1]
    enough = table["n"].min() >= MIN_FOLLOWERS
    gains = bool(role == "test" and enough and (table["gain_lower"][1:] > 0).all())
    summary = {
        "tau": tau,
        "rmst": table["rmst"][0],
        "rmst_ci": [table["rmst_lower"][0], table["rmst_upper"][0]],
        "rmst_by_arm": dict(zip(arms.tolist(), table["rmst"][1:], strict=True)),
        "gain": best["gain"],
        "gain_ci": [best["gain_lower"], best["gain_upper"]],
        "personalising_gains": gains,
        "log_rank": test,
    }
    findings = [note(narrative.raised_propensities((propensity < MIN_PROPENSITY).sum(), MIN_PROPENSITY))]
    if len(set(recommended)) == 1:
        findings += [caveat(narrative.one_arm_for_all(recommended[0])), note(narrative.NO_INTERACTIONS)]
    elif role != "test" or not enough:
        findings.append(caveat(narrative.TOO_FEW_TO_PERSONALISE))
    else:
        findings.append(caveat(narrative.policy_gain(best, gains, tau)))
    return Section(
        findings=[*findings, caveat(narrative.NOT_CAUSAL)],
        scoring_methods=[narrative.policy_methods(tau), widened(predictions)],
        metrics={"treatment": summary},
        tables={"recommendation": by_group, "policy": table},
        figures={"recommendation": curves},
    )


def _restricted_means(
    outcome: Outcome, policies: Floats, tau: float, predictions: pd.DataFrame, settings: Evaluation
) -> pd.DataFrame:
    """Estimate the restricted mean of each policy (a row of weights), and the first one's gain over the others."""
    horizons = Horizons(outcome, np.array([tau]))

    def compute(weights: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore"):  # a resample may hold no one who followed a policy
            means = np.array([horizons.restricted_mean(horizons.weigh(weights * p[:, None]))[0] for p in policies])
        return {"rmst": means, "gain": np.vstack([means[:1] * np.nan, means[0] - means[1:]])}

    found = estimates(compute, units_of(predictions), settings)
    found |= cross_validated({"gain": found["gain"]}, compute, predictions.get("fold"))
    return pd.DataFrame(found["rmst"].columns("rmst") | found["gain"].columns("gain"))
