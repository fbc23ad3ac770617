"""Opens the files of v2/, which release 0.2.0 wrote."""

import msgspec

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.state.checkpointer import Partition
from cmdrift_worker.state.checkpoints import Slot, newest
from cmdrift_worker.state.spool_changelog import SpoolChangelog
from tests.kafka.memory import HOOKS
from tests.state.stored import read

CHECKPOINTS = ("keyed", "merged", "sampled")
PIPELINES = ("scored", "numeric", "waiting", "unlabelled", "paper")


class StoredPipeline(msgspec.Struct):
    """Saved in mid-episode."""

    saved: bytes
    position: int
    waiting: int
    sample: list[tuple]
    episode: str
    probes: list[dict]
    predictions: list  # of the probes
    region: str  # its latest, as a message
    inside: list[bool]  # of the probes
    model: str | None  # the last one published, as a message
    model_predictions: list
    later: dict  # arguments of `process`


class StoredCheckpoint(msgspec.Struct):
    """What a killed worker left of a topic of one partition, with a snapshot and a journal."""

    settings: dict
    entries: list[tuple[str, bytes, bytes]]  # table, key, value
    blocks: list[tuple[bytes, bytes]]  # the changelog of waiting records
    counts: dict
    positions: dict[str, int]  # of the streams
    logs: dict[str, list[tuple[bytes | None, bytes]]]  # of the source or the relays
    total: int  # records and labels, with those that it had not read

    def recovered(self):
        settings = build(Settings, self.settings)
        tables = {Slot(table, key): value for table, key, value in self.entries}
        topology = Topology.of(settings, 1, int("labels_topic" in self.settings), 1)
        checkpoint = newest(0, tables).claimed(tables)
        return Partition(checkpoint, settings, HOOKS, None, topology, SpoolChangelog(self.blocks))


def read_on(partition, logs):
    """Apply all that is unread, and add to the logs what that relays."""
    while behind := [name for name in logs if partition.positions[name] < len(logs[name])]:
        name, start = behind[0], partition.positions[behind[0]]
        keys, values = map(list, zip(*logs[name][start:], strict=True))
        offsets = list(range(start, len(logs[name])))
        outputs, _ = partition.apply(Batch(offsets, keys, values, [0] * len(keys)), name)
        partition.advance(offsets[-1] + 1, name)
        for stage, _, key, value in outputs.relayed:
            logs[stage].append((key, value))


def checkpoint(name):
    return read(f"v2/{name}", StoredCheckpoint)


def pipeline(name):
    return read(f"v2/pipeline-{name}", StoredPipeline)
