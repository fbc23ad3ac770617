"""Records as bytes. Equal records give equal bytes, in whatever batches they came."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from cmdrift.features.rows import Block, Features, canonical, named, spelt
from cmdrift.state.formats import RECORDS
from cmdrift.stream.records import NO_VALUES, Arrival, Records

_NUMBERS = frozenset({type(None), int, float})
_OPTIONAL = ("user_predictions", *Records._field_defaults)


def packed(records: Records) -> bytes:
    features, numbers = _canonical(records.features), None
    given = records._asdict().items()
    columns: dict[str, Any] = {n: list(c) for n, c in given if c is not None and n != "features"}
    for name in columns.keys() & _OPTIONAL:
        if columns[name].count(NO_VALUES.get(name)) == len(columns[name]):
            del columns[name]
    if "arrivals" in columns:
        columns["arrivals"] = [each and (each.prediction,) for each in columns["arrivals"]]
    if isinstance(features, Block):
        numbers, declared = features.numbers, sorted(features.categorical)
        columns["features"] = features.names, features.others, features.positional, declared
    else:
        columns["features"] = features
    originals = columns.pop("originals")
    values = msgspec.json.encode(columns)  # MessagePack has no room for huge integers.
    return RECORDS.encode({"values": values, "numbers": numbers, "originals": originals})


def unpacked(data: bytes) -> Records:
    """Raises StateError."""
    state = RECORDS.decode(data)
    columns = {"user_predictions": None} | msgspec.json.decode(state["values"])
    if state["numbers"] is not None:
        names, others, positional, declared = columns["features"]
        numbers = state["numbers"]
        columns["features"] = Block(tuple(names), numbers, others, positional, frozenset(declared))
    if "arrivals" in columns:
        columns["arrivals"] = [each and Arrival(*each) for each in columns["arrivals"]]
    return Records(**columns, originals=state["originals"])


def _canonical(features: Features) -> Features:
    """A block with its columns in order, if the rows have the same fields."""
    if not len(features):
        return []
    if isinstance(features, list):
        rows, positional = list(map(named, features)), isinstance(features[0], list)
        names = rows[0].keys()
        if not names or len(set(map(type, features))) > 1 or any(r.keys() != names for r in rows):
            return list(map(canonical, features))
        columns = {name: [row[name] for row in rows] for name in names}
        nothing = np.full((len(rows), len(names)), np.nan)
        features = Block(tuple(names), nothing, columns, positional)
    places = sorted(range(len(features.names)), key=features.names.__getitem__)
    places = sorted(places) if features.positional else places
    ordered = tuple(features.names[place] for place in places)
    numbers, others = features.numbers[:, places], {}
    for place, name in enumerate(ordered):
        if (column := features.others.get(name)) is not None:
            kinds = set(map(type, column))
            column = column if kinds.isdisjoint((int, float)) else list(map(spelt, column))
            if kinds <= _NUMBERS:
                numbers[:, place] = np.array(column, np.float64)
            else:
                others[name] = column
    return replace(features, names=ordered, numbers=numbers, others=others)
