"""The model's discrimination beside that of an existing score, on the same patients.

A score need not be a probability, so only its ranking is compared.
"""

import numpy as np
import pandas as pd

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.arrays import Floats
from survcli.data.table.reported import COMPARATOR
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import counted
from survcli.evaluation.compare import about_widening, compare_predictions, metric_lines
from survcli.evaluation.predictions.survival import SurvivalPredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval, no_such_column
from survcli.findings import Finding, caveat, headline, note
from survcli.outcomes import ANY_OUTCOME
from survcli.stats.concordance import harrell_c

RANKINGS = ("c_index", "uno_c", "auc")


def against_comparator(given: Scored[SurvivalPredictions]) -> Section:
    """Compare on those scored patients who have the score. The first split says which way it points."""
    name = given.settings.comparator
    assert name is not None
    if given.scored.column(COMPARATOR + name) is None:
        return Section([note(no_such_column(name))])
    own, theirs = _with_score(given.scored, name)
    if own.patient_count < FEWEST_SHOWN or np.isnan(harrell_c(own.outcome, theirs)):
        return Section([caveat(f'Too few of these patients have "{name}" for a comparison with it.')])
    first, first_scores = _with_score(next(iter(given.splits.values())), name)
    if not first.event_count:
        first, first_scores = own, theirs
    is_reversed = harrell_c(first.outcome, first_scores) < 0.5
    table = _paired_table(own, own.ranked_by(-theirs if is_reversed else theirs), given.settings)
    return Section(
        findings=[
            _verdict(name, table.iloc[0], given.is_test),
            caveat(_caveats(name, is_reversed, given.scored.patient_count - own.patient_count, given.is_test)),
        ],
        scoring_methods=[
            f'Discrimination was compared with that of the score "{name}" by a paired bootstrap of the same patients.',
            about_widening(own.folds),
        ],
        metrics={"comparator": {"column": name, "reversed": is_reversed, "scores": table.to_dict("records")}},
        tables={"comparator": table},
    )


def _with_score(predictions: SurvivalPredictions, name: str) -> tuple[SurvivalPredictions, Floats]:
    scores = predictions.rows[COMPARATOR + name].to_numpy(float)
    return predictions[~np.isnan(scores)], scores[~np.isnan(scores)]


def _paired_table(own: SurvivalPredictions, theirs: SurvivalPredictions, settings: Evaluation) -> pd.DataFrame:
    found, blocks = compare_predictions([own, theirs], RANKINGS, settings, reference=1), []
    for name in RANKINGS:
        columns = found.scores[name][0].columns("model") | found.scores[name][1].columns("comparator")
        lines = metric_lines(name, own.labels[name], own.scored_times)
        blocks.append(pd.DataFrame({"metric": lines, **columns, **found.differences[name][0].columns("difference")}))
    return pd.concat(filter(len, blocks), ignore_index=True).dropna(subset="model")


def _verdict(name: str, row: pd.Series, is_test: bool) -> Finding:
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
        "Against the existing score",
    )


def _caveats(name: str, is_reversed: bool, lacking: int, is_test: bool) -> str:
    sentences = []
    if is_reversed:
        sentences.append(f'A higher "{name}" goes with a better outcome, so it was reversed.')
    if lacking:
        sentences.append(f'The comparison with "{name}" leaves out {counted(lacking, "patient")} without it.')
    if not is_test:
        sentences.append(f'The comparison with "{name}" is on patients whom the model learned from, which favours it.')
    return " ".join(sentences)


ANALYSIS = Analysis(
    label="the comparison with an existing score",
    run=against_comparator,
    needs=Scored,
    supports=ANY_OUTCOME,
    key="comparator",
    tables={
        "comparator": Exhibit(
            "Beside the existing score",
            "The difference is the model's less the score's, paired by patient; above zero favours the model. "
            "Intervals are 95%. " + SCORED,
            Heading.COMPARISON,
            leads=True,
        ),
    },
)
