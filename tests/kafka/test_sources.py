"""Source topics of every sort, and the surroundings that a worker may find itself in."""

import json
from contextlib import closing
from itertools import islice

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from cmdrift_worker.kafka import aiokafka_fetch
from tests.kafka.apache import wait_for
from tests.kafka.traffic import Pipe, flipping, range_reader


@pytest.mark.parametrize(("stream_by", "applied"), [("partition", [70, 80]), ("topic", [150, 0])])
def test_partitions_added_to_the_source_are_read_from_their_start(pipe, stream_by, applied):
    pipe.send(islice(flipping(9), 100))
    with pipe.worker("--start", "latest", "--stream-by", stream_by) as worker:
        worker.wait_ready()
        pipe.send(islice(flipping(), 70))
        pipe.wait_caught_up(worker)
        pipe.admin.create_partitions([NewPartitions(pipe.topic, 2)])[pipe.topic].result()
        wait_for(lambda: pipe.partitions == [0, 1], "the new partition")
        pipe.send(islice(flipping(1), 80), partition=1)
        pipe.wait_caught_up(worker)
    assert [pipe.saved(number).counts.applied for number in (0, 1)] == applied


def test_only_committed_transactions_are_read(pipe):
    producer = Producer({"bootstrap.servers": pipe.brokers, "transactional.id": pipe.topic})
    producer.init_transactions(120)
    records = flipping()
    with pipe.worker() as worker:
        for number in range(12):  # It ends on an aborted one.
            producer.begin_transaction()
            for record in islice(records, 20):
                producer.produce(pipe.topic, record)
            producer.flush()
            (producer.abort_transaction if number % 3 == 2 else producer.commit_transaction)()
        wait_for(lambda: pipe.ends() == {0: 12 * 21}, "the last marker")
        pipe.wait_caught_up(worker)
        assert worker.metric("records_read_total") == 8 * 20
        assert worker.metric("lost_offsets_total") == 0
        worker.wait(lambda: worker.metric("consumer_lag_records") == 0, "no lag")
    pipe.assert_as_if_uninterrupted()


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_a_poll_is_bounded_by_uncompressed_bytes_whatever_the_codec(pipe, codec, monkeypatch):
    values = [json.dumps({"id": row, "text": "a" * 19_000}).encode() for row in range(200)]
    producer = Producer({"bootstrap.servers": pipe.brokers, "compression.type": codec})
    for value in values:
        producer.produce(pipe.topic, value)
    producer.flush()
    monkeypatch.setattr(aiokafka_fetch, "POLL_BYTES", 100_000)
    with closing(range_reader(pipe.connection, pipe.topic)) as reader:
        polls = list(reader._records(0, 200))
    assert max(len(batch.values) for batch in polls) == 6
    assert [value for batch in polls for value in batch.values] == values


def shrink_polls():
    aiokafka_fetch.POLL_BYTES = 3000


def test_partitions_that_share_small_polls_lose_nothing_and_log_no_error(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=3, compression_type="zstd"))
    for number in range(3):
        pipe.send(islice(flipping(number), 700), partition=number)
    others = {
        "APP_VERSION": "1.4.2",
        "WEB_PORT": "tcp://10.0.0.7:80",
        "BROKER_URL": "amqp://rabbit",
        "APP_STORE": "play",
        "DJANGO_SETTINGS_MODULE": "shop.settings",
        "FAUST_WEB_PORT": "tcp://10.0.0.8:80",
    }
    # Cold, as Faust reads some of those variables on import.
    with pipe.worker(prepare=shrink_polls, env=others, cold=True) as worker:
        pipe.wait_caught_up(worker)
        worker.stop()
        assert {entry["level"] for entry in worker.logged()} == {"info"}
        assert len(worker.logged()) == len(worker.text().splitlines())
    assert pipe.assert_as_if_uninterrupted()["events"]


def test_a_session_timeout_that_the_brokers_refuse_is_named(pipe):
    with pipe.worker("--session-timeout", 2) as worker:
        assert "group.min.session.timeout.ms" in worker.failure()
