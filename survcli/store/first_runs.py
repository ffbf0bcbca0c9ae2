"""Releases 0.1.0 and 0.2.0 stored sentences without codes, and did not say which analysis had made what.

This is what they wrote, so it never follows a change of today's wording or names.
"""

import re
from typing import Any

KEPT_LEAK = "These covariates were kept as asked, but may be part of the outcome"
# For each analysis: the names of its tables, figures and metrics, and a pattern that finds its sentences.
ANALYSES = {
    "scores": (
        "performance risk_groups calibration net_benefit performance_by_subgroup comparator sites treatment policy "
        "recommendation folds fold_summary",
        r"so (it is|they are) not scored|^There is no (smooth )?calibration|^With delayed entry or start/stop rows"
        r"|^EMS is not reported|^The curves of these risk groups|^Site alone |^To test on sites|^The subgroups of "
        r"|^A subgroup's score|^These patients have no column|^The model's net benefit|^The arms barely overlap"
        r"|^A regression has no interactions|^These windows are not scored|tables? of folds",
    ),
    "external": ("", "^The saved model, with its preprocessing and risk groups, was applied unchanged"),
    "anticipated_r2": ("sample_size", "^By Riley's criteria"),
    "refits": (
        "optimism_corrected instability",
        r"corrected for optimism|^Corrected for optimism|^In \d+ of \d+ bootstrap|^With another sample of this size",
    ),
    "importance": ("importance", "^Permutation importance"),
    "effects": ("effects interactions", "^Effect curves|^There is no effect curve|^The effects of the most influ"),
    "regression_details": (
        "hazard_ratios forest joint_tests equation schoenfeld",
        "univariable hazard ratios|^The ridge penalty shrinks|only its coefficients are tabulated",
    ),
    "spline_cox": ("spline_cox", "a spline Cox model"),
    "by": ("cohort_by survival_by by", 'evaluation.by|^The tables by "|^The curves of these groups|two groups of'),
}


def findings(sentences: list[str], severity: str) -> list[dict[str, Any]]:
    return [
        {"text": text, "severity": severity, "code": "kept_leak" if text.startswith(KEPT_LEAK) else None}
        for text in sentences
    ]


def origins(sentences: list[str]) -> dict[str, list[str]]:
    found = {}
    for analysis, (names, pattern) in ANALYSES.items():
        items = [f"{kind}/{name}" for name in names.split() for kind in ("tables", "figures", "metrics")]
        if items := items + [text for text in sentences if re.search(pattern, text)]:
            found[analysis] = items
    return found
