"""A region in a few short rules, each a box on the features."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmdrift.learners.tree import LEAF, TreeParams, Trees, grow, leaves_of
from cmdrift.numeric.arrays import Flags, Floats, Ints, grown
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import Scaling
from cmdrift.region.oblique import oblique_weights

DEPTH = 3
MOST_RULES = 4
LEAST_INSIDE = 0.5  # of a box's rows, for it to stand as a rule
LEAST_GAIN = 0.1  # of the best feature's, for another to matter


class Bound(NamedTuple):
    """low < column <= high. An open side is infinite."""

    column: int
    low: float
    high: float


class Oblique(NamedTuple):
    """low < a weighted sum of columns <= high."""

    weights: dict[int, float]
    low: float
    high: float


class Box(NamedTuple):
    """One rule of a region, and what happened inside it."""

    bounds: tuple[Bound, ...]  # none: everywhere
    before: list[int]  # rows of w_p in it, by class
    after: list[int]
    traffic_before: float  # share of w_p
    traffic: float  # share of w_c
    oblique: Oblique | None = None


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
    """A split whose sides are of the same group only makes the rules longer."""
    child, label = tree.child[0], tree.feature[0]
    for node in np.flatnonzero(child)[::-1]:
        left, right = child[node], child[node] + 1
        if child[left] == child[right] == LEAF and label[left] == label[right]:
            child[node], label[node] = LEAF, label[left]


def _bounds(
    sides: dict[int, Bound], weights: dict[int, float], origin: list[float]
) -> tuple[tuple[Bound, ...], Oblique | None]:
    """A path's tests, measured from 0 again. The column after the features is the oblique one."""
    offsets = [*origin, sum(weight * origin[column] for column, weight in weights.items())]
    bounds = {c: Bound(c, low + offsets[c], high + offsets[c]) for c, low, high in sides.values()}
    across = bounds.pop(len(origin), None)
    return tuple(bounds.values()), across and Oblique(weights, across.low, across.high)


def rules_of(
    points: Points, is_current: Flags, groups: Ints, scaling: Scaling, origin: Floats
) -> tuple[tuple[int, ...], tuple[Box, ...]]:
    """The columns that matter, and the boxes that cover most of a region.

    `groups` is 0 for rows outside the region. Inside, rows with different numbers get different
    rules, as when two classes swap.
    """
    rows, features = len(groups), len(origin)
    main_group = 1 + np.bincount(groups, minlength=2)[1:].argmax()
    weights = oblique_weights(points.columns, np.flatnonzero(groups == main_group), scaling)
    columns, scaling = grown(points.columns, features + 1), scaling.widened(features + 1)
    for column, weight in weights.items():
        columns[-1] += weight * columns[column]
        scaling.center[-1] += weight * scaling.center[column]
    scaling.scale[-1] = sum(abs(weight) * scaling.scale[c] for c, weight in weights.items())

    tree = Trees.empty(1, 2 ** (DEPTH + 1) - 1)
    params = TreeParams(int(groups.max()) + 1, DEPTH, max(rows // 100, 2), 64, 0, 15.0)
    gains = grow(tree, 0, Points(columns, groups), np.arange(rows), scaling, params)
    gains[list(weights)] += gains[-1]
    ranked = np.argsort(-gains[:-1], kind="stable")
    telling = ranked[gains[ranked] > LEAST_GAIN * gains.max()].tolist()
    if (tree.feature[0][tree.child[0] == LEAF] > 0).any():
        _merge_alike_leaves(tree)
    leaves = leaves_of(tree, columns.T.copy())[:, 0]
    inside = np.bincount(leaves, groups > 0, tree.child.size)
    shares = inside / np.maximum(np.bincount(leaves, None, tree.child.size), 1)
    paths = sorted(_paths(tree, 0, {}), key=lambda path: -inside[path[0]])
    # Rows by window, leaf and class.
    shape = 2, tree.child.size, int(points.labels.max()) + 1
    cells = (is_current * shape[1] + leaves) * shape[2] + points.labels
    counts = np.bincount(cells, None, math.prod(shape)).reshape(shape)
    sizes, least = counts.sum(axis=(1, 2)).tolist(), min(LEAST_INSIDE, shares.max())
    boxes: list[Box] = []
    for leaf, sides in paths:
        if inside[leaf] and shares[leaf] >= least and len(boxes) < MOST_RULES:
            bounds, oblique = _bounds(sides, weights, origin.tolist())
            before, after = counts[:, leaf].tolist()
            traffic = sum(before) / max(sizes[0], 1), sum(after) / max(sizes[1], 1)
            boxes.append(Box(bounds, before, after, *traffic, oblique))
    return tuple(telling), tuple(boxes)
