"""Telling a change of P(y|x) from a move of P(x)."""

import math

import numpy as np

from cmdrift.learners.network import Network, logits_of, top_classes
from cmdrift.numeric.arrays import Ints, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points, Space, distances, nearest, pooled, search_among
from cmdrift.numeric.scaling import Scaling

MOVED_SCORE = 3.3  # standard errors, for one statistic
RELABELLED_SCORE = 4.5


@kernel
def _is_uneven(signal: Singles, old: int, bar: float) -> bool:
    """Whether the signal's mean differs after its first `old` values, or each echoes the last."""
    rows, new = len(signal), len(signal) - old
    total = late = squares = echoes = last = 0.0
    for i in range(rows):
        total += signal[i]
        late += signal[i] if i >= old else 0
        squares += signal[i] * signal[i]
        echoes += signal[i] * last
        last = signal[i]
    mean = total / rows
    # The floor keeps a single sighting of a rare flag from counting as a move.
    variance = squares / rows - mean * mean + 0.5 / min(old, new)
    shift = (late - new * mean) / np.sqrt(variance * old * new / rows)
    echo = (echoes - (rows - 1) * mean * mean) / (variance * np.sqrt(rows))
    return bool(abs(shift) > bar or abs(echo) > bar + 0.5)


@kernel
def _any_feature_moved(columns: Singles, old: int, scaling: Scaling, bar: float) -> bool:
    """A feature's value shows a shift, and its distance from the centre shows a new spread."""
    values, sizes = np.empty(columns.shape[1], np.float32), np.empty(columns.shape[1], np.float32)
    for feature in range(len(columns)):
        center, scale = scaling.center[feature], scaling.scale[feature]
        for i in range(len(values)):
            values[i] = min(max((columns[feature, i] - center) / scale, -3), 3)
            sizes[i] = abs(values[i])
        if _is_uneven(values, old, bar) or _is_uneven(sizes, old, bar):
            return True
    return False


def has_moved(
    before: Points, after: Points, scaling: Scaling, reference: Network, score: float = MOVED_SCORE
) -> bool:
    """Whether the features of `after` are distributed unlike those of `before`.

    Features that depend on the row before always count as moved, as any stretch of them differs.
    """
    columns, old = pooled(before, after).columns, len(before.labels)
    bar = math.sqrt(score**2 + 2 * math.log(len(columns) + 0.5))
    if min(old, len(after.labels)) < 2 or _any_feature_moved(columns, old, scaling, bar):
        return True
    margins = top_classes(logits_of(reference, columns.T.copy()))[1]
    return _is_uneven((margins < np.sort(margins)[len(margins) // 2]).astype(np.float32), old, bar)


def onset_of_move(points: Points, scaling: Scaling) -> int:
    """The row that best splits some rows into two distributions of their features."""
    sketch = scaling.sketch(points.columns)
    signals, rows = np.vstack([sketch, np.abs(sketch)]), len(points.labels)
    sums = (signals - signals.mean(axis=1, keepdims=True)).cumsum(axis=1)[:, :-1]
    left = np.arange(1, rows)
    strengths = (sums**2 / (signals.var(axis=1, keepdims=True) + 0.01)).max(axis=0)
    return int((strengths / (left * (rows - left) + 10 * rows)).argmax()) + 1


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
            closest[other] = gaps[other] if gaps[other] < closest[other] else closest[other]
        nearest(gaps, twins[row : row + 1], search)
        twin_gaps[row], is_taken[twins[row]] = gaps[twins[row]], True
    for row in range(new):
        if twin_gaps[row] > closest[twins[row]]:
            twins[row] = -1
        else:
            closest[twins[row]] = -1
    return twins


@kernel
def _highest_score(old_labels: Ints, new_labels: Ints, predicted: Ints, classes: int) -> float:
    """McNemar's score, at its highest over the first pairs of each predicted class, and of all."""
    excess, discordant, highest = np.zeros(classes + 1), np.zeros(classes + 1), 0.0
    for pair, label in enumerate(predicted):
        worse = int(old_labels[pair] == label) - int(new_labels[pair] == label)
        for group in (label, classes):
            excess[group] += worse
            discordant[group] += abs(worse)
            highest = max(highest, excess[group] / math.sqrt(max(discordant[group], 1)))
    return highest


def is_relabelled(before: Points, after: Points, space: Space, reference: Network) -> bool:
    """Whether new rows contradict the reference far more often than their old twins do.

    Twins are nearly the same row, so this holds whatever P(x) does. Pairs are taken from
    the boundary outwards.
    """
    if min(len(before.labels), len(after.labels)) < RELABELLED_SCORE**2:
        return False
    twins = _twins(before.columns, after.columns, space)
    new = np.flatnonzero(twins >= 0)
    best, margins = top_classes(logits_of(reference, after.columns.T[new].copy()))
    order = margins.argsort(kind="stable")
    old_labels, new_labels = before.labels[twins[new[order]]], after.labels[new[order]]
    return (
        _highest_score(old_labels, new_labels, best[order], len(reference.output))
        > RELABELLED_SCORE
    )
