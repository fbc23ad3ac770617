"""Reads a relay topic's partition: drops what comes twice, and merges the origins by time.

What comes out depends on the log alone. An origin that is ahead of the others waits in the spool.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from cmdrift.numeric.arrays import State
from cmdrift.results import NO_TIME
from cmdrift.stream.deadlines import NEVER
from cmdrift.stream.packing import packed, unpacked
from cmdrift.stream.record_log import Spool
from cmdrift.stream.records import NO_RECORDS
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.processing.merge import ROWS_AT_ONCE, Bound, Head, take_earliest, together
from cmdrift_worker.processing.relay import Chunk

# So many records may pass a partition that had nothing more when last heard from. On a quiet
# topic nothing then waits, and on a busy one a slow worker cannot disorder the stream.
_GRACE_ROWS = 256
_LEAST_LABEL_GRACE = 3000  # milliseconds; for labels it is a hundredth of `label_wait`
_MOST_UNFINISHED = 16  # chunks of which only some pieces have come

Message = tuple[bytes | None, bytes | None]
"""A key and a value, on a relay topic."""


@dataclass
class Origin:
    end: int = 0  # one past the highest offset that has come
    watermark: int = NO_TIME  # Its later records are taken to be no earlier than this.
    grace: int = 0  # records that may yet pass the watermark
    latest: int = NO_TIME  # the highest time among its records that wait
    chunks: deque[tuple[bytes, int]] = field(default_factory=deque)  # a key, and the first offset


class Inbox:
    def __init__(self, spool: Spool, label_wait: int | None) -> None:
        self.has_more = False  # Records are ready, and any further message will bring some out.
        self._spool = spool
        self._label_grace = max((label_wait or 0) // 100, _LEAST_LABEL_GRACE)
        self._origins: dict[int, Origin] = {}
        self._heads: dict[int, Head] = {}
        self._pieces: dict[bytes, list[bytes]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._heads

    def positions(self) -> dict[int, int]:
        """For each origin that has been heard from, the first offset that has not come out."""
        heads = self._heads.copy()  # The monitor asks from another thread.
        return {
            number: heads[number].records.order[0] if number in heads else origin.end
            for number, origin in self._origins.copy().items()
            if origin.end
        }

    def receive(self, batch: Batch) -> Iterator[Decoded]:
        parts: list[Head] = []
        read: list[Decoded] = []
        for key, value in zip(batch.keys, batch.values, strict=True):
            if data := self._whole(key, value or b""):
                read += self._accept(data)
            parts += self._ready()
            if sum(len(part.times) for part in parts) >= ROWS_AT_ONCE:
                yield together(parts, read)
                parts, read = [], []
        if parts or read:
            yield together(parts, read)

    def drain(self, later: Iterable[Message]) -> Iterator[Decoded]:
        """Empty it, unmerged, of all that has not come out and of what `later` messages bring."""
        for key, value in chain([(None, None)], later):
            if data := self._whole(key or None, value or b""):
                yield from self._accept(data)
            while self._heads:
                yield Decoded(self._heads.popitem()[1].records, [], [])
                self._refill()

    def spooled(self) -> Iterator[bytes]:
        return (key for origin in self._origins.values() for key, _ in origin.chunks)

    def state(self) -> State:
        origins = sorted(self._origins.items())
        return {
            "origins": [[n, vars(each) | {"chunks": list(each.chunks)}] for n, each in origins],
            "heads": [[n, packed(h.records), h.times] for n, h in sorted(self._heads.items())],
            "pieces": list(self._pieces.items()),
        }

    def restore(self, state: State) -> None:
        for number, stored in state["origins"]:
            self._origins[number] = Origin(**stored | {"chunks": deque(stored["chunks"])})
        self._heads = {n: Head(unpacked(records), times) for n, records, times in state["heads"]}
        self._pieces = dict(state["pieces"])

    def _whole(self, key: bytes | None, value: bytes) -> bytes | None:
        """A chunk that is too large for one message comes in pieces, maybe among others'."""
        if key is None:
            return value
        name, place, count = key.split(b"/")
        pieces = self._pieces.setdefault(name, [])
        if len(pieces) == int(place):
            pieces.append(value)
        if len(pieces) == int(count):
            return b"".join(self._pieces.pop(name))
        if len(self._pieces) > _MOST_UNFINISHED:
            del self._pieces[next(iter(self._pieces))]
        return None

    def _accept(self, data: bytes) -> list[Decoded]:
        """Take in a chunk. Gives its messages that are not records, which need no order."""
        chunk = Chunk.decode(data)
        for number in range(*chunk.origins):
            if number not in self._origins:
                self._origins[number] = Origin()
        origin = self._origins[chunk.origin]
        first = origin.end
        # After a lost chunk its sender stops, and the next one sends all of it again.
        if (chunk.start or 0) > first or chunk.end < first + bool(chunk.records):
            return []
        origin.end, origin.grace = chunk.end, _GRACE_ROWS * chunk.is_current
        if not chunk.records:  # All that has come so far was sent before the origin's next record.
            latest = max(each.latest for each in self._origins.values())
            origin.watermark = max(origin.watermark, latest + 1)
        elif len(chunk.times):
            origin.watermark = int(chunk.times[-1])
            origin.latest = max(origin.latest, origin.watermark)
            if chunk.origin in self._heads:
                origin.chunks.append((self._spool.put(data), first))
            else:
                self._load(chunk, first)
        refused = [pair for pair in chunk.refused if pair[0].offset >= first]
        tombstones = [offset for offset in chunk.tombstones if offset >= first]
        return [Decoded(NO_RECORDS, refused, tombstones)] if refused or tombstones else []

    def _load(self, chunk: Chunk, first: int) -> None:
        records = unpacked(chunk.records)
        if rows := range(int(np.searchsorted(records.order, first)), len(chunk.times)):
            self._heads[chunk.origin] = Head(records.take(rows), chunk.times[rows.start :])

    def _ready(self) -> list[Head]:
        """The records that no origin can still precede, but no more than a short step's worth."""
        parts, room = [], ROWS_AT_ONCE
        while self._heads and room:
            silent = {n: each for n, each in self._origins.items() if n not in self._heads}
            part = take_earliest(self._heads, self._bound(silent, is_graced=False), room)
            graced = [each for number, each in silent.items() if number >= 0 and each.grace]
            if graced and not len(part.times):
                most = min(room, *(each.grace for each in graced))
                part = take_earliest(self._heads, self._bound(silent, is_graced=True), most)
                for each in graced:
                    each.grace -= len(part.times)
            if not len(part.times):
                break
            parts.append(part)
            room -= len(part.times)
            self._refill()
        self.has_more = not room
        return parts

    def _bound(self, silent: dict[int, Origin], is_graced: bool) -> Bound:
        bounds = [
            (each.watermark + (self._label_grace if number < 0 and each.grace else 0), number)
            for number, each in silent.items()
            if not (is_graced and number >= 0 and each.grace)
        ]
        return min(bounds, default=(NEVER, 0))

    def _refill(self) -> None:
        for number, origin in self._origins.items():
            while origin.chunks and number not in self._heads:
                key, first = origin.chunks.popleft()
                self._load(Chunk.decode(self._spool.get(key)), first)
            if number not in self._heads:
                origin.latest = min(origin.latest, origin.watermark)
