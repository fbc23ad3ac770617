"""Reads ranges of one partition, without joining a group or committing."""

import asyncio
import logging
import time
from bisect import bisect_left
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, OffsetOutOfRangeError, TopicAuthorizationFailedError
from anyio.from_thread import start_blocking_portal

from cmdrift_worker.decode.batch import Batch, stream_name
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.aiokafka_fetch import SourceFetcher, batch_of
from cmdrift_worker.kafka.aiokafka_login import aiokafka_config, check_login
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.processing import RecordSettings

# Batches end by count or size, never by timing, so that every replay writes the same files.
BATCH_RECORDS, BATCH_BYTES = 10_000, 16 << 20
_FETCH_BYTES = 4 << 20
_POLL_SECONDS = 0.05
Result = TypeVar("Result")
logging.getLogger("aiokafka").addHandler(logging.NullHandler())  # It logs each retry as an error.


class PartitionReader:
    """Reads with aiokafka: librdkafka unpacks a whole fetch at once, however large that is."""

    def __init__(
        self,
        connection: Connection,
        fetcher: SourceFetcher,
        topic: str,
        partition: int,
        keys: tuple[str, ...] = (),
    ) -> None:
        self.notes: list[str] = []
        self._connection, self._place = connection, TopicPartition(topic, partition)
        self._keys = {stream_name(key) for key in keys}
        self._fetcher, self._position = fetcher, -1
        with ExitStack() as stack:
            # On a thread of its own, the next fetch is under way while this one is processed.
            self._portal = stack.enter_context(start_blocking_portal())
            self._consumer = self._portal.call(self._new_consumer)
            stack.callback(self._portal.call, self._consumer.stop)
            self._run(self._consumer.start())
            self.close = stack.pop_all().close

    def batches(self, start: int, stop: int) -> Iterator[Batch]:
        pending = Batch.joined([])
        for fetched in self._records(start, stop):
            pending, done = Batch.joined([pending, fetched]), 0
            while count := _batch_length(pending.values[done : done + BATCH_RECORDS]):
                yield pending.cut(done, done := done + count)
            pending = pending.cut(done, None)
        if pending.offsets:
            yield pending

    def timestamp(self, start: int, stop: int) -> int:
        """Of the first record of a range, or 0."""
        times = (time for batch in self._records(start, stop) for time in batch.timestamps)
        return next(times, 0) or 0

    def lead_in_start(self, earliest: int, first: int, wanted: int, records: RecordSettings) -> int:
        """Look back from `first` until there are `wanted` records for each stream, on average.

        Offsets alone can't tell: keys share them, and transactions and compaction leave gaps.
        """
        start, found = first, 0
        keys: set[bytes | None] = set()
        while start > earliest:
            streams = min(max(len(keys), 1), records.max_streams)
            if (lacking := wanted * streams - found) <= 0:
                break
            # As far as the records so far suggest, but no more than doubling the look back.
            behind = first - start
            guess = lacking * behind // found if found else behind
            step = min(max(guess, wanted // 10, 1), behind) if behind else wanted
            stop, start = start, max(start - step, earliest)
            for fetched in self._records(start, stop):
                found += len(fetched.offsets)
                if records.stream_by == "key" and len(keys) < records.max_streams:
                    keys.update(fetched.keys)
        return start

    def _records(self, start: int, stop: int) -> Iterator[Batch]:
        """The committed records of the chosen keys. The last offset may hold none."""
        while start < stop:
            batch, position = self._run(self._fetch(start, stop))
            yield self._chosen(batch.cut(0, bisect_left(batch.offsets, stop)))
            start = position

    def _chosen(self, batch: Batch) -> Batch:
        if not self._keys:
            return batch
        keys = {key for key in set(batch.keys) if stream_name(key) in self._keys}
        return batch.take([at for at, key in enumerate(batch.keys) if key in keys])

    def _run(self, job: Awaitable[Result]) -> Result:
        """No request waits for longer than `connect_timeout`. Raises UserError."""
        topic, partition = self._place
        began, patience = time.monotonic(), self._connection.connect_timeout
        try:
            return self._portal.call(asyncio.wait_for, job, patience)
        except TopicAuthorizationFailedError:
            raise cluster.not_readable(topic) from None
        except KafkaError as error:
            problem = f"Cannot read topic {topic}: {error}"
        except TimeoutError:
            where = f" at offset {self._position:,}" * (self._position >= 0)
            problem = (
                f"Partition {partition} of {topic} gave nothing for {patience:g} s{where}. "
                "See --connect-timeout."
            )
        check_login(self._connection, since=began)
        raise UserError(problem)

    def _new_consumer(self) -> Any:
        return AIOKafkaConsumer(
            **aiokafka_config(self._connection),
            auto_offset_reset="none",
            isolation_level="read_committed",
            max_partition_fetch_bytes=_FETCH_BYTES,
            fetch_max_wait_ms=int(_POLL_SECONDS * 1000),
        )

    async def _fetch(self, start: int, stop: int) -> tuple[Batch, int]:
        """Records from `start` on, and a later offset to go on from."""
        consumer, place = self._consumer, self._place
        if self._position != start:
            consumer.assign([place])
            consumer.seek(place, start)
            self._position = start
        try:
            while self._position == start:
                found = await self._fetcher.poll(consumer, [place], _POLL_SECONDS)
                self._position = await consumer.position(place)
        except OffsetOutOfRangeError:
            earliest = (await consumer.beginning_offsets([place]))[place]
            if earliest <= start:
                raise UserError(
                    f"Topic {place.topic} was truncated or made anew meanwhile."
                ) from None
            self.notes.append(
                f"Partition {place.partition}: offsets {start:,} to {min(earliest, stop) - 1:,} "
                "were deleted before the replay reached them."
            )
            return batch_of([]), earliest
        return batch_of(found.get(place, [])), self._position


def _batch_length(values: Sequence[bytes | None]) -> int:
    """How many of the records make a full batch; 0 if they are too few."""
    if sum(map(len, filter(None, values))) >= BATCH_BYTES:
        return bisect_left(list(accumulate(len(value or b"") for value in values)), BATCH_BYTES) + 1
    return BATCH_RECORDS if len(values) == BATCH_RECORDS else 0
