"""Keeps a partition's spool in Kafka, so that another worker can recover it onto an empty disk.

A block never changes. Its entries are named OWNER/SNAPSHOT/BLOCK/PIECE/PIECES, so no name is used
twice, and a late deletion cannot hit a block that has been written again.
"""

from collections.abc import Iterable, Iterator

from cmdrift.state.codec import StateError
from cmdrift_worker.processing.spool import DiskSpool
from cmdrift_worker.state.checkpoints import CHUNK_BYTES, Commit


class SpoolChangelog:
    def __init__(self, entries: Iterable[tuple[bytes, bytes | None]] = ()) -> None:
        """`entries` are the changelog's, in order."""
        self.spool = DiskSpool()
        self._names: dict[bytes, list[bytes]] = {}  # of the entries of each stored block
        self._unused: list[bytes] = []  # names
        self._load(entries)

    def require(self, keys: set[bytes]) -> None:
        if not keys <= self._names.keys():
            raise StateError("the state is damaged: some of its waiting records are missing")

    def additions(self, keys: set[bytes], commit: Commit) -> Iterator[tuple[bytes, bytes]]:
        """The entries to store before a snapshot that refers to these blocks."""
        for key in keys - self._names.keys():
            data = self.spool.get(key)
            starts = range(0, len(data), CHUNK_BYTES)
            copy = f"{commit.owner}/{commit.snapshot}/{key.hex()}"
            self._names[key] = [f"{copy}/{at}/{len(starts)}".encode() for at in range(len(starts))]
            for name, start in zip(self._names[key], starts, strict=True):
                yield name, data[start : start + CHUNK_BYTES]

    def keep_only(self, keys: set[bytes]) -> list[bytes]:
        """Drop all other blocks from the disk. Gives the entries that may be deleted."""
        self.spool.keep_only(keys)
        unused, self._unused = self._unused, []
        return unused + [n for key in self._names.keys() - keys for n in self._names.pop(key)]

    def _load(self, entries: Iterable[tuple[bytes, bytes | None]]) -> None:
        unfinished: dict[bytes, dict[bytes, bytes]] = {}  # by copy and name
        copies: dict[bytes, dict[bytes, list[bytes]]] = {}  # by key and copy, the names
        for name, value in entries:
            copy, _, count = name.rsplit(b"/", 2)
            key = bytes.fromhex(copy.rpartition(b"/")[2].decode())
            if value is None:
                unfinished.pop(copy, None)
                if copies.get(key, {}).pop(copy, None) and not copies[key]:
                    self.spool.remove(key)
                continue
            pieces = unfinished.setdefault(copy, {})
            pieces[name] = value
            if len(pieces) == int(count):
                whole = b"".join(unfinished.pop(copy).values())
                if self.spool.put(whole) == key:
                    copies.setdefault(key, {})[copy] = list(pieces)
        for key, found in copies.items():
            if found:
                *older, self._names[key] = found.values()
                self._unused += (name for names in older for name in names)
        self._unused += (name for pieces in unfinished.values() for name in pieces)
