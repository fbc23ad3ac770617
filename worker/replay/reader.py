"""Reads spans of one partition, without joining a group or committing."""

import time
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from operator import itemgetter, methodcaller
from typing import Any, cast

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from worker.errors import UserError
from worker.kafka import cluster
from worker.kafka.settings import Connection
from worker.outputs import Batch
from worker.records import stream_name
from worker.replay.ranges import Span
from worker.settings import RecordSettings

# Batches end by count or size, never by timing, so that every replay writes the same files.
BATCH_RECORDS, BATCH_BYTES = 10_000, 16 << 20
_FETCH_RECORDS = 500
_GROUP = "cmdrift-replay"  # librdkafka wants a name, though the group is never joined


class PartitionReader:
    def __init__(
        self, connection: Connection, topic: str, partition: int, keys: tuple[str, ...]
    ) -> None:
        self.notes: list[str] = []
        self._topic, self._partition = topic, partition
        self._keys = {stream_name(key) for key in keys}
        self._patience = connection.connect_timeout
        # By default a full queue pauses fetching for a second, which starves the processor.
        tuning = {"auto.offset.reset": "error", "fetch.queue.backoff.ms": 20}
        self._consumer = cluster.reader(connection, _GROUP, tuning)

    def close(self) -> None:
        self._consumer.close()

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        pending, size = Batch.joined([]), 0
        for records in self._records(start, stop):
            # At once, while librdkafka's messages are still in the processor's cache.
            for column, more in zip(pending, _batch(records), strict=True):
                cast(list[Any], column).extend(more)
            size += sum(map(len, records))
            while len(pending.offsets) >= BATCH_RECORDS or size >= BATCH_BYTES:
                count = BATCH_RECORDS
                if size >= BATCH_BYTES:
                    sizes = list(accumulate(len(value or b"") for value in pending.values))
                    count = min(count, bisect_left(sizes, BATCH_BYTES) + 1)
                yield pending.cut(0, count)
                pending = pending.cut(count, None)
                size = sum(map(len, filter(None, pending.values)))
        if pending.offsets:
            yield pending

    def lead_in_start(self, span: Span, wanted: int, records: RecordSettings) -> int:
        """Look back until there are `wanted` records for each stream, on average.

        Offsets alone can't tell: keys share them, and transactions and compaction leave gaps.
        """
        start, found = span.start, 0
        keys: set[bytes | None] = set()
        while start > span.held.start:
            streams = min(max(len(keys), 1), records.max_streams)
            if (lacking := wanted * streams - found) <= 0:
                break
            # As far as the records so far suggest, but no more than doubling the look back.
            behind = span.start - start
            guess = lacking * behind // found if found else behind
            step = min(max(guess, wanted // 10, 1), behind) if behind else wanted
            stop, start = start, max(start - step, span.held.start)
            for fetched in self._records(start, stop):
                found += len(fetched)
                if records.stream_by == "key" and len(keys) < records.max_streams:
                    keys.update(map(Message.key, fetched))
        return start

    def _records(self, start: int, stop: int) -> Iterator[list[Any]]:
        """The committed records of the chosen keys. The last offset may hold none."""
        if start >= stop:
            return
        self._assign(start)
        deadline = time.monotonic() + self._patience
        while start < stop:
            records: list[Any] = self._consumer.consume(_FETCH_RECORDS, 0.02)
            failures = list(filter(Message.error, records))
            if failures:
                records = [record for record in records if not record.error()]
            if records:
                start = records[-1].offset() + 1
                yield self._chosen(
                    records[: bisect_left(records, stop, key=methodcaller("offset"))]
                )
                deadline = time.monotonic() + self._patience
            for failure in failures:
                start = self._after(failure, start, stop) if start < stop else start
            if start < stop and time.monotonic() > deadline:
                raise UserError(
                    f"Partition {self._partition} of {self._topic} gave nothing for "
                    f"{self._patience:g} s at offset {start:,}. See --connect-timeout."
                )

    def _chosen(self, records: list[Any]) -> list[Any]:
        if not self._keys:
            return records
        keys = {key for key in set(map(Message.key, records)) if stream_name(key) in self._keys}
        return [record for record in records if record.key() in keys]

    def _after(self, failure: Any, start: int, stop: int) -> int:
        """The offset to go on from."""
        error = failure.error()
        if error.code() == KafkaError._PARTITION_EOF:
            return max(start, int(failure.offset()))
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            place = TopicPartition(self._topic, self._partition)
            earliest = self._consumer.get_watermark_offsets(place, timeout=cluster.TIMEOUT)[0]
            if earliest <= start:
                raise UserError(f"Topic {self._topic} was truncated or made anew meanwhile.")
            self.notes.append(
                f"Partition {self._partition}: offsets {start:,} to {min(earliest, stop) - 1:,} "
                "were deleted before the replay reached them."
            )
            self._assign(earliest)
            return earliest
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise cluster.not_readable(self._topic)
        if error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED or error.retriable():
            return start
        raise KafkaException(error)

    def _assign(self, offset: int) -> None:
        self._consumer.assign([TopicPartition(self._topic, self._partition, offset)])


def _batch(records: list[Any]) -> Batch:
    offsets: list[Any] = list(map(Message.offset, records))
    times = list(map(itemgetter(1), map(Message.timestamp, records)))
    return Batch(offsets, list(map(Message.key, records)), list(map(Message.value, records)), times)
