"""A population's descent on bags of patches, on one device or several."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from survcli.cohort import Indices
from survcli.training.course import Ranks
from survcli.training.descending import Descending
from survcli.training.feeds import Draw, Feed
from survcli.training.network import Member, Network
from survcli.training.task import Task

CASES_AT_ONCE = 128


class PatchNetwork(Network):
    """A case's outputs are the mean of its patches', weighted by the softmax of their attention logits. For a
    linear last layer, that is the layer applied to the pooled features."""

    @abstractmethod
    def score(self, x: Tensor, strata: Tensor) -> Tensor:
        """Each patch's outputs and, last, its logit: [members, patches, outputs + 1]. A stratum of −1 is unknown."""

    def body(self, x: Tensor, rows: Tensor | None) -> Tensor:
        """Each patch as a case of its own, in no stratum."""
        return self.score(x, x.new_full((len(x),), -1))[..., :-1]

    def pace(self, name: str) -> float:
        """A parameter's step, as a share of the optimiser's."""
        return 1.0

    def scores(self, chunks: Iterator[Tensor], strata: Indices) -> Tensor:
        left, found = torch.from_numpy(strata).to(self.bias.device), []
        for chunk in chunks:
            found.append(self.score(chunk, left[: len(chunk)]))
            left = left[len(chunk) :]
        return torch.cat(found, 1).float()

    def pooled(self, chunks: Iterator[Tensor], cases: Indices, strata: Indices) -> Tensor:
        """[members, cases, outputs]. `cases` gives each patch's, which are together, and `strata` each case's."""
        scores = self.scores(chunks, strata[cases])
        owner = torch.from_numpy(np.append(0, np.diff(cases) != 0).cumsum()).to(scores.device)
        logits, totals = scores[..., -1], scores.new_zeros(len(scores), int(owner[-1]) + 1, scores.shape[2])
        highest = totals[..., 0].scatter_reduce(1, owner.expand_as(logits), logits.detach(), "amax", include_self=False)
        weights = (logits - highest[:, owner]).exp()[..., None]
        totals = totals.index_add(1, owner, torch.cat([weights * scores[..., :-1], weights], -1))
        return self.with_bias(totals[..., :-1] / totals[..., -1:])

    @torch.no_grad()
    def outputs(self, feed: Feed, cases: Indices, strata: Indices, limit: int | None) -> Tensor:
        """Without augmentation, and in memory that does not grow with the cohort."""
        found = [self.bias[:, :0]]
        for start in range(0, len(cases), CASES_AT_ONCE):
            draw = feed.fixed(cases[start : start + CASES_AT_ONCE], limit)
            found.append(self.pooled(feed.stream(feed.chunks(draw), self.bias.device), draw.cases, strata))
        return torch.cat(found, 1)


class BagDescending(Descending):
    """The task's `x` holds each case's number in the feed.

    Every rank draws the same batches, and runs the network on its own share of the cases. The outputs are then
    gathered, so risk sets, cost and gradient are those of a single device.
    """

    network: PatchNetwork

    def __init__(
        self, task: Task, members: Sequence[Member], network: PatchNetwork, feed: Feed, patches: int, watched: int
    ) -> None:
        super().__init__(task, members, network)
        self.feed, self.patches, self.watched_patches = feed, patches, watched
        self.strata = np.full(len(feed.sizes), -1)
        for sample in filter(None, (task.train, task.watch)):
            self.strata[sample.x[:, 0].astype(np.intp)] = sample.outcome.stratum_codes

    def start(self, device: torch.device, ranks: Ranks) -> None:
        super().start(device, ranks)
        paces = [torch.full((p.numel(),), self.network.pace(name)) for name, p in self.network.named_parameters()]
        self.descent.lr *= torch.cat(paces).to(device)

    def step(self, number: int) -> None:
        if number == 0:
            self.batches = self.shuffled_batches()
            self.draws = [self._own_draw(rows) for rows in self.batches]
            chunks = [chunk for draw in self.draws for chunk in self.feed.chunks(draw)]
            self.stream = self.feed.stream(chunks, self.device)
        rows, draw = self.batches[number], self.draws[number]
        with self._precision():
            patches = islice(self.stream, len(self.feed.chunks(draw)))
            own = (
                self.network.pooled(patches, draw.cases, self.strata)
                if len(draw)
                else self.network.with_bias(self._nothing())
            )
        self.descend_on(rows, self._gathered(own, len(rows)))
        if number == self.steps - 1:
            del self.stream
            self.record()

    def shuffled_batches(self) -> list[Indices]:
        """A loss that only ranks compares within strata, so its batches keep each stratum's cases together."""
        if self.task.loss.has_intercept:
            return super().shuffled_batches()
        order, strata = self.shuffler.permutation(len(self.task.train)), self.task.train.outcome.stratum_codes
        places = self.shuffler.permutation(strata.max() + 2)[strata[order]]
        batches = np.split(order[places.argsort(kind="stable")], self.cuts)
        return [batches[number] for number in self.shuffler.permutation(len(batches))]

    def watched_cost(self, cost: Tensor) -> Tensor:
        """The folds stop together, since one fold's own curve is too noisy to stop by."""
        return cost if self.task.watch is not None else cost.mean().expand_as(cost)

    def watched_outputs(self, x: Tensor) -> Tensor:
        cases = x[:, 0].long().cpu().numpy()
        with self._precision():
            own = self.network.outputs(
                self.feed, cases[self.ranks.share(len(cases))], self.strata, self.watched_patches
            )
        return self._gathered(own, len(cases))

    def _own_draw(self, rows: Indices) -> Draw:
        draw = self.feed.random(self.task.train.x[rows, 0].astype(np.intp), self.patches, self.shuffler)
        share = self.ranks.share(len(rows))
        return draw[share.start * self.patches : share.stop * self.patches]

    def _gathered(self, own: Tensor, count: int) -> Tensor:
        """All ranks' outputs, through which the gradient reaches this rank's."""
        share = self.ranks.share(count)
        placed = torch.nn.functional.pad(own, (0, 0, share.start, count - share.stop))
        return self.ranks.total(placed.detach().clone()) + (placed - placed.detach())

    def _nothing(self) -> Tensor:
        """The outputs of no case, for a rank whose share is empty. A gradient can still be asked of them."""
        return next(iter(self.slots)).sum() * self.network.bias.new_zeros(len(self.members), 0, self.task.loss.outputs)

    def _precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.trainer.precision == "bf16")
