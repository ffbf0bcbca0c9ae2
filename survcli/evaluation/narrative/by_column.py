"""These are the sentences about the groups of `evaluation.by`."""

from survcli.errors import counted

UNTESTED = "The covariates are not tested between the groups of evaluation.by, because "
WEIGHTED = UNTESTED + "the tests do not allow for weights."
REPEATED = UNTESTED + "rows that share an id are not independent."


def too_many(limit: int) -> str:
    return UNTESTED + f"there are more than {limit}."


def not_in_cohort(name: str) -> str:
    return f'The patients are not described by "{name}", which is not one of the model\'s covariates.'


def too_few_groups(name: str, fewest: int) -> str:
    return f'"{name}" does not give two groups of {fewest} or more patients, so there is nothing to compare.'


def no_table(name: str) -> str:
    return f'The first rows of the patients do not give two groups of "{name}", so there is no table of them.'


def no_curves(name: str) -> str:
    return f'There are no curves by "{name}" for visits, classes or numbers.'


def left_out(name: str, patients: int, fewest: int) -> str:
    if not patients:
        return ""
    return (
        f'The tables by "{name}" leave out {counted(patients, "patient")} with a rare or missing value, because no '
        f"group of fewer than {fewest} is described."
    )


def tests(name: str) -> str:
    return (
        f'Between the groups of "{name}", numbers were compared by the Kruskal-Wallis test, and categories by '
        "Pearson's chi-square test, or by Fisher's exact test in a two-by-two table with an expected count below five."
    )


def curves(name: str, test: str, is_weighted: bool, allows_for_censoring: bool) -> str:
    test = test if test.endswith(" test") else f"the {test} test"
    how = "with the weights of data.weight, and no other adjustment" if is_weighted else "without adjustment or strata"
    if allows_for_censoring:
        how = f"with {'the weights of data.weight and ' * is_weighted}censoring weights, which followed the covariates"
    return f'The outcomes in the groups of "{name}" were compared by {test}, {how}.'
