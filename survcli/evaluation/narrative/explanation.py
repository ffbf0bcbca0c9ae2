"""These are the sentences about effects, contributions, intervals and the calculator."""

from survcli.data.encoder import Variable
from survcli.errors import listing

TOO_COSTLY = "Effect curves and interactions are left out, because they would take too long for a model of this size."
ADDITIVE = "The model has no interaction among its most influential covariates."
CONTRIBUTIONS_LEFT_OUT = (
    "Each covariate's contribution is left out, because there are many rows or covariates. Add --contributions for it."
)


def contributions(variables: list[Variable], is_sampled: bool) -> str:
    reference = listing((f"{each.name} {each.fill:{'' if each.levels else '.6g'}}" for each in variables), 20)
    sampled = " The sum is exact, and its division is estimated from a fixed sample of orders." if is_sampled else ""
    return f"The contributions add up to risk − reference_risk. The reference patient has {reference}.{sampled}"
