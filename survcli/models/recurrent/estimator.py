"""At every visit, `model=recurrent` predicts the time to the event from the visits so far."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveInt

from survcli.arrays import Flags, Floats
from survcli.cohort import Cohort, Remarks
from survcli.console import progress
from survcli.data.embedding import Embedding
from survcli.data.encoder import Term
from survcli.data.inputs import Inputs
from survcli.data.visits.history import History, VisitViews
from survcli.data.visits.labels import remaining_follow_up
from survcli.errors import counted
from survcli.losses.base import Loss
from survcli.losses.plug_in import curve_trials
from survcli.losses.prediction import LossPrediction, prediction_of
from survcli.models.base import Arrays, Estimator, Model, Recipe, load_weights, prefixed, under, weights_of
from survcli.models.cross_fit import CrossFit, centres
from survcli.models.neural import Dropout, Folds, Hidden, note_unfinished, with_validation
from survcli.models.recurrent.network import FollowedSequences, SurvivalNetwork
from survcli.models.recurrent.trainer import SequenceTrainer
from survcli.outcomes import Feature
from survcli.plug_ins import Trials
from survcli.training.devices import threads_for
from survcli.training.sequences import Sequences, by_visit


@dataclass
class RecurrentModel(Model):
    """The outputs are the mean of the networks'. They are computed in float64, from each visit's history alone."""

    views: VisitViews
    loss: Loss
    networks: list[SurvivalNetwork]
    # These two are not saved. `out_of_fold` predicts each validation patient by the network that left them out.
    learning_set: Cohort | None = field(default=None, kw_only=True)
    out_of_fold: LossPrediction | None = field(default=None, kw_only=True)

    @property
    def causes(self) -> list[str]:
        """Return the labels of the competing causes."""
        return self.loss.competing_causes

    def visit_inputs(self, visits: Cohort) -> Floats:
        """Return the numbers that the networks read at each visit, [visits, inputs]."""
        return self.views.transform(visits, self.inputs.encoder)

    def member_outputs(self, visits: Cohort) -> Floats:
        """Return each network's outputs, [networks, visits, outputs]."""
        sequences = Sequences(self.visit_inputs(visits), np.zeros((len(visits), 0)), visits.patient_codes)
        return np.array([by_visit(network.outputs, sequences).numpy() for network in self.networks])

    def predict(self, visits: Cohort) -> LossPrediction:
        """Return each visit's risk and curve. The curve's times are counted from the visit."""
        return prediction_of(self.loss, self.member_outputs(visits).mean(0), None)

    def trials(self) -> Trials:
        return curve_trials(self.loss, [])

    def arrays(self) -> Arrays:
        arrays = prefixed("embedding.", self.views.embedding.arrays)
        for number, network in enumerate(self.networks):
            arrays |= weights_of(network, f"{number}.")
        return arrays

    def state(self) -> dict[str, Any]:
        return {
            "loss": self.loss.dump(),
            "history": self.views.history.model_dump(),
            "visit_time": self.views.visit_time.model_dump(),
            "networks": len(self.networks),
            "inputs": self.networks[0].inputs,
            "hidden": self.networks[0].hidden,
        }

    @classmethod
    def load(cls, estimator: Estimator, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> Self:
        loss, embedding = Loss.restore(state["loss"]), Embedding(**under("embedding.", arrays))
        views = VisitViews(History(**state["history"]), Term(**state["visit_time"]), embedding)
        networks = [SurvivalNetwork(state["inputs"], state["hidden"], loss) for _ in range(state["networks"])]
        for number, network in enumerate(networks):
            load_weights(network.double().eval(), under(f"{number}.", arrays))
        return cls(estimator, inputs, views, loss, networks)


class Recurrent(Estimator):
    """With `folds`, the model is the average of one network for each fold. Without, validation stops it."""

    needs = "followed visits"
    analysis = "landmarks"
    supports = frozenset({Feature.COMPETING})

    hidden: Hidden
    dropout: Dropout
    linear_penalty: NonNegativeFloat
    layer_penalty: NonNegativeFloat
    folds: Folds | None
    patience: PositiveInt

    @property
    def label(self) -> str:
        return "the recurrent network"

    def fit(self, train: Cohort, val: Cohort | None, recipe: Recipe) -> RecurrentModel:
        remarks = Remarks()
        cross_fit = CrossFit.of_each_set(train, val, self.folds, recipe.seed) if self.folds else None
        if cross_fit:
            learning = fitted = cross_fit.patients
            held_out = cross_fit.held_out
            stops = held_out & (np.arange(len(learning)) < len(train))  # so that the validation scores are honest
        else:
            fitted, stopping = with_validation(train, val, recipe, remarks)
            learning = fitted.joined(stopping)
            held_out = stops = np.arange(len(learning))[None] >= len(fitted)
        inputs = Inputs.fit(fitted, False, remarks)
        views, loss = VisitViews.fit(fitted, inputs.encoder), recipe.loss_for(remaining_follow_up(fitted))
        model = RecurrentModel(self, inputs, views, loss, [], remarks=remarks, learning_set=learning)
        cost = self._train_networks(model, learning, held_out, stops, recipe)
        model = replace(
            model, description=self._description(len(held_out), replace(recipe, loss=loss)), held_out_cost=cost
        )

        outputs, outcome = model.member_outputs(learning), remaining_follow_up(learning)
        means = centres(outputs, loss)
        for network, own in zip(model.networks, means, strict=True):
            network.bias.data -= torch.from_numpy(own[0])
        outputs -= means
        mean = outputs.mean(0)
        model.loss = loss.calibrate(mean[: len(fitted)], outcome[: len(fitted)])
        if cross_fit:
            mean[len(train) :] = cross_fit.out_of_fold(outputs)[len(train) :]
            model.out_of_fold = cross_fit.validation(loss, mean, outcome)
        return model

    def load(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> RecurrentModel:
        return RecurrentModel.load(self, inputs, arrays, state)

    def _train_networks(
        self, model: RecurrentModel, learning: Cohort, held_out: Flags, stops: Flags, recipe: Recipe
    ) -> float:
        """Give the model a network for each row of `held_out` [networks, visits], and return their held-out cost.

        Each is stopped on those of its held-out visits that `stops` flags, and the cost is theirs.
        """
        seeds = np.random.default_rng(recipe.seed).integers(2**31, size=len(held_out)).tolist()
        fits, title = [], f"Training {counted(len(seeds), 'network')}"
        with progress(title, len(seeds)) as advance, threads_for(0), torch.random.fork_rng([]):
            for rows, stopping, seed in zip(held_out, stops, seeds, strict=True):
                own, others = _sequences(model, learning[~rows]), _sequences(model, learning[stopping])
                torch.manual_seed(seed)
                network = self._network(own, model.loss)
                identity = self, model.loss, own.outcome, others.outcome
                trainer = SequenceTrainer(own, others, recipe, seed, self.patience, 0, identity)
                fits.append(trainer.fit(network, "survival"))
                model.networks.append(network.double())
                advance(1)
        note_unfinished({self.label: int(np.median([fit.epoch for fit in fits]))}, recipe, model.remarks)
        return sum(fit.cost for fit in fits)

    def _network(self, train: FollowedSequences, loss: Loss) -> SurvivalNetwork:
        """Return an untrained network, whose penalties fade with the number of patients rather than of visits."""
        patients = len(train.lengths)
        penalties = self.linear_penalty / patients, self.layer_penalty / patients
        return SurvivalNetwork(train.x.shape[1], self.hidden, loss, self.dropout, penalties)

    def _description(self, networks: int, recipe: Recipe) -> str:
        stopping = "It was stopped at its lowest cost on the validation set, which flatters its scores there."
        if self.folds:
            stopping = (
                f"It was fitted once for each of {networks} folds of the training and validation patients, and stopped "
                "at its lowest cost on the training patients of the fold left out. The model is their average. Each "
                "validation patient was scored by the network that neither learned from nor was stopped on them."
            )
        return (
            f"A penalised GRU of {counted(self.hidden, 'unit')} read each patient's visits in order, beside a linear "
            "term in the latest one. Its inputs were the covariates, carried forward and flagged where missing, the "
            "time of the visit and the time since the last, each both clipped and rank-transformed. Every visit was a "
            f"row whose outcome was the follow-up that remained, and the network was trained on {recipe.loss.label} by "
            f"{recipe.optimizer.label}. {stopping} A visit's curve starts at that visit, and rests on the visits up to "
            "it and no later one."
        )


def _sequences(model: RecurrentModel, visits: Cohort) -> FollowedSequences:
    return FollowedSequences(
        model.visit_inputs(visits), remaining_follow_up(visits), visits.patient_codes, model.loss
    ).float()
