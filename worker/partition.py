"""One source partition in a worker's hands: its processor, and what is not yet checkpointed."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any, NamedTuple

import structlog

from worker.checkpoints import Checkpoint
from worker.errors import ProcessingError, RegistryUnavailable, UserError
from worker.options import flag_of
from worker.outputs import Batch, Outputs
from worker.processor import Processor
from worker.settings import Settings

log = structlog.get_logger()

# A snapshot is written once the input since the last has paid for it. The journal is about as
# large as the input at worst, so the changelog stays under three times the input.
SNAPSHOT_BYTES_PER_INPUT_BYTE = 1.5
MOST_JOURNAL_CHUNKS = 20_000  # Recovery spends time on each, however small.
SLICE_SECONDS = 2.5  # of CPU time: a rebalance or a stop waits for one slice
_REPLAY_ROWS = 100_000  # Large batches are quicker when keys interleave.


class Hooks(NamedTuple):
    timer: Callable[[str], AbstractContextManager[Any]]
    progress: Callable[[], None]


class Partition:
    """Applies records, and drafts the checkpoints that the service writes."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, hooks: Hooks) -> None:
        """Bring a processor to where the checkpoint left off. Raises StateError or UserError."""
        self.number = checkpoint.partition
        self.checkpoint = checkpoint
        self.next_offset = checkpoint.commit.next_offset
        self.unsaved_bytes = 0
        self.unsaved_since: float | None = None
        self._settings, self._hooks = settings, hooks
        self._unsaved: list[Batch] = []
        self._bytes_since_snapshot = 0
        self._must_snapshot = True  # An owner never builds on another's chunks.
        self._slice_rows = 128
        self._check_settings()
        self.processor = self._rebuild()

    def slices(self, batch: Batch) -> Iterator[Batch]:
        """Cut a batch so that each piece takes about SLICE_SECONDS."""
        start = 0
        while start < len(batch.offsets):
            stop = start + self._slice_rows
            yield _cut(batch, start, stop)
            start = stop

    def apply(self, batch: Batch) -> tuple[Outputs, int]:
        """Process the next records. Gives their outputs and their size in bytes."""
        try:
            outputs = self._process(self.processor, batch)
        except Exception as error:
            raise self._blame(batch) from error
        size = sum(map(len, filter(None, chain(batch.keys, batch.values))))
        self._unsaved.append(batch)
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

    @property
    def has_changed(self) -> bool:
        return self.unsaved_since is not None or self._must_snapshot

    def draft(self) -> Checkpoint:
        """The next checkpoint. It must be stored, since the one after builds on it."""
        last, batch = self.checkpoint, _join(self._unsaved)
        records = last.commit.records + len(batch.offsets)
        progress = {"next_offset": self.next_offset, "records": records}
        self._bytes_since_snapshot += self.unsaved_bytes
        allowance = self._bytes_since_snapshot * SNAPSHOT_BYTES_PER_INPUT_BYTE
        if (
            self._must_snapshot
            or allowance >= last.size("w_p", "w_c", "model")
            or last.commit.chunks.get("journal", 0) >= MOST_JOURNAL_CHUNKS
        ):
            parts, settings = self.processor.snapshot(), self._settings.state_settings()
            self.checkpoint = last.with_snapshot(parts, settings, **progress)
            self._bytes_since_snapshot, self._must_snapshot = 0, False
        else:
            self.checkpoint = last.with_records(batch, **progress)
        self._unsaved, self.unsaved_bytes, self.unsaved_since = [], 0, None
        return self.checkpoint

    def _check_settings(self) -> None:
        if not self.checkpoint.sections:
            return
        saved, now = self.checkpoint.settings(), self._settings.state_settings()
        changed = [
            f"{flag_of(name)} was {value!r} and is now {now.get(name)!r}"
            for name, value in saved.items()
            if value != now.get(name)
        ]
        if changed:
            raise UserError(
                f"The saved state depends on settings that have changed: {'; '.join(changed)}. "
                "Change them back, or run `cmdrift reset` to drop the state and learn afresh."
            )

    def _rebuild(self) -> Processor:
        """A processor as of the last record applied."""
        commit = self.checkpoint.commit
        identity = (self._settings, self.number, commit.generation)
        options: dict[str, Any] = {"source": commit.topic, "timer": self._hooks.timer}
        if self.checkpoint.sections:
            processor = Processor.restore(*identity, self.checkpoint.parts(), **options)
        else:
            processor = Processor(*identity, **options)
        for batch in _regroup(chain(self.checkpoint.journal(), self._unsaved)):
            for piece in self.slices(batch):
                self._process(processor, piece)  # Its outputs were delivered before.
        return processor

    def _process(self, processor: Processor, batch: Batch) -> Outputs:
        pause = 0.5
        while True:
            self._hooks.progress()
            began = time.thread_time()
            try:
                outputs = processor.process(batch)
                break
            except RegistryUnavailable as error:
                log.warning("Waiting for Schema Registry", cause=str(error))
                time.sleep(pause)
                pause = min(2 * pause, 30)
        rows = len(batch.offsets)
        affordable = int(rows * SLICE_SECONDS / max(time.thread_time() - began, 1e-6))
        self._slice_rows = max(16, min(affordable, max(self._slice_rows, 4 * rows)))
        return outputs

    def _blame(self, batch: Batch) -> UserError:
        """Name the record that made the processor fail, by taking the batch one at a time."""
        processor = self._rebuild()
        for index, offset in enumerate(batch.offsets):
            try:
                self._process(processor, _cut(batch, index, index + 1))
            except Exception as error:
                return ProcessingError(
                    f"The record at offset {offset} of partition {self.number} stops the worker "
                    f"({type(error).__name__}). To dead-letter it and go on, restart with "
                    f"--skip-records {self.number}:{offset}."
                )
        return ProcessingError(
            f"Offsets {batch.offsets[0]} to {batch.offsets[-1]} of partition {self.number} "
            "failed once, but not when tried again. A restart will read them again."
        )


def _cut(batch: Batch, start: int, stop: int) -> Batch:
    return Batch._make(column[start:stop] for column in batch)


def _join(batches: list[Batch]) -> Batch:
    columns = range(len(Batch._fields))
    return Batch._make(list(chain.from_iterable(b[index] for b in batches)) for index in columns)


def _regroup(batches: Iterable[Batch]) -> Iterator[Batch]:
    group: list[Batch] = []
    rows = 0
    for batch in batches:
        group.append(batch)
        rows += len(batch.offsets)
        if rows >= _REPLAY_ROWS:
            yield _join(group)
            group, rows = [], 0
    yield _join(group)
