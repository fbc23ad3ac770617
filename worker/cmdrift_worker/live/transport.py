"""Every use of the private parts of Faust, whose version is pinned for this.

Stock Faust makes an event of each record, commits offsets by its own rules, and can drop fetched
records around a rebalance. Here an event is a whole fetched batch, and the listener says where
each partition resumes and what is committed.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, cast

import aiokafka
import faust
from aiokafka.errors import KafkaError
from aiokafka.structs import OffsetAndMetadata
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.kafka.aiokafka_fetch import SourceFetcher, batch_of
from cmdrift_worker.kafka.sender import DELIVERY_TIMEOUT

_POLL_SECONDS = 0.2
_POLL_MS = int(_POLL_SECONDS * 1000)
_FETCH_BYTES, _LEAST_FETCH_BYTES = 16 << 20, 1 << 20  # compressed, for all assigned partitions
# A fetch costs as much as 50 records, so on a busy topic the broker gathers some first.
_LINGER_MS, _ENOUGH_BYTES = 5, 1 << 16


class Fetched(NamedTuple):
    """All the committed records of a partition from offset `start` up to `end`."""

    topic: str
    partition: int
    start: int
    end: int
    batch: Batch


class Listener(Protocol):
    async def on_revoked(self) -> None:
        """A rebalance begins. It waits until this returns."""

    def on_assigned(self) -> None:
        """Faust begins to read the changelogs."""

    def on_recovered(self, assignment: set[TP]) -> None:
        """The tables are up to date. Source partitions stay paused until `App.read_from`."""

    def fail(self, error: BaseException) -> None:
        """Something crashed, and the process must end."""


class App(faust.App):
    """A Faust app whose source topics are read in batches."""

    listener: Listener

    def __init__(
        self, group: str, sources: set[str], client: dict[str, Any], **settings: Any
    ) -> None:
        self.sources, self.client_arguments = sources, client
        self.unread: asyncio.Queue[Any] | None = None
        self.taken = asyncio.Event()
        self._between_assignments = True
        self.fetcher = SourceFetcher(sources)
        # Faust would let some eighty unprefixed variables, such as APP_VERSION, overrule us.
        super().__init__(group, TableManager=_TableManager, env={}, **settings)

    def source_topic(self) -> faust.TopicT:
        return self.topic(*sorted(self.sources), schema=_AsFetched(), acks=False)

    async def batches(self, stream: faust.StreamT[Fetched]) -> AsyncIterator[Fetched]:
        """The agent's events. No more is fetched while one waits here."""
        self.unread = cast(Any, stream.channel).queue
        async for fetched in stream:
            self.taken.set()
            yield fetched

    async def read_from(self, offsets: Mapping[TP, int]) -> None:
        """Start source partitions at these offsets, whatever the group has committed."""
        starts = dict(offsets)
        await self._reader.call_thread(self._reader.seek_sources, starts)
        driver.Consumer.resume_partitions(cast(Any, self.consumer), starts)

    async def commit_offsets(self, offsets: Mapping[TP, int]) -> None:
        """Tell the group how far we are. No state rests on it, so a failure can wait."""
        ends = {
            aiokafka.TopicPartition(*tp): OffsetAndMetadata(at, "") for tp, at in offsets.items()
        }
        await self._reader.call_thread(self._reader.try_commit, ends)

    async def check_membership(self) -> None:
        """Raise any error that has stopped us from taking part in the group."""
        if self._reader.is_up:
            await self._reader.call_thread(self._reader.check_membership)

    async def leave_group(self) -> None:
        if self._reader.is_up:
            await self._reader.call_thread(self._reader.leave_group)

    @property
    def _reader(self) -> "_Reader":
        return cast(_Reader, cast(_Consumer, self.consumer)._thread)

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    def _init_fixups(self) -> list[Any]:
        """Faust would start Django if DJANGO_SETTINGS_MODULE is set."""
        return []

    def _create_directories(self) -> None:
        """The tables live in memory, and the file system may be read-only."""

    def _crash(self, reason: BaseException) -> None:
        super()._crash(reason)
        self.listener.fail(reason)

    async def _on_partitions_revoked(self, revoked: set[TP]) -> None:
        self._between_assignments = True
        await super()._on_partitions_revoked(revoked)
        await self.listener.on_revoked()

    async def _on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.listener.on_assigned()
        await super()._on_partitions_assigned(assigned, generation_id)
        self._between_assignments = False

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        if not self._between_assignments:  # Else this ends a recovery that is out of date.
            self.listener.on_recovered(self.consumer.assignment())


class _AsFetched(faust.Schema[None, Fetched]):
    def loads_key(self, *_: Any, **__: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Fetched:
        return cast(Fetched, message.value)


class _TableManager(TableManager):
    async def on_start(self) -> None:
        """As Faust's, less a second's sleep: all our tables exist before the app starts."""
        await self._update_channels()
        await self.recovery.start()


class _Reader(driver.AIOKafkaConsumerThread):
    """Runs aiokafka's consumer on its own thread, so heartbeats never wait for our work."""

    app: App

    def __post_init__(self) -> None:
        super().__post_init__()
        self._positions: dict[TP, int] = {}  # of source partitions, as far as we have handed on
        self._polling: asyncio.Future[Any] | None = None
        self.is_up = False

    async def on_thread_started(self) -> None:
        await super().on_thread_started()
        self.is_up = True

    def _create_worker_consumer(self, transport: Any) -> Any:
        session_ms = int(self.app.conf.broker_session_timeout * 1000)
        return aiokafka.AIOKafkaConsumer(
            **self.app.client_arguments,
            group_id=self.app.conf.id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            # Recovery's other requests queue behind a waiting fetch.
            fetch_max_wait_ms=_POLL_MS,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 10,
            rebalance_timeout_ms=60_000,
            request_timeout_ms=70_000,
            # A spare worker never polls. Liveness is what catches a stuck one.
            max_poll_interval_ms=2**53,
            metadata_max_age_ms=5_000,  # How soon new partitions are noticed.
        )

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        # A poll left waiting would take, and Faust then drop, the next assignment's first records.
        if self._polling is not None:
            self._polling.cancel()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self._positions.clear()
        share = max(_FETCH_BYTES // max(len(assigned), 1), _LEAST_FETCH_BYTES)
        self._ensure_consumer()._fetcher._max_partition_fetch_bytes = share
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_sources(self, starts: dict[TP, int]) -> None:
        consumer = self._ensure_consumer()
        # Else our own checkpoints are fetched back, and hold up the source.
        consumer.pause(*(tp for tp in consumer.assignment() if tp.topic not in self.app.sources))
        for tp, offset in starts.items():
            consumer.seek(aiokafka.TopicPartition(*tp), offset)
        self._positions = starts.copy()

    async def try_commit(self, offsets: dict[Any, Any]) -> None:
        """Kafka takes a member's offsets for any partition. `commit` takes only for its own."""
        consumer = self._ensure_consumer()
        await self.check_membership()
        if assignment := consumer._subscription.subscription.assignment:
            with suppress(KafkaError, TimeoutError):
                await asyncio.wait_for(consumer._coordinator.commit_offsets(assignment, offsets), 3)

    async def check_membership(self) -> None:
        self._ensure_consumer()._coordinator.check_errors()

    async def leave_group(self) -> None:
        coordinator = self._ensure_consumer()._coordinator
        coordinator._coordination_task.cancel()  # Else it joins again.
        await coordinator.maybe_leave_group()

    async def _fetch_records(
        self,
        consumer: Any,
        active_partitions: set[TP],
        timeout: Any = None,
        max_records: Any = None,
    ) -> Any:
        if not self.consumer.flow_active or consumer._subscription.reassignment_in_progress:
            await asyncio.sleep(0.01)
            return {}
        wanted = (aiokafka.TopicPartition(*tp) for tp in active_partitions)
        poll = self.app.fetcher.poll(consumer, wanted, timeout)
        self._polling = polling = asyncio.ensure_future(poll)
        began = time.monotonic()
        await asyncio.wait([polling])
        if polling.cancelled():
            return {}
        records, milliseconds = polling.result(), 1000 * (time.monotonic() - began)
        self._linger(bool(self._positions and records) and milliseconds < 2 * _LINGER_MS)
        for tp in active_partitions & self._positions.keys():
            if fetched := self._gather(tp, batch_of(records.pop(tp, []))):
                # Faust drops a record whose offset is below the last, and we count for ourselves.
                record = aiokafka.ConsumerRecord(*tp, 0, None, 0, None, fetched, None, 0, 0, ())
                records[tp] = [record]
        return records

    def _linger(self, is_busy: bool) -> None:
        pace = (_ENOUGH_BYTES, _LINGER_MS) if is_busy else (1, _POLL_MS)
        fetching = self._ensure_consumer()._fetcher
        fetching._fetch_min_bytes, fetching._fetch_max_wait_ms = pace

    def _gather(self, tp: TP, batch: Batch) -> Fetched | None:
        """Markers of transactions and deleted offsets move the position without a record."""
        start = self._positions[tp]
        if batch.offsets:
            end = batch.offsets[-1] + 1
        else:
            state = self._ensure_consumer()._subscription.subscription.assignment.state_value(tp)
            end = state.position if state.has_valid_position else start
        if end == start and not batch.offsets:
            return None
        self._positions[tp] = end
        return Fetched(*tp, start, end, batch)


class _Consumer(driver.Consumer):
    app: App

    def _new_consumer_thread(self) -> _Reader:
        return _Reader(self, loop=self.loop, beacon=self.beacon)

    async def _wait_next_records(self, timeout: float) -> Any:
        app = self.app
        while app.unread is not None and not app.unread.empty():
            app.taken.clear()
            with suppress(TimeoutError):  # A rebalance empties the queue without a word.
                await asyncio.wait_for(app.taken.wait(), _POLL_SECONDS)
        active = self._get_active_partitions()
        if not (self.flow_active and active):
            await self.sleep(_POLL_SECONDS / 4)
            return None, None
        return await self._getmany(active.copy(), _POLL_SECONDS), active

    def resume_partitions(self, tps: Iterable[TP]) -> None:
        super().resume_partitions({tp for tp in tps if tp.topic not in self.app.sources})

    async def perform_seek(self) -> None:
        """The state decides where to resume: see `App.read_from`."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's search for stalls rests on its own commits."""


class _Producer(driver.Producer):
    def _new_producer(self, transactional_id: str | None = None) -> Any:
        # Idempotence keeps a late retry from overwriting a newer commit record.
        return aiokafka.AIOKafkaProducer(
            **cast(App, self.app).client_arguments,
            enable_idempotence=True,
            request_timeout_ms=int(DELIVERY_TIMEOUT * 1000),
        )

    async def send(self, topic: str, *message: Any, **options: Any) -> Any:
        """aiokafka refuses a partition that was added after it last asked."""
        producer = self._ensure_producer()
        while options["partition"] not in await producer.partitions_for(topic):
            await asyncio.sleep(_POLL_SECONDS)
            await producer.client.force_metadata_update()
        return await super().send(topic, *message, **options)


class _Transport(driver.Transport):
    Consumer = _Consumer
    Producer = _Producer
