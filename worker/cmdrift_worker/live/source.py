"""Watches the source topic's bounds and partitions, and that no topic of ours is deleted."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec
import structlog
from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from cmdrift.results import Event
from cmdrift_worker.errors import RESET, UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.settings.topics import TABLES, Topics
from cmdrift_worker.settings.worker import WorkerSettings
from cmdrift_worker.state.checkpoints import Checkpoint, Commit, Entries

log = structlog.get_logger()

_PATIENCE = 3.0


class SourceTopic:
    """Every method blocks on the network."""

    def __init__(
        self, connection: Connection, admin: AdminClient, topics: Topics, worker: WorkerSettings
    ) -> None:
        """Creates or repairs the worker's topics."""
        self.connection, self._admin, self.topics = connection, admin, topics
        self.bounds: dict[int, cluster.Bounds] = {}
        self._partitions = len(cluster.require(admin, topics.topic).partitions)
        self._topic_admin = TopicAdmin(connection, admin, worker.new_topics)
        self.targets = self._topic_admin.provide(topics, worker.predictions, changelogs=True)
        self._changelogs = list(map(topics.changelog, TABLES))
        outputs = [name for name, _ in self.targets.values()]
        self._ids = cluster.topic_ids(admin, [topics.topic, *self._changelogs, *outputs])
        self._id = self._ids[topics.topic]
        # A partition that joins a running group is read whole, whatever `start` says.
        skips = worker.start == "latest" and not self._committed(*range(self._partitions))
        self._start_at_end = range(self._partitions if skips else 0)

    def refresh(self, partitions: list[int]) -> None:
        """Refresh `bounds`, and follow new partitions. Raises KafkaException in an outage."""
        self._admin.poll(0)
        count = len(cluster.require(self._admin, self.topics.topic, _PATIENCE).partitions)
        ids = cluster.topic_ids(self._admin, list(self._ids), _PATIENCE)
        for name, known in self._ids.items():
            if ids.get(name) != known:
                holds_state = name in (self.topics.topic, *self._changelogs)
                cure = f"The state is lost: {RESET}" if holds_state else "A restart creates it"
                raise UserError(f"Topic {name} was deleted while the worker ran. {cure}.")
        if count > self._partitions:
            self._topic_admin.provide(self.topics, changelogs=True)
            self._partitions = count
        self.bounds |= cluster.bounds(self._admin, self.topics.topic, partitions, _PATIENCE)

    def first_checkpoint(self, partition: int, found: Entries) -> Checkpoint:
        """For a partition with no state, unless the group's offsets show that it had some."""
        if self._committed(partition):
            raise UserError(
                f"Group {self.topics.group_id} has read partition {partition} before, but "
                f"{self.topics.changelog('model')} holds no state for it. Restore the changelog "
                f"topics, choose another --group, or {RESET}."
            )
        start, end = self._fresh_bounds(partition)
        offset = end if partition in self._start_at_end else start
        log.info("No saved state; starting empty", partition=partition, offset=offset)
        origin = {"topic": self.topics.topic, "topic_id": self._id}
        return Checkpoint.blank(partition, found, generation=1, next_offset=offset, **origin)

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

    def check(self, partition: int, commit: Commit) -> None:
        """Refuse state that was not built from this topic."""
        topic = self.topics.topic
        if commit.topic != topic:
            raise UserError(
                f"Group {self.topics.group_id} holds the state of topic {commit.topic}, "
                f"not {topic}. Choose another --group."
            )
        if commit.topic_id != self._id:
            raise UserError(f"Topic {topic} was made anew since its state was saved: {RESET}.")
        if commit.next_offset > self._fresh_bounds(partition).end:
            raise self.truncated(partition, commit.next_offset)

    def truncated(self, partition: int, next_offset: int) -> UserError:
        return UserError(
            f"Partition {partition} of {self.topics.topic} ends before offset {next_offset}, "
            f"where its state resumes. It was truncated or made anew: {RESET}."
        )

    def count_lost(self, partition: int, start: int, end: int) -> int:
        """Offsets of a gap that retention deleted. Transactions and compaction leave gaps too."""
        if end - start > 1:  # Each transaction leaves a gap of one, too common to ask about.
            try:
                self._fresh_bounds(partition)
            except KafkaException:
                log.warning("Cannot tell why offsets are missing", partition=partition, first=start)
        lost = max(0, min(end, self.bounds[partition].start) - start)
        if lost:
            span = {"first": start, "last": start + lost - 1, "count": lost}
            log.warning(
                "Retention deleted records before they were read", partition=partition, **span
            )
        return lost

    def _fresh_bounds(self, partition: int) -> cluster.Bounds:
        self.bounds |= cluster.bounds(self._admin, self.topics.topic, [partition])
        return self.bounds[partition]

    def _committed(self, *partitions: int) -> dict[int, int]:
        with cluster.reader(self.connection, self.topics.group_id) as consumer:
            return cluster.group_offsets(consumer, self.topics.topic, partitions)
