"""These are the sentences about a loss's assumptions."""

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval

FINE_GRAY_UNCHECKED = "The proportionality of Fine and Gray's subdistribution hazards is not tested."
ONLY_RISK_SCORE_TESTED = (
    "There are too many covariates to test each for proportional hazards, so only the risk score is tested. That can "
    "miss hazards that cross."
)
CLEAR_GAIN = 3.0  # in the cross-validated log-likelihood, which proportional hazards seldom give by chance


def hazard_not_constant(hazard: str, shape: float, lower: float, upper: float) -> str:
    return (
        f"The {hazard} is not constant: it {'falls' if shape < 1 else 'rises'} with time, with a Weibull shape "
        f"of {interval(shape, lower, upper, 2)}. The exponential survival curves are therefore "
        "miscalibrated; loss=weibull and loss=cox do not assume a constant hazard."
    )


def hazards_not_proportional(hazard: str, named: list[str], likeliest: list[str], is_regression: bool) -> str:
    where = f" for {listing(named)}" if named else f", most clearly for {likeliest[0]}" if likeliest else ""
    if is_regression:
        return (
            f"The {hazard}s are not proportional{where}, so hazard ratios "
            "are averages over the follow-up. With loss=cox, data.strata frees one covariate of the assumption."
        )
    return (
        f"The {hazard}s are not proportional{where}, so the survival curves may be wrong early and late. "
        "loss=time_varying does not assume that they are."
    )


def effects_over_time(hazard: str, gain: float | None, is_rejected: bool, terms: list[str]) -> str:
    """Say whether effects change with time, given what that `gain`s the model in cross-validation, and the test."""
    clearest = f", most clearly for {listing(terms)}" if terms else ""
    follows = "Its curves allow for this, and its risk score is an average over the follow-up."
    if gain is not None and gain > CLEAR_GAIN:
        return (
            f"The model found that effects on the {hazard} change with time{clearest}: allowing for that raised its "
            f"cross-validated log-likelihood by {gain:,.0f}. {follows}"
        )
    if is_rejected:
        little = "" if gain is None else ", though that gained it little in cross-validation"
        return f"A test finds that effects on the {hazard} change with time{clearest}. The model lets them{little}."
    return f"The model lets effects on the {hazard} change with time, but there is no clear sign that they do."
