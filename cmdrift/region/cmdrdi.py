"""CM-DRDI, competence-based drift region identification: Algorithm 2 of Dong and others (2021)."""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.competence import (
    Related,
    competence_model,
    discrepancies,
    empirical_distance,
)
from cmdrift.learners.noise import reduce_noise
from cmdrift.numeric.arrays import Flags, Floats, Singles
from cmdrift.numeric.compiled import kernel, unsigned
from cmdrift.numeric.neighbors import (
    EUCLIDEAN,
    Points,
    Space,
    pooled,
    subset,
)
from cmdrift.region.cdde import Kernels, cdde_bounds, settled

ROUNDING = 1e-9


class DiscrepancyDensity(NamedTuple):
    """CDDE, and the level above which it marks the drift region."""

    kernels: Kernels
    threshold: float

    def contains(self, columns: Singles) -> Flags:
        bounds = cdde_bounds(self.kernels, columns)
        return (
            settled(self.kernels, columns, bounds, self.threshold, self.threshold) >= self.threshold
        )


@kernel
def _moments(sets: Related, columns: Singles, weights: Singles) -> tuple[Singles, Floats, float]:
    """Each set's centroid, its weighted variance over all features, and that of all rows."""
    (features, rows), count = columns.shape, len(sets.starts) - 1
    # Each pass over the sets sums four columns. The one after the features is the squared length.
    fours, means = np.zeros((features // 4 + 1, rows, 4)), np.empty((features + 4, count))
    lengths, overall = np.zeros(rows), 0.0
    for feature in range(features):
        first, weight = np.float64(columns[feature, 0]), np.float64(weights[feature])
        offsets = squares = 0.0
        for row in range(rows):
            value = np.float64(columns[feature, row])
            fours[unsigned(feature // 4), row, unsigned(feature % 4)] = value
            lengths[row] += (value * weight) ** 2
            offsets, squares = offsets + (value - first), squares + (value - first) ** 2
        overall += max(squares / rows - (offsets / rows) ** 2, 0) * weight**2
    for row in range(rows):
        fours[features // 4, row, features % 4] = lengths[row]
    for part in range(len(fours)):
        for j in range(count):
            a = b = c = d = 0.0
            for i in range(sets.starts[j], sets.starts[j + 1]):
                member = unsigned(sets.members[unsigned(i)])
                a, b = a + fours[part, member, 0], b + fours[part, member, 1]
                c, d = c + fours[part, member, 2], d + fours[part, member, 3]
            size, at = sets.starts[j + 1] - sets.starts[j], 4 * part
            means[at, j], means[at + 1, j] = a / size, b / size
            means[at + 2, j], means[at + 3, j] = c / size, d / size
    centroids, variances = np.empty((features, count), np.float32), means[features].copy()
    for feature in range(features):
        for j in range(count):
            centroids[feature, j] = means[feature, j]
            variances[j] -= (means[feature, j] * weights[feature]) ** 2
    return centroids, variances, overall


def region_threshold(levels: Floats, distance: float) -> float:
    """The lowest level whose CDF is at least 1 − d_E. Windows that don't differ have no region."""
    if distance < ROUNDING:
        return math.inf
    rank = math.ceil((1 - distance) * len(levels) - ROUNDING)
    return float(np.sort(levels)[max(rank - 1, 0)])


def marked(
    sets: Related, columns: Singles, is_current: Flags, space: Space
) -> tuple[DiscrepancyDensity, Flags]:
    """The region that holds the share d_E of two clean windows, and which of their rows it does."""
    rows, features = len(is_current), len(space.used)
    centroids, within, overall = _moments(sets, columns, space.weights)
    scott = overall * rows ** (-2 / (features + 4))
    variances = (np.maximum(within, 0) + scott / 4) / features + 1e-30
    differences = discrepancies(sets, is_current)
    with np.errstate(divide="ignore"):
        log_heights = np.log(differences) - features / 2 * np.log(variances)
    kernels = Kernels(centroids, variances, log_heights, space._replace(metric=EUCLIDEAN))
    bounds, distance = cdde_bounds(kernels, columns), empirical_distance(differences)
    low, high = (region_threshold(levels, distance) for levels in bounds)
    levels = settled(kernels, columns, bounds, low, high)
    threshold = region_threshold(levels, distance)
    return DiscrepancyDensity(kernels, threshold), levels >= threshold


def discrepancy_density(
    previous: Points, current: Points, space: Space, config: Config
) -> DiscrepancyDensity:
    """Clean both windows, then mark the share d_E of their rows with the highest CDDE."""
    previous, current = (
        subset(window, np.flatnonzero(reduce_noise(window, space, config.neighbors)))
        for window in (previous, current)
    )
    points = pooled(previous, current)
    is_current = np.arange(len(points.labels)) >= len(previous.labels)
    sets = competence_model(points, space, config.solve)
    return marked(sets, points.columns, is_current, space)[0]
