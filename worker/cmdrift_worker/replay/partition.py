"""Replays the span of one partition, with every variant, into folders of its own."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import Decoder
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.kafka.cluster import kafka_errors
from cmdrift_worker.kafka.output_writer import OutputWriter, Targets
from cmdrift_worker.kafka.range_reader import PartitionReader
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.processor import Processor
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

    def folder(self, variant: int, partition: int) -> Path:
        return self.scratch / f"{variant}-{partition}"

    def replay(self, span: Span, advance: Callable[[int], None]) -> Replayed:
        settings, number = self.variants[0].settings, span.partition
        processors = [
            Processor(each.settings, number, NOT_LIVE if at else self.generation, self.topic)
            for at, each in enumerate(self.variants)
        ]
        decode = partial(self._decode, Decoder(settings, number, topic=self.topic))
        reader = PartitionReader(self.connection, self.topic, number, self.keys)
        with kafka_errors(), closing(reader), ExitStack() as stack:
            replayers = start_replayers(
                stack, processors, lambda at: self.folder(at, number), span.start
            )
            writer = None
            if self.publish:
                writer = OutputWriter(stack.enter_context(Sender(self.connection)), self.publish)
            start = reader.lead_in_start(
                span.held.start, span.start, self.lead_in, settings.records
            )
            for decoded in map(decode, reader.batches(start, span.start)):
                for replayer in replayers:
                    replayer.lead_in(decoded)
            learnt = processors[0].counts.read
            for outputs in replay_chunks(
                replayers, map(decode, reader.batches(span.start, span.stop))
            ):
                advance(max(processors[0].offset + 1 - span.start, 0))
                if writer:
                    for message in to_messages(outputs):
                        writer.write(number, message)
                    writer.flush()
        advance(span.size)
        return Replayed([replayer.outcome() for replayer in replayers], reader.notes, learnt)

    def _decode(self, decoder: Decoder, batch: Batch) -> Decoded:
        return wait_for_registry(partial(decoder.decode, batch), self.connection.connect_timeout)
