"""Records to send, and the topics of the workers that read them."""

import heapq
import json
import random
import time
from contextlib import closing
from itertools import count
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Producer, TopicPartition

from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.aiokafka_fetch import SourceFetcher
from cmdrift_worker.kafka.range_reader import PartitionReader
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import build, flag_of
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.state.changelogs import read_changelogs, read_waiting
from cmdrift_worker.state.checkpointer import task_as_saved
from cmdrift_worker.state.checkpoints import newest
from tests.kafka.apache import wait_for
from tests.kafka.one_pass import assert_as_if_uninterrupted
from tests.kafka.workers import Worker

SMALL = {"window": 100, "warmup": 50, "sample_size": 200, "publish_every": 700}
JOINED = {"label_wait": "1000s", "default_label": 0}  # for `labelled_apart`
DAY = 86_400_000


class Sent(NamedTuple):
    timestamp: int
    is_label: bool
    partition: int
    key: bytes
    value: bytes


def flipping(seed=0, period=600, features=2):
    """An endless stream whose labels all flip every `period` rows; None never flips."""
    rng = random.Random(seed)
    for row in range(10**12):
        values = {f"x{n + 1}": round(rng.random(), 4) for n in range(features)}
        label = (values["x1"] > 0.5) ^ bool(period and row // period % 2)
        yield json.dumps({"id": f"s{seed}-{row}", "features": values, "label": int(label)}).encode()


def keyed_streams(seed, partitions):
    """Two drifting keys on each partition, with a bad record now and then."""
    rng = random.Random(seed)
    streams = [flipping(seed * 100 + n, period=400) for n in range(2 * len(partitions))]
    while True:
        key = rng.randrange(len(streams))
        value = b"{not json" if rng.random() < 0.01 else next(streams[key])
        yield Sent(0, False, partitions[key // 2], b"key%d" % key, value)


def labelled_apart(seed=0, partitions=(0,), period=None, faults=0.0, age=6 * DAY):
    """A record a second, from `age` ago. Only class 1 gets a label, up to 800 seconds later.

    A share of `faults` each are unreadable, have a label too early or too late, or have two.
    """
    rng, labels = random.Random(seed), []
    times = count(int(time.time()) * 1000 - age, 1000)
    for now, line in zip(times, flipping(seed, period), strict=False):
        record = json.loads(line)
        name, value = record["id"].encode(), b'{"label": 1}'
        delays = [[rng.randrange(800_000)], [-500], [1_300_000], [1000, 5000]]
        if record.pop("label"):
            for delay in rng.choices(delays, [1, faults, faults, faults])[0]:
                heapq.heappush(labels, Sent(now + delay, True, rng.randrange(2), name, value))
        while labels and labels[0].timestamp < now:
            yield heapq.heappop(labels)
        value = b"{not json" if rng.random() < faults else json.dumps(record).encode()
        yield Sent(now, False, rng.choice(partitions), b"shop%d" % rng.randrange(2), value)


def range_reader(connection, topic):
    return PartitionReader(connection, SourceFetcher({topic}), topic, 0)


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
        return build(Settings, {"stream_by": "topic"} | self.chosen)

    @property
    def labels(self):
        return self.chosen["labels_topic"]

    @property
    def flags(self):
        return [f"{flag_of(name)}={value}" for name, value in self.chosen.items()]

    @property
    def partitions(self):
        return sorted(cluster.require(self.admin, self.topic).partitions)

    def worker(self, *flags, **options):
        quick = ["--checkpoint-interval", 0.2, "--session-timeout", 6]  # Kafka's default least
        return Worker(self.brokers, self.topic, *self.flags, *quick, *flags, **options)

    def run_through(self, *flags, **options):
        with self.worker(*flags, **options) as worker:
            worker.wait_ready().wait(self.is_settled, "the topic's end")
            worker.stop()

    def refusal(self, *flags, **options):
        with self.worker(*flags, **options) as worker:
            return worker.failure()

    def is_shared(self, workers):
        """By their logs, since a scrape costs them more than their work does."""
        shares = [entry["offsets"] for each in workers for entry in each.logged("Ready")[-1:]]
        is_whole = sorted(int(number) for share in shares for number in share) == self.partitions
        return is_whole and sum(map(bool, shares)) == sum(w.is_ready() for w in workers) == len(
            workers
        )

    def relays_in_use(self):
        """Each topic, with its partitions."""
        size = len(self.partitions)
        topology = Topology.of(self.settings, size, "labels_topic" in self.chosen, size)
        return [(self.topics.relay(s), range(topology.partitions(s))) for s in topology.stages]

    def send(self, records, partition=0):
        """Each record is a value, or a key and a value."""
        with Sender(self.connection) as sender:
            for record in records:
                key, value = record if isinstance(record, tuple) else (None, record)
                sender.send(self.topic, partition, key, value)
            sender.flush()

    def produce(self, messages):
        """Each is a `Sent`."""
        config = {"bootstrap.servers": self.brokers, "enable.idempotence": True, "log_level": 0}
        producer, failures = Producer(config | {"reconnect.backoff.max.ms": 500}), []
        for timestamp, is_label, partition, key, value in messages:
            place = self.labels if is_label else self.topic, value, key, partition
            producer.produce(*place, lambda error, _: failures.append(error), timestamp=timestamp)
            producer.poll(0)  # Unread reports fill its queue.
        assert producer.flush(120) == 0
        assert not any(failures)

    def bounds(self, topic=None):
        topic = topic or self.topic
        return cluster.bounds(self.admin, topic, cluster.require(self.admin, topic).partitions)

    def ends(self, topic=None):
        return {number: bounds.end for number, bounds in self.bounds(topic).items()}

    def committed(self, topic=None):
        numbers = cluster.require(self.admin, topic := topic or self.topic).partitions
        return cluster.group_offsets(self.group, topic, numbers)

    def is_caught_up(self):
        topics = filter(None, (self.topic, self.chosen.get("labels_topic")))
        pairs = ((self.ends(topic), self.committed(topic)) for topic in topics)
        return all(done.get(n, 0) >= ends[n] for ends, done in pairs for n in ends)

    def is_settled(self):
        """Behind a join stage, the group's offsets tell only how far records have been relayed."""
        if not (is_caught_up := self.is_caught_up()) or not self.settings.records.joins_first:
            return is_caught_up
        time.sleep(1)
        try:
            counts = [self.saved(number).counts for number in self.partitions]
        except ValueError:  # A snapshot was replaced while it was read.
            return False
        topics = filter(None, (self.topic, self.chosen.get("labels_topic")))
        sent = sum(end - start for topic in topics for start, end in self.bounds(topic).values())
        return sum(each.read for each in counts) >= sent and not sum(c.forwarded for c in counts)

    def wait_caught_up(self, worker=None):
        (worker.wait if worker else wait_for)(self.is_caught_up, "the topic's end")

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

    def until(self, topic, partition, end):
        return [r for r in self.read(topic) if r.partition() == partition and r.offset() < end]

    def outputs(self, kind):
        records = self.read(self.topics.output(kind))
        return [json.loads(record.value()) for record in records if record.value()]

    def checkpoint(self, partition=0):
        return newest(partition, read_changelogs(self.connection, self.topics, partition))

    def recovered(self, partition=0):
        """The task that a new owner would recover."""
        waiting = read_waiting(self.connection, self.topics, partition)
        return task_as_saved(self.checkpoint(partition), waiting, self.settings)

    def saved(self, partition=0):
        return self.recovered(partition).processor

    def assert_as_if_uninterrupted(self):
        return assert_as_if_uninterrupted(self)
