"""Relays the partitions of the labels' topic that a worker holds."""

from cmdrift_worker.decode.batch import Batch
from cmdrift_worker.decode.outage import wait_for_registry
from cmdrift_worker.processing.outputs import Relayed
from cmdrift_worker.processing.relay import Relay
from cmdrift_worker.processing.topology import Topology
from cmdrift_worker.settings.processing import Settings


class LabelPartition:
    """It resumes at the group's offset. What it then sends again, the join drops."""

    def __init__(self, settings: Settings, topology: Topology, number: int, offset: int) -> None:
        self.next_offset = offset
        self.relay = Relay(settings, topology, ~number, settings.records.labels_topic or "")

    def apply(self, batch: Batch, is_current: bool) -> list[Relayed]:
        return wait_for_registry(lambda: self.relay.process(batch, is_current))
