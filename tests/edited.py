"""Plug-ins of every kind, as users write them. Tests copy this file, train with the copy, and then edit it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from survcli.cohort import Remarks
from survcli.data.inputs import Inputs
from survcli.losses.base import Loss, Objective
from survcli.models.base import Estimator
from survcli.models.images.head import Encoder
from survcli.models.images.model import ImageModel
from survcli.models.images.patch_cnn import PatchCnn
from survcli.models.neural import NeuralEstimator
from survcli.models.phenotypes.penalised import Dcn, KMeansPenalty
from survcli.models.targets import TargetModel
from survcli.training.loaders import PixelLoader
from survcli.training.network import Network, initial_weights


def bend(x):
    return x.tanh()


class Net(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first = nn.Sequential(nn.Linear(inputs, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
        self.second = nn.Linear(4, 4)
        self.last = nn.Linear(4, outputs)

    def forward(self, x):
        return self.last(self.second(bend(self.first(x))))


class Layers(Network):
    def __init__(self, members, inputs, loss):
        super().__init__(len(members), loss)
        streams = [member.rng() for member in members]
        self.first = initial_weights(streams, (inputs, 4), 0.5)
        self.second = initial_weights(streams, (4, loss.outputs), 0.01)

    def body(self, x, rows):
        return bend(x @ self.first) @ self.second


class Population(NeuralEstimator):
    hidden: int

    @property
    def label(self):
        return "the population"

    @property
    def units(self):
        return self.hidden

    def network(self, members, inputs, loss):
        return Layers(members, inputs, loss)


class Pool(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.first = nn.Linear(inputs, 4)

    def forward(self, x, coords, mask):
        self.latest = bend(self.first(x))
        return (self.latest * mask[:, None]).sum(0) / mask.sum()


class Flat(Encoder):
    def __init__(self):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.first = nn.Linear(3 * 32 * 32, 4)

    def forward(self, x):
        return bend(self.first(x.flatten(1)))


class Pixels(PatchCnn):
    def fit(self, train, val, recipe):
        return self.trained((train, val), PixelLoader(train.joined(val).slides), recipe, Flat())

    def load(self, inputs, arrays, state):
        return ImageModel(self, inputs, *self.restored(arrays, state, Flat()))


class Bent(KMeansPenalty):
    def __init__(self, network, settings):
        super().__init__(network, settings)
        self.first = nn.Linear(network.hidden, network.hidden)

    def latent(self, batch):
        return bend(self.first(super().latent(batch)))


class Clusters(Dcn):
    def clusterer(self, network):
        return Bent(network, self)


@dataclass
class SlopeModel(TargetModel):
    slopes: np.ndarray

    def estimates(self, x):
        return bend(torch.tensor(x)).numpy() @ self.slopes

    def arrays(self):
        return {"slopes": self.slopes}


class Slopes(Estimator):
    needs, analysis, ignores = "target", "numbers", ("loss", "optimizer")

    @property
    def label(self):
        return "the slopes"

    def fit(self, train, val, recipe):
        inputs = Inputs.fit(train, False, Remarks())
        x = inputs.encoder.transform(train.covariates)
        return SlopeModel(self, inputs, np.linalg.lstsq(x, train.targets.to_numpy(float))[0])

    def load(self, inputs, arrays, state):
        return SlopeModel(self, inputs, arrays["slopes"])


class AftCost(Objective):
    def per_patient(self, outputs):
        z = self.log_time - outputs[..., 0]
        return self.rows * ((1 + self.event) * nn.functional.softplus(z) - self.event * z)


class Aft(Loss):
    """A log-logistic model whose output is the log of the time, so that a higher one is better."""

    label = "the log-logistic likelihood"
    scale_: float = 1.0

    def learn(self, outcome):
        return super().learn(outcome).replace(scale_=float(outcome.time.mean()))

    def objective(self, outcome, rows):
        log_time = np.log(np.maximum(outcome.time, self.zero_time_) / self.scale_)
        return AftCost(log_time=log_time, event=1.0 * outcome.event, rows=1.0 * rows)

    def survival(self, outputs, times, strata):
        return 1 / (1 + times * np.exp(-outputs) / self.scale_)

    @property
    def knots(self):
        return np.linspace(0, self.last_time_, 100)[1:]
