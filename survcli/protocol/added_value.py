"""Does a score add to the clinical columns? Wulczyn et al.'s analysis, on the test patients."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Flags, Floats, Indices, Outcome, Remarks, Sample
from survcli.data.encoder import Encoder
from survcli.data.table.sheet import fold
from survcli.data.table.values import as_labels
from survcli.errors import listing
from survcli.losses.cox import Cox
from survcli.models.linear import coefficient_table
from survcli.protocol.groups import named_groups, survival_by_group
from survcli.protocol.results import Results, interval
from survcli.protocol.scoring import estimates
from survcli.protocol.settings import Evaluation
from survcli.stats.concordance import Concordance
from survcli.training.leave_out import left_out_predictor
from survcli.training.newton import solve

SCORE = "image score (per sd)"
MAX_LEVELS = 12  # of a column whose values each make a subgroup
MIN_EVENTS = 5  # for a subgroup's regression
MAX_TERMS = 50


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
        results.tables["stage_groups"], results.figures["stage_groups"] = _by_stage(scored, stage)
    elif settings.stage:
        results.remarks.note(
            f'data.clinical has no "{settings.stage}" (evaluation.stage) with up to {MAX_LEVELS} values.'
        )
    if not score.any():
        results.remarks.note("The model gives every test patient the same risk, so it can add nothing.")
        return

    results.tables["multivariable"] = _regression(scored)
    subgroups = [{"subgroup": name, **_score_in(scored[rows])} for name, rows in _subgroups(scored)]
    if len(subgroups) > 1:
        results.tables["subgroups"] = results.figures["subgroups"] = pd.DataFrame(subgroups)
    if not (scored.clinical.nunique() > 1).any():
        results.remarks.note("List columns such as stage and age in data.clinical, to see what the image adds to them.")
        return
    x = Encoder.fit(scored.clinical, Remarks()).transform(scored.clinical)
    if x.shape[1] > MAX_TERMS:
        results.remarks.note(f"Added value is not computed above {MAX_TERMS} clinical terms.")
        return
    _add_concordances(results, scored, x, settings)


def _add_concordances(results: Results, scored: Scored, x: Floats, settings: Evaluation) -> None:
    outcome, cases = scored.outcome, scored.cases
    x = x - pd.DataFrame(x).groupby(outcome.stratum_codes).transform("mean").to_numpy()
    risks = {
        "clinical": left_out_predictor(Sample(x, outcome)),
        "image": scored.risk,
        "both": left_out_predictor(Sample(np.column_stack([x, scored.risk]), outcome)),
    }

    def compared(rows: Flags) -> pd.DataFrame:
        indices = [Concordance(outcome[rows], risk[rows]) for risk in risks.values()]

        def compute(weights: Floats) -> dict[str, Floats]:
            found = np.array([index.harrell(weights) for index in indices])
            return {"c_index": found, "gain": (found - found[0]) * np.array([[np.nan], [np.nan], [1]])}

        found = estimates(compute, cases.ids[rows], settings)
        return pd.DataFrame(
            {"model": list(risks), **found["c_index"].columns("c_index"), **found["gain"].columns("gain")}
        )

    results.tables["added_value"] = table = compared(np.ones(len(cases), bool))
    if cases.strata:
        lines = []
        for name, rows in _levels(cases.covariates[cases.strata]):
            own = compared(rows).set_index("model")
            sizes = {"stratum": name, "n": rows.sum(), "events": cases.event[rows].sum()}
            lines.append(sizes | own["c_index"].to_dict() | own.loc["both"].filter(like="gain").to_dict())
        results.tables["added_value_by_stratum"] = pd.DataFrame(lines)

    gain, lower, upper = table.iloc[-1][["gain", "gain_lower", "gain_upper"]]
    results.metrics["added_value"] = dict(zip(risks, table["c_index"], strict=True)) | {
        "gain": gain,
        "gain_ci": [lower, upper],
    }
    verb = "adds to" if lower > 0 else "does not clearly add to"
    results.caveats.append(
        f"The image {verb} {listing(scored.clinical)}: with it, their leave-one-out concordance goes from "
        f"{table['c_index'].iloc[0]:.3f} to {table['c_index'].iloc[-1]:.3f}, a gain of {interval(gain, lower, upper)}."
    )
    results.scoring_methods.append(
        "On the test patients, the image score was standardised within strata and entered a stratified Cox regression "
        "beside the clinical columns. Its added value is the gain in the concordance of that regression's "
        "leave-one-out predictions, with a paired bootstrap interval."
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
        if name == strata or column.nunique() <= MAX_LEVELS:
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


def _by_stage(scored: Scored, stage: pd.Series) -> tuple[pd.DataFrame, pd.DataFrame]:
    groups, tables, curves = named_groups(scored.risk_group), [], []
    for level, rows in _levels(stage):
        table, curve, _ = survival_by_group(scored.outcome[rows], groups[rows])
        table.insert(0, "stage", f"{stage.name} = {level}")
        tables.append(table)
        curves.append(
            curve.assign(panel=f"{stage.name} = {level}", place=groups.categories.get_indexer(curve["group"]))
        )
    return pd.concat(tables, ignore_index=True), pd.concat(curves)
