"""A file or a range of a topic that can be read several times, with its records as they came."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import msgspec
import numpy as np

from cmdrift.features.rows import pick
from cmdrift.results import NO_TIME
from cmdrift.stream.records import Records, Source
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.decode.files import open_file
from cmdrift_worker.decode.outage import Result, wait_for_registry
from cmdrift_worker.decode.parser import Parser
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka.aiokafka_fetch import SourceFetcher
from cmdrift_worker.kafka.cluster import kafka_errors
from cmdrift_worker.kafka.range_reader import PartitionReader
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.merge import merged
from cmdrift_worker.replay.ranges import Span
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.text import when


class Original(NamedTuple):
    """A record as it came."""

    fields: dict[str, Any]
    key: bytes | None = None
    beside: dict[str, str] = {}  # noqa: RUF012 (what Kafka holds beside the value; never changed)


class Input(Protocol):
    name: str
    notes: list[str]
    settings: Settings  # with the label and the ID as the input spells them
    has_cells: bool  # all values are text

    def chunks(self) -> Iterator[Decoded]:
        """A record has the same `order` in every pass."""

    def original(self, records: Records, at: int) -> Original: ...

    def place(self, source: Source) -> str: ...


class FileInput:
    def __init__(
        self, path: str, settings: Settings, options: FileSettings, stack: ExitStack
    ) -> None:
        self.name = "standard input" if path == "-" else os.fsencode(path).decode(errors="replace")
        self._path, self._options = _rereadable(path, stack), options
        self.settings = settings

    def open(self, dispensable: list[dict[str, Any]]) -> None:
        """Settle how it is read. Each of `dispensable` undoes settings that it may not fit."""
        failures = []
        for changes in ({}, *dispensable):
            settings = self.settings.with_records(**changes)
            try:
                with open_file(self._path, settings, self._options) as source:
                    layout, self.notes = source.layout, source.notes
                    next(source.chunks(), None)
            except UserError as error:
                failures.append(str(error).replace(self._path, self.name))
                continue
            self._parse, self.has_cells = layout.parse, layout.has_cells
            self._reading = settings
            self.settings = source.settings.with_records(id=layout.id or "id")
            return
        raise UserError(failures[-1])

    def chunks(self) -> Iterator[Decoded]:
        with open_file(self._path, self._reading, self._options) as source:
            yield from source.chunks()
            self.notes = source.notes

    def original(self, records: Records, at: int) -> Original:
        key = records.streams[at].encode() if records.streams else None
        return Original(self._parse(records.originals[at]), key)

    def place(self, source: Source) -> str:
        return f"row {source.offset:,}"


def _rereadable(path: str, stack: ExitStack) -> str:
    """A pipe is copied to disk."""
    if path != "-" and (os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)):
        return path
    try:
        copy = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        pipe = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))  # noqa: SIM115
        shutil.copyfileobj(pipe, copy)
        copy.flush()
    except OSError as error:
        raise UserError(f"Cannot copy {path} to TMPDIR: {error.strerror}.") from error
    return copy.name


class TopicInput:
    """Partitions are merged by time, as in a replay. Negative ones hold labels."""

    has_cells = False

    def __init__(
        self, connection: Connection, topic: str, spans: list[Span], settings: Settings
    ) -> None:
        self.name, self.settings, self.notes = topic, settings, list[str]()
        self._connection, self._spans = connection, [span for span in spans if span.size]
        self._decoders = {s.partition: Decoder(settings, s.partition, topic=topic) for s in spans}
        self._parser = Parser(settings, topic)

    def chunks(self) -> Iterator[Decoded]:
        with kafka_errors(), ExitStack() as stack:
            readers = {span: self._reader(span, stack) for span in self._spans}
            origins = {s.partition: self._read(s, reader) for s, reader in readers.items()}
            # The sum of the partitions' offsets, which stays when retention deletes old records.
            offsets, order = {span.partition: span.start - 1 for span in self._spans}, 0
            for decoded in merged(origins):
                records, turns = decoded.records, []
                for origin, offset in zip(records.origins or (), records.offsets, strict=True):
                    turns.append(order := order + offset - offsets[origin])
                    offsets[origin] = offset
                yield decoded._replace(records=records._replace(turns=turns))
            self.notes += [note for reader in readers.values() for note in reader.notes]

    def labels(self) -> Iterator[Decoded]:
        """One partition after another. Each keeps the mark of times that are of another clock."""
        for span in self._spans:
            with kafka_errors(), ExitStack() as stack:
                for batch in self._reader(span, stack).batches(span.start, span.stop):
                    yield self._waiting(partial(self._decoders[span.partition].decode, batch))

    def original(self, records: Records, at: int) -> Original:
        key, value = msgspec.msgpack.decode(records.originals[at])
        beside = {} if key is None else {"key": key.decode(errors="backslashreplace")}
        if records.timestamps and (stamp := records.timestamps[at]) != NO_TIME:
            beside["timestamp"] = when(stamp, f"%Y-%m-%dT%H:%M:%S.{stamp % 1000:03}Z")
        fields = self._waiting(partial(self._parser.parse, value))
        return Original(fields or {}, key, beside)

    def place(self, source: Source) -> str:
        return f"{source.origin}:{source.offset}"

    def _reader(self, span: Span, stack: ExitStack) -> PartitionReader:
        place = self.name, max(span.partition, ~span.partition)
        reader = PartitionReader(self._connection, SourceFetcher({self.name}), *place)
        return stack.enter_context(closing(reader))

    def _read(self, span: Span, reader: PartitionReader) -> Iterator[Decoded]:
        for batch in reader.batches(span.start, span.stop):
            decoded = self._waiting(partial(self._decoders[span.partition].decode, batch))
            records = decoded.records._replace(originals=_with_keys(batch, decoded.records))
            if self.settings.records.stream_by == "partition":
                records = records._replace(streams=[str(span.partition)] * len(records.ids))
            yield decoded._replace(records=records)

    def _waiting(self, job: Callable[[], Result]) -> Result:
        return wait_for_registry(job, self._connection.connect_timeout)


def _with_keys(batch: Batch, records: Records) -> list[bytes]:
    keys = pick(batch.keys, np.searchsorted(batch.offsets, records.offsets).tolist())
    return list(map(msgspec.msgpack.encode, zip(keys, records.originals, strict=True)))


def for_reading(settings: Settings) -> Settings:
    """Under these, records need no label, and none is guessed from a column's place."""
    records = replace(settings.records, labels_topic=None, sample_share=1.0)
    fields = replace(settings.fields, task="unlabelled")
    return Settings(fields=fields, records=records, registry=settings.registry)
