"""The sentences about what an image model adds to the clinical columns."""

import numpy as np
import pandas as pd

from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import interval
from survcli.evaluation.standing import Standing
from survcli.findings import Claim, Finding, caveat

SMALLEST_HAZARD_RATIO = 1.05  # per sd, that matters
PROGNOSTIC = {
    Standing.BETTER: ("is independently prognostic", Claim.IMAGE_IS_PROGNOSTIC),
    Standing.WORSE: ("points the wrong way", Claim.WORSE_THAN_CHANCE),
    Standing.ALIKE: ("has too little effect to matter", None),
    Standing.UNCLEAR: ("is not clearly prognostic", None),
}
ADDS = {
    Standing.BETTER: "adds",
    Standing.WORSE: "does not add",
    Standing.ALIKE: "makes next to no difference",
    Standing.UNCLEAR: "does not clearly add",
}
NEEDS_TEST_PATIENTS = "What the image adds to the clinical columns is measured only on test patients."
CONSTANT_RISK = "The model gives every test patient the same risk, so it can add nothing."
NO_CLINICAL_COLUMNS = "List columns such as stage and age in data.clinical, to see what the image adds to them."
CAUSE_SPECIFIC = (
    "The image's hazard ratios, and the concordances that measure what it adds, are cause-specific: they treat "
    "competing events as censored."
)
METHODS = (
    "On the test patients, the image score was standardised within strata and entered a stratified Cox regression "
    "beside the clinical columns. Whether it is independently prognostic was decided by its Wald test, and "
    "whether it adds to them by the gain in leave-pair-out concordance. The gain's bootstrap interval was extended to "
    "allow for the uncertainty of the score's coefficient."
)
CROSS_VALIDATED = "Because the folds share their training patients, the variance of that coefficient was doubled."


def added_value(
    score: pd.Series, table: pd.DataFrame, chance: float, clinical: list[str], compared: int, patients: int
) -> list[Finding]:
    """Say whether the image is independently prognostic, by its hazard ratio, and whether it adds, by the gain."""
    before, _, after = table["c_index_pairs"].clip(lower=chance)
    gain, lower, upper = table.iloc[-1].filter(like="gain")
    ratio = score[["hr", "hr_lower", "hr_upper"]].to_numpy(float)
    prognostic, claim = PROGNOSTIC[Standing.of(*np.log([*ratio.clip(1e-300), SMALLEST_HAZARD_RATIO]))]
    standing = Standing.of(gain, lower, upper) if score["hr"] > 1 else Standing.UNCLEAR  # Reversed, it adds nothing.
    among = f", in the {compared:,} of {counted(patients, 'patient')} who have them" if compared < patients else ""
    return [
        caveat(
            f"Beside {listing(clinical)}{among}, the image {prognostic}: its hazard ratio per sd is "
            f"{interval(ratio[0], ratio[1], ratio[2], 2, against=1)}.",
            claim,
        ),
        caveat(
            f"The image {ADDS[standing]} to their concordance, which goes from "
            f"{'chance' if before == chance else f'{before:.3f}'} to {after:.3f}, a gain of "
            f"{interval(gain, lower, upper, against=0)}.",
            Claim.MODALITY_ADDS if standing is Standing.BETTER else None,
        ),
    ]


def blanks(left_out: int, filled: int) -> list[str]:
    """Return the methods for the test patients who lack a clinical value."""
    sentences = {
        f"That analysis left out {counted(left_out, 'patient')} without a value of a clinical column.": left_out,
        f"For {counted(filled, 'patient')} with a blank in a clinical column that had few, it used the training "
        "patients' median or commonest level.": filled,
    }
    return [sentence for sentence, patients in sentences.items() if patients]


def too_incomplete(names: list[str]) -> str:
    return (
        f"What the image adds cannot be judged, because too few test patients with an event have {listing(names)}. "
        "Leave the blankest of them out of data.clinical."
    )


def no_stage(name: str, max_levels: int) -> str:
    return f'data.clinical has no "{name}" (evaluation.stage) with up to {max_levels} values.'


def unused_columns(names: list[str]) -> str:
    return f"The image is not compared with {listing(names)}, which is blank, constant or a copy here." if names else ""


def too_many_terms(limit: int) -> str:
    return f"Added value is not computed above {limit} clinical terms."
