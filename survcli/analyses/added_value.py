"""Does an image's score add to the clinical columns? Wulczyn et al.'s analysis, on the test patients.

The gain is the concordance of a Cox regression on the clinical columns and the score, less that without the score.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from survcli.analyses.base import SMALL, Analysis, Exhibit, Heading, Tested
from survcli.analyses.drawing import (
    BLUE,
    GREY,
    QUANTITIES,
    curve_quantity,
    draw_censor_marks,
    draw_intervals,
    height_limits,
    in_years_if_long,
    labelled_rows,
    line_style,
    p_value_label,
    panel_grid,
)
from survcli.arrays import Flags, Floats, Indices
from survcli.cohort import Cohort, Remarks, Sample
from survcli.data.design import Design
from survcli.data.encoder import MIN_BLANK_LABELS, CovariateEncoder
from survcli.data.table.labels import as_labels
from survcli.data.table.names import fold
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import counted, listing
from survcli.evaluation.compare import compare, harrell_of
from survcli.evaluation.groups import named_groups, survival_by_group, without_small_groups
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.wording import interval
from survcli.findings import Claim, Finding, caveat, note
from survcli.losses.cox import Cox
from survcli.models.coefficients import coefficient_table
from survcli.outcomes import RIGHT_CENSORED, Outcome
from survcli.solvers.solver import Solver
from survcli.stats.bootstrap import Z_95
from survcli.stats.concordance import MAX_PAIRS, Concordance, PairConcordance, pair_count
from survcli.stats.cross_validation import INFLATION
from survcli.time_units import TimeScale

SCORE = "image score (per sd)"
MAX_LEVELS = 12  # of a column whose values each make a subgroup
MIN_EVENTS = 5  # for a subgroup's regression
MAX_TERMS = 50
# Where its coefficients are near zero, leaving patients out turns a regression against them, and its C falls far
# below this. That is no room for a gain.
CHANCE = 0.5
SMALLEST_HAZARD_RATIO = 1.05  # per sd, that matters
PROGNOSTIC = {
    Standing.BETTER: ("is independently prognostic", Claim.IMAGE_IS_PROGNOSTIC),
    Standing.WORSE: ("points the wrong way", Claim.WORSE_THAN_CHANCE),
    Standing.ALIKE: ("has too little effect to matter", None),
    Standing.UNCLEAR: ("is not clearly prognostic", None),
}
ADDS = {
    Standing.BETTER: "adds",
    Standing.WORSE: "does not add",
    Standing.ALIKE: "makes next to no difference",
    Standing.UNCLEAR: "does not clearly add",
}
NEEDS_TEST_PATIENTS = "What the image adds to the clinical columns is measured only on test patients."
FUSED = (
    "A fused network has one risk for all its modalities, so the report leaves out each one's own risk, what each "
    "adds, and the importance of each column. The stacked model, which is the default, gives them."
)
CONSTANT_RISK = "The model gives every test patient the same risk, so it can add nothing."
NO_CLINICAL_COLUMNS = "List columns such as stage and age in data.clinical, to see what the image adds to them."
CAUSE_SPECIFIC = (
    "The image's hazard ratios, and the concordances that measure what it adds, are cause-specific: they treat "
    "competing events as censored."
)
METHODS = (
    "On the test patients, the image score was standardised within strata and entered a stratified Cox regression "
    "beside the clinical columns. Whether it is independently prognostic was decided by its Wald test, and "
    "whether it adds to them by the gain in leave-pair-out concordance. The gain's bootstrap interval was extended to "
    "allow for the uncertainty of the score's coefficient."
)
CROSS_VALIDATED = "Because the folds share their training patients, the variance of that coefficient was doubled."
TOPIC = "What the image adds"
RATIO_LIMITS = (1 / 16, 16)

MODELS = ("clinical", "image", "both")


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

    def encoded(self, covariates: pd.DataFrame) -> tuple[CovariateEncoder, Floats]:
        """Return the terms of a regression, with the training patients' values in any blanks."""
        if self.filled is not None:
            blank = covariates.columns[covariates.isna().any() & covariates.notna().any()]
            covariates = covariates.assign(**{name: self.filled[name] for name in blank})
        encoder = CovariateEncoder.fit(covariates, Remarks(), marks_blanks=False)
        return encoder, encoder.transform(covariates)


class Regressions:
    """The two regressions on the test patients, each also fitted without every patient in turn.

    A bootstrap holds them fixed. Where the score's coefficient comes out near zero, the two then rank the patients
    alike in every resample, and the interval is far too short to reach the gain of the true coefficient. So the upper
    limit is also found with that coefficient at each end of its own interval, and the highest is taken.
    """

    def __init__(self, outcome: Outcome, clinical: Floats, score: Floats, error: float) -> None:
        """`error` is the standard error of the score's coefficient."""
        x = clinical - pd.DataFrame(clinical).groupby(outcome.stratum_codes).transform("mean").to_numpy()
        self.outcome, self.score = outcome, score
        self.terms = {"clinical": x, "both": np.column_stack([x, score])}
        solver = Solver(Cox(ties="efron"))
        self.fits = {name: solver.left_out_coefficients(Sample(each, outcome)) for name, each in self.terms.items()}
        self.without, both = (self.terms[name] @ self.fits[name][0] for name in ("clinical", "both"))
        # As the score's coefficient moves, the clinical ones make up for the part of it that they predict.
        shift = Z_95 * np.nan_to_num(error) * (score - x @ np.linalg.lstsq(x, score)[0])
        self.at_limits = both - shift, both + shift

    def concordances(
        self, rows: Flags, units: Indices, folds: pd.Series, least: float, settings: Evaluation
    ) -> pd.DataFrame:
        """Tabulate the models on these rows. In the gain, a concordance counts as no less than `least`."""
        outcome = self.outcome[rows]
        risks = {name: (self.terms[name] * left_out).sum(1) for name, (_, left_out) in self.fits.items()}
        singly = {name: Concordance(outcome, risks.get(name, self.score)[rows]) for name in MODELS}
        paired = {
            name: PairConcordance(outcome, self.terms[name][rows], whole, left_out[rows])
            for name, (whole, left_out) in self.fits.items()
            if pair_count(outcome) <= MAX_PAIRS  # with more patients the two agree
        }

        def scores(name: str, weights: Floats) -> dict[str, Floats]:
            one = singly[name].harrell(weights)
            two = paired[name].harrell(weights) if name in paired else one
            return {"c_index": one, "c_index_pairs": two, "counted": np.maximum(two, least)}

        found = compare([partial(scores, name) for name in MODELS], units, folds, settings)
        fixed = [harrell_of(outcome, risk[rows]) for risk in (self.without, *self.at_limits)]
        at_limits = compare(fixed, units, folds, settings).differences["c_index"].upper[1:]
        gain, lower, upper = found.differences["counted"][-1].numbers()
        columns = found.scores["c_index"].columns("c_index") | found.scores["c_index_pairs"].columns("c_index_pairs")
        last = {"gain": gain, "gain_lower": lower, "gain_upper": np.max([upper, *at_limits])}
        return pd.DataFrame(
            {"model": MODELS, **columns, **{name: [np.nan, np.nan, each] for name, each in last.items()}}
        )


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
        return section + Section([note(CONSTANT_RISK)])

    patients, clinical = len(scored.cases), scored.clinical
    scored = scored[~often_blank(clinical)]
    if len(scored.cases) < patients and (scored.cases.event.sum() < MIN_EVENTS or not np.ptp(scored.risk)):
        return section + Section([caveat(_too_incomplete(list(clinical.columns[clinical.isna().any()])))])

    regression = _regression(scored)
    section += Section(tables={"multivariable": regression})
    if scored.outcome.competing is not None:
        section += Section([caveat(CAUSE_SPECIFIC)])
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
        return Section([note(NO_CLINICAL_COLUMNS)])
    usable = scored.clinical.loc[:, scored.clinical.nunique() > 1]
    encoder, x = scored.encoded(usable) if usable.shape[1] else (CovariateEncoder(variables=[]), np.empty(0))
    used = [variable.name for variable in encoder.variables]
    section = Section([note(_unused_columns([name for name in scored.clinical if name not in used]))])
    if len(encoder.terms) > MAX_TERMS:
        return section + Section([note(f"Added value is not computed above {MAX_TERMS} clinical terms.")])
    if not used:
        return section
    section += _concordances(scored, x, coefficient["se"], settings)
    compared, filled = len(scored.cases), usable[used].isna().any(axis=1).sum()
    verdicts = conclusions(coefficient, section.tables["added_value"], CHANCE, used, compared, patients)
    return section + Section(verdicts, scoring_methods=_blanks(patients - compared, filled))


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
    methods = [METHODS, CROSS_VALIDATED if scored.is_cross_validated else ""]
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
        return Section([note(_no_stage(settings.stage))] if settings.stage else [])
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


def _run(given: Tested) -> Section:
    if not given.is_test:
        return Section([note(NEEDS_TEST_PATIENTS)])
    risks = [each.model.predict(cohort).risk for each, cohort in given.fits]
    groups = [
        each.risk_cuts.groups(risk, each.model.inputs.strata_of(cohort.covariates))
        for (each, cohort), risk in zip(given.fits, risks, strict=True)
    ]
    folds = np.repeat(np.arange(len(risks)), list(map(len, risks)))
    cases = reduce(Cohort.joined, (cohort for _, cohort in given.fits))
    if given.predictor.model.fusion:
        scored = ScoredCases(cases, np.concatenate(risks), np.concatenate(groups), folds)
        return _stage_groups(scored, given.settings) + Section([caveat(FUSED)])
    filled = _filled(cases.covariates, [each.usual for each, _ in given.fits], folds)
    return added_value(ScoredCases(cases, np.concatenate(risks), np.concatenate(groups), folds, filled), given.settings)


def _filled(covariates: pd.DataFrame, usual: list[dict[str, float | str]], folds: Indices) -> pd.DataFrame:
    """Fill each fold's blanks with its `usual` values, in the columns that have the type that they had in training."""
    filled = covariates.copy()
    for name in covariates.columns[covariates.isna().any()]:
        column = covariates[name]
        fills = pd.Series([each.get(name) for each in usual]).iloc[folds].set_axis(filled.index)
        is_category = isinstance(column.dtype, pd.CategoricalDtype)
        if is_category and not pd.api.types.is_numeric_dtype(fills):
            levels = column.cat.categories.union(fills.dropna().unique(), sort=False)
            filled[name] = pd.Categorical(column.astype(object).fillna(fills), levels)
        elif not is_category and pd.api.types.is_numeric_dtype(fills):
            filled[name] = column.fillna(fills)
    return filled


def conclusions(
    score: pd.Series, table: pd.DataFrame, chance: float, clinical: list[str], compared: int, patients: int
) -> list[Finding]:
    """Say whether the image is independently prognostic, by its hazard ratio, and whether it adds, by the gain."""
    before, _, after = table["c_index_pairs"].clip(lower=chance)
    gain, lower, upper = table.iloc[-1].filter(like="gain")
    ratio = score[["hr", "hr_lower", "hr_upper"]].to_numpy(float)
    prognostic, claim = PROGNOSTIC[Standing.of(*np.log([*ratio.clip(1e-300), SMALLEST_HAZARD_RATIO]))]
    standing = Standing.of(gain, lower, upper) if score["hr"] > 1 else Standing.UNCLEAR  # Reversed, it adds nothing.
    among = f", in the {compared:,} of {counted(patients, 'patient')} who have them" if compared < patients else ""
    return [
        caveat(
            f"Beside {listing(clinical)}{among}, the image {prognostic}: its hazard ratio per sd is "
            f"{interval(ratio[0], ratio[1], ratio[2], 2, against=1)}.",
            claim,
            TOPIC,
        ),
        caveat(
            f"The image {ADDS[standing]} to their concordance, which goes from "
            f"{'chance' if before == chance else f'{before:.3f}'} to {after:.3f}, a gain of "
            f"{interval(gain, lower, upper, against=0)}.",
            Claim.MODALITY_ADDS if standing is Standing.BETTER else None,
            TOPIC,
        ),
    ]


def _blanks(left_out: int, filled: int) -> list[str]:
    """Return the methods for the test patients who lack a clinical value."""
    sentences = {
        f"That analysis left out {counted(left_out, 'patient')} without a value of a clinical column.": left_out,
        f"For {counted(filled, 'patient')} with a blank in a clinical column that had few, it used the training "
        "patients' median or commonest level.": filled,
    }
    return [sentence for sentence, patients in sentences.items() if patients]


def _too_incomplete(names: list[str]) -> str:
    return (
        f"What the image adds cannot be judged, because too few test patients with an event have {listing(names)}. "
        "Leave the blankest of them out of data.clinical."
    )


def _no_stage(name: str) -> str:
    return f'data.clinical has no "{name}" (evaluation.stage) with up to {MAX_LEVELS} values.'


def _unused_columns(names: list[str]) -> str:
    return f"The image is not compared with {listing(names)}, which is blank, constant or a copy here." if names else ""


def draw_stage_groups(points: pd.DataFrame, time_unit: str | None) -> Figure:
    points, time_unit = in_years_if_long(points, time_unit)
    figure, panels = panel_grid(points["panel"].nunique(), shared=True)
    figure.set_figheight(figure.get_figheight() + 0.6)
    for panel, (stage, curves) in zip(panels, points.groupby("panel", sort=False), strict=True):
        for place, curve in curves.groupby("place"):
            panel.step(curve["time"], curve[curve_quantity(points)], where="post", **line_style(place))
            draw_censor_marks(panel, curve, place)
        panel.set(title=f"{stage}\n{p_value_label(curves)}", ylim=height_limits(points))
    groups = points.drop_duplicates("place").sort_values("place")
    lines = [Line2D([], [], **line_style(place)) for place in groups["place"]]
    figure.legend(lines, list(groups["group"]), loc="outside upper center", ncols=min(len(lines), 4))
    figure.supylabel(QUANTITIES[curve_quantity(points)], fontsize="medium")
    figure.supxlabel(TimeScale(time_unit).label(), fontsize="medium")
    return figure


def draw_subgroups(points: pd.DataFrame, time_unit: str | None) -> Figure:
    figure, axes = labelled_rows(points["subgroup"])
    places, limits = np.arange(len(points)), points[["hr_lower", "hr_upper"]].clip(*RATIO_LIMITS)
    draw_intervals(axes, points["hr_lower"], points["hr_upper"], RATIO_LIMITS)
    axes.plot(points["hr"], places, "o", color=BLUE, markersize=4)
    axes.axvline(1, color=GREY, linewidth=0.6)
    axes.set(xscale="log", xlabel="Hazard ratio per sd of the image score")
    axes.set_xlim(np.fmin(0.45, limits["hr_lower"].min() / 1.1), np.fmax(2.2, limits["hr_upper"].max() * 1.1))
    axes.xaxis.set(
        major_locator=LogLocator(2), major_formatter=StrMethodFormatter("{x:g}"), minor_locator=NullLocator()
    )
    return figure


ANALYSIS = Analysis(
    label="what the image adds",
    run=_run,
    needs=Tested,
    supports=RIGHT_CENSORED,
    kinds=("slides",),
    tables={
        "stage_groups": Exhibit(
            "Risk groups by stage",
            "Observed survival of the test patients, with the log-rank test. " + SMALL,
            Heading.RISK_GROUPS,
            variants={"test": ("Risk groups by stage", "Observed outcomes of the test patients. " + SMALL)},
        ),
        "multivariable": Exhibit(
            "The image score beside the clinical columns",
            "One Cox regression on the test patients who have those columns, within strata, with 95% intervals.",
            Heading.COMPARISON,
        ),
        "subgroups": Exhibit(
            "The image score in subgroups",
            "Its hazard ratio per sd, from that regression in each subgroup with five events or more. The intervals "
            "are 95%, and not adjusted for their number.",
            Heading.SUBGROUPS,
        ),
        "added_value_by_stratum": Exhibit(
            "Added value in each stratum", "The leave-pair-out concordance, and the gain.", Heading.COMPARISON
        ),
        "added_value": Exhibit(
            "Does the image add to the clinical columns?",
            "Concordance within strata on the test patients who have the clinical columns, with 95% intervals. "
            "Clinical and both are Cox regressions. C leaves out one patient at a time, as the paper does, and is too "
            "low in small samples; the gain is in the C that leaves out each pair, counted from no lower than 0.5. Its "
            "interval allows for the fitting of the score's coefficient.",
            Heading.COMPARISON,
            leads=True,
        ),
    },
    figures={
        "stage_groups": Exhibit(
            "Survival by risk group and stage",
            "Kaplan-Meier curves of the test patients. " + SMALL,
            Heading.RISK_GROUPS,
            variants={
                "incidence": (
                    "Cumulative incidence by risk group and stage",
                    "Aalen-Johansen curves of the test patients. " + SMALL,
                )
            },
            draw=draw_stage_groups,
        ),
        "subgroups": Exhibit(
            "The image score in subgroups",
            "Adjusted for the clinical columns, with 95% intervals.",
            Heading.SUBGROUPS,
            draw=draw_subgroups,
        ),
    },
)
