"""Everything that an analysis of a prepared cohort is given."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

from survcli.cohort import Floats
from survcli.data.prepared import Partition, Prepared
from survcli.errors import InputError
from survcli.models.base import Estimator, Model, Recipe
from survcli.protocol.evaluate import evaluate_fits
from survcli.protocol.results import Results
from survcli.protocol.settings import Evaluation
from survcli.settings import Settings


@dataclass
class Study:
    prepared: Prepared
    estimator: Estimator
    recipe: Recipe
    evaluation: Evaluation
    time_unit: str | None = None

    def __post_init__(self) -> None:
        self.times: Floats = self.evaluation.horizons(self.partition.train.outcome, self.time_unit)

    @cached_property
    def partition(self) -> Partition:
        """The patients of the model that is saved."""
        return self.prepared.partition()

    @property
    def folds(self) -> list[Partition]:
        """Empty unless the split is a cross-validation."""
        return [self.prepared.fold(number) for number in range(1, self.prepared.fold_count + 1)]

    def require_test(self) -> None:
        if not self.prepared.fold_count and self.partition.test is None:
            raise InputError(
                "select-architecture needs test patients, and this split has none.\n"
                "Use split=holdout or split=kfold, or fit one network with survcli train."
            )

    def evaluate(self, model: Model, fold_models: list[Model]) -> Results:
        return evaluate_fits(self.prepared, model, fold_models, self.times, self.evaluation)


class Selection(Settings):
    """A way of choosing an architecture: the `select` section of the config."""

    @property
    @abstractmethod
    def chooses(self) -> list[str]:
        """The config keys whose values it sets aside."""

    @abstractmethod
    def run(self, study: Study) -> Results: ...


def train(study: Study) -> Results:
    """Fit the estimator as it is configured, and evaluate it."""
    partitions = [study.partition, *study.folds]
    model, *fold_models = (study.estimator.fit(part.train, part.val, study.recipe) for part in partitions)
    return study.evaluate(model, fold_models)
