"""Takes a row out of Kafka Connect's JSON wrapper and Debezium's change event."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from cmdrift_worker.decode.formats.json import converter, parse_all, parse_json
from cmdrift_worker.decode.formats.numbers import Convert, variable_scale

_WRAPPER = frozenset({"schema", "payload"})
_EVENT = frozenset(
    {"op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns"}
    | {"message", "updateDescription", "patch", "filter"}  # PostgreSQL's and MongoDB's own
)
_DELETED = "__deleted"  # in an event that Debezium's ExtractNewRecordState has flattened
ENVELOPE_MARKS = frozenset({"op", "payload", _DELETED})  # An envelope has one of these fields.
DELETION = object()
_PAYLOAD = b'"payload":'


def may_be_envelope(message: dict[str, Any]) -> bool:
    """Goes by field names alone, so it says the same of all messages of one shape."""
    if "op" in message and _EVENT.issuperset(message):
        return True
    return _DELETED in message or ("payload" in message and message.keys() == _WRAPPER)


def read_json(values: Sequence[bytes], label_path: str) -> list[Any]:
    """Parse and `unwrap`. A schema that all these messages begin with is parsed only once."""
    if values[0].startswith(b'{"schema":'):
        with suppress(ValueError, RecursionError):
            head = values[0][: values[0].index(_PAYLOAD) + len(_PAYLOAD)]
            convert = _converter_in(head)
            if all(value.startswith(head) and value.endswith(b"}") for value in values):
                payloads = parse_all([value[len(head) : -1] for value in values])
                return [_row_in(payload, convert, label_path) for payload in payloads]
    return [unwrap(message, label_path) for message in parse_all(values)]


def unwrap(message: Any, label_path: str) -> Any:
    """The row, or DELETION. Any other message comes back as it is.

    A layer stays if the label's path leads through it, as `payload.label` and `after.label` do.
    """
    if type(message) is not dict or not may_be_envelope(message):
        return message
    if not _is_wrapper(message):
        return _changed_row(message, label_path.partition(".")[0])
    convert = _converter_of(msgspec.json.encode(message["schema"]))
    return _row_in(message["payload"], convert, label_path)


def _row_in(payload: Any, convert: Convert | None, label_path: str) -> Any:
    head, _, rest = label_path.partition(".")
    stays = head.lower() == "payload"
    row = _parsed(convert(payload) if convert else payload)
    if isinstance(row, dict):
        row = _changed_row(row, rest.partition(".")[0] if stays else head)
    return DELETION if row is None or row is DELETION else {"payload": row} if stays else row


def _is_wrapper(message: dict[str, Any]) -> bool:
    match message:
        case {"schema": None, "payload": dict() | None} | {
            "schema": {"type": "struct", "fields": _}
        }:
            return message.keys() == _WRAPPER
        case {"schema": {"type": "map" | "string", "optional": bool()}}:
            return message.keys() == _WRAPPER
    return False


def _changed_row(event: dict[str, Any], label_head: str) -> Any:
    if event.get(_DELETED) in ("true", True):
        return DELETION
    if not _EVENT.issuperset(event) or (head := label_head.lower()) in ("op", "before"):
        return event
    operation, row = event.get("op"), event.get("after")
    if operation in ("d", "t", "m") and not row:  # delete, truncate, log message
        return DELETION
    if operation not in ("c", "r", "u") or type(row := _parsed(row)) is not dict:
        return event  # It is no create, snapshot or update.
    if dict in map(type, row.values()):
        row = {name: variable_scale(v) if type(v) is dict else v for name, v in row.items()}
    return event | {"after": row} if head == "after" else row


def _parsed(row: Any) -> Any:
    """MongoDB's connector, the collector router and file sources send their JSON as a string."""
    return parse_json(row.encode()) if isinstance(row, str) and row.startswith("{") else row


@lru_cache(maxsize=16)
def _converter_in(head: bytes) -> Convert | None:
    """From a message up to its payload. Raises ValueError unless that makes it a wrapper."""
    message = parse_json(head + b"null}")
    if not (_is_wrapper(message) and message["schema"]):
        raise ValueError("it is no wrapper")
    return converter(message["schema"])


@lru_cache(maxsize=16)
def _converter_of(schema: bytes) -> Convert | None:
    return converter(parse_json(schema))
