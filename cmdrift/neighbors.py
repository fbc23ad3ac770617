"""Distances and nearest neighbours.

Points are stored feature by feature, as (features, rows) in single precision, so that the
distances from one query to many rows vectorise without reordering any sum.
"""

from typing import NamedTuple, get_args

import numpy as np

from cmdrift.arrays import Floats, Ints, Singles
from cmdrift.compiled import kernel
from cmdrift.config import Metric

EUCLIDEAN, MANHATTAN = 0, 1
LANES = 64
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
def nearest(gaps: Singles, found: Ints) -> int:
    """Fill `found` with the rows of the smallest gaps, nearest first, and return how many.

    The later row wins a tie, and infinite gaps are left out. Rows are dealt into lanes; the
    k-th smallest of the lanes' minima bounds the answer, so only a few lanes are searched.
    """
    # Floats that are not negative order as their bits do, and integer minima vectorise.
    bits = gaps.view(np.int32)
    rows, wanted = len(bits), len(found)
    finite = np.int32(0x7F7FFFFF)
    minima = np.full(LANES, finite + 1, np.int32)
    for start in range(0, rows, LANES):
        chunk = bits[start : start + LANES]
        for lane in range(len(chunk)):
            minima[lane] = min(minima[lane], chunk[lane])
    bound = finite
    for lane in range(LANES):
        within = np.int32(0)
        for other in range(LANES):
            within = np.int32(within + (minima[other] <= minima[lane]))
        bound = min(bound, minima[lane] if within >= wanted else finite)

    count = 0
    for lane in range(LANES):
        if minima[lane] > bound:
            continue
        for row in range(lane, rows, LANES):
            if bits[np.uint64(row)] > bound:
                continue
            key = (np.int64(bits[row]) << 32) + (rows - row)
            if count == wanted and key > found[count - 1]:
                continue
            count = min(count + 1, wanted)
            slot = count - 1
            while slot > 0 and found[slot - 1] > key:
                found[slot] = found[slot - 1]
                slot -= 1
            found[slot] = key
    for slot in range(count):
        found[slot] = rows - (found[slot] & 0xFFFFFFFF)
    return count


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
