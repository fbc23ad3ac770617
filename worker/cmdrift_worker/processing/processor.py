"""One partition's records in, outputs out. The worker and both replays all run this."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec

from cmdrift.engine.monitor import Timer
from cmdrift.results import ModelUpdate, Notice
from cmdrift.state.codec import StateError
from cmdrift.state.formats import CHECKPOINT
from cmdrift.stream.records import Records, Source
from cmdrift.stream.reporting import StreamId
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.messages import split_update
from cmdrift_worker.processing.outputs import Counts, Outputs, SnapshotPart, StreamStatus
from cmdrift_worker.processing.stream import Stream
from cmdrift_worker.settings.processing import Settings


class Processor:
    """Outputs and state depend on the records and their order, never on how they are batched."""

    def __init__(
        self,
        settings: Settings,
        partition: int = 0,
        generation: int = 1,
        source: str = "",
        timer: Timer | None = None,
    ) -> None:
        self.settings, self.partition, self.generation = settings, partition, generation
        self.offset = -1  # of the last record
        self.counts = Counts()
        self.streams: OrderedDict[str, Stream] = OrderedDict()  # longest idle first
        self._source, self._timer = source, timer
        self._decoder = Decoder(settings, partition, topic=source)

    def process(self, batch: Batch) -> Outputs:
        """Raises RegistryUnavailable before anything has changed, so the batch can be retried."""
        return self.apply(self._decoder.decode(batch))

    def apply(self, decoded: Decoded) -> Outputs:
        batch, records, collector = decoded.batch, decoded.records, self._outbox()
        self.counts.read += len(records.offsets) + len(decoded.refused)
        self.counts.tombstones += decoded.tombstones
        for offset, problem in decoded.refused:
            collector.dead_letter(Source(offset, batch.original(offset)), problem, None)
        if decoded.streams:
            self._route(records, decoded.streams, collector)
        elif records.offsets:
            self._stream(str(self.partition), records.offsets[0]).apply(records, collector)
        for event in collector.outputs.events:
            event.timestamp = batch.timestamp(event.offset or 0)
        if batch.offsets:
            self.offset = batch.offsets[-1]
        collector.outputs.dead_letters.sort(key=lambda letter: letter.offset)
        return collector.outputs

    def finish(self) -> Outputs:
        """End a replay: streams that are still warming up settle the rows that they have."""
        collector = self._outbox()
        for stream in self.streams.values():
            stream.finish(collector)
        return collector.outputs

    def final_models(self) -> list[ModelUpdate]:
        """Each stream's model as it stands, in parts, for the end of a replay."""
        updates = (stream.learner.final_model() for stream in self.streams.values())
        return [part for update in updates if update for part in split_update(update)]

    def status(self) -> dict[str, StreamStatus]:
        return {name: stream.status() for name, stream in self.streams.items()}

    def snapshot(self) -> Iterator[SnapshotPart]:
        """The whole state, one stream at a time. Equal states give equal bytes."""
        counts = msgspec.to_builtins(self.counts, order="sorted")
        state = {"offset": self.offset, "counts": counts, "streams": list(self.streams)}
        yield SnapshotPart("", b"", b"", CHECKPOINT.encode(state))
        for stream in self.streams.values():
            yield stream.snapshot()

    @classmethod
    def restore(
        cls,
        settings: Settings,
        partition: int,
        generation: int,
        parts: Iterable[SnapshotPart],
        source: str = "",
        timer: Timer | None = None,
    ) -> Self:
        """From a snapshot's parts, in any order. Raises `StateError`.

        The settings may differ from the snapshot's in all but those marked `needs_reset`.
        """
        state, streams = None, {}
        for part in parts:
            if part.name:
                streams[part.name] = Stream.restore(settings, part, timer)
            else:
                state = CHECKPOINT.decode(part.model)
        if state is None or set(state["streams"]) != streams.keys():
            raise StateError("the state is damaged: some of its parts are missing")
        processor = cls(settings, partition, generation, source, timer)
        processor.offset = state["offset"]
        processor.counts = msgspec.convert(state["counts"], Counts)
        processor.streams.update((name, streams[name]) for name in state["streams"])
        return processor

    def _outbox(self) -> OutputCollector:
        return OutputCollector(Outputs(self.generation, self.partition), self.counts, self._source)

    def _route(self, records: Records, names: list[str], collector: OutputCollector) -> None:
        """Give each stream its records together, except where an eviction comes between them."""
        groups: defaultdict[str, list[int]] = defaultdict(list)
        streams, limit = self.streams, self.settings.records.max_streams
        while names and len(streams) > limit:  # it was lowered
            self._evict(records.offsets[0], collector)
        for at, name in enumerate(names):
            if name not in streams:
                if len(streams) >= limit:
                    self._deliver(records, groups, collector)
                    self._evict(records.offsets[at], collector)
                self._stream(name, records.offsets[at])
            groups[name].append(at)
        self._deliver(records, groups, collector)

    def _deliver(
        self, records: Records, groups: dict[str, list[int]], collector: OutputCollector
    ) -> None:
        for name, rows in sorted(groups.items(), key=lambda group: group[1][-1]):
            self.streams[name].apply(records.take(rows), collector)
            self.streams.move_to_end(name)
        groups.clear()

    def _stream(self, name: str, first_offset: int) -> Stream:
        if name not in self.streams:
            stream_id = StreamId(name, self.generation, self.partition, first_offset)
            self.streams[name] = Stream(self.settings, stream_id, self._timer)
        return self.streams[name]

    def _evict(self, offset: int, collector: OutputCollector) -> None:
        name, stream = self.streams.popitem(last=False)
        stream.evict(offset, collector)
        collector.outputs.evicted.append(name)
        self.counts.evicted += 1
        # Keys that are entity IDs evict with every record, so speak ever more rarely.
        if (count := self.counts.evicted) <= 10 or count.bit_count() == 1:
            limit = self.settings.records.max_streams
            text = (
                f"Evicted as the longest idle, past max_streams ({limit:,}); "
                f"{count:,} so far. If keys name entities, not streams, use stream_by=partition."
            )
            collector.outputs.notices.append(Notice(name, "warning", "evicted", text))
