"""CDDE, the competence-based discrepancy density estimate, and where it passes a level.

A region needs only the side of its threshold on which each row lies. Quick bounds tell that of
nearly all rows, and the estimate itself is worked out for the rest.
"""

from typing import NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned
from cmdrift.numeric.neighbors import Space, distances
from cmdrift.numeric.simd import WIDTH, filled, least, load, lowest, store, total

FAR_BELOW = 1e30
NEGLIGIBLE = 12  # a term counts unless its log is this far below the largest
TERM_ERROR = 1.3e-5  # the most by which a term of `_rough_sum` is off


class Kernels(NamedTuple):
    """One Gaussian for each related set."""

    centroids: Singles  # (features, sets)
    variances: Floats
    log_heights: Floats  # in logs, as h^(−d) overflows with many features
    space: Space


@kernel
def log_cdde(kernels: Kernels, point: Singles) -> float:
    """The competence-based discrepancy density estimate at one point, in logs."""
    sets = len(kernels.variances)
    gaps, terms = np.empty(sets, np.float32), np.empty(sets)
    distances(kernels.centroids, 0, point, kernels.space, gaps)
    top, weight = -1e300, 0.0
    for j in range(sets):
        terms[j] = kernels.log_heights[j] - gaps[j] * (0.5 / kernels.variances[j])
    for term in terms:
        top = term if term > top else top
    for term in terms:
        if term > top - NEGLIGIBLE:
            weight += np.exp(term - top)
    return float(top + np.log(weight / sets))


@kernel
def _expanded(kernels: Kernels, center: Floats, highest: float) -> Singles:
    """How far a term's log lies below the highest, as factors of a point's entries.

    The entries are its offsets from a centre, 1, and their squared length. The factors are laid
    out by vector of sets, and then by entry. Sets that only fill the last vector lie far below.
    """
    (features, sets), weights = kernels.centroids.shape, kernels.space.weights
    factors = np.zeros((-(-sets // WIDTH), features + 2, WIDTH), np.float32)
    factors[-1, features] = FAR_BELOW
    falloffs, depths = np.empty(WIDTH), np.empty(WIDTH)
    for vector in range(len(factors)):
        first, count = vector * WIDTH, min(sets - vector * WIDTH, WIDTH)
        for j in range(count):
            falloffs[j] = 0.5 / kernels.variances[first + j]
            depths[j] = highest - kernels.log_heights[first + j]
        for feature in range(features):
            middle, weight = center[feature], weights[feature]
            for j in range(count):
                offset = (kernels.centroids[feature, unsigned(first + j)] - middle) * weight
                factors[vector, feature, j] = -2 * falloffs[j] * offset
                depths[j] += falloffs[j] * offset * offset
        for j in range(count):
            factors[vector, features, j] = min(depths[j], FAR_BELOW)
            factors[vector, features + 1, j] = falloffs[j]
    return factors.reshape(len(factors), -1)


@inner
def _rough_sum(
    factors: Singles, places: Ints, entries: Singles, depths: Singles
) -> tuple[float, float]:
    """The least depth of a point's terms, and the sum of exp(least − depth)."""
    shallowest = filled(np.float32(np.inf))
    for vector in range(len(factors)):
        depth, own = filled(np.float32(0)), factors[vector]
        for i in range(len(places)):
            depth += load(own, places[i], 0) * entries[i]
        shallowest = least(shallowest, depth)
        store(depths, vector * WIDTH, depth)
    top, sums = lowest(shallowest), filled(np.float32(0))
    for at in range(0, len(depths), WIDTH):
        x = least(load(depths, at, 0) - top, NEGLIGIBLE)
        term = ((x * (-1 / 6 / 32**3) + 1 / 2 / 32**2) * x - 1 / 32) * x + 1  # exp(−x / 32)
        for _ in range(5):
            term = term * term
        sums += term
    return top, float(total(sums))


@kernel
def cdde_bounds(kernels: Kernels, columns: Singles) -> Floats:
    """A lower and an upper bound on `log_cdde` at each row, at a small part of its cost."""
    (features, sets), weights = kernels.centroids.shape, kernels.space.weights
    highest, steepest = -1e300, 0.0
    for j in range(sets):
        highest = max(highest, kernels.log_heights[j])
        steepest = max(steepest, 0.5 / kernels.variances[j])
    center = np.zeros(features)  # among the centroids, and as near 0 as can be: zeros cost nothing
    for feature in range(features):
        nearest = kernels.centroids[feature, 0]
        for value in kernels.centroids[feature]:
            nearest = value if abs(value) < abs(nearest) else nearest
        center[feature] = nearest
    factors, bounds = _expanded(kernels, center, highest), np.empty((2, columns.shape[1]))
    places, entries = np.empty(features + 2, np.int64), np.empty(features + 2, np.float32)
    depths = np.empty(len(factors) * WIDTH, np.float32)
    for row in range(columns.shape[1]):
        count, length = 0, 0.0
        for feature in range(features):
            offset = (columns[feature, row] - center[feature]) * weights[feature]
            places[count], entries[count] = feature * WIDTH, offset
            count, length = count + (offset != 0), length + offset * offset
        places[count], entries[count] = features * WIDTH, 1
        places[count + 1], entries[count + 1] = (features + 1) * WIDTH, length
        depth, weight = _rough_sum(factors, places[: count + 2], entries, depths)
        # A centroid that counts is near the point, so no part of its depth is larger than this.
        size = 3 * (abs(depth) + 2 * NEGLIGIBLE) + 6 * steepest * length
        share = min(TERM_ERROR * len(depths) / weight, 1.0)
        rounding = 2.0**-23 * ((count + 8) * size + features * abs(depth) + len(depths))
        margin = share / (1 - share) + rounding + 1e-4
        level = highest - depth + np.log(weight / sets)
        is_known = np.isfinite(level) and margin < NEGLIGIBLE and depth < FAR_BELOW / 2
        bounds[0, row] = level - margin if is_known else -np.inf
        bounds[1, row] = level + margin if is_known else np.inf
    return bounds


@kernel
def settled(kernels: Kernels, columns: Singles, bounds: Floats, low: float, high: float) -> Floats:
    """Each row's level if it may lie from `low` to `high`, or else a number on the same side."""
    levels: Floats = bounds[0].copy()
    for row in range(len(levels)):
        if bounds[1, row] >= low and bounds[0, row] <= high:
            levels[row] = log_cdde(kernels, columns[:, row])
    return levels
