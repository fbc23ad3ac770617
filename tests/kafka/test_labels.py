"""Two workers merge a topic, and join the labels of another that is partitioned otherwise."""

import time
from datetime import UTC, datetime
from itertools import islice

import pytest

from cmdrift_worker.settings.topics import WAITING
from tests.input.registry import Registry, avro_bytes, framed
from tests.kafka.sabotage import clean_soon
from tests.kafka.test_reset import reset_done, waiting_blocks
from tests.kafka.traffic import DAY, JOINED, Pipe, labelled_apart
from tests.replay.history import Replay

LABEL = {"type": "record", "name": "Label", "fields": [{"name": "label", "type": "int"}]}


@pytest.fixture(scope="module")
def live(kafka):
    """The records are a month old, and flip at the 2,000th. Partition 1 is idle."""
    topic, labels = (kafka.create_topic(None, count, retention_ms=-1) for count in (3, 2))
    with Registry() as registry:
        pipe = Pipe(kafka.address, topic, **JOINED, labels_topic=labels, registry_url=registry.url)
        avro = framed(registry.add(f"{labels}-value", LABEL), avro_bytes(LABEL, {"label": 1}))
        messages = labelled_apart(0, (0, 2), period=2000, age=30 * DAY)
        pipe.sent = [m._replace(value=avro) if m.is_label else m for m in islice(messages, 5600)]
        pipe.produce(pipe.sent)
        with pipe.worker() as first, pipe.worker() as second:
            first.wait(lambda: pipe.is_shared([first, second]), "the partitions to be shared")
            pipe.wait_caught_up(first)
            first.stop()
            second.stop()
        yield pipe


def replayed(pipe, out, *flags):
    return Replay.of_topic(pipe.brokers, pipe.topic, out, *pipe.flags, *flags)


def changes(events):
    return [e for e in events if (e["kind"], e["status"]) == ("change", "confirmed")]


def time_of(pipe, row):
    return pipe.sent[0].timestamp + 1000 * row


def test_the_workers_confirm_the_one_change_that_a_replay_does(live, tmp_path):
    (change,) = changes(live.outputs("events"))
    assert changes(replayed(live, tmp_path).lines("events")) == [change]
    assert abs(change["onset_time"] - time_of(live, 2000)) < 20_000
    counts = live.assert_as_if_uninterrupted()
    assert (counts["read"], counts["dead_letters"]) == (len(live.sent), 0)


def test_old_records_are_relayed_and_saved_under_todays_time(live):
    for topic in (live.topics.relay("learn"), live.topics.changelog(WAITING)):
        assert min(record.timestamp()[1] for record in live.read(topic)) > time.time() * 1000 - DAY


def test_a_range_of_both_topics_is_replayed_by_time(live, tmp_path):
    start, stop = time_of(live, 1500), time_of(live, 3600)
    first, last = (datetime.fromtimestamp(at / 1000, UTC).isoformat() for at in (start, stop))
    done = replayed(live, tmp_path, "--from", first, "--to", last, "--lead-in", 5000)
    (change,) = changes(done.lines("events"))
    assert change["record_id"] == changes(live.outputs("events"))[0]["record_id"]
    summary = done.summary
    assert summary["read"] == sum(start <= each.timestamp < stop for each in live.sent)
    assert summary["read"] == summary["applied"] + summary["waiting"]
    assert done.lines("dead-letters") == []


def test_another_labels_topic_is_refused_until_a_reset(kafka):
    labels, other = (kafka.create_topic(partitions=2) for _ in range(2))
    pipe = Pipe(kafka.address, kafka.create_topic(), **JOINED, labels_topic=labels)
    pipe.produce(islice(labelled_apart(), 500))
    pipe.run_through()
    assert "another --labels-topic" in pipe.refusal("--labels-topic", other)
    waiting = sum(source.is_from_labels for source in pipe.saved().waiting())
    kafka.delete_topics(labels)
    kafka.create_topic(labels, 2)
    assert "made anew" in pipe.refusal()

    reset_done(pipe)
    assert [letter["source"] for letter in pipe.outputs("dead_letters")] == [labels] * waiting != []
    pipe.run_through()
    assert pipe.saved().counts.waiting == pipe.ends()[0]


def test_what_is_no_longer_needed_is_deleted_and_a_successor_does_without(kafka):
    labels = kafka.create_topic(partitions=2)
    pipe = Pipe(kafka.address, kafka.create_topic(), **JOINED, labels_topic=labels)
    messages, relay = labelled_apart(), pipe.topics.relay("learn")
    with pipe.worker("--session-timeout", 3, prepare=clean_soon) as worker:
        for _ in range(3):
            pipe.produce(islice(messages, 3000))
            pipe.wait_caught_up(worker)
        end = pipe.ends(relay)[0]
        worker.wait(lambda: pipe.bounds(relay)[0].start >= end, "the relay to be trimmed")
        worker.wait(lambda: waiting_blocks(pipe) <= 6, "old blocks to be deleted")
        assert sum(bool(each.value()) for each in pipe.read(pipe.topics.changelog(WAITING))) > 6
    pipe.produce(islice(messages, 2000))
    pipe.run_through()
    counts = pipe.saved().counts
    assert (counts.read, counts.applied + counts.waiting) == (11_000, 11_000)
