"""One source partition in a worker's hands: its processor, and what is not yet checkpointed."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, NamedTuple

import structlog

from cmdrift.engine.monitor import Timer
from worker.checkpoints import Checkpoint
from worker.errors import RESET, ProcessingError, UserError
from worker.messages import to_messages
from worker.options import flag_of
from worker.outage import wait_for_registry
from worker.outputs import Batch, Outputs, Part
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
    timer: Timer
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
            yield batch.cut(start, stop)
            start = stop

    def apply(self, batch: Batch) -> tuple[Outputs, int]:
        """Process the next records. Gives their outputs and their size in bytes."""
        self._unsaved.append(batch)
        outputs = self._process(self.processor, batch)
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

    @property
    def has_changed(self) -> bool:
        return self.unsaved_since is not None or self._must_snapshot

    def draft(self) -> Checkpoint:
        """The next checkpoint. It must be stored, since the one after builds on it."""
        last, batch = self.checkpoint, Batch.joined(self._unsaved)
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
                f"Change them back, or {RESET}."
            )

    def _rebuild(self) -> Processor:
        """A processor as of the checkpoint."""
        processor = self._restore(self.checkpoint.parts() if self.checkpoint.sections else None)
        for batch in _regroup(self.checkpoint.journal()):
            for piece in self.slices(batch):
                self._process(processor, piece)  # Its outputs were delivered before.
        return processor

    def _restore(self, parts: Iterable[Part] | None) -> Processor:
        commit = self.checkpoint.commit
        identity = (self._settings, self.number, commit.generation)
        options: dict[str, Any] = {"source": commit.topic, "timer": self._hooks.timer}
        if parts is None:
            return Processor(*identity, **options)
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
        suspects, sound = Batch.joined(self._unsaved), list(self._rebuild().snapshot())

        def state_after(start: int, stop: int) -> list[Part] | None:
            processor = self._restore(sound)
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
