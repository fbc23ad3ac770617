"""CM-DRDI, competence-based drift region identification: Algorithm 2 of Dong and others (2021)."""

import math
from typing import NamedTuple

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.competence import (
    competence_model,
    discrepancies,
    empirical_distance,
)
from cmdrift.learners.noise import reduce_noise
from cmdrift.numeric.arrays import Flags, Floats, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import EUCLIDEAN, Points, Space, distances, pooled, subset
from cmdrift.numeric.sets import Sets

ROUNDING = 1e-9


class Kernels(NamedTuple):
    """One Gaussian for each related set."""

    centroids: Singles  # (features, sets)
    variances: Floats
    log_heights: Floats  # in logs, as h^(−d) overflows with many features
    space: Space


class DiscrepancyDensity(NamedTuple):
    """CDDE, and the level above which it marks the drift region."""

    kernels: Kernels
    threshold: float

    def contains(self, columns: Singles) -> Flags:
        return log_cdde(self.kernels, columns) >= self.threshold


@kernel
def log_cdde(kernels: Kernels, columns: Singles) -> Floats:
    """The competence-based discrepancy density estimate at each row, in logs."""
    sets = len(kernels.variances)
    densities = np.empty(columns.shape[1])
    gaps = np.empty(sets, np.float32)
    terms, falloff = np.empty(sets), 0.5 / kernels.variances
    for row in range(len(densities)):
        distances(kernels.centroids, 0, columns[:, row], kernels.space, gaps)
        top, total = -1e300, 0.0
        for j in range(sets):
            terms[j] = kernels.log_heights[j] - gaps[j] * falloff[j]
        for term in terms:
            top = term if term > top else top
        for term in terms:
            if term > top - 12:
                total += np.exp(term - top)
        densities[row] = top + np.log(total / sets)
    return densities


@kernel
def _moments(sets: Sets, columns: Singles, weights: Singles) -> tuple[Singles, Floats]:
    """Each set's centroid, and its weighted variance summed over the features."""
    count = len(sets.starts) - 1
    centroids, variances = np.empty((len(columns), count), np.float32), np.zeros(count)
    for feature in range(len(columns)):
        for j in range(count):
            members = sets.members[sets.starts[j] : sets.starts[j + 1]]
            total = squares = 0.0
            for member in members:
                value = np.float64(columns[feature, member])
                total, squares = total + value, squares + value * value
            centroids[feature, j] = mean = total / len(members)
            variances[j] += max(squares / len(members) - mean * mean, 0) * weights[feature] ** 2
    return centroids, variances


def region_threshold(levels: Floats, distance: float) -> float:
    """The lowest level whose CDF is at least 1 − d_E. Windows that don't differ have no region."""
    if distance < ROUNDING:
        return math.inf
    rank = math.ceil((1 - distance) * len(levels) - ROUNDING)
    return float(np.sort(levels)[max(rank - 1, 0)])


def discrepancy_density(
    previous: Points, current: Points, space: Space, config: Config
) -> DiscrepancyDensity:
    """Clean both windows, then mark the share d_E of their rows with the highest CDDE."""
    previous, current = (
        subset(window, np.flatnonzero(reduce_noise(window, space, config.neighbors)))
        for window in (previous, current)
    )
    points = pooled(previous, current)
    rows, features = len(points.labels), len(space.used)
    is_current = np.arange(rows) >= len(previous.labels)
    sets = competence_model(points, space, config.solve)
    centroids, inner = _moments(sets, points.columns, space.weights)
    overall = (points.columns.var(axis=1, dtype=np.float64) * space.weights**2.0).sum()
    scott = overall * rows ** (-2 / (features + 4))
    variances = (inner + scott / 4) / features + 1e-30
    with np.errstate(divide="ignore"):
        log_heights = np.log(discrepancies(sets, is_current)) - features / 2 * np.log(variances)
    kernels = Kernels(centroids, variances, log_heights, space._replace(metric=EUCLIDEAN))
    threshold = region_threshold(
        log_cdde(kernels, points.columns), empirical_distance(sets, is_current)
    )
    return DiscrepancyDensity(kernels, threshold)
