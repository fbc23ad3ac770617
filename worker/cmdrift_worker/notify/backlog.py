"""The episodes on the events topic that are due to be posted, read as a consumer group.

The group's offset never passes an episode that has not been posted.
"""

import math
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import structlog
from cachetools import LRUCache
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from cmdrift.results import Event
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection

log = structlog.get_logger()

MOST_HELD = 500  # episodes; more wait in Kafka
LOOK_BACK = 10_000  # events of a partition that are read again, to know a repeat of one
_REMEMBERED = 100_000  # episodes
_WARNING_SECONDS = 60.0
_LEAVE_SECONDS = 4.0

Key = tuple[str, int, int | None]


class _Held(NamedTuple):
    event: Event
    partition: int
    offset: int


def _key(event: Event) -> Key:
    """IDs begin again if the workers' topics are deleted, so the onset must match too."""
    return event.episode, event.onset, event.onset_time


def fix_start(connection: Connection, topic: str, group: str, since: int) -> None:
    """Commit where a new group begins, or each restart would move that later."""
    admin = cluster.connect(connection)
    partitions = cluster.require(admin, topic).partitions
    with closing(cluster.reader(connection, group)) as consumer:
        if not cluster.group_offsets(consumer, topic, partitions):
            starts = {n: held.end for n, held in cluster.bounds(admin, topic, partitions).items()}
            starts |= cluster.offsets_at(admin, topic, partitions, since)
            places = [TopicPartition(topic, *each) for each in starts.items()]
            consumer.commit(offsets=places, asynchronous=False)


class Backlog:
    def __init__(
        self,
        connection: Connection,
        topic: str,
        group: str,
        session_timeout: float,
        is_due: Callable[[Event], bool],
    ) -> None:
        self._topic, self._is_due = topic, is_due
        self._held: dict[Key, _Held] = {}
        self._posted: LRUCache[Key, bool] = LRUCache(_REMEMBERED)
        self._done_before: dict[int, int] = {}  # by partition, while it is looking back
        self._read_to: dict[int, int] = {}
        self._is_paused, self._warned = False, -math.inf
        tuning = {
            # It commits only the offsets that `_store` gives it, and retries by itself.
            "enable.auto.commit": True,
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 100,
            "enable.partition.eof": False,
            "fetch.wait.max.ms": 500,
            "queued.max.messages.kbytes": 8192,
            "session.timeout.ms": int(session_timeout * 1000),
            "heartbeat.interval.ms": int(session_timeout * 200),
            "error_cb": self._on_error,
        }
        self._consumer = cluster.reader(connection, group, tuning)
        self._consumer.subscribe([topic], on_assign=self._on_assign, on_revoke=self._on_revoke)

    def __len__(self) -> int:
        return len(self._held)

    def first(self, count: int) -> list[Event]:
        return [held.event for held in islice(self._held.values(), count)]

    def read(self, seconds: float) -> None:
        """Call it often, also while posts fail: that keeps the group's membership and the login."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if self._is_paused != (len(self) >= MOST_HELD):
                self._pause(not self._is_paused)
            if (message := self._consumer.poll(left)) is None:
                break
            if error := message.error():
                self._on_error(error)
                if error.fatal() or error.code() in cluster.DENIED:
                    raise KafkaException(error)
            else:
                self._take(message)
        self._store()

    def mark_posted(self, events: Iterable[Event]) -> None:
        for key in map(_key, events):
            self._posted[key] = True
            del self._held[key]
        self._store()

    def close(self) -> None:
        """Commit and leave the group. The client would wait for an absent broker without end."""
        leaving = threading.Thread(target=self._consumer.close, daemon=True)
        leaving.start()
        leaving.join(_LEAVE_SECONDS)
        if leaving.is_alive():
            log.warning("Kafka does not answer; the last posts may come again at the next start")

    def _take(self, message: Any) -> None:
        partition, offset = message.partition(), message.offset()
        end = self._done_before.pop(partition, 0)
        if offset + 1 < end:
            self._done_before[partition] = end
        if is_new := offset >= end:
            self._read_to[partition] = offset + 1
        try:
            event = msgspec.json.decode(message.value() or b"", type=Event)
        except (ValueError, RecursionError) as error:
            if is_new:
                place = {"partition": partition, "offset": offset, "cause": str(error)[:200]}
                log.error("Skipped a message that is no event", **place)
            return
        if self._is_due(event) and not self._posted.get(key := _key(event)):
            if is_new:
                self._held.setdefault(key, _Held(event, partition, offset))
            else:
                self._posted[key] = True

    def _store(self) -> None:
        ends = self._read_to | {h.partition: h.offset for h in reversed(self._held.values())}
        if places := [TopicPartition(self._topic, *each) for each in ends.items()]:
            with suppress(KafkaException):  # They were taken away, which the next read will tell.
                self._consumer.store_offsets(offsets=places)

    def _pause(self, is_paused: bool) -> None:
        act = self._consumer.pause if is_paused else self._consumer.resume
        act(self._consumer.assignment())
        self._is_paused = is_paused

    def _on_assign(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        with suppress(KafkaException):  # The rest start at their offsets, and may post a repeat.
            done = cluster.group_offsets(consumer, self._topic, [at.partition for at in places])
            for place in (each for each in places if each.partition in done):
                self._look_back(place, done[place.partition])
        consumer.assign(places)
        log.info("Ready", partitions=[place.partition for place in places])

    def _look_back(self, place: TopicPartition, done: int) -> None:
        """What lies before the group's offset was posted, so no other store of that is needed."""
        start, end = self._consumer.get_watermark_offsets(place, cluster.TIMEOUT)
        place.offset = start
        if start < done <= end:
            place.offset, self._done_before[place.partition] = max(done - LOOK_BACK, start), done
        elif done < start:
            lost = {"partition": place.partition, "count": start - done}
            log.error("Retention deleted events before they were read", **lost)

    def _on_revoke(self, _consumer: Consumer, _places: list[TopicPartition]) -> None:
        """All partitions go at once. Their next owner reads again what was held."""
        self._pause(False)
        self._held, self._done_before, self._read_to = {}, {}, {}

    def _on_error(self, error: KafkaError) -> None:
        # Brokers close idle connections, which is no outage.
        is_routine = error.code() == KafkaError._TRANSPORT
        if not is_routine and time.monotonic() > self._warned + _WARNING_SECONDS:
            self._warned = time.monotonic()
            log.warning("Cannot read the events", cause=error.str())
