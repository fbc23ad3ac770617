"""The Faust tables w_p, w_c and model, written with acknowledgement."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import faust
from faust.types import TP

from cmdrift_worker.settings.topics import TABLES, Topics
from cmdrift_worker.state.checkpoints import Entries, Slot


class Tables:
    """Each key starts with its partition's number and a slash."""

    def __init__(self, app: faust.App, topics: Topics, on_recovery: Callable[[], None]) -> None:
        async def on_changelog_event(_: object) -> None:
            on_recovery()

        self._topics = topics
        self._tables: dict[str, Any] = {
            name: app.Table(
                name,
                key_type=bytes,
                value_type=bytes,
                recovery_buffer_size=16,  # Values are large.
                on_changelog_event=on_changelog_event,
            )
            for name in TABLES
        }

    def keep(self, assignment: set[TP]) -> set[int]:
        """Forget what is no longer assigned. Gives the partitions held in every table."""
        held = []
        for name, table in self._tables.items():
            numbers = {
                tp.partition for tp in assignment if tp.topic == self._topics.changelog(name)
            }
            prefixes = tuple(map(_prefix, numbers))
            for key in [key for key in table.data if not (key and key.startswith(prefixes))]:
                del table.data[key]
            held.append(numbers)
        return set.intersection(*held)

    def read(self, partition: int) -> Entries:
        prefix = _prefix(partition)
        return {
            Slot(name, key): value
            for name, table in self._tables.items()
            for key, value in table.data.items()
            if key.startswith(prefix)
        }

    def blank(self, slots: Iterable[Slot]) -> None:
        """Free the memory of entries that are about to be deleted."""
        for name, key in slots:
            self._tables[name].data[key] = b""

    async def write(self, partition: int, entries: Mapping[Slot, bytes | None]) -> int:
        """Return, with the bytes written, once the broker has them all. None deletes."""
        sent = (
            self._tables[slot.table].send_changelog(partition, slot.key, value)
            for slot, value in entries.items()
        )
        await asyncio.gather(*sent)
        for (name, key), value in entries.items():
            if value is None:
                self._tables[name].data.pop(key, None)
            else:
                self._tables[name].data[key] = value
        return sum(len(slot.key) + len(value or b"") for slot, value in entries.items())


def _prefix(partition: int) -> bytes:
    return b"%d/" % partition
