"""A batch of records before and after decoding, whether from Kafka or from a file."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cmdrift.features.rows import pick
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.numeric.arrays import Ints
from cmdrift.stream.records import Records, Source

NO_KEY = "(no key)"
AT_ONCE = 256  # messages that are read together, and then stay in the processor's cache


class Batch(NamedTuple):
    """Records of one partition, in rising offsets."""

    offsets: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]  # None is a tombstone
    timestamps: Sequence[int | None]  # milliseconds

    @classmethod
    def joined(cls, batches: list["Batch"]) -> "Batch":
        columns: list[list[Any]] = [[] for _ in cls._fields]
        for batch in batches:
            for column, values in zip(columns, batch, strict=True):
                column += values
        return cls._make(columns)

    def take(self, rows: range | list[int]) -> "Batch":
        if len(rows) == len(self.offsets):
            return self
        return Batch._make(column and pick(column, rows) for column in self)

    def original(self, offset: int) -> bytes:
        return self.values[bisect_left(self.offsets, offset)] or b""

    def cut(self, start: int, stop: int | None) -> "Batch":
        return Batch._make(column[start:stop] for column in self)


class Decoded(NamedTuple):
    """A batch after decoding."""

    records: Records  # those that could be read
    refused: list[tuple[Source, Problem]]
    tombstones: list[int]  # their offsets
    last_offset: int | None = None  # None if it is of several partitions
    merge_times: Ints | None = None  # where a merge is not to go by the records' own times


def salvaged(read: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
    """Read some items together. In the place of each that cannot be read stands its error.

    >>> failures(salvaged(lambda some: [1 / each for each in some], [2, 0, 4]))
    [1]
    """
    try:
        return read(items)
    except Exception as error:  # Each format's library has errors of its own.
        if len(items) == 1:
            return [error.with_traceback(None)]
    step = -(-len(items) // 16)
    parts = (items[start : start + step] for start in range(0, len(items), step))
    return [each for part in parts for each in salvaged(read, part)]


def failures(results: list[Any]) -> list[int]:
    """The places of the errors among what was `salvaged`."""
    if not any(issubclass(kind, Exception) for kind in set(map(type, results))):
        return []
    return [at for at, each in enumerate(results) if isinstance(each, Exception)]


def to_id(value: Any, path: str) -> str | None:
    """An ID as text, so that 17 and "17" are one ID. None if there is none."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or value != value or value == "":
        return None
    if not isinstance(value, str | int | float) or len(text := str(value)) > MAX_TEXT:
        detail = f"must be a number or text of up to {MAX_TEXT} characters, not {quoted(value)}"
        raise BadRow("bad_id", path, f"{quoted(path)} {detail}")
    return text


def stream_name(key: object) -> str:
    """A stream's name from a Kafka key or a cell. A long one is cut, and ends in its hash."""
    if key is None or key in ("", b""):
        return NO_KEY
    name = key.decode(errors="backslashreplace") if isinstance(key, bytes) else str(key)
    if len(name) <= MAX_TEXT:
        return name
    return f"{name[:100]}~{hashlib.sha256(name.encode()).hexdigest()[:32]}"
