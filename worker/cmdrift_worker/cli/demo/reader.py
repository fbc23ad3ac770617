"""Reads the worker's outputs back from their topics."""

import math
from collections import Counter
from typing import NamedTuple

import msgspec
from confluent_kafka import OFFSET_BEGINNING, TopicPartition
from rich.console import Console

from cmdrift.results import Event, ModelUpdate, Region
from cmdrift_worker.console import describe_event, describe_region, say
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.embedded import PARTITIONS
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import Topics
from cmdrift_worker.text import printable


class _Line(NamedTuple):
    position: int
    rank: int  # among the lines of one row
    text: str
    style: str | None


class OutputReader:
    """Prints what arrives on the output topics, in the order of the stream."""

    def __init__(
        self, connection: Connection, topics: Topics, inputs: list[str], console: Console
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.console, self._inputs, self._committed = console, inputs, 0
        self._kinds = {topics.output(kind): kind for kind in ("events", "regions", "models")}
        self._places = [TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in self._kinds]
        self._next = dict.fromkeys(self._kinds, 0)
        self._lines: list[_Line] = []
        self._consumer = cluster.reader(connection, topics.group_id)
        self._consumer.assign(self._places)

    def catch_up(self) -> int:
        """Print outputs, and give the number of records that the worker has committed."""
        offsets = (
            cluster.group_offsets(self._consumer, topic, range(PARTITIONS))
            for topic in self._inputs
        )
        committed = sum(sum(each.values()) for each in offsets)
        # One row's outputs are on three topics. By the next checkpoint, all of them have come.
        whole = max((line.position for line in self._lines), default=-1)
        for place in self._places:
            end = self._consumer.get_watermark_offsets(place, timeout=cluster.TIMEOUT)[1]
            while self._next[place.topic] < end:
                self._read()
        if committed > self._committed:
            self.show(whole)
        self._committed = committed
        return committed

    def show(self, last_row: float = math.inf) -> None:
        for line in sorted(self._lines, key=lambda line: line[:2]):
            if line.position <= last_row:
                say(self.console, line.text, line.style)
        self._lines = [line for line in self._lines if line.position > last_row]

    def close(self) -> None:
        self._consumer.close()

    def _read(self) -> None:
        record = self._consumer.poll(0.1)
        if record is None or record.error():
            return
        topic = str(record.topic())
        self._next[topic] = (record.offset() or 0) + 1
        if (value := record.value()) and (line := self._describe(self._kinds[topic], value)):
            self._lines.append(line)

    def _describe(self, kind: str, value: bytes) -> _Line | None:
        if kind == "events":
            event = msgspec.json.decode(value, type=Event)
            self.counts["episodes"] += event.status == "opened"
            return _Line(event.position, 0, describe_event(event), "bold")
        if kind == "regions":
            region = msgspec.json.decode(value, type=Region)
            if region.part or not region.final:
                return None
            self.counts["regions"] += 1
            return _Line(region.position, 1, describe_region(region), None)
        update = msgspec.json.decode(value, type=ModelUpdate)
        if update.part:
            return None
        self.counts["models"] += 1
        text = (
            f"Stream {printable(update.stream)}, row {update.position:,}: "
            f"model {update.version} published ({update.reason})"
        )
        return _Line(update.position, 2, text, "dim")
