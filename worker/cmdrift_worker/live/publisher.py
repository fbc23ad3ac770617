"""Sends a batch's outputs to their topics, and logs what an operator should know of them."""

import time
from collections import Counter
from collections.abc import Iterable
from functools import partial

import structlog

from cmdrift_worker.kafka.output_writer import OutputWriter
from cmdrift_worker.live.metrics import Metrics
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.outputs import Message, Outputs, Relayed
from cmdrift_worker.settings.topics import WAITING, Topics

log = structlog.get_logger()

_DEAD_LETTER_LOG_SECONDS = 60


class Publisher:
    def __init__(self, writer: OutputWriter, topics: Topics, metrics: Metrics) -> None:
        self._writer, self._topics, self._metrics = writer, topics, metrics
        self._dead_letters_logged: dict[tuple[int, str], float] = {}

    def publish(self, partition: int, outputs: Outputs) -> None:
        """Queue the outputs. They are safe only after `flush`."""
        self.relay(outputs.relayed)
        for message in to_messages(outputs, predictions="predictions" in self._writer.targets):
            timed = None if message.timestamp is None else partial(self._time, message.timestamp)
            self._writer.write(partition, message, timed)
        for event in outputs.events:
            if event.status == "opened":
                self._metrics.delay(event.detector).observe(event.position - event.onset)
            facts = ("id", "stream", "kind", "basis", "detector", "position", "onset", "harmful")
            # Log stores take a field named `error` for a fault of the program.
            rates = {"error_rate_before": event.error_before, "error_rate": event.error}
            log.info(f"Drift {event.status}", **{n: getattr(event, n) for n in facts}, **rates)
        for region in outputs.regions:
            if region.basis == "arrivals" and region.id.startswith(f"{region.episode}-provisional"):
                rules = [rule.text for rule in region.rules]
                log.warning(
                    "Input fault", episode=region.episode, stream=region.stream, rules=rules
                )
        for notice in outputs.notices:
            getattr(log, notice.level)(
                notice.text, partition=partition, stream=notice.stream, code=notice.code
            )
        self._log_dead_letters(partition, outputs)

    def relay(self, messages: Iterable[Relayed]) -> None:
        for stage, partition, key, value in messages:
            self._writer.sender.send(self._topics.relay(stage), partition, key, value)

    def spool(self, partition: int, entries: Iterable[tuple[bytes, bytes | None]]) -> int:
        """Queue entries of the waiting records' changelog. Gives their bytes."""
        size = 0
        for name, value in entries:
            self._writer.sender.send(self._topics.changelog(WAITING), partition, name, value)
            size += len(name) + len(value or b"")
        return size

    def flush(self) -> None:
        self._writer.flush()

    def _time(self, timestamp: int) -> None:
        self._metrics.latency.observe(max(0.0, time.time() - timestamp / 1000))

    def send(self, partition: int, messages: list[Message]) -> None:
        """Queue outputs that were kept in a checkpoint."""
        for message in messages:
            self._writer.write(partition, message)

    def _log_dead_letters(self, partition: int, outputs: Outputs) -> None:
        now = time.monotonic()
        for cause, count in Counter(letter.cause for letter in outputs.dead_letters).items():
            last = self._dead_letters_logged.get((partition, cause))
            if last is None or now - last > _DEAD_LETTER_LOG_SECONDS:
                self._dead_letters_logged[partition, cause] = now
                first = next(each for each in outputs.dead_letters if each.cause == cause)
                where = {
                    "topic": first.source,
                    "partition": first.partition,
                    "offset": first.offset,
                    "field": first.field,
                }
                log.warning("Dead-lettered records", cause=cause, count=count, **where)
