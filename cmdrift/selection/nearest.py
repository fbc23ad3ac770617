"""The labelled rows nearest to an onset, on one side of it, in bounded memory."""

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.stream.records import NO_RECORDS, Records, concatenated


class Nearest:
    def __init__(self, size: int) -> None:
        self._size, self._reach = size, np.inf
        self._parts: list[Records] = []
        self._distances = np.empty(0)

    def add(self, records: Records, distances: Floats) -> None:
        """Only rows at a positive distance are on this side."""
        rows = np.flatnonzero((distances > 0) & (distances < self._reach)).tolist()
        if rows:
            bare = Records(records.offsets, records.ids, records.features, records.labels, None, [])
            self._parts.append(bare.take(rows))
            self._distances = np.append(self._distances, distances[rows])
        if len(self._distances) > 2 * self._size:
            self.rows()

    def rows(self) -> Records:
        """Nearest first."""
        kept = self._distances.argsort(kind="stable")[: self._size]
        self._parts, self._distances = (
            [concatenated(self._parts).take(kept.tolist()) if len(kept) else NO_RECORDS],
            self._distances[kept],
        )
        if len(kept) == self._size:
            self._reach = self._distances[-1]
        return self._parts[0]
