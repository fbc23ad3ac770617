"""Records after decoding: the same, whether they came from Kafka or from a file."""

import hashlib
from typing import Any, NamedTuple

from cmdrift.features.values import MAX_TEXT, BadRow, Problem, quoted
from cmdrift.stream.records import Records
from worker.outputs import Batch

NO_KEY = "(no key)"


class Decoded(NamedTuple):
    """A batch after decoding."""

    batch: Batch
    records: Records  # those that could be read
    streams: list[str] | None  # of each record; None if the partition is one stream
    refused: list[tuple[int, Problem]]  # by offset
    tombstones: int = 0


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
