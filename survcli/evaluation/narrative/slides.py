"""The sentences about what an image model adds to the clinical columns."""

import pandas as pd

from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import interval

NEEDS_TEST_PATIENTS = "What the image adds to the clinical columns is measured only on test patients."
CONSTANT_RISK = "The model gives every test patient the same risk, so it can add nothing."
NO_CLINICAL_COLUMNS = "List columns such as stage and age in data.clinical, to see what the image adds to them."
CAUSE_SPECIFIC = (
    "The image's hazard ratios, and the concordances that measure what it adds, are cause-specific: they treat "
    "competing events as censored."
)
METHODS = (
    "On the test patients, the image score was standardised within strata and entered a stratified Cox regression "
    "beside the clinical columns, in which missing values had a term of their own, or if few took the median "
    "or the commonest level. Whether it adds "
    "to them was decided by its Wald test, and how much by the gain in leave-pair-out concordance."
)


def added_value(score: pd.Series, table: pd.DataFrame, chance: float, clinical: list[str], incomplete: int) -> str:
    """Say whether the image adds to the clinical columns, from the score's hazard ratio and the table of concordances.

    The hazard ratio decides. The gain's interval holds the regressions fixed, so it is no test of a gain of zero.
    """
    adds, (before, _, after) = score["hr_lower"] > 1, table["c_index_pairs"].clip(lower=chance)
    filled = f" (incomplete for {counted(incomplete, 'patient')})" if incomplete else ""
    ratio = interval(score["hr"], score["hr_lower"], score["hr_upper"], 2)
    gain = interval(*table.iloc[-1][["gain", "gain_lower", "gain_upper"]])
    link = "but it does not rank the patients better: it" if adds and after <= before else "and it"
    return (
        f"The image {'adds to' if adds else 'does not clearly add to'} {listing(clinical)}{filled}: beside them its "
        f"hazard ratio per sd is {ratio}, {link} takes their concordance from "
        f"{'chance' if before == chance else f'{before:.3f}'} to {after:.3f}, a gain of {gain}."
    )


def no_stage(name: str, max_levels: int) -> str:
    return f'data.clinical has no "{name}" (evaluation.stage) with up to {max_levels} values.'


def unused_columns(names: list[str]) -> str:
    return f"The image is not compared with {listing(names)}, which is blank, constant or a copy here." if names else ""


def too_many_terms(limit: int) -> str:
    return f"Added value is not computed above {limit} clinical terms."
