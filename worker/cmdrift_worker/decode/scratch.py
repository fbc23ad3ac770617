"""A temporary SQLite database in TMPDIR, for what may not fit in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from cmdrift_worker.errors import UserError


def scratch_database(tables: str) -> sqlite3.Connection:
    """Its file has no name, so it goes with the process, however that ends."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(
        f"PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; {tables}"
    )
    return database


@contextmanager
def keeping_on_disk(what: str) -> Iterator[None]:
    """Turn a full or unwritable disk into a UserError."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise UserError(
            f"Cannot keep {what} on disk: {error}. Set TMPDIR to a folder with room."
        ) from error
