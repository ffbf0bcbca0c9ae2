"""Choosing K, the number of phenotypes, on Vl."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from survcli.cohort import Cohort
from survcli.data.sampling import set_aside
from survcli.errors import InputError, listing
from survcli.evaluation.predictors.phenotypes import PhenotypePredictor
from survcli.evaluation.section import Results, Section
from survcli.findings import headline
from survcli.models.base import Estimator, Recipe
from survcli.models.phenotypes.base import PhenotypeEstimator, fit_together, supported
from survcli.models.phenotypes.model import Clusters, PhenotypeModel
from survcli.selection.study import Selection, Study, with_choice
from survcli.stats.bootstrap import sum_and_error


class ClusterCount(Selection):
    """Choose the smallest K whose cost on Vl is within one standard error of the lowest, paired by patient.

    K is 1 if those clusters' outcomes differ by no more than chance explains.
    """

    clusters: Annotated[tuple[Clusters, ...], Field(min_length=1)]

    @property
    def chooses(self) -> list[str]:
        return ["model.clusters"]

    def check(self, study: Study) -> None:
        if study.estimator.analysis != "phenotypes":
            raise InputError(f"{study.estimator.label} has no clusters to count.\nUse model=actpc.")
        super().check(study)

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> PhenotypeModel:
        assert isinstance(estimator, PhenotypeEstimator)
        if val is None:
            train, val = set_aside(train, recipe.seed)
        counts = sorted({1, *self.clusters})
        models = fit_together([estimator.replace(clusters=k) for k in counts], train, val, recipe)
        sequences = models[0].coding.sequences(val, labelled=True)
        costs = np.array([model.costs(sequences) for model in models])
        first = min(1, len(counts) - 1)  # one cluster is not judged by this rule, but by the test of the best other
        lowest = costs[first + costs[first:].sum(1).argmin()]
        excess, error = np.transpose([sum_and_error(each, val.patient_codes) for each in costs - lowest])
        tried = first + int(np.argmax(~(excess > error)[first:]))
        best = supported(models[tried], train, val)
        chosen = 0 if best.is_one_group else tried

        rows = []
        for k, model in zip(counts, models, strict=True):
            predictor = PhenotypePredictor(model)
            found = predictor.typed(predictor.rows(val, "val")).statistics()(np.ones((len(val), 1)))
            rows.append(
                {"clusters": k, "clusters_in_use": len(model.order)} | {name: x[0] for name, x in found.items()}
            )
        table = pd.DataFrame(rows).rename(columns={"cost": "cost_val"})
        table.insert(table.columns.get_loc("cost_val") + 1, "se", error)
        table["selected"] = table.index == chosen
        return replace(
            best,
            description=f"{_methods(counts[first:])} {best.description}",
            tables=best.tables | {"clusters": table},
            metrics=best.metrics | {"selection": {"clusters": counts[chosen]}},
        )

    def conclude(self, fits: list[PhenotypeModel], study: Study) -> Results:
        choice = f"The validation set chose K = {fits[0].metrics['selection']['clusters']}."
        results = study.evaluate(fits) + Section(figures={"clusters": fits[0].tables["clusters"]})
        return with_choice(results, headline(choice))


def _methods(counts: list[int]) -> str:
    return (
        f"Of K = {listing(counts, 30)}, the smallest within one standard error of the lowest validation cost was kept."
    )
