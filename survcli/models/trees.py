"""What the forest and boosting share. scikit-learn grows their trees, which are then kept as plain arrays."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt
from scipy.sparse import csr_array

from survcli.arrays import Floats, Indices
from survcli.data.inputs import Inputs
from survcli.losses.base import Loss
from survcli.models.base import Arrays, LossModel, prefixed, under
from survcli.models.table import TableEstimator
from survcli.outcomes import RIGHT_CENSORED

Share = Annotated[float, Field(gt=0, le=1)]

MOST_CUTS = 255  # of one term
MOST_DRAWN = 20_000  # patients, from whom one tree is grown
PATHS_PER_BLOCK = 2**16  # of one row through one tree
WORK_PER_TREE = 250  # the multiplications that take as long as such a path


@dataclass(frozen=True)
class Trees:
    """The nodes of many trees, numbered together. A row goes to a node's second child if it is above the threshold."""

    roots: Indices
    term: Indices  # on which each node splits; it is negative in a leaf
    threshold: Floats
    children: Indices  # [nodes, 2]
    values: Floats  # [nodes, values]

    @classmethod
    def joined(cls, grown: Sequence[tuple[Any, Floats]], cuts: Floats) -> Self:
        """Take scikit-learn's trees, each with its nodes' values. `cuts` are those of the `Grower`."""
        trees, sizes = [tree for tree, _ in grown], [tree.node_count for tree, _ in grown]
        roots = np.cumsum([0, *sizes[:-1]])
        term, cut, left, right = (
            np.concatenate([getattr(tree, part) for tree in trees])
            for part in ("feature", "threshold", "children_left", "children_right")
        )
        children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
        threshold = cuts[term.clip(0), cut.astype(int).clip(0, MOST_CUTS - 1)]
        return cls(roots, term, threshold, children, np.concatenate([values for _, values in grown]))

    def total(self, x: Floats) -> Floats:
        """Return the sum of the values of the leaves that each row reaches, [rows, values]."""
        count, totals = len(self.roots), np.empty((len(x), self.values.shape[1]))
        size = PATHS_PER_BLOCK // count + 1
        for start in range(0, len(x), size):
            leaves = self._leaves(x[start : start + size])
            reached = np.ones(len(leaves)), leaves, np.arange(0, len(leaves) + 1, count)
            totals[start : start + size] = csr_array(reached, (len(leaves) // count, len(self.term))) @ self.values
        return totals

    def _leaves(self, x: Floats) -> Indices:
        """Return the first row's leaf in each tree, then the second row's, and so on."""
        leaves, cells, children = np.tile(self.roots, len(x)), x.ravel(), self.children.ravel()
        moving = np.flatnonzero(self.term[leaves] >= 0)
        node, first_cell = leaves[moving], moving // len(self.roots) * x.shape[1]
        term = self.term[node]
        while len(moving):
            node = children.take(2 * node + (cells.take(first_cell + term) > self.threshold.take(node)))
            leaves[moving], term = node, self.term.take(node)
            if term.min() < 0:
                going_on = np.flatnonzero(term >= 0)
                moving, node, first_cell, term = (each.take(going_on) for each in (moving, node, first_cell, term))
        return leaves


class Grower:
    """Grows regression trees on the ranks of the terms, so that a random cut is as good in any unit."""

    def __init__(self, x: Floats, settings: "TreeEstimator", seed: int) -> None:
        from sklearn.tree import DecisionTreeRegressor

        self.cuts = np.full((x.shape[1], MOST_CUTS), np.inf)
        self.ranks = np.empty(x.shape, np.float32)
        for term, column in enumerate(x.T):
            distinct = np.unique(column)
            cuts = (distinct[1:] + distinct[:-1]) / 2
            if len(cuts) > MOST_CUTS:
                cuts = cuts[np.linspace(0, len(cuts) - 1, MOST_CUTS).round().astype(int)]
            self.cuts[term, : len(cuts)], self.ranks[:, term] = cuts, np.searchsorted(cuts, column)
        self.subsample, self.rng = settings.subsample, np.random.default_rng(seed)
        self.tree = DecisionTreeRegressor(
            splitter=settings.splits,
            max_depth=settings.depth,
            min_samples_leaf=settings.leaf_size(len(x)),
            max_features=settings.max_features or "sqrt",
            random_state=np.random.RandomState(self.rng.integers(2**32)),
        )

    def draw(self, among: Indices) -> Indices:
        """Return the `subsample` of these rows or patients, without replacement."""
        return self.rng.choice(among, min(math.ceil(self.subsample * len(among)), MOST_DRAWN), replace=False)

    def grow(self, rows: Indices, residuals: Floats) -> tuple[Any, Indices]:
        """Return a tree for these rows' `residuals`, [rows, columns], and the leaf of every row of the table.

        A residual is the events observed less those expected, which is the row's score in the log-rank test.
        """
        from sklearn import config_context

        with config_context(skip_parameter_validation=True):  # which would take longer than a small tree does
            self.tree.fit(self.ranks[rows], residuals, check_input=False)
        return self.tree.tree_, self.tree.tree_.apply(self.ranks)


@dataclass
class TreeModel(LossModel):
    estimator: "TreeEstimator"
    trees: list[Trees]  # of each cause
    held_out: Floats | None = None  # each training row's outputs from the trees that left it out, not saved

    def outputs(self, x: Floats) -> Floats:
        by_cause = zip(self.trees, self.loss.of_each_cause, strict=True)
        return np.hstack([self.estimator.outputs_of(trees.total(x), loss) for trees, loss in by_cause])

    def hazard_terms(self, x: Floats) -> tuple[list[str], Floats]:
        """Give the training rows their held-out risks. Those that followed their own times would fail any test."""
        if self.held_out is None or len(self.held_out) != len(x):
            return super().hazard_terms(x)
        return self._risk_term(self.held_out)

    @property
    def work(self) -> int:
        return WORK_PER_TREE * sum(len(trees.roots) for trees in self.trees)

    def arrays(self) -> Arrays:
        parts = [prefixed(f"cause{cause}.", vars(trees)) for cause, trees in enumerate(self.trees)]
        return {name: array for part in parts for name, array in part.items()}


class TreeEstimator(TableEstimator):
    """Each cause has trees of its own, which give the log of its hazard ratios. A baseline hazard makes them curves."""

    ignores = ("loss", "optimizer")
    supports = RIGHT_CENSORED
    uses_gpu = False

    trees: Annotated[int, Field(ge=1, le=100_000)]
    depth: PositiveInt | None
    min_leaf: PositiveInt | None
    max_features: Share | None
    subsample: Share
    splits: Literal["best", "random"]

    @abstractmethod
    def outputs_of(self, totals: Floats, loss: Loss) -> Floats:
        """Return the outputs for one cause's loss, given the sums of its trees' values."""

    def leaf_size(self, rows: int) -> int:
        return self.min_leaf or max(5, round(math.sqrt(rows) / 2.5))

    def load_table(self, inputs: Inputs, arrays: Arrays, state: dict[str, Any]) -> TreeModel:
        loss = Loss.restore(state["loss"])
        trees = [Trees(**under(f"cause{cause}.", arrays)) for cause in range(len(loss.of_each_cause))]
        return TreeModel(self, inputs, loss, trees)

    def about_trees(self, rows: int) -> str:
        """Return the sentence of the methods paragraph that says how each tree was grown."""
        tried = f"{self.max_features:.0%} of the terms" if self.max_features else "√p of the p terms"
        most = f" (at most {MOST_DRAWN:,})" if self.subsample * rows > MOST_DRAWN else ""
        return (
            f"Each tree was grown on a random {self.subsample:.0%} of its patients{most}, with at least "
            f"{self.leaf_size(rows)} rows in a leaf{f' and a depth of at most {self.depth}' if self.depth else ''}. "
            f"A node tried {'the best' if self.splits == 'best' else 'one random'} cut in each of {tried}."
        )
