"""Compares what workers left on Kafka with one uninterrupted pass over the same logs."""

import json
import threading
from collections import Counter, defaultdict
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, TopicPartition

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.kafka import cluster
from cmdrift_worker.processing.inbox import Inbox
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.processing.task import Task
from tests.kafka.apache import wait_for

KINDS = ("events", "regions", "dead_letters", "models")


class RelayLogs:
    """The relay topics as they were written, although workers delete what they have applied."""

    def __init__(self, pipe):
        self.pipe, self._logs = pipe, defaultdict(list)

    @contextmanager
    def following(self):
        done = threading.Event()
        thread = threading.Thread(target=self._follow, args=(done,))
        thread.start()
        try:
            yield self
        finally:
            done.set()
            thread.join()

    def until(self, topic, partition, end):
        log = self._logs[topic, partition]
        wait_for(lambda: len(log) >= end, f"offset {end} of {topic}")
        assert [record.offset() for record in log[:end]] == list(range(end))
        return log[:end]

    def _follow(self, done):
        relays, pipe = self.pipe.relays_in_use(), self.pipe
        while not all(cluster.describe(pipe.admin, topic) for topic, _ in relays):
            if done.wait(0.2):
                return
        tuning = {
            "reconnect.backoff.max.ms": 200,
            "fetch.wait.max.ms": 200,
            "fetch.min.bytes": 10**6,
        }
        with closing(cluster.reader(pipe.connection, "test", tuning)) as consumer:
            consumer.assign(
                [TopicPartition(t, n, OFFSET_BEGINNING) for t, numbers in relays for n in numbers]
            )
            while not done.is_set():
                for record in consumer.consume(1000, 0.2):
                    if not record.error():
                        self._logs[record.topic(), record.partition()].append(record)


def assert_as_if_uninterrupted(pipe, logs=None):
    """Gives the counts of messages, of distinct outputs of each kind, and of duplicates."""
    messages, passed, stored, totals = [], [], [], Counter()
    source = pipe.read(pipe.topic)
    for number in pipe.partitions:
        saved, offsets = pipe.recovered(number), pipe.checkpoint(number).commit.relay_offsets
        settings, generation = saved.processor.settings, saved.processor.generation
        processor = Processor(settings, number, generation, pipe.topic, spool=DiskSpool())
        task = Task(processor, saved.topology)
        inputs = {} if task.relay else {"source": [r for r in source if r.partition() == number]}
        for stage in task.inboxes:
            topic = pipe.topics.relay(stage)
            inputs[stage] = (logs or pipe).until(topic, number, offsets[stage])
            stored += [(stage, number, r.key(), r.value()) for r in inputs[stage]]
        for name, records in inputs.items():
            if records:
                outputs = task.process(name, _batch(records))
                messages += to_messages(outputs)
                passed += outputs.relayed
        read, counts = saved.processor.counts.read, processor.counts
        assert read == counts.read, f"{read} records read of {counts.read}"
        assert list(saved.snapshot()) == list(task.snapshot()), f"State of {number} differs"
        assert counts.waiting == sum(1 for _ in processor.waiting())
        totals.update(read=counts.read, applied=counts.applied, waiting=counts.waiting)
        totals.update(counts.left_out, forwarded=counts.forwarded, dead=counts.dead_lettered)

    produced = [(r.partition(), r.offset(), r.value()) for r in source if r.value() is not None]
    if labels := pipe.chosen.get("labels_topic"):
        produced += [(~r.partition(), r.offset(), r.value()) for r in pipe.read(labels)]
    assert totals["read"] == len(produced), f"{totals['read']} records read of {len(produced)}"
    assert totals.pop("forwarded") == 0
    stages = task.topology.stages
    if stages:
        assert _received(stages[0], stored, _places) == sorted(produced)
    if "join" in stages:
        assert _received("learn", stored, _rows) == _received("learn", passed, _rows)
    found = _compare_outputs(pipe, messages)
    assert totals.pop("dead") == found["dead_letters"]
    return {**totals, **found}


def _batch(records):
    rows = ((r.offset(), r.key(), r.value(), r.timestamp()[1]) for r in records)
    return Batch(*map(list, zip(*rows, strict=True)))


def _received(stage, relayed, describe):
    """What comes out of a stage's logs, less what was sent twice."""
    logs = defaultdict(list)
    for to, number, key, value in relayed:
        if to == stage:
            logs[number].append((key, value))
    drained = (Inbox(DiskSpool(), None).drain(log) for log in logs.values())
    return sorted(item for parts in drained for part in parts for item in describe(part))


def _places(decoded):
    sources = [*map(decoded.records.source, range(len(decoded.records.ids)))]
    sources += (source for source, _ in decoded.refused)
    return [(origin, offset, original) for offset, original, origin in sources]


def _rows(decoded):
    rows = decoded.records
    weights = rows.weights or [None] * len(rows.ids)
    return map(repr, zip(rows.order, rows.ids, rows.labels, weights, strict=True))


def _compare_outputs(pipe, messages):
    live_models = {each.key: each.value for each in messages if each.kind == "models"}
    counts = {"duplicates": 0}
    for kind in KINDS:
        records = pipe.read(pipe.topics.output(kind))
        values = [record.value() for record in records if record.value()]
        found, wanted = set(values), {each.value for each in messages if each.kind == kind} - {None}
        assert not found - wanted, f"{len(found - wanted)} {kind} are wrong"
        if kind == "models":  # Compaction may have removed replaced versions.
            found = {record.key(): record.value() for record in records}.values()
            found, wanted = set(found), set(live_models.values()) - {None}
        assert not wanted - found, f"{len(wanted - found)} {kind} are missing"
        assert len({json.loads(value)["id"] for value in values}) == len(set(values))
        counts[kind] = len(set(values))
        counts["duplicates"] += len(values) - len(set(values))
    return counts
