"""What an existing group keeps, whatever today's defaults are."""

from typing import NamedTuple

from confluent_kafka.admin import AdminClient

from cmdrift.state.codec import StateError
from cmdrift_worker.kafka import cluster
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import TABLES, Topics
from cmdrift_worker.state.changelogs import read_changelogs
from cmdrift_worker.state.checkpoints import Checkpoint, last_commit, newest


class GroupLayout(NamedTuple):
    stream_by: str = "topic"
    shards: int = 0  # 0 until the group has spread records by ID

    @classmethod
    def of(cls, checkpoint: Checkpoint | None) -> "GroupLayout":
        """Raises StateError."""
        if checkpoint is None:
            return cls()
        commit = checkpoint.commit
        stream_by = checkpoint.header().settings["stream_by"] if checkpoint.sections else None
        return cls(stream_by or commit.stream_by, commit.shards)


def stored_layout(connection: Connection, admin: AdminClient, topics: Topics) -> GroupLayout:
    """That of partition 0, which every group has had from its start."""
    if not all(cluster.describe(admin, topics.changelog(table)) for table in TABLES):
        return GroupLayout()
    # A commit record is always there to read, while a running worker replaces its snapshots.
    commit = last_commit(read_changelogs(connection, topics, 0, ["model"]))
    if commit and (commit.release or not commit.chunks):
        return GroupLayout(commit.stream_by, commit.shards)
    try:  # Release 0.1.0 has `stream_by` only in the snapshot.
        return GroupLayout.of(newest(0, read_changelogs(connection, topics, 0)))
    except StateError:
        return GroupLayout("partition")  # It needs no more topics. Recovery names the damage.
