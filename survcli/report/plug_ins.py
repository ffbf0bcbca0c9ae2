"""A plug-in names its own tables and figures. This keeps the names fit for files, and apart from built-in ones."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from survcli.evaluation.section import Results
from survcli.report.catalogue import catalogue

OF_BUILT_IN_MODELS = ("training", "smoothing")  # figures that a subclass of such a model has too
UNFIT_FOR_A_FILE = r'[\x00-\x1f/\\:*?"<>|]'


def with_safe_names(results: Results) -> Results:
    """Return the results with the model's own tables and figures renamed where they must be."""
    if results.predictor is None:
        return results
    model, taken = results.predictor.model, catalogue()[1].keys() - OF_BUILT_IN_MODELS
    tables, figures = _renamed(results.tables, model.tables, ()), _renamed(results.figures, model.figures, taken)
    return replace(results, tables=tables, figures=figures)


def _renamed(
    shown: Mapping[str, pd.DataFrame], own: Mapping[str, pd.DataFrame], taken: Collection[str]
) -> dict[str, pd.DataFrame]:
    found = dict(shown)
    for name, table in own.items():
        safe = re.sub(UNFIT_FOR_A_FILE, "_", name)
        if safe in taken:
            safe = f"model_{safe}"
        if safe != name:
            if found.get(name) is table:
                del found[name]
            found[safe] = table
    return found
