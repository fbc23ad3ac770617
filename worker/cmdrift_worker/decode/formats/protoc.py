"""Compiles .proto text, the one form in which every registry serves a Protobuf schema."""

import re
import subprocess
import sys
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from tempfile import TemporaryDirectory
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from cmdrift_worker.errors import RegistryUnavailable

# Registries let a schema import these packages' files with no reference to them.
_BUILT_IN = "google.protobuf", "google.type", "confluent_kafka.schema_registry.confluent.type"
_ALIASES = {"confluent/types/decimal.proto": "confluent/type/decimal.proto"}
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[\w.+-]+|\S)""", re.S
)
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")
_MAP_ENTRY = 536_870_911  # a reserved number that stands in for the option, which protoc refuses


@lru_cache(maxsize=64)
def compile_proto(schema: str, references: tuple[tuple[str, str], ...]) -> Any:
    """The file's descriptor. A reference is an import's name and text. Raises ValueError."""
    texts, queue = {"": schema} | dict(references), [""]

    def rename(name: str) -> str:
        """Files get numbers for names, so that no schema chooses a path on our disk."""
        if is_built_in(name):
            return _ALIASES.get(name, name)
        if name not in queue:
            queue.append(name)
        return f"{queue.index(name)}.proto"

    sources, compiled = {}, FileDescriptorSet(file=_built_in().values())
    for name in queue:  # It grows as imports are met.
        text = texts.get(name, "")  # An import with no reference can only have served options.
        if _BASE64.fullmatch(text):  # as a producer that is not Java's registered it
            file = compiled.file.add()
            file.ParseFromString(b64decode(text))
            file.name, file.dependency[:] = rename(name), map(rename, list(file.dependency))
        else:
            sources[rename(name)] = _simplified(text, rename)
    pool = DescriptorPool()
    for file in _run_protoc(sources, compiled):
        _mark_map_entries(file.message_type)
        pool.Add(file)
    return pool.FindFileByName("0.proto")


def is_built_in(name: str) -> bool:
    return _ALIASES.get(name, name) in _built_in()


@cache
def _built_in() -> dict[str, Any]:
    files = [
        import_module(f"{package}.{module.name}").DESCRIPTOR
        for package in _BUILT_IN
        for module in iter_modules(import_module(package).__path__)
        if module.name.endswith("_pb2")
    ]
    return {file.name: FileDescriptorProto.FromString(file.serialized_pb) for file in files}


def _simplified(text: str, rename: Callable[[str], str]) -> str:
    """Without custom options: they never change the bytes, and registries do not check them."""
    kept, tokens = [""], filter(None, _TOKEN.findall(text))
    for token in tokens:
        if token == "(" and kept[-1] in ("option", "[", ","):
            before, after = kept.pop(), _skip_option(tokens)
            if "," in (before, after):  # Others in the list remain.
                kept.append(after if before == "," else before)
        elif token[0] in "\"'" and kept[-1] in ("import", "public", "weak", "option"):
            kept.append(f'"{rename(token[1:-1])}"')
        else:
            kept.append(token)
    # Confluent's registry spells a map out as its entry type.
    return " ".join(kept).replace("option map_entry = true", f"reserved {_MAP_ENTRY}")


def _skip_option(tokens: Iterator[str]) -> str:
    """Gives the token that ends it."""
    depth = 0
    for token in tokens:
        if not depth and token in (";", ",", "]"):
            return token
        depth += (token in ("{", "[")) - (token in ("}", "]"))
    return ""


def _mark_map_entries(messages: Iterable[Any]) -> None:
    for message in messages:
        if [each.start for each in message.reserved_range] == [_MAP_ENTRY]:
            message.options.map_entry = [f.name for f in message.field] == ["key", "value"]
        _mark_map_entries(message.nested_type)


def _run_protoc(sources: dict[str, str], compiled: Any) -> Any:
    """In a process of its own, since protoc writes its complaints straight to standard error."""
    command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
    command += ["--descriptor_set_in=in", "--descriptor_set_out=out", "0.proto"]
    try:
        with TemporaryDirectory() as folder:
            Path(folder, "in").write_bytes(compiled.SerializeToString())
            for name, text in sources.items():
                Path(folder, name).write_text(text, "utf-8")
            run = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            if not run.returncode:
                return FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file
    except OSError as error:
        raise RegistryUnavailable(f"A Protobuf schema cannot be compiled here: {error}") from error
    output = run.stderr.decode(errors="replace")
    if found := re.search(r"^\d+\.proto:(?:\d+:\d+:)? (?!warning)(.+)", output, re.M):
        raise ValueError(found[1])
    # The fault is this machine's, such as a full disk, and must cost no record.
    raise RegistryUnavailable(f"protoc ended with status {run.returncode}: {output[-200:]}")
