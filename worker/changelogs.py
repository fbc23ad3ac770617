"""The tables' changelogs, read without Faust."""

from contextlib import closing

from worker.checkpoints import Entries, Slot
from worker.kafka.cluster import read_compacted, reader
from worker.kafka.settings import TABLES, Connection, Topics


def read_changelogs(connection: Connection, topics: Topics, partition: int) -> Entries:
    """What the tables hold for a partition."""
    with closing(reader(connection, topics.group_id)) as consumer:
        return {
            Slot(name, key): value
            for name in TABLES
            for key, value in read_compacted(consumer, topics.changelog(name), partition).items()
        }
