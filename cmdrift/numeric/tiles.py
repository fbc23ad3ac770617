"""The nearest neighbours of many rows among the same points.

The points are first cut into tiles of one vector's rows, which lie together in memory. Each tile
then serves two rows at a time. The results are those of `distances` and `nearest`, bit for bit.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.neighbors import (
    EUCLIDEAN,
    INFINITE_BITS,
    Search,
    Space,
    bound_of,
    distances,
    lowest_bit,
    nearest,
    search_among,
)
from cmdrift.numeric.simd import WIDTH, at_most, filled, load, ones, store

MOST_RANKED = 2 * WIDTH


class Neighborhoods(NamedTuple):
    table: Int32s  # each row's nearest others, padded with -1
    gaps: Singles  # their distances, padded with infinity


@inner
def _measure_two(tiles: Singles, pair: Singles, weights: Singles, out: Singles) -> None:
    """Squared Euclidean distances. Without `weights`, all are 1."""
    for number in range(len(tiles)):
        tile = tiles[number]
        first = second = filled(np.float32(0))
        if len(weights):
            for i in range(pair.shape[1]):
                values = load(tile, i * WIDTH, 0)
                one, other = (values - pair[0, i]) * weights[i], (values - pair[1, i]) * weights[i]
                first, second = first + one * one, second + other * other
        else:
            for i in range(pair.shape[1]):
                values = load(tile, i * WIDTH, 0)
                one, other = values - pair[0, i], values - pair[1, i]
                first, second = first + one * one, second + other * other
        store(out[0], number * WIDTH, first)
        store(out[1], number * WIDTH, second)


@inner
def _rank(bits: Int32s, found: Ints, queue: Search, picked: Int32s) -> bool:
    """Fill `found` as `nearest` would, if there are few candidates, enough, and none are tied.

    To keep the loops free of branches, each stretch of rows gives up one candidate at a time,
    and queues again while it has more.
    """
    bound, queued, count = bound_of(bits, len(found)), 0, 0
    for at in range(0, len(bits), WIDTH):
        within = at_most(load(bits, at, INFINITE_BITS), bound)
        queue[unsigned(queued)] = (at << WIDTH) + within
        queued, count = queued + (within != 0), count + ones(within)
    if not len(found) <= count <= MOST_RANKED:
        return False
    rows, near = picked[0], picked[1]
    near[:] = INFINITE_BITS
    for i in range(count):
        stretch = queue[i]
        rows[i] = (stretch >> WIDTH) + lowest_bit(stretch)
        near[i] = bits[unsigned(rows[i])]
        queue[unsigned(queued)] = stretch & (stretch - 1)
        queued += (stretch & (stretch - 1)) % 2**WIDTH != 0
    first, second, ranks = load(near, 0, 0), load(near, WIDTH, 0), 0
    for i in range(count):
        rank = ones(at_most(first, near[i]) + (at_most(second, near[i]) << WIDTH)) - 1
        queue[unsigned(rank)], ranks = rows[i], ranks + rank
    for rank in range(len(found)):
        found[rank] = queue[rank]
    return 2 * ranks == count * (count - 1)  # tied rows all get the last of their ranks


@kernel
def neighborhoods(columns: Singles, rows: Ints, space: Space, count: int) -> Neighborhoods:
    """The `count` nearest other rows to each of `rows`."""
    size, used, is_tiled = columns.shape[1], space.used, space.metric == EUCLIDEAN
    tiles = np.empty((-(-size // WIDTH) if is_tiled else 0, len(used) * WIDTH), np.float32)
    weights, is_weighted = np.empty(len(used), np.float32), False
    for i in range(len(used)):
        weights[i] = space.weights[used[i]]
        is_weighted |= weights[i] != 1
        for number in range(len(tiles)):
            store(tiles[number], i * WIDTH, load(columns[used[i]], number * WIDTH, 0))
    weights = weights[: len(used) * is_weighted]
    table, gaps = np.empty((len(rows), count), np.int32), np.empty((len(rows), count), np.float32)
    pair, both = np.zeros((2, len(used)), np.float32), np.empty((2, size), np.float32)
    found, picked = np.empty(count, np.int64), np.empty((2, MOST_RANKED), np.int32)
    search, ties = search_among(size + MOST_RANKED), 0
    for at, row in enumerate(rows):
        own = both[at % 2]
        if not is_tiled:
            distances(columns, 0, columns[:, row], space, own)
        elif at % 2 == 0:
            for i in range(len(used)):
                pair[0, i] = columns[used[i], row]
                pair[1, i] = columns[used[i], rows[min(at + 1, len(rows) - 1)]]
            _measure_two(tiles, pair, weights, both)
        own[row], listed = np.inf, count
        # Where most rows have ties, ranking is not worth trying.
        if 2 * ties > at + 4 or not _rank(own.view(np.int32), found, search, picked):
            listed, ties = nearest(own, found, search), ties + 1
        for rank in range(count):
            table[at, rank] = found[rank] if rank < listed else -1
            gaps[at, rank] = own[unsigned(found[rank])] if rank < listed else np.inf
    return Neighborhoods(table, gaps)
