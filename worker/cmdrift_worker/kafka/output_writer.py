"""Writes outputs to their topics, for the worker and for a replay that publishes."""

from collections.abc import Callable

from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.processing.outputs import Message

Targets = dict[str, tuple[str, int]]
"""For each kind of output, its topic and how many partitions that has."""
STREAM_BY = "stream_by"
"""A region's header. Its stream's name does not tell: "0" may be a topic, a partition or a key."""


class OutputWriter:
    def __init__(self, sender: Sender, targets: Targets, stream_by: str | None = None) -> None:
        self.targets, self.sender, self._stream_by = targets, sender, stream_by
        self._deletions: list[tuple[int, Message]] = []
        sender.prepare(targets["events"][0])

    def write(
        self, partition: int, message: Message, delivered: Callable[[], None] | None = None
    ) -> None:
        """Queue a message of a source partition. It is safe only after `flush`."""
        if message.value is None:
            self._deletions.append((partition, message))
        else:
            self._send(partition, message, delivered)

    def flush(self) -> None:
        """Wait until all is stored, and only then delete the models that were replaced."""
        self.sender.flush()
        while self._deletions:
            self._send(*self._deletions.pop())
        self.sender.flush()

    def _send(
        self, partition: int, message: Message, delivered: Callable[[], None] | None = None
    ) -> None:
        topic, partitions = self.targets[message.kind]
        # One partition for one source partition keeps each stream's outputs in order.
        partition %= partitions
        headers = {STREAM_BY: self._stream_by} if message.kind == "regions" else None
        self.sender.send(topic, partition, message.key, message.value, delivered, headers)
