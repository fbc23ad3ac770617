"""Recovers a partition's processor from a checkpoint, applies records, and drafts the next one."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from itertools import chain, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import structlog

from cmdrift.engine.monitor import Timer
from cmdrift.results import Event
from cmdrift.state.codec import StateError
from cmdrift.state.formats import CHECKPOINT
from cmdrift.stream.records import concatenated
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.errors import RESET, ProcessingError, UserError
from cmdrift_worker.processes import release_free_memory
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.outputs import Message, Outputs, SnapshotPart, StreamStatus
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.task import Task
from cmdrift_worker.processing.topology import DIRECT, Input, Topology
from cmdrift_worker.settings.processing import JOINED, Settings
from cmdrift_worker.state import settings_change
from cmdrift_worker.state.checkpoints import RELEASE, Checkpoint, Header, for_journal
from cmdrift_worker.state.renumbering import Revision, turn_of
from cmdrift_worker.state.spool_changelog import SpoolChangelog

log = structlog.get_logger()

# A snapshot is written once the input since the last has paid for it. The journal is about as
# large as the input at worst, so the changelog stays under three times the input.
SNAPSHOT_BYTES_PER_INPUT_BYTE = 1.5
MOST_JOURNAL_CHUNKS = 20_000  # Recovery spends time on each, however small.
SLICE_SECONDS = 2.5  # of CPU time: a rebalance or a stop waits for one slice
_MOST_RELAYED_AT_ONCE = 32  # messages; even an empty one may set thousands of records going
_REPLAY_ROWS = 50_000  # Large batches are quicker when keys interleave.


class Hooks(NamedTuple):
    timer: Timer
    progress: Callable[[], None]
    announced: Callable[[], Iterable[Event]]  # the events on the output topic
    stored: Callable[[], Checkpoint | None] = lambda: None  # the newest, read anew


class Partition:
    """Applies records, and drafts the checkpoints that the service writes."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        settings: Settings,
        hooks: Hooks,
        ends: dict[Input, int] | None = None,
        topology: Topology = DIRECT,
        changelog: SpoolChangelog | None = None,
    ) -> None:
        """Bring a task to where the checkpoint left off. Raises StateError or UserError.

        `ends` are the inputs' end offsets, up to which a former owner may have read.
        """
        self.number, commit = checkpoint.partition, checkpoint.commit
        self.checkpoint, self.changelog = checkpoint, changelog or SpoolChangelog()
        self.positions: dict[Input, int] = {"source": commit.next_offset}
        self.positions |= {
            s: commit.relay_offsets.get(s, 0) for s in topology.stages_of(self.number)
        }
        self.unsaved_bytes = 0
        self.unsaved_since: float | None = None
        self.unsent: list[Message] = []
        self.is_leaving = False  # No more records are applied until a checkpoint says otherwise.
        self._repeats_end = {} if commit.is_final else ends or {}
        self._revision = Revision()
        self._settings, self._hooks, self._topology = settings, hooks, topology
        self._unsaved: dict[Input, list[Batch]] = {}
        self._bytes_since_snapshot = 0
        self._must_snapshot = True  # An owner never builds on another's chunks.
        self._slice_rows: dict[Input, int] = {}
        if checkpoint.sections:
            self._resume(checkpoint.header())
        else:
            self.task = self._restore(None, settings, topology)

    @property
    def processor(self) -> Processor:
        return self.task.processor

    @property
    def next_offset(self) -> int:
        return self.positions["source"]

    def slices(self, batch: Batch, input: Input = "source") -> Iterator[Batch]:
        """Cut a batch so that each piece takes about SLICE_SECONDS."""
        start = 0
        while start < len(batch.offsets):
            rows = self._slice_rows.get(input, 128)
            stop = start + (rows if input == "source" else min(rows, _MOST_RELAYED_AT_ONCE))
            yield batch.cut(start, stop)
            start = stop

    def apply(
        self, batch: Batch, input: Input = "source", is_current: bool = False
    ) -> tuple[Outputs, int]:
        """Process the next records. Gives their outputs and their size in bytes.

        Queue the outputs, and then `advance` past the records.
        """
        size = sum(map(len, filter(None, chain(batch.keys, batch.values))))
        if input == "source" and self.task.relay:  # This changes no state.
            return self._process(self.task, input, batch, is_current), size
        unsaved = self._unsaved.setdefault(input, [])
        unsaved.append(batch)
        outputs = self._process(self.task, input, batch, is_current)
        if input == "source":
            unsaved[-1] = for_journal(batch, outputs.dead_letters)
        self._revision.renumber(outputs, self.processor.offset)
        self.unsaved_bytes += size
        # A journal must not hold a record that would crash us once the setting is taken away.
        self._must_snapshot |= any(letter.cause == "skipped" for letter in outputs.dead_letters)
        return outputs, size

    def advance(self, next_offset: int, input: Input = "source") -> None:
        """Move past records, or past offsets that hold none."""
        if next_offset > self.positions[input]:
            self.positions[input] = next_offset
            self.unsaved_since = self.unsaved_since or time.monotonic()

    def take_unsent(self) -> list[Message]:
        """Call it once a checkpoint is stored. Each owner sends these, until the next snapshot."""
        unsent, self.unsent = self.unsent, []
        self._must_snapshot |= bool(unsent)
        return unsent

    def drop_journal(self) -> None:
        """Have the next checkpoint be a snapshot, if there would be a journal."""
        self._must_snapshot |= bool(self._unsaved or self.checkpoint.size("journal"))

    def status(self) -> dict[str, StreamStatus]:
        return {
            name: status._replace(version=self._revision.version(status.version))
            for name, status in self.processor.status().items()
        }

    @property
    def has_changed(self) -> bool:
        was_final = self.checkpoint.commit.is_final
        return self.unsaved_since is not None or self._must_snapshot or self._is_final != was_final

    @property
    def _is_final(self) -> bool:
        ends = self._repeats_end.items()
        return self.is_leaving and all(self.positions[input] >= end for input, end in ends)

    @property
    def is_snapshot_due(self) -> bool:
        last, read = self.checkpoint, self._bytes_since_snapshot + self.unsaved_bytes
        return (
            self._must_snapshot
            or read * SNAPSHOT_BYTES_PER_INPUT_BYTE >= last.size("w_p", "w_c", "model")
            or last.commit.chunks.get("journal", 0) >= MOST_JOURNAL_CHUNKS
        )

    def make_room(self) -> None:
        """Let go of the last checkpoint's chunks, or memory would hold two snapshots at once."""
        self.checkpoint, self._must_snapshot = replace(self.checkpoint, sections={}), True

    def draft(self) -> Checkpoint:
        """The next checkpoint. It must be stored, since the one after builds on it."""
        last = self.checkpoint
        batches = {input: Batch.joined(unsaved) for input, unsaved in self._unsaved.items()}
        progress = {
            "next_offset": self.next_offset,
            # A relay that is not in use keeps the offset at which a reset left it.
            "relay_offsets": last.commit.relay_offsets
            | {stage: self.positions[stage] for stage in self.task.inboxes},
            "records": last.commit.records + sum(len(each.offsets) for each in batches.values()),
            "is_final": self._is_final,
        }
        is_snapshot = self.is_snapshot_due
        self._bytes_since_snapshot += self.unsaved_bytes
        if is_snapshot:
            self._revision.keep_only(self.processor.streams)
            settings = self._settings.state_settings()
            header = Header(settings, self._topology, self._revision, self.unsent)
            self.checkpoint = last.with_snapshot(self.task.snapshot(), header, **progress)
            self._bytes_since_snapshot, self._must_snapshot = 0, False
        else:
            self.checkpoint = last.with_records(batches, **progress)
        self._unsaved, self.unsaved_bytes, self.unsaved_since = {}, 0, None
        return self.checkpoint

    def _resume(self, header: Header) -> None:
        """Apply the journal under the saved settings, and then switch to this worker's."""
        commit = self.checkpoint.commit
        saved = settings_change.saved_settings(header.settings, self._settings)
        changes = settings_change.changes(saved, self._settings)
        if header.topology.stages != self._topology.stages:
            changes.append("the topic's partitions are now merged")
        is_upgrade = commit.release != RELEASE
        self._revision, self.unsent = header.revision, header.unsent
        self.task = self._restore(self.checkpoint.parts(), saved, header.topology)
        self.changelog.require(self.task.spooled())
        if is_upgrade and (self.checkpoint.size("journal") or not commit.is_final):
            self._revise("Another release left a journal, or did not stop cleanly")
        for input, piece in self._journal():
            outputs = self._process(self.task, input, piece)
            release_free_memory()
            self._revision.renumber(outputs, self.processor.offset)
            if is_upgrade:  # Otherwise these very outputs were delivered before.
                # The journal does not keep the bytes of what could not be decoded.
                outputs.dead_letters = [letter for letter in outputs.dead_letters if letter.size]
                self.unsent = _compacted(self.unsent + to_messages(outputs))
            elif input == "source":
                self._require_readable(outputs)
        if changes:
            if not (is_upgrade or commit.is_final):
                self._revise("The settings changed, and the last owner did not stop cleanly")
            where = {"partition": self.number, "offset": self.next_offset}
            log.info("Settings changed", **where, changes="; ".join(changes))
        if changes or (self._topology.stages and header.topology != self._topology):
            self.task = self._restore(list(self.task.snapshot()), self._settings, self._topology)

    def _require_readable(self, outputs: Outputs) -> None:
        """A journalled record that still has its bytes was decoded when it was first applied."""
        for letter in outputs.dead_letters:
            if letter.cause == "undecodable" and letter.size:
                raise UserError(
                    f"Cannot recover partition {self.number}: the record at offset {letter.offset} "
                    f"was read before, but now {letter.detail}. Restore its schema and "
                    f"--registry-url, or {RESET}."
                )

    def _revise(self, cause: str) -> None:
        prefix = f"g{self.checkpoint.commit.generation}-p{self.number}-"
        self._revision.begin(
            event
            for event in self._hooks.announced()
            if event.id.startswith(prefix) and turn_of(event) > self.processor.offset
        )
        self._repeats_end = {}  # Nothing was sent under the new numbers.
        where = {"partition": self.number, "offset": self.processor.offset + 1}
        log.info("Renumbering", **where, revision=self._revision.number, cause=cause)

    def _journal(self) -> Iterator[tuple[Input, Batch]]:
        for input, blocks in groupby(self.checkpoint.journal(), itemgetter(0)):
            for batch in _regroup(map(itemgetter(1), blocks)):
                yield from ((input, piece) for piece in self.slices(batch, input))

    def _restore(
        self, parts: Iterable[SnapshotPart] | None, settings: Settings, topology: Topology
    ) -> Task:
        commit = self.checkpoint.commit
        identity = (settings, self.number, commit.generation)
        options = (commit.topic, self._hooks.timer, self.changelog.spool)
        if parts is None:
            return Task(Processor(*identity, *options), topology)
        with CHECKPOINT.reading():
            parts = iter(parts)
            own = next(parts)
            task = Task(Processor.restore(*identity, chain([own], parts), *options), topology)
            task.restore(own.w_c)
        return task

    def _process(self, task: Task, input: Input, batch: Batch, is_current: bool = False) -> Outputs:
        def attempt() -> Outputs:
            self._hooks.progress()
            return task.process(input, batch, is_current)

        began = time.thread_time()
        outputs = wait_for_registry(attempt)
        rows = len(batch.offsets)
        affordable = int(rows * SLICE_SECONDS / max(time.thread_time() - began, 1e-6))
        most = max(self._slice_rows.get(input, 128), 4 * rows)
        self._slice_rows[input] = max(16, min(affordable, most))
        return outputs

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Turn a fault of our own code into an error that names the record behind it."""
        try:
            yield
        except (UserError, StateError):
            raise
        except Exception as error:
            if not (culprit := next(filter(None, map(self._find_culprit, self._unsaved)), None)):
                raise
            raise ProcessingError(
                "The record at offset {1} of partition {0} stops the worker ({3}). To dead-letter "
                "it and go on, restart with --skip-records {0}:{1}{2}.".format(
                    *culprit, type(error).__name__
                )
            ) from error

    def _find_culprit(self, input: Input) -> tuple[int, int, str] | None:
        """An unsaved record that can't be applied, sent or saved, as `skip_records` names it."""
        if self.checkpoint.commit.chunks and not self.checkpoint.sections:  # See `make_room`.
            stored = self._hooks.stored()
            if stored is None or stored.commit != self.checkpoint.commit:
                return None
            self.checkpoint = stored
        parts = self.checkpoint.parts() if self.checkpoint.sections else None
        task = self._restore(parts, self._settings, self._topology)
        for block in self._journal():
            self._process(task, *block)
        suspects = Batch.joined(self._unsaved[input])
        if input == "source" or input == "labels":
            at = self._bisect(
                task,
                len(suspects.offsets),
                lambda copy, rows: self._process(copy, input, suspects.cut(rows.start, rows.stop)),
            )
            return None if at is None else (self.number, suspects.offsets[at], "")
        read = list(task.inboxes[input].receive(suspects))
        records = concatenated([decoded.records for decoded in read])
        at = self._bisect(
            task,
            len(records.ids),
            lambda copy, rows: copy.apply(
                input, Decoded(records.take(rows), [], [], None, np.zeros(len(rows), np.int64))
            ),
        )
        if at is None or (source := records.source(at)).is_from_labels:
            return None
        is_joined = input == "learn" and "join" in self._topology.stages
        return source.origin or 0, source.offset, JOINED * is_joined

    def _bisect(
        self, task: Task, count: int, apply: Callable[[Task, range], Outputs]
    ) -> int | None:
        sound = list(task.snapshot())

        def state_after(start: int, stop: int) -> list[SnapshotPart] | None:
            copy = self._restore(sound, self._settings, self._topology)
            try:
                to_messages(apply(copy, range(start, stop)), predictions=True)
                return list(copy.snapshot())
            except Exception:
                return None

        low, high = 0, count
        if state_after(low, high):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            if state := state_after(low, middle):
                sound, low = state, middle
            else:
                high = middle
        return low


def task_as_saved(
    checkpoint: Checkpoint, waiting: Iterable[tuple[bytes, bytes | None]], now: Settings
) -> Task:
    """To look at, under its own settings. `waiting` are the entries of that changelog."""
    hooks = Hooks(lambda _: nullcontext(), lambda: None, list)
    if not checkpoint.sections:
        return Partition(checkpoint, now, hooks).task
    header = checkpoint.header()
    settings = settings_change.saved_settings(header.settings, now)
    own = checkpoint.claimed({}, release=RELEASE)  # Nothing is sent, so nothing is renumbered.
    return Partition(own, settings, hooks, None, header.topology, SpoolChangelog(waiting)).task


def _compacted(messages: list[Message]) -> list[Message]:
    """Without the models that are deleted among them."""
    deleted = {message.key for message in messages if message.value is None}
    return [each for each in messages if each.value is None or each.key not in deleted]


def _regroup(batches: Iterable[Batch]) -> Iterator[Batch]:
    group: list[Batch] = []
    rows = 0
    for batch in batches:
        group.append(batch)
        rows += len(batch.offsets)
        if rows >= _REPLAY_ROWS:
            yield Batch.joined(group)
            group, rows = [], 0
    yield Batch.joined(group)
