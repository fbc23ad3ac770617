"""Whether a number changed, whatever P(x) did. Twins see only the classes, and need more rows."""

import numpy as np

from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.segments import Segment
from cmdrift.learners.tree import LEAF
from cmdrift.numeric.arrays import Flags, Floats
from cmdrift.regression.regressor import Regressor, fence_of
from cmdrift.regression.targets import Targets

BLOCK, FEWEST_BLOCKS, FEWEST_ROWS = 250, 6, 12
RANGE_MARGIN, ONSET_MARGIN = 0.1, 100
SAMPLED, BEARING = 500, 0.2  # rows, and the correlation of a feature with the expected target
MISFIT = 0.15  # of what the features explain: a move may uncover so much error in the baseline


def in_known_territory(before: Scored, after: Scored, model: Regressor, targets: Targets) -> Scored:
    """The later rows that keep to the old ranges of the features that bear on the target.

    Twins can't tell which those are, since no feature bears on the classes.
    """
    old = before.take(slice(None, None, len(before.labels) // SAMPLED + 1))
    columns, expected = np.nan_to_num(old.features), targets.at(old.positions).expected
    covariances = (columns * (expected - expected.mean())).mean(axis=1)
    bears = np.abs(covariances) > BEARING * columns.std(axis=1) * expected.std()
    bears[model.used[model.trees.feature[model.trees.child != LEAF]]] = True
    return after.take(np.flatnonzero(_is_in_range(before, after, bears)))


def shift_odds(
    targets: Targets, before: Scored, after: Scored, segment: Segment, since: int
) -> float:
    """The log odds that the baseline is further off in a segment than any move would put it.

    Its past errors there tell how far moves do. Rows beyond its old ranges say nothing.
    """
    old, new = before.within(segment), after.within(segment)
    blocks = np.unique(old.positions // BLOCK, return_inverse=True)[1]
    if blocks.max(initial=0) + 1 < FEWEST_BLOCKS:
        return 0.0
    is_counted = (new.positions >= since) & _is_in_range(old, new, slice(None))
    if is_counted.sum() < FEWEST_ROWS:
        return 0.0
    was, now = _errors(targets.at(old.positions)), _errors(targets.at(new.positions[is_counted]))
    sizes = np.bincount(blocks)
    between = (sizes * (np.bincount(blocks, was) / sizes - was.mean()) ** 2).sum()
    wobble = max(between - len(sizes) * was.var(), 0) / len(was)
    misfit = MISFIT**2 * targets.at(before.positions).expected.var()
    variance = wobble + misfit + max(was.var(), now.var()) * (1 / len(was) + 1 / len(now))
    return float((now.mean() - was.mean()) ** 2 / (2 * variance)) if variance else 0.0


def _errors(rows: Targets) -> Floats:
    errors = rows.values - np.where(np.isnan(rows.guided), rows.expected, rows.guided)
    return np.asarray(errors.clip(*fence_of(errors)))


def _is_in_range(before: Scored, after: Scored, columns: Flags | slice) -> Flags:
    """An onset is an estimate, so the rows just before it don't widen the ranges."""
    count = max(before.positions.searchsorted(before.positions[-1] - ONSET_MARGIN), 1)
    old, new = before.features[columns, :count], after.features[columns]
    low, high = np.fmin.reduce(old, axis=1)[:, None], np.fmax.reduce(old, axis=1)[:, None]
    margin = RANGE_MARGIN * (high - low)
    return np.asarray(~((new < low - margin) | (new > high + margin)).any(axis=0))
