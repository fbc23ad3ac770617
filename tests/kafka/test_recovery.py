"""Restarts that must be refused, and the ways forward."""

import json
from itertools import islice

import pytest
from confluent_kafka import TopicPartition

from cmdrift_worker.kafka import cluster
from cmdrift_worker.processing.outputs import Message
from cmdrift_worker.processing.stream import Stream
from cmdrift_worker.state.checkpointer import Partition
from tests.kafka.memory import HOOKS
from tests.kafka.traffic import Pipe, flipping
from tests.state import consumer, stored


def test_a_setting_is_tuned_on_a_restart_and_a_clean_stop_leaves_no_journal(pipe):
    records = flipping(period=None)
    pipe.send(islice(records, 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        while not pipe.checkpoint().size("journal"):  # A snapshot may be due.
            pipe.send(islice(records, 5))
            pipe.wait_caught_up(worker)
        worker.stop()
    assert not pipe.checkpoint().size("journal")

    pipe.chosen["publish_every"], end = 50, pipe.ends()[0]
    pipe.send(islice(records, 200))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert [entry["offset"] for entry in worker.logged("Settings changed")] == [end]
    assert pipe.saved().counts.applied == end + 200
    models = pipe.outputs("models")
    assert [model["version"] for model in models] == list(range(1, len(models) + 1))
    assert sum(model["position"] >= end for model in models) >= 4


def test_a_killed_worker_of_the_first_release_is_succeeded(kafka):
    old = stored.checkpoint("keyed")
    pipe = Pipe(kafka.address, kafka.create_topic(), **old.settings)
    stored.write_to_kafka(old, kafka, pipe)
    pipe.send(old.source())
    assert pipe.chosen.pop("stream_by") == "key"  # The group keeps it unasked.
    pipe.run_through()

    messages = [
        Message(kind, record.key(), record.value(), None)
        for kind in ("events", "regions", "models")
        for record in pipe.read(pipe.topics.output(kind))
    ]
    saved = Partition(pipe.checkpoint(), old.built(), HOOKS)
    consumer.assert_sound(messages, saved.status())
    announced = {event.episode for event in consumer.events_of(old.messages())}
    assert len(announced) >= 3
    assert not announced & {event.episode for event in consumer.open_episodes(messages)}
    counts = saved.processor.counts
    assert (counts.read, counts.waiting) == (len(old.source()), 0)
    assert counts.dead_letters == old.at_commit["counts"]["dead_letters"]
    assert len(pipe.outputs("dead_letters")) == counts.dead_lettered


def test_a_source_that_is_made_anew_is_not_taken_for_the_old_one(pipe, kafka):
    pipe.send(islice(flipping(), 100))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        kafka.delete_topics(pipe.topic)
        assert "does not exist" in worker.failure()
    pipe = Pipe(kafka.address, kafka.create_topic(pipe.topic))
    pipe.send(islice(flipping(1), 300))
    assert "made anew" in pipe.refusal()


def _crash_on_poison():
    apply = Stream.apply

    def fragile(self, records, *rest):
        apply(self, records, *rest)
        if "poison" in records.ids:
            raise ZeroDivisionError

    Stream.apply = fragile


@pytest.mark.parametrize(
    ("last", "share"), [(0, 1), (1, 1), (1, 0.5)], ids=["direct", "merged", "joined"]
)
def test_a_record_that_crashes_the_worker_is_named_and_can_be_skipped(kafka, last, share):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=last + 1), sample_share=share)
    records = list(islice(flipping(), 9))
    records[4] = json.dumps(json.loads(records[4]) | {"id": "poison"}).encode()
    pipe.send(records, last)
    place = f"{last}:4" + ":joined" * (share < 1)
    assert f"--skip-records {place}." in pipe.refusal(prepare=_crash_on_poison)

    pipe.run_through("--skip-records", place, prepare=_crash_on_poison)
    counts = pipe.saved().counts
    assert (counts.waiting, counts.dead_letters) == (8, {"skipped": 1})
    assert [letter["id"] for letter in pipe.outputs("dead_letters")] == [f"g1-p{last}-d4"]


def test_offsets_lost_to_retention_are_logged_and_counted(pipe):
    records = flipping()
    pipe.send(islice(records, 100))
    pipe.run_through()
    pipe.send(islice(records, 200))
    (deleted,) = pipe.admin.delete_records([TopicPartition(pipe.topic, 0, 250)]).values()
    deleted.result()
    assert cluster.bounds(pipe.admin, pipe.topic, [0])[0].start == 250

    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert worker.metric("lost_offsets_total") == 150
        (entry,) = worker.logged("Retention")
        assert (entry["first"], entry["last"]) == (100, 249)
    assert pipe.saved().counts.applied == 150
