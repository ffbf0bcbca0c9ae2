"""The predictor of a model that clusters visits."""

import numpy as np
import pandas as pd

from survcli.arrays import Floats, Indices
from survcli.cohort import Cohort, VisitCohort
from survcli.data.encoder import lacking
from survcli.data.visits.labels import EVENT
from survcli.errors import InputError, listing
from survcli.evaluation.predictions.phenotypes import PhenotypePredictions
from survcli.evaluation.predictors.base import Predictor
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
        return rows.join(self.known(cohort)).assign(silhouette=silhouettes)

    def typed(self, rows: pd.DataFrame) -> PhenotypePredictions:
        return PhenotypePredictions(rows, self.model.coding.labels)

    def known(self, visits: Cohort) -> pd.DataFrame:
        """Return what is known of each visit's outcome, with its censoring weight."""
        return observed(visits, self.model.coding.labels)

    def check_external(self, cohort: Cohort) -> None:
        labels, known = self.model.coding.labels, self.known(cohort)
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


def _silhouettes(points: Floats, clusters: Indices) -> Floats:
    """Return the silhouette of each visit in a random sample, and NaN for the other visits."""
    from sklearn.metrics import silhouette_samples

    found = np.full(len(points), np.nan)
    sample = np.random.default_rng(0).permutation(len(points))[:VISITS_FOR_SILHOUETTE]
    if 1 < len(np.unique(clusters[sample])) < len(sample):
        found[sample] = silhouette_samples(points[sample], clusters[sample])
    return found
