"""Replays the span of one partition, with every variant, into folders of its own."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from worker.decoder import Decoder
from worker.kafka.cluster import kafka_errors
from worker.kafka.output import OutputWriter, Targets
from worker.kafka.sender import Sender
from worker.kafka.settings import Connection
from worker.messages import to_messages
from worker.outage import wait_for_registry
from worker.outputs import Batch
from worker.processor import Processor
from worker.records import Decoded
from worker.replay.ranges import Span
from worker.replay.reader import PartitionReader
from worker.replay.run import Outcome, keep_pace, start_runs
from worker.replay.settings import Variant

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
            runs = start_runs(stack, processors, lambda at: self.folder(at, number), span.start)
            writer = None
            if self.publish:
                writer = OutputWriter(stack.enter_context(Sender(self.connection)), self.publish)
            start = reader.lead_in_start(span, self.lead_in, settings.records)
            for decoded in map(decode, reader.batches(start, span.start)):
                for run in runs:
                    run.lead_in(decoded)
            learnt = processors[0].counts.read
            for outputs in keep_pace(runs, map(decode, reader.batches(span.start, span.stop))):
                advance(max(processors[0].offset + 1 - span.start, 0))
                if writer:
                    for message in to_messages(outputs):
                        writer.write(number, message)
                    writer.flush()
        advance(span.size)
        return Replayed([run.outcome() for run in runs], reader.notes, learnt)

    def _decode(self, decoder: Decoder, batch: Batch) -> Decoded:
        return wait_for_registry(partial(decoder.decode, batch), self.connection.connect_timeout)
