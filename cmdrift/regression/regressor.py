"""A number from the features: a ridge regression, and boosted trees on what it leaves."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.tree import Trees
from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.regression.kernels import Grid, boost, cut_gains, entries_of, forecasts_of, ridge

MOST_TREES, NODES = 30, 31
EDGES = np.array([0, 0.01, 0.025, *np.linspace(0.05, 0.95, 19), 0.975, 0.99])  # as quantiles
SAMPLED = 400  # rows that place the edges
MOST_COLUMNS, MOST_ENTRIES = 256, 24  # in all, and in an average row; the most telling are kept
FEW_VALUES = 10


def fence_of(numbers: Floats) -> tuple[float, float]:
    """Bounds that keep a heavy tail, and leave out a glitch or a code such as -9999.

    They go by the distinct values, so that many zeros don't close them.
    """
    distinct = np.unique(numbers)
    cut = 0 if len(distinct) < FEW_VALUES else max(len(distinct) // 100, 2)
    low, high = distinct[[cut, -1 - cut]].tolist()
    reach = 2 * (high - low)
    return max(low - reach, 0.0 if distinct[0] >= 0 else -np.inf), high + reach


class Regressor(NamedTuple):
    used: Ints  # columns
    center: Singles  # which a missing value is taken for
    low: Singles  # a value less the center is clipped to these
    high: Singles
    slopes: Floats
    trees: Trees
    fence: Floats  # of the targets

    @classmethod
    def fitted(
        cls, columns: Singles, targets: Floats, trees: int = MOST_TREES, is_linear: bool = True
    ) -> Self:
        """To features of (columns, rows), in which a missing value is NaN."""
        fence = np.array(fence_of(targets))
        residuals, used = targets.clip(*fence), np.arange(len(columns))
        center, values, grid = _gridded(columns)
        entries = entries_of(values.T.copy(), grid)
        if len(used) > MOST_COLUMNS or len(entries.cells) > MOST_ENTRIES * len(targets):
            gains = cut_gains(entries, grid, residuals - residuals.mean())
            best = np.argsort(-gains, kind="stable")[:MOST_COLUMNS]
            sizes = np.count_nonzero(values, axis=1)[best].cumsum()
            used = np.sort(best[sizes <= MOST_ENTRIES * len(targets)])
            center, values, grid = _gridded(columns[used])
            entries = entries_of(values.T.copy(), grid)
        if is_linear:
            slopes = ridge(entries, len(used), residuals)
        else:
            slopes = np.append(np.zeros(len(used)), residuals.mean())
            residuals -= slopes[-1]
        grown = Trees.empty(trees, NODES)
        count = boost(grown, values, entries, grid, residuals)
        low, high = values.min(axis=1), values.max(axis=1)
        kept = Trees._make(part[:count].copy() for part in grown)
        return cls(used, center, 2 * low, 2 * high, slopes, kept, fence)

    def predict(self, columns: Singles) -> Floats:
        return forecasts_of(np.ascontiguousarray(columns), *self)

    def fenced(self, numbers: Floats) -> Floats:
        low, high = self.fence.tolist()
        return np.asarray(np.minimum(np.maximum(numbers, low), high))


def _centered(columns: Singles, center: Singles) -> Singles:
    values = np.subtract(columns, center[:, None], order="C")
    values[np.isnan(values)] = 0
    return np.asarray(values)


def _gridded(columns: Singles) -> tuple[Singles, Singles, Grid]:
    """Each column's median, the columns less that, and cells between their quantiles."""
    # An even step could meet only one hour of each day.
    rows = columns.shape[1]
    sample = np.sort(columns[:, (np.arange(min(rows, SAMPLED)) * 104_729) % rows], axis=1)
    last = np.maximum(np.count_nonzero(sample == sample, axis=1) - 1, 0)[:, None]
    center = np.nan_to_num(np.take_along_axis(sample, last // 2, axis=1)[:, 0])
    values = _centered(columns, center)
    edges = _centered(np.take_along_axis(sample, (last * EDGES).astype(np.int64), axis=1), center)
    edges[:, 0] = values.min(axis=1)
    edges = np.hstack([edges, np.full((len(edges), 1), np.inf, np.float32)])
    is_new = np.diff(edges, axis=1, prepend=-np.inf) > 0
    starts = np.append(0, is_new.sum(axis=1).cumsum())
    usual = starts[:-1] + (is_new & (edges < 0)).sum(axis=1)
    return center, values, Grid(starts, edges[is_new], usual)
