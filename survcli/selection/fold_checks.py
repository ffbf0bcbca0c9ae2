"""A fold that cannot be fitted is refused before any training, and not after the folds before it."""

import numpy as np

from survcli.cohort import Cohort, Remarks
from survcli.data.inputs import Inputs
from survcli.data.prepared import Partition
from survcli.data.roles import fold_label
from survcli.errors import InputError
from survcli.evaluation.predictors.base import predictor_of
from survcli.selection.study import Study


def check_folds(study: Study) -> None:
    for number, part in enumerate(study.parts[1:], 1):
        try:
            _check_fold(part, study)
        except InputError as error:
            raise InputError(f"in {fold_label(study.prepared.fold_name(number))}, {error}") from error


def _check_fold(part: Partition, study: Study) -> None:
    estimator, learning = study.estimator, part.learning_set
    if part.train.follow_up is not None:
        estimator.check_outcome(part.train.follow_up, study.recipe)
    predictor_of(estimator).check_training(part.train)
    is_network = "optimizer" not in estimator.ignores
    if is_network and not learning.has_targets and len(np.unique(learning.units[learning.event])) < 2:
        raise InputError(
            f"only one training patient has an event, and {estimator.label} needs another to validate on.\n"
            "Give folds that share the events more evenly, or use model=linear."
        )
    if type(learning) is Cohort and not learning.blocks:  # It refuses a fold without a covariate, or with one arm.
        Inputs.fit(learning, study.recipe.loss.stratified, Remarks())
