"""Coverage sets: for each row, the other rows that it solves. They share its class."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Int32s, Ints
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.neighbors import (
    INFINITE_BITS,
    Points,
    Space,
    distances_to_others,
    lowest_bit,
)
from cmdrift.numeric.sets import Sets
from cmdrift.numeric.simd import WIDTH, at_most, load
from cmdrift.numeric.tiles import neighborhoods

SOLVING_NEIGHBORS = 20
MOST_NEWCOMERS = 128  # rows; with more, all sets are made afresh
ABOVE_ALL = 0x7FFFFFFF


class Coverage(NamedTuple):
    """The rows nearer than each row's nearest enemy, ascending.

    Distances are held as their bits, which are in the same order, and whose minimum vectorises.
    """

    sets: Sets
    enemies: Ints  # -1 if all rows have one class
    radii: Int32s  # the distance to each


NO_COVERAGE = Coverage(
    Sets(np.zeros(1, np.int64), np.empty(0, np.int32)), np.empty(0, np.int64), np.empty(0, np.int32)
)


@kernel
def among_neighbors(points: Points, space: Space) -> Sets:
    """Each row's coverage set among its 20 neighbours."""
    labels, rows = points.labels, len(points.labels)
    starts, members = np.zeros(rows + 1, np.int64), np.empty(rows * SOLVING_NEIGHBORS, np.int32)
    table, end = neighborhoods(points.columns, np.arange(rows), space, SOLVING_NEIGHBORS).table, 0
    for row in range(rows):
        for rank in range(SOLVING_NEIGHBORS):
            other = table[row, rank]
            members[unsigned(end)] = other
            end += (other >= 0) & (labels[other] == labels[row])
        starts[row + 1] = end
    return Sets(starts, members[:end])


@inner
def _measure(bits: Int32s, labels: Int32s, row: int, out: Coverage, end: int) -> int:
    """Find a row's nearest enemy, and write its set from `end` on. Return the new end."""
    label, radius = labels[row], np.int32(INFINITE_BITS)
    for other in range(len(bits)):
        radius = min(radius, np.int32(ABOVE_ALL) if labels[other] == label else bits[other])
    out.radii[row], out.enemies[row] = radius, -1
    for at in range(0, len(bits), WIDTH):
        within = at_most(load(bits, at, ABOVE_ALL), radius)
        while within:
            found = unsigned(at + lowest_bit(within))
            out.sets.members[unsigned(end)] = found
            end += bits[found] < radius
            if labels[found] != label:
                out.enemies[row] = found
            within &= within - 1
    return end


@inner
def _carry(known: Sets, former: int, moved: Ints, members: Int32s, end: int) -> int:
    """Write the rows of a known set that are still there. Return the new end."""
    for i in range(known.starts[former], known.starts[former + 1]):
        members[unsigned(end)] = row = moved[unsigned(known.members[unsigned(i)])]
        end += row >= 0
    return end


@inner
def _insert(members: Int32s, start: int, end: int, row: int) -> None:
    while end > start and members[end - 1] > row:
        members[end], end = members[end - 1], end - 1
    members[end] = row


@kernel
def within_enemies(points: Points, space: Space, known: Coverage, moved: Ints) -> Coverage:
    """The coverage of some rows, from that of earlier ones, which now stand at `moved` or -1.

    A row is measured only if it is new, or if its nearest enemy has gone or been outdone.
    """
    columns, labels, rows = points.columns, points.labels.astype(np.int32), len(points.labels)
    enemies, radii = np.full(rows, -1, np.int64), np.zeros(rows, np.int32)
    formers, is_new = np.full(rows, -1, np.int64), np.ones(rows, np.bool_)
    for former, row in enumerate(moved):
        if row >= 0:
            is_new[row], enemy = False, known.enemies[former]
            if enemy < 0 or moved[enemy] >= 0:
                formers[row], radii[row] = former, known.radii[former]
                enemies[row] = moved[enemy] if enemy >= 0 else -1
    newcomers = np.flatnonzero(is_new)
    if len(newcomers) > min(MOST_NEWCOMERS, rows // 2):
        formers[:], newcomers = -1, newcomers[:0]
    near, is_reached = np.empty((len(newcomers), rows), np.int32), np.zeros(rows, np.bool_)
    for i, newcomer in enumerate(newcomers):
        distances_to_others(columns, int(newcomer), space, near[i].view(np.float32))
        for row in range(rows):
            is_reached[row] |= near[i, row] < radii[row]

    starts, end = np.zeros(rows + 1, np.int64), 0
    members = np.empty(len(known.sets.members) + (len(newcomers) + 4) * rows, np.int32)
    gaps = np.empty(rows, np.float32)
    bits = gaps.view(np.int32)
    for row in range(rows):
        if end + rows > len(members):
            members = np.concatenate((members, members))
        is_carried = formers[row] >= 0
        if is_carried:
            end = _carry(known.sets, formers[row], moved, members, end)
            for i in range(len(newcomers) if is_reached[row] else 0):
                if near[i, row] < radii[row]:
                    is_carried &= labels[newcomers[i]] == labels[row]
                    _insert(members, starts[row], end, newcomers[i])
                    end += 1
        if not is_carried:
            distances_to_others(columns, row, space, gaps)
            out = Coverage(Sets(starts, members), enemies, radii)
            end = _measure(bits, labels, row, out, starts[row])
        starts[row + 1] = end
    return Coverage(Sets(starts, members[:end]), enemies, radii)
