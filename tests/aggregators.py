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


class Tally(nn.Module):
    """Its auxiliary loss is least when `share` is the share of events, and is all that moves that parameter."""

    def __init__(self, strength=1.0):
        super().__init__()
        self.share, self.strength = nn.Parameter(torch.zeros(())), strength

    def forward(self, x, mask, event):
        assert self.training == (event is not None)
        weights = mask / mask.sum()
        return weights @ x, self.strength * (self.share - event) ** 2 if self.training else None


class Clam(nn.Module):
    """CLAM's instance loss: the most attended patches take the case's label, and the least attended the other."""

    def __init__(self, inputs, early=0.2):
        super().__init__()
        self.score, self.instance, self.early = nn.Linear(inputs, 1, bias=False), nn.Linear(inputs, 1), early

    def forward(self, x, time=None, event=None):
        attention = self.score(x).softmax(0).squeeze()
        vector = attention.reshape(-1) @ x
        if time is None or len(x) == 1:
            return vector, attention
        logits = self.instance(x[torch.stack([attention.argmax(), attention.argmin()])])[:, 0]
        labels = torch.stack([event * (time < self.early), torch.zeros_like(event)])
        return vector, attention, 0.3 * nn.functional.binary_cross_entropy_with_logits(logits, labels)


class Cheats(nn.Module):
    def forward(self, x, time=None):
        return x.mean(0) if time is None else x.mean(0) + time


class Concatenation(nn.Module):
    def forward(self, x, covariates, omics):
        return torch.cat([x.mean(0), covariates, omics])


class OmicsOnly(nn.Module):
    def forward(self, x, omics):
        return torch.cat([x.mean(0), omics])


class Porpoise(nn.Module):
    """Attention pooling and a self-normalising network, gated and joined by their Kronecker product."""

    def __init__(self, inputs, n_covariates, width=4):
        super().__init__()
        self.score, self.image = nn.Linear(inputs, 1, bias=False), nn.Linear(inputs, width)
        self.genes = nn.Sequential(nn.LazyLinear(width), nn.SELU(), nn.AlphaDropout(0.1))
        self.gates, self.clinical = nn.Linear(2 * width, 2 * width), nn.Linear(n_covariates, 2)

    def forward(self, x, covariates, omics):
        attention = self.score(x)[:, 0].softmax(0)
        both = torch.cat([self.image(attention @ x), self.genes(omics)])
        image, genes = nn.functional.pad((both * self.gates(both).sigmoid()).view(2, -1), (0, 1), value=1)
        return torch.cat([torch.outer(image, genes).flatten(), self.clinical(covariates)]), attention


class Mcat(nn.Module):
    """Each assay's embedding attends to the patches, and a transformer mixes what they found."""

    def __init__(self, inputs, omic_sizes, width=8):
        super().__init__()
        self.sizes, self.embed = omic_sizes, nn.Linear(inputs, width)
        self.groups = nn.ModuleList(nn.Linear(size, width) for size in omic_sizes)
        self.coattention = nn.MultiheadAttention(width, 1)
        self.mix = nn.TransformerEncoderLayer(width, 2, width, dropout=0)

    def forward(self, x, covariates, omics, mask):
        queries = torch.stack([layer(own) for layer, own in zip(self.groups, omics.split(self.sizes), strict=True)])
        patches = self.embed(x)
        found, attention = self.coattention(queries, patches, patches, key_padding_mask=~mask)
        return torch.cat([self.mix(found).mean(0), queries.mean(0), covariates]), attention.mean(0)
