"""A stream's long memory: all of its latest rows, and ever fewer of the older ones."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.detectors.statistics.segments import Segment, gains_of, rows_in
from cmdrift.numeric.arrays import Flags, Int32s, Ints, Singles, grown
from cmdrift.numeric.compiled import kernel, uniform
from cmdrift.numeric.neighbors import Points

CLASS, LEVEL, FEATURES = 0, 1, 2  # the columns: what the reference said of a row, then the row
RECENT, ARCHIVED = 6144, 2048
GROWTH = 512  # rows added to the buffer, or thinned out of it, at a time


class Scored(NamedTuple):
    """Labelled rows, with what a reference model said of each. Missing values stay NaN."""

    columns: Singles
    risks: Singles  # each row's chance of an error
    labels: Int32s
    positions: Ints

    @classmethod
    def of(cls, points: Points, first: int) -> Self:
        """Rows from a position on, of which no reference has said anything yet."""
        count = len(points.labels)
        columns = np.vstack([np.zeros((FEATURES, count), np.float32), points.columns])
        risks, labels = np.full(count, 0.5, np.float32), points.labels.astype(np.int32)
        return cls(np.ascontiguousarray(columns), risks, labels, first + np.arange(count))

    @property
    def features(self) -> Singles:
        return self.columns[FEATURES:]

    @property
    def is_error(self) -> Flags:
        return np.asarray(self.columns[CLASS] != self.labels)

    def gains(self) -> Singles:
        return gains_of(self.risks, self.is_error, 0)

    def take(self, rows: Ints | slice) -> "Scored":
        if isinstance(rows, slice):
            return Scored._make(part[..., rows].copy() for part in self)
        return Scored._make(part.take(rows, axis=-1) for part in self)

    def within(self, segment: Segment, most: int = 2**62) -> "Scored":
        return self.take(rows_in(self.columns, segment, 0, len(self.labels))[-most:])

    def errors_within(self, segment: Segment) -> Singles:
        """The features of the rows there on which the reference errs."""
        rows = rows_in(self.columns, segment, 0, len(self.labels))
        return self.features.take(rows[self.is_error[rows]], axis=1)

    def widened(self, features: int) -> "Scored":
        return self._replace(columns=grown(self.columns, FEATURES + features))


@kernel
def _priorities(positions: Ints, end: int) -> Singles:
    """Keeping the lowest keeps rows at a density that falls as 1 / their age."""
    return np.array([np.float32(end - position) * uniform(position) for position in positions])


def _longer(part: NDArray[Any], size: int) -> NDArray[Any]:
    return grown(part, *part.shape[:-1], size)


@dataclass
class Memory:
    """The first `count` rows of a buffer, oldest first."""

    rows: Scored
    count: int = 0

    @classmethod
    def empty(cls, features: int) -> Self:
        return cls(Scored.of(Points(np.zeros((features, 0), np.float32), np.zeros(0, np.int64)), 0))

    def place(self, position: int) -> int:
        """The place of the first row from that position on."""
        return int(self.rows.positions[: self.count].searchsorted(position))

    def between(self, start: int, end: int, most: int = 2**62) -> Scored:
        """A copy of the rows kept from position `start` up to `end`, or the last `most` of them."""
        stop = self.place(end)
        return self.rows.take(slice(max(self.place(start), stop - most), stop))

    def make_room(self, rows: int, recent: int) -> None:
        """Let that many more rows in. The latest `recent` always stay."""
        if self.count + rows <= len(self.rows.labels):
            return
        older = self.count - recent
        if older > ARCHIVED + rows:
            positions = self.rows.positions
            priorities = _priorities(positions[:older], positions[self.count - 1])
            kept = np.sort(priorities.argsort(kind="stable")[:ARCHIVED])
            for part in self.rows:
                part[..., :ARCHIVED] = part.take(kept, axis=-1)
                part[..., ARCHIVED : ARCHIVED + recent] = part[..., older : self.count]
                part[..., ARCHIVED + recent :] = 0
            self.count = ARCHIVED + recent
        else:
            size = self.count + rows + GROWTH
            self.rows = Scored._make(_longer(part, size) for part in self.rows)

    def widen(self, features: int) -> None:
        self.rows = self.rows.widened(features)
