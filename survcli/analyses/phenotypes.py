"""The scores of clusters of visits, each cluster's risk and survival, and the moves between clusters."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from survcli.analyses.base import SCORED, Analysis, Exhibit, Heading, Scored
from survcli.analyses.drawing import draw_curves
from survcli.arrays import Floats
from survcli.data.encoder import lacking
from survcli.data.roles import ROLES
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import counted
from survcli.evaluation.compare import (
    about_intervals,
    against_chance,
    estimate_in,
    estimates,
    performance_table,
    score,
    with_intervals,
)
from survcli.evaluation.groups import survival_by_group, without_small_groups
from survcli.evaluation.predictions.phenotypes import PhenotypePredictions
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing, against_a_half
from survcli.evaluation.wording import OPTIMISTIC, interval
from survcli.findings import Claim, Finding, caveat, headline, note
from survcli.outcomes import Outcome
from survcli.stats.bootstrap import Estimate, Statistics
from survcli.stats.sums import ratio

RARE = 0.01  # of the visits
SMALLEST_IN_RISK = 0.01
POOLED_FOLDS = "Each fold has phenotypes of its own; the tables pool those with the same number."


def phenotypes(given: Scored[PhenotypePredictions]) -> Section:
    assert given.predictor is not None
    model, predictions, settings = given.predictor.model, given.scored, given.settings
    metrics, used = {role: _metrics(own, settings) for role, own in given.splits.items()}, len(model.order)
    ranking = predictions.statistics(["auroc"])
    standing = against_chance("auroc", estimate_in(metrics[given.role], "auroc"), ranking, predictions.folds)
    unseen = predictions.coding.unseen(predictions.rows)
    section = Section(
        findings=[
            _performance(given.label, given.role, predictions, metrics[given.role], used, standing),
            caveat(_collapsed_clusters(model.estimator.clusters, used)),
            *(note(f"{lacking(each)}; they are not scored.") for each in unseen),
        ],
        scoring_methods=[_scoring_methods(len(predictions), settings)],
        metrics=dict.fromkeys(ROLES) | metrics,
        tables={"visit_performance": performance_table(metrics, list(given.splits), predictions.labels)},
    )
    if (folds := predictions.folds) is not None:
        metrics[given.role]["clusters"] = used
        is_single = predictions.rows["cluster"].groupby(folds, observed=True).nunique() == 1
        section += Section([caveat(_folds_in_one_group(is_single.sum(), len(is_single), used))])
        if used > 1 and not is_single.all():
            predictions = predictions[~folds.isin(is_single.index[is_single]).to_numpy()]
            section += Section([note(POOLED_FOLDS)])
    if used == 1:
        return section + Section(tables={"phenotypes": phenotype_table(predictions.assign(cluster=1), settings)})
    return section + _described(predictions, used, given.is_test and standing is Standing.BETTER, settings)


def _metrics(predictions: PhenotypePredictions, settings: Evaluation) -> dict[str, Any]:
    sizes = {"n": len(predictions), "patients": predictions.patient_count, "clusters": len(set(predictions.clusters))}
    events = {} if predictions.event_count is None else {"events": predictions.event_count}
    return sizes | events | with_intervals(score(predictions, settings))


def _described(predictions: PhenotypePredictions, used: int, predicts: bool, settings: Evaluation) -> Section:
    """Return the risks of the phenotypes, their survival, and the moves between them."""
    table, rows = phenotype_table(predictions, settings), predictions.rows
    findings, tables, figures = [], {"phenotypes": table}, {}
    if len(shown := table.dropna(subset="observed_risk")) > 1:
        rises = _risk_differences(predictions[np.isin(predictions.clusters, shown["phenotype"])], settings)
        findings = _differences(shown, rises, predicts)
    if predictions.has_follow_up and (rows["visit"] < rows["time"]).any():
        medians, curves = _survival_from_entry(rows)
        table["median_survival"] = table["phenotype"].map(medians)
        if len(curves):
            figures["phenotypes"] = curves
    if predictions.ids.duplicated().any():
        figures["transitions"] = moves = _transitions(rows)
        counts = moves.pivot(index="from", columns="to", values="visits")
        tables["transitions"] = counts.add_prefix("to ").rename_axis(columns=None).reset_index()
    return Section([*findings, caveat(_rare_clusters(table["visits"], used))], tables=tables, figures=figures)


def phenotype_table(predictions: PhenotypePredictions, settings: Evaluation) -> pd.DataFrame:
    """Tabulate each phenotype's size, and its predicted and observed risk."""
    groups = predictions.rows.groupby("cluster")
    found = estimates(_observed_risks(predictions), predictions.units, settings)
    shown = groups["id"].nunique() >= FEWEST_SHOWN
    return pd.DataFrame(
        {
            "visits": groups.size(),
            "patients": groups["id"].nunique(),
            "predicted_risk": groups["risk"].mean(),
            **{
                name: np.where(shown, values.clip(0, 1), np.nan)
                for name, values in found["risk"].columns("observed_risk").items()
            },
        }
    ).reset_index(names="phenotype")


def _risk_differences(predictions: PhenotypePredictions, settings: Evaluation) -> Estimate:
    """Return the rise in observed risk from each phenotype to the next, and then from the first to the last."""
    observed = _observed_risks(predictions)

    def compute(weights: Floats) -> dict[str, Floats]:
        risks = observed(weights)["risk"]
        return {"rise": np.vstack([np.diff(risks, axis=0), risks[-1] - risks[0]])}

    return estimates(compute, predictions.units, settings)["rise"]


def _observed_risks(predictions: PhenotypePredictions) -> Statistics:
    y, labels = predictions.weighted_labels, predictions.coding
    members = predictions.clusters == np.unique(predictions.clusters)[:, None]
    known = y.sum(1)
    at_risk = known - y[:, np.cumsum(labels.sizes) - labels.sizes].sum(1)
    return lambda weights: {"risk": ratio(members * at_risk @ weights, members * known @ weights)}


def _survival_from_entry(rows: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Return each phenotype's median survival and curve, from each patient's first visit in it.

    A patient can enter several phenotypes, so there is no log-rank test.
    """
    entries = rows[rows["visit"] < rows["time"]].drop_duplicates(["id", "cluster"])
    outcome = Outcome((entries["time"] - entries["visit"]).to_numpy(), entries["event"].to_numpy(bool))
    groups = pd.Categorical(entries["cluster"]).rename_categories(lambda number: f"phenotype {number}")
    table, curves = without_small_groups(*survival_by_group(outcome, groups)[:2])
    return table["median_survival"].set_axis(np.unique(entries["cluster"])), curves.assign(log_rank_p=np.nan)


def _transitions(rows: pd.DataFrame) -> pd.DataFrame:
    """Count the moves from one visit's phenotype to the next visit's, with their shares of each starting one."""
    numbers = np.unique(rows["cluster"])
    pairs = pd.DataFrame({"from": rows["cluster"], "to": rows.groupby("id")["cluster"].shift(-1)}).dropna().astype(int)
    counts = pairs.value_counts().reindex(
        pd.MultiIndex.from_product([numbers, numbers], names=list(pairs)), fill_value=0
    )
    return pd.DataFrame({"visits": counts, "share": counts / counts.groupby("from").transform("sum")}).reset_index()


def _performance(
    subject: str, role: str, rows: PhenotypePredictions, metrics: dict, used: int, standing: Standing
) -> Finding:
    """Say whether the model predicts, and how many phenotypes it has. Only test patients can show the first."""
    start = f"On {counted(len(rows), 'visit')} of {rows.described(role)}, {subject}"
    if used == 1:
        return headline(f"{start} does not predict: it finds no phenotypes, and puts every visit in one cluster.")
    found = f"finds {counted(used, 'phenotype')}"
    if not np.isfinite(metrics["auroc"]):
        return headline(f"{start} cannot be scored, because their outcomes do not differ. In training it {found}.")
    found += f", whose risks have an AUROC of {interval(*estimate_in(metrics, 'auroc').numbers(), against=0.5)}"
    if role != "test":
        return headline(f"{start} {found}{OPTIMISTIC}")
    verdict, claim = against_a_half(standing, metrics["auroc_ci"][0])
    return headline(f"{start} {verdict}: it {found}.", claim)


def _collapsed_clusters(asked: int, used: int) -> str:
    if used == asked:
        return ""
    if used > 1:
        return f"The {asked} clusters that were asked for collapsed to {used} in training."
    return (
        f"The {asked} clusters that were asked for collapsed to 1, because chance and the stage of follow-up could "
        "explain the differences between their outcomes in a cohort of this size."
    )


def _folds_in_one_group(single: int, folds: int, used: int) -> str:
    """Say how many folds' models disagree with the saved one, which has `used` clusters, on there being phenotypes."""
    if used > 1 and single:
        return f"The models of {single} of the {folds} folds found no phenotypes."
    if used == 1 and single < folds:
        return f"The models of {folds - single} of the {folds} folds did find some, and the scores include theirs."
    return ""


def _differences(table: pd.DataFrame, found: Estimate, predicts: bool) -> list[Finding]:
    """Compare the observed risks of the `table`'s phenotypes: each with the next, and then the last with the first."""
    numbers, (*steps, span) = table["phenotype"].tolist(), zip(found.value, found.lower, found.upper, strict=True)
    findings = []
    if predicts and Standing.of(*span, SMALLEST_IN_RISK) is Standing.BETTER:
        rise = interval(*span, against=0)
        text = f"The observed risk is higher in phenotype {numbers[-1]} than in {numbers[0]}, by {rise}."
        findings.append(caveat(text, Claim.PHENOTYPES_DIFFER))
    alike = [
        f"{higher} than in {lower}"
        for (lower, higher), step in zip(pairwise(numbers), steps, strict=True)
        if Standing.of(*step, SMALLEST_IN_RISK) is not Standing.BETTER
    ]
    if predicts and alike:
        findings.append(caveat(f"The risk is not clearly higher in phenotype {', or in '.join(alike)}."))
    return findings


def _rare_clusters(visits: pd.Series, used: int) -> str:
    """Say how many of the clusters `used` in training are rare, given the number of scored visits in each."""
    rare = used - (visits >= RARE * visits.sum()).sum()
    if rare <= 0:
        return ""
    return f"{rare} of the {used} found in training {'holds' if rare == 1 else 'hold'} under 1% of these visits."


def _scoring_methods(rows: int, settings: Evaluation) -> str:
    return (
        "Each visit was scored by its phenotype's probabilities; purity, NMI and ARI compare phenotypes with "
        f"outcomes, and the silhouette is in the space that was clustered. {about_intervals(rows, settings)}"
    )


def draw_transitions(points: pd.DataFrame, time_unit: str | None) -> Figure:
    shares = points.pivot(index="from", columns="to", values="share")
    figure = Figure((1.6 + 0.55 * max(4, len(shares)), 1.2 + 0.55 * max(4, len(shares))))
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, line in enumerate(shares.to_numpy()):
        for column, share in enumerate(line):
            text = f"{share:.0%}" if share > 0 else ""
            axes.text(column, row, text, ha="center", va="center", color="white" if share > 0.6 else "black")
    axes.set_xticks(range(len(shares)), shares.columns)
    axes.set_yticks(range(len(shares)), shares.index)
    axes.set(xlabel="Phenotype at the next visit", ylabel="Phenotype at a visit")
    return figure


ANALYSIS = Analysis(
    label="the phenotypes",
    run=phenotypes,
    needs=Scored,
    supports=frozenset(),
    kinds=("phenotypes",),
    tables={
        "visit_performance": Exhibit(
            "Performance",
            "Over visits, with 95% intervals over patients. Lower is better for cost, the summed cross-entropy, and "
            "higher for the rest. Purity, NMI and ARI compare phenotypes with outcomes.",
            Heading.PERFORMANCE,
            additions={
                "val": "The validation scores are optimistic, since those patients stopped and chose the model."
            },
        ),
        "transitions": Exhibit(
            "Transitions", "Counts of moves from one visit to the patient's next. " + SCORED, Heading.PHENOTYPES
        ),
        "phenotypes": Exhibit(
            "Phenotypes",
            "Numbered by predicted risk. Observed risk allows for censoring, and has its 95% interval; survival is "
            "from a patient's first visit in the phenotype. " + SCORED,
            Heading.PHENOTYPES,
            leads=True,
        ),
    },
    figures={
        "phenotypes": Exhibit(
            "Survival by phenotype",
            "Kaplan-Meier curves from each patient's first visit in the phenotype. " + SCORED,
            Heading.PHENOTYPES,
            draw=draw_curves,
        ),
        "transitions": Exhibit(
            "Transitions between phenotypes",
            "The share of each phenotype's visits. " + SCORED,
            Heading.PHENOTYPES,
            draw=draw_transitions,
        ),
    },
)
