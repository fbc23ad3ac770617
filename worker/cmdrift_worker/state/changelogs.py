"""The tables' changelogs, read without Faust."""

from contextlib import closing

from cmdrift_worker.kafka.cluster import read_compacted, reader
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import TABLES, Topics
from cmdrift_worker.state.checkpoints import Entries, Slot


def read_changelogs(connection: Connection, topics: Topics, partition: int) -> Entries:
    """What the tables hold for a partition."""
    with closing(reader(connection, topics.group_id)) as consumer:
        return {
            Slot(name, key): value
            for name in TABLES
            for key, value in read_compacted(consumer, topics.changelog(name), partition).items()
        }
