"""Keeps waiting records on disk, in a temporary SQLite file that goes with the process."""

import hashlib
import sqlite3
from collections.abc import Container
from functools import cached_property
from typing import Any

from cmdrift.state.codec import StateError
from cmdrift_worker.decode.scratch import keeping_on_disk, scratch_database


class DiskSpool:
    def __init__(self) -> None:
        self.sizes: dict[bytes, int] = {}  # by key
        self._kept = 0

    @property
    def has_doubled(self) -> bool:
        """Since `keep_only`."""
        return len(self.sizes) > 2 * self._kept

    def put(self, data: bytes) -> bytes:
        key = hashlib.sha256(data).digest()[:16]
        if key not in self.sizes:
            self._run("INSERT INTO blocks VALUES (?, ?)", key, data)
            self.sizes[key] = len(data)
        return key

    def get(self, key: bytes) -> bytes:
        if key not in self.sizes:
            raise StateError("the state is damaged: some of its waiting records are missing")
        data: bytes = self._run("SELECT data FROM blocks WHERE key = ?", key)[0][0]
        return data

    def remove(self, key: bytes) -> None:
        self._run("DELETE FROM blocks WHERE key = ?", key)
        del self.sizes[key]

    def keep_only(self, keys: Container[bytes]) -> None:
        for key in [key for key in self.sizes if key not in keys]:
            self.remove(key)
        self._kept = len(self.sizes)

    @cached_property
    def _database(self) -> sqlite3.Connection:
        database = scratch_database("CREATE TABLE blocks (key BLOB PRIMARY KEY, data BLOB)")
        database.isolation_level = None  # Each statement is committed by itself.
        return database

    def _run(self, statement: str, *values: bytes) -> list[Any]:
        with keeping_on_disk("waiting records"):
            return self._database.execute(statement, values).fetchall()
