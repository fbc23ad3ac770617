"""Nearest-neighbour votes, among a stream's latest rows or in the filtered sample."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Ints, MiniBatch, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.history import HistoryView
from cmdrift.numeric.neighbors import Space, distances, nearest, search_among

SHORT_MEMORY, MEDIUM_MEMORY = 32, 256
SHORT, MEDIUM = (0, 3), (3, 8)  # where each view's neighbours stand among a row's


class Neighbors(NamedTuple):
    """Arrays of (rows, k), nearest first. Missing neighbours have label -1 and an infinite gap."""

    labels: Ints
    gaps: Singles
    positions: Ints


@kernel
def no_neighbors(rows: int, k: int) -> Neighbors:
    labels, gaps = np.full((rows, k), -1, np.int64), np.full((rows, k), np.inf, np.float32)
    return Neighbors(labels, gaps, labels.copy())


@kernel
def latest_neighbors(past: HistoryView, batch: MiniBatch, space: Space) -> Neighbors:
    """Each row's neighbours in a short and a medium view of the rows before it.

    A labelled batch must be in the history already. Distances are measured once for both views.
    """
    (columns, labels), first, _ = past
    neighbors = no_neighbors(len(batch.values), MEDIUM[1])
    gaps, found = np.empty(MEDIUM_MEMORY, np.float32), np.empty(MEDIUM[1], np.int64)
    search = search_among(MEDIUM_MEMORY)
    for i in range(len(batch.values)):
        end = batch.position - first + (i if len(batch.labels) else 0)
        reach = min(MEDIUM_MEMORY, end)
        distances(columns, end - reach, batch.values[i], space, gaps[:reach])
        for memory, ranks in ((SHORT_MEMORY, SHORT), (MEDIUM_MEMORY, MEDIUM)):
            skipped = max(reach - memory, 0)
            for rank in range(nearest(gaps[skipped:reach], found[: ranks[1] - ranks[0]], search)):
                row = end - reach + skipped + found[rank]
                neighbors.labels[i, ranks[0] + rank] = labels[row]
                neighbors.gaps[i, ranks[0] + rank] = gaps[skipped + found[rank]]
                neighbors.positions[i, ranks[0] + rank] = first + row
    return neighbors


@kernel
def weighted_vote(
    neighbors: Neighbors, ranks: tuple[int, int], closest: Singles, out: Singles
) -> None:
    """Add the neighbours of the given ranks to their classes.

    A neighbour counts for less the farther it is beyond `closest`, the nearest row that any view
    has. So a view that knows nothing near the row abstains.
    """
    for i in range(len(out)):
        for rank in range(ranks[0], ranks[1]):
            label, gap = neighbors.labels[i, rank], neighbors.gaps[i, rank]
            if label >= 0:
                out[i, label] += ((2 * closest[i] + 1e-12) / (gap + closest[i] + 1e-12)) ** 2


@kernel
def plain_vote(neighbors: Neighbors, out: Singles) -> None:
    """Count the neighbours by class. The nearest wins a tie."""
    for i in range(len(out)):
        for rank in range(neighbors.labels.shape[1]):
            label = neighbors.labels[i, rank]
            if label >= 0:
                out[i, label] += 1 if out[i, label] else 1 + 0.001 / (1 + rank)
