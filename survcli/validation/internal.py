"""The evaluation of fitted models on the cohort that they were fitted to: by a split, or by cross-validation."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from survcli.analyses import analyse
from survcli.analyses.base import Developed
from survcli.arrays import LARGE_COHORT, Floats
from survcli.cohort import Cohort
from survcli.console import progress
from survcli.data.prepared import Partition, Prepared
from survcli.data.roles import ROLES
from survcli.evaluation.adjustment import adjust
from survcli.evaluation.predictors.base import Predictor, predictor_of, unseen_values
from survcli.evaluation.section import Results, Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import note
from survcli.models.base import Model, Recipe
from survcli.process import meanwhile
from survcli.validation.external import fingerprints


def evaluate_fits(
    prepared: Prepared, fits: list[tuple[Model, Partition]], times: Floats, recipe: Recipe, settings: Evaluation
) -> Results:
    """Evaluate the first fit, which is the one to be saved.

    Under cross-validation, the other fits are the folds', and `test` is their pooled predictions.
    """
    learning = fits[0][1].learning_set
    # The thread gets labels of its own, since pandas indexes them on first use, which is unsafe in threads.
    seen = replace(learning, covariates=learning.covariates.set_axis(list(learning.covariates), axis=1))
    with meanwhile(partial(fingerprints, fits[0][0], seen), len(seen) >= LARGE_COHORT) as training:
        results = _evaluated(prepared, fits, learning, times, recipe, settings)
        places = np.argsort(prepared.roles, kind="stable")[: len(learning)]  # in the cohort
        return replace(results, training_patients=training().iloc[places.argsort()].reset_index(drop=True))


def _evaluated(
    prepared: Prepared,
    fits: list[tuple[Model, Partition]],
    learning: Cohort,
    times: Floats,
    recipe: Recipe,
    settings: Evaluation,
) -> Results:
    model, partition = fits[0]
    kind = predictor_of(model.estimator)
    predictor, *of_folds = (kind.fit(each, part.train, times, settings) for each, part in fits)
    predictor = predictor.with_intervals(learning, recipe, settings)
    # The censoring of the test patients is known only to their own scores, so that nothing is chosen by it.
    censoring = dict.fromkeys(ROLES, predictor.censoring_of(learning))
    if len(learning) < len(prepared.cohort) or prepared.fold_count:
        censoring["test"] = predictor.censoring_of(prepared.cohort)
    test_rows = list(prepared.groups().values()) if prepared.fold_count else []
    total = sum(map(len, partition.parts().values())) + sum(map(len, test_rows))
    with progress("Predicting", total, total >= LARGE_COHORT) as advance:

        def rows_of(own: Predictor, patients: Cohort, role: str) -> pd.DataFrame:
            rows = own.stored_rows(patients, role, censoring[role])
            advance(len(patients))
            return rows

        by_split = {role: rows_of(predictor, part, role) for role, part in partition.parts().items()}
        by_fold = [rows_of(each, prepared.cohort[own], "test") for each, own in zip(of_folds, test_rows, strict=True)]
    predicted = [(predictor, part) for part in partition.parts().values()]
    if not prepared.fold_count:
        tested, kept, places = predicted[-1:], list(by_split.values()), np.argsort(prepared.roles, kind="stable")
    else:  # the saved model's own predictions are scored, and only the folds' are kept
        # Where test sets overlap, a patient is predicted in each and analysed in one.
        tested = [(each, part.parts()["test"]) for each, (_, part) in zip(of_folds, fits[1:], strict=True) if part.test]
        kept = [own.assign(fold=name) for name, own in zip(prepared.fold_roles, by_fold, strict=True)]
        places, predicted = np.concatenate(test_rows), predicted + tested
    rows = pd.concat(kept, ignore_index=True).iloc[np.argsort(places, kind="stable")]  # the cohort's order
    predictions = predictor.typed(rows)
    *_, scored = predictions.by_split().values()
    patients = prepared.cohort[places[scored.rows.index]] if prepared.fold_count else tested[0][1]
    if treatment := model.inputs.treatment:
        predictions = predictor.typed(rows.join(adjust(scored, patients, treatment)))
    splits = {role: predictor.typed(own) for role, own in by_split.items()} | predictions.by_split()
    given = Developed(
        kind=model.estimator.analysis,
        label=model.estimator.label,
        predictions=predictions,
        splits={role: own.with_weights() for role, own in splits.items()},
        settings=settings,
        predictor=predictor,
        cohort=prepared.cohort,
        patients=patients,
        fits=tested,
        times=times,
        learning=learning,
        parts=[part for _, part in fits[1:] or fits if part.test is not None],
        recipe=recipe,
    )
    return Results(predictions=predictions.rows, predictor=predictor).followed_by(
        Section.from_remarks(prepared.remarks),
        Section.from_remarks(model.remarks),
        *(unseen_values(each.model, cohort) for each, cohort in predicted),
        Section(figures=model.figures),  # first, so that a plug-in's figure cannot replace a built-in one
        analyse(given),
        Section([note(predictor.why_no_calculator())]),
    )
