"""Takes a row out of Kafka Connect's JSON wrapper and Debezium's change event."""

from functools import lru_cache
from typing import Any

import msgspec

from cmdrift_worker.decode.formats.json import converter, parse_json
from cmdrift_worker.decode.formats.numbers import Convert, variable_scale

_WRAPPER = frozenset({"schema", "payload"})
_EVENT = frozenset(
    {"op", "before", "after", "source", "transaction", "ts_ms", "ts_us", "ts_ns"}
    | {"message", "updateDescription", "patch", "filter"}  # PostgreSQL's and MongoDB's own
)
_DELETED = "__deleted"  # in an event that Debezium's ExtractNewRecordState has flattened


def may_be_envelope(message: dict[str, Any]) -> bool:
    """Goes by field names alone, so it says the same of all messages of one shape."""
    if "op" in message and message.keys() <= _EVENT:
        return True
    return _DELETED in message or ("payload" in message and message.keys() == _WRAPPER)


def unwrap(message: dict[str, Any], label_path: str) -> Any:
    """The row, or None for a deletion. Any other message comes back as it is.

    A layer stays if the label's path leads through it, as `payload.label` and `after.label` do.
    """
    head, _, rest = label_path.partition(".")
    if not _is_wrapper(message):
        return _changed_row(message, head)
    payload, schema = message["payload"], message["schema"]
    if convert := _converter_of(msgspec.json.encode(schema)):
        payload = convert(payload)
    stays = head.lower() == "payload"
    row = _parsed(payload)
    if isinstance(row, dict):
        row = _changed_row(row, rest.partition(".")[0] if stays else head)
    return {"payload": row} if stays and row is not None else row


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
        return None
    if not event.keys() <= _EVENT or label_head.lower() in ("op", "before"):
        return event
    match event:
        case {"op": "c" | "r" | "u", "after": dict() | str() as after}:  # create, snapshot, update
            if isinstance(row := _parsed(after), dict):
                row = {name: variable_scale(v) if type(v) is dict else v for name, v in row.items()}
                return event | {"after": row} if label_head.lower() == "after" else row
        case {"op": "d" | "t" | "m"} if not event.get("after"):  # delete, truncate, log message
            return None
    return event


def _parsed(row: Any) -> Any:
    """MongoDB's connector, the collector router and file sources send their JSON as a string."""
    return parse_json(row.encode()) if isinstance(row, str) and row.startswith("{") else row


@lru_cache(maxsize=16)
def _converter_of(schema: bytes) -> Convert | None:
    return converter(parse_json(schema))
