"""An aggregator is a plain module that turns one case's bag of patches, [patches, inputs], into one vector.

It may also return each patch's attention. If it takes `coords`, they are [patches, 2] in patch widths. If it takes
`mask`, small bags are padded so that several can be run at once, and the mask is False for the padding.

A user's own may take the case's `covariates` and `omics`, and in training its `time` and `event`, and may return an
auxiliary loss last.
"""

import torch
from torch import Tensor, nn

from survcli.training.bags import LARGE_BAG, StoredBag

GATES = 4
GATE_STEP = 200  # over the number of inputs, all of which move a gate at once
GATE_PENALTY = 0.25  # A lesion's first pull on the gates is weak, and the full penalty would cancel it.
SCORE_STEP = 8  # a few patches among thousands need logits far apart
SCORE_SD = 0.1
OUTLYING = 1.5  # standard deviations, from which a patch has a head start
LARGEST_HEAD_START = 3
HEADS = 4
TOKENS = 8
TRANSFORMER_WIDTH = 64


class Layer(nn.Linear):
    """Any layer of an aggregator may have these two attributes. `lr_scale` multiplies the optimiser's step, and
    `penalty_scale` is the share of `model.weight_decay` that applies to its weights.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = True, lr_scale: float = 1, penalty_scale: float = 0):
        super().__init__(inputs, outputs, bias)
        self.lr_scale, self.penalty_scale = lr_scale, penalty_scale

    def forward(self, x: Tensor | StoredBag) -> Tensor:
        if isinstance(x, Tensor) and (len(x) < LARGE_BAG or self.bias is None):
            return super().forward(x)
        return (self.weight @ x.T + self.bias[:, None]).T  # In this order, all members make one product of matrices.


class Mean(nn.Module):
    """The mean of the patches' hidden units."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layer = _hidden_layer(inputs, hidden)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return _softmax(torch.zeros_like(x[:, 0]), mask) @ self.layer(x)


class Max(nn.Module):
    """Each hidden unit's largest value among the patches."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layer = _hidden_layer(inputs, hidden)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        units = self.layer(x)
        return (units if mask is None else units.masked_fill(~mask[:, None], -torch.inf)).amax(0)


class Attention(nn.Module):
    """The mean of the patches' hidden units, weighted by the softmax of a linear function of those units."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.layer, self.score = _hidden_layer(inputs, hidden), Layer(hidden or inputs, 1, False, penalty_scale=1)
        nn.init.normal_(self.score.weight, std=0.01)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        units = self.layer(x)
        attention = _softmax(self.score(units)[:, 0], mask)
        return attention @ units, attention


class GatedAttention(nn.Module):
    """The gated attention of Ilse, Tomczak and Welling (2018) pools the embeddings themselves.

    Only the narrow gates are computed for every patch, which is what makes whole bags affordable. A small lesion is
    easily lost in noise, so patches that lie unusually far from the training patches' mean get a head start, whose size
    is learned.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.gates = Layer(inputs, 2 * GATES, lr_scale=GATE_STEP / inputs, penalty_scale=GATE_PENALTY)
        self.score, self.head_start = (Layer(units, 1, False, lr_scale=SCORE_STEP) for units in (GATES, 1))
        nn.init.normal_(self.score.weight, std=SCORE_SD)
        nn.init.ones_(self.head_start.weight)

    def forward(self, x: Tensor | StoredBag, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        content, gate = self.gates(x).T.tanh().chunk(2)  # 1 + tanh is a sigmoid
        logits = self.score.weight[0] @ (content * (1 + gate)) + self.head_start.weight[0] * _outlying(x, mask)
        attention = _softmax(logits, mask)
        return attention @ x, attention


class Transformer(nn.Module):
    """A Set Transformer (Lee et al. 2019), whose time and memory grow only in proportion to the patches.

    A few learned tokens gather the patches and attend to each other. Each patch then attends to the tokens, and less to
    those whose patches lie far from it. Gated attention pools the result. Only distances are used, so moving or
    turning a slide changes nothing.
    """

    def __init__(self, inputs: int) -> None:
        super().__init__()
        width = TRANSFORMER_WIDTH
        self.embed, self.tokens = _hidden_layer(inputs, width), nn.Parameter(torch.randn(TOKENS, width))
        self.gather, self.mix, self.spread = (_Block(width) for _ in range(3))
        self.nearness = nn.Parameter(torch.linspace(0, 1, HEADS))  # how much each head prefers what is near
        self.pool = GatedAttention(width)

    def forward(self, x: Tensor, coords: Tensor | None = None, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        patches = self.embed(x)
        tokens, gathered = self.gather(self.tokens, patches, mask)
        tokens, _ = self.mix(tokens, tokens)
        penalty = None
        if coords is not None:
            coords = coords - coords[0]
            centres = gathered.mean(0) @ coords
            squares = (coords[:, None] - centres).square().sum(2)
            penalty = self.nearness[:, None, None] * squares.log1p()
        patches, _ = self.spread(patches, tokens, penalty=penalty)
        return self.pool(patches, mask)


class _Block(nn.Module):
    """Multi-head attention of some rows to others, then a feed-forward layer, each added to its input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # A bias of the keys would have no effect, and Adam would follow its rounding errors.
        self.query, self.key_and_value = nn.Linear(width, width), nn.Linear(width, 2 * width, bias=False)
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(
        self, rows: Tensor, others: Tensor, mask: Tensor | None = None, penalty: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the new rows, and the attention [heads, rows, others], from whose logits `penalty` is subtracted."""
        parts = self.query(_normalised(rows)), *self.key_and_value(_normalised(others)).chunk(2, 1)
        query, key, value = (part.unflatten(1, (HEADS, -1)).transpose(0, 1) for part in parts)
        logits = query @ key.mT * key.shape[2] ** -0.5
        attention = _softmax(logits if penalty is None else logits - penalty, mask)
        rows = rows + self.merge((attention @ value).transpose(0, 1).flatten(1))
        return rows + self.feed(_normalised(rows)), attention


BUILT_IN = {"mean": Mean, "max": Max, "attention": Attention, "gated": GatedAttention, "transformer": Transformer}
HIDDEN_LAYER_FOLLOWS = {"gated", "transformer"}  # The others have it inside, before they pool.


def _hidden_layer(inputs: int, hidden: int) -> nn.Module:
    if not hidden:
        return nn.Identity()
    linear = Layer(inputs, hidden, penalty_scale=1)
    nn.init.normal_(linear.weight, std=inputs**-0.5)
    nn.init.zeros_(linear.bias)
    return nn.Sequential(linear, nn.ReLU())


def _softmax(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return the softmax over the last axis, in which padding has no weight."""
    return (logits if mask is None else logits.masked_fill(~mask, -torch.inf)).softmax(-1)


def _outlying(x: Tensor | StoredBag, mask: Tensor | None) -> Tensor:
    """Return how far each patch's squared length exceeds the usual range of its bag, in standard deviations."""
    squares = x.squares if isinstance(x, StoredBag) else torch.linalg.vector_norm(x.detach(), dim=1).square()
    shares = _softmax(torch.zeros_like(squares), mask)
    excess = squares - (shares * squares).sum()
    return (excess / ((shares * excess.square()).sum() + 1e-6).sqrt() - OUTLYING).clamp(0, LARGEST_HEAD_START)


def _normalised(x: Tensor) -> Tensor:
    return nn.functional.layer_norm(x, x.shape[-1:])
