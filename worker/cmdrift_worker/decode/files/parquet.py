"""Parquet. Flat files are read by column, and nested ones as the JSON that they stand for."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import parquet

from cmdrift.features.rows import plain
from cmdrift_worker.decode.batch import Batch, Decoded
from cmdrift_worker.decode.decoder import to_label
from cmdrift_worker.decode.files.jsonl import read_messages
from cmdrift_worker.decode.files.layout import (
    Layout,
    Originals,
    Reading,
    check_width,
    lay_out,
    to_decoded,
    to_floats,
)
from cmdrift_worker.decode.files.lines import CHUNK_ROWS
from cmdrift_worker.errors import UserError
from cmdrift_worker.settings.files import FileSettings
from cmdrift_worker.settings.processing import Settings

_CHUNK_CELLS = 2**20
_to_json = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode


def read_parquet(data: Any, settings: Settings, options: FileSettings) -> Reading:
    try:
        file = parquet.ParquetFile(data, buffer_size=2**16, pre_buffer=False)
    except pa.ArrowException as error:
        raise UserError(f"it is not a whole Parquet file ({error})") from error
    total, done = file.metadata.num_rows, 0
    if not total:
        raise UserError("it has no records")
    schema = file.schema_arrow
    # pandas appends its index, which must not pass for the label.
    listed = _pandas_index(schema)
    index = [name for name in schema.names if name in listed]
    names = [name for name in index if not name.startswith("__index_level_")]
    names += [name for name in schema.names if name not in index]
    nested = any(pa.types.is_nested(field.type) for field in schema)

    def batches() -> Iterator[Any]:
        nonlocal done
        rows = max(1, min(256 if nested else CHUNK_ROWS, _CHUNK_CELLS // max(1, len(names))))
        try:
            for batch in file.iter_batches(rows, use_threads=False):
                done += len(batch)
                yield pa.record_batch([_simplified(batch[name]) for name in names], names)
        except pa.ArrowException as error:
            raise UserError(f"it is damaged ({error})") from error

    if nested:
        chunks = (
            list(map(_to_json, batch.to_pylist(maps_as_pydicts="lossy"))) for batch in batches()
        )
        head = next(chunks)
        reading = read_messages(head, chain([head], chunks), settings, options)
    else:
        layout = lay_out(names, settings, options)
        check_width(len(layout.features), settings)
        reading = Reading(_decode(batches(), layout), layout.label, layout.notes)
    return reading._replace(progress=lambda: done / total)


def _pandas_index(schema: Any) -> list[Any]:
    try:
        return list(schema.pandas_metadata["index_columns"])
    except (TypeError, KeyError, ValueError):
        return []


def _simplified(column: Any) -> Any:
    """Times as text, since Python's own cannot hold every one of Arrow's."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_temporal(column.type) and not pa.types.is_duration(column.type):
        return column.cast(pa.string())
    return column


def _decode(batches: Iterator[Any], layout: Layout) -> Iterator[Decoded]:
    start = 0
    for batch in batches:
        columns: dict[str, Any] = {}
        features = set(layout.features)
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
            if is_number and name in features:
                columns[name] = to_floats(column.cast(pa.float64(), safe=False))
            else:
                columns[name] = list(map(plain, column.to_pylist()))
        for name in filter(None, (layout.label, layout.prediction)):
            labels = {value: to_label(value, name) for value in set(columns[name])}
            columns[name] = list(map(labels.__getitem__, columns[name]))
        offsets = range(start, start := start + len(batch))
        yield to_decoded(layout, columns, Batch(offsets, [], _originals(batch), []), offsets, [])


def _originals(batch: Any) -> Originals:
    """A row has no bytes of its own, so JSON stands for them."""
    return Originals(len(batch), lambda at: _to_json(batch.slice(at, 1).to_pylist()[0]))
