"""Parquet, Feather and ORC. Flat files are read by column, and nested ones as JSON messages."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa
from pyarrow import orc, parquet, types

from cmdrift.features.rows import SCALARS, named, plain
from cmdrift.features.tables import declaring
from cmdrift_worker.decode.batch import Decoded
from cmdrift_worker.decode.decoder import to_label
from cmdrift_worker.decode.files.jsonl import read_messages
from cmdrift_worker.decode.files.layout import (
    Layout,
    Reading,
    check_width,
    lay_out,
    to_decoded,
    to_floats,
)
from cmdrift_worker.decode.files.lines import CHUNK_ROWS
from cmdrift_worker.decode.files.parts import Parts, library_errors, seekable
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_CHUNK_CELLS = 2**20
_CHUNK_NESTED = 256  # rows, whose lists may be long


def read_arrow(parts: Parts, kind: str, settings: Settings, options: FileSettings) -> Reading:
    batches = _batches(parts, kind)
    if (first := next(batches, None)) is None:
        raise UserError("it has no records")
    batches, declared = chain([first], batches), frozenset(_declared(first.schema))
    with suppress(TypeError, KeyError, ValueError):
        # Parquet forgets that numbers were categories, but pandas makes a note of it.
        noted = first.schema.pandas_metadata["columns"]
        declared |= {c["field_name"] for c in noted if c["pandas_type"] == "categorical"}
    if not _is_nested(first.schema):
        layout = lay_out(first.schema.names, settings, options, declared)
        check_width(len(layout.features), settings)
        return layout, _decode(batches, layout, first.schema.names)
    layout, chunks = read_messages(map(_messages, batches), settings, options)
    declared |= {name.removeprefix(f"{settings.records.features_path}.") for name in declared}
    return layout, (_with_categories(chunk, declared) for chunk in chunks) if declared else chunks


def _batches(parts: Parts, kind: str) -> Iterator[Any]:
    """Arrow's datasets read far ahead, in unbounded memory, so each part is read by itself."""
    with library_errors():
        for name, data in parts:
            keys = [
                unquote(folder).split("=", 1) for folder in name.split("/")[:-1] if "=" in folder
            ]
            for batch in _read_part(data, kind, parts):
                batch = _index_first(batch)
                for key, value in (pair for pair in keys if pair[0] not in batch.schema.names):
                    value = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
                    batch = batch.add_column(0, key, pa.repeat(value, len(batch)))
                rows = _chunk_rows(batch.schema)
                yield from (batch.slice(start, rows) for start in range(0, len(batch), rows))


def _read_part(data: Any, kind: str, parts: Parts) -> Iterator[Any]:
    with seekable(data) as data:
        if kind == "parquet":
            file = parquet.ParquetFile(data, buffer_size=2**16, pre_buffer=False)
            parts.share = 0.0
            for batch in file.iter_batches(_chunk_rows(file.schema_arrow), use_threads=False):
                parts.share += len(batch) / file.metadata.num_rows
                yield batch
        elif kind == "feather":
            file = pa.ipc.open_file(data)
            yield from map(file.get_batch, range(file.num_record_batches))
        elif kind == "orc":
            file = orc.ORCFile(data)
            yield from map(file.read_stripe, range(file.nstripes))
        else:
            yield from pa.ipc.open_stream(data)


def _is_nested(schema: Any) -> bool:
    return any(types.is_nested(getattr(kind, "storage_type", kind)) for kind in schema.types)


def _chunk_rows(schema: Any) -> int:
    return min(_CHUNK_NESTED if _is_nested(schema) else CHUNK_ROWS, _CHUNK_CELLS // len(schema) + 1)


def _index_first(batch: Any) -> Any:
    """pandas appends its index, which must not pass for the label."""
    with suppress(TypeError, KeyError, ValueError):
        index = batch.schema.pandas_metadata["index_columns"]
        return batch.select(sorted(batch.schema.names, key=lambda name: name not in index))
    return batch


def _declared(fields: Any) -> Iterator[str]:
    for field in fields:
        if types.is_dictionary(field.type):
            yield field.name
        elif types.is_struct(field.type):
            yield from _declared(field.flatten())


def _with_categories(chunk: Decoded, declared: frozenset[str]) -> Decoded:
    if isinstance(block := chunk.records.features, list):
        block = declaring(list(map(named, block)), set(declared))
    records = chunk.records._replace(features=replace(block, categorical=declared))
    return chunk._replace(records=records)


def _values(column: Any) -> list[Any]:
    """As JSON would hold them. Times become text, since Python's own cannot hold all of Arrow's."""
    kind = column.type
    if types.is_dictionary(kind):
        return _values(column.dictionary_decode())
    if types.is_nested(getattr(kind, "storage_type", pa.null())):
        return _values(column.storage)
    if types.is_struct(kind):
        rows = zip(column.is_valid().to_pylist(), *map(_values, column.flatten()), strict=True)
        names = kind.names
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in rows]
    if types.is_map(kind):
        entries = _values(column.cast(pa.list_(kind.field(0))))
        return [{str(k): v for k, v in map(dict.values, row or ())} for row in entries]
    if hasattr(column, "value_lengths"):
        items = iter(_values(column.flatten()))
        return [list(islice(items, n)) if n else None for n in column.value_lengths().to_pylist()]
    if types.is_duration(kind):
        second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[kind.unit]
        return [count and count / second for count in column.cast(pa.int64()).to_pylist()]
    if types.is_temporal(kind):  # A time past the year 32767 stands for never.
        return [None if "range" in (t or "") else t for t in column.cast(pa.string()).to_pylist()]
    values: list[Any] = column.to_pylist()
    return values if SCALARS.issuperset(map(type, values)) else list(map(plain, values))


def _messages(batch: Any) -> list[bytes]:
    with library_errors():
        return list(map(msgspec.json.encode, _values(batch.to_struct_array())))


def _decode(batches: Iterator[Any], layout: Layout, names: list[str]) -> Iterator[Decoded]:
    start, features = 0, set(layout.features)
    for batch in batches:
        if changed := set(batch.schema.names).symmetric_difference(names):
            raise UserError(f"only some of its parts have the column {min(changed)!r}")
        columns: dict[str, Any] = {}
        with library_errors():
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                is_number = types.is_integer(column.type) or types.is_floating(column.type)
                if is_number and name in features:
                    columns[name] = to_floats(column.cast(pa.float64(), safe=False))
                else:
                    columns[name] = _values(column)
        for name in filter(None, (layout.label, layout.prediction)):
            labels = {value: to_label(value, name) for value in set(columns[name])}
            columns[name] = list(map(labels.__getitem__, columns[name]))
        offsets = range(start, start := start + len(batch))
        yield to_decoded(layout, columns, offsets, _originals(batch, offsets[0]), {})


def _originals(batch: Any, start: int) -> Callable[[int], bytes]:
    """A row has no bytes of its own, so JSON stands for them. They are made on first use."""
    messages = cache(lambda: _messages(batch))
    return lambda offset: messages()[offset - start]
