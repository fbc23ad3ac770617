"""Every range of a topic ends by itself, with the right rows."""

import html
import json
import re
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AclOperation, ResourceType

from cmdrift_worker.client import ModelClient
from cmdrift_worker.kafka import cluster, range_reader
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.replay import parse_point
from cmdrift_worker.text import when
from tests.kafka import traffic
from tests.kafka.apache import PASSWORD, USER, wait_for
from tests.kafka.test_security import allow_only
from tests.replay.history import Replay, cmdrift, ids_of, rows, run_offered, send

VALUES = rows(2000)
MINUTE = 60_000
# A record a minute, up to half a minute ago.
TIMES = [int(time.time() * 1000) - MINUTE * (2000 - at) + MINUTE // 2 for at in range(2000)]


@pytest.fixture(scope="module")
def timed(kafka):
    """Partition 1 stays empty."""
    topic = kafka.create_topic(partitions=2)
    send(kafka.address, topic, VALUES, times=TIMES)
    return topic


@pytest.fixture
def replay(kafka, tmp_path):
    return lambda topic, *flags: Replay.of_topic(kafka.address, topic, tmp_path, *flags)


def iso(at, hours=0):
    moment = datetime.fromtimestamp(TIMES[at] / 1000, UTC) + timedelta(hours=hours)
    return moment.isoformat().removesuffix("+00:00") + (f"+{hours:02}:00" if hours else "")


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        (("--from", 1100, "--to", 1500), slice(1100, 1500)),
        (("--from", iso(1100), "--to", iso(1500, hours=2)), slice(1100, 1500)),
        (("--from", "20000w", "--to", 10**30), slice(None)),
        (("--from", 20, "--to", 40), slice(20, 40)),  # inside the warm-up
        (("--from", 1999, "--to", "2999-01-01"), slice(1999, None)),
    ],
)
def test_a_range_has_exactly_its_rows(timed, replay, flags, wanted):
    done = replay(timed, *flags)
    assert done.ids == ids_of(VALUES[wanted])
    assert done.summary["read"] == done.summary["applied"] == len(VALUES[wanted])


def test_a_relative_time_counts_back_from_now(timed, replay):
    def first_within(hours):
        return sum(each < time.time() * 1000 - hours * 60 * MINUTE for each in TIMES)

    earliest, ids, latest = first_within(26), replay(timed, "--from", "1d2h").ids, first_within(26)
    assert ids in [ids_of(VALUES[at:]) for at in range(earliest, latest + 1)]


@pytest.mark.parametrize(
    "flags",
    [("--from", 7, "--to", 7), ("--from", "now"), ("--to", "2001-01-01"), ("--partition", 1)],
)
def test_an_empty_range_says_so(timed, replay, flags):
    done = replay(timed, *flags)
    assert (done.summary["read"], done.ids) == (0, [])
    assert "There are no records in this range." in done.report


def test_the_rows_before_the_range_are_learnt_and_not_reported(timed, replay):
    whole = replay(timed)
    predictions, events = whole.predictions[1190:], whole.lines("events")
    warm = replay(timed, "--from", 1190, "--lead-in", 5000)
    assert warm.predictions == predictions
    found = [(event["offset"], event["status"]) for event in warm.lines("events")]
    assert found == [(e["offset"], e["status"]) for e in events if e["offset"] >= 1190] != []
    assert warm.summary["accuracy"] == pytest.approx(
        sum(row["label"] == row["prediction"] for row in predictions) / 810
    )
    assert "after learning from the 1,000 records before" in replay(timed, "--from", 1190).printed
    assert replay(timed, "--from", 1190, "--lead-in", 0).predictions[0]["prediction"] == ""


def test_an_episode_that_opened_before_the_range_is_shown_as_such(timed, replay):
    opened = next(e for e in replay(timed).lines("events") if e["status"] == "opened")
    done = replay(timed, "--from", opened["offset"] + 1)
    assert done.lines("events")[0]["status"] != "opened"
    assert "Before the range" in done.report


def test_a_change_after_a_pause_has_its_records_time_and_a_command_that_runs(kafka, replay):
    topic, day = kafka.create_topic(), 1440 * MINUTE
    times = [time - 2 * day * (at < 595) for at, time in enumerate(TIMES[:1000])]
    send(kafka.address, topic, VALUES[:1000], times=times)
    done = replay(topic)
    (onset,) = (e["onset"] for e in done.lines("events") if e["status"] == "confirmed")
    assert f"Around {when(times[onset])} (row {onset})" in done.report and 595 <= onset < 610
    command = html.unescape(re.search(r'command">(.*?)<', done.report)[1])
    after = [row["id"] for row in run_offered(command, done.out) if row["onset"] == "after"]
    assert after == ids_of(VALUES[onset:1000])


def test_records_that_wait_across_the_start_are_counted_on_their_own_side(kafka, replay):
    topic, records = kafka.create_topic(), list(map(json.loads, rows(304)))
    bare = [{"id": each["id"], "features": each["features"]} for each in records[300:]]
    label = {"id": bare[1]["id"], "label": 1}
    values = [*records[:300], *bare[:2], label, *bare[2:]]
    send(kafka.address, topic, [json.dumps(value).encode() for value in values])
    done = replay(topic, "--from", 302, "--max-waiting", 2)  # which expires offset 300
    counts = [done.summary[name] for name in ("read", "applied", "waiting", "dead_lettered")]
    assert counts == [3, 1, 2, 0]
    assert done.lines("dead-letters") == []


def test_transactions_leave_only_committed_rows(kafka, replay):
    topic = kafka.create_topic()
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": topic})
    producer.init_transactions(60)

    def begin(values):
        producer.begin_transaction()
        for value in values:
            producer.produce(topic, value)
        producer.flush(60)

    def settle(end):
        wait_for(lambda: cluster.bounds(kafka.admin, topic, [0])[0].end == end, "the marker")

    begin(VALUES[:200])
    producer.commit_transaction(60)
    settle(201)
    assert replay(topic).ids == ids_of(VALUES[:200])
    assert replay(topic, "--from", 200).ids == []  # the marker alone
    begin(VALUES[200:300])
    producer.abort_transaction(60)
    settle(302)
    begin(VALUES[300:400])
    assert replay(topic).ids == ids_of(VALUES[:200])
    producer.abort_transaction(60)


def test_a_range_partly_lost_to_retention_gives_the_rest_and_says_so(kafka, replay):
    topic = kafka.create_topic()
    send(kafka.address, topic, VALUES[:600], times=TIMES)
    for done in kafka.admin.delete_records([TopicPartition(topic, 0, 250)]).values():
        done.result()
    for start in (100, iso(100)):
        done = replay(topic, "--from", start, "--to", 500)
        assert done.ids == ids_of(VALUES[250:500])
        assert "begins at offset 250" in done.printed
        assert "begins at offset 250" in done.report
    assert replay(topic, "--to", 200).ids == []
    assert "deleted" not in replay(topic, "--from", 300).printed

    # As if retention had struck after the range was fixed.
    late = traffic.range_reader(Connection((kafka.address,)), topic)
    with closing(late):
        assert [at for batch in late.batches(0, 500) for at in batch.offsets] == [*range(250, 500)]
    assert "offsets 0 to 249 were deleted" in late.notes[0]


def test_batches_end_by_count_or_size_alone(kafka, timed, monkeypatch):
    monkeypatch.setattr(range_reader, "BATCH_RECORDS", 700)
    with closing(traffic.range_reader(Connection((kafka.address,)), timed)) as each:
        assert [len(batch.offsets) for batch in each.batches(0, 1900)] == [700, 700, 500]
        monkeypatch.setattr(range_reader, "BATCH_BYTES", sum(map(len, VALUES[:300])))
        batches = list(each.batches(0, 1900))
    assert len(batches[0].offsets) == 300
    assert [value for batch in batches for value in batch.values] == VALUES[:1900]


def test_keys_can_be_chosen_and_each_gets_its_own_lead_in(kafka, replay):
    topic, streams = kafka.create_topic(), [rows(400, seed) for seed in range(8)]
    values = [value for row in zip(*streams, strict=True) for value in row]
    send(kafka.address, topic, values, keys=[f"k,{at % 8}" for at in range(3200)])
    flags = "--stream-by", "key", "--from", 8 * 300, "--lead-in", 100
    everyone = replay(topic, *flags)
    assert all(row["prediction"] for row in everyone.predictions)
    assert all(100 <= int(row["position"]) < 250 for row in everyone.predictions)
    one = replay(topic, *flags, "--key", "k,5")
    assert one.ids == ids_of(streams[5][300:])
    assert all(row["prediction"] for row in one.predictions)


def test_a_key_that_moved_keeps_the_model_that_saw_it_last(kafka, replay):
    topic = kafka.create_topic(partitions=2)
    send(kafka.address, topic, VALUES[:300], 1, ["k"] * 300, TIMES)
    send(kafka.address, topic, VALUES[300:400], 0, ["k"] * 100, TIMES[300:])
    assert (
        ModelClient.open(replay(topic, "--stream-by", "key").out).model("k").update.partition == 0
    )


def test_reading_the_topic_is_the_only_right_that_it_takes(kafka, tmp_path, monkeypatch):
    topic = kafka.create_topic()
    send(kafka.address, topic, VALUES[:200])
    allow_only(kafka, ResourceType.GROUP, "cmdrift-replay", AclOperation.ALTER_CONFIGS)
    allow_only(kafka, ResourceType.TOPIC, topic, AclOperation.DESCRIBE)
    monkeypatch.setenv("CMDRIFT_SASL_PASSWORD", PASSWORD)
    flags = ["--brokers", kafka.addresses["SASL"], "--topic", topic, "--sasl-username", USER]
    flags += ["--security-protocol", "SASL_SSL", "--tls-ca-file", kafka.ca, "--from", "1d"]
    assert "may not read" in cmdrift("replay", "--out", tmp_path, *flags, exit_code=1)
    allow_only(kafka, ResourceType.TOPIC, topic, AclOperation.READ)
    assert Replay(tmp_path, *flags).ids == ids_of(VALUES[:200])


def test_a_topic_that_cannot_be_replayed_gets_one_sentence(kafka, timed, tmp_path):
    def refusal(*flags):
        return cmdrift("replay", "--brokers", kafka.address, "--out", tmp_path, *flags, exit_code=1)

    assert "does not exist" in refusal("--topic", "absent")
    assert "has no partition 2, only 0 to 1" in refusal("--topic", timed, "--partition", 2)
    assert "no record has a label in 'y'" in refusal("--topic", timed, "--label", "y")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "Give a FILE, or --brokers and --topic"),
        (("a.csv", "--from", "7d"), "--from is for topics"),
        (("--topic", "t", "--from", "last week"), "is not an offset"),
        (("--topic", "t", "--from", "1h", "--to", "2h"), "comes after"),
    ],
)
def test_a_bad_range_is_refused(tmp_path, flags, cause):
    assert cause in cmdrift("replay", "--out", tmp_path, *flags, exit_code=2)


@pytest.mark.parametrize(
    "text", ["2025-03-09T12:00Z", "2025-03-09 12:00", "2025-03-09t13:00+01:00", "1D", "23h60m"]
)
def test_spellings_of_one_time(text):
    now = datetime(2025, 3, 10, 12, tzinfo=UTC)
    assert parse_point(text, now) == now - timedelta(days=1)
