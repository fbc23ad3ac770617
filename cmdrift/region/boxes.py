"""A union of segments that covers the rows of positive gain."""

import numpy as np

from cmdrift.detectors.statistics.segments import (
    AT_MOST,
    MISSING,
    UNUSED,
    Found,
    Segment,
    Task,
    covered,
    rows_in,
    search,
)
from cmdrift.numeric.arrays import Floats, Singles
from cmdrift.numeric.compiled import kernel

STARTS = 3
LEAST_GAIN = 4.0  # beyond its cost, of each segment after the first


@kernel
def _likeliest_edge(values: Singles, gains: Singles, side: int) -> float:
    """The median of an edge's posterior, midway between two values. `values` is ascending."""
    sums, total = np.full(len(values) + 1, -np.inf), 0.0
    for i in range(len(values)):
        total += gains[i] if side == AT_MOST else -gains[i]
        if i + 1 == len(values) or values[i + 1] > values[i]:
            sums[i + 1] = total
    sums[0] = 0
    weights = np.cumsum(np.exp(sums - sums.max()))
    cut = np.searchsorted(weights, weights[-1] / 2)
    if cut in (0, len(values)):
        return np.nan
    middle = values[cut - 1] + (values[cut] - values[cut - 1]) / np.float32(2)
    return float(middle if middle < values[cut] else values[cut - 1])


def _polished(columns: Singles, gains: Singles, costs: Floats, segment: Segment) -> Found:
    """Move each edge to its best place, and drop the conditions that don't pay their cost."""
    rows, cost = rows_in(columns, segment, 0, len(gains)), 0.0
    gains = gains[:, gains[rows].sum(axis=0).argmax()]
    for at in np.flatnonzero(segment.columns != UNUSED):
        column, segment.columns[at] = segment.columns[at], UNUSED
        wider = rows_in(columns, segment, 0, len(gains))
        segment.columns[at] = column
        if segment.sides[at] != MISSING:
            values = columns[column, wider]
            order = values.argsort(kind="stable")[: np.count_nonzero(values == values)]
            edge = _likeliest_edge(values[order], gains[wider[order]], segment.sides[at])
            segment.edges[at] = segment.edges[at] if np.isnan(edge) else edge
        rows = rows_in(columns, segment, 0, len(gains))
        if gains[rows].sum(dtype=float) - gains[wider].sum(dtype=float) < costs[column] / 2:
            segment.columns[at], rows = UNUSED, wider
        else:
            cost += costs[column]
    return Found(segment, float(gains[rows].sum(dtype=float)), cost, 0)


def cover(
    columns: Singles, gains: Singles, costs: Floats, most: int
) -> tuple[list[Segment], float]:
    """Take the best segment of the rows that are left, again and again. Also their net gain."""
    segments: list[Segment] = []
    net = 0.0
    while len(segments) < most and (gains[:, 0] > 0).any():
        found = search(Task(columns, gains, costs, 0, True), STARTS)
        found = _polished(columns, gains, costs, found.segment)
        if found.gain - found.cost <= (LEAST_GAIN if segments else 0):
            break
        segments.append(found.segment)
        net += found.gain - found.cost
        left = np.flatnonzero(~covered(columns, segments[-1:]))
        columns, gains = columns.take(left, axis=1), gains[left]
    return segments, net
