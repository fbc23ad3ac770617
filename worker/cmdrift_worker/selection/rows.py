"""A record's own fields, with its ID, its label and its side of the onset."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from cmdrift.config.features import MOST_FEATURES
from cmdrift.features.rows import SCALARS, flatten, named, row_at
from cmdrift.features.values import BadRow, spells_null
from cmdrift.stream.records import Records
from cmdrift_worker.errors import UserError
from cmdrift_worker.selection.inputs import Input

Fields = dict[str, Any]
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_DEEPEST = 200


class OutputRow(NamedTuple):
    key: bytes
    fields: Fields


def output_rows(
    source: Input, records: Records, sides: list[str] | None, is_flat: bool
) -> Iterator[OutputRow]:
    """For a table if `is_flat`, or else JSON. A field that is in the way becomes record.NAME."""
    paths = source.settings.records
    label = paths.label or "label"
    for at, name in enumerate(records.ids):
        fields, key, beside = source.original(records, at)
        if is_flat:
            fields = _flat(fields, paths.features_path, label)
        elif source.has_cells:
            fields = _typed(fields, named(row_at(records.features, at)))
        added: Fields = {"id": name} | ({"onset": sides[at]} if sides else {}) | beside
        if paths.id == "id" and (own := fields.pop("id", None)) not in (None, ""):
            added["id"] = own
        if not added.keys().isdisjoint(fields):
            fields = {f"record.{n}" if n in added else n: value for n, value in fields.items()}
        # A cell keeps its own spelling, but for those that must be like the default label.
        is_kept = is_flat and _is_own(fields.get(label)) and not isinstance(records.labels[at], int)
        if records.labels[at] is not None and not is_kept:
            _put(fields, label, records.labels[at])
        yield OutputRow(key or name.encode(), added | fields)


def _is_own(cell: Any) -> bool:
    return cell is not None and not (isinstance(cell, str) and spells_null(cell))


def _put(fields: Fields, path: str, value: Any) -> None:
    head, _, rest = path.partition(".")
    if rest and path not in fields and isinstance(fields.get(head), dict):
        _put(fields[head], rest, value)
    else:
        fields[path] = value


def _typed(cells: Fields, features: Fields) -> Fields:
    """Numbers as numbers, with their own digits. A code such as 007 stays text."""
    fields: Fields = {}
    for name, cell in cells.items():
        value = features.get(name, cell or None)
        if isinstance(value, float) and not math.isnan(value):
            if _JSON_NUMBER.fullmatch(cell) and float(cell) == value:
                value = msgspec.Raw(cell)
            elif cell.isdigit():
                value = cell
        fields[name] = value
    return fields


def _flat(fields: Fields, features_path: str, label: str) -> Fields:
    """Nested fields under dotted names, and features under those that regions give them."""
    if SCALARS.issuperset(map(type, fields.values())):
        return fields
    if isinstance(fields.get(features_path), list):
        fields[features_path] = named(fields[features_path])
    try:
        flat = named(flatten(fields, _DEEPEST, 2 * MOST_FEATURES))
    except BadRow as error:
        raise UserError(f"A record does not fit a table, as {error}. Write .jsonl.") from error
    return dict(zip(_shortened(tuple(flat), features_path, label), flat.values(), strict=True))


@lru_cache(maxsize=64)
def _shortened(names: tuple[str, ...], features_path: str, label: str) -> list[str]:
    taken = {*names, "id", "onset", "key", "timestamp", label}
    short = (name.removeprefix(f"{features_path}.") for name in names)
    return [name if each in taken else each for name, each in zip(names, short, strict=True)]
