"""Questions to a cluster, with failures put in words that name their cause."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from worker.errors import UserError
from worker.kafka.security import client_config, oauth_token, tls_context
from worker.kafka.settings import Connection

TIMEOUT = 30.0


class Bounds(NamedTuple):
    """A partition holds committed records from `start` up to, but not including, `end`."""

    start: int
    end: int


@contextmanager
def kafka_errors() -> Iterator[None]:
    """Turn a failed request into a UserError."""
    try:
        yield
    except KafkaException as failure:
        raise UserError(f"A request to Kafka failed: {failure.args[0].str()}") from failure


def connect(connection: Connection) -> AdminClient:
    """A client that has reached the cluster and logged in. Raises UserError."""
    # librdkafka reports faults in these two late and vaguely.
    if connection.uses_tls:
        tls_context(connection)
    if connection.uses_oauth:
        oauth_token(connection)
    errors: dict[int, str] = {}

    def note(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            errors[error.code()] = error.str()

    config: dict[str, Any] = client_config(connection) | {"error_cb": note}
    admin = AdminClient(config)
    where = ",".join(connection.brokers)
    deadline = time.monotonic() + connection.connect_timeout
    while time.monotonic() < deadline:
        try:
            admin.list_topics(timeout=min(connection.connect_timeout, 3))
            return admin
        except KafkaException:
            admin.poll(0)
        if detail := errors.get(KafkaError._AUTHENTICATION):
            raise UserError(f"Authentication failed at {where}. Check the credentials. {detail}")
        if detail := errors.get(KafkaError._SSL):
            raise UserError(f"TLS failed at {where}. Check the certificates. {detail}")
    raise UserError(
        f"Cannot reach a Kafka broker at {where} over {connection.security_protocol} within "
        f"{connection.connect_timeout:g} s. Check --brokers and --security-protocol. "
        + " ".join(errors.values())
    )


def describe(admin: AdminClient, topic: str, timeout: float = TIMEOUT) -> Any | None:
    """The topic's metadata, or None if there is no such topic."""
    found = admin.list_topics(topic, timeout=timeout).topics[topic]
    if found.error is None:
        return found
    if found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return None
    if found.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        raise UserError(f"This user is not authorized to use topic {topic}. Check its ACLs.")
    raise KafkaException(found.error)


def require(admin: AdminClient, topic: str, timeout: float = TIMEOUT) -> Any:
    """The metadata of a topic that must exist."""
    if (found := describe(admin, topic, timeout)) is None:
        raise UserError(f"Topic {topic} does not exist. Check --topic, or create it.")
    return found


def bounds(
    admin: AdminClient, topic: str, partitions: Iterable[int], timeout: float = TIMEOUT
) -> dict[int, Bounds]:
    wanted = [TopicPartition(topic, number) for number in partitions]
    if not wanted:
        return {}
    starts, ends = (
        admin.list_offsets(
            dict.fromkeys(wanted, spec),
            isolation_level=IsolationLevel.READ_COMMITTED,
            request_timeout=timeout,
        )
        for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
    )
    return {
        each.partition: Bounds(starts[each].result().offset, ends[each].result().offset)
        for each in wanted
    }


def group_offsets(
    admin: AdminClient, group: str, topic: str, partitions: Iterable[int]
) -> dict[int, int]:
    """The offsets that the group has committed, for those partitions that have one."""
    request = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, n) for n in partitions])
    answer = admin.list_consumer_group_offsets([request], request_timeout=TIMEOUT)[group].result()
    return {each.partition: each.offset for each in answer.topic_partitions if each.offset >= 0}


def read_compacted(connection: Connection, topic: str, partition: int) -> dict[bytes, bytes]:
    """The live value of each key in one partition."""
    reader = Consumer(
        client_config(connection)
        | {
            "group.id": topic,  # Required, but never joined.
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "fetch.wait.max.ms": 10,
        }
    )
    reader.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
    values: dict[bytes, bytes] = {}
    try:
        while (record := reader.poll(TIMEOUT)) is not None:
            if error := record.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    return values
                raise KafkaException(error)
            key, value = record.key() or b"", record.value()
            if value is None:
                values.pop(key, None)
            else:
                values[key] = value
        raise UserError(f"Reading {topic} timed out.")
    finally:
        reader.close()
