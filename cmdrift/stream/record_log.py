"""Records in the order of their arrival, of which only the two ends stay in memory."""

from collections import deque
from itertools import groupby
from typing import Protocol

import numpy as np

from cmdrift.numeric.arrays import State
from cmdrift.stream.fingerprints import Fingerprints, id_hashes
from cmdrift.stream.packing import packed, unpacked
from cmdrift.stream.records import NO_RECORDS, Records, concatenated

SEGMENT = 256  # records
_HASH_BYTES = 8 * SEGMENT


class Spool(Protocol):
    """Keeps blocks of bytes, each under a key that its content decides."""

    def put(self, data: bytes) -> bytes: ...

    def get(self, key: bytes) -> bytes: ...


class InMemory:
    """A block is its own key, so a saved state holds all that waits."""

    def put(self, data: bytes) -> bytes:
        return data

    def get(self, key: bytes) -> bytes:
        return key


class RecordLog:
    """Records are numbered from 0. Each full segment goes to the spool, behind its IDs' hashes."""

    def __init__(self, spool: Spool) -> None:
        self.keys: deque[bytes] = deque()  # of the segments in the spool
        self._spool = spool
        self._sealed = 0  # records before the tail
        self._tail = NO_RECORDS
        self._last_read = -1, NO_RECORDS

    @property
    def start(self) -> int:
        """The first record that can still be read."""
        return self._sealed - SEGMENT * len(self.keys)

    def extend(self, records: Records) -> None:
        kept = records._replace(originals=list(records.originals), timestamps=None, turns=None)
        self._tail = concatenated([self._tail, kept])

    def read(self, numbers: list[int]) -> Records:
        parts = []
        for segment, group in groupby(numbers, lambda number: number // SEGMENT):
            rows = [number % SEGMENT for number in group]
            if (first := segment * SEGMENT) >= self._sealed:
                rows = [first - self._sealed + row for row in rows]
            span = range(rows[0], rows[-1] + 1)
            parts.append(self._segment(first).take(span if rows == list(span) else rows))
        return concatenated(parts)

    def tidy(self, first: int) -> None:
        """Move full segments out of memory, and drop those that end before record `first`."""
        while self.keys and self.start + SEGMENT <= first:
            self.keys.popleft()
        tail = self._tail
        whole = len(tail.ids) - len(tail.ids) % SEGMENT
        for start in range(0, whole, SEGMENT):
            self._sealed += SEGMENT
            if self._sealed > first:
                segment = tail.take(range(start, start + SEGMENT))
                self.keys.append(self._spool.put(_hashes(segment).tobytes() + packed(segment)))
        if whole:  # A copy, since a slice would hold on to its whole batch.
            rest = list(range(whole, len(tail.ids)))
            self._tail = tail.take(rest) if rest else NO_RECORDS

    def hashes(self) -> list[Fingerprints]:
        """Of the IDs from `start` on."""
        sealed = (self._spool.get(key)[:_HASH_BYTES] for key in self.keys)
        return [*(np.frombuffer(each, np.uint64) for each in sealed), _hashes(self._tail)]

    def state(self) -> State:
        return {"keys": list(self.keys), "sealed": self._sealed, "tail": packed(self._tail)}

    def restore(self, state: State) -> None:
        self.keys, self._sealed = deque(state["keys"]), state["sealed"]
        self._tail = unpacked(state["tail"])

    def _segment(self, first: int) -> Records:
        if first >= self._sealed:
            return self._tail
        if self._last_read[0] != first:
            data = self._spool.get(self.keys[(first - self.start) // SEGMENT])
            self._last_read = first, unpacked(data[_HASH_BYTES:])
        return self._last_read[1]


def _hashes(records: Records) -> Fingerprints:
    return id_hashes(join_ids(records))


def join_ids(records: Records) -> list[str]:
    """The IDs as text, which is how a label names its record."""
    if records.own_ids and all(records.own_ids):
        return records.own_ids  # type: ignore[return-value]
    pairs = zip(records.own_ids or [None] * len(records.ids), records.ids, strict=True)
    return [own or str(name) for own, name in pairs]
