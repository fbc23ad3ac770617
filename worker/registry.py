"""Avro, Protobuf and JSON Schema messages, through Schema Registry."""

import io
from collections.abc import Callable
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
# Records are read with their writer's schema, so subjects do not matter.
_NO_SUBJECT = {"subject.name.strategy": lambda context, name: None}


class _Client(SchemaRegistryClient):
    """Tells an outage from a bad record, wherever inside a deserializer it is met."""

    def get_schema(self, *args: Any, **kwargs: Any) -> Any:
        return _ask(super().get_schema, *args, **kwargs)

    def get_version(self, *args: Any, **kwargs: Any) -> Any:
        return _ask(super().get_version, *args, **kwargs)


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
            reader: Reader = JSONDeserializer(
                None, None, self._client, options, json_decode=self._parse_json
            )
            return reader
        avro = AvroDeserializer(self._client, conf=_NO_SUBJECT)
        return lambda value: _from_avro(avro(value))

    def _protobuf_reader(self, schema: Schema) -> Reader:
        """The deserializer wants a generated class, so make one from the writer's schema."""
        parser = ProtobufDeserializer(empty_pb2.Empty, _NO_SUBJECT, self._protobuf_client)
        file, pool = parser._get_parsed_schema(schema)
        by_type: dict[tuple[int, ...], Reader] = {}

        def read(value: bytes) -> Any:
            framing = SchemaId("PROTOBUF")
            framing.from_bytes(io.BytesIO(value))
            indexes = framing.message_indexes or [0]
            if tuple(indexes) not in by_type:
                descriptor = parser._get_message_desc(pool, pool.FindFileByName(file.name), indexes)
                by_type[tuple(indexes)] = ProtobufDeserializer(GetMessageClass(descriptor))
            return _from_protobuf(by_type[tuple(indexes)](value))

        return read


def _from_avro(value: Any) -> Any:
    """Dates, decimals and UUIDs as JSON would carry them."""
    if isinstance(value, dict):
        return {k: v if type(v) in SCALARS else _from_avro(v) for k, v in value.items()}
    return list(map(_from_avro, value)) if isinstance(value, list) else plain(value)


def _from_protobuf(message: Any) -> Any:
    """Unlike `MessageToDict`, keeps zeros, 64-bit integers and NaN as numbers."""
    if message.DESCRIPTOR.full_name.startswith("google.protobuf."):
        return json_format.MessageToDict(message)  # timestamps, wrappers and Struct
    found: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if type(value) in SCALARS and not field.has_presence and not field.enum_type:
            found[field.name] = value
        elif field.message_type and field.message_type.GetOptions().map_entry:
            entry = field.message_type.fields_by_name["value"]
            found[field.name] = {str(key): _field_value(entry, value[key]) for key in sorted(value)}
        elif field.is_repeated:
            found[field.name] = [_field_value(field, item) for item in value]
        elif field.has_presence and not message.HasField(field.name):
            found[field.name] = None
        else:
            found[field.name] = _field_value(field, value)
    return found


def _field_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return _from_protobuf(value)
    if field.enum_type and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    return plain(value)
