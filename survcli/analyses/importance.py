"""Permutation importance is how far C falls when one covariate is shuffled among the patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import Analysis, Exhibit, Heading, Tested
from survcli.analyses.drawing import BLUE, GREY, labelled_rows
from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort
from survcli.data.sampling import by_folds, with_enough_events
from survcli.evaluation.section import Section
from survcli.findings import note
from survcli.models.base import SurvivalModel
from survcli.outcomes import ANY_OUTCOME
from survcli.stats.concordance import Concordance, harrell_c

MAX_COLUMNS = 200
MAX_ROWS = 5000
MAX_SHUFFLED_ROWS = 400_000  # of a sample, summed over the covariates
SHUFFLES = 5
MAX_SHUFFLES_IN_ALL = 400
BARS = 20


def importance(given: Tested) -> Section:
    narrowed = [each.model.narrowed(cohort) for each, cohort in given.fits]
    if len(narrowed[0][0].inputs.encoder.variables) > MAX_COLUMNS:
        return Section([note(f"Permutation importance is not computed above {MAX_COLUMNS} covariates.")])
    is_sampled = any(len(cohort) > MAX_ROWS for _, cohort in narrowed)
    drops_of = sampled_drops if is_sampled else shuffled_drops
    table = importance_table([drops_of(model, cohort, given.settings.seed) for model, cohort in narrowed])
    methods = _about_sample(_sample_size(narrowed[0][0]), len(narrowed) > 1) if is_sampled else ""
    return Section(scoring_methods=[methods], tables={"importance": table}, figures={"importance": table})


def shuffled_drops(model: SurvivalModel, cohort: Cohort, seed: int) -> pd.DataFrame:
    """Return the fall in C for each of several shuffles (rows) of each covariate (columns)."""
    rng, outcome = np.random.default_rng(seed), cohort.outcome
    x, strata = model.encode(cohort), model.inputs.strata_of(cohort.covariates)
    intact, terms = harrell_c(outcome, model.prediction(x, strata).risk), _terms_by_covariate(model)
    drops: dict[str, list[float]] = {}
    for name, columns in terms.items():
        shuffled = x.copy()
        for _ in range(min(SHUFFLES, MAX_SHUFFLES_IN_ALL // len(terms))):
            shuffled[:, columns] = rng.permutation(x[:, columns])
            drops.setdefault(name, []).append(intact - harrell_c(outcome, model.prediction(shuffled, strata).risk))
    return pd.DataFrame(drops)


def sampled_drops(model: SurvivalModel, cohort: Cohort, seed: int) -> pd.DataFrame:
    """Return the same for a long table, where each shuffle is of other patients, and so each is predicted only once.

    The sample may favour the events, so the values that replace its own come from a plain sample of the cohort.
    """
    sample, rng = with_enough_events(cohort, _sample_size(model), seed), np.random.default_rng(seed)
    x, donors = model.encode(sample), model.encode(cohort[rng.choice(len(cohort), len(sample), replace=False)])
    strata, shuffle = model.inputs.strata_of(sample.covariates), by_folds(sample, SHUFFLES, seed)
    outcome = replace(sample.outcome, strata=pd.Categorical(sample.outcome.stratum_codes * SHUFFLES + shuffle))
    members = 1.0 * (shuffle[:, None] == np.arange(SHUFFLES))

    def concordances(rows: Floats) -> Floats:
        return Concordance(outcome, model.prediction(rows, strata).risk).harrell(members)

    intact, drops = concordances(x), {}
    for name, columns in _terms_by_covariate(model).items():
        own, x[:, columns] = x[:, columns], donors[:, columns]
        drops[name] = intact - concordances(x)
        x[:, columns] = own
    return pd.DataFrame(drops)


def _sample_size(model: SurvivalModel) -> int:
    return min(MAX_ROWS, MAX_SHUFFLED_ROWS // max(1, len(model.inputs.encoder.variables)))


def _terms_by_covariate(model: SurvivalModel) -> dict[str, Indices]:
    encoder = model.inputs.encoder
    owners = np.array([variable.name for variable, _ in encoder.terms])
    return {variable.name: np.flatnonzero(owners == variable.name) for variable in encoder.variables}


def _about_sample(rows: int, has_folds: bool) -> str:
    return (
        f"Permutation importance used a random sample of up to {rows:,} rows{' of each fold' * has_folds}, weighted if "
        f"it had to favour a rare event. Each of {SHUFFLES} shuffles was of another part of it, so their sd includes "
        "the differences between those parts."
    )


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
    supports=ANY_OUTCOME,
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
