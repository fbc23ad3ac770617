"""A region in a few short rules, each a box on the features."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from cmdrift.arrays import Flags, Floats, Ints
from cmdrift.findings import Bound, Box, Majority
from cmdrift.learners.tree import LEAF, Growth, Trees, grow, leaves_of
from cmdrift.neighbors import Points
from cmdrift.scaling import Scaling

DEPTH = 4
MOST_RULES = 4
LEAST_INSIDE = 0.5  # of a box's rows, for it to stand as a rule
LEAST_GAIN = 0.1  # of the best feature's, for another to matter


def _paths(
    tree: Trees, node: int, sides: dict[int, Bound]
) -> Iterator[tuple[int, dict[int, Bound]]]:
    child, feature = int(tree.child[0, node]), int(tree.feature[0, node])
    if child == LEAF:
        yield node, sides
        return
    bound = sides.get(feature, Bound(feature, -math.inf, math.inf))
    threshold = float(tree.threshold[0, node])
    yield from _paths(tree, child, sides | {feature: bound._replace(high=threshold)})
    yield from _paths(tree, child + 1, sides | {feature: bound._replace(low=threshold)})


def _merge_alike_leaves(tree: Trees) -> None:
    """A split whose sides tell the same story only makes the rules longer."""
    child, label = tree.child[0], tree.feature[0]
    for node in np.flatnonzero(child)[::-1]:
        left, right = child[node], child[node] + 1
        if child[left] == child[right] == LEAF and label[left] == label[right]:
            child[node], label[node] = LEAF, label[left]


def _majority(labels: Ints) -> Majority | None:
    counts = np.bincount(labels)
    return (
        Majority(int(counts.argmax()), float(counts.max() / len(labels))) if len(labels) else None
    )


def _box(
    bounds: Iterable[Bound], rows: Flags, labels: Ints, is_current: Flags, origin: Floats
) -> Box:
    before, after, offsets = rows & ~is_current, rows & is_current, origin.tolist()
    return Box(
        tuple(Bound(c, low + offsets[c], high + offsets[c]) for c, low, high in bounds),
        _majority(labels[before]),
        _majority(labels[after]),
        float(before.sum() / (~is_current).sum()),
        float(after.sum() / is_current.sum()),
    )


def describe(
    points: Points, is_current: Flags, stories: Ints, scaling: Scaling, origin: Floats
) -> tuple[tuple[int, ...], tuple[Box, ...]]:
    """The columns that matter, and the boxes that cover most of a region.

    `stories` is 0 for rows outside the region. Inside, rows with different numbers get different
    rules, as when two classes swap.
    """
    tree, rows = Trees.empty(1, 2 ** (DEPTH + 1) - 1), len(stories)
    growth = Growth(int(stories.max()) + 1, DEPTH, max(rows // 100, 2), 64, 0, 15.0)
    gains = grow(tree, 0, points._replace(labels=stories), np.arange(rows), scaling, growth)
    telling = [
        int(c) for c in np.argsort(-gains, kind="stable") if gains[c] > LEAST_GAIN * gains.max()
    ]
    if (tree.feature[0][tree.child[0] == LEAF] > 0).any():
        _merge_alike_leaves(tree)
    leaves = leaves_of(tree, points.columns.T.copy())[:, 0]
    inside = np.bincount(leaves, stories > 0, tree.child.size)
    shares = inside / np.maximum(np.bincount(leaves, None, tree.child.size), 1)
    paths = sorted(_paths(tree, 0, {}), key=lambda path: -inside[path[0]])
    standing = [path for path in paths if shares[path[0]] >= min(LEAST_INSIDE, shares.max())]
    boxes = [
        _box(sides.values(), leaves == leaf, points.labels, is_current, origin)
        for leaf, sides in standing[:MOST_RULES]
        if inside[leaf]
    ]
    return tuple(telling), tuple(boxes)
