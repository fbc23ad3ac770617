"""A model's figures over any number of rows, in bounded memory."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.performance.metrics import Tally, class_counts, logits, tallies_of, user_metrics
from cmdrift.performance.rows import ScoredRows
from cmdrift.results import Label, UserMetrics

_FINEST = 2.0**40  # cells in a unit of log odds
_FEWEST_CELLS = 256


class _Cells(NamedTuple):
    """One class's tally on a grid of log odds, which halves whenever too many cells are in use."""

    table: Floats  # by column: the lowest and highest score, the positives and the negatives
    hits: float
    claims: float
    halvings: int = 0

    @classmethod
    def of(cls, tally: Tally) -> Self:
        return cls(np.array([tally.scores, *tally[:3]]), tally.hits, tally.claims)

    @classmethod
    def merged(cls, parts: list[Self], most: int) -> Self:
        tables, hits, claims, halvings = zip(*parts, strict=True)
        table, shift = np.hstack(tables), max(halvings)
        table = table[:, table[0].argsort(kind="stable")]
        cells = np.floor(logits(table[0]) * _FINEST).astype(np.int64)
        while len(starts := np.flatnonzero(np.diff(cells >> shift, prepend=-(2**62)))) > most:
            shift += 1
        sums = np.add.reduceat(table[2:], starts, axis=1)
        table = np.vstack([table[0, starts], np.maximum.reduceat(table[1], starts), sums])
        return cls(table, sum(hits), sum(claims), shift)

    def tally(self) -> Tally:
        low, high, positives, negatives = self.table
        return Tally((low + high) / 2, positives, negatives, self.hits, self.claims)


class ScoreTotals:
    """Exact while there are at most `size` distinct scores. Past that, close ones count as ties."""

    def __init__(self, classes: list[Label], size: int) -> None:
        self.classes = classes
        self.counts = np.zeros(len(classes) + 1, np.int64)
        self._most = max(size // len(classes), _FEWEST_CELLS)
        self._parts: list[list[_Cells]] = []  # each has all classes
        self._unmerged = 0

    def add(self, rows: ScoredRows) -> None:
        if len(rows.positions):
            self.counts += class_counts(rows)
            self._parts.append(list(map(_Cells.of, tallies_of(rows))))
            self._unmerged += len(rows.positions) + 50  # A part costs as much as some rows.
        if self._unmerged > self._most:
            self._merge()

    def include(self, other: Self) -> None:
        self.counts += other.counts
        self._parts += other._parts
        self._merge()

    def metrics(self) -> UserMetrics | None:
        if not self._parts:
            return None
        self._merge()
        return user_metrics([each.tally() for each in self._parts[0]], self.counts, self.classes)

    def _merge(self) -> None:
        if self._parts:
            columns = zip(*self._parts, strict=True)
            self._parts = [[_Cells.merged(list(parts), self._most) for parts in columns]]
        self._unmerged = 0
