"""Replaces a group's state by an empty checkpoint of a higher generation."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import get_args

from confluent_kafka import ConsumerGroupState, KafkaException, TopicPartition

from cmdrift.features.values import Problem
from cmdrift.state.codec import StateError
from cmdrift_worker.errors import UserError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.output_writer import OutputWriter
from cmdrift_worker.kafka.sender import Sender
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.kafka.topics import TopicAdmin
from cmdrift_worker.processing.collector import OutputCollector
from cmdrift_worker.processing.messages import to_messages
from cmdrift_worker.processing.outputs import Counts, Outputs
from cmdrift_worker.processing.topology import Stage
from cmdrift_worker.settings.processing import RegistrySettings, Settings
from cmdrift_worker.settings.topics import WAITING, Topics, TopicSettings
from cmdrift_worker.state.changelogs import read_changelogs, read_log, read_waiting
from cmdrift_worker.state.checkpointer import task_as_saved
from cmdrift_worker.state.checkpoints import Checkpoint, Commit, Slot, last_commit, newest
from cmdrift_worker.state.layout import GroupLayout
from cmdrift_worker.state.unsettled import Unsettled

_IDLE = (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)
_DROPPED = Problem("reset", None, "its group was reset while it waited")


class Reset:
    """Drops nothing before `apply`. It holds one partition's state at a time."""

    def __init__(
        self,
        connection: Connection,
        topics: Topics,
        new_topics: TopicSettings,
        registry: RegistrySettings,
        resume_at: str = "current",
        labels_topic: str | None = None,
    ) -> None:
        self._connection, self._topics, self._registry = connection, topics, registry
        self._admin = admin = cluster.connect(connection)
        self._numbers = sorted(cluster.require(admin, topics.topic).partitions)
        committed = self._committed(topics.topic)
        if not (committed or cluster.describe(admin, topics.changelog("model"))):
            raise UserError(f"Group {topics.group_id} has no state to drop. Check --group.")
        if labels_topic:
            cluster.require(admin, labels_topic, flag="--labels-topic")
        self._require_no_workers()
        self._targets = TopicAdmin(connection, admin, new_topics).provide(topics, changelogs=True)
        self._as_read = self._bounds(topics.changelog("model"))
        self._relays = {stage: self._bounds(topics.relay(stage)) for stage in get_args(Stage)}
        self._source_id = cluster.topic_ids(admin, [topics.topic])[topics.topic]

        self._commits: dict[int, Commit] = {}
        self._saved_labels: str | None = None
        self._stream_by = ""
        for number in self._numbers:
            self._read_commit(number)
        if not self._stream_by:  # Only the relay can still show that partitions were merged.
            was_merged = any(end for _, end in self._relays["learn"].values())
            self._stream_by = "topic" if was_merged else "partition"
        known = [commit.generation for commit in self._commits.values()]
        # If the last is unknown, no count of resets gets as high as the time.
        self._generation = max(known) + 1 if known else int(time.time())
        self._labels = labels_topic or self._saved_labels

        held = self._held()
        self._unsettled = Unsettled(self._unchanged(held), resume_at, self._is_compacted())
        self._unreadable: dict[int, str] = {}  # by partition, the cause
        for number in self._numbers:
            self._survey(number, has_read=number in committed)
        self._offsets = self._resume(held, resume_at, committed)  # by origin

    def consequences(self) -> list[str]:
        """What will become of the records and labels that wait."""
        lines = [
            f"Partition {number} cannot be read ({cause.rstrip('.')}), so what waits there can be "
            "neither counted nor dead-lettered. --resume-at earliest reads the topics again."
            for number, cause in self._unreadable.items()
        ]
        if waiting := self._unsettled.waiting:
            dropped = sum(1 for _ in self._unsettled.dropped())
            lines.append(
                f"Of {waiting:,} waiting records and labels, {waiting - dropped:,} will be read "
                f"again, and {dropped:,} will go to {self._topics.output('dead_letters')}."
            )
        return lines

    def outcome(self) -> str:
        source = ", ".join(f"{n}:{at}" for n, at in self._offsets.items() if n >= 0)
        labels = ", ".join(f"{~n}:{at}" for n, at in self._offsets.items() if n < 0)
        labels = labels and f", and in {self._labels} at {labels}"
        return (
            f"Generation {self._generation} will start at {source} (partition:offset){labels}. "
            f"Its streams are by {self._stream_by}, unless a worker has another --stream-by."
        )

    def apply(self) -> None:
        """Nothing is dropped until the dead letters and the offsets are stored."""
        topics = self._topics
        self._require_no_workers()
        if self._bounds(topics.changelog("model")) != self._as_read:
            raise UserError("A worker has changed the state meanwhile. Run the reset again.")
        with Sender(self._connection, cluster.TIMEOUT) as sender:
            self._dead_letter(OutputWriter(sender, self._targets))
            self._commit_offsets()
            blanks, stale = {}, {}
            for number in self._numbers:
                found = read_changelogs(self._connection, topics, number)
                blanks[number] = Checkpoint.blank(number, found, **self._origin(number))
                stale[number] = dict.fromkeys(found)
            # All at once, since one partition's state may say where another must resume.
            self._write(sender, {n: blank.commit_entry() for n, blank in blanks.items()})
            self._write(sender, stale)
            for number in self._numbers:
                for name, value in read_waiting(self._connection, topics, number):
                    if value is not None:
                        sender.send(topics.changelog(WAITING), number, name, None)
            sender.flush()
        for stage, bounds in self._relays.items():
            for number, (_, end) in bounds.items():
                with suppress(KafkaException):  # The Delete ACL is optional.
                    cluster.delete_before(self._admin, topics.relay(stage), number, end)

    def _require_no_workers(self) -> None:
        group = self._topics.group_id
        groups = self._admin.list_consumer_groups(request_timeout=cluster.TIMEOUT).result().valid
        if any(each.group_id == group and each.state not in _IDLE for each in groups):
            raise UserError(
                f"Group {group} has running workers. Stop them first; "
                "one that was killed leaves after its session timeout."
            )

    def _read_commit(self, number: int) -> None:
        found = read_changelogs(self._connection, self._topics, number)
        if (commit := last_commit(found)) is None:
            return
        if commit.topic != self._topics.topic:
            raise UserError(
                f"Group {self._topics.group_id} holds the state of topic {commit.topic}."
            )
        stream_by = commit.stream_by
        with suppress(StateError):
            if checkpoint := newest(number, found):
                commit, stream_by = checkpoint.commit, GroupLayout.of(checkpoint).stream_by
                if checkpoint.sections:
                    labels = checkpoint.header().settings.get("labels_topic")
                    self._saved_labels = self._saved_labels or labels
        self._commits[number], self._stream_by = commit, self._stream_by or stream_by

    def _held(self) -> dict[int, cluster.Bounds]:
        labels = self._bounds(self._labels) if self._labels else {}
        source = cluster.bounds(self._admin, self._topics.topic, self._numbers)
        return source | {~number: bounds for number, bounds in labels.items()}

    def _unchanged(self, held: dict[int, cluster.Bounds]) -> dict[int, cluster.Bounds]:
        """Those of the very topics that the state was built from."""
        saved, labels = self._commits.values(), self._labels
        labels_id = cluster.topic_ids(self._admin, [labels]).get(labels) if labels else None
        has_source = all(commit.topic_id == self._source_id for commit in saved)
        has_labels = all(commit.labels_id in ("", labels_id) for commit in saved)
        return {n: each for n, each in held.items() if (has_source if n >= 0 else has_labels)}

    def _is_compacted(self) -> bool:
        """Then a record may be gone, though its offset is within the topic's bounds."""
        names = filter(self._bounds, filter(None, (self._topics.topic, self._labels)))
        configs = filter(None, (cluster.topic_config(self._admin, name) for name in names))
        return any("compact" in config["cleanup.policy"].value for config in configs)

    def _survey(self, number: int, has_read: bool) -> None:
        try:
            found = read_changelogs(self._connection, self._topics, number)
            if checkpoint := newest(number, found):
                self._add_unsettled(checkpoint)
            elif has_read:
                raise StateError("its state is missing")
        except KafkaException:
            raise
        except Exception as error:  # A reset is the way out of a fault of ours too.
            is_worded = isinstance(error, StateError | UserError)
            self._unreadable[number] = str(error) if is_worded else repr(error)

    def _add_unsettled(self, checkpoint: Checkpoint) -> None:
        number, group = checkpoint.partition, (self._connection, self._topics)
        waiting = read_waiting(*group, number)
        task = task_as_saved(checkpoint, waiting, Settings(registry=self._registry))
        self._unsettled.add_waiting(task)
        for stage, bounds in self._relays.items():
            start = checkpoint.commit.relay_offsets.get(stage, 0)
            is_behind = number in bounds and start < bounds[number].end
            unread = read_log(*group, self._topics.relay(stage), number, start)
            self._unsettled.add_relayed(task, stage, unread if is_behind else ())

    def _resume(
        self, held: dict[int, cluster.Bounds], resume_at: str, committed: dict[int, int]
    ) -> dict[int, int]:
        if resume_at != "current":
            return {n: end if resume_at == "latest" else start for n, (start, end) in held.items()}
        # Where partitions are merged, the group's offsets say how far the merge had got.
        known = [*committed.items()] if self._unreadable else []
        known += [(number, commit.next_offset) for number, commit in self._commits.items()]
        if self._labels:
            known += [(~number, at) for number, at in self._committed(self._labels).items()]
        for origin, offset in known:
            self._unsettled.resume_by(origin, offset)
        return {n: self._unsettled.offsets.get(n, start) for n, (start, _) in held.items()}

    def _dead_letter(self, writer: OutputWriter) -> None:
        names = self._topics.topic, self._saved_labels or ""
        for source, stream in self._unsettled.dropped():
            collector = OutputCollector(Outputs(self._generation - 1, 0), Counts(), *names)
            collector.dead_letter(source, _DROPPED, stream)
            (message,) = to_messages(collector.outputs)
            writer.write(collector.outputs.dead_letters[0].partition, message)
        writer.flush()

    def _commit_offsets(self) -> None:
        source, labels = self._topics.topic, self._labels or ""
        places = [
            TopicPartition(source if origin >= 0 else labels, max(origin, ~origin), offset)
            for origin, offset in self._offsets.items()
        ]
        with cluster.reader(self._connection, self._topics.group_id) as consumer:
            consumer.commit(offsets=places, asynchronous=False)

    def _origin(self, number: int) -> dict[str, object]:
        """What a blank commit record says."""
        relays = self._relays.items()
        return {
            "topic": self._topics.topic,
            "topic_id": self._source_id,
            "generation": self._generation,
            "next_offset": self._offsets[number],
            "stream_by": self._stream_by,
            "relay_offsets": {stage: ends[number].end for stage, ends in relays if number in ends},
        }

    def _write(self, sender: Sender, partitions: Mapping[int, Mapping[Slot, bytes | None]]) -> None:
        for number, entries in partitions.items():
            for slot, value in entries.items():
                sender.send(self._topics.changelog(slot.table), number, slot.key, value)
        sender.flush()

    def _bounds(self, topic: str) -> dict[int, cluster.Bounds]:
        """Empty if there is no such topic."""
        found = cluster.describe(self._admin, topic)
        return cluster.bounds(self._admin, topic, sorted(found.partitions)) if found else {}

    def _committed(self, topic: str) -> dict[int, int]:
        if not (numbers := self._bounds(topic)):
            return {}
        with cluster.reader(self._connection, self._topics.group_id) as consumer:
            return cluster.group_offsets(consumer, topic, numbers)
