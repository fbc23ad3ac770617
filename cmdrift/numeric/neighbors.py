"""Distances and nearest neighbours.

Points are stored feature by feature, as (features, rows) in single precision, so that the
distances from one query to many rows vectorise without reordering any sum.
"""

from typing import Any, NamedTuple, get_args

import numpy as np

from cmdrift.config.method import Metric
from cmdrift.numeric.arrays import Floats, Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.simd import (
    WIDTH,
    absolute,
    at_most,
    filled,
    greatest,
    highest,
    least,
    load,
    lowest,
    ones,
    store,
)

EUCLIDEAN, MANHATTAN = 0, 1
LAST_KEY = 2**63 - 1
INFINITE_BITS = 0x7F800000
CLOSE_ENOUGH_BITS = 2**19  # about 5% of a float
LARGEST = 1e15  # its square still fits single precision
Search = Ints  # working memory for `nearest`


class Space(NamedTuple):
    """How distance is measured."""

    weights: Singles  # one per feature
    used: Ints  # the features of any weight
    metric: int

    def reweighted(self, weights: Floats | Singles) -> "Space":
        return space_of(weights, get_args(Metric)[self.metric])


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


@kernel
def transposed(table: Singles) -> Singles:
    """A copy, made a few lines at a time so that they stay in the cache."""
    turned = np.empty(table.shape[::-1], np.float32)
    for first in range(0, table.shape[1], 16):
        for line in range(len(table)):
            for at in range(unsigned(first), unsigned(min(first + 16, table.shape[1]))):
                turned[at, line] = table[line, at]
    return turned


def pooled(first: Points, second: Points) -> Points:
    return Points(
        np.concatenate((first.columns, second.columns), axis=1),
        np.concatenate((first.labels, second.labels)),
    )


def subset(points: Points, rows: Ints) -> Points:
    return Points(points.columns.take(rows, axis=1), points.labels[rows])


@inner
def _gaps(columns: Singles, start: int, query: Singles, space: Space, place: int) -> Any:
    """A vector of the weighted differences in one of the used features."""
    feature = unsigned(space.used[place])
    return (load(columns[feature], start, 0) - query[feature]) * space.weights[feature]


@inner
def distances(columns: Singles, start: int, query: Singles, space: Space, out: Singles) -> None:
    """Fill `out` with the distances from `query` to the rows from `start` on.

    Euclidean distances stay squared, which keeps their order.
    """
    for at in range(0, len(out), WIDTH):
        distance = filled(np.float32(0))
        if space.metric == EUCLIDEAN:
            for i in range(len(space.used)):
                gaps = _gaps(columns, start + at, query, space, i)
                distance += gaps * gaps
        else:
            for i in range(len(space.used)):
                gaps = absolute(_gaps(columns, start + at, query, space, i))
                distance = (
                    distance + gaps if space.metric == MANHATTAN else greatest(distance, gaps)
                )
        store(out, at, distance)


@inner
def distances_to_others(columns: Singles, row: int, space: Space, out: Singles) -> None:
    """The distances from one row to all, with its own set to infinity."""
    distances(columns, 0, columns[:, row], space, out)
    out[row] = np.inf


@kernel
def search_among(rows: int) -> Search:
    return np.empty(rows + 1, np.int64)


@inner
def bound_of(bits: Int32s, wanted: int) -> int:
    """A value that is at or a little above the `wanted` smallest, and finite.

    The rows are dealt into lanes. Bisection finds where `wanted` of the lanes' minima lie.
    """
    minima = filled(np.int32(INFINITE_BITS))
    for at in range(0, len(bits), WIDTH):
        minima = least(minima, load(bits, at, INFINITE_BITS))
    low = lowest(minima)
    high = min(highest(minima) if wanted <= WIDTH else INFINITE_BITS, INFINITE_BITS - 1)
    while high - low > CLOSE_ENOUGH_BITS:
        middle = (low + high) >> 1
        low, high = (low, middle) if ones(at_most(minima, middle)) >= wanted else (middle, high)
    return int(high)


@inner
def lowest_bit(mask: int) -> int:
    return int(ones((mask - 1) & ~mask))


@inner
def nearest(gaps: Singles, found: Ints, search: Search) -> int:
    """Fill `found` with the rows of the smallest gaps, nearest first, and return how many.

    The later row wins a tie, and infinite gaps are left out.
    """
    # Floats that are not negative order as their bits do, and integer minima vectorise.
    bits, wanted, count = gaps.view(np.int32), min(len(found), len(gaps)), 0
    if not wanted:
        return 0
    bound = bound_of(bits, len(found))
    search[:wanted].fill(LAST_KEY)  # the best so far. A key orders by gap, and then by age.
    for at in range((len(bits) - 1) // WIDTH * WIDTH, -1, -WIDTH):
        within = at_most(load(bits, at, INFINITE_BITS), bound)
        while within:
            row = at + lowest_bit(within)
            key = (np.int64(bits[unsigned(row)]) << 32) + len(bits) - row
            for rank in range(wanted):
                kept = search[rank]
                search[rank], key = min(kept, key), max(kept, key)
            within, count = within & (within - 1), count + 1
            if not within:  # earlier rows must be nearer than these, so ties cost nothing
                bound = min(bound, (search[unsigned(wanted - 1)] >> 32) - 1)
    for rank in range(min(count, wanted)):
        found[rank] = len(gaps) - (search[rank] & 0xFFFFFFFF)
    return min(count, wanted)
