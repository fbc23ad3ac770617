"""The loops that run at every step. As numpy calls they would cost several times as much."""

import math

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, unsigned

Shorts = NDArray[np.int16]


@kernel
def count_cells(
    values: Singles, lag: int, owners: Ints, lows: Singles, highs: Singles, is_category: Flags
) -> Ints:
    """(2, cells), as `Cells.counts` gives them."""
    fields, rows = values.shape
    mixes, counts = len(lows) - fields, np.zeros((2, len(owners)), np.int64)
    listed = np.zeros(fields, np.int64)
    for cell in range(len(lows)):
        own, low, high, inside = values[owners[cell]], lows[cell], highs[cell], np.int32(0)
        for row in range(rows):
            inside += (own[row] > low) & (own[row] <= high)
        counts[0, cell] = inside
        listed[owners[cell]] += inside if cell < mixes else 0
    for field in range(fields):
        own, present, same = values[field], 0, 0
        for row in range(rows):
            present += own[row] == own[row]
            same += own[row] == own[row - lag]
        familiar = listed[field] if is_category[field] else counts[0, mixes + field]
        counts[0, mixes + field], counts[0, mixes + fields + field] = present - familiar, same
        counts[0, mixes + 2 * fields + field] = rows - present
    for cell in range(len(owners)):
        gaps = counts[0, mixes + 2 * fields + owners[cell]]
        counts[1, cell] = rows - gaps if cell < mixes + 2 * fields else rows
    return counts


@inner
def _angle(count: float, total: float) -> float:
    return 2 * math.asin(math.sqrt((count + 0.375) / (total + 0.75)))


@kernel
def angles(counts: Ints) -> Floats:
    """Of (2, cells): shares on a scale where that of n rows has the variance 1 / n, at any size."""
    return np.array([_angle(counts[0, cell], counts[1, cell]) for cell in range(counts.shape[1])])


@kernel
def field_distances(blocks: Shorts, counts: Ints, owners: Ints, most: int) -> Ints:
    """(blocks, fields), from some counts. None is above `most`, so that no field decides alone."""
    distances = np.zeros((len(blocks), owners[-1] + 1), np.int64)
    for block in range(len(blocks)):
        by_field = distances[block]
        for cell in range(len(owners)):
            by_field[unsigned(owners[cell])] += abs(blocks[block, cell] - counts[cell])
        for field in range(len(by_field)):
            by_field[field] = min(by_field[field], most)
    return distances


@kernel
def explained_shares(distances: Ints, values: Floats, is_chosen: Flags) -> Floats:
    """For each field, the squared correlation of the chosen blocks' distances with their values."""
    shares, chosen = np.zeros(distances.shape[1]), np.flatnonzero(is_chosen)
    for field in range(len(shares)):
        x = y = xx = yy = xy = 0.0
        for block in chosen:
            gap, value = distances[block, field], values[block]
            x, y, xx, yy, xy = x + gap, y + value, xx + gap**2, yy + value**2, xy + gap * value
        count = len(chosen)
        spreads = (count * xx - x * x) * (count * yy - y * y)
        shares[field] = (count * xy - x * y) ** 2 / spreads if spreads > 1e-6 else 0
    return shares


@kernel
def pooled_blocks(
    blocks: Shorts, totals: Shorts, angles: Floats, is_chosen: Flags, owners: Ints, chance: float
) -> tuple[Ints, Floats]:
    """Over the chosen (blocks, fields): the counts as (2, cells), and the variance of the angles.

    That is what remains after taking off `chance` times the variance of independent rows.
    """
    counts, sums = np.zeros((2, len(owners)), np.int64), np.zeros((2, len(owners)))
    for block in range(len(blocks)):
        if is_chosen[block].any():
            for cell in range(len(owners)):
                if is_chosen[block, unsigned(owners[cell])]:
                    total, angle = totals[block, cell], angles[block, cell]
                    counts[0, cell] += blocks[block, cell]
                    counts[1, cell] += total
                    sums[0, cell] += total * angle
                    sums[1, cell] += total * angle * angle - chance
    wobbles = np.empty(len(owners))
    for cell in range(len(owners)):
        rows = max(counts[1, cell], 1)
        wobbles[cell] = max(sums[1, cell] / rows - (sums[0, cell] / rows) ** 2, 0)
    return counts, wobbles


@kernel
def departures(
    counts: Ints, usual: Ints, wobbles: Floats, least: tuple[float, float, float]
) -> Floats:
    """By how many standard errors each cell's share is above the usual, given its wobble.

    It is 0 unless the move reaches `least`: as a share, an angle, and for independent rows.
    """
    scores = np.zeros(counts.shape[1])
    for cell in range(len(scores)):
        count, total, was, rows = counts[0, cell], counts[1, cell], usual[0, cell], usual[1, cell]
        if abs(count * rows - was * total) > least[0] * total * rows:
            move = _angle(count, total) - _angle(was, rows)
            variance = 1 / (total + 0.5) + 1 / (rows + 0.5)
            if abs(move) > max(least[1], least[2] * math.sqrt(variance)):
                scores[cell] = move / math.sqrt(variance + wobbles[cell])
    return scores


@kernel
def weighted_cells(
    values: Singles, owners: Ints, lows: Singles, highs: Singles, weights: Singles
) -> Singles:
    """(targets, rows): the sum of the (targets, cells) weights of the cells that each row is in."""
    sums = np.zeros((len(weights), values.shape[1]), np.float32)
    for target in range(len(weights)):
        out = sums[target]
        for cell in range(len(owners)):
            own, low, high = values[owners[cell]], lows[cell], highs[cell]
            weight = weights[target, cell]
            for row in range(len(out)):
                out[row] += weight * np.float32((own[row] > low) & (own[row] <= high))
    return sums


@kernel
def ridge(flags: Flags, products: Floats, penalty: float) -> Floats:
    """The weights of (cells, rows) flags, from their products with each centred target.

    LAPACK would start threads, and round differently on each kind of processor.
    """
    cells, rows = flags.shape
    gram, weights = np.empty((cells, cells)), products.copy()
    for first in range(cells):
        for second in range(first, -1, -1):
            one, other, both = flags[first], flags[second], np.int32(0)
            for row in range(rows):
                both += one[row] & other[row]
            gram[first, second] = gram[second, first] = both
    sizes = np.array([gram[cell, cell] for cell in range(cells)])
    for first in range(cells):
        for second in range(cells):
            gram[first, second] += penalty * (first == second) - sizes[first] * sizes[second] / rows
    for pivot in range(cells):  # Gauss and Jordan's elimination
        for cell in range(cells):
            factor = (cell != pivot) * gram[cell, pivot] / gram[pivot, pivot]
            for other in range(pivot, cells):
                gram[cell, other] -= factor * gram[pivot, other]
            for target in range(len(weights)):
                weights[target, cell] -= factor * weights[target, pivot]
    for cell in range(cells):
        for target in range(len(weights)):
            weights[target, cell] /= gram[cell, cell]
    return weights
