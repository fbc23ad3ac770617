"""Arrow's columns as numpy's."""

from typing import Any

import numpy as np

from cmdrift.numeric.arrays import Floats


def to_floats(column: Any) -> Floats:
    """A column of float64, with NaN for null. Arrow's own `to_numpy` would import pandas."""
    array = column.combine_chunks() if hasattr(column, "chunks") else column
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data or b"", np.float64, rows.stop)[rows]
    if not array.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows]
    return np.where(valid, values, np.nan)
