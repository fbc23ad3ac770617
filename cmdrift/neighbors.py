"""Distances and nearest neighbours.

Points are stored feature by feature, as (features, rows) in single precision, so that the
distances from one query to many rows vectorise without reordering any sum.
"""

from typing import NamedTuple, get_args

import numpy as np

from cmdrift.arrays import Floats, Ints, Members, Singles
from cmdrift.compiled import inner, kernel, unsigned
from cmdrift.config import Metric

EUCLIDEAN, MANHATTAN = 0, 1
LANES = 64
INFINITE_BITS = 0x7F800000
CLOSE_ENOUGH_BITS = 2**19  # about 5% of a float
LARGEST = 1e15  # its square still fits single precision


class Space(NamedTuple):
    """How distance is measured."""

    weights: Singles  # one per feature
    used: Ints  # the features of any weight
    metric: int

    def reweighted(self, weights: Floats | Singles) -> "Space":
        return Space(weights.astype(np.float32), np.flatnonzero(weights), self.metric)


class Search(NamedTuple):
    """Working memory for `nearest`."""

    minima: Members  # one per lane
    keys: Ints


class Points(NamedTuple):
    """Labelled points."""

    columns: Singles  # (features, rows)
    labels: Ints


def space_of(weights: Floats | Singles, metric: Metric) -> Space:
    return Space(
        weights.astype(np.float32), np.flatnonzero(weights), get_args(Metric).index(metric)
    )


def as_columns(values: Floats) -> Singles:
    """Lay out (rows, features) as the kernels want them."""
    return np.ascontiguousarray(values.clip(-LARGEST, LARGEST).T, dtype=np.float32)


def pooled(first: Points, second: Points) -> Points:
    return Points(np.hstack([first.columns, second.columns]), np.append(first[1], second[1]))


def subset(points: Points, rows: Ints) -> Points:
    return Points(points.columns.take(rows, axis=1), points.labels[rows])


@inner
def _add_four_squares(
    columns: Singles, start: int, query: Singles, weights: Singles, four: Ints, out: Singles
) -> None:
    """The same sums as one feature at a time gives, with a quarter of the passes over `out`."""
    a, b, c, d = four[0], four[1], four[2], four[3]
    terms = (
        (columns[a, start:], query[a], weights[a]),
        (columns[b, start:], query[b], weights[b]),
        (columns[c, start:], query[c], weights[c]),
        (columns[d, start:], query[d], weights[d]),
    )
    for i in range(len(out)):
        total = out[i]
        for column, value, weight in terms:
            gap = weight * (column[i] - value)
            total += gap * gap
        out[i] = total


@inner
def distances(columns: Singles, start: int, query: Singles, space: Space, out: Singles) -> None:
    """Fill `out` with the distances from `query` to the rows from `start` on.

    Euclidean distances stay squared, which keeps their order.
    """
    count, used = len(out), space.used
    for i in range(count):
        out[i] = 0
    while space.metric == EUCLIDEAN and len(used) >= 4:
        _add_four_squares(columns, start, query, space.weights, used, out)
        used = used[4:]
    for feature in used:
        column, value, weight = columns[feature, start:], query[feature], space.weights[feature]
        if space.metric == EUCLIDEAN:
            for i in range(count):
                gap = weight * (column[i] - value)
                out[i] += gap * gap
        elif space.metric == MANHATTAN:
            for i in range(count):
                out[i] += weight * abs(column[i] - value)
        else:
            for i in range(count):
                out[i] = max(out[i], weight * abs(column[i] - value))


@inner
def distances_to_others(columns: Singles, row: int, space: Space, out: Singles) -> None:
    """The distances from one row to all, with its own set to infinity."""
    distances(columns, 0, columns[:, row], space, out)
    out[row] = np.inf


@kernel
def search_among(rows: int) -> Search:
    return Search(np.empty(LANES, np.int32), np.empty(rows + 1, np.int64))


@inner
def _lane_minima(bits: Members, minima: Members) -> None:
    """Deal the rows into lanes, and take the least of each."""
    rows, start = len(bits), 0
    for lane in range(len(minima)):
        minima[lane] = INFINITE_BITS
    while start + 4 * LANES <= rows:
        for lane in range(len(minima)):
            least = minima[lane]
            for deal in range(4):
                least = min(least, bits[unsigned(start + deal * LANES + lane)])
            minima[lane] = least
        start += 4 * LANES
    for rest in range(start, rows, LANES):
        for lane in range(min(rows - rest, LANES)):
            minima[lane] = min(minima[lane], bits[unsigned(rest + lane)])


@inner
def _bound(minima: Members, wanted: int) -> int:
    """By bisection, a value a little above the `wanted` smallest minima."""
    low, high = np.int32(INFINITE_BITS), np.int32(0 if wanted <= len(minima) else INFINITE_BITS)
    for lane in range(len(minima)):
        low, high = min(low, minima[lane]), max(high, minima[lane])
    high = min(high, np.int32(INFINITE_BITS - 1))
    while high - low > CLOSE_ENOUGH_BITS:
        middle, within = np.int32((low + high) >> 1), np.int32(0)
        for lane in range(len(minima)):
            within = np.int32(within + (minima[lane] <= middle))
        low, high = (low, middle) if within >= wanted else (middle, high)
    return int(high)


@inner
def _candidates(bits: Members, wanted: int, search: Search) -> int:
    """Fill the keys with a few rows that include the `wanted` smallest, and return how many.

    The k smallest minima of the lanes bound the answer, so only a few lanes are searched.
    A key orders by gap, and then puts the later row first.
    """
    rows, minima, keys = len(bits), search.minima[: len(bits)], search.keys
    _lane_minima(bits, minima)
    bound = _bound(minima, wanted)
    lanes = 0
    for lane in range(len(minima)):
        is_searched = minima[lane] <= bound
        minima[unsigned(lanes)] = lane
        lanes += is_searched
    count = 0
    for i in range(lanes):
        row = np.int64(minima[i])
        while row < rows:
            keys[unsigned(count)] = row
            count += bits[unsigned(row)] <= bound
            row += LANES
    for i in range(count):
        keys[i] = (np.int64(bits[unsigned(keys[i])]) << 32) + rows - keys[i]
    return count


@inner
def _keep_smallest(keys: Ints, wanted: int) -> int:
    """Move the `wanted` smallest keys to the front. Many ties leave too many to rank."""
    last = -1
    for _ in range(wanted):
        least = 2**63 - 1
        for i in range(len(keys)):
            least = min(least, keys[i] if keys[i] > last else 2**63 - 1)
        last = least
    count = 0
    for i in range(len(keys)):
        key = keys[unsigned(count)] = keys[i]
        count += key <= last
    return count


@inner
def nearest(gaps: Singles, found: Ints, search: Search) -> int:
    """Fill `found` with the rows of the smallest gaps, nearest first, and return how many.

    The later row wins a tie, and infinite gaps are left out.
    """
    # Floats that are not negative order as their bits do, and integer minima vectorise.
    count, keys = _candidates(gaps.view(np.int32), len(found), search), search.keys
    if count > LANES + len(found):
        count = _keep_smallest(keys[:count], len(found))
    for key in keys[:count]:
        rank = 0
        for i in range(count):
            rank += keys[i] < key
        if rank < len(found):
            found[unsigned(rank)] = len(gaps) - (key & 0xFFFFFFFF)
    return min(count, len(found))


@kernel
def neighbor_table(columns: Singles, rows: Ints, space: Space, count: int) -> Ints:
    """The `count` nearest other rows to each of `rows`, padded with -1."""
    table = np.full((len(rows), count), -1, np.int64)
    gaps, search = np.empty(columns.shape[1], np.float32), search_among(columns.shape[1])
    for i in range(len(rows)):
        distances_to_others(columns, rows[i], space, gaps)
        nearest(gaps, table[i], search)
    return table
