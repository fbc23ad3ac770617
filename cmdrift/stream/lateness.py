"""Learns how far out of order a stream's labels come, for a stream without `label_wait`.

A label's lateness is how many records lie between its own and the newest that has a label.
"""

from itertools import accumulate

from msgspec import Struct

_BUCKETS = 40  # one for each power of two
_MOST_CLASSES = 64
_LEAST_EVIDENCE, _TOLERATED = 3, 0.01  # labels of a class that must be so late, and their share
_HALF_LIFE = 50_000  # labels
_RUN, _RUN_ROWS = 10, 100  # So many overdue rows among so many are a biased sample.


class Lateness(Struct):
    newest: int = -1  # the number of the newest record that has a label
    horizon: int = 0  # A record this far behind it is not expected to get one.
    counts: dict[str, list[int]] = {}  # by class and bucket; a rare class may be the slow one
    labels: int = 0  # since the counts were halved
    learnt: int = 0  # rows
    overdue: list[int] = []  # the places among them of the latest that were learnt out of order
    suspended_to: int = 0

    def observe(self, number: int, label: str) -> bool:
        """Note that a record has got its label. Returns whether the horizon grew."""
        self.newest, before = max(self.newest, number), self.horizon
        bucket = (self.newest - number).bit_length()
        if label not in self.counts:
            label = label if len(self.counts) < _MOST_CLASSES else ""
            self.counts.setdefault(label, [0] * _BUCKETS)
        self.counts[label][bucket] += 1
        self.labels += 1
        if self.labels >= max(_HALF_LIFE, 4 * self.horizon):
            kept = (pair for pair in self.counts.items() if max(pair[1]) > 1)
            self.counts = {name: [count // 2 for count in counts] for name, counts in kept}
            self.horizon, self.labels = max(map(_horizon, self.counts.values()), default=0), 0
        elif _reach(bucket) > self.horizon:
            self.horizon = max(self.horizon, _horizon(self.counts[label]))
        return self.horizon > before

    def observe_overdue(self, number: int, label: str) -> int:
        """For a record whose turn has passed. Gives the rows for which to suspend detection."""
        has_grown = self.observe(number, label)
        self.learnt += 1
        self.overdue = [*self.overdue[1 - _RUN :], self.learnt]
        is_run = len(self.overdue) == _RUN and self.learnt - self.overdue[0] < _RUN_ROWS
        if not (has_grown or is_run) or self.suspended_to > self.learnt + _RUN_ROWS:
            return 0
        self.suspended_to = self.learnt + 2 * _RUN_ROWS
        return 2 * _RUN_ROWS

    @property
    def depends_on_class(self) -> bool:
        """Whether some class's labels typically come several times as late as another's."""
        known = (counts for counts in self.counts.values() if sum(counts) >= 10)
        medians = [_highest_with(sum(counts) / 2, counts) for counts in known]
        return bool(medians) and max(medians) - min(medians) > 1


def _horizon(counts: list[int]) -> int:
    return _reach(_highest_with(max(_LEAST_EVIDENCE, _TOLERATED * sum(counts)), counts))


def _highest_with(labels: float, counts: list[int]) -> int:
    """The highest bucket that, with those above it, holds so many labels."""
    tails = enumerate(accumulate(reversed(counts)))
    return next((_BUCKETS - 1 - at for at, count in tails if count >= labels), 0)


def _reach(bucket: int) -> int:
    """Half as much again as its greatest lateness, since traffic and delays vary."""
    return 3 * ((1 << bucket) - 1) // 2
