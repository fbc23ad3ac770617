"""A stream's latest rows, of which w_p and w_c are the last two stretches."""

from dataclasses import dataclass
from typing import NamedTuple

from cmdrift.numeric.arrays import MiniBatch, grown
from cmdrift.numeric.compiled import inner, unsigned
from cmdrift.numeric.neighbors import Points


class HistoryView(NamedTuple):
    """A history as the kernels take it."""

    points: Points
    first: int  # the position of their first row
    since: int  # where the present concept began


@inner
def store(past: HistoryView, batch: MiniBatch) -> None:
    """Write rows into the buffer. They count once the history's `end` has moved past them."""
    (columns, labels), start = past.points, batch.position - past.first
    for feature in range(len(columns)):
        for i in range(len(batch.labels)):
            columns[feature, unsigned(start + i)] = batch.values[i, feature]
    for i in range(len(batch.labels)):
        labels[start + i] = batch.labels[i]


@dataclass
class History:
    """The rows at positions `first` to `end`, at the front of a buffer with room for more."""

    buffer: Points
    first: int = 0
    end: int = 0

    def reserve(self, capacity: int) -> None:
        columns, labels = self.buffer
        self.buffer = Points(grown(columns, len(columns), capacity), grown(labels, capacity))

    def forget_before(self, first: int) -> None:
        if first > self.first:
            kept = slice(first - self.first, self.end - self.first)
            for array in (self.buffer.columns, self.buffer.labels):
                array[..., : self.end - first] = array[..., kept]
            self.first = first

    def between(self, start: int, end: int) -> Points:
        """A copy of the rows from `start` up to `end`, as far as they are still held."""
        rows = slice(max(start - self.first, 0), max(end - self.first, 0))
        return Points(self.buffer.columns[:, rows].copy(), self.buffer.labels[rows].copy())

    def latest(self, count: int) -> Points:
        return self.between(self.end - count, self.end)

    def widen(self, features: int) -> None:
        self.buffer = self.buffer._replace(columns=grown(self.buffer.columns, features))
