"""Which stages a record passes on its way to its stream."""

from typing import Literal, NamedTuple

from cmdrift_worker.settings.processing import Settings

Stage = Literal["join", "learn"]
"""Each has a relay topic, with as many partitions as the source."""
Input = Literal["source", "labels", "join", "learn"]


class Topology(NamedTuple):
    """With no stages, a partition's owner does all. Otherwise it only decodes, and relays."""

    stages: tuple[Stage, ...] = ()
    source_partitions: int = 1
    label_partitions: int = 0
    shards: int = 1  # partitions that IDs and streams are spread over; fixed until a reset
    is_one_stream: bool = True

    @classmethod
    def of(cls, settings: Settings, source: int, labels: int, shards: int) -> "Topology":
        stages = possible_stages(settings)
        if stages == ("learn",) and source + labels == 1:  # There is nothing to merge.
            stages = ()
        return cls(stages, source, labels, shards, settings.records.stream_by == "topic")

    @property
    def first_stage(self) -> Stage:
        return self.stages[0]

    def partitions(self, stage: Stage) -> int:
        """How many of a stage's partitions are in use."""
        return 1 if stage == "learn" and self.is_one_stream else self.shards

    def stages_of(self, partition: int) -> list[Stage]:
        return [stage for stage in self.stages if partition < self.partitions(stage)]

    def origins(self, stage: Stage) -> tuple[int, int]:
        """The range of those that send to a stage."""
        if stage == self.first_stage:
            return -self.label_partitions, self.source_partitions
        return 0, self.shards


DIRECT = Topology()


def possible_stages(settings: Settings) -> tuple[Stage, ...]:
    """Those that these settings may need, however many partitions there come to be."""
    if settings.records.joins_first:
        return "join", "learn"
    return ("learn",) if settings.records.stream_by == "topic" else ()
