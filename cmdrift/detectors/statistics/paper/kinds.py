"""Telling a change of P(y|x) from a move of P(x), by two windows alone."""

import math

import numpy as np

from cmdrift.detectors.statistics.moves import MOVED_SCORE, any_uneven, best_split
from cmdrift.detectors.statistics.paper.cells import opinions
from cmdrift.learners.network import Network
from cmdrift.numeric.arrays import Ints, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points, Space, distances, nearest, pooled, search_among
from cmdrift.numeric.scaling import Scaling

RELABELLED_SCORE = 4.5  # standard errors


def has_moved(
    before: Points, after: Points, scaling: Scaling, reference: Network, score: float = MOVED_SCORE
) -> bool:
    """Whether a feature's mean or spread differs, or the share of rows near the boundary."""
    columns, old = pooled(before, after).columns, len(before.labels)
    if min(old, len(after.labels)) < 2:
        return True
    values = ((columns - scaling.center[:, None]) / scaling.scale[:, None]).clip(-3, 3)
    margins = opinions(reference, columns)[1]
    signals = np.vstack([values, np.abs(values), margins < np.sort(margins)[len(margins) // 2]])
    return any_uneven(signals, old, math.sqrt(score**2 + 2 * math.log(len(columns) + 0.5)), 0.5)


def rows_before_move(points: Points, scaling: Scaling) -> int:
    sketch = scaling.sketch(points.columns)
    return best_split(np.vstack([sketch, np.abs(sketch)]), 0.01)


@kernel
def _twins(before: Singles, after: Singles, space: Space) -> Ints:
    """For each row of `after`, the row of `before` that is its mutual nearest, or -1."""
    old, new = before.shape[1], after.shape[1]
    gaps, search = np.empty(old, np.float32), search_among(old)
    twins, twin_gaps = np.empty(new, np.int64), np.empty(new, np.float32)
    closest, is_taken = np.full(old, np.inf, np.float32), np.zeros(old, np.bool_)
    for row in range(new):
        distances(before, 0, after[:, row], space, gaps)
        # Identical rows take turns, so that discrete features still give many pairs.
        for other in range(old):
            gaps[other] += np.float32(1e-30) * is_taken[other]
            closest[other] = min(gaps[other], closest[other])
        nearest(gaps, twins[row : row + 1], search)
        twin_gaps[row], is_taken[twins[row]] = gaps[twins[row]], True
    for row in range(new):
        if twin_gaps[row] > closest[twins[row]]:
            twins[row] = -1
        else:
            closest[twins[row]] = -1
    return twins


def is_relabelled(before: Points, after: Points, space: Space, reference: Network) -> bool:
    """Whether new rows contradict the reference far more often than their old twins do.

    This is McNemar's test on pairs from the boundary outwards, of each predicted class and of all.
    """
    if min(len(before.labels), len(after.labels)) < RELABELLED_SCORE**2:
        return False
    twins = _twins(before.columns, after.columns, space)
    new = np.flatnonzero(twins >= 0)
    best, margins = opinions(reference, after.columns[:, new])
    order = margins.argsort(kind="stable")
    new, best = new[order], best[order]
    worse = (before.labels[twins[new]] == best).astype(np.int64) - (after.labels[new] == best)
    groups = np.vstack([worse, worse * (best == np.unique(best)[:, None])])
    scores = groups.cumsum(axis=1) / np.sqrt(np.abs(groups).cumsum(axis=1).clip(1))
    return bool((scores > RELABELLED_SCORE).any())
