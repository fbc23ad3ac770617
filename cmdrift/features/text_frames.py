"""Frames with text columns as numbers, for estimators: each column's kind is fixed at the start."""

import warnings
from collections.abc import Iterator
from typing import Any

from cmdrift.config.features import MOST_FEATURES, FeatureConfig
from cmdrift.features.encoder import Encoder
from cmdrift.features.infer import Field, describe, infer_field
from cmdrift.features.rows import Block, Features, named, row_at, take
from cmdrift.features.tables import as_frame, to_features
from cmdrift.features.values import is_missing
from cmdrift.numeric.arrays import Floats
from cmdrift.results import InputWarning

_AT_ONCE = 1000  # rows


def encoder_for(X: Any) -> Encoder | None:
    """None unless X is a frame with a column that holds neither numbers nor booleans."""
    frame = as_frame(X)
    if frame is None or all(
        kind.is_numeric() or kind.is_boolean() for kind in frame.schema.values()
    ):
        return None
    block, config = to_features(X, MOST_FEATURES), FeatureConfig(max_features=MOST_FEATURES)
    if not isinstance(block, Block):
        raise ValueError("X has a column of lists or objects; DriftPipeline takes those")
    fields, firsts = [], {}
    for name in block.names:
        values = [value for value in block.others.get(name, ())[:_AT_ONCE] if not is_missing(value)]
        if values:
            fields.append(infer_field(name, values, config, block.categorical))
            firsts[name] = values[0]
        else:
            fields.append(Field(name, "category" if name in block.others else "number"))
    encoder = Encoder([], None, config)
    encoder.add_fields(fields)
    encoder.add_categories(firsts)
    left_out = "; ".join(f"{field.name} {field.reason}" for field in fields if not field.used)
    if not encoder.width:
        raise ValueError(f"no column can serve as a feature. {describe(fields)}")
    if left_out:
        text = f"Some columns are left out: {left_out}. To use one, make it categorical."
        warnings.warn(text, InputWarning, stacklevel=4)
    return encoder


def growing(encoder: Encoder, features: Features) -> Iterator[Floats]:
    """The rows in parts. Each new category gains its column at exactly the row that has it."""
    start = 0
    while start < len(features):
        rows = range(start, min(start + _AT_ONCE, len(features)))
        encoded = encoder.encode(take(features, rows))
        count = min(encoded.uncoded, default=len(rows))
        if count:
            yield encoded.values[:count]
        start += count
        if encoded.uncoded:
            encoder.add_categories(named(row_at(features, start)))
