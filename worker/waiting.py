"""Records that have had their prediction, and await their label."""

import json
from collections import OrderedDict
from typing import NamedTuple

from cmdrift.features.rows import Row, filled, named, present, spelt
from cmdrift.numeric.arrays import State
from cmdrift.results import Label
from cmdrift.stream.records import Answer
from worker.records import Source

MAX_BYTES = 64 * 2**20  # of one stream's waiting records


class Waiter(NamedTuple):
    source: Source
    row: Row
    answer: Answer
    user_prediction: Label | None

    def is_completed_by(self, row: Row) -> bool:
        """Whether a labelled record of the same ID is this one's label, and not a new instance.

        A label may bring a few fields of its own, such as a timestamp, or repeat the features.
        """
        if not row:
            return True
        ours = named(self.row)
        shared = {name: value for name, value in present(row).items() if name in ours}
        if 2 * len(shared) <= len(ours):
            return True
        if 2 * len(filled(shared)) < len(filled(ours)):  # Protobuf gives zeros for what is absent.
            return True
        return all(spelt(ours[name]) == spelt(value) for name, value in shared.items())


class WaitingRoom:
    """By ID, oldest first."""

    def __init__(self, limit: int) -> None:
        self.waiters: OrderedDict[str, Waiter] = OrderedDict()
        self._limit = limit
        self._bytes = 0

    def add(self, name: str, waiter: Waiter) -> None:
        self.waiters[name] = waiter
        self._bytes += len(waiter.source.original)

    def pop(self, name: str) -> Waiter:
        waiter = self.waiters.pop(name)
        self._bytes -= len(waiter.source.original)
        return waiter

    def pop_oldest(self) -> Waiter:
        return self.pop(next(iter(self.waiters)))

    @property
    def is_overfull(self) -> bool:
        return len(self.waiters) > self._limit or self._bytes > MAX_BYTES

    def state(self) -> State:
        records = [(n, w.row, w.answer.label, w.user_prediction) for n, w in self.waiters.items()]
        return {
            "sources": [waiter.source for waiter in self.waiters.values()],
            "records": json.dumps(records),  # MessagePack has no room for huge integers.
        }

    def restore(self, state: State) -> None:
        for source, record in zip(state["sources"], json.loads(state["records"]), strict=True):
            name, row, ours, theirs = record
            self.add(name, Waiter(Source(*source), row, Answer(ours), theirs))
