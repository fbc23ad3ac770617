"""Python's arrays, frames and lists as features."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.exceptions import DuplicateError

from cmdrift.features.rows import (
    SCALARS,
    Block,
    Features,
    Row,
    flatten,
    named,
    plain,
    positional_names,
)
from cmdrift.features.values import BadRow, Problem

MAX_DEPTH = 16
_NESTED = frozenset({dict, list, tuple, np.ndarray})
_NOT_ROWS = "X must hold rows, each a dict or a list; reshape a single column"


def to_features(X: Any, max_features: int, problems: dict[int, Problem] | None = None) -> Features:
    """A copy of X: a 2-D array, a sparse matrix, a data frame, or a list of dicts or of lists.

    A row that cannot be read raises ValueError. With `problems`, it is noted there and left empty.
    """
    if type(X) is list:
        return _from_rows(X, max_features, problems)
    if isinstance(X, Mapping | str):
        raise ValueError("X must hold rows; put a single row in a list")
    if (frame := as_frame(X)) is not None:
        return _from_frame(frame, max_features, problems)
    if getattr(X, "ndim", None) == 2:
        _check_width(X.shape[1], max_features)
        X = X.toarray() if hasattr(X, "toarray") else X
    if isinstance(X, np.ndarray):
        if X.ndim == 2 and X.dtype.kind in "iuf":
            numbers = np.array(X, dtype=np.float64, order="C")
            if isinstance(X, np.ma.MaskedArray):
                numbers[np.ma.getmaskarray(X)] = np.nan
            return Block(positional_names(X.shape[1]), numbers, positional=True)
        names, X = X.dtype.names, X.tolist()  # which gives None for a masked value
        X = [dict(zip(names, row, strict=True)) for row in X] if names else X
    return _from_rows(list(X), max_features, problems)


def as_frame(X: Any) -> "nw.DataFrame[Any] | None":
    """A frame of pandas, polars, Arrow or another library that narwhals knows. Else None."""
    if isinstance(X, np.ndarray):
        return None
    try:
        frame = nw.from_native(X, pass_through=True)
    except DuplicateError:
        raise ValueError("X has two columns of the same name") from None
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    if hasattr(X, "schema") and not isinstance(frame, nw.DataFrame):  # Arrow's batches and readers
        return nw.from_arrow(X, backend="pyarrow")
    return frame if isinstance(frame, nw.DataFrame) else None


def to_column(values: Any, name: str, rows: int) -> list[Any]:
    """Labels, IDs or predictions as a list of plain values, one for each row."""
    if not isinstance(values, list | np.ndarray):
        found = nw.from_native(values, allow_series=True, pass_through=True)
        if isinstance(found, nw.DataFrame) and found.shape[1] == 1:
            found = found[:, 0]
        values = found.to_list() if isinstance(found, nw.Series) else values
    if isinstance(values, np.ndarray) and values.shape[1:] == (1,):
        values = np.ma.ravel(values)
    listed = (
        not isinstance(values, str) and getattr(values, "ndim", hasattr(values, "__len__")) == 1
    )
    if not listed or type(next(iter(values), None)) in _NESTED:
        raise ValueError(f"{name} must be a sequence with one value for each row")
    column = _plain_list(values.tolist() if hasattr(values, "tolist") else list(values))
    if len(column) != rows:
        raise ValueError(f"X has {rows:,} rows, but {name} has {len(column):,}")
    return column


def to_ids(ids: Any) -> list[str | None]:
    """As a message's IDs are: 17, 17.0 and "17" are one, and None or NaN is no ID."""
    if {str, int}.issuperset(map(type, ids)):
        return list(map(str, ids))
    whole = (int(name) if type(name) is float and name.is_integer() else name for name in ids)
    return [None if name is None or name != name else str(name) for name in whole]


def _plain_list(column: list[Any]) -> list[Any]:
    return column if SCALARS.issuperset(map(type, column)) else list(map(plain, column))


def _is_numeric_array(row: Any) -> bool:
    return type(row) is np.ndarray and row.dtype.kind in "iuf"


def _is_row(row: Any) -> bool:
    is_sized = hasattr(row, "__len__") and getattr(row, "ndim", 1) != 0
    return is_sized and not isinstance(row, str | bytes)


def _from_rows(given: list[Any], limit: int, problems: dict[int, Problem] | None) -> list[Row]:
    rows: list[Row] = []
    for at, row in enumerate(given):
        try:
            rows.append(to_row(row, limit))
        except BadRow as error:
            if at == 0 and not any(map(_is_row, given)):
                raise ValueError(_NOT_ROWS) from None
            if problems is None:
                raise ValueError(f"row {at}: {error}") from None
            problems[at] = error.problem
            rows.append({})
    return rows


def to_row(row: Any, max_features: int) -> Row:
    """A flat copy of one row. Raises BadRow."""
    if type(row) is dict and len(row) <= max_features:
        if SCALARS.issuperset(map(type, row.values())) and {str}.issuperset(map(type, row)):
            return dict(row)
    elif not _is_row(row):
        raise BadRow("undecodable", None, "it must be a dict or a list")
    elif isinstance(row, np.ma.MaskedArray) or _is_numeric_array(row):
        row = row.tolist()
    if type(row) is list and len(row) <= max_features and SCALARS.issuperset(map(type, row)):
        return row.copy()
    return flatten(row.to_dict() if hasattr(row, "iloc") else row, MAX_DEPTH, max_features)


def _from_frame(
    frame: "nw.DataFrame[Any]", max_features: int, problems: dict[int, Problem] | None
) -> Features:
    names = tuple(map(str, frame.columns))
    _check_width(len(names), max_features)
    if len(set(names)) < len(names):
        raise ValueError("X has two columns of the same name")
    numbers, others, declared = np.full(frame.shape, np.nan), {}, set()
    for at, (name, column) in enumerate(zip(names, frame.iter_columns(), strict=True)):
        kind = column.dtype
        if kind.is_integer() or kind.is_float():
            numbers[:, at] = column.to_numpy()
            continue
        if isinstance(kind, nw.Categorical | nw.Enum):
            declared.add(name)
        # Python's own times cannot hold nanoseconds, or every year.
        is_time = isinstance(kind, nw.Datetime) and not frame.implementation.is_pandas_like()
        others[name] = (column.cast(nw.String) if is_time else column).to_list()
    unplain = [name for name, values in others.items() if not SCALARS.issuperset(map(type, values))]
    if all(_NESTED.isdisjoint(map(type, others[name])) for name in unplain):
        others |= {name: _plain_list(others[name]) for name in unplain}
        return Block(names, numbers, others, categorical=frozenset(declared))
    columns = dict(zip(names, numbers.T.tolist(), strict=True)) | others
    nested = [dict(zip(names, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    rows = _from_rows(nested, max_features, problems)
    return declaring(list(map(named, rows)), declared) if declared else rows


def declaring(rows: list[dict[str, Any]], declared: set[str]) -> Block:
    """Only a block can say which of its columns are categories."""
    names = tuple(dict.fromkeys(chain.from_iterable(rows)))
    others = {name: [row.get(name) for row in rows] for name in names}
    return Block(
        names, np.full((len(rows), len(names)), np.nan), others, False, frozenset(declared)
    )


def _check_width(width: int, max_features: int) -> None:
    if not 0 < width <= max_features:
        raise ValueError(f"a row of X has {width:,} features; it may have 1 to {max_features:,}")
