"""Each module here is one analysis: its computation, its sentences, its captions and its figures.

To add one, write a module whose `ANALYSIS` is an `Analysis`. It runs after those in `ORDER`, unless it is named there.
"""

import pkgutil
from collections import defaultdict
from dataclasses import replace
from functools import cache
from importlib import import_module

from survcli.analyses.base import Analysis, Scored
from survcli.arrays import LARGE_COHORT
from survcli.console import annotator, progress
from survcli.errors import listing
from survcli.evaluation.section import Section
from survcli.findings import note

# The conclusion follows this order, and so do the tables and figures under each heading.
ORDER = (
    *("performance", "landmarks", "phenotypes", "targets"),  # one of these opens the conclusion
    *("risk_groups", "calibration", "decision_curve", "censoring", "comparator", "subgroups", "sites", "treatments"),
    *("folds", "balance", "model", "by_column", "assumption", "regression", "sample_size", "refits"),
    *("effects", "importance", "added_value", "modalities", "heatmaps", "rivals", "profiles", "spline_cox"),
)


@cache
def every_analysis() -> list[Analysis]:
    names = dict.fromkeys([*ORDER, *(module.name for module in pkgutil.iter_modules(__path__))])
    modules = [import_module(f"{__name__}.{name}") for name in names]
    return [module.ANALYSIS for module in modules if hasattr(module, "ANALYSIS")]


def analyse(given: Scored) -> Section:
    """Run every analysis that is wanted and has what it needs. Name those that do not support the outcome."""
    section, skipped = Section(), defaultdict(list)
    analyses = [analysis for analysis in every_analysis() if analysis.is_wanted(given)]
    with progress("Evaluating", len(analyses), len(given.predictions) >= LARGE_COHORT) as advance:
        for analysis in analyses:
            if lacking := [feature for feature in given.scored.features if feature not in analysis.supports]:
                skipped[lacking[0], analysis.origin].append(analysis.label)
            else:
                annotator()(analysis.label)
                found = analysis.run(replace(given, earlier=section))
                section += found.made_by(analysis.origin) if analysis.origin else found
            advance(1)
    for (feature, origin), labels in skipped.items():
        said = Section([note(f"With {feature}, the report leaves out {listing(labels, len(labels))}.")])
        section += said.made_by(origin) if origin else said
    return section
