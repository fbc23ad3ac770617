"""Records to send, and the comparison of what workers made of them with an uninterrupted run."""

import json
import random
from collections import defaultdict
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.settings.options import build, flag_of
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpointer import Partition
from cmdrift_worker.state.checkpoints import newest
from tests.kafka.apache import wait_for
from tests.kafka.memory import HOOKS
from tests.kafka.workers import Worker

SMALL = {"window": 100, "warmup": 50, "sample_size": 200, "publish_every": 700}


def flipping(seed=0, period=600, features=2):
    """An endless stream whose labels all flip every `period` rows; None never flips."""
    rng = random.Random(seed)
    for row in range(10**12):
        values = {f"x{n + 1}": round(rng.random(), 4) for n in range(features)}
        label = (values["x1"] > 0.5) ^ bool(period and row // period % 2)
        yield json.dumps({"id": f"s{seed}-{row}", "features": values, "label": int(label)}).encode()


class Pipe:
    """A source topic, the settings of its workers, and all the topics that they write."""

    def __init__(self, brokers, topic, **settings):
        self.brokers, self.topic = brokers, topic
        self.chosen = SMALL | settings
        self.connection, self.topics = Connection((brokers,)), Topics(topic)
        self.admin = cluster.connect(self.connection)
        self.group = cluster.reader(self.connection, self.topics.group_id)
        TopicAdmin(self.connection, self.admin).provide_source(topic, 1)

    @property
    def settings(self):
        return build(Settings, self.chosen)

    @property
    def partitions(self):
        return sorted(cluster.require(self.admin, self.topic).partitions)

    def worker(self, *flags, **options):
        chosen = [f"{flag_of(name)}={value}" for name, value in self.chosen.items()]
        quick = ["--checkpoint-interval", 0.2, "--session-timeout", 6]  # the least that Kafka takes
        return Worker(self.brokers, self.topic, *chosen, *quick, *flags, **options)

    def send(self, records, partition=0):
        """Each record is a value, or a key and a value."""
        with Sender(self.connection) as sender:
            for record in records:
                key, value = record if isinstance(record, tuple) else (None, record)
                sender.send(self.topic, partition, key, value)
            sender.flush()

    def ends(self):
        found = cluster.bounds(self.admin, self.topic, self.partitions)
        return {number: bounds.end for number, bounds in found.items()}

    def committed(self):
        return cluster.group_offsets(self.group, self.topic, self.partitions)

    def wait_caught_up(self, worker=None):
        ends = self.ends()
        wait = worker.wait if worker else wait_for
        wait(lambda: all(self.committed().get(n, 0) >= ends[n] for n in ends), f"offsets {ends}")

    def read(self, topic):
        """Every committed record of a topic."""
        unfinished = set(cluster.require(self.admin, topic).partitions)
        records = []
        with closing(cluster.reader(self.connection, "test")) as consumer:
            consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in unfinished])
            while unfinished:
                record = consumer.poll(120)
                assert record is not None, f"Reading {topic} timed out"
                if not record.error():
                    records.append(record)
                elif record.error().code() == KafkaError._PARTITION_EOF:
                    unfinished.discard(record.partition())
        return records

    def outputs(self, kind):
        records = self.read(self.topics.output(kind))
        return [json.loads(record.value()) for record in records if record.value()]

    def saved(self, partition=0):
        """The processor that a new owner would recover."""
        checkpoint = newest(partition, read_changelogs(self.connection, self.topics, partition))
        return Partition(checkpoint, self.settings, HOOKS).processor

    def assert_as_if_uninterrupted(self):
        """Gives how many distinct outputs there are of each kind, and how many duplicates."""
        by_partition, expected, live_models = defaultdict(list), defaultdict(set), {}
        for record in self.read(self.topic):
            row = record.offset(), record.key(), record.value(), record.timestamp()[1]
            by_partition[record.partition()].append(row)
        for number, rows in by_partition.items():
            processor = Processor(self.settings, number, source=self.topic)
            outputs = processor.process(Batch(*map(list, zip(*rows, strict=True))))
            for message in to_messages(outputs):
                expected[message.kind].add(message.value)
                if message.kind == "models":
                    live_models[message.key] = message.value
            saved = self.saved(number)
            assert saved.counts.read == processor.counts.read, (
                f"{saved.counts.read} records read of {processor.counts.read}"
            )
            assert list(saved.snapshot()) == list(processor.snapshot()), (
                f"State of {number} differs"
            )
        counts = {"duplicates": 0}
        for kind in ("events", "regions", "dead_letters", "models"):
            records = self.read(self.topics.output(kind))
            values = [record.value() for record in records if record.value()]
            found, wanted = set(values), expected[kind] - {None}
            assert not found - wanted, f"{len(found - wanted)} {kind} are wrong"
            if kind == "models":  # Compaction may have removed replaced versions.
                found = {record.key(): record.value() for record in records}.values()
                found, wanted = set(found), set(live_models.values()) - {None}
            assert not wanted - found, f"{len(wanted - found)} {kind} are missing"
            assert len({json.loads(value)["id"] for value in values}) == len(set(values))
            counts[kind] = len(set(values))
            counts["duplicates"] += len(values) - len(set(values))
        return counts
