"""The tables' changelogs, read without Faust."""

from worker.checkpoints import Entries, Slot
from worker.kafka.cluster import read_compacted
from worker.kafka.settings import TABLES, Connection, Topics


def read_changelogs(connection: Connection, topics: Topics, partition: int) -> Entries:
    """What the tables hold for a partition."""
    return {
        Slot(name, key): value
        for name in TABLES
        for key, value in read_compacted(connection, topics.changelog(name), partition).items()
    }
