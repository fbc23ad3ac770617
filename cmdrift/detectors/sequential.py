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

from cmdrift.arrays import Batch, Flags, Floats, Ints, Singles, grown
from cmdrift.compiled import kernel
from cmdrift.history import History
from cmdrift.learners.network import Network, Pace, fit, logits_of, rescale, verdicts
from cmdrift.neighbors import Points, Space, distances, nearest
from cmdrift.scaling import Scaling

CELLS = 6  # in each group. Group 0 is recent misses, 1 + 2c is class c, 2 + 2j is feature j.
RISES = (0.15, 0.4, 0.8)  # the shares of a cell's hits that turn to misses, one per CUSUM
LEAD_QUANTILES = np.array([0.08, 0.16, 0.28, 0.45, 0.65])
SLAB_EDGES = (-1.04, -0.35, 0.35, 1.04)  # fifths of a uniform feature, in scales
FAMILY_WEIGHTS = (0.2, 0.6, 0.2)  # recent misses, classes, features
RECENT_ROWS = 192
LONGEST_PERIOD = 250
LOWEST_RATE = 0.02
CAUTION = 0.5
HIDDEN_UNITS = 32
TRAINING_ROWS = 2000
STEPS = 800
RATE = 0.15
DOUBT = 0.05


class Grid(NamedTuple):
    """What places a row in its cells."""

    lead_edges: Singles
    center: Singles
    scale: Singles
    missed: Flags  # of the latest rows, by position modulo RECENT_ROWS


class Cells(NamedTuple):
    """Arrays of (groups, CELLS, ...)."""

    weights: Floats
    rates: Floats
    ratios: Floats  # one CUSUM per rise, as a likelihood ratio
    onsets: Ints  # where each CUSUM last left its floor
    counts: Singles  # (rows, misses) of this period, the last one, and all before


@kernel
def _bet(cells: Cells, group: int, first: int, end: int, missed: bool, position: int) -> float:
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


@kernel
def _scan(
    cells: Cells,
    grid: Grid,
    batch: Batch,
    predictions: tuple[Ints, Singles],
    past: tuple[Points, int, Space],
    limit: float,
) -> tuple[int, float]:
    """Enter rows until the evidence reaches `limit`. Return how many, and the highest evidence."""
    (best, leads), (points, held, space) = predictions, past
    gaps, found = np.empty(RECENT_ROWS, np.float32), np.empty(CELLS - 1, np.int64)
    peak = 0.0
    for i in range(len(batch.labels)):
        row, position, missed = batch.values[i], batch.position + i, best[i] != batch.labels[i]
        recent = min(held + i, RECENT_ROWS)
        distances(points.columns, held + i - recent, row, space, gaps[:recent])
        nearby_misses = 0
        for neighbor in found[: nearest(gaps[:recent], found)]:
            nearby_misses += grid.missed[(position - recent + neighbor) % RECENT_ROWS]
        grid.missed[position % RECENT_ROWS] = missed
        evidence = _bet(cells, 0, 0, nearby_misses + 1, missed, position)

        depth = 0
        for edge in grid.lead_edges:
            depth += leads[i] > edge
        evidence += _bet(cells, 1 + 2 * best[i], depth, CELLS, missed, position)

        for feature in range(len(row)):
            slab = 0
            for edge in SLAB_EDGES:
                slab += row[feature] - grid.center[feature] > edge * grid.scale[feature]
            evidence += _bet(cells, 2 + 2 * feature, slab, slab + 1, missed, position)
        peak = max(peak, evidence)
        if evidence >= limit:
            return i + 1, peak
    return len(batch.labels), peak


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
    grid: Grid
    cells: Cells
    trained_from: int = 0
    counted_from: int = 0
    period_start: int = 0
    period_end: int = 25
    peak: float = 0.0  # the highest evidence since the last reading

    @classmethod
    def untrained(cls, scaling: Scaling, seed: int) -> Self:
        reference = Network.untrained(scaling.center, scaling.evenly(), HIDDEN_UNITS, seed)
        edges, missed = np.zeros(CELLS - 1, np.float32), np.zeros(RECENT_ROWS, np.bool_)
        grid = Grid(edges, scaling.center.copy(), scaling.scale.copy(), missed)
        return cls(reference, grid, _fresh_cells(len(scaling.center), 1))

    def scan(self, batch: Batch, history: History, space: Space, limit: float = math.inf) -> int:
        """Enter the batch's rows until the evidence reaches `limit`, and return how many."""
        predictions = verdicts(logits_of(self.reference, batch.values))
        past = history.buffer, batch.position - history.first, space
        rows, peak = _scan(self.cells, self.grid, batch, predictions, past, limit)
        self.peak = max(self.peak, peak)
        return rows

    def evidence(self) -> float:
        return float((self.cells.weights[..., None] * self.cells.ratios).sum())

    def onset(self) -> int:
        """Where the CUSUM with most evidence began to climb."""
        return int(
            self.cells.onsets.flat[(self.cells.weights[..., None] * self.cells.ratios).argmax()]
        )

    def end_period(self, history: History, scaling: Scaling, seed: int) -> None:
        """Learn from all but the period just ended, so that a change has time to show."""
        age = history.end - self.counted_from
        is_young = age < 2 * LONGEST_PERIOD
        self._train(history, history.end if age <= 100 else self.period_start, scaling, seed)
        counts = self.cells.counts
        counts[:, :, 2] = counts[:, :, 2] * (0.6 if is_young else 0.95) + counts[:, :, 1]
        counts[:, :, 1], counts[:, :, 0] = counts[:, :, 0], 0
        rows, misses = counts[:, :, 2, 0] + 2, counts[:, :, 2, 1] + 1
        rates = misses / rows
        cautious = rates + CAUTION * np.sqrt(rates * (1 - rates) / rows)
        self.cells.rates[:] = cautious.clip(LOWEST_RATE, 1)
        if is_young:
            self.grid.center[:], self.grid.scale[:] = scaling.center, scaling.scale
        self.period_start = history.end
        self.period_end = history.end + min(max(age // 2, 25), LONGEST_PERIOD)

    def restart(self, history: History, scaling: Scaling, seed: int, onset: int | None) -> None:
        """Count afresh. After a change, which has an onset, also learn afresh."""
        if onset is not None:
            self.trained_from = onset
        self.cells = _fresh_cells(len(scaling.center), len(self.reference.output))
        self.counted_from = self.period_start = history.end
        self.period_end = history.end + 40
        self._train(history, history.end, scaling, seed)

    def widen(self, features: int, classes: int) -> None:
        self.reference = self.reference.widened(features, classes)
        center, scale = grown(self.grid.center, features), grown(self.grid.scale, features, fill=1)
        self.grid = self.grid._replace(center=center, scale=scale)
        wider = _fresh_cells(features, classes)
        for name in Cells._fields[1:]:
            getattr(wider, name)[: len(self.cells.rates)] = getattr(self.cells, name)
        self.cells = wider

    def _train(self, history: History, end: int, scaling: Scaling, seed: int) -> None:
        rescale(self.reference, scaling.center, scaling.relevance / scaling.scale)
        points = history.between(max(self.trained_from, end - TRAINING_ROWS), end)
        rows = len(points.labels)
        if rows:
            pace = Pace(RATE / math.sqrt(1 + rows / 500), DOUBT * min(rows / 500, 1))
            fit(self.reference, points, min(STEPS, 6 * rows), pace, seed + STEPS * history.end)
        latest = history.latest(RECENT_ROWS).columns.T.copy()
        leads = np.sort(verdicts(logits_of(self.reference, latest))[1])
        self.grid.lead_edges[:] = leads[(LEAD_QUANTILES * len(leads)).astype(np.int64)]
