"""These are the sentences about a loss's assumptions."""

from survcli.errors import listing
from survcli.evaluation.narrative.common import interval

FINE_GRAY_UNCHECKED = "The proportionality of Fine and Gray's subdistribution hazards is not tested."
ONLY_RISK_SCORE_TESTED = (
    "There are too many covariates to test each for proportional hazards, so only the risk score is tested. That can "
    "miss hazards that cross."
)


def hazard_not_constant(hazard: str, shape: float, lower: float, upper: float) -> str:
    return (
        f"The {hazard} is not constant: it {'falls' if shape < 1 else 'rises'} with time, with a Weibull shape "
        f"of {interval(shape, lower, upper, 2, against=1)}. The exponential survival curves are therefore "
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


def changes_too_little(factor: float) -> str:
    return (
        "The test of proportional hazards is significant, but what it finds is too small to matter: hazard ratios "
        f"change by less than {factor - 1:.0%} over the follow-up."
    )


def model_finds_changes(hazard: str, gain: float, terms: list[str]) -> str:
    return (
        f"The model found that effects on the {hazard} change with time{_clearest(terms)}: allowing for that raised "
        f"its cross-validated log-likelihood by {gain:,.0f}. Its curves allow for this, and its risk score is an "
        "average over the follow-up."
    )


def only_test_finds_changes(hazard: str, gain: float | None, terms: list[str]) -> str:
    """Report the test, with what allowing for changes `gain`s the model in cross-validation, which is not clear."""
    text = f"A test finds that effects on the {hazard} change with time{_clearest(terms)}. The model lets them"
    if gain is None:
        return f"{text}."
    if gain <= -1:
        return f"{text}, but that lowered its cross-validated log-likelihood by {-gain:,.0f}; try loss=cox too."
    return f"{text}, though that gained it little in cross-validation."


def no_clear_changes(hazard: str) -> str:
    return f"The model lets effects on the {hazard} change with time, but there is no clear sign that they do."


def _clearest(terms: list[str]) -> str:
    return f", most clearly for {listing(terms)}" if terms else ""
