"""All that a worker does for one partition number: its relay, its inboxes and its processor."""

import zlib
from collections.abc import Iterator

import numpy as np

from cmdrift.numeric.arrays import Ints
from cmdrift.results import NO_TIME
from cmdrift.state.formats import RELAY
from cmdrift.stream.records import Records
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.processing.inbox import Inbox
from cmdrift_worker.processing.outputs import Outputs, Relayed, SnapshotPart
from cmdrift_worker.processing.processor import Processor
from cmdrift_worker.processing.relay import Outbox, Relay
from cmdrift_worker.processing.topology import Input, Stage, Topology


class Task:
    """Its state depends only on the order within each input."""

    def __init__(self, processor: Processor, topology: Topology) -> None:
        self.processor, self.topology = processor, topology
        number, settings = processor.partition, processor.settings
        self.relay = (
            Relay(settings, topology, number, processor.source) if topology.stages else None
        )
        stages = topology.stages_of(number)
        self.inboxes = {stage: Inbox(processor.spool, settings.join.wait) for stage in stages}
        # Its rows are numbered for each partition, and a successor numbers them alike.
        ends: list[int | None] = [0] * topology.partitions("learn")
        self._joined = Outbox("learn", number, (0, topology.shards), ends)

    def process(self, input: Input, batch: Batch, is_current: bool = False) -> Outputs:
        """Raises RegistryUnavailable before anything has changed, so the batch can be retried."""
        if input == "source" and self.relay is None:
            return self.processor.process(batch)
        outputs = Outputs(self.processor.generation, self.processor.partition)
        if input == "source" or input == "labels":
            assert self.relay
            outputs.relayed = self.relay.process(batch, is_current)
            return outputs
        for decoded in self.inboxes[input].receive(batch):
            outputs.extend(self.apply(input, decoded, is_current))
        if self.inboxes[input].has_more:  # An empty message, so that the log says when.
            outputs.relayed.append(Relayed(input, self.processor.partition, None, b""))
        return outputs

    def apply(self, stage: Stage, decoded: Decoded, is_current: bool = False) -> Outputs:
        if stage == "join":
            assert self.processor.join_stage and decoded.merge_times is not None
            first = self.processor.join_stage.turn + 1
            rows, outputs = self.processor.join(decoded)
            places = np.array(rows.order, np.int64) - first
            stamps = decoded.records.timestamps or [NO_TIME] * len(decoded.records.ids)
            rows = rows._replace(timestamps=[stamps[at] for at in places.tolist()])
            is_current &= self.inboxes[stage].is_empty
            outputs.relayed += self._pass_on(rows, decoded.merge_times[places], is_current)
            return outputs
        if self.processor.join_stage:
            return self.processor.learn(decoded.records)
        return self.processor.apply(decoded)

    def heartbeats(self, input: Input, position: int) -> list[Relayed]:
        """For an input that has been read to its end."""
        if input == "source" and self.relay:
            return self.relay.outbox.heartbeats(position)
        return self._joined.heartbeats() if input == "join" and self.inboxes[input].is_empty else []

    def spooled(self) -> set[bytes]:
        """The keys that a snapshot refers to."""
        inboxes = (key for inbox in self.inboxes.values() for key in inbox.spooled())
        return {*inboxes, *self.processor.spooled()}

    def snapshot(self) -> Iterator[SnapshotPart]:
        """The processor's, with the records on their way to it where a stream has its w_c."""
        for part in self.processor.snapshot():
            if part.name or not self.inboxes:
                yield part
            else:
                inboxes = {stage: inbox.state() for stage, inbox in self.inboxes.items()}
                yield part._replace(
                    w_c=RELAY.encode({"inboxes": inboxes, "ends": self._joined.ends})
                )

    def restore(self, data: bytes) -> None:
        """From the `w_c` of the snapshot's part that has no name."""
        if data:
            state = RELAY.decode(data)
            self._joined.ends[:] = state["ends"]
            for stage, inbox in state["inboxes"].items():
                self.inboxes[stage].restore(inbox)

    def _pass_on(self, rows: Records, times: Ints, is_current: bool) -> Iterator[Relayed]:
        ends = self._joined.ends
        names = rows.streams or [""] * len(rows.ids)
        targets = np.array([zlib.crc32(name.encode()) % len(ends) for name in names], np.int64)
        for partition in np.unique(targets).tolist():
            chosen, first = np.flatnonzero(targets == partition), ends[partition] or 0
            part = rows.take(chosen.tolist())._replace(turns=range(first, first + len(chosen)))
            decoded = Decoded(part, [], [], merge_times=np.maximum.accumulate(times[chosen]))
            yield from self._joined.chunks(partition, decoded, is_current)
