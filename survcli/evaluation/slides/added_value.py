"""Does a score add to the clinical columns? Wulczyn et al.'s analysis, on the test patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.design import Design
from survcli.data.encoder import MIN_BLANK_LABELS, Encoder
from survcli.data.table.labels import as_labels
from survcli.data.table.names import fold
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.narrative import slides as narrative
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.slides.gain import MODELS, Regressions
from survcli.evaluation.survival.groups import survival_by_group, without_small_groups
from survcli.evaluation.survival.risk_groups import named_groups
from survcli.findings import caveat, note
from survcli.losses.cox import Cox
from survcli.models.coefficients import coefficient_table
from survcli.outcomes import Outcome
from survcli.solvers.solver import Solver
from survcli.stats.cross_validation import INFLATION

SCORE = "image score (per sd)"
MAX_LEVELS = 12  # of a column whose values each make a subgroup
MIN_EVENTS = 5  # for a subgroup's regression
MAX_TERMS = 50
# Where its coefficients are near zero, leaving patients out turns a regression against them, and its C falls far
# below this. That is no room for a gain.
CHANCE = 0.5


@dataclass(frozen=True)
class ScoredCases:
    """The test cases, with the risks that an image model gives them."""

    cases: Cohort
    risk: Floats
    risk_group: Indices
    folds: Indices  # risks compare only within a fold, as within a stratum
    filled: pd.DataFrame | None = None  # the covariates, with the training patients' usual values in their blanks

    def __getitem__(self, rows: Flags) -> "ScoredCases":
        filled = None if self.filled is None else self.filled[rows].reset_index(drop=True)
        return ScoredCases(self.cases[rows], self.risk[rows], self.risk_group[rows], self.folds[rows], filled)

    @property
    def is_cross_validated(self) -> bool:
        return bool(np.ptp(self.folds))

    @property
    def outcome(self) -> Outcome:
        strata = self.cases.outcome.stratum_codes * (self.folds.max() + 1) + self.folds
        return replace(self.cases.outcome, strata=pd.Categorical(strata))

    @property
    def cause_specific(self) -> Outcome:
        """Return the outcome of the regressions, with competing events censored and weights that average 1."""
        outcome = self.outcome
        weight = None if outcome.weight is None else outcome.weight / outcome.weight.mean()
        return replace(outcome, competing=None, weight=weight)

    @property
    def clinical(self) -> pd.DataFrame:
        return self.cases.covariates.drop(columns=[self.cases.strata], errors="ignore")

    def encoded(self, covariates: pd.DataFrame) -> tuple[Encoder, Floats]:
        """Return the terms of a regression, with the training patients' values in any blanks."""
        if self.filled is not None:
            blank = covariates.columns[covariates.isna().any() & covariates.notna().any()]
            covariates = covariates.assign(**{name: self.filled[name] for name in blank})
        encoder = Encoder.fit(covariates, Remarks(), marks_blanks=False)
        return encoder, encoder.transform(covariates)


def often_blank(clinical: pd.DataFrame) -> Flags:
    """Flag the cases that lack a value, unless its column has only a few blanks, or nothing else.

    Another predictor would seem to add to such a column merely by standing in for it.
    """
    blanks = clinical.isna().sum()
    return clinical.loc[:, (blanks >= MIN_BLANK_LABELS) & (clinical.nunique() > 1)].isna().any(axis=1).to_numpy()


def added_value(scored: ScoredCases, settings: Evaluation) -> Section:
    """Analyse the standardised image score within stages, within subgroups, and beside the clinical columns."""
    by_stratum = pd.Series(scored.risk).groupby(scored.outcome.stratum_codes)
    score = ((scored.risk - by_stratum.transform("mean")) / by_stratum.transform("std")).fillna(0)
    scored = replace(scored, risk=score.to_numpy())
    section = _stage_groups(scored, settings)
    if not score.any():
        return section + Section([note(narrative.CONSTANT_RISK)])

    patients, clinical = len(scored.cases), scored.clinical
    scored = scored[~often_blank(clinical)]
    if len(scored.cases) < patients and (scored.cases.event.sum() < MIN_EVENTS or not np.ptp(scored.risk)):
        return section + Section([caveat(narrative.too_incomplete(list(clinical.columns[clinical.isna().any()])))])

    regression = _regression(scored)
    section += Section(tables={"multivariable": regression})
    if scored.outcome.competing is not None:
        section += Section([caveat(narrative.CAUSE_SPECIFIC)])
    subgroups = [
        {"subgroup": name, **_score_in(scored[rows])} for name, rows in _subgroups(scored) if rows.sum() >= FEWEST_SHOWN
    ]
    if len(subgroups) > 1:
        table = pd.DataFrame(subgroups)
        section += Section(tables={"subgroups": table}, figures={"subgroups": table})
    return section + _beside_clinical(scored, regression.iloc[0], patients, settings)


def _beside_clinical(scored: ScoredCases, coefficient: pd.Series, patients: int, settings: Evaluation) -> Section:
    """Say whether the score adds to the clinical columns, in those of the test `patients` who have them.

    `coefficient` is its row of the Cox regression.
    """
    if scored.clinical.columns.empty:
        return Section([note(narrative.NO_CLINICAL_COLUMNS)])
    usable = scored.clinical.loc[:, scored.clinical.nunique() > 1]
    encoder, x = scored.encoded(usable) if usable.shape[1] else (Encoder(variables=[]), np.empty(0))
    used = [variable.name for variable in encoder.variables]
    section = Section([note(narrative.unused_columns([name for name in scored.clinical if name not in used]))])
    if len(encoder.terms) > MAX_TERMS:
        return section + Section([note(narrative.too_many_terms(MAX_TERMS))])
    if not used:
        return section
    section += _concordances(scored, x, coefficient["se"], settings)
    compared, filled = len(scored.cases), usable[used].isna().any(axis=1).sum()
    verdicts = narrative.added_value(coefficient, section.tables["added_value"], CHANCE, used, compared, patients)
    return section + Section(verdicts, scoring_methods=narrative.blanks(patients - compared, filled))


def _concordances(scored: ScoredCases, x: Floats, error: float, settings: Evaluation) -> Section:
    cases, regressions = scored.cases, Regressions(scored.cause_specific, x, scored.risk, error)
    folds = pd.Series(scored.folds)

    def compared(rows: Flags, least: float = 0) -> pd.DataFrame:
        return regressions.concordances(rows, cases.units[rows], folds[rows], least, settings)

    table = compared(np.ones(len(cases), bool), CHANCE)
    tables = {"added_value": table}
    if cases.strata:
        lines = []
        for name, rows in _levels(cases.covariates[cases.strata]):
            own = compared(rows).set_index("model")
            sizes = {"stratum": name, "n": rows.sum(), "events": cases.event[rows].sum()}
            lines.append(sizes | own["c_index_pairs"].to_dict() | own.loc["both"].filter(like="gain").to_dict())
        tables["added_value_by_stratum"] = pd.DataFrame(lines)
    gain, *bounds = table.iloc[-1][["gain", "gain_lower", "gain_upper"]]
    summary = dict(zip(MODELS, table["c_index"], strict=True)) | {"gain": gain, "gain_ci": bounds}
    methods = [narrative.METHODS, narrative.CROSS_VALIDATED if scored.is_cross_validated else ""]
    return Section(scoring_methods=methods, metrics={"added_value": summary}, tables=tables)


def _regression(scored: ScoredCases) -> pd.DataFrame:
    covariates = pd.concat([pd.DataFrame({SCORE: scored.risk}), scored.clinical], axis=1)
    encoder, x = scored.encoded(covariates)
    solution = Solver(Cox(ties="efron")).fit(Sample(x, scored.cause_specific))
    if scored.is_cross_validated and solution.covariance is not None:  # the other folds' scores learned from each fold
        scale = np.sqrt([INFLATION, *np.ones(len(solution.coef) - 1)])
        solution = replace(solution, covariance=solution.covariance * np.outer(scale, scale))
    return coefficient_table(Design(encoder), solution)


def _score_in(scored: ScoredCases) -> dict[str, float]:
    row = {"n": len(scored.risk), "events": scored.cases.event.sum()}
    columns = ["hr", "hr_lower", "hr_upper", "p"]
    if row["events"] < MIN_EVENTS or not np.ptp(scored.risk):
        return row | dict.fromkeys(columns, np.nan)
    return row | _regression(scored).iloc[0][columns].to_dict()


def _subgroups(scored: ScoredCases) -> Iterator[tuple[str, Flags]]:
    """Yield everyone, each stratum, and each level or each side of the median of each clinical column."""
    yield "all", np.ones(len(scored.risk), bool)
    strata, covariates = scored.cases.strata, scored.cases.covariates
    for name in sorted(covariates, key=lambda name: name != strata):
        column = covariates[name]
        if name == strata or column.nunique() <= min(MAX_LEVELS, len(column) / FEWEST_SHOWN):
            yield from ((f"{name} = {level}", rows) for level, rows in _levels(column))
        elif pd.api.types.is_float_dtype(column):
            yield f"{name} up to {column.median():.4g}", (column <= column.median()).to_numpy()
            yield f"{name} above {column.median():.4g}", (column > column.median()).to_numpy()


def _levels(column: pd.Series) -> Iterator[tuple[str, Flags]]:
    labels = as_labels(column).remove_unused_categories()
    return ((level, np.asarray(labels == level)) for level in labels.categories)


def _stage(clinical: pd.DataFrame, settings: Evaluation) -> pd.Series | None:
    few = [name for name in clinical if 0 < clinical[name].nunique() <= MAX_LEVELS]
    names = [name for name in few if (fold(name) == fold(settings.stage) if settings.stage else "stage" in fold(name))]
    return clinical[names[0]] if names else None


def _stage_groups(scored: ScoredCases, settings: Evaluation) -> Section:
    if (stage := _stage(scored.clinical, settings)) is None:
        return Section([note(narrative.no_stage(settings.stage, MAX_LEVELS))] if settings.stage else [])
    groups, tables, curves = named_groups(scored.risk_group), [], []
    for level, rows in _levels(stage):
        table, curve, _ = survival_by_group(scored.outcome[rows], groups[rows])
        table, curve = without_small_groups(table, curve)
        table.insert(0, "stage", f"{stage.name} = {level}")
        tables.append(table)
        curves.append(
            curve.assign(panel=f"{stage.name} = {level}", place=groups.categories.get_indexer(curve["group"]))
        )
    figures = {"stage_groups": pd.concat(curves)} if any(map(len, curves)) else {}
    return Section(tables={"stage_groups": pd.concat(tables, ignore_index=True)}, figures=figures)
