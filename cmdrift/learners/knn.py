"""Nearest-neighbour votes, among a stream's latest rows or in the filtered sample."""

from typing import NamedTuple

import numpy as np

from cmdrift.arrays import Batch, Ints, Singles
from cmdrift.compiled import kernel
from cmdrift.neighbors import Points, Space, distances, nearest


class Neighbors(NamedTuple):
    """Arrays of (rows, k), nearest first. Missing neighbours have label -1 and an infinite gap."""

    labels: Ints
    gaps: Singles


@kernel
def no_neighbors(rows: int, k: int) -> Neighbors:
    return Neighbors(np.full((rows, k), -1, np.int64), np.full((rows, k), np.inf, np.float32))


@kernel
def latest_neighbors(past: Points, held: int, batch: Batch, space: Space, views: Ints) -> Neighbors:
    """Each row's neighbours in several views of the rows before it, side by side.

    A view is (how many of the latest rows, k, the earliest row allowed). The first `held` rows of
    `past` precede the batch, and a labelled batch follows them there. Distances are measured once.
    """
    reach = width = 0
    for view in range(len(views)):
        reach, width = max(reach, views[view, 0]), width + views[view, 1]
    neighbors = no_neighbors(len(batch.values), width)
    gaps, found = np.empty(reach, np.float32), np.empty(width, np.int64)
    for i in range(len(batch.values)):
        end = held + (i if len(batch.labels) else 0)
        start = end
        for view in range(len(views)):
            start = min(start, max(end - views[view, 0], views[view, 2], 0))
        distances(past.columns, start, batch.values[i], space, gaps[: end - start])
        column = 0
        for view in range(len(views)):
            first, k = max(end - views[view, 0], views[view, 2], 0), views[view, 1]
            for rank in range(nearest(gaps[first - start : end - start], found[:k])):
                neighbors.labels[i, column + rank] = past.labels[first + found[rank]]
                neighbors.gaps[i, column + rank] = gaps[first - start + found[rank]]
            column += k
    return neighbors


@kernel
def weighted_vote(
    neighbors: Neighbors, ranks: tuple[int, int], closest: Singles, out: Singles
) -> None:
    """Score classes by the neighbours of the given ranks.

    A neighbour counts for less the farther it is beyond `closest`, the nearest row that any view
    has. So a view that knows nothing near the row abstains.
    """
    for i in range(len(out)):
        for rank in range(ranks[0], ranks[1]):
            label, gap = neighbors.labels[i, rank], neighbors.gaps[i, rank]
            if label >= 0:
                out[i, label] += ((2 * closest[i] + 1e-12) / (gap + closest[i] + 1e-12)) ** 2
        for label in range(out.shape[1]):
            if out[i, label] > 0:
                out[i, label] = np.log(np.float32(1 + out[i, label] / 0.3))


@kernel
def plain_vote(neighbors: Neighbors, ranks: tuple[int, int], out: Singles) -> None:
    """Count the neighbours of the given ranks by class. The nearest wins a tie."""
    for i in range(len(out)):
        for rank in range(ranks[0], ranks[1]):
            label = neighbors.labels[i, rank]
            if label >= 0:
                out[i, label] += 1 if out[i, label] else 1 + 0.001 / (1 + rank - ranks[0])
