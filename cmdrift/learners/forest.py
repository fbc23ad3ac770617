"""A rolling random forest: its oldest trees are regrown on the latest rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.arrays import Ints, Singles
from cmdrift.compiled import kernel
from cmdrift.learners.tree import Growth, Trees, grow, leaves_of
from cmdrift.neighbors import Points
from cmdrift.scaling import Scaling

TREES = 8
TREES_REGROWN = 2
NODES = 191


@kernel
def _vote(trees: Trees, leaves: Ints, out: Singles) -> None:
    classes = out.shape[1]
    for i in range(len(leaves)):
        undecided = 0.0
        for tree in range(leaves.shape[1]):
            share = trees.threshold[tree, leaves[i, tree]]
            rest = (1 - share) / max(classes - 1, 1) if share > 0 else 0.0
            out[i, trees.feature[tree, leaves[i, tree]]] += share - rest
            undecided += rest
        for label in range(classes):
            if out[i, label] != 0:
                out[i, label] = np.log1p(out[i, label] / (undecided + 0.05 * leaves.shape[1]))


@dataclass
class Forest:
    trees: Trees
    grown: int = 0

    @classmethod
    def empty(cls) -> Self:
        return cls(Trees.empty(TREES, NODES))

    def regrow(self, points: Points, scaling: Scaling, seed: int) -> None:
        features, size = points.columns.shape
        tried = min(features, 1 + round(1.5 * features**0.5))
        random = np.random.default_rng([seed, self.grown])
        for _ in range(TREES_REGROWN):
            growth = Growth(
                int(points.labels.max()) + 1, 10, 3, 16, tried, 0.0, int(random.integers(2**31))
            )
            rows = random.integers(size, size=(size,))
            grow(self.trees, self.grown % TREES, points, rows, scaling, growth)
            self.grown += 1

    def score(self, values: Singles, out: Singles) -> None:
        _vote(self.trees, leaves_of(self.trees, values), out)
