"""Follows every partition of some topics, without joining a group or committing."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, KafkaException, TopicPartition

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection

log = logging.getLogger("cmdrift.client")

_GROUP = "cmdrift-follow"  # librdkafka wants a name, though the group is never joined
_REFRESH_SECONDS = 10.0
_WARNING_SECONDS = 60.0


def await_outputs(
    connection: Connection, source: str, outputs: list[str], tell: Callable[[str], object]
) -> None:
    """A worker creates its output topics when it starts. Without a source, none ever will."""
    with cluster.kafka_errors():
        admin = cluster.connect(connection)
        for topic in outputs:
            if cluster.describe(admin, topic) is None:
                cluster.require(admin, source)
                tell(f"Waiting for a worker to create {topic}.")
                while cluster.describe(admin, topic) is None:
                    time.sleep(0.5)


class TopicTailer:
    def __init__(self, connection: Connection, topics: list[str], since: int | None = None) -> None:
        """`since` is a time in milliseconds; None reads all that the topics hold."""
        self._topics, self._patience = topics, connection.connect_timeout
        self._ends: dict[tuple[str, int], int] = {}  # of partitions that are not yet caught up
        places = []
        with cluster.kafka_errors():
            admin = cluster.connect(connection)
            for topic in topics:
                if (found := cluster.describe(admin, topic)) is None:
                    raise UserError(
                        f"Topic {topic} does not exist. A worker creates it when it starts: "
                        "check the topic and the output prefix."
                    )
                held = cluster.bounds(admin, topic, found.partitions)
                starts = {number: bounds.start for number, bounds in held.items()}
                if since is not None:
                    starts = cluster.offsets_at(admin, topic, held, since)
                for number, (_, end) in held.items():
                    places.append(TopicPartition(topic, number, starts.get(number, end)))
                    if places[-1].offset < end:
                        self._ends[topic, number] = end
        self._warned = -math.inf
        self._consumer = cluster.reader(connection, _GROUP, {"error_cb": self._on_error})
        self._consumer.assign(places)
        self._refreshed = self._heard = time.monotonic()

    @property
    def is_caught_up(self) -> bool:
        """Whether all that was there at the start has been read."""
        return not self._ends

    def poll(self, seconds: float) -> list[Any]:
        """Messages. Raises UserError only while catching up; later it outlasts any outage."""
        if time.monotonic() > self._refreshed + _REFRESH_SECONDS:
            self._take_new_partitions()
        found: list[Any] = self._consumer.consume(100, seconds)
        for message in found:
            place, error = (message.topic(), message.partition()), message.error()
            is_end = error and error.code() == KafkaError._PARTITION_EOF
            if is_end or (not error and message.offset() + 1 >= self._ends.get(place, 0)):
                self._ends.pop(place, None)
            if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                if self._ends:
                    raise cluster.not_readable(place[0])
                self._warn(str(cluster.not_readable(place[0])))
        if messages := [message for message in found if not message.error()]:
            self._heard = time.monotonic()
        elif self._ends and time.monotonic() > self._heard + self._patience:
            raise UserError(f"Reading {min(self._ends)[0]} timed out.")
        return messages

    def close(self) -> None:
        self._consumer.close()

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._AUTHENTICATION:
            self._warn(f"Authentication failed. Check the credentials. {error.str()}")

    def _warn(self, cause: str) -> None:
        """A refusal must not pass for a quiet topic."""
        if time.monotonic() > self._warned + _WARNING_SECONDS:
            self._warned = time.monotonic()
            log.warning("Cannot follow %s; trying again. %s", ", ".join(self._topics), cause)

    def _take_new_partitions(self) -> None:
        known = {(place.topic, place.partition) for place in self._consumer.assignment()}
        with suppress(KafkaException):  # An outage: the next look will find them.
            for topic in self._topics:
                partitions = self._consumer.list_topics(topic, timeout=2).topics[topic].partitions
                new = [number for number in partitions if (topic, number) not in known]
                places = [TopicPartition(topic, number, OFFSET_BEGINNING) for number in new]
                if places:
                    self._consumer.incremental_assign(places)
        self._refreshed = time.monotonic()
