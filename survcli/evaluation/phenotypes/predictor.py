"""The analysis of a model that clusters visits."""

from functools import reduce
from typing import Self

import numpy as np
import pandas as pd

from survcli.cohort import Cohort, Floats, Indices, Remarks
from survcli.data.encoder import lacking
from survcli.data.splits import ROLES
from survcli.data.visits.history import carried_forward
from survcli.data.visits.labels import EVENT
from survcli.errors import InputError, counted, listing
from survcli.evaluation.cohort_table import profile
from survcli.evaluation.phenotypes import scores
from survcli.evaluation.predictor import Measure, Predictor
from survcli.evaluation.results import Results, interval
from survcli.evaluation.scoring import against_rivals, performance_table, rivals_table
from survcli.evaluation.settings import Evaluation
from survcli.evaluation.survival.risk_groups import FEWEST_SHOWN
from survcli.evaluation.wording import OPTIMISTIC, about_intervals, scored_patients
from survcli.models.phenotypes.clusterer import by_visit
from survcli.models.phenotypes.model import PhenotypeModel, observed

VISITS_FOR_SILHOUETTE = 3000  # its time is quadratic in them
RARE = 0.01  # of the visits
MOST_UNSEEN = 0.05  # of a label's values in another cohort; more are taken for another coding


class PhenotypePredictor(Predictor[PhenotypeModel]):
    def predict(self, patients: Cohort, remarks: Remarks) -> pd.DataFrame:
        return self._assigned(patients, self.model.assign(self.model.coding.sequences(patients)))

    def rows(self, cohort: Cohort, role: str) -> pd.DataFrame:
        sequences = self.model.coding.sequences(cohort)
        clusters = self.model.assign(sequences)
        rows = self._assigned(cohort, clusters)
        rows.insert(1, "split", role)
        if cohort.is_followed:
            rows.insert(3, "time", cohort.time)
            rows.insert(4, "event", cohort.event.astype(int))
        silhouettes = _silhouettes(by_visit(self.model.clusterer.latent, sequences).numpy(), clusters)
        return rows.join(observed(cohort, self.model.coding.labels)).assign(silhouette=silhouettes)

    def score(self, by_split: dict[str, pd.DataFrame], settings: Evaluation) -> Results:
        labels, results = self.model.coding.labels, Results()
        results.metrics = {r: scores.score(by_split[r], labels, settings) if r in by_split else None for r in ROLES}
        results.tables["visit_performance"] = performance_table(results.metrics, list(by_split), scores.NAMES)
        role, rows = list(by_split.items())[-1]
        results.tables["phenotypes"] = table = scores.phenotype_table(rows, labels, settings)
        if "time" in rows and (rows["visit"] < rows["time"]).any():
            medians, curves = scores.survival_from_entry(rows)
            table["median_survival"] = table["phenotype"].map(medians)
            results.figures |= {"phenotypes": curves} if len(curves) else {}
        if rows["id"].duplicated().any():
            results.figures["transitions"] = moves = scores.transitions(rows)
            counts = moves.pivot(index="from", columns="to", values="visits")
            results.tables["transitions"] = counts.add_prefix("to ").rename_axis(columns=None).reset_index()
        results.finding, results.caveats = self._finding(role, rows, results.metrics[role]), self._collapse(table)
        for unseen in labels.unseen(rows):
            results.remarks.note(f"{lacking(unseen)}; they are not scored.")
        if "fold" in rows:
            results.remarks.note("Each fold has phenotypes of its own; the tables pool those with the same number.")
        results.scoring_methods.append(
            "Each visit was scored by its phenotype's probabilities; purity, NMI and ARI compare phenotypes with "
            f"outcomes, and the silhouette is in the space that was clustered. {about_intervals(len(rows), settings)}"
        )
        return results

    def check_external(self, cohort: Cohort) -> None:
        labels = self.model.coding.labels
        known = observed(cohort, labels)
        for unseen in labels.unseen(known):
            if len(unseen) > MOST_UNSEEN * known[f"y_{unseen.name}"].count():
                classes = listing(labels.classes[str(unseen.name)])
                raise InputError(f"{lacking(unseen)}; they have {classes}.\nCode it as the training table does.")
        if cohort.horizon and not (known[f"y_{EVENT}"] == 0).any():
            raise InputError(
                f"too few of these visits are followed for the model's horizon of {cohort.horizon:g}.\n"
                "Check the unit of data.time, or train a model with a shorter data.horizon."
            )

    def measure(self) -> Measure:
        labels = self.model.coding.labels
        return Measure(
            {name: scores.NAMES[name] for name in ("auroc", "auprc", "cost")},
            ["visit", "weight", *(f"y_{name}" for name in labels.classes)],
            lambda rows: scores.cluster_predictions(rows, labels),
        )

    @classmethod
    def explain(cls, results: Results, tested: list[tuple[Self, Cohort]], settings: Evaluation) -> None:
        visits = reduce(Cohort.joined, (cohort for _, cohort in tested))
        fits = [(each.model, each.model.coding.sequences(cohort)) for each, cohort in tested]
        assigned = [model.assign(sequences) for model, sequences in fits]
        clusters = np.concatenate(assigned)
        groups = {f"phenotype {each + 1}": np.flatnonzero(clusters == each) for each in np.unique(clusters)}
        groups = {name: rows for name, rows in groups.items() if visits.ids[rows].nunique() >= FEWEST_SHOWN}
        sizes = {name: {"visits": f"{len(rows):,}"} for name, rows in groups.items()}
        if groups:
            results.tables["profiles"] = profile(
                pd.concat([visits.targets, carried_forward(visits)], axis=1), groups, sizes
            )

        first = fits[0][0]
        labels = first.coding.labels
        if not first.rivals:
            return
        if any(model.coding.labels != labels for model, _ in fits):
            results.remarks.note("Some folds' training rows lack a class, so the cost of clustering is not computed.")
            return
        rows = pd.concat([observed(cohort, labels).assign(fold=fold) for fold, (_, cohort) in enumerate(tested)])
        predicted = {
            first.estimator.label: [model.probabilities[own] for (model, _), own in zip(fits, assigned, strict=True)],
            **{name: [model.rivals[name](sequences) for model, sequences in fits] for name in first.rivals},
        }
        contenders = {
            name: scores.prediction_statistics(np.vstack(each), rows, labels) for name, each in predicted.items()
        }
        results.tables["clustering_cost"] = table = rivals_table(contenders, "auroc", visits.ids, settings)
        results.metrics["rivals"] = table[1:].set_index("model")[["auroc", "auprc", "cost"]].to_dict("index")
        results.caveats += against_rivals(table, "AUROC")

    def _assigned(self, visits: Cohort, clusters: Indices) -> pd.DataFrame:
        labels, probabilities = self.model.coding.labels, self.model.probabilities[clusters]
        rows = pd.DataFrame(
            {"id": visits.ids, "visit": visits.visit, "cluster": clusters + 1, "risk": labels.risk(probabilities)}
        )
        return rows.join(pd.DataFrame(probabilities, columns=labels.columns))

    def _finding(self, role: str, rows: pd.DataFrame, metrics: dict) -> str:
        text = (
            f"On {counted(len(rows), 'visit')} of {scored_patients(role, rows)}, {self.model.estimator.label} finds "
            f"{counted(metrics['clusters'], 'phenotype')}"
        )
        if np.isfinite(metrics["auroc"]):
            text += f", whose risks have an AUROC of {interval(metrics['auroc'], *metrics['auroc_ci'])}"
        return text + ("." if role == "test" else OPTIMISTIC)

    def _collapse(self, table: pd.DataFrame) -> list[str]:
        asked, used = self.model.estimator.clusters, len(self.model.order)
        sentences = [f"The {asked} clusters that were asked for collapsed to {used} in training."] * (used < asked)
        if rare := used - (table["visits"] >= RARE * table["visits"].sum()).sum().clip(max=used):
            sentences.append(
                f"{rare} of the {used} found in training {'holds' if rare == 1 else 'hold'} under 1% of these visits."
            )
        return sentences


def _silhouettes(points: Floats, clusters: Indices) -> Floats:
    """Among a sample of the visits; NaN for the others."""
    from sklearn.metrics import silhouette_samples

    found, sample = (
        np.full(len(points), np.nan),
        np.random.default_rng(0).permutation(len(points))[:VISITS_FOR_SILHOUETTE],
    )
    if 1 < len(np.unique(clusters[sample])) < len(sample):
        found[sample] = silhouette_samples(points[sample], clusters[sample])
    return found
