"""What a worker does with its partitions: take them over, apply records, and checkpoint.

The work itself runs on another thread, one job at a time, so the event loop stays free.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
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
from cmdrift_worker.live.cleaner import Cleaner
from cmdrift_worker.live.labels import LabelPartition
from cmdrift_worker.live.metrics import Metrics
from cmdrift_worker.live.probes import Health
from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.source import Place, SourceTopic
from cmdrift_worker.live.tables import Tables
from cmdrift_worker.live.transport import App, Fetched
from cmdrift_worker.processes import release_free_memory
from cmdrift_worker.processing.topology import DIRECT
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpointer import Hooks, Partition
from cmdrift_worker.state.checkpoints import Checkpoint, newest
from cmdrift_worker.state.spool_changelog import SpoolChangelog

log = structlog.get_logger()

_LARGE_STATE_BYTES = 32 << 20  # Below it, giving memory back is not worth the pause.
MOST_UNSAVED_BYTES = 32 << 20
Result = TypeVar("Result")


@dataclass
class Service:
    """Listens to the app's rebalances, and serves its agent."""

    app: App
    tables: Tables
    source: SourceTopic
    publisher: Publisher
    metrics: Metrics
    health: Health

    def __post_init__(self) -> None:
        self.partitions: dict[int, Partition] = {}
        self._labels: dict[int, LabelPartition] = {}
        self._topology, self._cleaner = DIRECT, Cleaner(self.source, self.publisher)
        self._inputs = {topic: input for input, topic in self.source.names.items()}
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
        input, number, batch = self._inputs[fetched.topic], fetched.partition, fetched.batch
        takeover, position = self._takeover, self.positions().get((input, number))
        if position is None or not self.health.recovered:
            return
        if fetched.start != position:
            raise RuntimeError(f"Fetched from {fetched.start}, not from {position}")
        first = batch.offsets[0] if batch.offsets else fetched.end
        if first < fetched.start:
            raise self.source.truncated((input, number), fetched.start)
        if first > fetched.start:
            if input in self._topology.stages and await self._is_superseded(takeover):
                return
            lost = await self._work(self.source.count_lost, (input, number), fetched.start, first)
            if counter := self.metrics.partitions.get(
                number if input == "source" else min(self.partitions, default=0)
            ):
                counter.add("lost_offsets_total", lost)
        is_sliced = batch.offsets and input != "labels"
        for piece in self.partitions[number].slices(batch, input) if is_sliced else [batch]:
            async with self._turn():
                if not self._owning or takeover is not self._takeover:
                    return
                end = piece.offsets[-1] + 1 if piece.offsets else fetched.end
                await self._on_thread(self._apply, (input, number), piece, end)
        if sum(each.unsaved_bytes for each in self.partitions.values()) > MOST_UNSAVED_BYTES:
            await self.checkpoint()

    async def _is_superseded(self, takeover: asyncio.Task[None] | None) -> bool:
        """After a freeze, a worker may find its relay trimmed before it hears of its successor."""
        deadline = time.monotonic() + self.app.conf.broker_session_timeout
        while self._owning and takeover is self._takeover:
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(0.1)
        return True

    def positions(self) -> dict[Place, int]:
        """The next offset of each partition that this worker reads."""
        own = {(i, n): at for n, p in self.partitions.items() for i, at in p.positions.items()}
        return own | {("labels", n): each.next_offset for n, each in self._labels.items()}

    def progress(self) -> dict[Place, int]:
        """How far the source and the labels have got. Where one inbox sees all, it tells."""
        if self._topology.stages != ("learn",):
            return self.positions()
        if (learner := self.partitions.get(0)) is None:
            return {}
        merged = learner.task.inboxes["learn"].positions().items()
        found: dict[Place, int] = {
            ("source", n) if n >= 0 else ("labels", ~n): at for n, at in merged
        }
        return {("learn", 0): learner.positions["learn"], **found}

    def watched(self) -> list[Place]:
        return [*self.positions(), *self.progress()]

    def send_heartbeats(self, caught_up: list[Place]) -> None:
        for input, number in caught_up:
            if input == "labels" and (labels := self._labels.get(number)):
                self.publisher.relay(labels.relay.outbox.heartbeats(labels.next_offset))
            elif input != "labels" and (partition := self.partitions.get(number)):
                self.publisher.relay(partition.task.heartbeats(input, partition.positions[input]))

    def measure_lags(self) -> None:
        """A merged stream's lag is all its inputs', and is counted at the partition that has it."""
        lags: Counter[tuple[int, str]] = Counter()
        for (input, number), offset in self.progress().items():
            if bounds := self.source.bounds.get((input, number)):
                is_own = input != "labels" and self._topology.stages != ("learn",)
                name = (
                    "consumer_lag_records"
                    if input in ("source", "labels")
                    else "relay_lag_messages"
                )
                lags[number if is_own else min(self.partitions, default=0), name] += max(
                    0, bounds.end - offset
                )
        for number, metrics in self.metrics.partitions.items():
            for name in ("consumer_lag_records", "relay_lag_messages"):
                metrics.set(name, lags[number, name])

    async def checkpoint(self) -> None:
        """Save each partition that has changed, then commit the group's offsets."""
        async with self._saving:
            async with self._turn():
                progress = self.progress()
                if self._labels:
                    await self._on_thread(self.publisher.flush)
            for partition in list(self.partitions.values()):
                await self._save(partition)
            if progress:
                names = self.source.names
                await self.app.commit_offsets(
                    {TP(names[i], n): at for (i, n), at in progress.items()}
                )

    async def _save(self, partition: Partition) -> None:
        """The order of these steps is the guarantee. docs/guarantees.md walks through it."""
        number = partition.number
        async with self._turn():
            partition.is_leaving = not self._owning
            if not partition.has_changed:
                return
            self.health.beat()
            await self._on_thread(self.publisher.flush)
            held = sum(each.checkpoint.size() for each in self.partitions.values())
            if is_snapshot := partition.is_snapshot_due:
                partition.make_room()
                is_outdated = partial(partition.checkpoint.supersedes, ahead=1)
                self.tables.blank(filter(is_outdated, self.tables.read(number)))
            if held > _LARGE_STATE_BYTES:
                await self._on_thread(release_free_memory)
            earlier = partition.checkpoint
            checkpoint = await self._on_thread(self._draft, partition)
            written, unused = (
                await self._on_thread(self._spool, partition) if is_snapshot else (0, [])
            )
        written += await self.tables.write(number, checkpoint.chunks_after(earlier))
        written += await self.tables.write(number, checkpoint.commit_entry())
        if unsent := partition.take_unsent():
            await self._work(self.publisher.send, number, unsent)
        if is_snapshot:
            stale = filter(checkpoint.supersedes, self.tables.read(number))
            written += await self.tables.write(number, dict.fromkeys(stale))
        applied = checkpoint.commit.relay_offsets
        await asyncio.to_thread(self._cleaner.after_checkpoint, number, applied, unused)
        self.metrics.partitions[number].saved(written, checkpoint.size(), partition.unsaved_since)
        log.debug(
            "Checkpoint", partition=number, offset=checkpoint.commit.next_offset, bytes=written
        )

    def _apply(self, place: Place, batch: Batch, end: int) -> None:
        """The position moves last, since a heartbeat must not overtake the records before it."""
        (input, number), is_current = place, end >= self.source.bounds[place].end
        if input == "labels":
            if batch.offsets:
                self.publisher.relay(self._labels[number].apply(batch, is_current))
            self._labels[number].next_offset = end
            return
        partition = self.partitions[number]
        if batch.offsets:
            with partition.blaming():
                outputs, size = partition.apply(batch, input, is_current)
                self.publisher.publish(number, outputs)
            counts, size = partition.processor.counts, size * (input == "source")
            self.metrics.partitions[number].observe(outputs, counts, size)
        partition.advance(end, input)

    def _draft(self, partition: Partition) -> Checkpoint:
        self.metrics.partitions[partition.number].refresh(partition.status())
        with partition.blaming():
            return partition.draft()

    def _spool(self, partition: Partition) -> tuple[int, list[bytes]]:
        """Store a snapshot's new waiting records. Gives their bytes, and the entries now unused."""
        changelog, keys, number = partition.changelog, partition.task.spooled(), partition.number
        written = self.publisher.spool(
            number, changelog.additions(keys, partition.checkpoint.commit)
        )
        self.publisher.flush()
        unused = changelog.keep_only(keys)
        self.metrics.partitions[number].set("waiting_bytes", sum(changelog.spool.sizes.values()))
        return written, unused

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
        held = {(self._inputs.get(tp.topic), tp.partition) for tp in assignment}
        topology = await self._work(self.source.topology)
        # While the source has more partitions than our topics, some can't be taken yet.
        numbers = [
            number
            for number in sorted(self.tables.keep(assignment))
            if held >= {(input, number) for input in ("source", *topology.stages_of(number))}
            and number < topology.source_partitions
        ]
        async with self._saving:
            is_same = topology == self._topology or not (topology.stages or self._topology.stages)
            for number in self.partitions.keys() - (numbers if is_same else ()):
                del self.partitions[number], self.metrics.partitions[number]
                self._cleaner.forget(number)
            self._topology = topology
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
            labels = [n for input, n in held if input == "labels" and n < topology.label_partitions]
            offsets = await self._work(self.source.label_offsets, labels)
            settings = self.source.settings
            self._labels = {
                n: LabelPartition(settings, topology, n, at) for n, at in offsets.items()
            }
        await self.checkpoint()
        if self._owning:
            self.health.recovered = True
            names = self.source.names
            await self.app.read_from(
                {TP(names[i], n): at for (i, n), at in self.positions().items()}
            )
            seconds = time.monotonic() - self._assigned_at
            self.metrics.recovery.set(seconds)
            offsets = {number: each.next_offset for number, each in self.partitions.items()}
            log.info("Ready", offsets=offsets, recovery_seconds=round(seconds, 2))

    async def _restore(self, number: int) -> None:
        found, source, topology = self.tables.read(number), self.source, self._topology
        reread = partial(read_changelogs, source.connection, source.topics, number)
        try:
            checkpoint = await self._work(newest, number, found)
        except StateError:
            # A former owner may have replaced its snapshot while the three tables were read.
            found = await self._work(reread)
            checkpoint = await self._work(newest, number, found)
        if checkpoint is None:
            checkpoint = await self._work(source.first_checkpoint, number, found)
            await self.tables.write(number, checkpoint.commit_entry())
            found = self.tables.read(number)
        ends = await self._work(source.check, number, checkpoint.commit, topology.stages_of(number))
        held = self.partitions.get(number)
        if held and held.checkpoint == checkpoint and not checkpoint.has_successor(found):
            return
        self._cleaner.forget(number)
        announced = partial(source.events, number)
        hooks = Hooks(
            self.metrics.timer, self.health.beat, announced, lambda: newest(number, reread())
        )
        changelog = await self._work(self._recover_spool, number)
        claimed = checkpoint.claimed(found, **source.identity())
        await self._work(release_free_memory)
        partition = await self._work(
            Partition, claimed, source.settings, hooks, ends, topology, changelog
        )
        self.partitions[number] = partition
        self.metrics.take(number, partition.processor.counts)

    def _recover_spool(self, number: int) -> SpoolChangelog:
        def entries() -> Iterator[tuple[bytes, bytes | None]]:
            for entry in self.source.waiting(number):
                self.health.beat()
                yield entry

        return SpoolChangelog(entries())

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
