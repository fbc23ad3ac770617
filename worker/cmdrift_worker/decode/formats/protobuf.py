"""Protobuf messages as dicts. Unlike `MessageToDict`, keeps zeros, large integers and NaN.

Messages are converted together, a field at a time, which spares a Python call for each value.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from io import BytesIO
from itertools import chain, compress, islice, repeat
from operator import attrgetter, methodcaller
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from cmdrift.features.rows import pick, plain
from cmdrift_worker.decode.formats.numbers import Convert, decimal

ConvertAll = Callable[[Sequence[Any]], list[Any]]
_DECIMAL_FIELDS = {"value": 12, "scale": 5}  # and their types: bytes and int32


def protobuf_reader(file: Any) -> ConvertAll:
    """A value begins with the path of indexes to its message in the file; 0 is the first."""

    @lru_cache(maxsize=64)
    def reader_at(path: bytes) -> ConvertAll:
        indexes = _framing(path)[0]
        descriptor = list(file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            nested = descriptor.nested_types
            if nested[index].GetOptions().map_entry:  # So the producer did not count those.
                nested = [each for each in nested if not each.GetOptions().map_entry]
            descriptor = nested[index]
        parse, convert = GetMessageClass(descriptor).FromString, _message_converter(descriptor)
        start = len(path)
        return lambda values: convert([parse(value[start:]) for value in values])

    def read(values: Sequence[bytes]) -> list[Any]:
        found: list[Any] = [None] * len(values)
        rows: Sequence[int] = range(len(values))
        while rows:
            path = _framing(values[rows[0]])[1]
            alike = [at for at in rows if values[at].startswith(path)]
            if len(alike) == len(values):
                return reader_at(path)(values)
            for at, message in zip(alike, reader_at(path)(pick(values, alike)), strict=True):
                found[at] = message
            rows = [at for at in rows if not values[at].startswith(path)]
        return found

    return read


def _framing(value: bytes) -> tuple[list[int], bytes]:
    """The indexes at the start of a value, and their bytes."""
    framing = SchemaId("PROTOBUF")
    rest = framing.from_bytes(BytesIO(bytes(5) + value)).read()
    return framing.message_indexes or [], value[: len(value) - len(rest)]


def _each(convert: Convert, values: Sequence[Any]) -> list[Any]:
    return list(map(convert, values))


def _from_messages(messages: Sequence[Any]) -> list[Any]:
    """Of one type, which may hold itself."""
    return _message_converter(messages[0].DESCRIPTOR)(messages) if messages else []


def _from_message(message: Any) -> Any:
    return _from_messages([message])[0]


@lru_cache(maxsize=1024)
def _message_converter(descriptor: Any) -> ConvertAll:
    types = {field.name: field.type for field in descriptor.fields}
    is_decimal = descriptor.full_name == "confluent.type.Decimal" or (
        descriptor.name == "VariableScaleDecimal" and types == _DECIMAL_FIELDS
    )
    if is_decimal:
        return partial(_each, lambda message: decimal(message.value, message.scale))
    if descriptor.full_name.startswith("google.protobuf."):
        return partial(_each, _WELL_KNOWN.get(descriptor.name, _as_json))
    fields = [(field.name, _field_reader(field)) for field in descriptor.fields]

    def convert(messages: Sequence[Any]) -> list[Any]:
        rows = list(map(dict.copy, repeat(dict.fromkeys(types), len(messages))))
        for name, read in fields:
            for row, value in zip(rows, read(messages), strict=True):
                row[name] = value
        return rows

    return convert


def _field_reader(field: Any) -> ConvertAll:
    get, has = attrgetter(field.name), methodcaller("HasField", field.name)
    is_map = field.message_type and field.message_type.GetOptions().map_entry
    convert = _value_converter(field.message_type.fields_by_name["value"] if is_map else field)

    def maps(messages: Sequence[Any]) -> list[Any]:
        entries = [sorted(get(message).items()) for message in messages]
        values = iter(convert([value for pairs in entries for _, value in pairs]))
        return [{str(key): next(values) for key, _ in pairs} for pairs in entries]

    def lists(messages: Sequence[Any]) -> list[Any]:
        groups = _each(get, messages)
        values = iter(convert(list(chain.from_iterable(groups))))
        return [list(islice(values, len(group))) for group in groups]

    def optionals(messages: Sequence[Any]) -> list[Any]:
        are_set = _each(has, messages)
        values = iter(convert(list(map(get, compress(messages, are_set)))))
        return [next(values) if is_set else None for is_set in are_set]

    if field.is_repeated:
        return maps if is_map else lists
    return optionals if field.has_presence else lambda messages: convert(_each(get, messages))


def _value_converter(field: Any) -> ConvertAll:
    if field.message_type:
        return _from_messages
    if field.enum_type:
        names = {number: each.name for number, each in field.enum_type.values_by_number.items()}
        return lambda numbers: list(map(names.get, numbers, numbers))
    # A string that is not UTF-8 comes as bytes too, in proto2.
    is_text = field.type in (field.TYPE_BYTES, field.TYPE_STRING)
    return _texts if is_text else list


def _texts(values: Sequence[Any]) -> list[Any]:
    return _each(plain, values) if bytes in map(type, values) else list(values)


def _as_json(message: Any) -> Any:
    """Missing if JSON has no form for it, as for a time past the year 9999."""
    try:
        return json_format.MessageToDict(message)
    except (ValueError, json_format.Error):
        return None


def _from_any(message: Any) -> Any:
    """Its fields can be read only if the schema defines or imports their type."""
    found = {"@type": message.type_url} if message.type_url else {}
    try:
        descriptor = message.DESCRIPTOR.file.pool.FindMessageTypeByName(message.TypeName())
    except KeyError:
        return found
    inner = _from_message(GetMessageClass(descriptor).FromString(message.value))
    has_fields = isinstance(inner, dict) and descriptor.file.package != "google.protobuf"
    return found | (inner if has_fields else {"value": inner})


def _from_value(message: Any) -> Any:
    kind = message.WhichOneof("kind")
    if kind in ("struct_value", "list_value"):
        return _from_message(getattr(message, kind))
    return _as_json(message)


_WELL_KNOWN: dict[str, Convert] = {
    "Any": _from_any,
    "Duration": lambda message: message.seconds + message.nanos / 1e9,
    "ListValue": lambda message: list(map(_from_value, message.values)),
    "Struct": lambda message: {k: _from_value(message.fields[k]) for k in sorted(message.fields)},
    "Value": _from_value,
}
