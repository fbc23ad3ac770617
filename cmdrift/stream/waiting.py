"""A queue of records that await their labels, or of labels that await their records."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from cmdrift.numeric.arrays import State
from cmdrift.results import Id, Label, UserScore
from cmdrift.stream.fingerprints import Fingerprints
from cmdrift.stream.id_index import IdIndex
from cmdrift.stream.record_log import SEGMENT, RecordLog, Spool
from cmdrift.stream.records import Records, Source

# An entry's status. With one of the last three it has left the queue.
UNLABELLED, LABELLED, SETTLED, DEAD_LETTERED, WITHDRAWN = range(5)
_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class LateLabel(NamedTuple):
    """A label that came in a message of its own."""

    value: Label
    user_prediction: Label | None
    source: Source
    score: UserScore | None = None

    def as_source(self, name: Id) -> Source:
        return self.source.of_label(name, self.value)


class WaitingQueue:
    """Entries are numbered from 0. Memory holds only their IDs' hashes, statuses and labels."""

    def __init__(self, spool: Spool) -> None:
        self.log = RecordLog(spool)
        self.first = 0  # the oldest entry that can be found
        self.head = 0  # the oldest that has not left
        self.end = 0
        self.waiting = 0
        self._index, self._statuses = IdIndex(), bytearray()
        self._labels: dict[int, bytearray] = {}  # by segment, a line of JSON for each
        self._numbers: dict[int, int] = {}  # by hash, of those that were looked up or added

    @property
    def span(self) -> int:
        return self.end - self.head

    def look_up(self, hashes: Fingerprints) -> None:
        """Let `find` answer for these, until `forget_look_ups`."""
        if self.first < self.end:
            numbers = self._index.find(hashes)
            found = numbers >= 0
            self._numbers.update(zip(hashes[found].tolist(), numbers[found].tolist(), strict=True))

    def find(self, key: int) -> tuple[int, int | None]:
        """The number and status of the newest entry with an ID's hash, or None for its status."""
        number = self._numbers.get(key, -1)
        return number, self._statuses[number - self._index.start] if number >= self.first else None

    def add(self, key: int, status: int) -> int:
        """Give the entry's record to `log` before it is read."""
        self._numbers[key] = number = self.end
        self._index.hashes.append(key)
        self._statuses.append(status)
        self.end += 1
        self.waiting += 1
        return number

    def key(self, number: int) -> int:
        return self._index.hashes[number - self._index.start]

    def status(self, number: int) -> int:
        return self._statuses[number - self._index.start]

    def set_status(self, number: int, status: int) -> None:
        self._statuses[number - self._index.start] = status

    def remove(self, number: int, status: int, remembered: int = 0) -> None:
        """The IDs of the last `remembered` entries before the head can still be found."""
        statuses, start = self._statuses, self._index.start
        statuses[number - start] = status
        self.waiting -= 1
        while self.head < self.end and statuses[self.head - start] >= SETTLED:
            self.head += 1
        self.first = max(self.first, self.head - remembered)

    def label(self, number: int) -> LateLabel | None:
        lines, span = self._line(number)
        if not span:
            return None
        _, value, theirs, offset, origin, *score = _decode(lines[span])
        return LateLabel(value, theirs, Source(offset, b"", origin), *score)

    def set_label(self, number: int, label: LateLabel) -> None:
        lines, span = self._line(number)
        if span:
            del lines[span]
        offset, _, origin = label.source
        score = () if label.score is None else (label.score,)
        lines += b"\n" + _encode((number % SEGMENT, *label[:2], offset, origin, *score))
        self._labels[number // SEGMENT] = lines
        self.set_status(number, LABELLED)

    def entries(self) -> Iterator[tuple[Records, list[LateLabel | None]]]:
        """Those that wait, a few at a time."""
        for start in range(self.head - self.head % SEGMENT, self.end, SEGMENT):
            span = range(max(start, self.head), min(start + SEGMENT, self.end))
            if numbers := [number for number in span if self.status(number) < SETTLED]:
                yield self.log.read(numbers), list(map(self.label, numbers))

    def tidy(self) -> None:
        """Free what is no longer needed. Every entry's record must be in `log`."""
        for segment in range(self.log.start // SEGMENT, self.head // SEGMENT):
            self._labels.pop(segment, None)
        self.log.tidy(self.head)
        unused = min(self.first, self.log.start) - self._index.start
        if unused > len(self._statuses) // 8:
            del self._statuses[:unused]
            self._index.drop_before(self._index.start + unused)

    def forget_look_ups(self) -> None:
        self._numbers = {}

    def state(self) -> State:
        start = min(self.first, self.log.start)
        skipped, logged = start - self._index.start, self.log.start - self._index.start
        return {
            "counts": [self.first, self.head, self.end, self.waiting],
            "log": self.log.state(),
            "earlier_hashes": self._index.hashes[skipped:logged].tobytes(),
            "statuses": bytes(self._statuses[skipped:]),
            "labels": [[number, bytes(lines)] for number, lines in sorted(self._labels.items())],
        }

    def restore(self, state: State) -> None:
        self.first, self.head, self.end, self.waiting = state["counts"]
        self.log.restore(state["log"])
        self._index = IdIndex(min(self.first, self.log.start))
        for hashes in (np.frombuffer(state["earlier_hashes"], np.uint64), *self.log.hashes()):
            self._index.hashes.frombytes(hashes.tobytes())
        self._statuses = bytearray(state["statuses"])
        self._labels = {number: bytearray(lines) for number, lines in state["labels"]}

    def _line(self, number: int) -> tuple[bytearray, slice | None]:
        lines = self._labels.get(number // SEGMENT) or bytearray()
        if (start := lines.rfind(b"\n[%d," % (number % SEGMENT))) < 0:
            return lines, None
        stop = lines.find(b"\n", start + 1)
        return lines, slice(start, stop if stop > 0 else None)
