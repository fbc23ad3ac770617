"""Reads framed messages with their writers' schemas, which it fetches from Schema Registry."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cachetools import LRUCache
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from cmdrift.features.rows import pick
from cmdrift.features.values import BadRow, quoted
from cmdrift_worker.decode.batch import failures, salvaged
from cmdrift_worker.decode.formats.avro import avro_reader
from cmdrift_worker.decode.formats.json import json_reader
from cmdrift_worker.decode.formats.protobuf import protobuf_reader
from cmdrift_worker.decode.formats.protoc import compile_proto, is_built_in
from cmdrift_worker.errors import RegistryUnavailable
from cmdrift_worker.settings.processing import RegistrySettings

Reader = Callable[[Sequence[bytes]], list[Any]]
REPLICA_LAG = 3.0  # seconds that a replica is given to learn of a new schema
REMEMBERED_FOR = 10.0  # seconds, after which a refused ID is asked for again
MOST_IDS = 1000  # kept, both of those that were found and of those that were refused
_HEADER = 5  # a zero, then the schema's ID
# No such subject, version or schema. A bare 404 may come from a proxy, or from a wrong URL.
_NOT_FOUND = 40401, 40402, 40403
_TOO_SHORT = BadRow("undecodable", None, "it is too short to be a framed message")


class _Rejected(RegistryUnavailable):
    """The request was refused, as for wrong credentials; another might not be."""


class _Missing(Exception):
    """The registry itself says that it has no such schema."""


class _Refusal(NamedTuple):
    detail: str
    until: float


class Registry:
    def __init__(self, settings: RegistrySettings, topic: str) -> None:
        # The caller retries, and stays responsive while it does.
        options: dict[str, Any] = {"url": settings.registry_url, "timeout": 5, "max.retries": 0}
        if user := settings.registry_username:
            options["basic.auth.user.info"] = f"{user}:{settings.registry_password or ''}"
        if settings.registry_ca_file:
            options["ssl.ca.location"] = str(settings.registry_ca_file)
        self._client = SchemaRegistryClient(options)
        self._subject = f"{topic}-value"
        self._readers: dict[bytes, Reader] = {}
        self._refusals: LRUCache[int, _Refusal] = LRUCache(MOST_IDS)

    def decode(self, values: Sequence[bytes], received: float) -> list[Any]:
        """Each message, or its error. `received` is when they came. Raises RegistryUnavailable."""
        headers = [value[:_HEADER] for value in values]
        if min(map(len, values)) > _HEADER and len(set(headers)) == 1:
            return self._decode(headers[0], values, received)
        found: list[Any] = [_TOO_SHORT] * len(values)
        groups: defaultdict[bytes, list[int]] = defaultdict(list)
        for at, header in enumerate(headers):
            if len(values[at]) > _HEADER:
                groups[header].append(at)
        for header, rows in groups.items():
            messages = self._decode(header, pick(values, rows), received)
            for at, message in zip(rows, messages, strict=True):
                found[at] = message
        return found

    def _decode(self, header: bytes, values: Sequence[bytes], received: float) -> list[Any]:
        schema_id = int.from_bytes(header)
        if header not in self._readers:
            if len(self._readers) >= MOST_IDS:
                self._readers.clear()
            try:
                self._readers[header] = self._reader(schema_id, received)
            except BadRow as error:
                return [error] * len(values)
        messages = salvaged(self._readers[header], [value[_HEADER:] for value in values])
        for at in failures(messages):
            if not isinstance(messages[at], BadRow | RecursionError):
                detail = f"it does not fit schema {schema_id} ({_reason(messages[at])})"
                messages[at] = BadRow("undecodable", None, detail)
        return messages

    def _reader(self, schema_id: int, received: float) -> Reader:
        if schema_id >= 2**31:  # IDs are signed, and a registry answers these with a bare 404.
            raise BadRow("undecodable", None, f"the registry has no schema {schema_id}")
        refusal = self._refusals.get(schema_id)
        if refusal and time.monotonic() < refusal.until:
            raise BadRow("undecodable", None, refusal.detail)
        # A schema is registered before its first message is sent. So one wait for a lagging
        # replica serves a whole batch, however many unknown IDs it holds.
        wait = 0 if refusal else received + REPLICA_LAG - time.monotonic()
        try:
            if wait > 0:
                with suppress(_Missing):
                    return self._build(schema_id)
                time.sleep(wait)
            return self._build(schema_id)
        except RegistryUnavailable:
            raise
        except _Missing as error:
            detail = str(error)
        except Exception as error:
            detail = f"schema {schema_id} cannot be read ({_reason(error)})"
        self._refusals[schema_id] = _Refusal(detail, time.monotonic() + REMEMBERED_FOR)
        raise BadRow("undecodable", None, detail)

    def _build(self, schema_id: int) -> Reader:
        what, subject = f"schema {schema_id}", self._subject
        try:  # Each context counts its own IDs, and the subject tells which is meant.
            schema = self._fetch(what, lambda: self._client.get_schema(schema_id, subject))
        except (_Missing, _Rejected):  # Some registries then look under that subject alone.
            schema = self._fetch(what, lambda: self._client.get_schema(schema_id))
        text = str(schema.schema_str)
        if schema.schema_type == "JSON":
            return json_reader(text)
        references: dict[str, str] = {}
        if schema.references:
            self._gather(schema, self._context_of(schema_id), references)
        if schema.schema_type == "PROTOBUF":
            return protobuf_reader(compile_proto(text, tuple(references.items())))
        return avro_reader(text, references.values())

    def _context_of(self, schema_id: int) -> str:
        with suppress(_Missing, _Rejected):
            ask = self._client.get_schema_versions
            for version in _ask(f"schema {schema_id}", lambda: ask(schema_id, self._subject)):
                return _context(version.subject)
        return ""

    def _gather(self, schema: Schema, context: str, found: dict[str, str]) -> None:
        """Add the texts of all that a schema refers to, each after those that it uses."""
        for each in schema.references or ():
            name, subject, version = str(each.name), str(each.subject), each.version or -1
            if name in found or is_built_in(name):
                continue
            subject = subject if _context(subject) else context + subject
            inner = self._version(subject, version)
            found[name] = ""  # which ends a cycle
            self._gather(inner, _context(subject), found)
            del found[name]
            found[name] = str(inner.schema_str)

    def _version(self, subject: str, version: int) -> Schema:
        what = f"version {version} of {quoted(subject)}, to which the schema refers"
        return self._fetch(what, lambda: self._client.get_version(subject, version, True).schema)

    def _fetch(self, what: str, request: Callable[[], Schema]) -> Schema:
        schema: Schema = _ask(what, request)
        if not isinstance(schema.schema_str, str):
            self._client.clear_caches()  # type: ignore[no-untyped-call]
            raise RegistryUnavailable(
                "Schema Registry's answer holds no schema: check registry_url"
            )
        return schema


def _ask(what: str, request: Callable[[], Any]) -> Any:
    try:
        return request()
    except SchemaRegistryError as error:
        status = error.http_status_code
        if error.error_code in _NOT_FOUND or status == 422:
            raise _Missing(f"the registry has no {what} (error {error.error_code})") from None
        login = ": check registry_username and registry_password"
        hint = {401: login, 403: login, 404: ": check registry_url"}.get(status, "")
        kind = _Rejected if status in (400, 401, 403, 404, 405, 501) else RegistryUnavailable
        raise kind(f"Schema Registry answered HTTP {status} for {what}{hint}") from error
    except Exception as error:
        raise RegistryUnavailable(f"Schema Registry cannot be reached: {error}") from error


def _context(subject: str) -> str:
    """The prefix that names a subject's context, such as `:.staging:`, if it has one."""
    return subject[: subject.find(":", 1) + 1] if subject.startswith(":.") else ""


def _reason(error: Exception) -> str:
    """fastavro names its buffer's address, which would make a dead letter differ between runs."""
    return f"{type(error).__name__}: {error}".partition(" from <_io.")[0][:200]
