"""Does a score add to the clinical columns? Wulczyn et al.'s analysis, on the test patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Floats, Indices, Outcome, Remarks, Sample
from survcli.data.encoder import Encoder
from survcli.data.table.labels import as_labels
from survcli.data.table.names import fold
from survcli.errors import counted, listing
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import estimates
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.risk_groups import FEWEST_SHOWN, named_groups, survival_by_group, without_small_groups
from survcli.losses.cox import Cox
from survcli.models.linear import coefficient_table
from survcli.stats.concordance import Concordance
from survcli.stats.pairs import MAX_PAIRS, PairConcordance, pair_count
from survcli.training.leave_out import left_out_coefficients
from survcli.training.newton import solve

SCORE = "image score (per sd)"
MODELS = ("clinical", "image", "both")
MAX_LEVELS = 12  # of a column whose values each make a subgroup
MIN_EVENTS = 5  # for a subgroup's regression
MAX_TERMS = 50
# Where its coefficients are near zero, leaving patients out turns a regression against them, and its C falls far
# below this. That is no room for a gain.
CHANCE = 0.5


@dataclass(frozen=True)
class Scored:
    cases: Cohort
    risk: Floats
    risk_group: Indices
    folds: Indices  # risks compare only within a fold, as within a stratum

    def __getitem__(self, rows: Flags) -> "Scored":
        return Scored(self.cases[rows], self.risk[rows], self.risk_group[rows], self.folds[rows])

    @property
    def outcome(self) -> Outcome:
        strata = self.cases.outcome.stratum_codes * (self.folds.max() + 1) + self.folds
        return replace(self.cases.outcome, strata=pd.Categorical(strata))

    @property
    def clinical(self) -> pd.DataFrame:
        return self.cases.covariates.drop(columns=[self.cases.strata], errors="ignore")


def add_added_value(results: Results, scored: Scored, settings: Evaluation) -> None:
    by_stratum = pd.Series(scored.risk).groupby(scored.outcome.stratum_codes)
    score = ((scored.risk - by_stratum.transform("mean")) / by_stratum.transform("std")).fillna(0)
    scored = replace(scored, risk=score.to_numpy())
    if (stage := _stage(scored.clinical, settings)) is not None:
        _add_stage_groups(results, scored, stage)
    elif settings.stage:
        results.remarks.note(
            f'data.clinical has no "{settings.stage}" (evaluation.stage) with up to {MAX_LEVELS} values.'
        )
    if not score.any():
        results.remarks.note("The model gives every test patient the same risk, so it can add nothing.")
        return

    results.tables["multivariable"] = _regression(scored)
    subgroups = [
        {"subgroup": name, **_score_in(scored[rows])} for name, rows in _subgroups(scored) if rows.sum() >= FEWEST_SHOWN
    ]
    if len(subgroups) > 1:
        results.tables["subgroups"] = results.figures["subgroups"] = pd.DataFrame(subgroups)
    if scored.clinical.columns.empty:
        results.remarks.note("List columns such as stage and age in data.clinical, to see what the image adds to them.")
        return
    usable = scored.clinical.loc[:, scored.clinical.nunique() > 1]
    encoder = Encoder.fit(usable, Remarks()) if usable.shape[1] else Encoder(variables=[])
    used = [variable.name for variable in encoder.variables]
    if unused := [name for name in scored.clinical if name not in used]:
        results.remarks.note(
            f"The image is not compared with {listing(unused)}, which is blank, constant or a copy here."
        )
    if len(encoder.terms) > MAX_TERMS:
        results.remarks.note(f"Added value is not computed above {MAX_TERMS} clinical terms.")
    elif used:
        _add_concordances(results, scored, encoder.transform(usable), settings)
        results.caveats.append(_verdict(results, used, usable[used].isna().any(axis=1).sum()))


def _add_concordances(results: Results, scored: Scored, x: Floats, settings: Evaluation) -> None:
    outcome, cases = scored.outcome, scored.cases
    x = x - pd.DataFrame(x).groupby(outcome.stratum_codes).transform("mean").to_numpy()
    terms = {"clinical": x, "both": np.column_stack([x, scored.risk])}
    fits = {name: left_out_coefficients(Sample(each, outcome)) for name, each in terms.items()}
    risks = {name: (terms[name] * fits[name][1]).sum(1) if name in fits else scored.risk for name in MODELS}

    def compared(rows: Flags, least: float = 0) -> pd.DataFrame:
        singly = {name: Concordance(outcome[rows], risk[rows]) for name, risk in risks.items()}
        paired: dict[str, Concordance | PairConcordance] = dict(singly)
        if pair_count(outcome[rows]) <= MAX_PAIRS:  # with more patients the two agree
            paired |= {
                n: PairConcordance(outcome[rows], terms[n][rows], fit[0], fit[1][rows]) for n, fit in fits.items()
            }

        def compute(weights: Floats) -> dict[str, Floats]:
            one, two = (np.array([each[name].harrell(weights) for name in MODELS]) for each in (singly, paired))
            gain = np.maximum(two[-1], least) - np.maximum(two[0], least)
            return {"c_index": one, "c_index_pairs": two, "gain": gain * np.array([[np.nan], [np.nan], [1]])}

        found = estimates(compute, cases.units[rows], settings)
        return pd.DataFrame({"model": MODELS} | {k: v for name in found for k, v in found[name].columns(name).items()})

    results.tables["added_value"] = table = compared(np.ones(len(cases), bool), CHANCE)
    if cases.strata:
        lines = []
        for name, rows in _levels(cases.covariates[cases.strata]):
            own = compared(rows).set_index("model")
            sizes = {"stratum": name, "n": rows.sum(), "events": cases.event[rows].sum()}
            lines.append(sizes | own["c_index_pairs"].to_dict() | own.loc["both"].filter(like="gain").to_dict())
        results.tables["added_value_by_stratum"] = pd.DataFrame(lines)
    gain, *bounds = table.iloc[-1][["gain", "gain_lower", "gain_upper"]]
    results.metrics["added_value"] = dict(zip(MODELS, table["c_index"], strict=True)) | {
        "gain": gain,
        "gain_ci": bounds,
    }
    results.scoring_methods.append(
        "On the test patients, the image score was standardised within strata and entered a stratified Cox regression "
        "beside the clinical columns, in which missing values had a term of their own, or if few took the median "
        "or the commonest level. Whether it adds "
        "to them was decided by its Wald test, and how much by the gain in leave-pair-out concordance."
    )


def _verdict(results: Results, clinical: list[str], incomplete: int) -> str:
    """The gain's interval holds the regressions fixed, so it is no test of a gain of zero. The hazard ratio's is."""
    score, table = results.tables["multivariable"].iloc[0], results.tables["added_value"]
    adds, (before, _, after) = score["hr_lower"] > 1, table["c_index_pairs"].clip(lower=CHANCE)
    filled = f" (incomplete for {counted(incomplete, 'patient')})" if incomplete else ""
    ratio = interval(score["hr"], score["hr_lower"], score["hr_upper"], 2)
    gain = interval(*table.iloc[-1][["gain", "gain_lower", "gain_upper"]])
    link = "but it does not rank the patients better: it" if adds and after <= before else "and it"
    return (
        f"The image {'adds to' if adds else 'does not clearly add to'} {listing(clinical)}{filled}: beside them its "
        f"hazard ratio per sd is {ratio}, {link} takes their concordance from "
        f"{'chance' if before == CHANCE else f'{before:.3f}'} to {after:.3f}, a gain of {gain}."
    )


def _regression(scored: Scored) -> pd.DataFrame:
    covariates = pd.concat([pd.DataFrame({SCORE: scored.risk}), scored.clinical], axis=1)
    encoder = Encoder.fit(covariates, Remarks())
    return coefficient_table(encoder, solve(Sample(encoder.transform(covariates), scored.outcome), Cox(ties="efron")))


def _score_in(scored: Scored) -> dict[str, float]:
    row = {"n": len(scored.risk), "events": scored.cases.event.sum()}
    columns = ["hr", "hr_lower", "hr_upper", "p"]
    if row["events"] < MIN_EVENTS or not np.ptp(scored.risk):
        return row | dict.fromkeys(columns, np.nan)
    return row | _regression(scored).iloc[0][columns].to_dict()


def _subgroups(scored: Scored) -> Iterator[tuple[str, Flags]]:
    """Everyone; each stratum; and each level, or each side of the median, of each clinical column."""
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


def _add_stage_groups(results: Results, scored: Scored, stage: pd.Series) -> None:
    groups, tables, curves = named_groups(scored.risk_group), [], []
    for level, rows in _levels(stage):
        table, curve, _ = survival_by_group(scored.outcome[rows], groups[rows])
        table, curve = without_small_groups(table, curve)
        table.insert(0, "stage", f"{stage.name} = {level}")
        tables.append(table)
        curves.append(
            curve.assign(panel=f"{stage.name} = {level}", place=groups.categories.get_indexer(curve["group"]))
        )
    results.tables["stage_groups"] = pd.concat(tables, ignore_index=True)
    if any(map(len, curves)):
        results.figures["stage_groups"] = pd.concat(curves)
