"""Passes decoded records on to another worker, through a topic whose log then fixes their order."""

import hashlib
from bisect import bisect_left
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from cmdrift.features.values import Problem
from cmdrift.state.formats import RELAY
from cmdrift.stream.fingerprints import id_hashes
from cmdrift.stream.packing import packed
from cmdrift.stream.record_log import join_ids
from cmdrift.stream.records import NO_RECORDS, Source
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.processing.merge import from_origin
from cmdrift_worker.processing.outputs import Relayed
from cmdrift_worker.processing.topology import Stage, Topology
from cmdrift_worker.settings.processing import Settings

_CHUNK_ROWS, _PIECE_BYTES = 2000, 900_000


class Chunk(msgspec.Struct):
    """What one origin has for one partition. It may be sent twice, and cut otherwise then."""

    origin: int
    origins: tuple[int, int]  # the lowest, and one past the highest, that its sender knows
    # Where the sender's last chunk ended, or None for its first. A gap shows that one was lost.
    start: int | None
    end: int  # one past the last offset that it covers
    is_current: bool  # The origin had nothing more. Without records, the chunk says only that.
    records: bytes = b""
    times: Any = None  # an array, to merge by
    refused: list[tuple[Source, Problem]] = []
    tombstones: list[int] = []

    def encode(self) -> bytes:
        return RELAY.encode(msgspec.structs.asdict(self))

    @staticmethod
    def decode(data: bytes) -> "Chunk":
        with RELAY.reading():
            return msgspec.convert(RELAY.decode(data), Chunk)


class Outbox(NamedTuple):
    """One origin's way to the partitions of a stage."""

    stage: Stage
    origin: int
    origins: tuple[int, int]
    ends: list[int | None]  # by partition, of the last chunk

    def chunks(self, partition: int, decoded: Decoded, is_current: bool) -> Iterator[Relayed]:
        """In the order of the offsets, since the reader drops all below the highest it has had."""
        records, refused, tombstones, _, times = decoded
        assert times is not None
        offsets = sorted([*records.order, *(each.offset for each, _ in refused), *tombstones])
        for at in range(0, len(offsets), _CHUNK_ROWS):
            span = range(offsets[at], offsets[at : at + _CHUNK_ROWS][-1] + 1)
            start, stop = (bisect_left(records.order, edge) for edge in (span.start, span.stop))
            yield from self._send(
                partition,
                span.stop,
                is_current and offsets[-1] in span,
                records=packed(records.take(range(start, stop))),
                times=times[start:stop],
                refused=[pair for pair in refused if pair[0].offset in span],
                tombstones=[offset for offset in tombstones if offset in span],
            )

    def heartbeats(self, position: int | None = None) -> list[Relayed]:
        """Say that the origin has nothing more, so that no other waits for it.

        Changes nothing, since it is called beside the thread that sends the records.
        """
        chunks = (
            Chunk(
                self.origin,
                self.origins,
                start,
                (start or 0) if position is None else position,
                True,
            )
            for start in self.ends
        )
        return [Relayed(self.stage, n, None, chunk.encode()) for n, chunk in enumerate(chunks)]

    def _send(self, partition: int, end: int, is_current: bool, **content: Any) -> list[Relayed]:
        chunk = Chunk(self.origin, self.origins, self.ends[partition], end, is_current, **content)
        data, self.ends[partition] = chunk.encode(), end
        if len(data) <= _PIECE_BYTES:
            return [Relayed(self.stage, partition, None, data)]
        name, starts = hashlib.sha256(data).hexdigest()[:16], range(0, len(data), _PIECE_BYTES)
        keys = (f"{name}/{at}/{len(starts)}".encode() for at in range(len(starts)))
        pieces = (data[start : start + _PIECE_BYTES] for start in starts)
        return [Relayed(self.stage, partition, *pair) for pair in zip(keys, pieces, strict=True)]


class Relay:
    """Decodes one partition of the source or of the labels. It has no state to save."""

    def __init__(self, settings: Settings, topology: Topology, origin: int, topic: str) -> None:
        stage, count = topology.first_stage, topology.partitions(topology.first_stage)
        self.outbox = Outbox(stage, origin, topology.origins(stage), [None] * count)
        self._decoder = Decoder(settings, origin, topic=topic)

    def process(self, batch: Batch, is_current: bool) -> list[Relayed]:
        """Raises RegistryUnavailable before anything has changed."""
        outbox = self.outbox
        decoded = from_origin(self._decoder.decode(batch), outbox.origin)
        messages: list[Relayed] = []
        for partition, part in enumerate(_by_id(decoded, len(outbox.ends))):
            messages += outbox.chunks(partition, part, is_current)
        return messages


def _by_id(decoded: Decoded, partitions: int) -> Iterator[Decoded]:
    """A share for each partition. What has no ID goes to the first."""
    if partitions == 1:
        yield decoded
        return
    records, times = decoded.records, decoded.merge_times
    assert times is not None
    targets = (id_hashes(join_ids(records)) >> np.uint64(32)) % np.uint64(partitions)
    for partition in range(partitions):
        rows = np.flatnonzero(targets == partition)
        others = Decoded(NO_RECORDS, [], []) if partition else decoded
        yield others._replace(records=records.take(rows.tolist()), merge_times=times[rows])
