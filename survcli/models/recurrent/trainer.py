"""Every model of visits trains its networks through a `SequenceTrainer`."""

from dataclasses import dataclass
from typing import NamedTuple

from survcli.models.base import Recipe
from survcli.training.population import DivergedError
from survcli.training.sequences import SequenceModule, Sequences


class BestEpoch(NamedTuple):
    epoch: int
    cost: float  # on the validation patients


@dataclass(frozen=True)
class SequenceTrainer:
    """Trains modules with the data and the settings of one restart or fold."""

    train: Sequences
    val: Sequences
    recipe: Recipe
    seed: int
    patience: int
    weight_decay: float
    model: tuple = ()  # the settings of the model that it trains, which tell its checkpoints from other models'

    def fit(self, module: SequenceModule, stage: str) -> BestEpoch:
        """Train the module, and leave it at the weights that had the lowest validation cost.

        Each stage of one model needs a name of its own, because the stage's checkpoint is found by it.
        """
        from survcli.training.engine import train_or_resume  # Lightning takes seconds to import
        from survcli.training.sequence_fit import SequenceFit

        identity, sets, recipe = (self.model, stage), (self.train, self.val), self.recipe
        fit = SequenceFit(
            module, identity, sets, recipe.optimizer, recipe.trainer, self.seed, self.patience, self.weight_decay
        )
        record = train_or_resume(fit, _quietly)["early_stopping"]
        if record["best"] is None:
            raise DivergedError("the network diverged.\nLower optimizer.lr.")
        module.cpu().eval().load_state_dict(record["best"])
        return BestEpoch(record["best_epoch"], record["best_cost"])


def _quietly(epochs: int) -> None:
    """Report nothing, because a model makes many short fits and counts its progress in those."""
