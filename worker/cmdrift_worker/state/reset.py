"""Replaces a group's state by an empty checkpoint of a higher generation."""

import time
from collections.abc import Mapping

from confluent_kafka import ConsumerGroupState, TopicPartition

from cmdrift.state.codec import StateError
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.settings.topics import Topics, TopicSettings
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpoints import Checkpoint, Commit, Entries, Slot, newest

_IDLE = (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)


class Reset:
    def __init__(self, connection: Connection, topics: Topics) -> None:
        self._connection, self._topics = connection, topics
        self._admin = cluster.connect(connection)
        partitions = list(cluster.require(self._admin, topics.topic).partitions)
        with cluster.reader(connection, topics.group_id) as consumer:
            self._committed = cluster.group_offsets(consumer, topics.topic, partitions)
        if not (self._committed or cluster.describe(self._admin, topics.changelog("model"))):
            raise UserError(f"Group {topics.group_id} has no state to drop. Check --group.")

    def require_no_workers(self) -> None:
        group = self._topics.group_id
        groups = self._admin.list_consumer_groups(request_timeout=cluster.TIMEOUT).result().valid
        if any(each.group_id == group and each.state not in _IDLE for each in groups):
            raise UserError(
                f"Group {group} has running workers. Stop them first; "
                "one that was killed leaves after its session timeout."
            )

    def apply(self, resume_at: str, new_topics: TopicSettings) -> tuple[int, dict[int, int]]:
        """Gives the new generation, and the offset at which each partition resumes."""
        self.require_no_workers()
        topics = self._topics
        TopicAdmin(self._connection, self._admin, new_topics).provide(topics, changelogs=True)
        source_id = cluster.topic_ids(self._admin, [topics.topic])[topics.topic]
        partitions = cluster.require(self._admin, topics.topic).partitions
        bounds = cluster.bounds(self._admin, topics.topic, sorted(partitions))
        found = {number: read_changelogs(self._connection, topics, number) for number in bounds}
        commits = {number: self._last_commit(number, found[number]) for number in bounds}
        generation = self._next_generation(commits)
        offsets = {}
        with Sender(self._connection, cluster.TIMEOUT) as sender:
            for number, (start, end) in bounds.items():
                current = self._committed.get(number, start)
                if commit := commits[number]:
                    current = commit.next_offset if commit.topic_id == source_id else start
                current = current if start <= current <= end else start
                offsets[number] = {"current": current, "earliest": start, "latest": end}[resume_at]
                blank = Checkpoint.blank(
                    number,
                    found[number],
                    topic=topics.topic,
                    topic_id=source_id,
                    generation=generation,
                    next_offset=offsets[number],
                )
                self._write(sender, number, blank.commit_entry())
                self._write(sender, number, dict.fromkeys(found[number]))
        places = [TopicPartition(topics.topic, *place) for place in offsets.items()]
        with cluster.reader(self._connection, topics.group_id) as consumer:
            consumer.commit(offsets=places, asynchronous=False)
        return generation, offsets

    def _last_commit(self, partition: int, found: Entries) -> Commit | None:
        try:
            checkpoint = newest(partition, found)
        except StateError:
            return None
        if checkpoint and (topic := checkpoint.commit.topic) != self._topics.topic:
            raise UserError(f"Group {self._topics.group_id} holds the state of topic {topic}.")
        return checkpoint.commit if checkpoint else None

    @staticmethod
    def _next_generation(commits: dict[int, Commit | None]) -> int:
        known = [commit.generation for commit in commits.values() if commit]
        if known:
            return max(known) + 1
        return int(time.time())  # The last is unknown, and no count of resets gets this high.

    def _write(self, sender: Sender, partition: int, entries: Mapping[Slot, bytes | None]) -> None:
        for slot, value in entries.items():
            sender.send(self._topics.changelog(slot.table), partition, slot.key, value)
        sender.flush()
