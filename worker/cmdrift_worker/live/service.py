"""What a worker does with its partitions: take them over, apply records, and checkpoint.

The work itself runs on another thread, one job at a time, so the event loop stays free.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import structlog
from faust.types import TP

from cmdrift.state.codec import NewerState, StateError
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.errors import RESET, UserError
from cmdrift_worker.live.metrics import Metrics, PartitionMetrics
from cmdrift_worker.live.probes import Health
from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.source import SourceTopic
from cmdrift_worker.live.tables import Tables
from cmdrift_worker.live.transport import App, Fetched
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpointer import Hooks, Partition
from cmdrift_worker.state.checkpoints import Checkpoint, newest

log = structlog.get_logger()

MOST_UNSAVED_BYTES = 32 << 20
Result = TypeVar("Result")


@dataclass
class Service:
    """Listens to the app's rebalances, and serves its agent."""

    app: App
    tables: Tables
    settings: Settings
    source: SourceTopic
    publisher: Publisher
    metrics: Metrics
    health: Health

    def __post_init__(self) -> None:
        self.partitions: dict[int, Partition] = {}
        self.failure: asyncio.Future[None] = asyncio.Future()
        self._working = asyncio.Lock()
        # Always the same thread, as each has its own heap, and reuses only what was freed there.
        self._thread = ThreadPoolExecutor(1, "processor")
        self._saving = asyncio.Lock()
        self._owning = False
        self._assigned_at = time.monotonic()
        self._takeover: asyncio.Task[None] | None = None

    async def consume(self, fetched: Fetched) -> None:
        """Apply a fetched batch. What a rebalance cuts short is fetched again."""
        partition, batch = self.partitions.get(fetched.partition), fetched.batch
        takeover = self._takeover
        if partition is None or not self.health.recovered:
            return
        if fetched.start != partition.next_offset:
            raise RuntimeError(f"Fetched from {fetched.start}, not from {partition.next_offset}")
        first = batch.offsets[0] if batch.offsets else fetched.end
        if first < fetched.start:
            raise self.source.truncated(partition.number, fetched.start)
        if first > fetched.start:
            lost = await self._work(self.source.count_lost, partition.number, fetched.start, first)
            self.metrics.partitions[partition.number].add("lost_offsets_total", lost)
        for piece in partition.slices(batch) if batch.offsets else [batch]:
            async with self._turn():
                if not self._owning or takeover is not self._takeover:
                    return
                if piece.offsets:
                    await self._on_thread(self._apply, partition, piece)
                else:
                    partition.advance(fetched.end)
        if sum(each.unsaved_bytes for each in self.partitions.values()) > MOST_UNSAVED_BYTES:
            await self.checkpoint()

    async def checkpoint(self) -> None:
        """Save each partition that has changed, then commit the group's offsets."""
        async with self._saving:
            for partition in list(self.partitions.values()):
                await self._save(partition)
            saved = {n: each.checkpoint.commit.next_offset for n, each in self.partitions.items()}
            if saved:
                await self.app.commit_offsets(saved)

    async def _save(self, partition: Partition) -> None:
        """The order of these steps is the guarantee. docs/guarantees.md walks through it."""
        number, earlier = partition.number, partition.checkpoint
        async with self._turn():
            partition.is_leaving = not self._owning
            if not partition.has_changed:
                return
            self.health.beat()
            await self._on_thread(self.publisher.flush)
            checkpoint = await self._on_thread(self._draft, partition)
        written = await self.tables.write(number, checkpoint.chunks_after(earlier))
        written += await self.tables.write(number, checkpoint.commit_entry())
        if unsent := partition.take_unsent():
            await self._work(self.publisher.send, number, unsent)
        if checkpoint.commit.snapshot != earlier.commit.snapshot:
            stale = filter(checkpoint.supersedes, self.tables.read(number))
            written += await self.tables.write(number, dict.fromkeys(stale))
        self.metrics.partitions[number].saved(written, checkpoint.size(), partition.unsaved_since)
        log.debug(
            "Checkpoint", partition=number, offset=checkpoint.commit.next_offset, bytes=written
        )

    def _apply(self, partition: Partition, batch: Batch) -> None:
        with partition.blaming():
            outputs, size = partition.apply(batch)
            self.publisher.publish(partition.number, outputs)
        self.metrics.partitions[partition.number].observe(outputs, partition.processor.counts, size)

    def _draft(self, partition: Partition) -> Checkpoint:
        self.metrics.partitions[partition.number].refresh(partition.status())
        with partition.blaming():
            return partition.draft()

    async def on_revoked(self) -> None:
        """Stop applying records, and save those applied. Also the first step of a shutdown."""
        self._owning = self.health.recovered = False
        try:
            if self._takeover:
                await self._takeover
            await self.checkpoint()
        except Exception as error:  # Faust would only log it.
            self.fail(error)

    async def drop_journals(self) -> None:
        """Replace each by a snapshot, since a later release may find other things in a journal."""
        async with self._saving:
            for partition in list(self.partitions.values()):
                partition.drop_journal()
                await self._save(partition)

    def on_assigned(self) -> None:
        self._assigned_at = time.monotonic()
        self.health.beat()

    def on_recovered(self, assignment: set[TP]) -> None:
        if not self._owning:
            self._owning = True
            self._takeover = self.spawn(self._take_over(assignment))

    async def _take_over(self, assignment: set[TP]) -> None:
        sources = {tp.partition for tp in assignment if tp.topic == self.app.source}
        # While the source has more partitions than the changelogs, some can't be taken yet.
        numbers = sorted(sources & self.tables.keep(assignment))
        async with self._saving:
            for number in self.partitions.keys() - numbers:
                del self.partitions[number], self.metrics.partitions[number]
            for number in numbers:
                if not self._owning:
                    return
                try:
                    await self._restore(number)
                except StateError as error:
                    problem = f"Cannot recover partition {number}: {error}."
                    if isinstance(error, NewerState):
                        raise UserError(problem) from None
                    raise UserError(f"{problem} Unless you can mend that, {RESET}.") from None
        await self.checkpoint()
        if self._owning:
            self.health.recovered = True
            offsets = {number: each.next_offset for number, each in self.partitions.items()}
            await self.app.read_from(offsets)
            seconds = time.monotonic() - self._assigned_at
            self.metrics.recovery.set(seconds)
            log.info("Ready", offsets=offsets, recovery_seconds=round(seconds, 2))

    async def _restore(self, number: int) -> None:
        found = self.tables.read(number)
        try:
            checkpoint = await self._work(newest, number, found)
        except StateError:
            # A former owner may have replaced its snapshot while the three tables were read.
            source = self.source
            found = await self._work(read_changelogs, source.connection, source.topics, number)
            checkpoint = await self._work(newest, number, found)
        if checkpoint is None:
            checkpoint = await self._work(self.source.first_checkpoint, number, found)
            await self.tables.write(number, checkpoint.commit_entry())
            found = self.tables.read(number)
        await self._work(self.source.check, number, checkpoint.commit)
        held = self.partitions.get(number)
        if held and held.checkpoint == checkpoint and not checkpoint.has_successor(found):
            return
        hooks = Hooks(self.metrics.timer, self.health.beat, partial(self.source.events, number))
        claimed, end = checkpoint.claimed(found), self.source.bounds[number].end
        partition = await self._work(Partition, claimed, self.settings, hooks, end)
        self.partitions[number] = partition
        detectors, counts = self.settings.method.detectors, partition.processor.counts
        self.metrics.partitions[number] = PartitionMetrics(detectors, counts)

    def fail(self, error: BaseException) -> None:
        """End the worker. Never go on after a failure: the last checkpoint is the truth."""
        self._owning = False
        if not self.failure.done():
            self.failure.set_exception(error)

    def spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a job whose failure ends the worker."""

        async def guarded() -> None:
            try:
                await job
            except Exception as error:
                self.fail(error)

        return asyncio.create_task(guarded())

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Sole use of the processors. A failure may leave them half changed, so it ends all use."""
        async with self._working:
            if self.failure.done():
                self.failure.result()
            yield

    async def _on_thread(self, job: Callable[..., Result], *arguments: Any) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job, *arguments)

    async def _work(self, job: Callable[..., Result], *arguments: Any) -> Result:
        async with self._turn():
            self.health.beat()
            return await self._on_thread(job, *arguments)
