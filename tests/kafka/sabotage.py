"""Faults planted inside a worker process: traps at each step of a checkpoint, and protections
taken out to show that the chaos run notices."""

import os
import signal
from itertools import islice

from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.live import service
from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.tables import Tables
from cmdrift_worker.live.transport import App
from cmdrift_worker.state import checkpoints

STEPS = (
    "outputs queued",
    "outputs delivered",
    "some chunks written",
    "chunks written",
    "commit written",
    "some old chunks deleted",
    "old chunks deleted",
    "offsets committed",
)


def plant(traps, removed=None):
    """A file `traps/PID` holds a signal and a step. At that step the worker signals itself."""
    trap = traps / str(os.getpid())

    def reach(step):
        if trap.exists():
            name, _, wanted = trap.read_text().partition(" ")
            if wanted == step:
                trap.unlink()
                os.kill(os.getpid(), signal.Signals[name])

    if removed:
        PROTECTIONS[removed]()
    flush, write, commit_offsets = Publisher.flush, Tables.write, App.commit_offsets

    def trapped_flush(self):
        reach("outputs queued")
        flush(self)
        reach("outputs delivered")

    async def trapped_write(self, partition, entries):
        deleting = None in entries.values()
        if not deleting and [slot.key[-6:] for slot in entries] == [b"commit"]:
            size = await write(self, partition, entries)
            reach("commit written")
            return size
        half = len(entries) // 2
        size = await write(self, partition, dict(islice(entries.items(), half)))
        if half:
            reach("some old chunks deleted" if deleting else "some chunks written")
        size += await write(self, partition, dict(islice(entries.items(), half, None)))
        if half:  # Only a snapshot has several entries, and it is the harder case.
            reach("old chunks deleted" if deleting else "chunks written")
        return size

    async def trapped_commit(self, offsets):
        await commit_offsets(self, offsets)
        reach("offsets committed")

    Publisher.flush, Tables.write, App.commit_offsets = trapped_flush, trapped_write, trapped_commit


def _ignore_rejected_outputs():
    Sender._fail = lambda *_: None


def _resume_at_group_offset():
    restore = service.Service._restore

    async def restore_then_rewind(self, number):
        await restore(self, number)
        self.partitions[number].positions["source"] = self.source._committed("source", number).get(
            number, 0
        )

    service.Service._restore = restore_then_rewind


def _write_commit_first():
    chunks_after = checkpoints.Checkpoint.chunks_after
    checkpoints.Checkpoint.chunks_after = lambda self, earlier: (
        self.commit_entry() | chunks_after(self, earlier)
    )


def _share_keys_between_owners():
    checkpoints.Checkpoint.claimed = lambda self, found, **_: self


PROTECTIONS = {
    "awaited-outputs": _ignore_rejected_outputs,
    "offset-in-state": _resume_at_group_offset,
    "commit-last": _write_commit_first,
    "epochs": _share_keys_between_owners,
}
