"""Records as bytes. Equal records give equal bytes, in whatever batches they came."""

from typing import Any

import msgspec
import numpy as np

from cmdrift.features.rows import Block, Features, canonical
from cmdrift.state.formats import RECORDS
from cmdrift.stream.blocks import as_block, as_rows, is_sparse, with_numbers_apart
from cmdrift.stream.records import NO_VALUES, Arrival, Records

_OPTIONAL = ("user_predictions", *Records._field_defaults)


def packed(records: Records) -> bytes:
    features, numbers, absent = _canonical(records.features), None, None
    given = records._asdict().items()
    columns: dict[str, Any] = {n: list(c) for n, c in given if c is not None and n != "features"}
    for name in columns.keys() & _OPTIONAL:
        if columns[name].count(NO_VALUES.get(name)) == len(columns[name]):
            del columns[name]
    if "arrivals" in columns:
        columns["arrivals"] = [each and (each.prediction,) for each in columns["arrivals"]]
    if isinstance(features, Block):
        numbers, absent, declared = features.numbers, features.absent, sorted(features.categorical)
        columns["features"] = features.names, features.others, features.positional, declared
    else:
        columns["features"] = features
    originals = columns.pop("originals")
    values = msgspec.json.encode(columns)  # MessagePack has no room for huge integers.
    state = {"values": values, "numbers": numbers, "absent": absent, "originals": originals}
    return RECORDS.encode(state)


def unpacked(data: bytes) -> Records:
    """Raises StateError."""
    state = RECORDS.decode(data)
    columns = {"user_predictions": None} | msgspec.json.decode(state["values"])
    if state["numbers"] is not None:
        names, others, positional, declared = columns["features"]
        parts = state["numbers"], others, positional, frozenset(declared), state["absent"]
        columns["features"] = Block(tuple(names), *parts)
    if "arrivals" in columns:
        columns["arrivals"] = [each and Arrival(*each) for each in columns["arrivals"]]
    return Records(**columns, originals=state["originals"])


def _canonical(features: Features) -> Features:
    """A block with its columns in order, unless the rows are too unlike."""
    if not len(features):
        return []
    block = as_block(features) if isinstance(features, list) else features
    if block is None:
        return list(map(canonical, as_rows(features)))
    absent = np.zeros(block.numbers.shape, bool) if block.absent is None else block.absent
    places = np.flatnonzero(~absent.all(axis=0)).tolist()
    if is_sparse(len(block), len(places), absent.size - int(absent.sum())):
        return list(map(canonical, as_rows(features)))
    if not block.positional:
        places.sort(key=block.names.__getitem__)
    absent, names = absent[:, places], tuple(block.names[place] for place in places)
    kept = names, block.numbers[:, places], block.others, block.positional and bool(names)
    return with_numbers_apart(Block(*kept, block.categorical, absent if absent.any() else None))
