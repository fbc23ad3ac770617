"""Relays, inboxes and the join stage, over logs in memory."""

import json
import random
from collections import Counter, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.processing.merge import merged
from cmdrift_worker.processing.messages import each_prediction, to_messages
from cmdrift_worker.processing.outputs import Outputs
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.relay import Relay
from cmdrift_worker.processing.task import Task
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.options import build
from cmdrift_worker.settings.processing import Settings
from tests.input.driver import SMALL, records
from tests.input.test_input_properties import quick

JOINED = {"labels_topic": "labels", "label_wait": "50s", "default_label": "DOWN"}


def history(count, seed=0, rare=False, flip_at=None):
    """By origin: records on three partitions, a second apart, and their UP labels on two."""
    rng, rows = random.Random(seed), defaultdict(list)
    for at, row in enumerate(records(count, seed, flip_at)):
        label = row.pop("label")
        is_up = row["features"]["x1"] > 0.97 if rare else label == "UP"
        value = rng.choices([json.dumps(row).encode(), b"{junk", None], [200, 1, 1])[0]
        rows[rng.randrange(3)].append((1000 * at, b"shop%d" % (at % 2), value))
        if is_up and value and value != b"{junk":
            rows[~rng.randrange(2)].append(
                (1000 * at + rng.randrange(40_000), row["id"].encode(), b'"UP"')
            )
    logs = {}
    for origin, messages in rows.items():
        times, keys, values = map(list, zip(*sorted(messages, key=lambda m: m[0]), strict=True))
        logs[origin] = Batch(list(range(len(times))), keys, values, times)
    return logs


class Cluster:
    """One task for each of three partitions."""

    def __init__(self, **chosen):
        self.settings = build(Settings, SMALL | {"stream_by": "topic"} | chosen)
        self.topology = Topology.of(self.settings, 3, 2 * ("labels_topic" in chosen), 3)
        self.tasks = [
            Task(Processor(self.settings, n, source="t"), self.topology) for n in range(3)
        ]
        self.unread, self.outputs = defaultdict(list), Outputs(1, 0)

    def relay(self, origin):
        return Relay(self.settings, self.topology, origin, "t")

    def write(self, messages):
        for stage, number, key, value in messages:
            self.unread[stage, number].append((key, value))

    def read(self):
        while self.unread:
            (stage, number), messages = self.unread.popitem()
            keys, values = zip(*messages, strict=True)
            outputs = self.tasks[number].process(stage, Batch(range(len(keys)), keys, values, []))
            self.write(outputs.relayed)
            self.outputs.extend(outputs)

    def restart(self):
        for number, task in enumerate(self.tasks):
            parts = list(task.snapshot())
            self.tasks[number] = Task(
                Processor.restore(self.settings, number, 1, parts, "t"), self.topology
            )
            self.tasks[number].restore(parts[0].w_c)

    def run(self, logs, rng):
        """Relays go at their own paces, lose messages, and start again from earlier offsets."""
        relays = {origin: self.relay(origin) for origin in logs}
        positions = dict.fromkeys(logs, 0)
        while behind := [o for o in logs if positions[o] < len(logs[o].offsets)]:
            origin = rng.choice(behind)
            start, step = positions[origin], rng.choice([1, 7, 90])
            batch = logs[origin].cut(start, start + step)
            sent, fault = relays[origin].process(batch, is_current=False), rng.random()
            if fault < 0.05:  # What follows the lost messages is stored all the same.
                later = logs[origin].cut(start + step, start + 2 * step)
                lost = {message.partition for message in sent}
                sent = relays[origin].process(later, False) if later.offsets else []
                sent = [message for message in sent if message.partition in lost]
            self.write(sent)
            positions[origin] = batch.offsets[-1] + 1
            if fault < 0.15:
                relays[origin], positions[origin] = (
                    self.relay(origin),
                    max(0, start - rng.randrange(50)),
                )
            if rng.random() < 0.3:
                self.read()
            if rng.random() < 0.02:
                self.restart()
        for origin, relay in relays.items():
            self.write(relay.outbox.heartbeats(positions[origin]))
        self.read()
        for task in self.tasks:
            self.write(task.heartbeats("join", 0) if "join" in task.inboxes else [])
        self.read()
        return self

    def totals(self):
        totals = Counter()
        for counts in (task.processor.counts for task in self.tasks):
            totals.update(read=counts.read, applied=counts.applied, waiting=counts.waiting)
            totals.update(counts.left_out, dead=counts.dead_lettered, forwarded=counts.forwarded)
        return totals


def replayed(chosen, logs):
    processor, outputs = Processor(chosen, source="t"), Outputs(1, 0)
    origins = {origin: iter([Decoder(chosen, origin).decode(log)]) for origin, log in logs.items()}
    for decoded in merged(origins):
        outputs.extend(processor.apply(decoded))
    return processor, outputs


@settings(quick, max_examples=6)
@given(st.integers(0, 999))
def test_a_backlog_gives_what_its_replay_does_whatever_is_lost_or_repeated(seed):
    logs = history(1500, seed, flip_at=800)
    cluster = Cluster(**JOINED).run(logs, random.Random(seed))
    processor, outputs = replayed(cluster.settings, logs)
    assert list(cluster.tasks[0].processor.snapshot()) == list(processor.snapshot())
    assert sorted(to_messages(cluster.outputs, True), key=repr) == sorted(
        to_messages(outputs, True), key=repr
    )
    (change,) = (e for e in outputs.events if (e.kind, e.status) == ("change", "confirmed"))
    assert abs(change.onset_time - 800_000) < 20_000
    assert json.loads(logs[change.partition].values[change.offset])["id"] == change.record_id
    assert processor.counts.dead_letters.keys() == {"undecodable"}


def test_labels_from_another_topic_find_the_stream_of_their_record():
    cluster = Cluster(**JOINED, stream_by="key").run(history(1200), random.Random(0))
    streams = {name: s for task in cluster.tasks for name, s in task.processor.status().items()}
    assert streams.keys() == {"shop0", "shop1"}
    assert all(each.accuracy > 0.9 and each.position > 550 for each in streams.values())
    totals = cluster.totals()
    assert totals["waiting"] == sum(len(list(task.processor.waiting())) for task in cluster.tasks)
    assert totals["forwarded"] == 0


def test_a_share_of_the_common_class_passes_with_its_weight_and_all_of_the_rare():
    logs = history(9000, rare=True)
    cluster = Cluster(**JOINED, sample_share=0.2).run(logs, random.Random(0))
    learnt = Counter(
        row.label for row in each_prediction(cluster.outputs) if row.position is not None
    )
    totals, learner = cluster.totals(), cluster.tasks[0].processor.streams["0"].learner
    assert learnt["UP"] >= len(logs[-1].offsets) + len(logs[-2].offsets) - 6
    assert learnt["DOWN"] == pytest.approx(600 + 0.2 * 8000, rel=0.1)
    assert learner.weights == {"DOWN": 5}
    assert totals["sampling"] == totals["read"] - sum(
        totals[n] for n in ("applied", "dead", "waiting")
    )
    assert not [event for event in cluster.outputs.events if event.confirmed]


def test_an_idle_partition_holds_nothing_back_once_it_has_said_so():
    cluster, values = Cluster(), [json.dumps(row).encode() for row in records(1000)]
    batch = Batch(range(1000), [None] * 1000, values, range(1000))
    busy, *idle = map(cluster.relay, range(3))

    def read_after(*messages):
        cluster.write(message for some in messages for message in some)
        cluster.read()
        return cluster.totals()["read"]

    assert read_after(busy.process(batch.cut(0, 100), True)) == 0
    assert read_after(*(relay.outbox.heartbeats(0) for relay in idle)) == 100
    assert read_after(busy.process(batch.cut(100, 110), True)) == 110
    assert read_after(busy.process(batch.cut(110, 1000), True)) == 101 + 256  # They may be stuck.
    assert read_after(*(relay.outbox.heartbeats(0) for relay in idle)) == 1000


def test_records_too_large_for_one_message_pass_in_pieces():
    cluster, rng = Cluster(), random.Random(0)
    rows = [row | {"note": rng.randbytes(400_000).hex()} for row in records(4)]
    batch = Batch(range(4), [None] * 4, [json.dumps(row).encode() for row in rows], range(4))
    first, second = (cluster.relay(0).process(batch.cut(0, stop), False) for stop in (3, 4))
    assert len(second) > 1
    assert max(len(message.value) for message in first + second) < 1_000_000
    cluster.write([second[0], *first, *second[1:]])
    cluster.write(each for n in (1, 2) for each in cluster.relay(n).outbox.heartbeats(0))
    cluster.read()
    assert [each.original for each in cluster.tasks[0].processor.waiting()] == batch.values
