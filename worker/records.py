"""Records after decoding: the same, whether they came from Kafka or from a file."""

import hashlib
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple

from cmdrift.features.rows import Features, pick, take
from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.results import Label
from worker.outputs import Batch

NO_KEY = "(no key)"


class Source(NamedTuple):
    """What a dead letter needs of a record."""

    offset: int
    original: bytes


class Records(NamedTuple):
    """Readable records, by column."""

    batch: Batch  # where their bytes and timestamps can be looked up
    offsets: Sequence[int]
    ids: list[str]
    features: Features
    labels: list[Label | None]
    user_predictions: list[Label | None] | None  # None if no record has one

    def take(self, rows: range | list[int]) -> "Records":
        if len(rows) == len(self.offsets):
            return self
        return Records(
            self.batch,
            pick(self.offsets, rows),
            pick(self.ids, rows),
            take(self.features, rows),
            pick(self.labels, rows),
            self.user_predictions and pick(self.user_predictions, rows),
        )


class Decoded(NamedTuple):
    """A batch after decoding."""

    records: Records
    streams: list[str] | None  # of each record; None if the partition is one stream
    refused: list[tuple[int, Problem]]  # by offset
    tombstones: int = 0


def any_of(predictions: list[Label | None]) -> list[Label | None] | None:
    return predictions if predictions.count(None) < len(predictions) else None


def source_at(batch: Batch, offset: int) -> Source:
    return Source(offset, batch.values[bisect_left(batch.offsets, offset)] or b"")


def timestamp_at(batch: Batch, offset: int) -> int | None:
    return batch.timestamps[bisect_left(batch.offsets, offset)] if batch.timestamps else None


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
