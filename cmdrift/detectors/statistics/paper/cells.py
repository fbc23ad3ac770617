"""CUSUMs of a lagging network's misses, in fixed and overlapping cells of rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.network import Network, logits_of, top_classes
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles, grown
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.numeric.neighbors import Points, Space, distances, nearest, search_among
from cmdrift.state.storage import copy_of

CELLS = 6  # in each group. Group 0 is missed neighbours, 1 + 2c is class c, 2 + 2j is feature j.
RISES = np.array([0.15, 0.4, 0.8])  # the shares of a cell's hits that turn to misses
MARGIN_QUANTILES, MARGIN_ROWS = np.array([0.12, 0.2, 0.32, 0.48, 0.68]), 100
SLAB_EDGES = np.array([-1.04, -0.35, 0.35, 1.04])  # fifths of a uniform feature, in scales
SHORTEST_PERIOD, LONGEST_PERIOD, UNTRAINED_ROWS = 50, 250, 100
LOWEST_RATE, HIGHEST_RATE = 0.02, 0.5  # a cell that is missed more often has nothing to tell
BORROWED_ROWS = 20
RECENT_ROWS = 256  # among which a row's neighbours are found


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
    ratios: Floats  # one CUSUM for each rise, as a likelihood ratio
    onsets: Ints  # where each last left its floor
    counts: Singles  # (rows, misses) of this period, the last one, and all before

    @classmethod
    def fresh(cls, features: int, classes: int) -> Self:
        shape = (1 + 2 * max(features, classes), CELLS)
        weights, ratios = np.zeros(shape), np.zeros((*shape, len(RISES)))
        weights[0] = 0.2 / CELLS
        weights[1 : 1 + 2 * classes : 2] = 0.6 / (CELLS * classes)
        weights[2 : 2 + 2 * features : 2] = 0.2 / (CELLS * features)
        counts = np.zeros((*shape, 3, 2), np.float32)
        return cls(weights / len(RISES), np.ones(shape), ratios, ratios.astype(np.int64), counts)

    def roll(self, memory: float) -> None:
        """Pass each period's counts on. A rate is that of the oldest, plus a standard error."""
        latest, last, older = np.moveaxis(self.counts, 2, 0)
        older *= np.float64(memory)
        older += last
        last[:], latest[:] = latest, 0
        rows, misses = np.moveaxis(older.astype(np.float64), 2, 0)
        for cell in range(1, CELLS):  # a long streak is rare, so it borrows a shorter one's rate
            rows[0, cell] += BORROWED_ROWS
            misses[0, cell] += BORROWED_ROWS * (misses[0, cell - 1] + 1) / (rows[0, cell - 1] + 2)
        rates = (misses + 1) / (rows + 2)
        rates += np.sqrt(rates * (1 - rates) / (rows + 2))
        self.rates[:] = np.where(rates < HIGHEST_RATE, np.maximum(rates, LOWEST_RATE), 1)


def opinions(network: Network, columns: Singles) -> tuple[Ints, Singles]:
    """Each row's likeliest class, and its margin over the next."""
    return top_classes(logits_of(network, columns))


@inner
def _count(cells: Cells, group: int, first: int, last: int, missed: bool, position: int) -> float:
    """Count a row in some cells of a group, and return their evidence."""
    evidence = 0.0
    for cell in range(first, last + 1):
        cells.counts[group, cell, 0, 0] += 1
        cells.counts[group, cell, 0, 1] += missed
        odds = 1 / cells.rates[group, cell] - 1 if missed else -1.0
        for rise in range(len(RISES)):
            ratio = cells.ratios[group, cell, rise]
            if ratio <= 1:
                cells.onsets[group, cell, rise] = position
            ratio = min(max(ratio, 1.0) * (1 + RISES[rise] * odds), 1e20)
            cells.ratios[group, cell, rise] = ratio
            evidence += cells.weights[group, cell] * ratio
    return evidence


@inner
def _streak(missed: Flags, first: int, neighbors: Ints) -> int:
    """How many of a row's neighbours were missed since the last but one that was not."""
    unbroken = broken = hits = 0
    later = RECENT_ROWS
    for _ in neighbors:
        latest = -1
        for neighbor in neighbors:
            latest = max(latest, neighbor if neighbor < later else -1)
        later = latest
        if missed[(first + latest) % RECENT_ROWS]:
            unbroken, broken = unbroken + (hits == 0), broken + (hits <= 1)
        else:
            hits += 1
    return max(unbroken + (unbroken > 1), broken) if broken > 1 else unbroken


@kernel
def _enter(
    grid: Grid,
    cells: Cells,
    reference: Network,
    history: Points,
    space: Space,
    first: int,
    start: int,
    end: int,
) -> float:
    """Count the rows from `start` up to `end`, and return the highest evidence of any one's cells.

    `history` holds the rows from position `first` on.
    """
    columns = history.columns[:, start - first : end - first].copy()
    values, (best, margins) = columns.T.copy(), top_classes(logits_of(reference, columns))
    gaps, found = np.empty(RECENT_ROWS, np.float32), np.empty(CELLS - 1, np.int64)
    search, peak = search_among(RECENT_ROWS), 0.0
    for i, position in enumerate(range(start, end)):
        missed, depth, evidence = best[i] != history.labels[position - first], 0, 0.0
        for edge in grid.margin_edges:
            depth += margins[i] > edge
        if depth:  # misses always cluster along the boundary
            oldest = max(position - RECENT_ROWS, first)
            recent = gaps[: position - oldest]
            distances(history.columns, oldest - first, values[i], space, recent)
            streak = _streak(grid.missed, oldest, found[: nearest(recent, found, search)])
            evidence += _count(cells, 0, 0, streak, missed, position)
        grid.missed[position % RECENT_ROWS] = missed and depth > 0
        evidence += _count(cells, 1 + 2 * best[i], depth, CELLS - 1, missed, position)
        for feature in range(values.shape[1]):
            slab = 0
            for edge in SLAB_EDGES:
                slab += values[i, feature] - grid.center[feature] > edge * grid.scale[feature]
            evidence += _count(cells, 2 + 2 * feature, slab, slab, missed, position)
        peak = max(peak, evidence)
    return peak


@dataclass
class CellTest:
    reference: Network
    upcoming: Network  # the reference of the next period
    grid: Grid
    cells: Cells
    concept_start: int = 0
    counted_from: int = 0
    period_end: int = UNTRAINED_ROWS
    peak: float = 0.0  # the highest evidence since its trial began

    @classmethod
    def untrained(cls, predictor: Predictor) -> Self:
        (center, scale, _), network = predictor.scaling, predictor.tracker.mean
        edges, missed = np.zeros(CELLS - 1, np.float32), np.zeros(RECENT_ROWS, np.bool_)
        grid = Grid(edges, center.copy(), scale.copy(), missed)
        return cls(copy_of(network), copy_of(network), grid, Cells.fresh(len(center), 1))

    def enter(self, rows: int, predictor: Predictor) -> None:
        """Count the predictor's latest rows."""
        history = predictor.history
        peak = _enter(
            self.grid,
            self.cells,
            self.reference,
            history.buffer,
            predictor.space,
            history.first,
            history.end - rows,
            history.end,
        )
        self.peak = max(self.peak, peak)

    def evidence(self) -> float:
        """As a likelihood ratio."""
        return float(self._weighted_ratios().sum())

    def onset(self) -> int:
        """Where the CUSUM with most evidence began to climb."""
        return int(self.cells.onsets.flat[self._weighted_ratios().argmax()])

    def end_period(self, predictor: Predictor) -> None:
        """Learn from all but the period just ended, so that a change has time to show."""
        if predictor.history.end == UNTRAINED_ROWS:
            self.restart(predictor)
            return
        age = predictor.history.end - self.counted_from
        is_young = age < 2 * LONGEST_PERIOD
        self.cells.roll(0.6 if is_young else 0.95)
        if is_young:
            self.grid.center[:], self.grid.scale[:], _ = predictor.scaling
        period = LONGEST_PERIOD // 2 if is_young else LONGEST_PERIOD
        self._start_period(predictor, SHORTEST_PERIOD if age < 2.5 * SHORTEST_PERIOD else period)

    def restart(self, predictor: Predictor) -> None:
        """Count afresh, with the latest model as the reference."""
        self.cells = Cells.fresh(len(predictor.origin), predictor.classes)
        self.concept_start, self.counted_from = predictor.concept_start, predictor.history.end
        self.upcoming = copy_of(predictor.tracker.network)
        self._start_period(predictor, SHORTEST_PERIOD)

    def start_trial(self) -> None:
        """Let later rows alone confirm an alarm, in the cells where it points."""
        self.cells.ratios[:] /= max(self.evidence(), 1)
        self.peak = 0.0

    def widen(self, features: int, classes: int) -> None:
        self.reference = self.reference.widened(features, classes)
        self.upcoming = self.upcoming.widened(features, classes)
        center, scale = grown(self.grid.center, features), grown(self.grid.scale, features, fill=1)
        self.grid = self.grid._replace(center=center, scale=scale)
        wider = Cells.fresh(features, classes)
        for name in Cells._fields[1:]:
            getattr(wider, name)[: len(self.cells.rates)] = getattr(self.cells, name)
        self.cells = wider

    def _weighted_ratios(self) -> Floats:
        return self.cells.weights[..., None] * self.cells.ratios

    def _start_period(self, predictor: Predictor, period: int) -> None:
        self.reference, self.upcoming = self.upcoming, copy_of(predictor.tracker.mean)
        self.period_end = round(predictor.history.end / period + 1) * period
        margins = np.sort(
            opinions(self.reference, predictor.history.latest(MARGIN_ROWS).columns)[1]
        )
        self.grid.margin_edges[:] = margins[(MARGIN_QUANTILES * len(margins)).astype(np.int64)]
