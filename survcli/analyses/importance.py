"""Permutation importance is how far C falls when one covariate is shuffled among the patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Analysis, Exhibit, Heading, Tested
from survcli.analyses.drawing import BLUE, GREY, labelled_rows
from survcli.cohort import Cohort
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.base import SurvivalModel
from survcli.outcomes import RIGHT_CENSORED
from survcli.stats.concordance import harrell_c

MAX_COLUMNS = 200
MAX_ROWS = 5000
SHUFFLES = 5
MAX_SHUFFLES_IN_ALL = 400
BARS = 20


def importance(given: Tested) -> Section:
    narrowed = [each.model.narrowed(cohort) for each, cohort in given.fits]
    if len(narrowed[0][0].inputs.encoder.variables) > MAX_COLUMNS:
        return Section([note(f"Permutation importance is not computed above {MAX_COLUMNS} covariates.")])
    table = importance_table([shuffled_drops(model, cohort, given.settings.seed) for model, cohort in narrowed])
    return Section(tables={"importance": table}, figures={"importance": table})


def shuffled_drops(model: SurvivalModel, cohort: Cohort, seed: int) -> pd.DataFrame:
    """Return the fall in C for each of several shuffles (rows) of each covariate (columns)."""
    rng = np.random.default_rng(seed)
    if len(cohort) > MAX_ROWS:
        cohort = _subsample(cohort, rng)
    outcome, encoder = cohort.outcome, model.inputs.encoder
    x, strata = model.encode(cohort), model.inputs.strata_of(cohort.covariates)
    intact = harrell_c(outcome, model.prediction(x, strata).risk)
    owners = np.array([variable.name for variable, _ in encoder.terms])
    drops: dict[str, list[float]] = {}
    for variable in encoder.variables:
        shuffled, columns = x.copy(), owners == variable.name
        for _ in range(min(SHUFFLES, MAX_SHUFFLES_IN_ALL // len(encoder.variables))):
            shuffled[:, columns] = rng.permutation(x[:, columns])
            risk = model.prediction(shuffled, strata).risk
            drops.setdefault(variable.name, []).append(intact - harrell_c(outcome, risk))
    return pd.DataFrame(drops)


def _subsample(cohort: Cohort, rng: np.random.Generator) -> Cohort:
    """Draw rows at random. Few start/stop rows end in an event, so with entry up to half are drawn from those.

    C counts pairs of an event and a row at risk, so weighting each row by the inverse of its chance leaves it unbiased.
    """
    if cohort.entry is None:
        return cohort[rng.choice(len(cohort), MAX_ROWS, replace=False)]
    outcome, drawn = cohort.stratified_by(None), []
    weight = outcome.weights.copy()
    for rows in (np.flatnonzero(outcome.event), np.flatnonzero(~outcome.event)):
        drawn.append(rng.permutation(rows)[: MAX_ROWS // 2])
        weight[rows] *= max(1, len(rows) / (MAX_ROWS // 2))
    return replace(cohort, observed=replace(outcome, weight=weight))[np.concatenate(drawn)]


def importance_table(drops: list[pd.DataFrame]) -> pd.DataFrame:
    """Average the falls in C over shuffles and folds. The sd is theirs, not that of a new cohort."""
    pooled = pd.concat(drops)
    table = pd.DataFrame({"importance": pooled.mean(), "sd": pooled.std()})
    return table.sort_values("importance", ascending=False, kind="stable").rename_axis("covariate").reset_index()


def draw(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points = points[:BARS]
    figure, axes = labelled_rows(points["covariate"])
    axes.barh(range(len(points)), points["importance"], xerr=points["sd"], color=BLUE, ecolor=GREY, height=0.7)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set_xlabel("Fall in C when shuffled")
    return figure


ANALYSIS = Analysis(
    label="permutation importance",
    run=importance,
    needs=Tested,
    supports=RIGHT_CENSORED,
    kinds=("survival", "joint"),
    key="importance",
    tables={
        "importance": Exhibit(
            "Permutation importance",
            "The fall in C when a covariate is shuffled; sd over shuffles.",
            Heading.EXPLANATION,
        ),
    },
    figures={
        "importance": Exhibit(
            "Permutation importance",
            "The fall in C when a covariate is shuffled, with one sd.",
            Heading.EXPLANATION,
            draw=draw,
        ),
    },
)
