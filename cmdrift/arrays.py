"""Names for the array and state types that the method passes around."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Members = NDArray[np.int32]
Flags = NDArray[np.bool_]

State = dict[str, Any]
"""Plain data: None, bool, int, float, str, numpy arrays, and lists and str-keyed dicts of those."""


class Rows(NamedTuple):
    """Labelled rows of one stream."""

    positions: Ints  # (n,) 0-based rows of the stream
    values: Floats  # (n, columns)
    labels: Ints  # (n,) class codes
