"""These are the sentences about subgroups, folds, and an existing score as the comparator."""

import pandas as pd

from survcli.errors import counted, listing
from survcli.evaluation.narrative.common import interval
from survcli.evaluation.standing import Standing
from survcli.findings import Finding, headline
from survcli.stats.calibration import FEWEST_EVENTS
from survcli.stats.incidence import FEW_AT_RISK


def no_such_column(name: str) -> str:
    return f'These patients have no column "{name}", so the report leaves out what the run showed by it.'


def levels_left_out(name: str, count: int, fewest: int, most: int) -> str:
    if not count:
        return ""
    return (
        f'The subgroups of "{name}" leave out {counted(count, "level")}. Only the {most} largest are shown, and none '
        f"of fewer than {fewest} patients."
    )


def blank_scores(fewest_events: int) -> str:
    return (
        f"A subgroup's score is blank where it has too few patients: a concordance needs {fewest_events} events, a "
        f"calibration slope {FEWEST_EVENTS}, and a horizon {FEW_AT_RISK} patients at risk."
    )


def subgroup_methods(names: list[str]) -> str:
    return f"Performance was also measured within the levels of {listing(names, 20)}, without adjusting the intervals."


def too_few_scores(name: str) -> str:
    return f'Too few of these patients have "{name}" for a comparison with it.'


def against_comparator(name: str, row: pd.Series, is_test: bool) -> Finding:
    """State the paired difference, given the first row of the comparator's table. Only test patients show a win."""
    gain, lower, upper = row[["difference", "difference_lower", "difference_upper"]]
    standing = Standing.of(gain, lower, upper)
    verb, claim = standing.verb, standing.claim
    if standing is Standing.BETTER and not is_test:
        verb, claim = "appears to beat", None
    return headline(
        f'The model {verb} the existing score "{name}", with a concordance of {row["model"]:.3f} against '
        f"{row['comparator']:.3f}: a difference of {interval(gain, lower, upper, against=0)}.",
        claim,
    )


def comparator_caveats(name: str, is_reversed: bool, lacking: int, is_test: bool) -> str:
    sentences = []
    if is_reversed:
        sentences.append(f'A higher "{name}" goes with a better outcome, so it was reversed.')
    if lacking:
        sentences.append(f'The comparison with "{name}" leaves out {counted(lacking, "patient")} without it.')
    if not is_test:
        sentences.append(f'The comparison with "{name}" is on patients whom the model learned from, which favours it.')
    return " ".join(sentences)


def comparator_methods(name: str) -> str:
    return f'Discrimination was compared with that of the score "{name}" by a paired bootstrap of the same patients.'
