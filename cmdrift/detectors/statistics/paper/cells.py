"""CUSUMs of a lagging network's misses, in fixed and overlapping cells of rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.knn import MEDIUM_MEMORY
from cmdrift.learners.network import Network, logits_of, top_classes
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Floats, Ints, MiniBatch, Singles, grown
from cmdrift.state.storage import copy_of

CELLS = 6  # in each group. Group 0 is missed neighbours, 1 + 2c is class c, 2 + 2j is feature j.
RISES = np.array([0.15, 0.4, 0.8])  # the shares of a cell's hits that turn to misses
MARGIN_QUANTILES, MARGIN_ROWS = np.array([0.12, 0.2, 0.32, 0.48, 0.68]), 100
SLAB_EDGES = np.array([-1.04, -0.35, 0.35, 1.04])  # fifths of a uniform feature, in scales
SHORTEST_PERIOD, LONGEST_PERIOD, UNTRAINED_ROWS = 50, 250, 100
LOWEST_RATE, HIGHEST_RATE = 0.02, 0.5  # a cell that is missed more often has nothing to tell
BORROWED_ROWS = 20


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

    def enter(self, is_inside: Flags, missed: bool, position: int) -> float:
        """Count a row in its cells, and return their evidence."""
        self.counts[is_inside, 0] += np.array([1, missed], np.float32)
        odds = 1 / self.rates[is_inside, None] - 1 if missed else -1.0
        self.onsets[is_inside[..., None] & (self.ratios <= 1)] = position
        ratios = np.minimum(np.maximum(self.ratios[is_inside], 1) * (1 + RISES * odds), 1e20)
        self.ratios[is_inside] = ratios
        return float((self.weights[is_inside, None] * ratios).sum())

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
    return top_classes(logits_of(network, columns.T.copy()))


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
        edges, missed = np.zeros(CELLS - 1, np.float32), np.zeros(MEDIUM_MEMORY, np.bool_)
        grid = Grid(edges, center.copy(), scale.copy(), missed)
        return cls(copy_of(network), copy_of(network), grid, Cells.fresh(len(center), 1))

    def enter(self, batch: MiniBatch, neighbors: Ints) -> None:
        """`neighbors` holds the positions of each row's nearest recent rows, or -1."""
        grid, (best, margins) = self.grid, opinions(self.reference, batch.values.T)
        for i, row in enumerate(batch.values):
            position, missed = batch.position + i, bool(best[i] != batch.labels[i])
            depth = int((margins[i] > grid.margin_edges).sum())
            is_inside = np.zeros(self.cells.rates.shape, np.bool_)
            if depth:  # misses always cluster along the boundary
                is_inside[0, : 1 + self._streak(neighbors[i])] = True
            grid.missed[position % MEDIUM_MEMORY] = missed and depth > 0
            is_inside[1 + 2 * best[i], depth:] = True
            slabs = (row - grid.center > SLAB_EDGES[:, None] * grid.scale).sum(axis=0)
            is_inside[2 + 2 * np.arange(len(row)), slabs] = True
            self.peak = max(self.peak, self.cells.enter(is_inside, missed, position))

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

    def _streak(self, neighbors: Ints) -> int:
        """How many of a row's neighbours were missed since the last but one that was not."""
        latest_first = np.sort(neighbors[neighbors >= 0])[::-1]
        missed = [*self.grid.missed[latest_first % MEDIUM_MEMORY].tolist(), False, False]
        unbroken = missed.index(False)
        broken = missed.index(False, unbroken + 1) - 1
        return max(unbroken + (unbroken > 1), broken) if broken > 1 else unbroken

    def _start_period(self, predictor: Predictor, period: int) -> None:
        self.reference, self.upcoming = self.upcoming, copy_of(predictor.tracker.mean)
        self.period_end = round(predictor.history.end / period + 1) * period
        margins = np.sort(
            opinions(self.reference, predictor.history.latest(MARGIN_ROWS).columns)[1]
        )
        self.grid.margin_edges[:] = margins[(MARGIN_QUANTILES * len(margins)).astype(np.int64)]
