"""Opens the files of v1/, which release 0.1.0 wrote."""

import gzip
from pathlib import Path

import msgspec

from cmdrift.results import Event
from tests.kafka.memory import batch_of
from worker.checkpoints import Slot
from worker.options import build
from worker.outputs import Message
from worker.settings import Settings

CHECKPOINTS = ("keyed", "single")
PIPELINES = ("episode", "suspect", "warm-up", "paper", "tree")


class StoredCheckpoint(msgspec.Struct):
    """What a killed worker left behind."""

    settings: dict
    entries: list[tuple[str, bytes, bytes]]  # table, key, value
    at_snapshot: dict  # next_offset, counts, and each stream's status and sample
    at_commit: dict  # the same, after the journal
    records: list[tuple[str, str]]  # all that it read, with those past its commit
    sent: list[tuple[str, bytes, bytes | None]]  # kind, key, value
    later: list[tuple[str, str]]  # the missing labels, and 400 more rows of each stream

    def tables(self):
        return {Slot(table, key): value for table, key, value in self.entries}

    def built(self, **changes):
        return build(Settings, self.settings | changes)

    def messages(self):
        return [Message(*message, None) for message in self.sent]

    def source(self):
        return [(key.encode(), value.encode()) for key, value in self.records + self.later]

    def rest(self, offset):
        return batch_of(self.source()[offset:], offset)


class StoredPipeline(msgspec.Struct):
    saved: bytes
    position: int
    schema: list[tuple[str, str]]
    sample: list[tuple]
    events: list[Event]
    probes: list[dict]
    predictions: list  # of the probes
    models: list[dict]  # the last one published, if any: parts, chances of the probes, sample
    later: list[dict]

    def rest(self):
        return [[row[name] for row in self.later] for name in ("features", "label", "id")]


def _read(name, kind):
    data = (Path(__file__).with_name("v1") / f"{name}.json.gz").read_bytes()
    return msgspec.json.decode(gzip.decompress(data), type=kind)


def checkpoint(name):
    return _read(name, StoredCheckpoint)


def pipeline(name):
    return _read(f"pipeline-{name}", StoredPipeline)
