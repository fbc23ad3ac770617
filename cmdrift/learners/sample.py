"""CM-DRIFT's filtered sample: Algorithm 3 of Dong and others (2021)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from cmdrift.learners.knn import Neighbors, no_neighbors
from cmdrift.numeric.arrays import Flags, Int32s, Ints, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.neighbors import (
    Points,
    Space,
    distances,
    lowest_bit,
    nearest,
    neighbor_table,
    pooled,
    search_among,
    subset,
)
from cmdrift.numeric.sets import is_among
from cmdrift.numeric.simd import WIDTH, at_most, load, ones

RECORD_LENGTH = 10
CONFIDENCE_Z = 1.96
RESERVED_PER_CLASS = 20


class Standing(NamedTuple):
    """What is known of each sampled row."""

    positions: Ints  # ascending
    records: Int32s  # its latest predictions as bits (1 = right), under a leading 1
    enabled: Flags
    surplus: Singles  # grows while its neighbours would do as well without it


@inner
def _note_prediction(standing: Standing, labels: Ints, retrieved: Ints, truth: int) -> None:
    agreeing = 0
    for row in retrieved:
        agreeing += labels[row] == truth
    for row in retrieved:
        is_right = labels[row] == truth
        record = 2 * standing.records[row] + is_right
        is_full = record >> (RECORD_LENGTH + 1)
        standing.records[row] = record % 2**RECORD_LENGTH + 2**RECORD_LENGTH if is_full else record
        change = 1 if agreeing == len(retrieved) else -2 * is_right
        standing.surplus[row] = max(standing.surplus[row] + change, -6)


@inner
def _retrieve(gaps: Singles, reach: float, voters: int, found: Ints) -> int:
    """Widen the voters in `found` to every row as near as the last, whether tied or disabled."""
    count = 0
    for at in range(0, len(gaps), WIDTH):
        count += ones(at_most(load(gaps, at, np.nan), reach))
    if count != voters:
        count = 0
        for at in range(0, len(gaps), WIDTH):
            within = at_most(load(gaps, at, np.nan), reach)
            while within:
                found[unsigned(count)] = at + lowest_bit(within)
                within, count = within & (within - 1), count + 1
    return count


@kernel
def query_sample(
    points: Points, standing: Standing, batch: MiniBatch, space: Space, k: int
) -> Neighbors:
    """Each row's k nearest enabled rows. Any label goes into the records of those retrieved."""
    neighbors = no_neighbors(len(batch.values), k)
    rows, enabled = len(points.labels), standing.enabled
    gaps, disabled = np.empty(rows, np.float32), 0
    for row in range(rows):
        disabled += not enabled[row]
    enabled_gaps = np.empty(rows, np.float32) if disabled else gaps
    found, search = np.empty(max(rows, k), np.int64), search_among(rows)
    for i in range(len(batch.values)):
        distances(points.columns, 0, batch.values[i], space, gaps)
        for row in range(rows if disabled else 0):
            gap = gaps[row]
            enabled_gaps[row] = gap if enabled[row] else np.float32(np.inf)
        voters = nearest(enabled_gaps, found[:k], search)
        for rank in range(voters):
            row = found[rank]
            neighbors.labels[i, rank] = points.labels[row]
            neighbors.gaps[i, rank] = gaps[row]
            neighbors.positions[i, rank] = standing.positions[row]
        if len(batch.labels):
            retrieved = found[: _retrieve(gaps, neighbors.gaps[i, -1], voters, found)]
            _note_prediction(standing, points.labels, retrieved, batch.labels[i])
    return neighbors


@kernel
def _enable_by_record(standing: Standing) -> None:
    """Switch a row off, or on again, once Wilson's interval for its accuracy leaves out ½."""
    for row, record in enumerate(standing.records):
        length = right = 0
        while record > 1:
            length, right, record = length + 1, right + (record & 1), record >> 1
        if abs(right - length / 2) > CONFIDENCE_Z * np.sqrt(length / 4):
            standing.enabled[row] = right > length / 2


@kernel
def _newest_of_each_class(labels: Ints, classes: int, count: int) -> Flags:
    newest, seen = np.empty(len(labels), np.bool_), np.zeros(classes, np.int64)
    for row in range(len(labels) - 1, -1, -1):
        seen[labels[row]] += 1
        newest[row] = seen[labels[row]] <= count
    return newest


@dataclass
class Sample:
    points: Points
    standing: Standing

    @classmethod
    def of(cls, points: Points, positions: Ints) -> Self:
        size = len(positions)
        fresh = np.ones(size, np.int32), np.ones(size, np.bool_), np.zeros(size, np.float32)
        return cls(points, Standing(positions, *fresh))

    def enabled(self) -> tuple[Points, Ints]:
        rows = np.flatnonzero(self.standing.enabled)
        return subset(self.points, rows), self.standing.positions[rows]

    def add(self, points: Points, positions: Ints) -> None:
        """Add the rows that are not in the sample yet."""
        absent = np.flatnonzero(~is_among(positions, self.standing.positions))
        joining = Sample.of(subset(points, absent), positions[absent])
        self.points = pooled(self.points, joining.points)
        pairs: Iterable[Any] = zip(self.standing, joining.standing, strict=True)
        self.standing = Standing(*map(np.concatenate, pairs))
        if (np.diff(self.standing.positions) < 0).any():
            self._keep(np.argsort(self.standing.positions))

    def drop_contradicted(self, since: int, space: Space, k: int) -> None:
        """The no-drift branch: rows from `since` on remove their neighbours of other classes."""
        newcomers = np.flatnonzero(self.standing.positions >= since)
        table = neighbor_table(self.points.columns, newcomers, space, k)
        labels = self.points.labels
        self._drop(table[(table >= 0) & (labels[table] != labels[newcomers, None])])

    def repair(
        self,
        clean: Points,
        positions: Ints,
        contains: Callable[[Singles], Flags],
        space: Space,
        k: int,
    ) -> None:
        """The drift branch: inside the region, `clean` rows join and oust those they contradict."""
        is_suspect = contains(self.points.columns) & ~is_among(self.standing.positions, positions)
        suspects = np.flatnonzero(is_suspect)
        context = pooled(subset(self.points, suspects), clean)
        table = neighbor_table(context.columns, np.arange(len(suspects)), space, k)
        disagrees = context.labels[table] != self.points.labels[suspects, None]
        self._drop(suspects[((table >= len(suspects)) & disagrees).any(axis=1)])
        inside = np.flatnonzero(contains(clean.columns))
        self.add(subset(clean, inside), positions[inside])

    def tidy(self, limit: int, protect_classes: bool) -> None:
        """Enable and disable rows by their records, and shed the least useful above the limit."""
        _enable_by_record(self.standing)
        labels, (_, _, enabled, surplus) = self.points.labels, self.standing
        classes = int(labels.max(initial=0)) + 1
        reserve = min(RESERVED_PER_CLASS, limit // (2 * classes) + 1) if protect_classes else 0
        reserved = _newest_of_each_class(labels, classes, reserve)
        enabled |= reserved
        if len(labels) > limit:
            surplus += 0.02  # so that rows which are never consulted leave in the end
            expendable = np.where(reserved, -np.inf, np.where(enabled, surplus, np.inf))
            self._drop(np.argsort(-expendable, kind="stable")[: len(labels) - limit])

    def widen(self, features: int) -> None:
        self.points = self.points._replace(columns=grown(self.points.columns, features))

    def _drop(self, rows: Ints) -> None:
        if len(rows):
            is_kept = np.ones(len(self.points.labels), np.bool_)
            is_kept[rows] = False
            self._keep(is_kept.nonzero()[0])

    def _keep(self, rows: Ints) -> None:
        self.points = subset(self.points, rows)
        arrays: Iterable[Any] = self.standing
        self.standing = Standing(*(array[rows] for array in arrays))
