"""Names for the array and state types that the method passes around."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Ints = NDArray[np.int64]
Int32s = NDArray[np.int32]
Flags = NDArray[np.bool_]
Number = TypeVar("Number", bound=np.generic)

State = dict[str, Any]
"""Plain data: None, bool, int, float, str, numpy arrays, and lists and str-keyed dicts of those."""


class Rows(NamedTuple):
    """Labelled rows of one stream."""

    positions: Ints  # (n,) 0-based rows of the stream
    values: Floats  # (n, columns)
    labels: Ints  # (n,) class codes


class MiniBatch(NamedTuple):
    """Consecutive rows as the kernels take them: finite, and measured from the stream's origin."""

    values: Singles  # (n, features)
    labels: Ints  # (n,), or empty when the rows are only to be predicted
    position: int  # of the first row


def grown(array: NDArray[Number], *shape: int, fill: float = 0) -> NDArray[Number]:
    """The array in the corner of a larger one. Axes beyond `shape` keep their size."""
    larger = np.empty(shape + array.shape[len(shape) :], array.dtype)
    larger.fill(fill)
    larger[tuple(map(slice, array.shape))] = array
    return larger
