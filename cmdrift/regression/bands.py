"""A band around each row's expected target. A row is inside it or outside: those are the classes.

The edges are quantiles of earlier errors, so a set share of the rows falls outside while nothing
changes, whatever the target's distribution. No target is out of range: a far one is just outside.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, uniform
from cmdrift.regression.regressor import Regressor

INSIDE = 0  # as a class; outside is 1
TAIL, LEAST_TAIL = 0.08, 0.02  # the share of the rows beyond each edge
FAR = 0.1  # of a tail
GROUP_ROWS, MOST_GROUPS = 400, 6
# Edges are blurred. Otherwise tied targets, or those that the features all but fix, would cross
# them together whenever the model is refitted.
MOST_BLUR, LEAST_BLUR = 0.8, 0.25  # of the errors' mean deviation, and of the expected values'


class Bands(NamedTuple):
    """Errors grow with the expected value, so each group of like rows has its own edges."""

    knots: Floats  # each group's median expected value
    blurs: Floats
    edges: Floats  # (4, groups): far below, below, above and far above

    @classmethod
    def of(cls, expected: Floats, targets: Floats, positions: Ints) -> Self:
        middle, errors = np.median(targets), targets - expected
        # Where most targets are tied, as at 0, the edge must lie among the others.
        others = max(np.mean(targets > middle), np.mean(targets < middle))
        tail = min(max(others / 2, LEAST_TAIL), TAIL)
        quantiles = np.array([FAR * tail, tail, 1 - tail, 1 - FAR * tail])
        count = min(max(len(errors) // GROUP_ROWS, 1), MOST_GROUPS)
        cuts = np.sort(expected)[np.arange(1, count) * len(errors) // count]
        groups, noise = cuts.searchsorted(expected, "right"), jitter(positions)
        least, columns = LEAST_BLUR * _deviation(expected), []
        for rows in (groups == group for group in np.unique(groups)):
            ties = np.sum((np.unique(targets[rows], return_counts=True)[1] / rows.sum()) ** 2)
            blur = max(min(2 * ties, MOST_BLUR) * _deviation(errors[rows]), least)
            blurred = np.sort(errors[rows] + blur * noise[rows])
            edges = blurred[(quantiles * len(blurred)).astype(np.int64)]
            columns.append([np.median(expected[rows]), blur, *edges])
        table = np.array(columns).T.copy()
        return cls(table[0], table[1], table[2:])


@kernel
def jitter(positions: Ints) -> Floats:
    """For each row, a random number from -1 up to 1 that depends only on its position."""
    numbers = np.empty(len(positions))
    for i, position in enumerate(positions):
        numbers[i] = 2 * uniform(position ^ 0x5BD1E995) - 1
    return numbers


@inner
def _between(values: Floats, lower: int, share: float) -> float:
    upper = min(lower + 1, len(values) - 1)
    return float(values[lower] + share * (values[upper] - values[lower]))


@kernel
def find_sides(
    bands: Bands, expected: Floats, targets: Floats, positions: Ints, sides: NDArray[np.int8]
) -> None:
    """From -2, far below the band, to 2, far above it. Rows with no expected value keep theirs."""
    (knots, blurs, edges), noise = bands, jitter(positions)
    for i, value in enumerate(expected):
        if np.isnan(value):
            continue
        lower, share = 0, 0.0
        while lower + 1 < len(knots) and knots[lower + 1] <= value:
            lower += 1
        if lower + 1 < len(knots) and value > knots[lower]:
            share = (value - knots[lower]) / (knots[lower + 1] - knots[lower])
        error, side = targets[i] - value + _between(blurs, lower, share) * noise[i], 0
        for below in range(2):
            side -= int(error < _between(edges[below], lower, share))
            side += int(error > _between(edges[2 + below], lower, share))
        sides[i] = side


def _deviation(numbers: Floats) -> float:
    return float(np.abs(numbers - np.median(numbers)).mean())


@dataclass
class Baseline:
    """What the target used to be. It is one fit behind, so that a change has time to show."""

    model: Regressor
    latest: Regressor
    bands: Bands | None = None  # until enough of its errors are known


def leaning_of(features: Singles, sides: NDArray[np.int8]) -> Regressor:
    """A rough model of the side on which the latest rows left their bands."""
    return Regressor.fitted(features, np.sign(sides).astype(np.float64), trees=3, is_linear=False)


@kernel
def classes_of(sides: NDArray[np.int8], leanings: Floats) -> Ints:
    """Only the edge that a row leans to counts, or else a far one.

    A shift moves rows out at one edge and in at the other, so counting both would hide most of it.
    The leaning is known before the target is, so it can't raise the share outside by luck.
    """
    classes = np.empty(len(sides), np.int64)
    for i, side in enumerate(sides):
        classes[i] = side == (-1 if leanings[i] < 0 else 1) or abs(side) > 1
    return classes
