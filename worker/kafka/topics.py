"""Creates the topics that a worker writes, or checks those that exist."""

import time
from typing import Any, NamedTuple

import structlog
from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    NewPartitions,
    NewTopic,
    ResourceType,
)

from worker.errors import UserError
from worker.kafka.cluster import DENIED, TIMEOUT, describe, require
from worker.kafka.embedded import create_embedded, is_embedded
from worker.kafka.settings import OUTPUTS, TABLES, Topics, WorkerSettings

log = structlog.get_logger()

LARGEST_MESSAGE = 1_000_000
_PLAIN = {"cleanup.policy": "delete", "max.message.bytes": "1048588"}
# Kafka compacts only closed segments, and recovery reads all that is not yet compacted.
_COMPACTED = _PLAIN | {
    "cleanup.policy": "compact",
    "segment.bytes": str(16 << 20),
    "segment.ms": "600000",
    "min.cleanable.dirty.ratio": "0.2",
}
_CHANGELOG = _COMPACTED | {"delete.retention.ms": "600000"}


class Layout(NamedTuple):
    """The topics as found or made."""

    source_id: str  # changes if the topic is deleted and made again
    source_partitions: int
    outputs: dict[str, tuple[str, int]]  # for each kind of output, its topic and partitions


def prepare(admin: AdminClient, topics: Topics, worker: WorkerSettings) -> Layout:
    partitions = len(require(admin, topics.topic).partitions)
    outputs = prepare_outputs(admin, topics, worker)
    for table in TABLES:
        _provide(admin, topics.changelog(table), _CHANGELOG, topics, worker)
    match_changelogs(admin, topics)
    return Layout(topic_id(admin, topics.topic), partitions, outputs)


def prepare_outputs(
    admin: AdminClient, topics: Topics, worker: WorkerSettings
) -> dict[str, tuple[str, int]]:
    """For each kind of output, its topic and partitions."""
    outputs = {}
    for kind in OUTPUTS:
        if kind != "predictions" or worker.predictions:
            name, config = topics.output(kind), _COMPACTED if kind == "models" else _PLAIN
            outputs[kind] = name, _provide(admin, name, config, topics, worker)
    return outputs


def _provide(
    admin: AdminClient, name: str, config: dict[str, str], topics: Topics, worker: WorkerSettings
) -> int:
    """Make a topic in the source's shape, or check the one that exists. Gives its partitions."""
    source = require(admin, topics.topic).partitions
    replicas = worker.replication_factor or len(source[0].replicas)
    if not create(admin, name, len(source), replicas, config) and not is_embedded(admin):
        _check_config(admin, name, config)
    return len(require(admin, name).partitions)


def create(
    admin: AdminClient, name: str, partitions: int, replicas: int, config: dict[str, str]
) -> bool:
    """Make the topic unless it exists, and say whether we did."""
    if describe(admin, name) is not None:
        return False
    if is_embedded(admin):
        create_embedded(admin, name)
        return True
    request = NewTopic(name, partitions, replicas, config=config)
    try:
        admin.create_topics([request], request_timeout=TIMEOUT)[name].result()
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            options = "".join(f" --config {key}={value}" for key, value in config.items())
            raise UserError(
                f"Cannot create topic {name}: {error.str()} Have it created with: kafka-topics.sh "
                f"--create --topic {name} --partitions {partitions}{options}"
            ) from None
    deadline = time.monotonic() + TIMEOUT
    while describe(admin, name) is None and time.monotonic() < deadline:
        time.sleep(0.05)  # Brokers learn of a topic a moment after the controller.
    return True


def match_changelogs(admin: AdminClient, topics: Topics) -> None:
    """Give each changelog as many partitions as the source, so they are assigned together."""
    # The source is read last: it may be growing, and never shrinks.
    found = {name: require(admin, name) for name in map(topics.changelog, TABLES)}
    wanted = len(require(admin, topics.topic).partitions)
    for name, changelog in found.items():
        count = len(changelog.partitions)
        if count > wanted:
            raise UserError(
                f"Topic {name} has {count} partitions, but {topics.topic} has {wanted}. "
                "They must be equal: add partitions to the source, or choose another --group."
            )
        if count < wanted:
            _grow(admin, name, wanted)


def _grow(admin: AdminClient, name: str, partitions: int) -> None:
    try:
        request = NewPartitions(name, partitions)
        admin.create_partitions([request], request_timeout=TIMEOUT)[name].result()
        log.info("Added partitions to follow the source", topic=name, partitions=partitions)
    except KafkaException as failure:
        error = failure.args[0]
        if error.code() in DENIED:
            raise UserError(
                f"Topic {name} needs {partitions} partitions, like the source, and this user may "
                f"not add them. Run: kafka-topics.sh --alter --topic {name} "
                f"--partitions {partitions}"
            ) from None
        if error.code() != KafkaError.INVALID_PARTITIONS:  # Another worker was quicker.
            raise


def _check_config(admin: AdminClient, name: str, wanted: dict[str, str]) -> None:
    resource = ConfigResource(ResourceType.TOPIC, name)
    try:
        found: Any = admin.describe_configs([resource], request_timeout=TIMEOUT)[resource].result()
    except KafkaException as failure:
        if failure.args[0].code() not in DENIED:
            raise
        log.warning("Not authorized to check a topic's settings", topic=name, wanted=wanted)
        return
    if (limit := int(found["max.message.bytes"].value)) < LARGEST_MESSAGE:
        raise UserError(
            f"Topic {name} has max.message.bytes={limit}. Raise it to {LARGEST_MESSAGE} or more."
        )
    policy, needed = found["cleanup.policy"].value, wanted["cleanup.policy"]
    if policy == needed:
        return
    problem = f"Topic {name} has cleanup.policy={policy}. Set it to {needed}"
    if wanted is _CHANGELOG:
        raise UserError(f"{problem}, or retention will delete the worker's state.")
    log.warning(f"{problem}, or readers may miss outputs.")


def topic_id(admin: AdminClient, name: str) -> str:
    if is_embedded(admin):
        return ""
    answer = admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT)
    return str(answer[name].result().topic_id)
