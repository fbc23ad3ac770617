"""Segments of a few conditions, and a greedy search for the one in which a rate rose most.

Each row has a chance of an event, such as an error, and the event happens or not. A row's gain is
the log-likelihood ratio of "a share of the non-events became events". Gains add up, so the best
segment is the one with the highest sum, less a cost for each condition that it took to name it.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.simd import (
    WIDTH,
    as_singles,
    counted,
    filled,
    greatest,
    highest,
    load,
    store,
    where_reached,
)

RISES = (0.07, 0.35, 0.8)  # the shares of non-events that became events; a row has a gain for each
AT_MOST, ABOVE, MISSING = 0, 1, 2
UNUSED = -1
MOST_CONDITIONS = 5
# The condition that each step of the search chooses, or chooses again given the others.
STEPS = (0, 1, 0, 2, 1, 3, 0, 4, 2, 1)
SHORTLIST = 12  # columns that are tried after the first step, for each start


class Segment(NamedTuple):
    """The rows that meet all of some conditions. A missing value meets only MISSING."""

    columns: Ints  # or UNUSED
    sides: Ints
    edges: Singles


class Task(NamedTuple):
    """A search among the rows from `first` up to the last that has gains."""

    columns: Singles
    gains: Singles  # positive for an event, and the same for all other rows
    costs: Floats  # of a condition on each column
    first: int
    is_whole: bool  # or else the search also finds the row from which the segment counts


class Found(NamedTuple):
    segment: Segment
    gain: float
    cost: float
    start: int  # the first row that counts


@kernel
def everywhere() -> Segment:
    size = MOST_CONDITIONS
    return Segment(np.full(size, UNUSED), np.zeros(size, np.int64), np.zeros(size, np.float32))


@kernel
def rows_in(columns: Singles, segment: Segment, start: int, end: int) -> Ints:
    """The rows from `start` up to `end` that lie in the segment."""
    is_inside = np.ones(max(end - start, 0), np.bool_)
    for at in range(MOST_CONDITIONS):
        if segment.columns[at] != UNUSED:
            values = columns[segment.columns[at]][start:end]
            side, edge = segment.sides[at], segment.edges[at]
            for i in range(len(values)):
                is_met = values[i] <= edge if side == AT_MOST else values[i] > edge
                is_inside[i] &= np.isnan(values[i]) if side == MISSING else is_met
    rows, count = np.empty(len(is_inside), np.int64), 0
    for i in range(len(rows)):
        rows[unsigned(count)] = start + i
        count += is_inside[i]
    return rows[:count]


def covered(columns: Singles, segments: list[Segment]) -> Flags:
    """Which rows lie in any of the segments."""
    is_inside = np.zeros(columns.shape[1], np.bool_)
    for segment in segments:
        is_inside[rows_in(columns, segment, 0, len(is_inside))] = True
    return is_inside


@inner
def gain_of(chance: float, is_event: bool, rise: float) -> float:
    return float(np.log(np.float32(1 + rise * (1 / chance - 1) if is_event else 1 - rise)))


@kernel
def gains_of(chances: Singles, is_event: Flags, first: int, least: float = RISES[0]) -> Singles:
    """As (rows, rises), for rows that are numbered from `first`. `least` is the lowest rise."""
    gains = np.empty((first + len(chances), len(RISES)), np.float32)
    for which, rise in enumerate((least, RISES[1], RISES[2])):
        loss = gain_of(1.0, False, rise)
        for i in range(len(chances)):
            gains[first + i, which] = gain_of(chances[i], True, rise) if is_event[i] else loss
    return gains


@inner
def _best_tail(gains: Singles, rows: Ints, is_whole: bool) -> tuple[float, int]:
    """The highest gain of the rows from some row on, or of them all, and that row's place."""
    low = middle = high = best = np.float32(0)
    place = len(rows)
    for i in range(len(rows) - 1, -1, -1):
        row = unsigned(rows[i])
        low, middle, high = low + gains[row, 0], middle + gains[row, 1], high + gains[row, 2]
        if max(low, middle, high) > best and (i == 0 or not is_whole):
            best, place = max(low, middle, high), i
    return np.float64(best), place


class _Split(NamedTuple):
    """Some rows, by whether they are events."""

    events: Ints
    others: Ints
    loss: Singles  # the gains of each of the others
    totals: Singles  # of all their gains


@kernel
def _split(gains: Singles, rows: Ints) -> _Split:
    events, others, count = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), 0
    for i, row in enumerate(rows):
        events[unsigned(count)] = others[unsigned(i - count)] = row
        count += gains[unsigned(row), 0] > 0
    loss = gains[others[0]] if count < len(rows) else np.zeros(len(RISES), np.float32)
    totals = np.empty(len(RISES), np.float32)
    for which in range(len(RISES)):
        total = np.float32(len(rows) - count) * loss[which]
        for row in events[:count]:
            total += gains[unsigned(row), which]
        totals[which] = total
    return _Split(events[:count], others[: len(rows) - count], loss, totals)


@inner
def _best_cut(
    column: Singles, rows: _Split, gains: Singles, scratch: Singles
) -> tuple[float, int, float]:
    """The gain, side and edge of a column's best condition. `scratch[0]` holds the edges to try.

    The last edge is infinite, so its lane sums all the rows that have a value.
    """
    events, others, loss, totals = rows
    edges, tally = load(scratch[0], 0, 0), filled(np.int32(0))
    for i in range(len(others)):
        tally = counted(tally, edges, column[unsigned(others[i])])
    counts = as_singles(tally)
    low, middle, high = counts * loss[0], counts * loss[1], counts * loss[2]
    for i in range(len(events)):
        row = unsigned(events[i])
        low += where_reached(edges, column[row], gains[row, 0])
        middle += where_reached(edges, column[row], gains[row, 1])
        high += where_reached(edges, column[row], gains[row, 2])
    below = above = filled(np.float32(-np.inf))
    if_missing = np.float32(0)
    for which, sums in enumerate((low, middle, high)):
        store(scratch[1], 0, sums)
        present = scratch[1, -1]
        below, above = greatest(below, sums), greatest(above, filled(present) - sums)
        if_missing = max(if_missing, totals[which] - present)
    best = max(highest(below), highest(above))
    if if_missing > best:
        return np.float64(if_missing), MISSING, 0.0
    side, lane = AT_MOST if highest(below) == best else ABOVE, 0
    store(scratch[1], 0, below if side == AT_MOST else above)
    while scratch[1, lane] < best:
        lane += 1
    return np.float64(best), side, np.float64(scratch[0, lane])


@kernel
def _best_condition(task: Task, rows: Ints, tried: Ints, returns: Floats) -> tuple[int, int, float]:
    """The column, side and edge that add most gain for their cost. Fills in each one's return."""
    columns, gains, costs = task.columns, task.gains, task.costs
    split, best, most = _split(gains, rows), (UNUSED, AT_MOST, 0.0), 1e-3
    events, count = split.events, len(split.events)
    if not count:
        return best
    # The best edges lie at events, or just below them.
    picks = np.array([events[lane * count // (WIDTH - 1)] for lane in range(WIDTH - 1)])
    scratch, plain = np.full((2, WIDTH), np.inf, np.float32), max(split.totals.max(), 0)
    for column in tried:
        for lane in range(WIDTH - 1):
            value = columns[column, unsigned(picks[lane])]
            step = (abs(value) * np.float32(2e-7) + np.float32(1e-30)) * np.float32(lane & 1)
            scratch[0, lane] = np.float32(np.inf) if np.isnan(value) else value - step
        gain, side, edge = _best_cut(columns[column], split, gains, scratch)
        returns[column] = (gain - plain) / costs[column]
        if returns[column] > most:
            best, most = (column, side, edge), returns[column]
    return best


@kernel
def _grown(task: Task, tried: Ints, opening: Ints, best: Found) -> Found:
    """Start from a condition on one of the `opening` columns. Return `best` unless it is beaten."""
    columns, gains, costs, first, is_whole = task
    end, since, segment, net = len(gains), first, everywhere(), 0.0
    returns, gain = np.zeros(len(costs)), 0.0
    # Choosing a condition again gives the same one, until the others change. Last: a new one.
    is_settled = np.zeros(MOST_CONDITIONS + 1, np.bool_)
    for step, at in enumerate(STEPS):
        was = segment.columns[at], segment.sides[at], segment.edges[at]
        if not is_settled[at if was[0] != UNUSED else -1]:
            segment.columns[at], earlier = UNUSED, since
            rows = rows_in(columns, segment, since, end)
            column, side, edge = _best_condition(task, rows, tried if step else opening, returns)
            is_worth = column != UNUSED and returns[column] > 0.5
            if is_worth or (column != UNUSED and step < 2):
                segment.columns[at], segment.sides[at], segment.edges[at] = column, side, edge
            rows = rows_in(columns, segment, first, end)
            gain, start = _best_tail(gains, rows, is_whole)
            since = max(first, rows[start] - (end - rows[start]) // 4) if step and gain else since
            if since != earlier or was != (
                segment.columns[at],
                segment.sides[at],
                segment.edges[at],
            ):
                is_settled[:] = False
            if step and since == earlier and (is_worth or segment.columns[at] == UNUSED):
                is_settled[at if is_worth else -1] = True
            cost = 0.0
            for column in segment.columns:
                cost += costs[column] if column != UNUSED else 0
            net = max(net, gain - cost) if step else gain - cost
            if gain and gain - cost > best.gain - best.cost:
                kept = Segment(segment.columns.copy(), segment.sides.copy(), segment.edges.copy())
                best = Found(kept, gain, cost, rows[start])
        # On stable rows, most searches end here after a step or two.
        if not is_whole and (net < min(step, 5) - 1 if step else gain < 2):
            break
        if step > 1 and net < (best.gain - best.cost) / 2:
            break
    return best


@kernel
def search(task: Task, starts: int) -> Found:
    """The best segment that is found from that many different first conditions."""
    rows, returns = np.arange(task.first, len(task.gains)), np.zeros(len(task.costs))
    gain, start = _best_tail(task.gains, rows, task.is_whole)
    best = Found(everywhere(), gain, 0.0, task.first + start)
    _best_condition(task, rows, np.arange(len(returns)), returns)
    ranking = np.empty(min(SHORTLIST * starts, len(returns)), np.int64)
    for rank in range(len(ranking)):
        ranking[rank] = returns.argmax()
        returns[ranking[rank]] = -np.inf
    for rank in range(min(starts, len(ranking))):
        best = _grown(task, ranking, ranking[rank : rank + 1], best)
    return best


def costs_of(knots: Singles) -> Floats:
    """The log of how many conditions there are like one on each feature."""
    cuts = np.maximum(np.count_nonzero(knots[:, 1:] > knots[:, :-1], axis=1), 1)
    return np.asarray(np.log(2.0 * len(knots) * cuts))
