"""A fitted recurrent model gives each visit a survival curve, which starts at that visit."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from survcli.arrays import Floats
from survcli.cohort import Cohort
from survcli.data.embedding import Embedding
from survcli.data.encoder import Term
from survcli.data.inputs import Inputs
from survcli.data.visits.history import History
from survcli.data.visits.views import VisitViews
from survcli.losses.base import Loss
from survcli.losses.competing import CompetingRisks
from survcli.losses.plug_in import curve_trials
from survcli.losses.prediction import LossPrediction, prediction_of
from survcli.models.base import Arrays, Estimator, Model, load_weights, under, weights_of
from survcli.models.recurrent.network import SurvivalNetwork
from survcli.plug_ins import Trials
from survcli.training.sequences import Sequences, by_visit


@dataclass
class RecurrentModel(Model):
    """The outputs are the mean of the networks'. They are computed in float64, from each visit's history alone."""

    views: VisitViews
    loss: Loss
    networks: list[SurvivalNetwork]
    # These two are not saved. `out_of_fold` predicts each patient of Vl by the network that left the patient out.
    learning_set: Cohort | None = field(default=None, kw_only=True)
    out_of_fold: LossPrediction | None = field(default=None, kw_only=True)

    @property
    def causes(self) -> list[str]:
        """Return the labels of the competing causes."""
        return self.loss.causes if isinstance(self.loss, CompetingRisks) else []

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
        arrays = {f"embedding.{name}": array for name, array in vars(self.views.embedding).items()}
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
