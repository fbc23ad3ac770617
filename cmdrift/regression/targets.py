"""What is known of each remembered row's target. Its features are in the long memory."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Flags, Floats, Ints

CURRENT, SUSPECT, OUTDATED = 0, 1, 2  # a row before an unconfirmed change, and a confirmed one


class Targets(NamedTuple):
    """By ascending position. A number that is not there is NaN."""

    positions: Ints
    values: Floats
    theirs: Floats  # the user's predictions
    predictions: Floats  # ours, as they were given out
    forecasts: Floats  # from the features alone
    expected: Floats  # by our own baseline
    guided: Floats  # by the baseline that also knows the user's prediction
    sides: NDArray[np.int8]  # of its band
    standing: NDArray[np.int8]

    @classmethod
    def of(cls, first: int, values: Floats, theirs: Floats) -> Self:
        """Rows from a position on, of which no model has said anything yet."""
        count = len(values)
        unknown, flags = np.full((4, count), np.nan), np.zeros((2, count), np.int8)
        return cls._make([np.arange(first, first + count), values, theirs, *unknown, *flags])

    def places(self, positions: Ints) -> Ints:
        return self.positions.searchsorted(positions)

    def at(self, positions: Ints) -> "Targets":
        return self.take(self.places(positions))

    def take(self, rows: Ints | Flags | slice) -> "Targets":
        return Targets._make(part[rows] for part in self)

    def followed_by(self, later: "Targets") -> "Targets":
        pairs: Iterable[Any] = zip(self, later, strict=True)
        return Targets._make(map(np.concatenate, pairs))
