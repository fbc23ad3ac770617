"""Rows whose scores have been read as probabilities of known classes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.results import Label

OTHER = -1  # the code of a class that has no column
# A span holds at least this many rows, and this many of them outside its commonest class.
SPAN_ROWS, SPAN_RARE = 2000, 200


class ScoredRows(NamedTuple):
    """With two classes there is one column, that of the positive class."""

    positions: Ints  # ascending
    probabilities: Floats  # (rows, classes)
    labels: NDArray[np.int16]  # as columns
    predictions: NDArray[np.int16]
    weights: Singles

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls._make(map(np.concatenate, zip(*parts, strict=True)))

    def take(self, rows: slice | Ints | Flags) -> "ScoredRows":
        return ScoredRows._make(column[rows] for column in self)

    def between(self, start: int, end: int) -> "ScoredRows":
        return self.take(slice(*self.positions.searchsorted([start, end])))

    def is_rare(self, first: int | None = None) -> Flags:
        """Which rows are outside the class that is commonest in all, or in the `first`."""
        commonest = np.bincount(self.labels[:first] - OTHER, minlength=1).argmax() + OTHER
        return np.asarray(self.labels != commonest)

    def latest(self, rarity: Floats | Flags | None = None) -> "ScoredRows":
        """The shortest span at the end that says something. `rarity` stands in for the labels."""
        rarity = self.is_rare() if rarity is None else rarity
        return self.take(slice(-span_of(rarity[::-1]), None))


def span_of(rarity: Floats | Flags) -> int:
    """How many rows from the start make a span. More than there are, if they don't."""
    return max(int(rarity.cumsum().searchsorted(SPAN_RARE)) + 1, SPAN_ROWS)


class ScoredRun(NamedTuple):
    """Labelled rows of one stream, for those who add them up."""

    stream: str
    classes: list[Label]  # by column
    rows: ScoredRows
