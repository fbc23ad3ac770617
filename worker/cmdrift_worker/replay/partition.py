"""Replays one partition, or several merged by time, with every variant, into folders of its own."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.kafka.aiokafka_fetch import SourceFetcher
from cmdrift_worker.kafka.cluster import connect, kafka_errors, offsets_at
from cmdrift_worker.kafka.output_writer import OutputWriter, Targets
from cmdrift_worker.kafka.range_reader import PartitionReader
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.merge import merged
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.replay.ranges import Span
from cmdrift_worker.replay.replayer import Outcome, replay_chunks, start_replayers
from cmdrift_worker.settings.replay import Variant

NOT_LIVE = 0  # the generation of outputs that no worker made; workers count from 1


class Replayed(NamedTuple):
    outcomes: list[Outcome]  # by variant
    notes: list[str]
    lead_in: int  # records learnt before the range


@dataclass(frozen=True)
class Plan:
    """What is the same for every partition."""

    connection: Connection
    topic: str
    keys: tuple[str, ...]
    variants: list[Variant]
    lead_in: int
    generation: int
    scratch: Path
    publish: Targets
    is_merged: bool

    def folder(self, variant: int, partition: int) -> Path:
        return self.scratch / f"{variant}-{partition}"

    def replay(self, spans: list[Span], advance: Callable[[int], None]) -> Replayed:
        """Of one partition, or of all that are merged. A negative one is of the labels' topic."""
        number = self.number(spans)
        processors = [
            Processor(
                each.settings,
                number,
                NOT_LIVE if at else self.generation,
                self.topic,
                spool=DiskSpool(),
            )
            for at, each in enumerate(self.variants)
        ]
        with kafka_errors(), ExitStack() as stack:
            readers = self._readers(spans, stack)
            starts = {span.partition: span.start for span in spans}
            replayers = start_replayers(
                stack, processors, lambda at: self.folder(at, number), starts
            )
            writer = None
            if self.publish:
                sender = stack.enter_context(Sender(self.connection))
                stream_by = self.variants[0].settings.records.stream_by
                writer = OutputWriter(sender, self.publish, stream_by)
            for decoded in self._read(self._lead_in(spans, readers), readers):
                for replayer in replayers:
                    replayer.lead_in(decoded)
            counts = processors[0].counts
            learnt = counts.read
            for outputs in replay_chunks(replayers, self._read(spans, readers)):
                advance(counts.read - learnt)
                if writer:
                    for message in to_messages(outputs):
                        writer.write(number, message)
                    writer.flush()
        advance(sum(span.size for span in spans))
        notes = [note for reader in readers.values() for note in reader.notes]
        return Replayed([replayer.outcome() for replayer in replayers], notes, learnt)

    def number(self, spans: list[Span]) -> int:
        """The partition that their outputs are of."""
        return 0 if self.is_merged else spans[0].partition

    def _topic_of(self, origin: int) -> str:
        return self.topic if origin >= 0 else self.variants[0].settings.records.labels_topic or ""

    def _readers(self, spans: list[Span], stack: ExitStack) -> dict[int, PartitionReader]:
        fetcher, readers = SourceFetcher({self._topic_of(0), self._topic_of(-1)}), {}
        for origin, *_ in spans:
            place = self._topic_of(origin), max(origin, ~origin)
            reader = PartitionReader(self.connection, fetcher, *place, self.keys * (origin >= 0))
            readers[origin] = stack.enter_context(closing(reader))
        return readers

    def _lead_in(self, spans: list[Span], readers: dict[int, PartitionReader]) -> list[Span]:
        """The records before the range, and the labels that were sent since the first of them."""
        records, found = self.variants[0].settings.records, []
        sources = [span for span in spans if span.partition >= 0]
        wanted = -(-self.lead_in // (len(sources) if records.stream_by == "topic" else 1))
        for origin, start, _, held in sources:
            first = readers[origin].lead_in_start(held.start, start, wanted, records)
            found.append(Span(origin, first, start, held))
        labels = [span for span in spans if span.partition < 0 and span.start > span.held.start]
        if labels and any(span.size for span in found):
            since = min(readers[s.partition].timestamp(s.start, s.stop) for s in found if s.size)
            numbers = [~span.partition for span in labels]
            firsts = offsets_at(connect(self.connection), self._topic_of(-1), numbers, since)
            for origin, start, _, held in labels:
                found.append(Span(origin, min(firsts.get(~origin, start), start), start, held))
        return found

    def _read(self, spans: list[Span], readers: dict[int, PartitionReader]) -> Iterator[Decoded]:
        origins: dict[int, Iterator[Decoded]] = {}
        for origin, start, stop, _ in spans:
            decoder = Decoder(self.variants[0].settings, origin, topic=self._topic_of(origin))
            origins[origin] = map(
                partial(self._decode, decoder), readers[origin].batches(start, stop)
            )
        return merged(origins) if self.is_merged else origins[spans[0].partition]

    def _decode(self, decoder: Decoder, batch: Batch) -> Decoded:
        return wait_for_registry(partial(decoder.decode, batch), self.connection.connect_timeout)
