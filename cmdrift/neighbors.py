"""Distances and nearest neighbours.

Points are stored feature by feature, as (features, rows) in single precision, so that the
distances from one query to many rows vectorise without reordering any sum.
"""

from typing import NamedTuple, get_args

import numpy as np

from cmdrift.arrays import Floats, Ints, Members, Singles
from cmdrift.compiled import kernel, unsigned
from cmdrift.config import Metric

EUCLIDEAN, MANHATTAN = 0, 1
LANES = 64
INFINITE_BITS = 0x7F800000
LARGEST = 1e15  # its square still fits single precision


class Space(NamedTuple):
    """How distance is measured."""

    weights: Singles  # one per feature; features of weight 0 cost nothing
    metric: int


class Points(NamedTuple):
    """Labelled points."""

    columns: Singles  # (features, rows)
    labels: Ints


def space_of(weights: Floats | Singles, metric: Metric) -> Space:
    return Space(weights.astype(np.float32), get_args(Metric).index(metric))


def as_columns(values: Floats) -> Singles:
    """Lay out (rows, features) as the kernels want them."""
    return np.ascontiguousarray(values.clip(-LARGEST, LARGEST).T, dtype=np.float32)


def pooled(first: Points, second: Points) -> Points:
    return Points(np.hstack([first.columns, second.columns]), np.append(first[1], second[1]))


def subset(points: Points, rows: Ints) -> Points:
    return Points(points.columns.take(rows, axis=1), points.labels[rows])


@kernel
def distances(columns: Singles, start: int, query: Singles, space: Space, out: Singles) -> None:
    """Fill `out` with the distances from `query` to the rows from `start` on.

    Euclidean distances stay squared, which keeps their order.
    """
    count = len(out)
    for i in range(count):
        out[i] = 0
    for feature in range(len(query)):
        weight, value = space.weights[feature], query[feature]
        if weight == 0:
            continue
        column = columns[feature, start : start + count]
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


@kernel
def read_row(columns: Singles, row: int, out: Singles) -> None:
    for feature in range(len(out)):
        out[feature] = columns[feature, row]


@kernel
def _candidates(bits: Members, wanted: int, keys: Ints) -> int:
    """Fill `keys` with a few rows that include the `wanted` smallest, and return how many.

    Rows are dealt into lanes. The k-th smallest of the lanes' minima bounds the answer, so only
    a few lanes are searched. A key orders by gap, and then puts the later row first.
    """
    rows = len(bits)
    minima = np.full(LANES, INFINITE_BITS, np.int32)
    for start in range(0, rows, LANES):
        chunk = bits[start : start + LANES]
        for lane in range(len(chunk)):
            minima[lane] = min(minima[lane], chunk[lane])
    bound = np.int32(INFINITE_BITS - 1)
    for lane in range(LANES):
        within = np.int32(0)
        for other in range(LANES):
            within = np.int32(within + (minima[other] <= minima[lane]))
        bound = min(bound, minima[lane] if within >= wanted else bound)
    lanes = 0
    for lane in range(LANES):
        is_searched = minima[lane] <= bound
        minima[unsigned(lanes)] = lane
        lanes += is_searched
    count = 0
    for start in range(0, rows, LANES):
        for lane in minima[:lanes]:
            row = start + lane
            if row < rows:
                keys[unsigned(count)] = row
                count += bits[unsigned(row)] <= bound
    for i in range(count):
        keys[i] = (np.int64(bits[unsigned(keys[i])]) << 32) + rows - keys[i]
    return count


@kernel
def nearest(gaps: Singles, found: Ints) -> int:
    """Fill `found` with the rows of the smallest gaps, nearest first, and return how many.

    The later row wins a tie, and infinite gaps are left out.
    """
    keys = np.empty(len(gaps) + 1, np.int64)
    # Floats that are not negative order as their bits do, and integer minima vectorise.
    count = _candidates(gaps.view(np.int32), len(found), keys)
    if count > LANES + len(found):
        count = _drop_largest(keys[:count], len(found))
    for key in keys[:count]:
        rank = 0
        for i in range(count):
            rank += keys[i] < key
        if rank < len(found):
            found[unsigned(rank)] = len(gaps) - (key & 0xFFFFFFFF)
    return min(count, len(found))


@kernel
def _drop_largest(keys: Ints, wanted: int) -> int:
    """Move the `wanted` smallest keys to the front. Many ties leave too many to rank."""
    for slot in range(wanted):
        best = slot
        for i in range(slot, len(keys)):
            best = i if keys[i] < keys[best] else best
        keys[slot], keys[best] = keys[best], keys[slot]
    return wanted


@kernel
def distances_to_others(columns: Singles, row: int, space: Space, out: Singles) -> None:
    """The distances from one row to all, with its own set to infinity."""
    query = np.empty(len(columns), np.float32)
    read_row(columns, row, query)
    distances(columns, 0, query, space, out)
    out[row] = np.inf


@kernel
def neighbor_table(columns: Singles, rows: Ints, space: Space, count: int) -> Ints:
    """The `count` nearest other rows to each of `rows`, padded with -1."""
    table = np.full((len(rows), count), -1, np.int64)
    gaps = np.empty(columns.shape[1], np.float32)
    for i in range(len(rows)):
        distances_to_others(columns, rows[i], space, gaps)
        nearest(gaps, table[i])
    return table
