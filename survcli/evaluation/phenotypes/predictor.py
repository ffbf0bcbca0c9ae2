"""This is the analysis of a model that clusters visits."""

from functools import reduce
from typing import Self

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.encoder import lacking
from survcli.data.roles import ROLES
from survcli.data.visits.history import carried_forward
from survcli.data.visits.labels import EVENT
from survcli.disclosure import FEWEST_SHOWN
from survcli.errors import InputError, listing
from survcli.evaluation.baselines import baseline_table
from survcli.evaluation.cohort_table import profile
from survcli.evaluation.narrative import phenotypes as narrative
from survcli.evaluation.narrative.common import against_baselines
from survcli.evaluation.narrative.folds import widened
from survcli.evaluation.phenotypes import scores
from survcli.evaluation.predictor import ComparisonMetrics, Predictor
from survcli.evaluation.scoring import performance_table
from survcli.evaluation.section import Section
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.standing import Standing
from survcli.evaluation.survival import chance
from survcli.findings import caveat, note
from survcli.models.phenotypes.model import PhenotypeModel, observed
from survcli.training.sequences import by_visit

VISITS_FOR_SILHOUETTE = 3000  # the silhouette's time is quadratic in the number of visits
MOST_UNSEEN = 0.05  # of a label's values in another cohort; more are taken for another coding


class PhenotypePredictor(Predictor[PhenotypeModel]):
    def predict(self, patients: Cohort) -> pd.DataFrame:
        return self._assigned(patients, self.model.assign(self.model.coding.sequences(patients)))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        sequences = self.model.coding.sequences(cohort)
        clusters = self.model.assign(sequences)
        rows = self._assigned(cohort, clusters)
        rows.insert(1, "split", role)
        if cohort.follow_up is not None:
            rows.insert(3, "time", cohort.time)
            rows.insert(4, "event", cohort.event.astype(int))
        silhouettes = _silhouettes(by_visit(self.model.clusterer.latent, sequences).numpy(), clusters)
        return rows.join(observed(cohort, self.model.coding.labels)).assign(silhouette=silhouettes)

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Section:
        labels, estimator, used = self.model.coding.labels, self.model.estimator, len(self.model.order)
        metrics = {role: scores.score(rows, labels, settings) for role, rows in by_split.items()}
        role, rows = list(by_split.items())[-1]
        standing = chance.standing("auroc", metrics[role], scores.cluster_predictions(rows, labels), rows.get("fold"))
        section = Section(
            findings=[
                narrative.performance(estimator.label, role, rows, metrics[role], used, standing),
                caveat(narrative.collapsed_clusters(estimator.clusters, used)),
                *(note(narrative.unscored_labels(unseen)) for unseen in labels.unseen(rows)),
            ],
            scoring_methods=[narrative.scoring_methods(len(rows), settings)],
            metrics=dict.fromkeys(ROLES) | metrics,
            tables={"visit_performance": performance_table(metrics, list(by_split), scores.NAMES)},
        )
        if "fold" in rows:
            metrics[role]["clusters"] = used
            is_single = rows.groupby("fold", observed=True)["cluster"].nunique() == 1
            section += Section([caveat(narrative.folds_in_one_group(is_single.sum(), len(is_single), used))])
            if used > 1 and not is_single.all():
                rows = rows[~rows["fold"].isin(is_single.index[is_single])]
                section += Section([note(narrative.POOLED_FOLDS)])
        if used == 1:
            return section + Section(
                tables={"phenotypes": scores.phenotype_table(rows.assign(cluster=1), labels, settings)}
            )
        return section + self._described(rows, role == "test" and standing is Standing.BETTER, settings)

    def _described(self, rows: pd.DataFrame, predicts: bool, settings: Evaluation) -> Section:
        """Return the risks of the phenotypes, their survival, and the moves between them."""
        labels = self.model.coding.labels
        table = scores.phenotype_table(rows, labels, settings)
        findings, tables, figures = [], {"phenotypes": table}, {}
        if len(shown := table.dropna(subset="observed_risk")) > 1:
            rises = scores.risk_differences(rows[rows["cluster"].isin(shown["phenotype"])], labels, settings)
            findings = narrative.differences(shown, rises, predicts)
        if "time" in rows and (rows["visit"] < rows["time"]).any():
            medians, curves = scores.survival_from_entry(rows)
            table["median_survival"] = table["phenotype"].map(medians)
            if len(curves):
                figures["phenotypes"] = curves
        if rows["id"].duplicated().any():
            figures["transitions"] = moves = scores.transitions(rows)
            counts = moves.pivot(index="from", columns="to", values="visits")
            tables["transitions"] = counts.add_prefix("to ").rename_axis(columns=None).reset_index()
        findings.append(caveat(narrative.rare_clusters(table["visits"], len(self.model.order))))
        return Section(findings, tables=tables, figures=figures)

    def check_external(self, cohort: Cohort) -> None:
        labels = self.model.coding.labels
        known = observed(cohort, labels)
        for unseen in labels.unseen(known):
            if len(unseen) > MOST_UNSEEN * known[f"y_{unseen.name}"].count():
                classes = listing(labels.classes[str(unseen.name)])
                raise InputError(f"{lacking(unseen)}; they have {classes}.\nCode it as the training table does.")
        horizon = cohort.of_kind(VisitCohort).horizon
        if horizon and not (known[f"y_{EVENT}"] == 0).any():
            raise InputError(
                f"too few of these visits are followed for the model's horizon of {horizon:g}.\n"
                "Check the unit of data.time, or train a model with a shorter data.horizon."
            )

    def comparison_metrics(self) -> ComparisonMetrics:
        labels = self.model.coding.labels
        return ComparisonMetrics(
            {name: scores.NAMES[name] for name in ("auroc", "auprc", "cost")},
            ["visit", "weight", *(f"y_{name}" for name in labels.classes)],
            lambda rows: scores.cluster_predictions(rows, labels),
        )

    @classmethod
    def analyse(cls, tested: list[tuple[Self, Cohort]], is_test: bool, settings: Evaluation) -> Section:
        """Describe each phenotype's visits, and compare the model with baselines that do not cluster."""
        visits = reduce(Cohort.joined, (cohort for _, cohort in tested))
        fits = [(each.model, each.model.coding.sequences(cohort)) for each, cohort in tested]
        assigned = [model.assign(sequences) for model, sequences in fits]
        section = Section()
        has_phenotypes = [not model.is_one_group for model, _ in fits]
        if np.mean(has_phenotypes) > 0.5:
            numbers = [(own + 1) * counts for own, counts in zip(assigned, has_phenotypes, strict=True)]
            section = _profiles(visits, np.concatenate(numbers))

        first = fits[0][0]
        labels = first.coding.labels
        if not first.baselines:
            return section
        if any(model.coding.labels != labels for model, _ in fits):
            return section + Section([note(narrative.FOLDS_LACK_A_CLASS)])
        rows = pd.concat([observed(cohort, labels).assign(fold=fold) for fold, (_, cohort) in enumerate(tested)])
        predicted = {
            first.estimator.label: [model.probabilities[own] for (model, _), own in zip(fits, assigned, strict=True)],
            **{name: [model.baselines[name](sequences) for model, sequences in fits] for name in first.baselines},
        }
        statistics = {
            name: scores.prediction_statistics(np.vstack(each), rows, labels) for name, each in predicted.items()
        }
        table = baseline_table(statistics, "auroc", visits.ids, rows["fold"], settings)
        own = {"auroc": table.at[0, "auroc"], "auroc_ci": table.loc[0, ["auroc_lower", "auroc_upper"]].tolist()}
        predicts = chance.standing("auroc", own, statistics[first.estimator.label], rows["fold"]) is Standing.BETTER
        return section + Section(
            findings=against_baselines(table, "AUROC", predicts) if is_test else [],
            scoring_methods=[widened(rows)],
            metrics={"rivals": table[1:].set_index("model")[["auroc", "auprc", "cost"]].to_dict("index")},
            tables={"clustering_cost": table},
        )

    def _assigned(self, visits: Cohort, clusters: Indices) -> pd.DataFrame:
        labels, probabilities = self.model.coding.labels, self.model.probabilities[clusters]
        rows = pd.DataFrame(
            {
                "id": visits.ids,
                "visit": visits.of_kind(VisitCohort).visit,
                "cluster": clusters + 1,
                "risk": labels.risk(probabilities),
            }
        )
        return rows.join(pd.DataFrame(probabilities, columns=labels.columns))


def _profiles(visits: Cohort, numbers: Indices) -> Section:
    """Describe the visits of each phenotype. The visits that have the number 0 are in none."""
    groups = {f"phenotype {each}": np.flatnonzero(numbers == each) for each in np.unique(numbers[numbers > 0])}
    groups = {name: rows for name, rows in groups.items() if visits.ids[rows].nunique() >= FEWEST_SHOWN}
    if not groups:
        return Section()
    sizes = {name: {"visits": f"{len(rows):,}"} for name, rows in groups.items()}
    values = pd.concat([visits.targets if visits.has_targets else None, carried_forward(visits)], axis=1)
    return Section(tables={"profiles": profile(values, groups, sizes)})


def _silhouettes(points: Floats, clusters: Indices) -> Floats:
    """Return the silhouette of each visit in a random sample, and NaN for the other visits."""
    from sklearn.metrics import silhouette_samples

    found, sample = (
        np.full(len(points), np.nan),
        np.random.default_rng(0).permutation(len(points))[:VISITS_FOR_SILHOUETTE],
    )
    if 1 < len(np.unique(clusters[sample])) < len(sample):
        found[sample] = silhouette_samples(points[sample], clusters[sample])
    return found
