"""Avro, Protobuf and JSON Schema messages, through Schema Registry."""

import io
from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import empty_pb2, json_format
from google.protobuf.message_factory import GetMessageClass

from cmdrift.features.rows import SCALARS, plain
from cmdrift.features.values import BadRow
from worker.errors import RegistryUnavailable
from worker.settings import RegistrySettings

Reader = Callable[[bytes], Any]
_SCHEMA_NOT_FOUND = 40403  # a bare 404 may come from a proxy, or from a wrong URL
_HEADER = 5  # a zero, then the schema's ID
_MOST_MESSAGE_TYPES = 64  # of one schema, whose deserializers are kept
# Records are read with their writer's schema, so subjects do not matter.
_NO_SUBJECT = {"subject.name.strategy": lambda context, name: None}


class _Client(SchemaRegistryClient):
    """Tells an outage from a bad record, wherever inside a deserializer it is met."""

    def get_schema(self, *args: Any, **kwargs: Any) -> Any:
        return _ask(super().get_schema, *args, **kwargs)

    def get_version(self, *args: Any, **kwargs: Any) -> Any:
        return _ask(super().get_version, *args, **kwargs)


class _JSONDeserializer(JSONDeserializer):
    def _get_parsed_schema(self, schema: Schema) -> tuple[None, None]:
        """Else it prepares to validate each record, though told not to: half of all its time."""
        return None, None


def _ask(request: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return request(*args, **kwargs)
    except SchemaRegistryError as error:
        if error.error_code == _SCHEMA_NOT_FOUND:
            raise BadRow("undecodable", None, f"the registry has no schema {args[0]}") from None
        status = error.http_status_code
        hint = ": check registry_username and registry_password" * (status in (401, 403))
        raise RegistryUnavailable(f"Schema Registry answered HTTP {status}{hint}") from error
    except Exception as error:
        raise RegistryUnavailable(f"Schema Registry cannot be reached: {error}") from error


class Registry:
    def __init__(self, settings: RegistrySettings, parse_json: Reader) -> None:
        # The caller retries, and stays responsive while it does.
        options: dict[str, Any] = {"url": settings.registry_url, "timeout": 5, "max.retries": 0}
        if user := settings.registry_username:
            options["basic.auth.user.info"] = f"{user}:{settings.registry_password or ''}"
        if settings.registry_ca_file:
            options["ssl.ca.location"] = str(settings.registry_ca_file)
        self._client = _Client(options)
        # Only Protobuf schemas can be asked for in parsed form, and a client caches by ID alone.
        self._protobuf_client = _Client(options)
        self._parse_json = parse_json
        self._readers: dict[bytes, Reader] = {}

    def decode(self, value: bytes) -> Any:
        """A framed message as dicts and lists. Raises BadRow or RegistryUnavailable."""
        header = value[:_HEADER]
        if len(value) <= _HEADER:
            raise BadRow("undecodable", None, "it is too short to be a framed message")
        try:
            if header not in self._readers:
                self._readers[header] = self._reader(int.from_bytes(header))
            return self._readers[header](value)
        except (BadRow, RegistryUnavailable, RecursionError):
            raise
        except Exception as error:  # Each format's library has errors of its own.
            reason = f"{type(error).__name__}: {error}"[:200]
            detail = f"it does not fit schema {int.from_bytes(header)} ({reason})"
            raise BadRow("undecodable", None, detail) from None

    def _reader(self, schema_id: int) -> Reader:
        schema = self._client.get_schema(schema_id)
        if schema.schema_type == "PROTOBUF":
            return self._protobuf_reader(
                self._protobuf_client.get_schema(schema_id, fmt="serialized")
            )
        if schema.schema_type == "JSON":
            options = _NO_SUBJECT | {"validate": False}
            reader: Reader = _JSONDeserializer(
                None, None, self._client, options, json_decode=self._parse_json
            )
            return reader
        avro = AvroDeserializer(self._client, conf=_NO_SUBJECT)
        return lambda value: _from_avro(avro(value))

    def _protobuf_reader(self, schema: Schema) -> Reader:
        """The deserializer wants a generated class, so make one from the writer's schema."""
        parser = ProtobufDeserializer(empty_pb2.Empty, _NO_SUBJECT, self._protobuf_client)
        file, pool = parser._get_parsed_schema(schema)
        by_framing: dict[bytes, Reader] = {}  # which also says what message of the file it is

        def read(value: bytes) -> Any:
            for framing, deserializer in by_framing.items():
                if value.startswith(framing):
                    return _from_protobuf(deserializer(value))
            schema_id = SchemaId("PROTOBUF")
            framing = value[: schema_id.from_bytes(io.BytesIO(value)).tell()]
            indexes = schema_id.message_indexes or [0]
            descriptor = parser._get_message_desc(pool, pool.FindFileByName(file.name), indexes)
            deserializer = ProtobufDeserializer(GetMessageClass(descriptor))
            if len(by_framing) < _MOST_MESSAGE_TYPES:
                by_framing[framing] = deserializer
            return _from_protobuf(deserializer(value))

        return read


def _from_avro(value: Any) -> Any:
    """Dates, decimals and UUIDs as JSON would carry them."""
    if isinstance(value, dict):
        return {k: v if type(v) in SCALARS else _from_avro(v) for k, v in value.items()}
    return list(map(_from_avro, value)) if isinstance(value, list) else plain(value)


def _from_protobuf(message: Any) -> Any:
    """Unlike `MessageToDict`, keeps zeros, 64-bit integers and NaN as numbers."""
    if (fields := _field_readers(message.DESCRIPTOR)) is None:
        return json_format.MessageToDict(message)
    return {name: read(message) for name, read in fields}


@lru_cache(maxsize=1024)
def _field_readers(descriptor: Any) -> list[tuple[str, Callable[[Any], Any]]] | None:
    """None for timestamps, wrappers and Struct, which have a JSON form of their own."""
    if descriptor.full_name.startswith("google.protobuf."):
        return None
    return [(field.name, _field_reader(field)) for field in descriptor.fields]


def _field_reader(field: Any) -> Callable[[Any], Any]:
    name = field.name
    get = attrgetter(name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        convert = _converter(field.message_type.fields_by_name["value"])
        return lambda message: {str(k): convert(v) for k, v in sorted(get(message).items())}
    convert = _converter(field)
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    if convert is plain and field.type != field.TYPE_BYTES:
        return get
    return lambda message: convert(get(message))


def _converter(field: Any) -> Callable[[Any], Any]:
    """For one value of a field."""
    if field.message_type:
        return _from_protobuf
    if field.enum_type:
        names = {number: each.name for number, each in field.enum_type.values_by_number.items()}
        return lambda number: names.get(number, number)
    return plain
