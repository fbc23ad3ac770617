"""A classification tree, grown breadth first on histograms. The forest and the regions use it."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import FARTHEST, Scaling

LEAF = 0  # as a node's child: the root is no one's child


class Trees(NamedTuple):
    """Arrays of (trees, nodes). Rows above a node's threshold go to `child` + 1."""

    child: Int32s
    feature: Int32s  # at a leaf, its commonest class
    threshold: Singles  # at a leaf, that class's share

    @classmethod
    def empty(cls, trees: int, nodes: int) -> Self:
        shape = (trees, nodes)
        return cls(
            np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        )


class TreeParams(NamedTuple):
    classes: int
    depth: int
    smallest_leaf: int
    bins: int
    features_tried: int  # at each node, drawn by relevance; 0 tries all
    significance: float  # the least χ² of a split
    seed: int = 0


@inner
def _best_cut(table: Int32s, totals: Int32s, smallest: int) -> tuple[float, int]:
    """The last bin on the left of the purest cut, and the sum over both sides of count² / size."""
    size = 0
    for count in totals:
        size += count
    best, cut, on_left = 0.0, -1, 0
    for place in range(len(table) - 1):
        before, left, right, on_left = on_left, 0, 0, 0
        for label in range(len(totals)):
            count = table[place, label]
            table[place + 1, label] += count
            on_left += count
            left += count * count
            right += (totals[label] - count) * (totals[label] - count)
        if on_left > before and min(on_left, size - on_left) >= smallest:
            purity = left / on_left + right / (size - on_left)
            if purity > best:
                best, cut = purity, place
    return best, cut


@inner
def _gather(
    column: Singles, rows: Ints, reach: tuple[float, float], out: Singles
) -> tuple[float, float]:
    """Copy out some rows' values, clipped to `reach`, and return the least and the greatest."""
    high, low = floor, ceiling = reach
    for i in range(len(rows)):
        out[i] = value = min(max(column[unsigned(rows[i])], floor), ceiling)
        low, high = value if value < low else low, value if value > high else high
    return low, high


@inner
def _try_feature(
    values: Singles,
    span: tuple[float, float],
    labels: Int32s,
    totals: Int32s,
    table: Int32s,
    smallest: int,
) -> tuple[float, float]:
    """The purity of one feature's best cut, and its threshold."""
    low, high = span
    if high - low < 1e-20:
        return 0.0, 0.0
    per_unit = np.float32((len(table) - 0.01) / (high - low))
    table.fill(0)
    for i in range(len(values)):
        table[unsigned(np.int32((values[i] - low) * per_unit)), unsigned(labels[i])] += 1
    purity, cut = _best_cut(table, totals, smallest)
    return purity, float(low + (cut + 1) / per_unit)


@inner
def _drawn_feature(odds: Floats, draw: int) -> int:
    target, feature = uniform(draw) * odds[-1], 0
    for total in odds:
        feature += total <= target
    return feature


@inner
def _partition(column: Singles, rows: Ints, threshold: float) -> tuple[int, float]:
    """Put the rows at or below the threshold first. Return how many, and the middle of the gap."""
    left, below, above = 0, -np.inf, np.inf
    for i in range(len(rows)):
        row = rows[i]
        value = column[unsigned(row)]
        is_left = value <= threshold
        below, above = (
            max(below, value if is_left else below),
            min(above, above if is_left else value),
        )
        rows[i], rows[unsigned(left)] = rows[unsigned(left)], row
        left += is_left
    return left, (below + above) / 2


@kernel
def grow(
    trees: Trees, tree: int, points: Points, rows: Ints, scaling: Scaling, params: TreeParams
) -> Floats:
    """Grow one of `trees` anew on `rows`, reordering them. Return each feature's gain in purity."""
    child, feature_at, threshold_at = trees.child[tree], trees.feature[tree], trees.threshold[tree]
    features = len(points.columns)
    gains, odds = np.zeros(features), np.empty(features)
    for feature in range(features):
        odds[feature] = scaling.relevance[feature] + (odds[feature - 1] if feature else 0)
    spans = np.zeros((len(child), 3), np.int64)  # each node's first row, end row and depth
    spans[0, 1], nodes = len(rows), 1
    values, labels = np.empty(len(rows), np.float32), np.empty(len(rows), np.int32)
    totals = np.empty(params.classes, np.int32)
    table = np.empty((params.bins, params.classes), np.int32)
    for node in range(len(child)):
        start, end, depth = spans[node, 0], spans[node, 1], spans[node, 2]
        inside, size = rows[start:end], end - start
        totals.fill(0)
        for i in range(size):
            labels[i] = points.labels[unsigned(inside[i])]
            totals[unsigned(labels[i])] += 1
        commonest, purity = 0, 0.0
        for label in range(params.classes):
            commonest = label if totals[label] > totals[commonest] else commonest
            purity += float(totals[label]) ** 2 / max(size, 1)
        child[node], feature_at[node] = LEAF, commonest
        threshold_at[node] = totals[commonest] / max(size, 1)
        is_mixed = totals[commonest] < size and size >= 2 * params.smallest_leaf
        if not is_mixed or depth == params.depth or nodes + 2 > len(child):
            continue

        best, chosen, threshold = purity + params.significance * (1 - purity / size) + 1e-9, -1, 0.0
        bins = table[: max(size // 2, 8)]
        for tried in range(params.features_tried or features):
            draw = params.seed + node * features + tried
            feature = _drawn_feature(odds, draw) if params.features_tried else tried
            center, reach = scaling.center[feature], np.float32(FARTHEST) * scaling.scale[feature]
            span = _gather(
                points.columns[feature], inside, (center - reach, center + reach), values
            )
            after, cut = _try_feature(
                values[:size], span, labels, totals, bins, params.smallest_leaf
            )
            if after > best:
                best, chosen, threshold = after, feature, cut
        if chosen >= 0:
            left, threshold = _partition(points.columns[chosen], inside, threshold)
            child[node], feature_at[node], threshold_at[node] = nodes, chosen, threshold
            gains[chosen] += best - purity
            spans[nodes, 0], spans[nodes, 1], spans[nodes, 2] = start, start + left, depth + 1
            spans[nodes + 1, 0], spans[nodes + 1, 1] = start + left, end
            spans[nodes + 1, 2] = depth + 1
            nodes += 2
    return gains


@kernel
def leaves_of(trees: Trees, values: Singles) -> Ints:
    """The leaf that each row reaches in each tree, as (rows, trees)."""
    nodes = np.zeros((len(values), len(trees.child)), np.int64)
    for i in range(len(values)):
        moved = True
        # The trees descend in step, so that the processor overlaps their memory reads.
        while moved:
            moved = False
            for tree in range(len(trees.child)):
                node = unsigned(nodes[i, tree])
                child = trees.child[tree, node]
                is_split = child != LEAF
                value = values[i, unsigned(trees.feature[tree, node] * is_split)]
                below = child + (value > trees.threshold[tree, node])
                nodes[i, tree] = below if is_split else nodes[i, tree]
                moved |= is_split
    return nodes
