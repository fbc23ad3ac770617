"""numpy's structured types, through which kernels and Python share named fields."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import State

Item = Any
"""Named fields, which a kernel can change in place: `item.name` there, `item["name"]` here."""
Table = NDArray[Any]
"""An array of items."""


def integers(*names: str) -> list[Any]:
    return [(name, np.int64) for name in names]


def codes(count: int) -> list[int]:
    """From 0 up. They are numpy's, since numba compiles a function anew for each plain constant."""
    return list[Any](np.arange(count))


def new_item(kind: np.dtype[np.void], state: State) -> Item:
    """Fields that `state` lacks are 0."""
    item = np.zeros(1, kind)[0]
    for name, value in state.items():
        item[name] = value
    return item


def item_state(item: Item) -> State:
    return {name: item[name].tolist() for name in item.dtype.names}
