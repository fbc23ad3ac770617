"""`cmdrift reset`, and what becomes of each record that the group had not yet settled."""

import json
import re
from functools import partial
from itertools import islice
from operator import itemgetter

from click.testing import CliRunner
from confluent_kafka import TopicPartition

from cmdrift_worker.cli.main import main
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.live.service import Service
from cmdrift_worker.settings.topics import TABLES, WAITING
from cmdrift_worker.state.changelogs import read_changelogs
from tests.kafka.apache import wait_for
from tests.kafka.traffic import JOINED, Pipe, flipping, labelled_apart
from tests.replay.history import Replay
from tests.state import stored


def reset(pipe, *flags, answer=None):
    arguments = ["reset", "--brokers", pipe.brokers, "--topic", pipe.topic, *flags]
    return CliRunner().invoke(main, arguments, input=answer, catch_exceptions=False)


def reset_done(pipe, *flags, answer="y"):
    """What it prints, once the last worker has left the group."""

    def output():
        printed = reset(pipe, *flags, answer=answer).output
        return "running workers" not in printed and printed

    return wait_for(output, "the group to empty")


def fates(printed):
    """How many are read again, and how many are dead-lettered."""
    found = re.search(r"labels, ([\d,]+) will be read again, and ([\d,]+) will go", printed)
    return tuple(int(number.replace(",", "")) for number in found.groups())


def dropped(pipe):
    letters = [each for each in pipe.outputs("dead_letters") if each["cause"] == "reset"]
    return sorted(letters, key=itemgetter("partition", "offset"))


def waiting_blocks(pipe):
    entries = {each.key(): each.value() for each in pipe.read(pipe.topics.changelog(WAITING))}
    return sum(map(bool, entries.values()))


def stall(folder):
    """The worker leaves a relay unread once the folder has a file of its stage's name."""
    consume = Service.consume

    async def stalling(self, fetched):
        if not (folder / self._inputs[fetched.topic]).exists():
            await consume(self, fetched)

    Service.consume = stalling


def wait_relayed(pipe, worker):
    def is_relayed():
        ends = pipe.ends()
        return all(worker.metric("input_bytes_total", partition=str(n)) == sizes[n] for n in ends)

    sizes = dict.fromkeys(pipe.partitions, 0)
    for each in pipe.read(pipe.topic):
        sizes[each.partition()] += len(each.key() or b"") + len(each.value())
    worker.wait(is_relayed, "the records to be relayed")


def test_a_changed_setting_is_refused_until_a_reset_which_raises_the_generation(pipe):
    assert "no state" in reset(pipe, "--yes").output
    pipe.send(islice(flipping(), 900))
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert "running workers" in reset(pipe, "--yes").output
        worker.stop()
    old_ids = {event["id"] for event in pipe.outputs("events")}

    pipe.chosen["window"] = 120
    assert "--window was 100 and is now 120" in pipe.refusal()
    assert "Aborted" in reset_done(pipe, answer="n")
    assert pipe.committed() == {0: 900}
    assert (
        "Generation 2 will start at 0:0" in reset(pipe, "--resume-at=earliest", answer="y").output
    )

    pipe.run_through()
    assert pipe.saved().counts.read == 900
    ids = [event["id"] for event in pipe.outputs("events")]
    assert len(set(ids)) == len(ids) > len(old_ids) > 0


def test_damaged_or_lost_state_stops_the_worker(pipe, kafka):
    pipe.send(islice(flipping(), 300))
    pipe.run_through()
    slot = next(s for s in read_changelogs(pipe.connection, pipe.topics, 0) if s.table == "w_p")
    with Sender(pipe.connection) as sender:
        sender.send(pipe.topics.changelog("w_p"), 0, slot.key, b"overwritten")
        sender.flush()
    message = pipe.refusal()
    assert "damaged" in message
    assert "cmdrift reset" in message
    assert "Partition 0 cannot be read (the state is damaged" in reset_done(pipe, answer="n")

    changelogs = [pipe.topics.changelog(table) for table in TABLES]
    kafka.delete_topics(*changelogs)
    assert "holds no state" in pipe.refusal()

    assert "cannot be read (its state is missing)" in reset_done(pipe)
    pipe.send(islice(flipping(1), 60))
    pipe.run_through()
    assert pipe.saved().counts.read == 60
    assert len({update["generation"] for update in pipe.outputs("models")}) == 2


def test_records_that_wait_without_limit_are_dead_lettered_after_the_question(pipe):
    records = list(map(json.loads, islice(flipping(), 3100)))
    values = [json.dumps(r | {"label": None} if at >= 100 else r) for at, r in enumerate(records)]
    pipe.send(map(str.encode, values))
    pipe.run_through()
    assert fates(reset_done(pipe, "--resume-at=earliest", answer="n")) == (3000, 0)
    assert fates(reset_done(pipe, answer="n")) == (0, 3000)
    assert not dropped(pipe)
    assert waiting_blocks(pipe)

    counts = pipe.saved().counts
    assert "will start at 0:3100" in reset_done(pipe)
    assert [letter["preview"] for letter in dropped(pipe)] == values[100:]
    assert counts.read == counts.applied + len(dropped(pipe))
    assert not waiting_blocks(pipe)


def test_under_label_wait_the_waiting_survive_as_far_as_their_topics_hold_them(kafka, tmp_path):
    labels, topic = (kafka.create_topic(partitions=2) for _ in range(2))
    pipe, messages = (
        Pipe(kafka.address, topic, **JOINED, labels_topic=labels),
        labelled_apart(0, (0, 1)),
    )
    pipe.produce(islice(messages, 2500))
    with pipe.worker(prepare=partial(stall, tmp_path)) as worker:
        pipe.wait_caught_up(worker)
        (tmp_path / "learn").touch()
        pipe.produce(islice(messages, 100))
        wait_relayed(pipe, worker)
        worker.stop()
    before = pipe.saved()
    waiting = {(source.origin, source.offset) for source in before.waiting()}
    assert before.counts.read == 2500
    first = min(offset for origin, offset in waiting if origin == 1)
    (deleted,) = pipe.admin.delete_records([TopicPartition(topic, 1, first + 30)]).values()
    deleted.result()

    assert fates(reset_done(pipe)) == (len(waiting) - 30, 30)
    lost = {(letter["partition"], letter["offset"]) for letter in dropped(pipe)}
    assert lost == {(1, offset) for offset in range(first, first + 30)}
    pipe.chosen |= {"window": 120, "label_wait": "1d"}  # So that all goes on waiting.
    pipe.run_through()
    after = pipe.saved()
    assert after.generation == 2
    waiting_now = {(source.origin, source.offset) for source in after.waiting()}
    assert waiting - lost <= waiting_now
    assert (
        sum(n >= 0 for n, _ in waiting_now)
        == sum(pipe.ends().values()) - 30 - before.status()["0"].position
    )


def test_nothing_is_lost_on_its_way_to_the_join_or_from_it(kafka, tmp_path):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=2), sample_share=0.5)
    records = flipping()
    with pipe.worker(prepare=partial(stall, tmp_path)) as worker:
        pipe.send(islice(records, 100), 1)
        worker.wait(lambda: worker.metric("records_total", outcome="applied") == 100, "learning")
        (tmp_path / "learn").touch()
        pipe.send(islice(records, 40), 1)
        worker.wait(lambda: worker.metric("records_read_total") == 140, "the join")
        (tmp_path / "join").touch()
        pipe.send(islice(records, 70))
        wait_relayed(pipe, worker)
        worker.stop()
    assert pipe.committed() == {0: 70, 1: 140}
    printed = reset_done(pipe)
    assert sum(fates(printed)) == 40
    resume = pipe.committed()  # One shard may not have heard how far the other's records went.
    assert resume[0] == 0
    assert [letter["offset"] for letter in dropped(pipe)] == list(range(100, resume[1]))
    assert resume[1] > 130

    del pipe.chosen["sample_share"]
    pipe.run_through()
    assert pipe.saved().counts.read == 70 + 140 - resume[1]


def test_a_group_keeps_its_streams_through_a_reset_and_its_replay_matches(kafka, tmp_path):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=2))
    for number in pipe.partitions:
        pipe.send(islice(flipping(number), 900), number)
    pipe.run_through("--stream-by", "partition")
    assert "streams are by partition" in reset_done(pipe, "--resume-at=earliest")
    pipe.run_through()
    assert not cluster.describe(pipe.admin, pipe.topics.relay("learn"))
    live = [event for event in pipe.outputs("events") if event["id"].startswith("g2-")]
    flags = "--stream-by", "partition", "--generation", 2
    replay = Replay.of_topic(pipe.brokers, pipe.topic, tmp_path, *flags)
    assert {event["stream"] for event in live} == {"0", "1"}
    assert sorted(live, key=itemgetter("id")) == sorted(
        replay.lines("events"), key=itemgetter("id")
    )


def test_a_group_of_the_first_release_keeps_its_keys_and_loses_no_waiting_record(kafka):
    old = stored.checkpoint("keyed")
    pipe = Pipe(kafka.address, kafka.create_topic())
    stored.write_to_kafka(old, kafka, pipe)
    pipe.send(old.source())
    counts = old.at_commit["counts"]
    waiting = counts["read"] - counts["applied"] - sum(counts["dead_letters"].values())
    assert fates(reset_done(pipe)) == (0, waiting)
    assert len(dropped(pipe)) == waiting > 0
    commit = pipe.checkpoint().commit
    assert (commit.stream_by, commit.next_offset) == ("key", old.at_commit["next_offset"])
