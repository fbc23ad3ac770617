"""CM-DRIFT's filtered sample: Algorithm 3 of Dong and others (2021)."""

import math
from collections.abc import Callable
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
    distances_to_others,
    lowest_bit,
    nearest,
    pooled,
    search_among,
    subset,
)
from cmdrift.numeric.sets import places_among
from cmdrift.numeric.simd import WIDTH, at_most, load, ones
from cmdrift.numeric.tiles import neighborhoods

RECORD_LENGTH = 10
CONFIDENCE_Z = 1.96
RESERVED_PER_CLASS = 20
_NO_ROWS = np.empty(0, np.int64)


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


def _verdict(record: int) -> int:
    """1 or -1 once Wilson's interval for a row's accuracy lies above or below ½, and else 0."""
    length, right = max(record.bit_length() - 1, 0), max(record.bit_count() - 1, 0)
    is_clear = abs(right - length / 2) > CONFIDENCE_Z * math.sqrt(length / 4)
    return is_clear * (1 if right > length / 2 else -1)


_VERDICTS = np.array([_verdict(record) for record in range(2 ** (RECORD_LENGTH + 1))], np.int8)


@kernel
def _enable_by_record(records: Int32s, enabled: Flags) -> None:
    for row in range(len(records)):
        enabled[row] = _VERDICTS[unsigned(records[row])] + enabled[row] > 0


@inner
def _copy(source: Any, start: int, target: Any, at: int, count: int) -> None:
    for i in range(count):
        target[unsigned(at + i)] = source[unsigned(start + i)]


@kernel
def _exchanged(
    points: Points, standing: Standing, leaving: Ints, joining: Points, positions: Ints
) -> tuple[Points, Standing]:
    """A sample less its `leaving` rows, and with those of `joining` that it lacks."""
    rows, features = len(points.labels), len(points.columns)
    stays = np.ones(rows, np.bool_)
    for row in leaving:
        stays[row] = False
    sources, count, new = np.empty(rows + len(positions), np.int64), 0, 0  # ~i for joining row i
    for row in range(rows + 1):
        while new < len(positions) and (row == rows or positions[new] <= standing.positions[row]):
            sources[unsigned(count)] = ~new
            count += row == rows or positions[new] < standing.positions[row]
            new += 1
        if row < rows and stays[row]:
            sources[unsigned(count)] = row
            count += 1
    columns, labels = np.empty((features, count), np.float32), np.empty(count, np.int64)
    places, records = np.empty(count, np.int64), np.ones(count, np.int32)
    enabled, surplus = np.ones(count, np.bool_), np.zeros(count, np.float32)
    at = 0
    while at < count:
        source, run = sources[at], 1
        if source < 0:
            labels[at], places[at] = joining.labels[~source], positions[~source]
            for feature in range(features):
                columns[feature, at] = joining.columns[feature, ~source]
        else:  # rows that stay together are copied together
            while at + run < count and sources[unsigned(at + run)] == source + run:
                run += 1
            for feature in range(features):
                _copy(points.columns[feature], source, columns[feature], at, run)
            _copy(points.labels, source, labels, at, run)
            _copy(standing.positions, source, places, at, run)
            _copy(standing.records, source, records, at, run)
            _copy(standing.enabled, source, enabled, at, run)
            _copy(standing.surplus, source, surplus, at, run)
        at += run
    return Points(columns, labels), Standing(places, records, enabled, surplus)


@kernel
def _contradicted(points: Points, first: int, space: Space, k: int) -> Ints:
    """The neighbours of other classes of the rows from `first` on."""
    labels, size = points.labels, len(points.labels)
    gaps, found, search = np.empty(size, np.float32), np.empty(k, np.int64), search_among(size)
    rows, count = np.empty((size - first) * k, np.int64), 0
    for row in range(first, size):
        distances_to_others(points.columns, row, space, gaps)
        for other in found[: nearest(gaps, found, search)]:
            rows[count] = other
            count += labels[other] != labels[row]
    return rows[:count]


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

    def add(self, points: Points, positions: Ints, leaving: Ints = _NO_ROWS) -> None:
        """Add the rows that are not in the sample yet. Their positions ascend."""
        self.points, self.standing = _exchanged(
            self.points, self.standing, leaving, points, positions
        )

    def drop_contradicted(self, since: int, space: Space, k: int) -> None:
        """The no-drift branch: rows from `since` on remove their neighbours of other classes."""
        first = int(self.standing.positions.searchsorted(since))
        self._drop(_contradicted(self.points, first, space, k))

    def repair(
        self,
        clean: Points,
        positions: Ints,
        inside: Flags,
        contains: Callable[[Singles], Flags],
        space: Space,
        k: int,
    ) -> None:
        """The drift branch: `clean` rows `inside` a region join, and oust any they contradict."""
        suspects = (places_among(self.standing.positions, positions) < 0).nonzero()[0]
        if len(suspects):
            suspects = suspects[contains(self.points.columns.take(suspects, axis=1))]
        context = pooled(subset(self.points, suspects), clean)
        table = neighborhoods(context.columns, np.arange(len(suspects)), space, k).table
        disagrees = context.labels[table] != self.points.labels[suspects, None]
        ousted = suspects[((table >= len(suspects)) & disagrees).any(axis=1)]
        joining = inside.nonzero()[0]
        self.add(subset(clean, joining), positions[joining], ousted)

    def tidy(self, limit: int, protect_classes: bool) -> None:
        """Enable and disable rows by their records, and shed the least useful above the limit."""
        labels, (_, records, enabled, surplus) = self.points.labels, self.standing
        _enable_by_record(records, enabled)
        reserved: Flags | bool = False
        if protect_classes:
            classes = int(labels.max(initial=0)) + 1
            reserve = min(RESERVED_PER_CLASS, limit // (2 * classes) + 1)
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
            self.add(self.points, _NO_ROWS, rows)
