"""Records that have had their prediction, and await their label."""

import json
from collections import OrderedDict
from collections.abc import Iterator

from cmdrift.numeric.arrays import State
from cmdrift.stream.records import Source, WaitingRecord

MAX_BYTES = 64 * 2**20  # of one stream's waiting records


class JoinBuffer:
    """By ID, oldest first."""

    def __init__(self, limit: int) -> None:
        self.waiting: OrderedDict[str, WaitingRecord] = OrderedDict()
        self._limit = limit
        self._bytes = 0

    def add(self, name: str, record: WaitingRecord) -> None:
        self.waiting[name] = record
        self._bytes += len(record.source.original)

    def pop(self, name: str) -> WaitingRecord:
        record = self.waiting.pop(name)
        self._bytes -= len(record.source.original)
        return record

    def expire(self) -> Iterator[tuple[str, WaitingRecord]]:
        """Take out the oldest records, until the rest are within the limits."""
        while len(self.waiting) > self._limit or self._bytes > MAX_BYTES:
            name = next(iter(self.waiting))
            yield name, self.pop(name)

    def state(self) -> State:
        records = [(n, w.row, w.prediction, w.user_prediction) for n, w in self.waiting.items()]
        return {
            "sources": [record.source for record in self.waiting.values()],
            "records": json.dumps(records),  # MessagePack has no room for huge integers.
        }

    def restore(self, state: State) -> None:
        for source, values in zip(state["sources"], json.loads(state["records"]), strict=True):
            name, row, ours, theirs = values
            self.add(name, WaitingRecord(Source(*source), row, theirs, ours))
