"""Sets of rows, as arrays."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Flags, Int32s, Ints
from cmdrift.numeric.compiled import kernel, unsigned


class Sets(NamedTuple):
    """Sets of rows: set j is members[starts[j] : starts[j + 1]]."""

    starts: Ints
    members: Int32s


@kernel
def inverted(sets: Sets) -> Sets:
    """For each row, the sets that hold it. Coverage sets invert to reachability sets."""
    rows = len(sets.starts) - 1
    starts = np.zeros(rows + 1, np.int64)
    for member in sets.members:
        starts[unsigned(member + 1)] += 1
    for row in range(rows):
        starts[row + 1] += starts[row]
    members = np.empty_like(sets.members)
    free = starts.copy()
    for row in range(rows):
        for i in range(sets.starts[row], sets.starts[row + 1]):
            member = unsigned(sets.members[unsigned(i)])
            members[unsigned(free[member])] = row
            free[member] += 1
    return Sets(starts, members)


@kernel
def places_among(positions: Ints, others: Ints) -> Ints:
    """Where each position stands among the others, or -1. Both must ascend."""
    places, at = np.empty_like(positions), 0
    for i, position in enumerate(positions):
        while at < len(others) and others[at] < position:
            at += 1
        places[i] = at if at < len(others) and others[at] == position else -1
    return places


def is_among(positions: Ints, others: Ints) -> Flags:
    return places_among(positions, others) >= 0
