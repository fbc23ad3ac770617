"""A value as a score: one probability, or one for each class."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from cmdrift.features.rows import plain
from cmdrift.features.tables import as_frame, to_column
from cmdrift.features.values import BadRow, class_key, is_missing, quoted, to_number
from cmdrift.results import UserScore

MOST_CLASSES = 1000
_JSON = msgspec.json.Decoder(list[float | None] | dict[str, float | None])


def to_score(value: Any) -> UserScore | None:
    """Never raises, since a bad score must not cost its record. That becomes text, to be told of.

    >>> to_score("0.5"), to_score({"true": 1, "false": 0}), to_score("[0.3, 0.7]"), to_score("high")
    (0.5, {'1': 1.0, '0': 0.0}, [0.3, 0.7], "'high'")
    """
    if type(value) is float and 0 <= value <= 1:
        return value
    if isinstance(value, str) and value.startswith(("[", "{")):  # a cell of a CSV file
        with suppress(ValueError):
            value = _JSON.decode(value)
    value = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(value, Mapping | list | tuple):
        return _number(value)
    if len(value) > MOST_CLASSES:
        return f"of more than {MOST_CLASSES:,} classes"
    numbers = list(map(_number, value.values() if isinstance(value, Mapping) else value))
    given = [number for number in numbers if isinstance(number, float)]
    if len(given) < len(numbers) or not numbers:
        return next((each for each in numbers if isinstance(each, str)), _gap(numbers))
    if not isinstance(value, Mapping):
        return given if len(given) > 1 else given[0]
    try:
        return dict(zip(map(class_key, map(plain, value)), given, strict=True))
    except BadRow:
        return "with a name that is no label"


def to_scores(values: Any, rows: int) -> list[UserScore | None]:
    """From Python: a column, a matrix, a frame whose columns are classes, or a list of dicts."""
    if (frame := as_frame(values)) is not None and frame.shape[1] > 1:
        values = frame.rows(named=True)
    elif isinstance(values, np.ndarray | list | tuple):
        values = values.tolist() if isinstance(values, np.ndarray) else values
    else:
        values = to_column(values, "scores", rows)
    if len(values) != rows:
        raise ValueError(f"X has {rows:,} rows, but scores has {len(values):,}")
    return list(map(to_score, values))


def numbers_of(score: UserScore) -> list[float]:
    if isinstance(score, float):
        return [score]
    return [] if isinstance(score, str) else [*(score.values() if type(score) is dict else score)]


def _number(value: Any) -> float | str | None:
    if isinstance(value, Mapping | list | tuple):
        return "with a list or an object inside"
    if (number := to_number(value := plain(value))) is None:
        return quoted(value)
    return None if is_missing(number) else number


def _gap(numbers: list[Any]) -> str | None:
    return "with a gap" if numbers.count(None) < len(numbers) else None
