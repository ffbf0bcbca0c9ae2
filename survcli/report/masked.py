"""The results as they are written for others to read: without rare labels, or what a sentence quotes of a patient."""

from dataclasses import replace

from survcli.disclosure import FEWEST_SHOWN, Mask
from survcli.evaluation.section import Results
from survcli.findings import note

ALIASES = (
    f'A label that fewer than {FEWEST_SHOWN} patients have is written as "(rare 1)", "(rare 2)" and so on. '
    'The saved model lists the labels under "rare", in model/model.json.'
)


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
