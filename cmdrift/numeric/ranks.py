"""Features as approximate ranks from 0 to 1, which outliers and heavy tails don't upset."""

import numpy as np

from cmdrift.numeric.arrays import Singles
from cmdrift.numeric.compiled import kernel

QUANTILES = np.array([0, 0.02, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.98, 1], np.float32)
EVEN = 0.16  # of its range: a feature whose quantiles are this near to even steps stays linear


@kernel
def _knots(ordered: Singles) -> Singles:
    knots = np.zeros((len(ordered), len(QUANTILES)), np.float32)
    for feature in range(len(ordered)):
        values, out, known = ordered[feature], knots[feature], 0
        for value in values:
            known += value == value  # missing values are last
        for at in range(len(out) if known else 0):
            out[at] = values[round((known - 1) * QUANTILES[at])]
        low, slope = out[1], (out[-2] - out[1]) / (QUANTILES[-2] - QUANTILES[1])
        bend = 0.0
        for at in range(2, len(out) - 2):
            bend = max(bend, abs(low + slope * (QUANTILES[at] - QUANTILES[1]) - out[at]))
        if bend < EVEN * slope:  # ranks would only bend such a feature's straight boundaries
            for at in range(2, len(out) - 2):
                out[at] = low + slope * (QUANTILES[at] - QUANTILES[1])
    return knots


def knots_of(columns: Singles, most: int = 1000) -> Singles:
    """Each feature's `QUANTILES` among at most so many rows, as (features, quantiles)."""
    ordered = columns[:, :: max(columns.shape[1] - 1, 0) // most + 1].copy()
    ordered.sort(axis=1)
    return _knots(ordered)


@kernel
def ranked(columns: Singles, knots: Singles, missing: float) -> Singles:
    """Each value's rank, interpolated between the knots, and `missing` in place of NaN."""
    ranks = np.zeros(columns.shape, np.float32)
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for feature in range(len(columns)):
        column, out, own, knot = columns[feature], ranks[feature], knots[feature], 0
        while knot < len(QUANTILES) - 1:
            low, high, upper = own[knot], own[knot + 1], knot + 1
            while upper < len(QUANTILES) - 1 and own[upper + 1] == low:
                upper += 1
            width, knot = QUANTILES[upper] - QUANTILES[knot], upper
            if high - low > 1e-30:
                slope = one / (high - low)
                for i in range(len(out)):
                    out[i] += width * min(max((column[i] - low) * slope, zero), one)
            else:  # tied values share their mean rank
                for i in range(len(out)):
                    out[i] += width * (half * (column[i] > low) + half * (column[i] >= low))
        for i in range(len(out)):
            out[i] = np.float32(missing) if np.isnan(column[i]) else out[i]
    return ranks
