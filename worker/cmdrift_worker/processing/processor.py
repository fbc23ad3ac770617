"""One partition's records in, outputs out. The worker and both replays all run this."""

from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from heapq import nlargest
from operator import attrgetter
from typing import Self

import msgspec

from cmdrift.engine.monitor import Timer
from cmdrift.results import NO_TIME, ModelUpdate, Notice
from cmdrift.state.codec import StateError
from cmdrift.state.formats import CHECKPOINT
from cmdrift.stream.record_log import InMemory, Spool
from cmdrift.stream.records import Records, Source
from cmdrift.stream.reporting import StreamId
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import SKIPPED, Decoder
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.join_stage import JoinStage
from cmdrift_worker.processing.messages import split_update
from cmdrift_worker.processing.outputs import Counts, Outputs, SnapshotPart, StreamStatus
from cmdrift_worker.processing.stream import Stream
from cmdrift_worker.settings.processing import Settings

_REFRESHED = 4  # streams at a time
_news = attrgetter("news")


class Processor:
    """Outputs and state depend on the records and their order, never on how they are batched."""

    def __init__(
        self,
        settings: Settings,
        partition: int = 0,
        generation: int = 1,
        source: str = "",
        timer: Timer | None = None,
        spool: Spool | None = None,
    ) -> None:
        self.settings, self.partition, self.generation = settings, partition, generation
        self.source, self.spool = source, spool or InMemory()
        self.offset = -1  # of the last record; where partitions are merged, its place among all
        self.counts = Counts()
        self.streams: OrderedDict[str, Stream] = OrderedDict()  # longest idle first
        self.join_stage = JoinStage(settings, self.spool) if settings.records.joins_first else None
        self._timer, self._decoder = timer, Decoder(settings, partition, topic=source)

    def process(self, batch: Batch) -> Outputs:
        """Raises RegistryUnavailable before anything has changed, so the batch can be retried."""
        return self.apply(self._decoder.decode(batch))

    def apply(self, decoded: Decoded) -> Outputs:
        if self.join_stage:
            rows, outputs = self.join(decoded)
            outputs.extend(self.learn(rows))
            return outputs
        collector = self._collector()
        self._learn(self._count(decoded, collector), collector, decoded.last_offset)
        return collector.outputs

    def join(self, decoded: Decoded) -> tuple[Records, Outputs]:
        """The first half of `apply`, if there is a join stage. Another worker may do the second."""
        assert self.join_stage
        collector = self._collector()
        return self.join_stage.apply(self._count(decoded, collector), collector), collector.outputs

    def learn(self, joined: Records) -> Outputs:
        collector = self._collector()
        self.counts.forwarded -= len(joined.labels) - joined.labels.count(None)
        skipped = self._skipped(joined, is_joined=True)
        for at in skipped:
            if joined.labels[at] is not None:  # Else it is only to be predicted, and still waits.
                collector.dead_letter(joined.source(at), SKIPPED, None)
        self._learn(joined.without(set(skipped)), collector, None)
        return collector.outputs

    def finish(self) -> Outputs:
        """End a replay: settle the rows whose wait is over, and those of a warm-up."""
        collector = self._collector()
        if self.join_stage:
            collector.outputs.extend(self.learn(self.join_stage.finish(collector)))
        for stream in self.streams.values():
            stream.finish(collector)
        return collector.outputs

    def close_episodes(self) -> Outputs:
        """After a replay's end: the last events and regions of those that are still open."""
        collector = self._collector()
        for stream in self.streams.values():
            stream.close_episodes(collector)
        return collector.outputs

    def waiting(self) -> Iterator[Source]:
        """Every message that has been read, and is not yet settled."""
        if self.join_stage:
            yield from self.join_stage.join.waiting()
        for stream in self.streams.values():
            yield from stream.waiting()

    def spooled(self) -> set[bytes]:
        """The keys in the spool that are still needed."""
        stages = (*self.streams.values(), self.join_stage)
        queues = (queue for stage in stages if stage for queue in stage.join.queues)
        return {key for queue in queues for key in queue.log.keys}

    def final_models(self) -> list[ModelUpdate]:
        """Each stream's model as it stands, in parts, for the end of a replay."""
        updates = (stream.learner.final_model() for stream in self.streams.values())
        return [part for update in updates if update for part in split_update(update)]

    def status(self) -> dict[str, StreamStatus]:
        """The figures of scores are costly, so only the most outdated are made anew."""
        models = (stream.learner.user_model for stream in self.streams.values())
        for model in nlargest(_REFRESHED, filter(_news, models), key=_news):
            model.refresh()
        return {name: stream.status() for name, stream in self.streams.items()}

    def snapshot(self) -> Iterator[SnapshotPart]:
        """The whole state, one stream at a time. Equal states give equal bytes."""
        counts = msgspec.to_builtins(self.counts, order="sorted")
        state = {"offset": self.offset, "counts": counts, "streams": list(self.streams)}
        state["join"] = self.join_stage and self.join_stage.state()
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
        spool: Spool | None = None,
    ) -> Self:
        """From a snapshot's parts, in any order. Raises `StateError`.

        The settings may differ from the snapshot's in all but those marked `needs_reset`.
        """
        processor = cls(settings, partition, generation, source, timer, spool)
        state, streams = None, {}
        for part in parts:
            if part.name:
                streams[part.name] = Stream.restore(settings, part, processor.spool, timer)
            else:
                state = CHECKPOINT.decode(part.model)
        if state is None or set(state["streams"]) != streams.keys():
            raise StateError("the state is damaged: some of its parts are missing")
        if processor.join_stage:
            processor.join_stage.restore(state["join"])
        processor.offset = state["offset"]
        processor.counts = msgspec.convert(state["counts"], Counts)
        processor.streams.update((name, streams[name]) for name in state["streams"])
        return processor

    def _collector(self) -> OutputCollector:
        outputs, labels = (
            Outputs(self.generation, self.partition),
            self.settings.records.labels_topic,
        )
        return OutputCollector(outputs, self.counts, self.source, labels or "")

    def _count(self, decoded: Decoded, collector: OutputCollector) -> Records:
        records, refused = decoded.records, decoded.refused
        self.counts.read += len(records.offsets) + len(refused)
        self.counts.labels += sum(source.is_from_labels for source, _ in refused)
        self.counts.tombstones += len(decoded.tombstones)
        skipped = self._skipped(records)
        for source, problem in refused + [(records.source(at), SKIPPED) for at in skipped]:
            collector.dead_letter(source, problem, None)
        return records.without(set(skipped))

    def _skipped(self, records: Records, is_joined: bool = False) -> list[int]:
        """The rows of `skip_records` that were relayed before that was set."""
        if not (records.origins and (skipped := self.settings.skipped(is_joined))):
            return []
        places = enumerate(zip(records.origins, records.offsets, strict=True))
        return [at for at, place in places if place in skipped]

    def _learn(self, records: Records, collector: OutputCollector, last: int | None) -> None:
        if last is None:
            last = self.offset + len(records.ids)
            records = records._replace(turns=range(self.offset + 1, last + 1))
        if records.streams:
            self._route(records, records.streams, collector)
        elif records.offsets:
            stream = self._stream(str(self.partition), records.order[0])
            stream.apply(records, collector, bool(self.join_stage))
        for event in collector.outputs.events if records.timestamps else ():
            assert records.timestamps
            stamp = records.timestamps[bisect_left(records.order, event.sequence or 0)]
            event.timestamp = None if stamp == NO_TIME else stamp
        self.offset = last
        collector.outputs.dead_letters.sort(key=lambda letter: letter.offset)

    def _route(self, records: Records, names: list[str], collector: OutputCollector) -> None:
        """Give each stream its records together, except where an eviction comes between them."""
        groups: defaultdict[str, list[int]] = defaultdict(list)
        streams, limit = self.streams, self.settings.records.max_streams
        while names and len(streams) > limit:  # it was lowered
            self._evict(records.take([0]), collector)
        for at, name in enumerate(names):
            if name not in streams:
                if len(streams) >= limit:
                    self._deliver(records, groups, collector)
                    self._evict(records.take([at]), collector)
                self._stream(name, records.order[at])
            groups[name].append(at)
        self._deliver(records, groups, collector)

    def _deliver(
        self, records: Records, groups: dict[str, list[int]], collector: OutputCollector
    ) -> None:
        unnamed = records._replace(streams=None)
        for name, rows in sorted(groups.items(), key=lambda group: group[1][-1]):
            self.streams[name].apply(unnamed.take(rows), collector, bool(self.join_stage))
            self.streams.move_to_end(name)
        groups.clear()

    def _stream(self, name: str, first_offset: int) -> Stream:
        if name not in self.streams:
            stream_id = StreamId(name, self.generation, self.partition, first_offset)
            self.streams[name] = Stream(self.settings, stream_id, self.spool, self._timer)
        return self.streams[name]

    def _evict(self, cause: Records, collector: OutputCollector) -> None:
        name, stream = self.streams.popitem(last=False)
        stream.evict(cause, collector)
        collector.outputs.evicted.append(name)
        self.counts.evicted += 1
        # Keys that are entity IDs evict with every record, so speak ever more rarely.
        if (count := self.counts.evicted) <= 10 or count.bit_count() == 1:
            limit = self.settings.records.max_streams
            text = (
                f"Evicted as the longest idle, past max_streams ({limit:,}); "
                f"{count:,} so far. If keys name entities, not streams, use stream_by=topic."
            )
            collector.outputs.notices.append(Notice(name, "warning", "evicted", text))
