"""These are the sentences about effects, contributions, intervals and the calculator."""

from survcli.data.encoder import Variable
from survcli.errors import listing

TOO_COSTLY = "Effect curves and interactions are left out, because they would take too long for a model of this size."
CONTRIBUTIONS_LEFT_OUT = (
    "Each covariate's contribution is left out, because there are many rows or covariates. Add --contributions for it."
)


def too_rare_for_curves(names: list[str]) -> str:
    return f"There is no effect curve for {listing(names)}: too few patients have other values." if names else ""


def nearly_additive(share: float) -> str:
    return (
        f"The effects of the most influential covariates nearly add up: no interaction makes {share:.0%} of the risk "
        "score's variance."
    )


def contributions(variables: list[Variable], is_sampled: bool) -> str:
    reference = listing((f"{each.name} {each.fill:{'' if each.levels else '.6g'}}" for each in variables), 20)
    sampled = " The sum is exact, and its division is estimated from a fixed sample of orders." if is_sampled else ""
    return f"The contributions add up to risk − reference_risk. The reference patient has {reference}.{sampled}"


INTERVALS = (
    "lower_S_<time> and upper_S_<time> are 95% confidence intervals, which assume that the model is right. They are "
    "blank for a row with a blank covariate, and where the training events say too little."
)
# Each of these completes "There are no confidence intervals, because".
ONLY_REGRESSIONS = "only a regression (model=linear) can give honest ones"
NOT_UNDER_COMPETING_RISKS = "they are not computed under competing risks"
ONLY_SOME_LOSSES = "they are computed only for Cox, Weibull and constant-hazard regressions"
PENALISED = "a penalty biases the regression's predictions"
NOT_CONVERGED = "the regression did not converge"
NO_ROBUST_BASELINE = "the baseline hazard's variance is not computed with weights or several events a patient"
TOO_FEW_EVENTS = "no baseline hazard rests on enough events"
NOT_STORED = "the run did not store what they need"


def too_many_for_intervals(terms: int, strata: int) -> str:
    return f"the regression has more than {terms} terms or {strata} strata"


def too_incomplete(share: float) -> str:
    return f"more than {share:.0%} of the training rows have a blank covariate"


def intervals(why_none: str) -> str:
    return f"There are no confidence intervals, because {why_none}." if why_none else INTERVALS


def no_calculator(unsupported: str) -> str:
    return f"There is no calculator.html, because it does not support {unsupported}; use survcli predict."
