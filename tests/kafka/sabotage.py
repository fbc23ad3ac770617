"""Faults planted inside a worker process: traps at each step of a checkpoint, and protections
taken out to show that the chaos run notices."""

import os
import signal
from contextlib import suppress
from itertools import islice

from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.live import cleaner, service
from cmdrift_worker.live.publisher import Publisher
from cmdrift_worker.live.source import SourceTopic
from cmdrift_worker.live.tables import Tables
from cmdrift_worker.live.transport import App
from cmdrift_worker.processing.inbox import Inbox
from cmdrift_worker.processing.relay import Chunk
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
RELAY_STEPS = (
    "records relayed",
    "some blocks written",
    "blocks written",
    "some blocks deleted",
    "relay trimmed",
)


def clean_soon(seconds=0.5):
    cleaner.SECONDS = seconds


def plant(traps, removed=None):
    """The file `traps/set` holds a signal and a step. The first worker to reach that step renames
    the file to its process ID, and signals itself."""
    trap = traps / "set"

    def reach(step):
        with suppress(FileNotFoundError):
            name, _, wanted = trap.read_text().partition(" ")
            if wanted == step:
                trap.rename(traps / str(os.getpid()))
                os.kill(os.getpid(), signal.Signals[name])

    if removed:
        PROTECTIONS[removed]()
    clean_soon(3.0)  # A worker that wakes must learn of its successor in this time.
    flush, write, commit_offsets = Publisher.flush, Tables.write, App.commit_offsets
    relay, spool, delete_before = Publisher.relay, Publisher.spool, SourceTopic.delete_before
    publish, queued = Publisher.publish, []

    def trapped_relay(self, messages):
        """Between the messages of one batch, if it has several."""
        first, rest = list(messages)[:1], list(messages)[1:]
        relay(self, first)
        if first and first[0].value and Chunk.decode(first[0].value).records and trap.exists():
            flush(self)
            reach("records relayed")
        relay(self, rest)

    def trapped_spool(self, partition, entries):
        size, entries = 0, list(entries)
        for entry in entries:
            size += spool(self, partition, [entry])
            if trap.exists():
                flush(self)
            reach("some blocks written" if entry[1] else "some blocks deleted")
        if size and entries[0][1]:
            reach("blocks written")
        return size

    def trapped_delete(self, *place):
        delete_before(self, *place)
        reach("relay trimmed")

    def noted_publish(self, partition, outputs):
        publish(self, partition, outputs)
        queued.extend([*outputs.events, *outputs.dead_letters])

    def trapped_flush(self):
        """Only with outputs that no checkpoint covers, which a successor must send again."""
        if not queued:
            return flush(self)
        reach("outputs queued")
        flush(self)
        queued.clear()
        return reach("outputs delivered")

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
    Publisher.relay, Publisher.spool = trapped_relay, trapped_spool
    Publisher.publish, SourceTopic.delete_before = noted_publish, trapped_delete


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


def _take_relayed_records_twice():
    accept = Inbox._accept

    def forgetful(self, data):
        chunk = Chunk.decode(data)
        if chunk.records and chunk.start is None and chunk.origin in self._origins:
            self._origins[chunk.origin].end = 0
        return accept(self, data)

    Inbox._accept = forgetful


PROTECTIONS = {
    "awaited-outputs": _ignore_rejected_outputs,
    "offset-in-state": _resume_at_group_offset,
    "commit-last": _write_commit_first,
    "epochs": _share_keys_between_owners,
    "relay-offsets": _take_relayed_records_twice,
}
