"""A study holds all that the fits of a prepared cohort are given, and a selection chooses and fits its models."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort, Remarks, VisitCohort
from survcli.console import progress, say
from survcli.data.inputs import Inputs
from survcli.data.prepared import Partition, Prepared
from survcli.data.roles import fold_label
from survcli.errors import InputError, suggestion
from survcli.evaluation.predictors.base import predictor_of
from survcli.evaluation.section import Results, Section
from survcli.evaluation.settings import Evaluation
from survcli.findings import Finding, Severity, headline
from survcli.models.base import Estimator, Model, Recipe
from survcli.selection.space import as_keys
from survcli.settings import Settings
from survcli.training import journal
from survcli.validation.internal import evaluate_fits

if TYPE_CHECKING:
    from survcli.models.joint import Joint

SLOW_TO_COPY = 100_000_000  # cells

Stage = Callable[[str], AbstractContextManager]  # It is given the name of a stage of the work, and may time it.


@dataclass
class Study:
    prepared: Prepared
    estimator: Estimator
    recipe: Recipe
    evaluation: Evaluation
    time_unit: str | None = None
    joint: "Joint | None" = None  # joins the `estimator` of the slides with the cohort's other modalities

    def __post_init__(self) -> None:
        train = self.partition.train
        if train.follow_up is not None:
            self.estimator.check_outcome(train.follow_up, self.recipe)
        predictor = predictor_of(self.estimator)
        predictor.check_training(train)
        if (by := self.evaluation.by) is not None and by not in train.covariates:
            hint = suggestion(by, train.covariates) if train.covariates.shape[1] else "Leave that key out."
            raise InputError(f'evaluation.by names "{by}", which is not one of the covariates.\n{hint}')
        self.evaluation = predictor.with_defaults(
            self.evaluation.replace(time_unit_=self.time_unit), train, self.time_unit
        )
        has_curves = train.follow_up is not None and not isinstance(train, VisitCohort)
        self.times: Floats = self.evaluation.horizons(train.outcome, self.time_unit) if has_curves else np.empty(0)

    @cached_property
    def partition(self) -> Partition:
        """Return the patients of the model that is saved."""
        with progress("Splitting the cohort", 1, self.prepared.cohort.covariates.size > SLOW_TO_COPY):
            return self.prepared.partition()

    @cached_property
    def parts(self) -> list[Partition]:
        """Return the parts that are fitted independently: `partition`, then any folds of a cross-validation."""
        return [self.partition, *map(self.prepared.fold, range(1, self.prepared.fold_count + 1))]

    def require_test(self) -> None:
        if not self.prepared.fold_count and self.partition.test is None:
            raise InputError(
                "select-architecture needs test patients, and this split has none.\n"
                "Use split=holdout or split=kfold, or fit one network with survcli train."
            )

    def evaluate(self, models: Sequence[Model]) -> Results:
        """Evaluate the models, of which there is one for each of the `parts`."""
        fits = list(zip(models, self.parts, strict=True))
        return evaluate_fits(self.prepared, fits, self.times, self.recipe, self.evaluation)


def check_folds(study: Study) -> None:
    """Refuse a fold that cannot be fitted before any training, and not after the folds before it."""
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


def with_choice(results: Results, *choice: Finding) -> Results:
    """Put the sentences about a choice after the first headline, which says whether the model predicts at all."""
    first = next(each for each in results.findings if each.severity is Severity.HEADLINE)
    chosen = [each._replace(topic="Choice of the model") for each in choice]
    return results.preceded_by(Section([first, *chosen]))  # a section keeps only the first of a repeated finding


def with_settings(results: Results) -> Results:
    """Add the sentence that names the chosen settings."""
    chosen = as_keys(results.metrics["selection"])
    return with_choice(results, headline(f"Held-out patients outside the test set chose the trial with {chosen}."))


class Selection(Settings):
    """A way of choosing an architecture: the `select` section of the config."""

    @property
    def chooses(self) -> list[str]:
        """Return the config keys whose values this selection chooses, and so ignores."""
        return []

    def check(self, study: Study) -> None:
        """Refuse a study that it cannot run, before any work."""
        study.require_test()

    @abstractmethod
    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Any:
        """Choose and fit a model. It is given no test patients, so it cannot look at them."""

    def with_test(self, fit: Any, test: Cohort, recipe: Recipe) -> Any:
        """Add any training that needs the test patients, once the choice is made. Only the grid's bias arm has any."""
        return fit

    def fit_part(self, part: Partition, study: Study) -> Any:
        """Do all the training for one of a study's parts."""
        if study.joint:  # Any choice concerns the image model.
            fit_image = partial(self.fit, estimator=study.estimator, recipe=study.recipe)
            return study.joint.fit_around(fit_image, part.train, part.val, study.recipe)
        fit = self.fit(part.train, part.val, study.estimator, study.recipe)
        return fit if part.test is None else self.with_test(fit, part.test, study.recipe)

    def fit_parts(self, study: Study, only: int | None = None) -> list[Any]:
        """Fit each of the study's parts in turn, or `only` the one of that number."""
        fits = []
        for number in range(len(study.parts)) if only is None else [only]:
            if name := study.prepared.fold_name(number):
                say(f"Fold {name} ({number} of {len(study.parts) - 1})")
            with journal.part(number, name):
                fits.append(self.fit_part(study.parts[number], study))
        return fits

    def conclude(self, fits: list[Any], study: Study) -> Results:
        """Evaluate the fit of each part. By default, each fit is a model."""
        return study.evaluate(fits)

    def run(self, study: Study, stage: Stage = nullcontext) -> Results:
        self.check(study)
        with stage("fit"):
            fits = self.fit_parts(study)
        with stage("evaluate"):
            return self.conclude(fits, study)


class AsConfigured(Selection):
    """Fit the estimator as it is configured, which is what `survcli train` does."""

    def check(self, study: Study) -> None:
        """Accept any split, even one without test patients."""

    def fit(self, train: Cohort, val: Cohort | None, estimator: Estimator, recipe: Recipe) -> Model:
        return estimator.fit(train, val, recipe)


class OwnChoice(AsConfigured):
    """Report the choice that an estimator makes while it fits, such as a kernel network's σ."""

    def check(self, study: Study) -> None:
        study.require_test()

    def conclude(self, fits: list[Any], study: Study) -> Results:
        results = study.evaluate(fits)
        if chosen := results.metrics.get("leave_one_out"):
            results += Section(metrics={"selection": {"sigma": chosen["sigma"]}})
            return with_choice(results, headline(f"Leaving out one patient at a time chose σ = {chosen['sigma']:.3g}."))
        return results
