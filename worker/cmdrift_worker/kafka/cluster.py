"""Questions to a cluster, with failures put in words that name their cause."""

import socket
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.embedded import is_embedded
from cmdrift_worker.kafka.security import client_config, tls_context
from cmdrift_worker.kafka.settings import Connection

TIMEOUT = 30.0
DENIED = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
)
_FINAL = (*DENIED, KafkaError._UNSUPPORTED_FEATURE)
_ATTEMPT = 5.0
Result = TypeVar("Result")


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


def not_readable(topic: str) -> UserError:
    return UserError(f"This user may not read topic {topic}. Check its ACLs.")


def _not_authorized(topic: str) -> UserError:
    return UserError(f"This user is not authorized to use topic {topic}. Check its ACLs.")


def connect(connection: Connection) -> AdminClient:
    """A client that has reached the cluster and logged in. Raises UserError."""
    # librdkafka reports faults in these files late and vaguely.
    if connection.uses_tls:
        tls_context(connection)
    errors: dict[int, str] = {}

    def note(error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            # Under TLS 1.3 a refused client certificate shows only as a failed read.
            code = KafkaError._SSL if "SSL alert" in error.str() else error.code()
            errors[code] = error.str()

    config: dict[str, Any] = client_config(connection) | {"error_cb": note}
    admin = AdminClient(config)
    where = ",".join(connection.brokers)
    deadline = time.monotonic() + connection.connect_timeout
    while time.monotonic() < deadline:
        try:
            nodes = _brokers(admin)
        except KafkaException:
            admin.poll(0)
        else:
            _check_advertised(where, nodes)
            return admin
        if detail := errors.get(KafkaError._AUTHENTICATION):
            raise UserError(f"Authentication failed at {where}. Check the credentials. {detail}")
        if detail := errors.get(KafkaError._SSL):
            raise UserError(f"TLS failed at {where}. Check the certificates. {detail}")
    raise UserError(
        f"Cannot reach a Kafka broker at {where} over {connection.security_protocol} within "
        f"{connection.connect_timeout:g} s. Check --brokers and --security-protocol. "
        + " ".join(errors.values())
    )


def _brokers(admin: AdminClient) -> list[Any]:
    try:
        return list(admin.list_topics(timeout=1).brokers.values())
    except KafkaException:
        # Not first: it waits for a controller, and the embedded broker has none.
        return list(admin.describe_cluster(request_timeout=1).result().nodes)


def _check_advertised(where: str, nodes: list[Any]) -> None:
    """Clients go on to the addresses that brokers advertise, which containers often get wrong."""
    tried = nodes[:3]
    for node in tried:
        with suppress(OSError), socket.create_connection((node.host, node.port), _ATTEMPT):
            return
    addresses = ", ".join(f"{node.host}:{node.port}" for node in tried)
    raise UserError(
        f"Kafka answers at {where}, but sends clients on to {addresses}, which cannot be reached "
        "from here. Check the brokers' advertised.listeners."
    )


def _patiently(ask: Callable[[], Result], timeout: float) -> Result:
    """Ask until answered: a cluster that elects or loads a leader refuses for a moment."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return ask()
        except KafkaException as failure:
            if failure.args[0].code() in _FINAL or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def describe(admin: AdminClient, topic: str, timeout: float = TIMEOUT) -> Any | None:
    """The topic's metadata, or None if there is no such topic."""

    def ask() -> Any | None:
        found = admin.list_topics(topic, timeout=_ATTEMPT).topics[topic]
        if found.error is None:
            return found
        if found.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        if found.error.code() in DENIED:
            raise _not_authorized(topic)
        raise KafkaException(found.error)

    return _patiently(ask, timeout)


def require(admin: AdminClient, topic: str, timeout: float = TIMEOUT, flag: str = "--topic") -> Any:
    """The metadata of a topic that must exist."""
    if (found := describe(admin, topic, timeout)) is None:
        raise UserError(f"Topic {topic} does not exist. Check {flag}, or create it.")
    return found


def topic_ids(admin: AdminClient, topics: list[str], timeout: float = TIMEOUT) -> dict[str, str]:
    """Of the topics that exist. A topic that is deleted and made anew has another."""
    if is_embedded(admin, topics[0], timeout):
        return dict.fromkeys(topics, "")
    ids = {}
    answers = admin.describe_topics(TopicCollection(topics), request_timeout=timeout)
    for topic, answer in answers.items():
        try:
            ids[topic] = str(answer.result().topic_id)
        except KafkaException as failure:
            if failure.args[0].code() in DENIED:
                raise _not_authorized(topic) from None
            if failure.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise
    return ids


def topic_config(admin: AdminClient, topic: str) -> dict[str, Any] | None:
    """A topic's settings by name, or None if this user may not see them."""
    resource = ConfigResource(ResourceType.TOPIC, topic)

    def ask() -> dict[str, Any]:
        return dict(admin.describe_configs([resource], request_timeout=_ATTEMPT)[resource].result())

    try:
        return _patiently(ask, TIMEOUT)
    except KafkaException as failure:
        if failure.args[0].code() in _FINAL:
            return None
        raise


def bounds(
    admin: AdminClient, topic: str, partitions: Iterable[int], timeout: float = TIMEOUT
) -> dict[int, Bounds]:
    wanted = [TopicPartition(topic, number) for number in partitions]

    def ask() -> dict[int, Bounds]:
        starts, ends = (
            admin.list_offsets(
                dict.fromkeys(wanted, spec),
                isolation_level=IsolationLevel.READ_COMMITTED,
                request_timeout=_ATTEMPT,
            )
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())  # type: ignore[no-untyped-call]
        )
        return {
            each.partition: Bounds(starts[each].result().offset, ends[each].result().offset)
            for each in wanted
        }

    return _patiently(ask, timeout) if wanted else {}


def offsets_at(
    admin: AdminClient, topic: str, partitions: Iterable[int], timestamp: int
) -> dict[int, int]:
    """The first offset at or after a time in milliseconds, for the partitions that have one."""
    spec = OffsetSpec.for_timestamp(timestamp)
    wanted = {TopicPartition(topic, number): spec for number in partitions}

    def ask() -> dict[int, int]:
        answers = admin.list_offsets(wanted, request_timeout=TIMEOUT)
        return {each.partition: answer.result().offset for each, answer in answers.items()}

    return {number: offset for number, offset in _patiently(ask, TIMEOUT).items() if offset >= 0}


def delete_before(admin: AdminClient, topic: str, partition: int, offset: int) -> None:
    """Raises KafkaException."""
    place = TopicPartition(topic, partition, offset)
    if not is_embedded(admin, topic):
        admin.delete_records([place], request_timeout=_ATTEMPT)[place].result()


def reader(connection: Connection, group: str, tuning: dict[str, Any] | None = None) -> Consumer:
    """A consumer for partitions that are assigned by hand. It never joins its group."""
    config = {
        "group.id": group,
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 20,
    }
    return Consumer(client_config(connection) | config | (tuning or {}))


def group_offsets(consumer: Consumer, topic: str, partitions: Iterable[int]) -> dict[int, int]:
    """What a `reader`'s group has committed, for the partitions that have an offset.

    AdminClient's call for this crashes the process while the coordinator moves (librdkafka #5040).
    """
    wanted = [TopicPartition(topic, number) for number in partitions]
    found = _patiently(lambda: consumer.committed(wanted, _ATTEMPT), TIMEOUT)
    return {each.partition: each.offset for each in found if each.offset >= 0}


def read_all(
    consumer: Consumer, topic: str, partition: int, start: int | None = None
) -> Iterator[tuple[bytes, bytes | None]]:
    """Each key and value in one partition, through a `reader`."""
    consumer.assign([TopicPartition(topic, partition, start or OFFSET_BEGINNING)])
    while (record := consumer.poll(TIMEOUT)) is not None:
        if error := record.error():
            if error.code() == KafkaError._PARTITION_EOF:
                return
            raise KafkaException(error)
        yield record.key() or b"", record.value()
    raise UserError(f"Reading {topic} timed out.")
