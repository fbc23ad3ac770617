"""The tables' changelogs, read without Faust."""

from collections.abc import Iterable, Iterator

from cmdrift_worker.kafka.cluster import read_all, reader
from cmdrift_worker.kafka.settings import Connection
from cmdrift_worker.settings.topics import TABLES, WAITING, Topics
from cmdrift_worker.state.checkpoints import Entries, Slot


def read_changelogs(
    connection: Connection, topics: Topics, partition: int, tables: Iterable[str] = TABLES
) -> Entries:
    """What the tables hold for a partition."""
    with reader(connection, topics.group_id) as consumer:
        latest = {
            Slot(name, key): value
            for name in sorted(tables)  # `model` first: its commit then counts only stored chunks
            for key, value in read_all(consumer, topics.changelog(name), partition)
        }
    return {slot: value for slot, value in latest.items() if value is not None}


def read_waiting(
    connection: Connection, topics: Topics, partition: int
) -> Iterator[tuple[bytes, bytes | None]]:
    """The entries of the waiting records' changelog."""
    return read_log(connection, topics, topics.changelog(WAITING), partition)


def read_log(
    connection: Connection, topics: Topics, name: str, partition: int, start: int | None = None
) -> Iterator[tuple[bytes, bytes | None]]:
    """A partition of one of the group's topics, which may be far more than memory holds."""
    with reader(
        connection,
        topics.group_id,
        {"queued.max.messages.kbytes": 16_384, "fetch.queue.backoff.ms": 10},
    ) as consumer:
        yield from read_all(consumer, name, partition, start)
