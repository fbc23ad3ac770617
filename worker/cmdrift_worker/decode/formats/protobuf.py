"""Protobuf messages as dicts. Unlike `MessageToDict`, keeps zeros, large integers and NaN."""

from collections.abc import Callable
from functools import lru_cache
from io import BytesIO
from operator import attrgetter
from typing import Any

from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import json_format
from google.protobuf.message_factory import GetMessageClass

from cmdrift.features.rows import plain
from cmdrift_worker.decode.formats.numbers import Convert, decimal

_DECIMAL_FIELDS = {"value": 12, "scale": 5}  # and their types: bytes and int32


def protobuf_reader(file: Any) -> Callable[[bytes], Any]:
    """A value begins with the path of indexes to its message in the file; 0 is the first."""

    @lru_cache(maxsize=64)
    def reader_at(*indexes: int) -> Callable[[bytes], Any]:
        descriptor = list(file.message_types_by_name.values())[indexes[0]]
        for index in indexes[1:]:
            nested = descriptor.nested_types
            if nested[index].GetOptions().map_entry:  # So the producer did not count those.
                nested = [each for each in nested if not each.GetOptions().map_entry]
            descriptor = nested[index]
        parse, convert = GetMessageClass(descriptor).FromString, _message_converter(descriptor)
        return lambda value: convert(parse(value))

    def read(value: bytes) -> Any:
        if value[0] == 0:
            return reader_at(0)(value[1:])
        framing = SchemaId("PROTOBUF")
        rest = framing.from_bytes(BytesIO(bytes(5) + value)).read()
        return reader_at(*framing.message_indexes or ())(rest)

    return read


def _from_message(message: Any) -> Any:
    return _message_converter(message.DESCRIPTOR)(message)


@lru_cache(maxsize=1024)
def _message_converter(descriptor: Any) -> Convert:
    types = {field.name: field.type for field in descriptor.fields}
    is_decimal = descriptor.full_name == "confluent.type.Decimal" or (
        descriptor.name == "VariableScaleDecimal" and types == _DECIMAL_FIELDS
    )
    if is_decimal:
        return lambda message: decimal(message.value, message.scale)
    if descriptor.full_name.startswith("google.protobuf."):
        return _WELL_KNOWN.get(descriptor.name, _as_json)
    fields = [(field.name, _field_reader(field)) for field in descriptor.fields]
    return lambda message: {name: read(message) for name, read in fields}


def _field_reader(field: Any) -> Convert:
    name = field.name
    get = attrgetter(name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert = _value_converter(field.message_type.fields_by_name["value"])
        return lambda message: {str(k): convert(v) for k, v in sorted(get(message).items())}
    convert = _value_converter(field)
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    if convert is plain and field.type != field.TYPE_BYTES:
        return get
    return lambda message: convert(get(message))


def _value_converter(field: Any) -> Convert:
    if field.message_type:
        return _from_message
    if field.enum_type:
        names = {number: each.name for number, each in field.enum_type.values_by_number.items()}
        return lambda number: names.get(number, number)
    return plain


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
