"""The covariates of the visits in each phenotype, and what clustering costs beside models that do not cluster."""

from functools import reduce

import numpy as np
import pandas as pd

from survcli.analyses.base import SCORED, SMALL, Analysis, Exhibit, Heading, Tested
from survcli.analyses.rivals import against_baselines, baseline_table
from survcli.arrays import Indices
from survcli.cohort import Cohort
from survcli.data.visits.history import carried_forward
from survcli.disclosure import FEWEST_SHOWN
from survcli.evaluation.cohort_table import profile
from survcli.evaluation.compare import about_widening, against_chance
from survcli.evaluation.predictions.phenotypes import PhenotypePredictions
from survcli.evaluation.section import Section
from survcli.evaluation.standing import Standing
from survcli.findings import note

FOLDS_LACK_A_CLASS = "Some folds' training rows lack a class, so the cost of clustering is not computed."


def profiles(given: Tested) -> Section:
    visits = reduce(Cohort.joined, (cohort for _, cohort in given.fits))
    fits = [(each.model, each.model.coding.sequences(cohort)) for each, cohort in given.fits]
    assigned = [model.assign(sequences) for model, sequences in fits]
    section, has_phenotypes = Section(), [not model.is_one_group for model, _ in fits]
    if np.mean(has_phenotypes) > 0.5:
        numbers = [(own + 1) * counts for own, counts in zip(assigned, has_phenotypes, strict=True)]
        section = _profiles(visits, np.concatenate(numbers))

    first = fits[0][0]
    if not first.baselines:
        return section
    if any(model.coding.labels != first.coding.labels for model, _ in fits):
        return section + Section([note(FOLDS_LACK_A_CLASS)])
    rows = [each.known(cohort).assign(fold=fold) for fold, (each, cohort) in enumerate(given.fits)]
    known = PhenotypePredictions(pd.concat(rows).assign(id=visits.ids), first.coding.labels)
    predicted = {
        first.estimator.label: [model.probabilities[own] for (model, _), own in zip(fits, assigned, strict=True)],
        **{name: [model.baselines[name](sequences) for model, sequences in fits] for name in first.baselines},
    }
    models = {name: known.statistics_of(np.vstack(each)) for name, each in predicted.items()}
    table, own = baseline_table(models, "auroc", known, given.settings)
    predicts = against_chance("auroc", own["auroc"], models[first.estimator.label], known.folds) is Standing.BETTER
    return section + Section(
        findings=against_baselines(table, "auroc", "AUROC", predicts) if given.is_test else [],
        scoring_methods=[about_widening(known.folds)],
        metrics={"rivals": table[1:].set_index("model")[list(known.compared)].to_dict("index")},
        tables={"clustering_cost": table},
    )


def _profiles(visits: Cohort, numbers: Indices) -> Section:
    """Describe the visits of each phenotype. The visits that have the number 0 are in none."""
    groups = {f"phenotype {each}": np.flatnonzero(numbers == each) for each in np.unique(numbers[numbers > 0])}
    groups = {name: rows for name, rows in groups.items() if visits.ids[rows].nunique() >= FEWEST_SHOWN}
    if not groups:
        return Section()
    sizes = {name: {"visits": f"{len(rows):,}"} for name, rows in groups.items()}
    values = pd.concat([visits.targets if visits.has_targets else None, carried_forward(visits)], axis=1)
    return Section(tables={"profiles": profile(values, groups, sizes)})


ANALYSIS = Analysis(
    label="the profiles of the phenotypes",
    run=profiles,
    needs=Tested,
    supports=frozenset(),
    kinds=("phenotypes",),
    tables={
        "profiles": Exhibit(
            "Profiles",
            f"The visits in each phenotype, with missing values carried forward. {SCORED} {SMALL}",
            Heading.PHENOTYPES,
        ),
        "clustering_cost": Exhibit(
            "What clustering costs, and whether history helps",
            "With 95% intervals over patients. The difference is the first row's AUROC less this row's. " + SCORED,
            Heading.COMPARISON,
            leads=True,
        ),
    },
)
