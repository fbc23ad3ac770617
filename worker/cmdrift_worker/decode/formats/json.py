"""JSON: plain, or with a schema of Kafka Connect's or a JSON Schema that says what is a number."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from cmdrift.features.values import BadRow
from cmdrift_worker.decode.formats.numbers import Convert, connect_converter

_decode = msgspec.json.Decoder().decode


def parse_json(value: bytes) -> Any:
    """JSON, with the NaN and Infinity that Python's producers write read as null."""
    try:
        return _decode(value)
    except ValueError:
        try:
            # The round trip also refuses half a surrogate pair, which no output could hold.
            return _decode(msgspec.json.encode(json.loads(value.decode("utf-8-sig"))))
        except ValueError as error:
            raise BadRow("undecodable", None, f"it is not JSON: {str(error)[:200]}") from None


def parse_all(values: Sequence[bytes]) -> list[Any]:
    try:
        return list(map(_decode, values))
    except ValueError:
        return list(map(parse_json, values))


def json_reader(schema: str) -> Callable[[Sequence[bytes]], list[Any]]:
    """Messages are not validated: the schema only tells which of their values are numbers."""
    convert = converter(json.loads(schema))
    return (lambda values: list(map(convert, parse_all(values)))) if convert else parse_all


def converter(schema: Any) -> Convert | None:
    """What makes numbers of a value's decimals and durations. None if its schema has none."""
    if not isinstance(schema, dict):
        return None
    name = schema.get("title") or schema.get("name")
    parameters = schema.get("connect.parameters") or schema.get("parameters")
    if convert := connect_converter(name, parameters):
        return convert
    match schema:
        case {"oneOf": list(branches)}:  # how JSON Schema says that a value may be null
            return next(filter(None, map(converter, branches)), None)
        case {"properties": dict(parts)} if parts:
            return _by_field(parts)
        case {"fields": list(fields)}:
            return _by_field({str(f.get("field")): f for f in fields if isinstance(f, dict)})
        case {"items": item} | {"values": item} | {"additionalProperties": item}:
            convert = converter(item)
            return convert and partial(convert_each, convert)
    return None


def convert_each(convert: Convert, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: convert(item) for key, item in value.items()}
    return list(map(convert, value)) if isinstance(value, list) else value


def _by_field(schemas: dict[str, Any]) -> Convert | None:
    converters = {name: found for name, part in schemas.items() if (found := converter(part))}

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            for name in converters.keys() & value.keys():
                value[name] = converters[name](value[name])
        return value

    return convert if converters else None
