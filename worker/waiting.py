"""Records that have had their prediction, and await their label."""

import json
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple

from cmdrift.arrays import State
from cmdrift.features.rows import Row, canonical, named
from cmdrift.features.values import is_missing
from cmdrift.results import Label
from worker.records import Source

MAX_BYTES = 64 * 2**20  # of one stream's waiting records


class Waiter(NamedTuple):
    source: Source
    row: Row
    prediction: Label | None
    user_prediction: Label | None

    def is_completed_by(self, row: Row) -> bool:
        """Whether a labelled record of the same ID is this one's label, and not a new instance.

        A label may bring a few fields of its own, such as a timestamp, or repeat the features.
        """
        if not row:
            return True
        ours, theirs = named(canonical(self.row)), named(canonical(row))
        shared = [name for name in ours if not is_missing(theirs.get(name))]
        return 2 * len(shared) <= len(ours) or all(ours[name] == theirs[name] for name in shared)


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

    def expire(self) -> Iterator[Waiter]:
        """Remove the oldest until the rest fit."""
        while len(self.waiters) > self._limit or self._bytes > MAX_BYTES:
            yield self.pop(next(iter(self.waiters)))

    def state(self) -> State:
        return {
            "sources": [waiter.source for waiter in self.waiters.values()],
            # As JSON, since MessagePack has no room for huge integers.
            "records": json.dumps([(name, *waiter[1:]) for name, waiter in self.waiters.items()]),
        }

    def restore(self, state: State) -> None:
        for source, record in zip(state["sources"], json.loads(state["records"]), strict=True):
            self.add(record[0], Waiter(Source(*source), *record[1:]))
