"""Features as approximate ranks from 0 to 1, which outliers and heavy tails don't upset."""

import numpy as np

from cmdrift.numeric.arrays import Singles
from cmdrift.numeric.compiled import kernel

QUANTILES = np.array([0, 0.02, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.98, 1], np.float32)
EVEN = 0.17  # of its range: a feature whose quantiles are this near to even steps stays linear


def knots_of(columns: Singles, most: int = 1000) -> Singles:
    """Each feature's `QUANTILES` among at most so many rows, as (features, quantiles)."""
    ordered = np.sort(
        columns[:, :: (columns.shape[1] - 1) // most + 1], axis=1
    )  # missing values go last
    last = np.maximum(np.count_nonzero(ordered == ordered, axis=1) - 1, 0)
    places = np.rint(last[:, None] * QUANTILES).astype(np.int64)
    knots = np.nan_to_num(np.take_along_axis(ordered, places, axis=1))
    inner = knots[:, 1:-1]
    low, span = inner[:, :1], inner[:, -1:] - inner[:, :1]
    line = low + span * (QUANTILES[1:-1] - QUANTILES[1]) / (QUANTILES[-2] - QUANTILES[1])
    # Ranks would only bend the straight boundaries of such a feature.
    is_even = (np.abs(inner - line) < EVEN * span).all(axis=1)
    inner[is_even] = line[is_even]
    return knots


@kernel
def ranked(columns: Singles, knots: Singles, missing: float) -> Singles:
    """Each value's rank, interpolated between the knots, and `missing` in place of NaN."""
    ranks = np.zeros(columns.shape, np.float32)
    zero, half, one = np.float32(0), np.float32(0.5), np.float32(1)
    for feature in range(len(columns)):
        column, out = columns[feature], ranks[feature]
        for knot in range(len(QUANTILES) - 1):
            low, high = knots[feature, knot], knots[feature, knot + 1]
            width = QUANTILES[knot + 1] - QUANTILES[knot]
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
