"""Topics that the worker makes or finds, and sources of every sort."""

from itertools import islice

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from tests.kafka.apache import wait_for
from tests.kafka.traffic import Pipe, flipping
from worker.errors import UserError
from worker.kafka import cluster
from worker.kafka.settings import TABLES, WorkerSettings
from worker.kafka.topics import prepare


def test_topics_are_made_like_the_source_and_compacted_where_needed(kafka):
    pipe = Pipe(kafka.address, kafka.create_topic(partitions=3))
    prepare(pipe.admin, pipe.topics, WorkerSettings())
    policies = {pipe.topics.changelog(table): "compact" for table in TABLES}
    policies[f"{pipe.topic}.model-updates"] = "compact"
    for name in ("drift-events", "drift-regions", "dead-letters"):
        policies[f"{pipe.topic}.{name}"] = "delete"
    for name, policy in policies.items():
        assert len(cluster.require(pipe.admin, name).partitions) == 3
        assert kafka.config_of(name)["cleanup.policy"] == policy
    assert cluster.describe(pipe.admin, f"{pipe.topic}.predictions") is None


@pytest.mark.parametrize(
    ("existing", "worker", "message"),
    [
        ({}, {}, "cleanup.policy=delete. Set it to compact"),
        ({"cleanup_policy": "compact,delete"}, {}, "Set it to compact"),
        ({"cleanup_policy": "compact", "max_message_bytes": 5000}, {}, "max.message.bytes=5000"),
        ({"cleanup_policy": "compact", "partitions": 2}, {}, "has 2 partitions"),
        ({"cleanup_policy": "compact"}, {"replication_factor": 3}, "replication factor"),
    ],
)
def test_topics_that_would_lose_state_are_refused(pipe, kafka, existing, worker, message):
    kafka.create_topic(pipe.topics.changelog("w_c"), **existing)
    with pytest.raises(UserError, match=message):
        prepare(pipe.admin, pipe.topics, WorkerSettings(**worker))


def test_partitions_added_to_the_source_are_read_from_their_start(pipe):
    pipe.send(islice(flipping(9), 100))
    with pipe.worker("--start", "latest") as worker:
        worker.wait_ready()
        pipe.send(islice(flipping(), 70))
        pipe.admin.create_partitions([NewPartitions(pipe.topic, 2)])[pipe.topic].result()
        wait_for(lambda: pipe.partitions == [0, 1], "the new partition")
        pipe.send(islice(flipping(1), 80), partition=1)
        pipe.wait_caught_up(worker)
    assert [pipe.saved(number).counts.applied for number in (0, 1)] == [70, 80]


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


def test_a_compacted_source_is_read_across_its_gaps(kafka):
    config = {"cleanup_policy": "compact", "segment_ms": 100, "min_cleanable_dirty_ratio": 0.001}
    pipe = Pipe(kafka.address, kafka.create_topic(**config))
    records = flipping()
    pipe.send((b"%d" % (number % 150), next(records)) for number in range(400))

    def compacted():
        pipe.send([(b"filler", next(records))])  # Only a closed segment is compacted.
        return pipe.read(pipe.topic)[0].offset() == 250

    wait_for(compacted, "compaction")
    kafka.configure(pipe.topic, min_compaction_lag_ms=10**9)
    with pipe.worker() as worker:
        pipe.wait_caught_up(worker)
        assert 150 < worker.metric("records_total", outcome="applied") < pipe.ends()[0] - 249
        assert worker.metric("lost_offsets_total") == 0
