"""Learns how far out of order a stream's labels come, for a stream without `label_wait`.

A label's lateness is how many records lie between its own and the newest that has a label.
"""

import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.stream.items import Item, integers

_BUCKETS = 40  # one for each power of two
_MOST_CLASSES = 64  # All further ones count as one more.
_LEAST_EVIDENCE, _TOLERATED = 3, 0.01  # labels of a class that must be so late, and their share
_HALF_LIFE = 50_000  # labels
_RUN, _RUN_ROWS = 10, 100  # So many overdue rows among so many are a biased sample.

LATENESS = np.dtype(
    [
        ("reached", np.int64),  # one past the newest record that has a label
        ("horizon", np.int64),  # A record this far behind that one is not expected to get one.
        ("classes", np.int64, _MOST_CLASSES + 1),  # their checksums, or 0
        ("counts", np.int32, (_MOST_CLASSES + 1, _BUCKETS)),  # A rare class may be the slow one.
        ("labels", np.int64),  # since the counts were halved
        ("overdue", np.int64, _RUN),  # the places of the latest rows that were learnt out of order
        *integers("learnt", "suspended_to"),  # rows
    ]
)


@kernel
def observe_label(lateness: Item, number: int, label: int) -> bool:
    """Note that a record has got its label. Returns whether the horizon grew."""
    lateness.reached, before = max(lateness.reached, number + 1), lateness.horizon
    counts, bucket = lateness.counts[_place_of(lateness.classes, label)], 0
    while (lateness.reached - 1 - number) >> bucket:
        bucket += 1
    counts[bucket] += 1
    lateness.labels += 1
    if lateness.labels >= max(_HALF_LIFE, 4 * lateness.horizon):
        _halve(lateness)
    elif _reach(bucket) > lateness.horizon:
        lateness.horizon = max(lateness.horizon, _horizon(counts))
    has_grown: bool = lateness.horizon > before
    return has_grown


@inner
def observe_overdue(lateness: Item, number: int, label: int) -> int:
    """For a record whose turn has passed. Gives the rows for which to suspend detection."""
    has_grown, overdue = observe_label(lateness, number, label), lateness.overdue
    lateness.learnt += 1
    for at in range(_RUN - 1):
        overdue[at] = overdue[at + 1]
    overdue[_RUN - 1] = lateness.learnt
    is_run = overdue[0] > max(lateness.learnt - _RUN_ROWS, 0)
    if not (has_grown or is_run) or lateness.suspended_to > lateness.learnt + _RUN_ROWS:
        return 0
    lateness.suspended_to = lateness.learnt + 2 * _RUN_ROWS
    return 2 * _RUN_ROWS


def depends_on_class(lateness: Item) -> bool:
    """Whether some class's labels typically come several times as late as another's."""
    tails = lateness["counts"][:, ::-1].cumsum(axis=1)
    medians = (2 * tails >= tails[:, -1:])[tails[:, -1] >= 10].argmax(axis=1)
    return bool(len(medians) and np.ptp(medians) > 1)


@inner
def _place_of(classes: Ints, label: int) -> int:
    free = _MOST_CLASSES
    for place in range(_MOST_CLASSES):
        if classes[place] == label:
            return place
        if not classes[place]:
            free = min(free, place)
    classes[free] = label
    return free


@inner
def _halve(lateness: Item) -> None:
    lateness.horizon = lateness.labels = 0
    for place in range(_MOST_CLASSES + 1):
        counts, total = lateness.counts[place], 0
        for bucket in range(_BUCKETS):
            counts[bucket] //= 2
            total += counts[bucket]
        lateness.classes[place] *= total > 0
        lateness.horizon = max(lateness.horizon, _horizon(counts))


@inner
def _horizon(counts: Ints) -> int:
    """From the highest bucket that, with those above it, holds enough labels."""
    total = later = 0
    for count in counts:
        total += count
    for bucket in range(_BUCKETS - 1, 0, -1):
        later += counts[bucket]
        if later >= max(_LEAST_EVIDENCE, _TOLERATED * total):
            return _reach(bucket)
    return 0


@inner
def _reach(bucket: int) -> int:
    """Half as much again as its greatest lateness, since traffic and delays vary."""
    return 3 * ((1 << bucket) - 1) // 2
