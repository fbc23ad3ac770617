"""A rolling random forest: its oldest trees are regrown on the latest rows."""

from typing import Any

import numpy as np

from cmdrift.learners.tree import TreeParams, Trees, grow, leaves_of
from cmdrift.numeric.arrays import Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import Scaling

TREES = 8
TREES_REGROWN = 2
NODES, DEPTH, SMALLEST_LEAF, BINS = 191, 10, 3, 16


@kernel
def forest_scores(trees: Trees, values: Singles, out: Singles) -> None:
    leaves, classes = leaves_of(trees, values), out.shape[1]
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


def regrow(trees: Trees, points: Points, scaling: Scaling, seed: Any) -> None:
    """Drop the oldest trees, which stand last, and grow new ones on samples of the points."""
    features, size = points.columns.shape
    classes, tried = int(points.labels.max()) + 1, min(features, 1 + round(1.5 * features**0.5))
    random = np.random.default_rng(seed)
    for part in (trees.child, trees.feature, trees.threshold):
        part[TREES_REGROWN:] = part[:-TREES_REGROWN]
    for tree in range(TREES_REGROWN):
        params = TreeParams(
            classes, DEPTH, SMALLEST_LEAF, BINS, tried, 0.0, int(random.integers(2**31))
        )
        grow(trees, tree, points, random.integers(size, size=(size,)), scaling, params)
