"""A rolling random forest: its oldest tree is regrown on the latest rows."""

import numpy as np

from cmdrift.learners.tree import TreeParams, Trees, grow, leaves_of
from cmdrift.numeric.arrays import Ints, Singles
from cmdrift.numeric.compiled import kernel, uniform
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import Scaling

TREES = 6
LONG_MEMORY, DRAWN_ROWS = 1536, 700  # a tree grows on so many of so many latest rows
MOST_TRIED = 16  # features at a node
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


def regrow(trees: Trees, points: Points, scaling: Scaling, seed: int) -> None:
    """Drop the oldest tree, which stands last, and grow a new one on some of the points."""
    features, classes = len(points.columns), int(points.labels.max()) + 1
    tried = min(features, 1 + round(1.5 * features**0.5), MOST_TRIED)
    for part in (trees.child, trees.feature, trees.threshold):
        part[1:] = part[:-1]
    params = TreeParams(classes, DEPTH, SMALLEST_LEAF, BINS, tried, 0.0, seed)
    grow(trees, 0, points, _drawn(len(points.labels), seed), scaling, params)


@kernel
def _drawn(size: int, seed: int) -> Ints:
    """About DRAWN_ROWS of so many rows, or all of fewer."""
    rows, count = np.empty(size, np.int64), 0
    for row in range(size):
        rows[count] = row
        count += int(uniform(seed - row) * size < DRAWN_ROWS)
    return rows[:count]
