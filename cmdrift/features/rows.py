"""The two shapes that features arrive in: a list of rows, or a block of columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, time, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import compress
from operator import itemgetter
from typing import Any

import numpy as np

from cmdrift.features.values import MAX_TEXT, BadRow, is_missing, quoted, to_number
from cmdrift.numeric.arrays import Flags, Floats

Row = dict[str, Any] | list[Any]
"""Flat, with values that are None, bool, int, float or str. A list's fields are x1, x2, ..."""

SCALARS = frozenset({type(None), bool, int, float, str})


@dataclass
class Block:
    """Rows that have much the same fields, held by column."""

    names: tuple[str, ...]
    numbers: Floats  # (rows, names); NaN in the columns of `others`
    others: dict[str, list[Any]] = field(default_factory=dict)  # columns that are not all numbers
    positional: bool = False  # the names are only x1, x2, ...
    categorical: frozenset[str] = frozenset()  # columns that the source declares as categories
    absent: Flags | None = None  # (rows, names): a row lacks that field, so its value is missing

    def __len__(self) -> int:
        return len(self.numbers)

    def column(self, name: str) -> list[Any]:
        if name in self.others:
            return self.others[name]
        if name not in self.names:
            return [None] * len(self)
        values: list[Any] = self.numbers[:, self.names.index(name)].tolist()
        return values


Features = list[Row] | Block


@lru_cache(maxsize=16)
def positional_names(length: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(1, length + 1))


def named(row: Row) -> dict[str, Any]:
    return row if isinstance(row, dict) else dict(zip(positional_names(len(row)), row, strict=True))


def row_at(features: Features, index: int) -> Row:
    if isinstance(features, list):
        return features[index]
    if features.positional and not features.others and features.absent is None:
        numbers: list[Any] = features.numbers[index].tolist()
        return numbers
    row = dict(zip(features.names, features.numbers[index].tolist(), strict=True))
    row.update((name, values[index]) for name, values in features.others.items())
    if features.absent is not None and features.absent[index].any():
        return dict(compress(row.items(), ~features.absent[index]))
    return list(row.values()) if features.positional else row


def canonical(row: Row) -> Row:
    """One spelling of a row, whether it came alone or in a block.

    >>> canonical({"b": 7, "a": float("nan")})
    {'a': None, 'b': 7.0}
    """
    if isinstance(row, list):
        return list(map(spelt, row))
    return {name: spelt(row[name]) for name in sorted(row)}


def spelt(value: Any) -> Any:
    """A value as it is in a `canonical` row."""
    value = to_number(value) if type(value) is int else value
    return None if value != value else value


def pick(values: Sequence[Any], indices: range | list[int]) -> Any:
    """Some of a column's values."""
    if isinstance(indices, range):
        return values[indices.start : indices.stop]
    if len(indices) > 1:
        return list(itemgetter(*indices)(values))
    return [values[index] for index in indices]


def take(features: Features, indices: range | list[int]) -> Features:
    """Some of the rows."""
    if isinstance(indices, range) and len(indices) == len(features):
        return features
    if isinstance(features, list):
        rows: list[Row] = pick(features, indices)
        return rows
    is_run = isinstance(indices, range)
    where = slice(indices[0], indices[-1] + 1) if is_run and indices else np.array(indices, np.intp)
    others = {name: pick(values, indices) for name, values in features.others.items()}
    absent = None if features.absent is None else features.absent[where]
    absent = absent if absent is not None and absent.any() else None
    return replace(features, numbers=features.numbers[where], others=others, absent=absent)


def blank_rows(features: Features) -> set[int]:
    """The rows that have no value at all."""
    if isinstance(features, list):
        rows = (row.values() if isinstance(row, dict) else row for row in features)
        return {at for at, values in enumerate(rows) if all(map(is_missing, values))}
    blank = np.flatnonzero(~np.isfinite(features.numbers).any(axis=1)).tolist()
    for column in features.others.values():
        blank = [at for at in blank if column[at] is None or is_missing(column[at])]
    return set(blank)


def present(row: Row) -> dict[str, Any]:
    """The fields that have a value.

    >>> present([0.0, None, "?", "red"])
    {'x1': 0.0, 'x4': 'red'}
    """
    return {name: value for name, value in named(row).items() if not is_missing(value)}


def filled(row: Row) -> set[str]:
    """The fields that have a value other than zero or false."""
    return {name for name, value in named(row).items() if value and not is_missing(value)}


def plain(value: Any) -> Any:
    """A scalar of numpy, pandas, Avro or Parquet as None, bool, int, float or str."""
    if type(value) in SCALARS:
        return value
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, timedelta | np.timedelta64):
        return float(
            value / np.timedelta64(1, "s")
            if isinstance(value, np.generic)
            else value.total_seconds()
        )
    if isinstance(value, Decimal | np.floating):
        return float(value)
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):  # pandas is optional
        return None
    return value.isoformat() if isinstance(value, date | time) else str(value)


def flatten(row: Any, max_depth: int, max_fields: int) -> Row:
    """Nested objects and lists as one row with dotted names. Raises BadRow past a limit.

    >>> flatten({"user": {"age": 7}, "at": [0.5, 2]}, 16, 100)
    {'user.age': 7, 'at.0': 0.5, 'at.1': 2}
    """
    if len(row) > max_fields:
        raise _too_many(max_fields)
    positional = not isinstance(row, Mapping)
    if positional:
        row = named(list(row))
    flat: dict[str, Any] = {}

    def walk(prefix: str, items: Iterable[tuple[Any, Any]], depth: int) -> None:
        if depth > max_depth or len(prefix) > MAX_TEXT:
            detail = f"is nested past max_depth ({max_depth}) or its path is too long"
            raise BadRow("too_deep", prefix[:MAX_TEXT][:-1], f"{quoted(prefix[:-1])} {detail}")
        for key, value in items:
            name = f"{prefix}{key}"
            if type(value) not in SCALARS:
                if isinstance(value, Mapping):
                    walk(f"{name}.", value.items(), depth + 1)
                    continue
                if isinstance(value, list | tuple | np.ndarray):
                    walk(f"{name}.", enumerate(value), depth + 1)
                    continue
                value = plain(value)
            if name in flat:
                raise BadRow("bad_feature", name[:MAX_TEXT], f"{quoted(name)} is given twice")
            flat[name] = value
            if len(flat) > max_fields:
                raise _too_many(max_fields)

    walk("", row.items(), 1)
    return list(flat.values()) if positional and flat.keys() == row.keys() else flat


def _too_many(limit: int) -> BadRow:
    return BadRow("too_many_features", None, f"it has more fields than max_features ({limit:,})")
