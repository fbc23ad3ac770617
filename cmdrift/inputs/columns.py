"""Each watched field as one column of numbers. No value is refused: an odd one is missing."""

import zlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cmdrift.config.features import FeatureConfig
from cmdrift.features.infer import infer_fields
from cmdrift.features.rows import Block, Features, Row, named
from cmdrift.features.values import to_category, to_number
from cmdrift.numeric.arrays import Floats, Singles
from cmdrift.numeric.neighbors import as_columns
from cmdrift.results import Label, UserScore

MOST_SCORES = 16  # classes whose scores are watched
_CODES = 2**24  # single precision holds each exactly


class Column(NamedTuple):
    name: str
    kind: str  # "number", "boolean", "category" or "score"


def infer_columns(
    rows: list[Row], scores: list[Row], config: FeatureConfig, declared: Collection[str]
) -> list[Column]:
    fields = infer_fields(rows, config, declared)[0]
    columns = [Column(field.name, field.kind) for field in fields if field.used]
    given = {name for row in scores for name in named(row)}
    return columns + [Column(name, "score") for name in sorted(given)[:MOST_SCORES]]


def score_fields(scores: list[UserScore | None] | None, count: int) -> Features:
    """The user's scores as fields: `score`, or `score.CLASS` for each class."""
    if not scores:
        return Block((), np.empty((count, 0)))
    if {float, type(None)}.issuperset(map(type, scores)):
        return Block(("score",), np.array(scores, np.float64)[:, None])
    return list(map(_score_row, scores))


def _score_row(score: UserScore | None) -> Row:
    if isinstance(score, dict | list):
        pairs = score.items() if isinstance(score, dict) else enumerate(score)
        return {f"score.{name}": value for name, value in pairs}
    return {"score": score if isinstance(score, float) else None}


def read(
    columns: list[Column], features: Features, scores: Features, categories: dict[int, Label]
) -> Singles:
    """As (columns, rows). A category is a hash, and `categories` learns what each stands for."""
    if isinstance(features, list) and list in map(type, features):
        features = list(map(named, features))
    values = np.empty((len(features), len(columns)))
    for at, (name, kind) in enumerate(columns):
        source = scores if kind == "score" else features
        if kind == "category":
            values[:, at] = _codes(_values(source, name), categories)
        elif isinstance(source, Block) and name in source.names and name not in source.others:
            values[:, at] = source.numbers[:, source.names.index(name)]
        else:
            values[:, at] = _numbers(_values(source, name))
    values[np.isinf(values)] = np.nan
    return as_columns(values)


def _values(source: Any, name: str) -> list[Any]:
    return source.column(name) if isinstance(source, Block) else [row.get(name) for row in source]


def _numbers(values: list[Any]) -> Floats:
    try:
        return np.array(values, np.float64)
    except (ValueError, OverflowError):
        return np.array(list(map(to_number, values)), np.float64)


def _codes(values: list[Any], categories: dict[int, Label]) -> Floats:
    codes = dict.fromkeys(values, np.nan)
    for value in codes:
        if coded := _coded(value):
            codes[value], categories[coded[0]] = coded
    return np.fromiter(map(codes.__getitem__, values), np.float64, len(values))


@lru_cache(maxsize=4096)
def _coded(value: Any) -> tuple[int, Label] | None:
    """True and 1 are one key of a dict, so they must be one category."""
    category = to_category(int(value) if isinstance(value, bool) else value)
    if category is None:
        return None
    return zlib.crc32(ascii(category).encode()) % _CODES, category
