"""A sequential test of P(y|x).

A reference network, trained only on rows a few hundred old, predicts each row. The row falls into
a few overlapping cells: by predicted class and nearness to the boundary, by each feature's value,
and by how many of its nearest recent rows were missed. Each cell knows its own past rate of
misses, and keeps CUSUMs of the likelihood ratio "this rate has risen". The evidence is their
weighted sum. No cell assumes that the reference is right, only that it stays as wrong as it was.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.detectors.statistics.kinds import has_moved
from cmdrift.learners.knn import MEDIUM, MEDIUM_MEMORY, Neighbors, no_neighbors
from cmdrift.learners.network import Network, logits_of, top_classes
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Floats, Ints, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.numeric.history import History
from cmdrift.state.storage import copy_of

CELLS = 6  # in each group. Group 0 is recent misses, 1 + 2c is class c, 2 + 2j is feature j.
RISES = (0.15, 0.4, 0.8)  # the shares of a cell's hits that turn to misses, one per CUSUM
MARGIN_QUANTILES = np.array([0.12, 0.2, 0.32, 0.48, 0.68])
MARGIN_ROWS = 100
SLAB_EDGES = (-1.04, -0.35, 0.35, 1.04)  # fifths of a uniform feature, in scales
FAMILY_WEIGHTS = (0.2, 0.6, 0.2)  # recent misses, classes, features
SHORTEST_PERIOD, LONGEST_PERIOD = 50, 250
UNTRAINED_ROWS = 100  # a stream's first, whose misses say nothing of later ones
LOWEST_RATE, HIGHEST_RATE = 0.02, 0.5  # a cell that is missed more often has nothing to tell
RECOUNTED_ROWS = 700
RECOUNT_ALLOWANCE = 10.0  # the higher of two estimates of a rate costs a true alarm about this
BORROWED_ROWS = 20
CAUTION = 1.0  # standard errors added to each cell's rate


class Grid(NamedTuple):
    """What places a row in its cells."""

    margin_edges: Singles
    center: Singles
    scale: Singles
    missed: Flags  # of the latest rows, by position modulo their number


class Cells(NamedTuple):
    """Arrays of (groups, CELLS, ...)."""

    weights: Floats
    rates: Floats
    ratios: Floats  # one CUSUM per rise, as a likelihood ratio
    onsets: Ints  # where each CUSUM last left its floor
    counts: Singles  # (rows, misses) of this period, the last one, and all before


class Scanner(NamedTuple):
    """A test as the kernels take it."""

    cells: Cells
    grid: Grid
    reference: Network


@inner
def _update_cusums(
    cells: Cells, group: int, first: int, end: int, missed: bool, position: int
) -> float:
    """Enter a row in some cells of one group, and return their evidence."""
    evidence = 0.0
    for cell in range(first, end):
        cells.counts[group, cell, 0, 0] += 1
        cells.counts[group, cell, 0, 1] += missed
        odds = 1 / cells.rates[group, cell] - 1 if missed else -1.0
        for which, rise in enumerate(RISES):
            ratio = cells.ratios[group, cell, which]
            onset = cells.onsets[group, cell, which]
            cells.onsets[group, cell, which] = position if ratio <= 1 else onset
            ratio = min(max(ratio, 1.0) * (1 + rise * odds), 1e20)
            cells.ratios[group, cell, which] = ratio
            evidence += cells.weights[group, cell] * ratio
    return evidence


@inner
def _streak(missed: Flags, latest: Neighbors, i: int) -> int:
    """How many of a row's neighbours were missed since the last but one that was not."""
    hit = earlier_hit = -1
    for rank in range(MEDIUM[0], MEDIUM[1]):
        position = latest.positions[i, rank]
        if latest.labels[i, rank] >= 0 and not missed[position % MEDIUM_MEMORY]:
            hit, earlier_hit = max(hit, position), max(earlier_hit, min(hit, position))
    unbroken = broken = 0
    for rank in range(MEDIUM[0], MEDIUM[1]):
        position = latest.positions[i, rank]
        if latest.labels[i, rank] >= 0 and missed[position % MEDIUM_MEMORY]:
            unbroken, broken = unbroken + (position > hit), broken + (position > earlier_hit)
    return max(unbroken + (unbroken > 1), broken) if broken > 1 else unbroken


@kernel
def scan(scanner: Scanner, batch: MiniBatch, latest: Neighbors, limit: float) -> tuple[int, float]:
    """Enter rows until the evidence reaches `limit`. Return how many, and the highest evidence."""
    cells, grid, reference = scanner
    best, margins = top_classes(logits_of(reference, batch.values))
    peak = 0.0
    for i in range(len(batch.labels)):
        row, position, missed = batch.values[i], batch.position + i, best[i] != batch.labels[i]
        depth = 0
        for edge in grid.margin_edges:
            depth += margins[i] > edge
        is_clear = depth > 0  # misses always cluster along the boundary
        streak_cells = min(1 + _streak(grid.missed, latest, i), CELLS) if is_clear else 0
        evidence = _update_cusums(cells, 0, 0, streak_cells, missed, position)
        grid.missed[position % MEDIUM_MEMORY] = missed and is_clear
        evidence += _update_cusums(cells, 1 + 2 * best[i], depth, CELLS, missed, position)

        for feature in range(len(row)):
            slab = 0
            for edge in SLAB_EDGES:
                slab += row[feature] - grid.center[feature] > edge * grid.scale[feature]
            evidence += _update_cusums(cells, 2 + 2 * feature, slab, slab + 1, missed, position)
        peak = max(peak, evidence)
        if evidence >= limit:
            return i + 1, peak
    return len(batch.labels), peak


@kernel
def _roll_counts(cells: Cells, memory: float) -> None:
    """Pass each period's counts on, and take the rates from the oldest."""
    counts, shorter = cells.counts, 0.0
    for group in range(len(counts)):
        for cell in range(CELLS):
            for kind in range(2):
                counts[group, cell, 2, kind] *= memory
                counts[group, cell, 2, kind] += counts[group, cell, 1, kind]
                counts[group, cell, 1, kind] = counts[group, cell, 0, kind]
                counts[group, cell, 0, kind] = 0
            rows, misses = counts[group, cell, 2, 0], counts[group, cell, 2, 1]
            if group == 0 and cell > 0:
                # A long streak is too rare to learn its own rate, so it borrows a shorter one's.
                rows, misses = rows + BORROWED_ROWS, misses + BORROWED_ROWS * shorter
            cells.rates[group, cell], shorter = (
                _cautious_rate(rows, misses),
                (misses + 1) / (rows + 2),
            )


@inner
def _cautious_rate(rows: float, misses: float) -> float:
    rate = (misses + 1) / (rows + 2)
    rate += CAUTION * math.sqrt(rate * (1 - rate) / (rows + 2))
    return max(rate, LOWEST_RATE) if rate < HIGHEST_RATE else 1.0


def _fresh_cells(features: int, classes: int) -> Cells:
    shape = (1 + 2 * max(features, classes), CELLS)
    weights = np.zeros(shape)
    weights[0] = FAMILY_WEIGHTS[0] / CELLS
    weights[1 : 1 + 2 * classes : 2] = FAMILY_WEIGHTS[1] / (CELLS * classes)
    weights[2 : 2 + 2 * features : 2] = FAMILY_WEIGHTS[2] / (CELLS * features)
    return Cells(
        weights / len(RISES),
        np.ones(shape),
        np.zeros((*shape, len(RISES))),
        np.zeros((*shape, len(RISES)), np.int64),
        np.zeros((*shape, 3, 2), np.float32),
    )


@dataclass
class SequentialTest:
    reference: Network
    upcoming: Network  # the reference of the next period
    grid: Grid
    cells: Cells
    concept_start: int = 0
    counted_from: int = 0
    period_end: int = UNTRAINED_ROWS
    peak: float = 0.0  # the highest evidence since the last reading

    @classmethod
    def untrained(cls, predictor: Predictor) -> Self:
        (center, scale, _), network = predictor.scaling, predictor.tracker.mean
        edges, missed = np.zeros(CELLS - 1, np.float32), np.zeros(MEDIUM_MEMORY, np.bool_)
        grid = Grid(edges, center.copy(), scale.copy(), missed)
        return cls(copy_of(network), copy_of(network), grid, _fresh_cells(len(center), 1))

    def scanner(self) -> Scanner:
        return Scanner(self.cells, self.grid, self.reference)

    def evidence(self) -> float:
        return float(self._weighted_ratios().sum())

    def onset(self) -> int:
        """Where the CUSUM with most evidence began to climb."""
        return int(self.cells.onsets.flat[self._weighted_ratios().argmax()])

    def end_period(self, predictor: Predictor) -> None:
        """Learn from all but the period just ended, so that a change has time to show."""
        age = predictor.history.end - self.counted_from
        is_young = age < 2 * LONGEST_PERIOD
        _roll_counts(self.cells, 0.6 if is_young else 0.95)
        if is_young:
            self.grid.center[:], self.grid.scale[:], _ = predictor.scaling
        period = LONGEST_PERIOD // 2 if is_young else LONGEST_PERIOD
        self._start_period(predictor, SHORTEST_PERIOD if age < 2.5 * SHORTEST_PERIOD else period)

    def restart(self, predictor: Predictor) -> None:
        """Count afresh, with the latest model as the reference."""
        self.cells, self.peak = _fresh_cells(len(predictor.origin), predictor.classes), 0.0
        self.concept_start, self.counted_from = predictor.concept_start, predictor.history.end
        self.upcoming = copy_of(predictor.tracker.network)
        self._start_period(predictor, SHORTEST_PERIOD)

    def has_moved(self, onset: int, predictor: Predictor, window: int) -> bool:
        """Whether the rows since the onset are unlike those that the rates come from."""
        history, onset = predictor.history, max(onset, predictor.history.end - window)
        before = history.between(max(onset - window, self.counted_from), onset)
        after = history.between(onset, history.end)
        return has_moved(before, after, predictor.scaling, self.reference)

    def recount(self, history: History) -> None:
        """Check an alarm, as this reference may be worse in a cell than those that set its rate.

        No rate stays below what it gets on the rows before the onset. With those rates, the
        evidence since the onset is worked out again. Streaks are left as they are.
        """
        onset = max(self.onset(), history.end - RECOUNTED_ROWS)
        again = copy_of(self)
        again.cells.counts[:] = 0
        again.rescan(history, max(onset - RECOUNTED_ROWS, self.counted_from), onset)
        for _ in range(2):
            _roll_counts(again.cells, 1.0)
        again.cells.rates[:] = np.maximum(self.cells.rates, again.cells.rates, out=self.cells.rates)
        again.cells.ratios[:] = 0
        again.rescan(history, onset, history.end)
        ratios = self.cells.ratios[1:]
        np.minimum(ratios, RECOUNT_ALLOWANCE * again.cells.ratios[1:], out=ratios)
        self.peak = min(self.peak, self.evidence())

    def start_trial(self) -> None:
        """Let later rows alone confirm an alarm, in the cells where it points."""
        self.cells.ratios[:] /= max(self.evidence(), 1)
        self.peak = 0.0

    def widen(self, features: int, classes: int) -> None:
        self.reference = self.reference.widened(features, classes)
        self.upcoming = self.upcoming.widened(features, classes)
        center, scale = grown(self.grid.center, features), grown(self.grid.scale, features, fill=1)
        self.grid = self.grid._replace(center=center, scale=scale)
        wider = _fresh_cells(features, classes)
        for name in Cells._fields[1:]:
            getattr(wider, name)[: len(self.cells.rates)] = getattr(self.cells, name)
        self.cells = wider

    def _weighted_ratios(self) -> Floats:
        return self.cells.weights[..., None] * self.cells.ratios

    def rescan(self, history: History, start: int, end: int) -> float:
        """Enter stored rows, without their streaks. Return the highest evidence."""
        columns, labels = history.between(start, end)
        batch = MiniBatch(columns.T.copy(), labels, start)
        return scan(self.scanner(), batch, no_neighbors(len(labels), MEDIUM[1]), math.inf)[1]

    def _start_period(self, predictor: Predictor, period: int) -> None:
        self.reference, self.upcoming = self.upcoming, copy_of(predictor.tracker.mean)
        self.period_end = round(predictor.history.end / period + 1) * period
        latest = predictor.history.latest(MARGIN_ROWS).columns.T.copy()
        margins = top_classes(logits_of(self.reference, latest))[1]
        margins.sort()
        self.grid.margin_edges[:] = margins[(MARGIN_QUANTILES * len(margins)).astype(np.int64)]
