"""Whether following the recommendations would have helped, beside giving everyone the same arm."""

import numpy as np
import pandas as pd

from survcli.cohort import Floats, Outcome
from survcli.data.table.predictions import outcome_of, units_of
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import estimates
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.risk_groups import survival_by_group
from survcli.stats.horizons import Horizons

MIN_PROPENSITY = 0.02  # no patient stands for more than 50
MIN_FOLLOWERS = 20  # with fewer, a bootstrap interval is too narrow to rest a claim on
NOT_CAUSAL = (
    "Unless the treatment was randomised, this cannot show what a treatment causes: weighting adjusts only for "
    "the covariates in the table."
)


def add_policy(results: Results, predictions: pd.DataFrame, role: str, tau: float, settings: Evaluation) -> None:
    """The paper's Kaplan-Meier comparison, and restricted mean survival up to `tau` under each policy."""
    treatment, recommended = (predictions[name].to_numpy(str) for name in ("treatment", "recommended"))
    followed, arms = treatment == recommended, np.unique(treatment)
    outcome = outcome_of(predictions)
    groups = pd.Categorical.from_codes(1 * ~followed, ["as recommended", "otherwise"])
    results.tables["recommendation"], results.figures["recommendation"], test = survival_by_group(outcome, groups)

    propensity = predictions["propensity"].to_numpy()
    if rare := (propensity < MIN_PROPENSITY).sum():
        results.remarks.note(f"The arms barely overlap: {rare:,} propensities were raised to {MIN_PROPENSITY}.")
    following = np.array([followed, *(treatment == arm for arm in arms)])
    table = pd.DataFrame({"policy": ["as recommended", *(f"everyone on {arm}" for arm in arms)]})
    table["recommended_to"] = [len(followed), *((recommended == arm).sum() for arm in arms)]
    table["n"] = following.sum(1)
    values = _restricted_means(outcome, following / np.maximum(propensity, MIN_PROPENSITY), tau, predictions, settings)
    results.tables["policy"] = table = table.join(values)

    best = table[1:].sort_values("rmst").iloc[-1]
    enough = table["n"].min() >= MIN_FOLLOWERS
    gains = bool(role == "test" and enough and (table["gain_lower"][1:] > 0).all())
    results.metrics["treatment"] = {
        "tau": tau,
        "rmst": table["rmst"][0],
        "rmst_ci": [table["rmst_lower"][0], table["rmst_upper"][0]],
        "rmst_by_arm": dict(zip(arms.tolist(), table["rmst"][1:], strict=True)),
        "gain": best["gain"],
        "gain_ci": [best["gain_lower"], best["gain_upper"]],
        "personalising_gains": gains,
        "log_rank": test,
    }
    if len(set(recommended)) == 1:
        finding = f"Personalising gains nothing with this model: every patient is recommended {recommended[0]}."
        results.remarks.note(
            "A regression has no interactions, so it always recommends one arm; nor can data.strata change a "
            "recommendation. Only a network, such as model=ensemble, can find patients who differ."
        )
    elif role != "test" or not enough:
        finding = "There are too few test patients to show a gain from personalising."
    else:
        digits = max(0, 3 - int(np.floor(np.log10(tau))))
        finding = (
            f"Personalising {'beats every single arm' if gains else 'shows no gain'}: against {best['policy']}, the "
            f"recommendations change mean survival up to {tau:g} by "
            f"{interval(best['gain'], best['gain_lower'], best['gain_upper'], digits)}."
        )
    results.caveats += [finding, NOT_CAUSAL]
    results.scoring_methods.append(
        f"Each patient was recommended the arm of lowest predicted risk. A policy's mean survival up to {tau:g} is "
        "the area under the Kaplan-Meier curve of the patients whose treatment agreed with it, weighted by the "
        "inverse of their propensity from a penalised logistic regression."
    )


def _restricted_means(
    outcome: Outcome, policies: Floats, tau: float, predictions: pd.DataFrame, settings: Evaluation
) -> pd.DataFrame:
    """Of each policy (a row of weights), and the first policy's gain over each of the others."""
    horizons = Horizons(outcome, np.array([tau]))

    def compute(weights: Floats) -> dict[str, Floats]:
        with np.errstate(invalid="ignore"):  # a resample may hold no one who followed a policy
            means = np.array([horizons.restricted_mean(horizons.weigh(weights * p[:, None]))[0] for p in policies])
        return {"rmst": means, "gain": np.vstack([means[:1] * np.nan, means[0] - means[1:]])}

    found = estimates(compute, units_of(predictions), settings)
    return pd.DataFrame(found["rmst"].columns("rmst") | found["gain"].columns("gain"))
