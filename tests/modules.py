"""Plain torch modules, as users write them."""

import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, in_features, out_features, units: int = 6, dropout=0.0, norm=True, activation=nn.ReLU):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(in_features, units, bias=False),
            nn.BatchNorm1d(units) if norm else nn.Identity(),
            activation(),
            nn.Dropout(dropout),
            nn.Linear(units, out_features, bias=False),
        )

    def forward(self, x):
        return self.layers(x)


class Awkward(nn.Module):
    """It has a lazy layer, tied weights, loose tensors, NumPy's draws, a mask, a recurrent layer and `.item()`."""

    def __init__(self, width):
        super().__init__()
        self.first, self.tied, self.again = nn.LazyLinear(4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.again.weight = self.tied.weight
        self.projection, self.order = torch.randn(width, 4), np.random.permutation(4).tolist()
        self.register_buffer("mask", torch.tensor([0, 0, 0, -torch.inf]), persistent=False)
        self.register_buffer("columns", torch.randperm(4))
        self.recurrent = nn.GRU(1, 1, batch_first=True)

    def forward(self, x):
        hidden = x.mul_(0.5) @ self.projection + self.first(x.float())
        hidden = self.again(self.tied(hidden).tanh())[:, self.columns][:, self.order]
        if hidden.isnan().any().item():
            raise ValueError
        return self.recurrent((hidden + self.mask).softmax(1)[..., None])[1].squeeze()


class Faulty(nn.Module):
    def __init__(self, inputs, fault):
        super().__init__()
        self.linear, self.gate, self.fault = nn.Linear(inputs, 1), nn.Parameter(torch.zeros(())), fault
        self.norm, self.centre = nn.BatchNorm1d(1, track_running_stats=False), None

    def forward(self, x):
        score = self.linear(x)
        self.centre = score.mean().item() if self.centre is None else self.centre
        return {
            "centres": lambda: score - score.mean(),
            "later": lambda: score + self.gate * score.cumsum(0),
            "norm": lambda: self.norm(score),
            "remembers": lambda: score - self.centre,
            "random": lambda: nn.functional.dropout(score),
            "wide": lambda: score.expand(-1, 3),
            "pair": lambda: (score, x),
            "raises": lambda: self.linear(score),
        }[self.fault]()


class Anchored(nn.Module):
    """Its auxiliary loss is `strength` times the mean square of its outputs. It notes the sizes of its batches."""

    seen = set()  # noqa: RUF012

    def __init__(self, inputs, strength=1.0, constant=0.0):
        super().__init__()
        self.linear, self.strength, self.constant = nn.Linear(inputs, 1, bias=False), strength, constant
        nn.init.zeros_(self.linear.weight)

    def forward(self, x):
        outputs = self.linear(x)
        if self.training:
            self.seen.add(len(x))
        return outputs, self.strength * outputs.square().mean() + self.constant
