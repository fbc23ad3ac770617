"""Sends messages, and lets no failed delivery pass unnoticed."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.cluster import TIMEOUT
from cmdrift_worker.kafka.security import client_config
from cmdrift_worker.kafka.settings import Connection

DELIVERY_TIMEOUT = 300.0
BY_KEY = -1


class Sender(AbstractContextManager["Sender"]):
    """A producer that keeps order and drops its own retries' duplicates.

    Once a delivery has failed, `send` and `flush` raise UserError.
    """

    def __init__(self, connection: Connection, timeout: float = DELIVERY_TIMEOUT) -> None:
        self._failure: str | None = None
        self._closed = False
        config = {
            "enable.idempotence": True,
            "delivery.timeout.ms": int(timeout * 1000),
            "linger.ms": 1,
            "partitioner": "murmur2_random",  # As Kafka's own producer.
            "message.max.bytes": 1 << 26,  # The topic's limit decides.
            "queue.buffering.max.kbytes": 1 << 16,
        }
        self._producer = Producer(client_config(connection) | config)
        self._poller = threading.Thread(target=self._poll, name="deliveries", daemon=True)
        self._poller.start()

    def __exit__(self, *_: object) -> None:
        self._closed = True
        self._poller.join()
        self._producer.purge()

    def prepare(self, topic: str) -> None:
        """Find the topic's leaders now, so that the first message does not wait for that."""
        self._producer.list_topics(topic, timeout=TIMEOUT)

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        delivered: Callable[[], None] | None = None,
        headers: dict[str, Any] | None = None,
    ) -> None:
        """Queue a message, waiting while the queue is full."""
        report = partial(self._report, delivered=delivered) if delivered else self._report
        while True:
            self._raise_failure()
            try:
                self._producer.produce(topic, value, key, partition, report, headers=headers)
                return
            except BufferError:
                time.sleep(0.005)
            except KafkaException as failure:
                self._fail(topic, failure.args[0])

    def flush(self) -> None:
        """Return once the broker has stored all that was sent."""
        while self._producer.flush(0.5):
            self._raise_failure()
        self._raise_failure()

    def _poll(self) -> None:
        while not self._closed:
            try:
                self._producer.poll(0.1)
            except KafkaException as failure:
                self._fail("Kafka", failure.args[0])

    def _report(
        self,
        error: KafkaError | None,
        message: Message,
        delivered: Callable[[], None] | None = None,
    ) -> None:
        if error is not None:
            self._fail(f"topic {message.topic()}", error)
        elif delivered is not None:
            delivered()

    def _fail(self, target: str, error: KafkaError) -> None:
        self._failure = self._failure or f"Cannot write to {target}: {error.str()}."

    def _raise_failure(self) -> None:
        if self._failure:
            raise UserError(self._failure)
