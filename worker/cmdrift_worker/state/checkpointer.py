"""Recovers a partition's processor from a checkpoint, applies records, and drafts the next one."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import structlog

from cmdrift.engine.monitor import Timer
from cmdrift.results import Event
from cmdrift.state.formats import CHECKPOINT
from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.errors import RESET, ProcessingError, UserError
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.outputs import Message, Outputs, SnapshotPart, StreamStatus
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state import settings_change
from cmdrift_worker.state.checkpoints import RELEASE, Checkpoint, Header, for_journal
from cmdrift_worker.state.renumbering import Revision

log = structlog.get_logger()

# A snapshot is written once the input since the last has paid for it. The journal is about as
# large as the input at worst, so the changelog stays under three times the input.
SNAPSHOT_BYTES_PER_INPUT_BYTE = 1.5
MOST_JOURNAL_CHUNKS = 20_000  # Recovery spends time on each, however small.
SLICE_SECONDS = 2.5  # of CPU time: a rebalance or a stop waits for one slice
_REPLAY_ROWS = 100_000  # Large batches are quicker when keys interleave.


class Hooks(NamedTuple):
    timer: Timer
    progress: Callable[[], None]
    announced: Callable[[], Iterable[Event]]  # the events on the output topic


class Partition:
    """Applies records, and drafts the checkpoints that the service writes."""

    def __init__(
        self, checkpoint: Checkpoint, settings: Settings, hooks: Hooks, end: int = 0
    ) -> None:
        """Bring a processor to where the checkpoint left off. Raises StateError or UserError.

        `end` is the source's end offset, up to which a former owner may have read.
        """
        self.number = checkpoint.partition
        self.checkpoint = checkpoint
        self.next_offset = checkpoint.commit.next_offset
        self.unsaved_bytes = 0
        self.unsaved_since: float | None = None
        self.unsent: list[Message] = []
        self.is_leaving = False  # No more records are applied until a checkpoint says otherwise.
        self._repeats_end = 0 if checkpoint.commit.is_final else end
        self._revision = Revision()
        self._settings, self._hooks = settings, hooks
        self._unsaved: list[Batch] = []
        self._bytes_since_snapshot = 0
        self._must_snapshot = True  # An owner never builds on another's chunks.
        self._slice_rows = 128
        if checkpoint.sections:
            self._resume(checkpoint.header())
        else:
            self.processor = self._restore(None, settings)

    def slices(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch so that each piece takes about SLICE_SECONDS."""
        start = 0
        while start < len(batch.offsets):
            stop = start + self._slice_rows
            yield batch.cut(start, stop)
            start = stop

    def apply(self, batch: Batch) -> tuple[Outputs, int]:
        """Process the next records. Gives their outputs and their size in bytes."""
        self._unsaved.append(batch)
        outputs = self._process(self.processor, batch)
        self._unsaved[-1] = for_journal(batch, outputs.dead_letters)
        self._revision.renumber(outputs, batch.offsets[-1])
        size = sum(map(len, filter(None, chain(batch.keys, batch.values))))
        self.unsaved_bytes += size
        self.advance(batch.offsets[-1] + 1)
        # A journal must not hold a record that would crash us once the setting is taken away.
        self._must_snapshot |= any(letter.cause == "skipped" for letter in outputs.dead_letters)
        return outputs, size

    def advance(self, next_offset: int) -> None:
        """Move past records, or past offsets that hold none."""
        if next_offset > self.next_offset:
            self.next_offset = next_offset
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
        return self.is_leaving and self.next_offset >= self._repeats_end

    def draft(self) -> Checkpoint:
        """The next checkpoint. It must be stored, since the one after builds on it."""
        last, batch = self.checkpoint, Batch.joined(self._unsaved)
        records = last.commit.records + len(batch.offsets)
        progress = {"next_offset": self.next_offset, "records": records, "is_final": self._is_final}
        self._bytes_since_snapshot += self.unsaved_bytes
        allowance = self._bytes_since_snapshot * SNAPSHOT_BYTES_PER_INPUT_BYTE
        if (
            self._must_snapshot
            or allowance >= last.size("w_p", "w_c", "model")
            or last.commit.chunks.get("journal", 0) >= MOST_JOURNAL_CHUNKS
        ):
            self._revision.keep_only(self.processor.streams)
            header = Header(self._settings.state_settings(), self._revision, self.unsent)
            self.checkpoint = last.with_snapshot(self.processor.snapshot(), header, **progress)
            self._bytes_since_snapshot, self._must_snapshot = 0, False
        else:
            self.checkpoint = last.with_records(batch, **progress)
        self._unsaved, self.unsaved_bytes, self.unsaved_since = [], 0, None
        return self.checkpoint

    def _resume(self, header: Header) -> None:
        """Apply the journal under the saved settings, and then switch to this worker's."""
        commit = self.checkpoint.commit
        saved = settings_change.saved_settings(header.settings, self._settings)
        changes = settings_change.changes(saved, self._settings)
        is_upgrade = commit.release != RELEASE
        self._revision, self.unsent = header.revision, header.unsent
        self.processor = self._restore(self.checkpoint.parts(), saved)
        if is_upgrade and (self.checkpoint.size("journal") or not commit.is_final):
            self._revise("Another release left a journal, or did not stop cleanly")
        for piece in self._journal():
            outputs = self._process(self.processor, piece)
            self._revision.renumber(outputs, piece.offsets[-1])
            if is_upgrade:  # Otherwise these very outputs were delivered before.
                # The journal does not keep the bytes of what could not be decoded.
                outputs.dead_letters = [letter for letter in outputs.dead_letters if letter.size]
                self.unsent = _compacted(self.unsent + to_messages(outputs))
            else:
                self._require_readable(outputs)
        if changes:
            if not (is_upgrade or commit.is_final):
                self._revise("The settings changed, and the last owner did not stop cleanly")
            self.processor = self._restore(list(self.processor.snapshot()), self._settings)
            where = {"partition": self.number, "offset": self.next_offset}
            log.info("Settings changed", **where, changes="; ".join(changes))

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
            if event.id.startswith(prefix) and (event.offset or 0) > self.processor.offset
        )
        self._repeats_end = 0  # Nothing was sent under the new numbers.
        where = {"partition": self.number, "offset": self.processor.offset + 1}
        log.info("Renumbering", **where, revision=self._revision.number, cause=cause)

    def _journal(self) -> Iterator[Batch]:
        return chain.from_iterable(map(self.slices, _regroup(self.checkpoint.journal())))

    def _restore(self, parts: Iterable[SnapshotPart] | None, settings: Settings) -> Processor:
        commit = self.checkpoint.commit
        identity = (settings, self.number, commit.generation)
        options: dict[str, Any] = {"source": commit.topic, "timer": self._hooks.timer}
        if parts is None:
            return Processor(*identity, **options)
        with CHECKPOINT.reading():
            return Processor.restore(*identity, parts, **options)

    def _process(self, processor: Processor, batch: Batch) -> Outputs:
        def attempt() -> Outputs:
            self._hooks.progress()
            return processor.process(batch)

        began = time.thread_time()
        outputs = wait_for_registry(attempt)
        rows = len(batch.offsets)
        affordable = int(rows * SLICE_SECONDS / max(time.thread_time() - began, 1e-6))
        self._slice_rows = max(16, min(affordable, max(self._slice_rows, 4 * rows)))
        return outputs

    @contextmanager
    def blaming(self) -> Iterator[None]:
        """Turn a fault of our own code into an error that names the record behind it."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:
            if (offset := self._find_culprit()) is None:
                raise
            raise ProcessingError(
                f"The record at offset {offset} of partition {self.number} stops the worker "
                f"({type(error).__name__}). To dead-letter it and go on, restart with "
                f"--skip-records {self.number}:{offset}."
            ) from error

    def _find_culprit(self) -> int | None:
        """Bisect the unsaved records for one that cannot be applied, published or saved."""
        parts = self.checkpoint.parts() if self.checkpoint.sections else None
        saved = self._restore(parts, self._settings)
        for piece in self._journal():
            self._process(saved, piece)
        suspects, sound = Batch.joined(self._unsaved), list(saved.snapshot())

        def state_after(start: int, stop: int) -> list[SnapshotPart] | None:
            processor = self._restore(sound, self._settings)
            try:
                to_messages(self._process(processor, suspects.cut(start, stop)), predictions=True)
                return list(processor.snapshot())
            except Exception:
                return None

        low, high = 0, len(suspects.offsets)
        if state_after(low, high):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            if state := state_after(low, middle):
                sound, low = state, middle
            else:
                high = middle
        return suspects.offsets[low]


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
