"""RNR, recursion noise reduction: Algorithm 1 of Dong and others (2021)."""

import numpy as np

from cmdrift.arrays import Flags, Ints
from cmdrift.competence import Sets, inverted
from cmdrift.compiled import kernel
from cmdrift.neighbors import Points, Space, distances_to_others, nearest, neighbor_table

SPARE = 2  # neighbours listed per voter, so that removals seldom force a new search


@kernel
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


@kernel
def _correctly_classified(
    points: Points, space: Space, row: int, listed: Ints, kept: Flags, votes: Ints
) -> bool:
    """Whether the row's nearest kept rows vote for its label."""
    count = 0
    for other in listed:
        if other >= 0 and kept[other] and count < len(votes):
            votes[count] = points.labels[other]
            count += 1
    if count < len(votes) and listed[-1] >= 0:
        gaps = np.empty(len(kept), np.float32)
        distances_to_others(points.columns, row, space, gaps)
        for other in range(len(kept)):
            gaps[other] = gaps[other] if kept[other] else np.inf
        found = np.empty(len(votes), np.int64)
        count = nearest(gaps, found)
        for i in range(count):
            votes[i] = points.labels[found[i]]
    return bool(majority(votes[:count]) == points.labels[row])


@kernel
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
    votes = np.empty(k, np.int64)
    correct = np.empty(rows, np.bool_)
    liability = np.zeros(rows, np.int64)
    for row in range(rows):
        correct[row] = _correctly_classified(points, space, row, table[row], kept, votes)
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
            if in_positive_set and not _correctly_classified(
                points, space, row, table[row], kept, votes
            ):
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
