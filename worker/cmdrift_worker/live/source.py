"""Watches the input topics' bounds and partitions, and that no topic of ours is deleted."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from cmdrift.results import Event
from cmdrift_worker.errors import RESET, UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.processing.topology import Input, Stage, Topology, possible_stages
from cmdrift_worker.settings.processing import Settings
from cmdrift_worker.settings.topics import TABLES, WAITING, Topics
from cmdrift_worker.settings.worker import WorkerSettings
from cmdrift_worker.state.changelogs import read_waiting
from cmdrift_worker.state.checkpoints import Checkpoint, Commit, Entries
from cmdrift_worker.state.layout import GroupLayout, stored_layout

log = structlog.get_logger()

_PATIENCE = 3.0


Place = tuple[Input, int]
"""One partition of an input."""


class SourceTopic:
    """Every method blocks on the network."""

    def __init__(
        self,
        connection: Connection,
        admin: AdminClient,
        topics: Topics,
        worker: WorkerSettings,
        settings: Settings,
    ) -> None:
        """Creates or repairs the worker's topics. `self.settings` has the group's `stream_by`."""
        self.connection, self._admin, self.topics = connection, admin, topics
        self.bounds: dict[Place, cluster.Bounds] = {}
        self.names: dict[Input, str] = {"source": topics.topic}
        if labels := settings.records.labels_topic:
            if labels == topics.topic:
                raise UserError("Labels on the records' own topic need no --labels-topic.")
            self.names["labels"] = labels
        self._counts = self._count_partitions()
        layout = GroupLayout()
        if settings.records.stream_by is None or settings.records.joins_first:
            layout = stored_layout(connection, admin, topics)
        self.settings = settings.with_records(
            stream_by=settings.records.stream_by or layout.stream_by
        )
        self._stages, self._shards = possible_stages(self.settings), 0
        if "join" in self._stages:
            self._shards = layout.shards or self._counts["source"]
        self.names |= {stage: topics.relay(stage) for stage in self._stages}
        self._topic_admin = TopicAdmin(connection, admin, worker.new_topics)
        self.targets = self._topic_admin.provide(topics, worker.predictions, True, self._stages)
        self._stateful = [*self.names.values(), *map(topics.changelog, (*TABLES, WAITING))]
        outputs = [name for name, _ in self.targets.values()]
        self._ids = cluster.topic_ids(admin, self._stateful + outputs)
        # A partition that joins a running group is read whole, whatever `start` says.
        everything = range(self._counts["source"])
        skips = worker.start == "latest" and not self._committed("source", *everything)
        self._start_at_end = self._counts.copy() if skips else {}

    def topology(self) -> Topology:
        counts = self._count_partitions()
        return Topology.of(self.settings, counts["source"], counts.get("labels", 0), self._shards)

    def refresh(self, places: Iterable[Place]) -> None:
        """Refresh `bounds`, and follow new partitions. Raises KafkaException in an outage."""
        self._admin.poll(0)
        counts = self._count_partitions(_PATIENCE)
        ids = cluster.topic_ids(self._admin, list(self._ids), _PATIENCE)
        for name, known in self._ids.items():
            if ids.get(name) != known:
                cure = (
                    f"The state is lost: {RESET}"
                    if name in self._stateful
                    else "A restart creates it"
                )
                raise UserError(f"Topic {name} was deleted while the worker ran. {cure}.")
        if counts["source"] > self._counts["source"]:
            self._topic_admin.provide(self.topics, changelogs=True, relays=self._stages)
        self._counts = counts
        self._refresh_bounds(places, _PATIENCE)

    def first_checkpoint(self, partition: int, found: Entries) -> Checkpoint:
        """For a partition with no state, unless the group's offsets show that it had some."""
        if self._committed("source", partition):
            raise UserError(
                f"Group {self.topics.group_id} has read partition {partition} before, but "
                f"{self.topics.changelog('model')} holds no state for it. Restore the changelog "
                f"topics, choose another --group, or {RESET}."
            )
        offset = self._start("source", partition)
        log.info("No saved state; starting empty", partition=partition, offset=offset)
        origin = {"topic": self.topics.topic, "topic_id": self._ids[self.topics.topic]}
        origin |= self.identity()
        return Checkpoint.blank(partition, found, generation=1, next_offset=offset, **origin)

    def identity(self) -> dict[str, Any]:
        """What a commit record says of the group."""
        labels_id = self._ids.get(self.names.get("labels", ""), "")
        return {
            "stream_by": self.settings.records.stream_by,
            "shards": self._shards,
            "labels_id": labels_id,
        }

    def label_offsets(self, partitions: list[int]) -> dict[int, int]:
        """Where to go on reading the labels."""
        if not partitions:
            return {}
        self._refresh_bounds(("labels", number) for number in partitions)
        committed = self._committed("labels", *partitions)
        return {n: committed[n] if n in committed else self._start("labels", n) for n in partitions}

    def waiting(self, partition: int) -> Iterable[tuple[bytes, bytes | None]]:
        """The entries of the waiting records' changelog."""
        start, end = cluster.bounds(self._admin, self.topics.changelog(WAITING), [partition])[
            partition
        ]
        return read_waiting(self.connection, self.topics, partition) if start < end else ()

    def delete_before(self, stage: Stage, partition: int, offset: int) -> None:
        """Raises KafkaException."""
        cluster.delete_before(self._admin, self.names[stage], partition, offset)

    def events(self, partition: int) -> Iterator[Event]:
        """Those on the output partition to which a source partition's go."""
        topic, partitions = self.targets["events"]
        with cluster.reader(self.connection, self.topics.group_id) as consumer:
            try:
                for _, value in cluster.read_all(consumer, topic, partition % partitions):
                    with suppress(msgspec.DecodeError):  # Others may write there too.
                        yield msgspec.json.decode(value or b"", type=Event)
            except KafkaException as failure:
                if failure.args[0].code() not in cluster.DENIED:
                    raise
                log.warning(f"{cluster.not_readable(topic)} Recent episodes may get no closing.")

    def check(self, partition: int, commit: Commit, stages: list[Stage]) -> dict[Input, int]:
        """Refuse state that was not built from these topics. Gives the inputs' end offsets."""
        topic = self.topics.topic
        if commit.topic != topic:
            raise UserError(
                f"Group {self.topics.group_id} holds the state of topic {commit.topic}, "
                f"not {topic}. Choose another --group."
            )
        if commit.topic_id != self._ids[topic]:
            raise UserError(f"Topic {topic} was made anew since its state was saved: {RESET}.")
        if commit.labels_id not in ("", self.identity()["labels_id"]):
            raise UserError(
                "The state was saved with another --labels-topic, or that topic was made anew. "
                f"Change it back, or {RESET}."
            )
        offsets: dict[Input, int] = {"source": commit.next_offset}
        offsets |= {stage: commit.relay_offsets.get(stage, 0) for stage in stages}
        self._refresh_bounds((input, partition) for input in offsets)
        for input, offset in offsets.items():
            if offset > self.bounds[input, partition].end:
                raise self.truncated((input, partition), offset)
        return {input: self.bounds[input, partition].end for input in offsets}

    def truncated(self, place: Place, next_offset: int) -> UserError:
        return UserError(
            f"Partition {place[1]} of {self.names[place[0]]} ends before offset {next_offset}, "
            f"where its state resumes. It was truncated or made anew: {RESET}."
        )

    def count_lost(self, place: Place, start: int, end: int) -> int:
        """Offsets of a gap that retention deleted. Transactions and compaction leave gaps too."""
        where = {"topic": self.names[place[0]], "partition": place[1], "first": start}
        if place[0] in self._stages:
            raise UserError(
                f"Offsets {start} to {end - 1} of partition {place[1]} of {where['topic']} were "
                f"deleted before they were applied: {RESET}, which reads those records again."
            )
        if end - start > 1:  # Each transaction leaves a gap of one, too common to ask about.
            try:
                self._refresh_bounds([place])
            except KafkaException:
                log.warning("Cannot tell why offsets are missing", **where)
        lost = max(0, min(end, self.bounds[place].start) - start)
        if lost:
            span = {"last": start + lost - 1, "count": lost}
            log.warning("Retention deleted records before they were read", **where, **span)
        return lost

    def _count_partitions(self, timeout: float = cluster.TIMEOUT) -> dict[Input, int]:
        flags: dict[Input, str] = {"source": "--topic", "labels": "--labels-topic"}
        return {
            input: len(cluster.require(self._admin, self.names[input], timeout, flag).partitions)
            for input, flag in flags.items()
            if input in self.names
        }

    def _start(self, input: Input, partition: int) -> int:
        self._refresh_bounds([(input, partition)])
        start, end = self.bounds[input, partition]
        return end if partition < self._start_at_end.get(input, 0) else start

    def _refresh_bounds(self, places: Iterable[Place], timeout: float = cluster.TIMEOUT) -> None:
        for input, group in groupby(sorted(set(places)), itemgetter(0)):
            found = cluster.bounds(
                self._admin, self.names[input], map(itemgetter(1), group), timeout
            )
            self.bounds |= {(input, number): bounds for number, bounds in found.items()}

    def _committed(self, input: Input, *partitions: int) -> dict[int, int]:
        with cluster.reader(self.connection, self.topics.group_id) as consumer:
            return cluster.group_offsets(consumer, self.names[input], partitions)
