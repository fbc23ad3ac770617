"""Mends aiokafka's fetching, through private parts of the version that is pinned."""

from collections.abc import Container
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import Any

from aiokafka import client
from aiokafka.consumer import fetcher
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

from cmdrift_worker.decode.batch import Batch

POLL_BYTES = 32 << 20  # uncompressed; large batches are quicker when many keys interleave
_RECORD_BYTES = 200  # what Python spends on a record, beside its key and value
_MOST_AT_ONCE = 512  # records
_FIELDS = tuple(map(attrgetter, ("offset", "key", "value", "timestamp")))


class SourceFetcher:
    """Polls some topics for batches, and leaves what is past POLL_BYTES compressed.

    Kafka's own limits count compressed bytes, of which a megabyte may hold a gigabyte.
    """

    def __init__(self, topics: Container[str]) -> None:
        """Make one before the consumer. It serves every consumer of this process."""
        self.topics, self.room = topics, POLL_BYTES
        fetcher.PartitionRecords = partial(_Records, topics)
        fetcher.FetchResult = _Result
        _Result.source = self
        client.MetadataRequest = partial(MetadataRequest, allow_auto_topic_creation=False)

    async def poll(self, consumer: Any, partitions: Any, seconds: float) -> dict[Any, list[Any]]:
        """By partition: one batch of those topics, and aiokafka's records of any other topic."""
        self.room = POLL_BYTES
        return dict(await consumer.getmany(*partitions, timeout_ms=seconds * 1000))


def batch_of(polled: list[Batch]) -> Batch:
    return polled[0] if polled else Batch.joined([])


class _Records(fetcher.PartitionRecords):  # type: ignore[misc]
    def __init__(self, sources: Container[str], tp: Any, *arguments: Any) -> None:
        super().__init__(tp, *arguments)
        if tp.topic in sources:  # aiokafka's own record takes three times as long to make.
            self._consumer_record = dict[Any, Any]().get  # gives its second argument

    def _contains_abort_marker(self, next_batch: Any) -> bool:
        try:
            return bool(super()._contains_abort_marker(next_batch))
        except KafkaError:  # The log cleaner empties a marker once its transaction is gone.
            return False


class _Result(fetcher.FetchResult):  # type: ignore[misc]
    source: SourceFetcher
    _partition_records: Any

    def getall(self, max_records: None) -> list[Any]:
        tp, source = self._topic_partition, self.source
        if tp.topic not in source.topics:
            return list(super().getall(max_records))
        if source.room <= 0 or not (self.check_assignment(tp) and self.has_more()):
            return []
        columns: list[list[Any]] = [[] for _ in _FIELDS]
        count, is_drained = 1, False
        while source.room > 0 and not is_drained:
            records = list(islice(self._partition_records._records_iterator, count))
            found = [list(map(field, records)) for field in _FIELDS]
            for column, values in zip(columns, found, strict=True):
                column += values
            size = sum(map(len, filter(None, found[1] + found[2]))) + count * _RECORD_BYTES
            source.room, is_drained = source.room - size, len(records) < count
            count = min(max(count * source.room // size, 1), 8 * count, _MOST_AT_ONCE)
        self._update_position()
        if is_drained:
            self._partition_records = None
        offsets, keys, values, times = columns
        if None in times or min(times, default=0) < 0:
            times = [None if (time or 0) < 0 else time for time in times]
        return [Batch(offsets, keys, values, times)] if offsets else []
