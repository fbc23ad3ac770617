"""Python's arrays, frames and lists as features."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cmdrift.features.rows import SCALARS, Block, Features, Row, flatten, plain, positional_names

MAX_DEPTH = 16


def to_features(X: Any, max_features: int) -> Features:
    """A copy of X: a 2-D array, a data frame, or a list of dicts or of lists."""
    if hasattr(X, "iloc") and hasattr(X, "columns"):
        return _from_frame(X, max_features)
    if isinstance(X, Mapping | str):
        raise ValueError("X must hold rows; put a single row in a list")
    if hasattr(X, "toarray"):
        X = X.toarray()
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "iuf":
        _check_width(X.shape[1], max_features)
        numbers = np.array(X, dtype=np.float64, order="C")
        return Block(positional_names(X.shape[1]), numbers, positional=True)
    return [_to_row(row, max_features) for row in X]


def to_column(values: Any, name: str, rows: int) -> list[Any]:
    """Labels, IDs or predictions as a list of plain values, one for each row."""
    if getattr(values, "ndim", 1) == 2 and values.shape[1] == 1:
        values = np.asarray(values)[:, 0]
    listed = (
        not isinstance(values, str) and getattr(values, "ndim", hasattr(values, "__len__")) == 1
    )
    if not listed or isinstance(next(iter(values), None), list | tuple | dict | np.ndarray):
        raise ValueError(f"{name} must be a sequence with one value for each row")
    column = _plain_list(values)
    if len(column) != rows:
        raise ValueError(f"X has {rows:,} rows, but {name} has {len(column):,}")
    return column


def _plain_list(values: Any) -> list[Any]:
    column = values.tolist() if hasattr(values, "tolist") else list(values)
    return column if SCALARS.issuperset(map(type, column)) else list(map(plain, column))


def _to_row(row: Any, max_features: int) -> Row:
    if isinstance(row, str) or not hasattr(row, "__len__"):
        raise ValueError("X must hold rows, each a dict or a list; reshape a single column")
    if not isinstance(row, dict) or row:  # an empty dict has every value missing
        _check_width(len(row), max_features)
    flat = type(row) is dict and SCALARS.issuperset(map(type, row.values()))
    if flat and {str}.issuperset(map(type, row)):
        return dict(row)
    return flatten(row.to_dict() if hasattr(row, "iloc") else row, MAX_DEPTH, max_features)


def _from_frame(frame: Any, max_features: int) -> Features:
    names = tuple(map(str, frame.columns))
    _check_width(len(names), max_features)
    if len(set(names)) < len(names):
        raise ValueError("X has two columns of the same name")
    numeric = [at for at, dtype in enumerate(frame.dtypes) if dtype.kind in "iuf"]
    numbers = np.full(frame.shape, np.nan)
    numbers[:, numeric] = frame.iloc[:, numeric].to_numpy(dtype=np.float64, na_value=np.nan)
    others = {}
    for at in sorted(set(range(len(names))) - set(numeric)):
        values = frame.iloc[:, at].tolist()
        if not {dict, list, tuple, np.ndarray}.isdisjoint(map(type, values)):
            return [_to_row(row, max_features) for row in frame.to_dict("records")]
        others[names[at]] = _plain_list(values)
    return Block(names, numbers, others)


def _check_width(width: int, max_features: int) -> None:
    if not 0 < width <= max_features:
        raise ValueError(f"a row of X has {width:,} features; it may have 1 to {max_features:,}")
