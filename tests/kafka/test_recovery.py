"""Restarts that must be refused, and the ways forward."""

import json
from itertools import islice

from click.testing import CliRunner
from confluent_kafka import TopicPartition

from cmdrift_worker.cli.main import main
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.processing.outputs import Message
from cmdrift_worker.processing.stream import Stream
from cmdrift_worker.settings.topics import TABLES
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpointer import Partition
from cmdrift_worker.state.checkpoints import newest
from tests.kafka.apache import wait_for
from tests.kafka.memory import HOOKS
from tests.kafka.traffic import Pipe, flipping
from tests.state import consumer, stored


def reset(pipe, *flags, answer=None):
    arguments = ["reset", "--brokers", pipe.brokers, "--topic", pipe.topic, *flags]
    return CliRunner().invoke(main, arguments, input=answer)


def run_through(pipe, *flags, **options):
    with pipe.worker(*flags, **options) as worker:
        worker.wait_ready()
        pipe.wait_caught_up(worker)
        worker.stop()


def stored_checkpoint(pipe):
    return newest(0, read_changelogs(pipe.connection, pipe.topics, 0))


def refusal(pipe, *flags, **options):
    with pipe.worker(*flags, **options) as worker:
        return worker.failure()


def test_a_changed_setting_is_refused_until_a_reset_which_raises_the_generation(pipe):
    assert "no state" in reset(pipe, "--yes").output
    pipe.send(islice(flipping(), 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert "running workers" in reset(pipe, "--yes").output
        worker.stop()
    old_ids = {event["id"] for event in pipe.outputs("events")}

    pipe.chosen["window"] = 120
    assert "--window was 100 and is now 120" in refusal(pipe)
    wait_for(lambda: "Aborted" in reset(pipe, answer="n\n").output, "the group to empty")
    assert pipe.committed() == {0: 900}
    assert (
        "Generation 2 will start at 0:0" in reset(pipe, "--resume-at=earliest", answer="y").output
    )

    run_through(pipe)
    assert pipe.saved().counts.read == 900
    ids = [event["id"] for event in pipe.outputs("events")]
    assert len(set(ids)) == len(ids) > len(old_ids) > 0


def test_a_setting_is_tuned_on_a_restart_and_a_clean_stop_leaves_no_journal(pipe):
    records = flipping(period=None)
    pipe.send(islice(records, 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        pipe.send(islice(records, 5))
        pipe.wait_caught_up(worker)
        assert stored_checkpoint(pipe).size("journal")
        worker.stop()
    assert not stored_checkpoint(pipe).size("journal")

    pipe.chosen["publish_every"] = 50
    pipe.send(islice(records, 200))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert [entry["offset"] for entry in worker.logged("Settings changed")] == [905]
    assert pipe.saved().counts.applied == 1105
    models = pipe.outputs("models")
    assert [model["version"] for model in models] == list(range(1, len(models) + 1))
    assert sum(model["position"] >= 905 for model in models) >= 4


def test_a_killed_worker_of_the_first_release_is_succeeded(kafka):
    old = stored.checkpoint("keyed")
    pipe = Pipe(kafka.address, kafka.create_topic(), **old.settings)
    stored.write_to_kafka(old, kafka, pipe)
    pipe.send(old.source())
    run_through(pipe)

    messages = [
        Message(kind, record.key(), record.value(), None)
        for kind in ("events", "regions", "models")
        for record in pipe.read(pipe.topics.output(kind))
    ]
    saved = Partition(stored_checkpoint(pipe), pipe.settings, HOOKS)
    consumer.assert_sound(messages, saved.status())
    announced = {event.episode for event in consumer.events_of(old.messages())}
    assert len(announced) >= 3
    assert not announced & {event.episode for event in consumer.open_episodes(messages)}
    counts = saved.processor.counts
    assert (counts.read, counts.waiting) == (len(old.source()), 0)
    assert counts.dead_letters == old.at_commit["counts"]["dead_letters"]
    assert len(pipe.outputs("dead_letters")) == counts.dead_lettered


def test_damaged_or_lost_state_stops_the_worker(pipe, kafka):
    pipe.send(islice(flipping(), 300))
    run_through(pipe)
    slot = next(s for s in read_changelogs(pipe.connection, pipe.topics, 0) if s.table == "w_p")
    with Sender(pipe.connection) as sender:
        sender.send(pipe.topics.changelog("w_p"), 0, slot.key, b"overwritten")
        sender.flush()
    message = refusal(pipe)
    assert "damaged" in message
    assert "cmdrift reset" in message

    changelogs = [pipe.topics.changelog(table) for table in TABLES]
    kafka.delete_topics(*changelogs)
    assert "holds no state" in refusal(pipe)

    wait_for(lambda: reset(pipe, "--yes").exit_code == 0, "a reset")
    pipe.send(islice(flipping(1), 60))
    run_through(pipe)
    assert pipe.saved().counts.read == 60
    assert len({update["generation"] for update in pipe.outputs("models")}) == 2


def test_a_source_that_is_made_anew_is_not_taken_for_the_old_one(pipe, kafka):
    pipe.send(islice(flipping(), 100))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        kafka.delete_topics(pipe.topic)
        assert "does not exist" in worker.failure()
    pipe = Pipe(kafka.address, kafka.create_topic(pipe.topic))
    pipe.send(islice(flipping(1), 300))
    assert "made anew" in refusal(pipe)


def _crash_on_poison():
    apply = Stream.apply

    def fragile(self, records, collector):
        apply(self, records, collector)
        if "poison" in records.ids:
            raise ZeroDivisionError

    Stream.apply = fragile


def test_a_record_that_crashes_the_worker_is_named_and_can_be_skipped(pipe):
    records = list(islice(flipping(), 9))
    records[4] = json.dumps(json.loads(records[4]) | {"id": "poison"}).encode()
    pipe.send(records)
    assert "--skip-records 0:4" in refusal(pipe, prepare=_crash_on_poison)
    assert pipe.committed() == {0: 0}

    run_through(pipe, "--skip-records", "0:4", prepare=_crash_on_poison)
    counts = pipe.saved().counts
    assert (counts.read, counts.waiting, counts.dead_letters) == (9, 8, {"skipped": 1})
    assert [letter["offset"] for letter in pipe.outputs("dead_letters")] == [4]


def test_offsets_lost_to_retention_are_logged_and_counted(pipe):
    records = flipping()
    pipe.send(islice(records, 100))
    run_through(pipe)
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
