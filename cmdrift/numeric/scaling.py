"""Each feature's centre, scale and relevance to the label, from recent rows."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Ints, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points

FARTHEST = 6  # scales from the centre; learners clip values here
RELEVANCE_BINS = 8
SKETCH_OWN, SKETCH_SUMS = 6, 6
MOST_RELEVANT = 24
FEW_VALUES = 40  # too few to show how a tail falls off
FEWEST_KNOWN = 10  # values among missing ones, that it takes to shrink a scale


class Scaling(NamedTuple):
    center: Singles
    scale: Singles
    relevance: Singles  # above 0, and 1 for the most telling feature

    @classmethod
    def unit(cls, features: int) -> Self:
        return cls(*(np.full(features, value, np.float32) for value in (0, 1, 1)))

    def widened(self, features: int) -> "Scaling":
        return Scaling(
            grown(self.center, features),
            grown(self.scale, features, fill=1),
            grown(self.relevance, features, fill=1),
        )

    def standardised(self, columns: Singles) -> Singles:
        standard = columns - self.center[:, None]
        standard /= self.scale[:, None]
        return standard.clip(-FARTHEST, FARTHEST, out=standard)

    def clipped(self, columns: Singles) -> Singles:
        reach = np.float32(FARTHEST) * self.scale
        return columns.clip((self.center - reach)[:, None], (self.center + reach)[:, None])

    def sketch(self, columns: Singles) -> Singles:
        """Standardised columns. Of many, the most telling stay and the rest are summed into a few.

        The sums have signs fixed at random, so distances roughly survive.
        """
        if len(columns) <= SKETCH_OWN + SKETCH_SUMS:
            return self.standardised(columns)
        return _summed(self.standardised(columns), np.argsort(-self.relevance, kind="stable"))

    def evenly(self) -> Singles:
        """Weights that give every feature the same spread."""
        return np.reciprocal(self.scale)

    def by_relevance(self) -> Singles:
        """Distance weights that favour telling features, and skip the dullest of very many."""
        weights = self.relevance / self.scale
        weights[np.argsort(-self.relevance, kind="stable")[MOST_RELEVANT:]] = 0
        return weights


@kernel
def _summed(columns: Singles, ranking: Ints) -> Singles:
    sketch = np.zeros((SKETCH_OWN + SKETCH_SUMS, columns.shape[1]), np.float32)
    size = np.sqrt(SKETCH_SUMS / (len(ranking) - SKETCH_OWN))
    for rank, feature in enumerate(ranking):
        slot, factor = rank, np.float32(1)
        if rank >= SKETCH_OWN:
            slot = SKETCH_OWN + rank % SKETCH_SUMS
            factor = np.float32(size if uniform(feature) < 0.5 else -size)
        for row in range(columns.shape[1]):
            sketch[slot, row] += factor * columns[feature, row]
    return sketch


@inner
def _fence(values: Singles) -> float:
    """Where outliers begin, on the side of the last of some distinct values in order.

    The faster a tail widens from its quartile to its last twentieth, the farther it may reach.
    So large amounts stay, and a code such as -9999 goes however many rows have it.
    """
    count = len(values)
    if count < 3:
        return float(values[-1])
    if count < FEW_VALUES:
        return float(values[-2] + 5 * (values[-2] - values[0]))
    middle = values[count // 2]
    quartile, tail = values[3 * count // 4] - middle, values[-1 - count // 20] - middle
    return float(middle + tail * max(1.25 * tail / quartile, 2.5))


@kernel
def _without_outliers(ordered: Singles) -> Singles:
    distinct, count = ordered.copy(), 1
    for row in range(1, len(ordered)):
        distinct[unsigned(count)] = ordered[row]
        count += ordered[row] > ordered[row - 1]
    low, high = _fence(distinct[:count][::-1]), _fence(distinct[:count])
    start, end = 0, len(ordered)
    while ordered[start] < low:
        start += 1
    while ordered[end - 1] > high:
        end -= 1
    return ordered[start:end]


@inner
def _measure(column: Singles, ordered: Singles) -> tuple[float, float, float]:
    """The mean, deviation and range of those values of a column that are among the ordered ones.

    Values far past the 1% tails are pulled in.
    """
    rows = len(ordered)
    tail = (rows + 90) // 100
    low, high = ordered[tail], ordered[rows - 1 - tail]
    reach = high - low if high > low else ordered[-1] - ordered[0]
    low, high = max(low - reach, ordered[0]), min(high + reach, ordered[-1])
    total = squares = 0.0
    for value in column:
        if ordered[0] <= value <= ordered[-1]:
            above = np.float64(min(max(value, low), high) - low)
            total += above
            squares += above * above
    return low + total / rows, np.sqrt(max(squares / rows - (total / rows) ** 2, 0)), high - low


@kernel
def _dependence(points: Points, feature: int, mean: float, deviation: float) -> tuple[float, int]:
    """Pearson's χ² between the label and the binned feature, and its degrees of freedom."""
    labels, column = points.labels, points.columns[feature]
    classes = 1
    for label in labels:
        classes = max(classes, label + 1)
    table = np.zeros((RELEVANCE_BINS + 1, classes + 1))  # the last row and column are totals
    per_unit, rows = 2 / deviation, 0
    for row in range(len(labels)):
        if not np.isnan(column[row]):
            place = min(max((column[row] - mean) * per_unit + 4, 0), RELEVANCE_BINS - 1)
            table[unsigned(np.int64(place)), unsigned(labels[row])] += 1
            rows += 1
    for place in range(RELEVANCE_BINS):
        for label in range(classes):
            table[place, -1] += table[place, label]
            table[-1, label] += table[place, label]
    statistic, cells = 0.0, 0.0
    for place in range(RELEVANCE_BINS):
        for label in range(classes):
            expected = table[place, -1] * table[-1, label] / rows
            if expected > 0:
                statistic += (table[place, label] - expected) ** 2 / expected
                cells += (1 - table[place, -1] / rows) * (1 - table[-1, label] / rows)
    return statistic, round(cells)


@kernel
def _update(scaling: Scaling, points: Points, ordered: Singles, trims: bool) -> None:
    excess = np.zeros(len(ordered))
    chance = 1.0  # about the most that an irrelevant feature scores
    for feature in range(len(ordered)):
        known = rows = ordered.shape[1]
        while known and np.isnan(ordered[feature, known - 1]):
            known -= 1
        if not known:
            continue
        usual = _without_outliers(ordered[feature, :known]) if trims else ordered[feature, :known]
        mean, deviation, span = _measure(points.columns[feature], usual)
        if deviation > 1e-20:
            least = scaling.scale[feature] if known < min(FEWEST_KNOWN, rows) else 0.0
            # The range keeps a rare flag from outweighing all else whenever it is set.
            scaling.scale[feature] = max(deviation, span / 4, least)
            statistic, freedom = _dependence(points, feature, mean, deviation)
            excess[feature] = max(statistic - freedom - np.sqrt(2 * freedom), 0)
            chance = max(chance, 3 * np.sqrt(2 * freedom) + 1)
        # The centre stands in for missing values, so its jitter would look like drift.
        jitter = 4 * scaling.scale[feature] / np.sqrt(known) if known < rows else 0.0
        if abs(mean - scaling.center[feature]) >= jitter:
            scaling.center[feature] = mean
    most = 0.0
    for value in excess:
        most = max(most, value)
    for feature in range(len(ordered)):
        scaling.relevance[feature] = np.sqrt((excess[feature] + chance) / (most + chance))


def scaling_of(points: Points, earlier: Scaling | None = None, trims: bool = False) -> Scaling:
    """Measure some rows, less their NaNs and, with `trims`, their outliers.

    A constant feature keeps its earlier scale, and one without values its centre too.
    """
    scaling = Scaling.unit(len(points.columns))
    if earlier:
        scaling.center[:], scaling.scale[:] = earlier.center, earlier.scale
    _update(scaling, points, np.sort(points.columns, axis=1), trims)
    return scaling
