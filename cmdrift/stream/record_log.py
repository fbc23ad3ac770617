"""Records in the order of their arrival, of which only the two ends stay in memory."""

from collections import deque
from itertools import pairwise
from typing import Protocol

import numpy as np

from cmdrift.numeric.arrays import Ints, State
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
        self._sealed_when_copied = 0
        self._tail = NO_RECORDS
        self._last_read = -1, NO_RECORDS

    @property
    def start(self) -> int:
        """The first record that can still be read."""
        return self._sealed - SEGMENT * len(self.keys)

    def extend(self, records: Records) -> None:
        kept = records._replace(originals=list(records.originals), timestamps=None, turns=None)
        self._tail = concatenated([self._tail, kept])

    def read(self, numbers: Ints) -> Records:
        """The numbers rise."""
        firsts = np.minimum(numbers - numbers % SEGMENT, self._sealed)
        edges = [0, *(np.flatnonzero(np.diff(firsts)) + 1).tolist(), len(numbers)]
        rows = numbers - firsts
        return concatenated(
            [
                self._segment(int(firsts[start])).take(as_indices(rows[start:stop]))
                for start, stop in pairwise(edges)
            ]
        )

    def drop_before(self, first: int) -> None:
        """Drop the segments that end before a record."""
        while self.keys and self.start + SEGMENT <= first:
            self.keys.popleft()
        if (unused := first - first % SEGMENT - self._sealed) > 0:
            self._sealed += unused
            self._tail = self._tail.take(range(unused, len(self._tail.ids)))

    def seal(self) -> None:
        """Move full segments out of memory."""
        tail = self._tail
        whole = len(tail.ids) - len(tail.ids) % SEGMENT
        for start in range(0, whole, SEGMENT):
            segment = tail.take(range(start, start + SEGMENT))
            self.keys.append(self._spool.put(_hashes(segment).tobytes() + packed(segment)))
        self._sealed += whole
        if self._sealed > self._sealed_when_copied:  # A slice would hold on to its whole batch.
            rest, self._sealed_when_copied = list(range(whole, len(tail.ids))), self._sealed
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


def as_indices(rows: Ints) -> range | list[int]:
    """As a range if they are one, since that is quicker to take."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all():
        return range(int(rows[0]), int(rows[-1]) + 1)
    indices: list[int] = rows.tolist()
    return indices


def _hashes(records: Records) -> Fingerprints:
    return id_hashes(join_ids(records))


def join_ids(records: Records) -> list[str]:
    """The IDs as text, which is how a label names its record."""
    if records.own_ids and all(records.own_ids):
        return records.own_ids  # type: ignore[return-value]
    pairs = zip(records.own_ids or [None] * len(records.ids), records.ids, strict=True)
    return [own or str(name) for own, name in pairs]
