"""The results as they are written for others to read.

They lack rare labels, and what a sentence quotes of a patient. The names that a plug-in gives its own tables and
figures are made fit for files, and kept apart from the built-in ones.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from survcli.disclosure import FEWEST_SHOWN, Mask
from survcli.evaluation.section import Results
from survcli.findings import note
from survcli.report.catalogue import catalogue

ALIASES = (
    f'A label that fewer than {FEWEST_SHOWN} patients have is written as "(rare 1)", "(rare 2)" and so on. '
    'The saved model lists the labels under "rare", in model/model.json.'
)

OF_BUILT_IN_MODELS = ("training", "smoothing")  # figures that a subclass of such a model has too
UNFIT_FOR_A_FILE = r'[\x00-\x1f/\\:*?"<>|]'


def masked(results: Results) -> Results:
    """Return a copy for the run's report. The model and the patients' rows, which stay on the machine, are as given."""
    layout = results.layout
    mask = layout.schema_.mask if layout and layout.schema_ else Mask({})
    results = replace(
        results,
        findings=[each._replace(text=mask.text(each.text)) for each in results.findings],
        origins={name: list(map(mask.text, items)) for name, items in results.origins.items()},
        methods=list(map(mask.text, results.methods)),
        scoring_methods=list(map(mask.text, results.scoring_methods)),
    )
    if not mask.aliases:
        return results
    tables = {name: mask.table(table) for name, table in results.tables.items()}
    is_changed = any(not table.equals(results.tables[name]) for name, table in tables.items())
    return replace(
        results,
        findings=[*results.findings, note(ALIASES if is_changed else "")],
        metrics=mask.values(results.metrics),
        tables=tables,
        figures={name: mask.table(points) for name, points in results.figures.items()},
    )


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
