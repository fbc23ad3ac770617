"""RNR, recursion noise reduction: Algorithm 1 of Dong and others (2021)."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Flags, Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.neighbors import (
    Points,
    Search,
    Space,
    distances,
    distances_to_others,
    nearest,
    search_among,
)
from cmdrift.numeric.sets import Sets, inverted
from cmdrift.numeric.tiles import Neighborhoods, neighborhoods

SPARE = 2  # neighbours listed per voter, so that removals seldom force a new search
NO_NEIGHBORHOODS = Neighborhoods(np.empty((0, 0), np.int32), np.empty((0, 0), np.float32))


class Voting(NamedTuple):
    """What it takes to classify a row by its neighbours."""

    points: Points
    space: Space
    table: Int32s  # each row's nearest, before any was removed
    votes: Ints  # room for k
    gaps: Singles
    search: Search


@inner
def majority(votes: Ints) -> int:
    """The commonest label. Votes come nearest first, and the nearest wins a tie."""
    winner, most = -1, 0
    for label in votes:
        count = 0
        for other in votes:
            count += other == label
        if count > most:
            winner, most = label, count
    return winner


@inner
def _correctly_classified(voting: Voting, row: int, kept: Flags) -> bool:
    """Whether the row's nearest kept rows vote for its label."""
    (columns, labels), space, table, votes, gaps, search = voting
    count = agreeing = 0
    for rank in range(table.shape[1]):
        if table[row, rank] < 0 or count == len(votes):
            break
        voter = unsigned(table[row, rank])
        votes[unsigned(count)] = labels[voter]
        count += kept[voter]
        agreeing += kept[voter] & (labels[voter] == labels[row])
    if 2 * agreeing > len(votes):
        return True
    if count < len(votes) and table[row, -1] >= 0:
        distances_to_others(columns, row, space, gaps)
        for other in range(len(kept)):
            gaps[other] = gaps[other] if kept[other] else np.inf
        count = nearest(gaps, votes, search)
        for i in range(count):
            votes[i] = labels[votes[i]]
    return bool(majority(votes[:count]) == labels[row])


@inner
def _count_votes(voting: Voting, kept: Flags, liability: Ints, supporters: Sets) -> int:
    """Add up liabilities, and list the voters of its own class if a row is classified correctly."""
    labels, end = voting.points.labels, 0
    for row in range(len(kept)):
        is_correct = _correctly_classified(voting, row, kept)
        for rank in range(len(voting.votes)):
            voter = voting.table[row, rank]
            if voter < 0:
                break
            supporters.members[unsigned(end)] = voter
            agrees = labels[unsigned(voter)] == labels[row]
            liability[unsigned(voter)] += not agrees
            end += agrees & is_correct
        supporters.starts[row + 1] = end
    return end


@inner
def _remove(voting: Voting, positive_sets: Sets, liability: Ints, kept: Flags) -> None:
    """Liabilities only fall, so each pass over the rows deals with the greatest that is left."""
    labels, level = voting.points.labels, len(kept)
    while level > 0:
        for suspect in range(len(kept)):
            if liability[suspect] != level:
                continue
            liability[suspect], kept[suspect] = 0, False
            for i in range(positive_sets.starts[suspect], positive_sets.starts[suspect + 1]):
                row = positive_sets.members[unsigned(i)]
                if kept[unsigned(row)] and not _correctly_classified(voting, row, kept):
                    kept[suspect] = True
                    break
            for rank in range(0 if kept[suspect] else len(voting.votes)):
                voter = voting.table[suspect, rank]
                if voter >= 0:
                    liability[unsigned(voter)] -= labels[unsigned(voter)] != labels[suspect]
        level = 0
        for row in range(len(kept)):
            level = max(level, liability[row])


@kernel
def _reduce(points: Points, space: Space, table: Int32s, k: int) -> Flags:
    rows = len(points.labels)
    kept, liability = np.ones(rows, np.bool_), np.zeros(rows, np.int64)
    votes, gaps = np.empty(k, np.int64), np.empty(rows, np.float32)
    voting = Voting(points, space, table, votes, gaps, search_among(rows))
    supporters = Sets(np.zeros(rows + 1, np.int64), np.empty(rows * k + 1, np.int32))
    end = _count_votes(voting, kept, liability, supporters)
    positive_sets = inverted(Sets(supporters.starts, supporters.members[:end]))
    _remove(voting, positive_sets, liability, kept)
    return kept


@inner
def _admit(near: Neighborhoods, newcomer: int, gaps: Singles) -> None:
    """List a row among the neighbours of earlier ones. Being the latest, it wins any tie."""
    last = near.table.shape[1] - 1
    for row in range(len(gaps)):
        if gaps[row] <= near.gaps[row, last] and gaps[row] < np.inf:
            rank = last
            while rank and gaps[row] <= near.gaps[row, rank - 1]:
                near.table[row, rank] = near.table[row, rank - 1]
                near.gaps[row, rank] = near.gaps[row, rank - 1]
                rank -= 1
            near.table[row, rank], near.gaps[row, rank] = newcomer, gaps[row]


@kernel
def _slid(
    columns: Singles, space: Space, count: int, known: Neighborhoods, shift: int
) -> Neighborhoods:
    """Each row's `count` nearest, given those of a window that began `shift` rows before.

    Only new rows are searched, and those that have lost a neighbour.
    """
    rows = columns.shape[1]
    near = Neighborhoods(np.empty((rows, count), np.int32), np.empty((rows, count), np.float32))
    shared = max(len(known.table) - shift, 0)
    is_stale = np.ones(rows, np.bool_)
    is_stale[:shared] = False
    table, reaches = near.table.reshape(-1), near.gaps.reshape(-1)
    old_table, old_reaches = known.table.reshape(-1), known.gaps.reshape(-1)
    for i in range(shared * count):
        table[i] = old_table[unsigned(i + shift * count)] - shift
        reaches[i] = old_reaches[unsigned(i + shift * count)]
    for i in range(shared * count):
        if table[i] < 0:
            is_stale[i // count] = True
    gaps = np.empty(shared, np.float32)
    for newcomer in range(shared, rows if shared else 0):
        distances(columns, 0, columns[:, newcomer], space, gaps)
        _admit(near, newcomer, gaps)
    stale = np.flatnonzero(is_stale)
    searched = neighborhoods(columns, stale, space, count)
    for i, row in enumerate(stale):
        for rank in range(count):
            near.table[row, rank] = searched.table[i, rank]
            near.gaps[row, rank] = searched.gaps[i, rank]
    return near


class NoiseFilter:
    """RNR on a window that slides. It keeps what later calls can use, and is not stored."""

    def __init__(self) -> None:
        self._known, self._rows = NO_NEIGHBORHOODS, range(0)
        self._space: Space | None = None

    def survivors(self, points: Points, first: int, space: Space, k: int) -> Flags:
        """Which of the consecutive rows from position `first` on survive.

        A row's liability is the number of rows of another class that have it among their k nearest.
        Its positive set is the correctly classified rows of its own class that do. The most liable
        row goes first, and goes unless a row of its positive set would then be misclassified.
        """
        rows, earlier = range(first, first + len(points.labels)), self._rows
        k = min(k, len(rows) - 1)
        if k < 1:
            return np.ones(len(rows), np.bool_)
        is_alike = space is self._space and self._known.table.shape[1] == SPARE * k
        is_later = rows.start >= earlier.start and rows.stop >= earlier.stop
        shift = first - earlier.start if is_alike and is_later else len(earlier)
        self._known = _slid(points.columns, space, SPARE * k, self._known, shift)
        self._rows, self._space = rows, space
        return _reduce(points, space, self._known.table, k)


def reduce_noise(points: Points, space: Space, k: int) -> Flags:
    """Which rows survive RNR."""
    return NoiseFilter().survivors(points, 0, space, k)
