"""Opens the files of v1/, which release 0.1.0 wrote."""

import gzip
from pathlib import Path

import msgspec
from confluent_kafka import TopicCollection

from cmdrift.results import Event
from cmdrift.state.codec import Format
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.processing.outputs import Message
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TABLES
from cmdrift_worker.state.checkpoints import Slot
from tests.kafka.memory import batch_of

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


def write_to_kafka(old, kafka, pipe):
    """Fill the pipe's changelogs and output topics as the killed worker left them."""
    topics, first_format = pipe.topics, Format("checkpoint")
    described = kafka.admin.describe_topics(TopicCollection([pipe.topic]))
    source_id = str(described[pipe.topic].result().topic_id)
    for topic in (*map(topics.changelog, TABLES), topics.output("models")):
        kafka.create_topic(topic, cleanup_policy="compact")
    for kind in ("events", "regions", "dead_letters"):
        kafka.create_topic(topics.output(kind))
    with Sender(pipe.connection) as sender:
        for table, key, value in old.entries:
            if key.endswith(b"commit"):  # It names its topic.
                source = {"topic": pipe.topic, "topic_id": source_id}
                value = first_format.encode(first_format.decode(value) | source)
            sender.send(topics.changelog(table), 0, key, value)
        for kind, key, value in old.sent:
            sender.send(topics.output(kind), 0, key, value)
        sender.flush()


def read(name, kind):
    data = (Path(__file__).parent / f"{name}.json.gz").read_bytes()
    return msgspec.json.decode(gzip.decompress(data), type=kind)


def checkpoint(name):
    return read(f"v1/{name}", StoredCheckpoint)


def pipeline(name):
    return read(f"v1/pipeline-{name}", StoredPipeline)
