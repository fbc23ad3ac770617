"""Keeps waiting records on disk, in a temporary SQLite file that goes with the process."""

import hashlib
import sqlite3
from collections.abc import Container
from functools import cached_property
from typing import Any

from cmdrift.state.codec import StateError
from cmdrift_worker.errors import UserError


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
        database = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        database.executescript(
            "PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;"
            "CREATE TABLE blocks (key BLOB PRIMARY KEY, data BLOB)"
        )
        return database

    def _run(self, statement: str, *values: bytes) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Cannot keep waiting records on disk: {error}. Set TMPDIR to a folder with room."
            ) from error
