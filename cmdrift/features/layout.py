"""Where each field's values go among the engine's columns."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.features.infer import Field
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.numeric.compiled import kernel, unsigned

NO_MARK = -1


class Layout(NamedTuple):
    """Of the numeric fields."""

    places: Ints  # (fields, 3): its column, that of its mark, and whether that marks presence
    scales: Floats  # (fields, 2): its centre and spread

    @classmethod
    def of(cls, fields: list[Field]) -> Self:
        places = [
            (f.columns[0], NO_MARK if f.mark is None else f.mark, f.marks_presence) for f in fields
        ]
        scales = [(field.center, field.spread) for field in fields]
        return cls(
            np.array(places, np.int64).reshape(-1, 3), np.array(scales, np.float64).reshape(-1, 2)
        )


@kernel
def laid_out(numbers: Floats, hot: Ints, places: Ints, scales: Floats, width: int) -> Floats:
    """The engine's rows. `hot` is (fields, rows): each category's column, or below 0 for none."""
    values = np.zeros((len(numbers), width))
    for row in range(len(numbers)):
        for field in range(len(places)):
            number, mark = numbers[row, field], places[field, 1]
            values[row, unsigned(places[field, 0])] = (number - scales[field, 0]) / scales[field, 1]
            if mark != NO_MARK:
                values[row, mark] = np.isfinite(number) == places[field, 2]
        for field in range(len(hot)):
            if hot[field, row] >= 0:
                values[row, unsigned(hot[field, row])] = 1
    return values


@kernel
def rows_set(values: Floats, columns: Ints) -> Ints:
    """Those of some columns that are not 0 in every row, each with its number of other rows."""
    counts, found = np.zeros(len(columns), np.int64), 0
    for row in range(len(values)):
        for i in range(len(columns)):
            counts[i] += values[row, unsigned(columns[i])] != 0
    pairs = np.empty((len(columns), 2), np.int64)
    for i in range(len(columns)):
        pairs[found, 0], pairs[found, 1] = columns[i], counts[i]
        found += counts[i] > 0
    return pairs[:found]
