"""Aggregators as users write them, right and wrong."""

import torch
from torch import nn


class SelfAttention(nn.Module):
    """It notes the bags that it is given."""

    seen = []  # noqa: RUF012

    def __init__(self, in_features, width: int = 8):
        super().__init__()
        self.embed, self.place = nn.Linear(in_features, width), nn.Linear(2, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, width, dropout=0.1, batch_first=True)

    def forward(self, x, coords):
        self.seen.append((tuple(x.shape), tuple(coords.shape)))
        return self.layer((self.embed(x) + self.place(coords))[None])[0].mean(0)


class Normalised(nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.norm, self.score = nn.BatchNorm1d(inputs), nn.Linear(inputs, 1, bias=False)

    def forward(self, x):
        logits = self.score(self.norm(x))[:, 0]
        return logits.softmax(0) @ x, logits


class Random(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.5).mean(0)


class IgnoresMask(nn.Module):
    def forward(self, x, mask):
        return x.mean(0)


class Unpooled(nn.Module):
    def forward(self, x):
        return x


class NeedsEight(nn.Module):
    def forward(self, x):
        return x.topk(8, 0).values.mean(0)


class LateFault(nn.Module):
    """Its noise starts at zero, so only the trained module shows it."""

    def __init__(self):
        super().__init__()
        self.noise = nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return x.mean(0) + self.noise * torch.rand_like(x[0])


class Returns(nn.Module):
    """It pools by attention, which it returns in the given form."""

    def __init__(self, form):
        super().__init__()
        self.form, self.gain = form, nn.Parameter(torch.ones(()))

    def forward(self, x):
        logits = self.gain * x[:, 0].sigmoid() if self.form == "small logits" else self.gain * x[:, 0]
        weights = logits.sigmoid() / logits.sigmoid().sum() if self.form == "gates" else logits.softmax(0)
        forms = {"positive logits": logits + 10, "weights": weights, "scaled weights": weights * len(x)}
        return weights @ x, (forms | {"gates": logits.sigmoid()}).get(self.form, logits)
