"""A queue of records that await their labels, or of labels that await their records."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Ints, State
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.stream.deadlines import Deadlines
from cmdrift.stream.hash_chains import buckets_for, find, link
from cmdrift.stream.items import Item, Table, codes, integers, item_state, new_item
from cmdrift.stream.record_log import SEGMENT, RecordLog, Spool

# An entry's status. With one of the last three it has left the queue.
UNLABELLED, LABELLED, SETTLED, DEAD_LETTERED, WITHDRAWN = codes(5)
UNKNOWN = -1  # in place of a status
NO_NOTE: Any = np.int64(-1)

# What a `note` means is up to the queue's user.
_ENTRY = np.dtype(
    [("hash", np.uint64), ("step", np.uint32), ("status", np.uint8), ("note", np.int32)]
)
# `first` is the oldest entry that can be found, and `head` the oldest that has not left.
_COUNTS = np.dtype(integers("first", "head", "end", "waiting"))


class Queue(NamedTuple):
    """As the kernels take it."""

    counts: Item
    ring: Table
    newest: Ints
    deadlines: Deadlines


class WaitingQueue:
    """Entries are numbered from 0. Memory holds 17 bytes of each, and `log` its record."""

    def __init__(self, spool: Spool, wait: int) -> None:
        self.log, self._wait = RecordLog(spool), wait
        counts = new_item(_COUNTS, {})
        self.view = Queue(counts, np.zeros(1, _ENTRY), buckets_for(1), Deadlines.of(wait))

    @property
    def head(self) -> int:
        return int(self.view.counts["head"])

    @property
    def end(self) -> int:
        return int(self.view.counts["end"])

    @property
    def waiting(self) -> int:
        return int(self.view.counts["waiting"])

    def with_room(self, entries: int) -> Queue:
        counts, ring, newest, deadlines = self.view
        needed = self.end - int(counts["first"]) + entries
        if not needed <= len(ring) <= 4 * needed + 4096:
            size = needed + needed // 4 + 1
            ring, newest = np.zeros(size, _ENTRY), buckets_for(2 * size)
            _move(self.view.ring, counts["first"], self.end, ring, newest)
        self.view = Queue(counts, ring, newest, deadlines.with_room(entries))
        return self.view

    def pieces(self, start: int) -> tuple[Table, Table]:
        """The entries from a number on, in two views of the ring."""
        ring, count = self.view.ring, self.end - start
        earlier = ring[start % len(ring) :][:count]
        return earlier, ring[: count - len(earlier)]

    def entries(self) -> Iterator[tuple[Ints, Table]]:
        """The numbers and entries of those that wait, a few at a time."""
        for start in range(self.head - self.head % SEGMENT, self.end, SEGMENT):
            numbers = np.arange(max(start, self.head), min(start + SEGMENT, self.end))
            entries = self.view.ring.take(numbers, mode="wrap")
            if (waits := entries["status"] < SETTLED).any():
                yield numbers[waits], entries[waits]

    def state(self) -> State:
        """The log has the hashes of its own records."""
        first = int(self.view.counts["first"])
        pieces, unlogged = self.pieces(first), max(self.log.start - first, 0)
        return {
            "counts": item_state(self.view.counts),
            "log": self.log.state(),
            "earlier_hashes": np.concatenate([p["hash"][:unlogged] for p in pieces])[:unlogged],
            "statuses": np.concatenate([piece["status"] for piece in pieces]),
            "notes": np.concatenate([piece["note"] for piece in self.pieces(self.head)]),
            "deadlines": self.view.deadlines.state(),
        }

    def restore(self, state: State) -> None:
        counts = new_item(_COUNTS, state["counts"])
        first, head, end, _ = counts.item()
        self.log.restore(state["log"])
        size = end - first + (end - first) // 4 + 1
        deadlines = Deadlines.of(self._wait, state["deadlines"])
        self.view = Queue(counts, np.zeros(size, _ENTRY), buckets_for(2 * size), deadlines)
        hashes = np.concatenate([state["earlier_hashes"], *self.log.hashes()])
        columns = {
            "hash": (first, hashes[len(hashes) - (end - first) :]),
            "status": (first, state["statuses"]),
            "note": (head, state["notes"]),
        }
        for name, (start, values) in columns.items():
            earlier, later = self.pieces(start)
            earlier[name], later[name] = np.split(values, [len(earlier)])
        _move(self.view.ring, first, end, self.view.ring, self.view.newest)


@kernel
def _move(source: Table, first: int, end: int, ring: Table, newest: Ints) -> None:
    for number in range(first, end):
        old, new = source[number % len(source)], ring[number % len(ring)]
        new.status, new.note = old.status, old.note
        link(ring, newest, number, old.hash)


@inner
def look_up(queue: Queue, key: np.uint64) -> tuple[int, int]:
    """The number and status of the newest entry with an ID's hash."""
    number = find(queue.ring, queue.newest, queue.counts.first, key)
    return number, queue.ring[number % len(queue.ring)].status if number >= 0 else UNKNOWN


@inner
def append(queue: Queue, key: np.uint64, status: int, note: int) -> int:
    """Give the entry's record to `log` before it is read."""
    counts, number = queue.counts, queue.counts.end
    link(queue.ring, queue.newest, number, key)
    entry = queue.ring[number % len(queue.ring)]
    entry.status, entry.note = status, note
    counts.end += 1
    counts.waiting += 1
    return int(number)


@inner
def remove(queue: Queue, number: int, status: int, remembered: int) -> int:
    """Gives its note. The IDs of the last `remembered` entries before the head can be found."""
    counts, ring = queue.counts, queue.ring
    entry = ring[number % len(ring)]
    note: int = entry.note
    entry.status, entry.note = status, NO_NOTE
    counts.waiting -= 1
    while counts.head < counts.end and ring[counts.head % len(ring)].status >= SETTLED:
        counts.head += 1
    counts.first = max(counts.first, counts.head - remembered)
    return note
