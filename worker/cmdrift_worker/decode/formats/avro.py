"""Avro, read by fastavro with a schema that is cut down to what reading needs.

Registries accept defaults, symbols and logical types that fastavro refuses, and its own logical
types raise on valid values. So it sees none of them, and calls our converters as it reads.
"""

import itertools
import json
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from datetime import date, datetime, timedelta
from functools import lru_cache
from io import BytesIO
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from cmdrift.features.rows import plain
from cmdrift_worker.decode.formats.numbers import (
    DAY,
    MONTH,
    Convert,
    connect_converter,
    decimal,
    variable_scale,
)

_EPOCH = datetime(1970, 1, 1)
_MINUTES = [f"{second // 60:02}:{second % 60:02}" for second in range(3600)]
# The types that may have a converter.
_TYPES = ("null", "int", "long", "string", "bytes", "fixed", "enum", "record", "error")
_MOST_EMPTY = 100_000  # values that take no bytes, in the messages that are read together
_empty_values: ContextVar[Iterator[int]] = ContextVar("empty_values")


def avro_reader(schema: str, references: Iterable[str]) -> Callable[[Sequence[bytes]], list[Any]]:
    """Each of the `references` comes after those that it uses."""
    named: dict[str, Any] = {}
    for text in references:
        parse_schema(_for_reading(json.loads(text)), named)
    # Only a record keeps its named types once parsed, and the schema may be a union of references.
    field: Any = {"name": "value", "type": _for_reading(json.loads(schema))}
    is_record = isinstance(field["type"], dict) and field["type"]["type"] == "record"
    root: Any = (
        field["type"] if is_record else {"type": "record", "name": "cmdrift", "fields": [field]}
    )
    root = parse_schema(root, named)

    def read(values: Sequence[bytes]) -> list[Any]:
        _empty_values.set(itertools.count())
        parse: Any = schemaless_reader
        messages = list(map(parse, map(BytesIO, values), itertools.repeat(root)))
        return messages if is_record else [message["value"] for message in messages]

    return read


def _for_reading(schema: Any) -> Any:
    if isinstance(schema, list):  # A union's null needs no count: its index takes a byte.
        return [branch if branch == "null" else _for_reading(branch) for branch in schema]
    if isinstance(schema, str):
        return _for_reading({"type": schema}) if schema in ("bytes", "null") else schema
    kind, convert = schema["type"], _converter(schema)
    kept = {key: schema[key] for key in ("type", "name", "namespace", "size") if key in schema}
    if kind in ("record", "error"):
        fields = schema["fields"]
        if convert is variable_scale:  # Its bytes must reach it as bytes.
            kept["fields"] = [{"name": f["name"], "type": f["type"]} for f in fields]
        else:
            kept["fields"] = [{"name": f["name"], "type": _for_reading(f["type"])} for f in fields]
    elif kind in ("array", "map"):
        part = "items" if kind == "array" else "values"
        kept[part] = _for_reading(schema[part])
    elif kind == "enum":
        symbols = {f"s{at}": symbol for at, symbol in enumerate(schema["symbols"])}
        kept["symbols"], convert = list(symbols), symbols.get
    elif not convert:
        return _for_reading(kind)
    return kept | {"logicalType": "cmdrift", "convert": convert} if convert else kept


def _converter(schema: dict[str, Any]) -> Convert | None:
    """Dates and times become text, as JSON would carry them."""
    if schema["type"] == "null" or schema.get("fields") == []:
        return _empty
    match schema["type"], schema.get("logicalType"):
        case "long", "timestamp-millis" | "timestamp-micros" as name:
            return _timestamp(name, "+00:00")
        case "long", "local-timestamp-millis" | "local-timestamp-micros" as name:
            return _timestamp(name, "")
        case ("int", "time-millis" as name) | ("long", "time-micros" as name):
            return _time(lambda since: (_EPOCH + since).time(), name)
        case "int", "date":
            return _time(lambda since: date(1970, 1, 1) + since, "days")
        case "bytes" | "fixed", "decimal" if type(scale := schema.get("scale", 0)) is int:
            return lambda unscaled: decimal(unscaled, scale)
        case "bytes", "big-decimal":
            return _big_decimal
        case "fixed", "duration" if schema["size"] == 12:
            return _duration
        case "string" | "fixed", "uuid":
            return _uuid
        case "record", _ if str(schema.get("name")).endswith("VariableScaleDecimal"):
            if [field["type"] for field in schema["fields"]] == ["int", "bytes"]:
                return variable_scale
    if schema["type"] in ("bytes", "string"):
        name, parameters = schema.get("connect.name"), schema.get("connect.parameters")
        if convert := connect_converter(name, parameters):
            return convert
    return plain if schema["type"] in ("bytes", "fixed") else None


def _empty(value: Any) -> Any:
    """An array of these never runs out of bytes, so a damaged length would fill the memory."""
    if next(_empty_values.get()) == _MOST_EMPTY:
        raise ValueError(f"it has more than {_MOST_EMPTY:,} values that take no bytes")
    return value


def _time(after: Callable[[timedelta], Any], unit_name: str) -> Convert:
    unit = timedelta(microseconds={"millis": 1000, "micros": 1}.get(unit_name[-6:], DAY * 10**6))

    def convert(count: int) -> Any:
        try:
            return after(count * unit).isoformat()
        except OverflowError:  # Outside the years 1 to 9999, which is how "never" is written.
            return None

    return convert


def _timestamp(unit_name: str, zone: str) -> Convert:
    """As `isoformat` writes it. That is slow, so it is asked only once for each hour."""
    per_second = 1000 if unit_name.endswith("millis") else 10**6
    per_hour, micros = 3600 * per_second, 10**6 // per_second
    hour_of = lru_cache(maxsize=1024)(_time(lambda since: _EPOCH + since, unit_name))

    def convert(count: int) -> str | None:
        rest = count % per_hour
        if (hour := hour_of(count - rest)) is None:
            return None
        if fraction := rest % per_second:
            return f"{hour[:14]}{_MINUTES[rest // per_second]}.{fraction * micros:06}{zone}"
        return f"{hour[:14]}{_MINUTES[rest // per_second]}{zone}"

    return convert


def _big_decimal(value: bytes) -> float:
    parts: Any = BytesIO(value)
    unscaled: Any = schemaless_reader(parts, "bytes", None)
    scale: Any = schemaless_reader(parts, "int", None)
    return decimal(unscaled, scale)


def _duration(value: bytes) -> float:
    months, days, milliseconds = struct.unpack("<3I", value)
    return float(((months * MONTH + days * DAY) * 1000 + milliseconds) / 1000)


def _uuid(value: str | bytes) -> Any:
    try:
        return str(UUID(value) if isinstance(value, str) else UUID(bytes=value))
    except ValueError:
        return plain(value)


def _convert(value: Any, schema: Any, _: Any) -> Any:
    return schema["convert"](value)


LOGICAL_READERS.update({f"{kind}-cmdrift": _convert for kind in _TYPES})
