"""RNR, recursion noise reduction: Algorithm 1 of Dong and others (2021)."""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Flags, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.numeric.neighbors import (
    Points,
    Search,
    Space,
    distances_to_others,
    nearest,
    neighbor_table,
    search_among,
)
from cmdrift.numeric.sets import Sets, inverted

SPARE = 2  # neighbours listed per voter, so that removals seldom force a new search


class Voting(NamedTuple):
    """What it takes to classify a row by its neighbours."""

    points: Points
    space: Space
    table: Ints  # each row's nearest, before any was removed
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
    count = 0
    for other in table[row]:
        if other >= 0 and kept[other] and count < len(votes):
            votes[count] = other
            count += 1
    if count < len(votes) and table[row, -1] >= 0:
        distances_to_others(columns, row, space, gaps)
        for other in range(len(kept)):
            gaps[other] = gaps[other] if kept[other] else np.inf
        count = nearest(gaps, votes, search)
    for i in range(count):
        votes[i] = labels[votes[i]]
    return bool(majority(votes[:count]) == labels[row])


@inner
def _most_liable(liability: Ints) -> int:
    """The first row of the greatest liability, or -1 when none has any."""
    rows, best = len(liability), 0
    for row in range(rows):
        best = max(best, (liability[row] << 32) + rows - row)
    return rows - (best & 0xFFFFFFFF) if best >> 32 > 0 else -1


@kernel
def _reduce(points: Points, space: Space, table: Ints, voters: Sets, k: int) -> Flags:
    labels = points.labels
    rows = len(labels)
    kept = np.ones(rows, np.bool_)
    votes, gaps = np.empty(k, np.int64), np.empty(rows, np.float32)
    voting = Voting(points, space, table, votes, gaps, search_among(rows))
    correct = np.empty(rows, np.bool_)
    liability = np.zeros(rows, np.int64)
    for row in range(rows):
        correct[row] = _correctly_classified(voting, row, kept)
        for voter in table[row, :k]:
            liability[voter] += labels[voter] != labels[row]

    consulted_by = inverted(voters)
    suspect = _most_liable(liability)
    while suspect >= 0:
        liability[suspect] = 0
        kept[suspect] = False
        first, last = consulted_by.starts[suspect], consulted_by.starts[suspect + 1]
        for row in consulted_by.members[first:last]:
            in_positive_set = kept[row] and correct[row] and labels[row] == labels[suspect]
            if in_positive_set and not _correctly_classified(voting, row, kept):
                kept[suspect] = True
                break
        if not kept[suspect]:
            for voter in table[suspect, :k]:
                liability[voter] -= labels[voter] != labels[suspect]
        suspect = _most_liable(liability)
    return kept


def reduce_noise(points: Points, space: Space, k: int) -> Flags:
    """Which rows survive RNR.

    A row's liability is the number of rows of another class that have it among their k nearest.
    Its positive set is the correctly classified rows of its own class that do. The most liable
    row goes first, and goes unless a row of its positive set would then be misclassified.
    """
    rows = len(points.labels)
    k = min(k, rows - 1)
    if k < 1:
        return np.ones(rows, np.bool_)
    table = neighbor_table(points.columns, np.arange(rows), space, SPARE * k)
    voters = Sets(np.arange(rows + 1) * k, table[:, :k].astype(np.int32).ravel())
    return _reduce(points, space, table, voters, k)
