"""Each feature's centre, scale and relevance to the label, from recent rows."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Int32s, Ints, Singles, grown
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points

FARTHEST = 6  # scales from the centre; learners clip values here
RELEVANCE_BINS = 8
TALLIES = 4  # rows take turns at these, so that no count waits for the one before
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


class _Tally(NamedTuple):
    """Working memory for counting rows by class and bin. The last bin is for missing values."""

    slots: Int32s  # where each row's bins begin
    cells: Int32s
    counts: Int32s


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
def _measure(ordered: Singles) -> tuple[float, float, float]:
    """The mean, deviation and range of some values. Those far past the 1% tails are pulled in."""
    rows = len(ordered)
    tail = (rows + 90) // 100
    low, high = ordered[tail], ordered[rows - 1 - tail]
    reach = high - low if high > low else ordered[-1] - ordered[0]
    low, high = max(low - reach, ordered[0]), min(high + reach, ordered[-1])
    total = squares = 0.0
    row = 0
    while row < rows:
        value, count = ordered[unsigned(row)], 1
        while row + 2 * count <= rows and ordered[unsigned(row + 2 * count - 1)] == value:
            count *= 2  # equal values are taken together
        above = np.float64(min(max(value, low), high) - low)
        total, squares, row = total + count * above, squares + count * above * above, row + count
    return low + total / rows, np.sqrt(max(squares / rows - (total / rows) ** 2, 0)), high - low


@inner
def _dependence(
    column: Singles, mean: float, deviation: float, tally: _Tally, table: Floats
) -> tuple[float, int]:
    """Pearson's χ² between the label and the binned feature, and its degrees of freedom."""
    (slots, cells_of, counts), classes = tally, table.shape[1] - 1
    per_unit, rows = 2 / deviation, 0
    for row in range(len(column)):
        place = min(max((column[row] - mean) * per_unit + 4, 0.0), RELEVANCE_BINS - 1.0)
        place = RELEVANCE_BINS if np.isnan(column[row]) else place
        cells_of[row] = slots[row] + np.int32(place)
    counts[:], table[:] = 0, 0
    for cell in cells_of:
        counts[unsigned(cell)] += 1
    for slot in range(TALLIES * classes):
        for place in range(RELEVANCE_BINS):
            count = counts[unsigned(slot * (RELEVANCE_BINS + 1) + place)]
            table[place, unsigned(slot // TALLIES)] += count
            rows += count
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
    excess, classes, slots = np.zeros(len(ordered)), 1, np.empty(len(points.labels), np.int32)
    for row, label in enumerate(points.labels):
        classes = max(classes, label + 1)
        slots[row] = (label * TALLIES + row % TALLIES) * (RELEVANCE_BINS + 1)
    counts = np.empty(classes * TALLIES * (RELEVANCE_BINS + 1), np.int32)
    tally = _Tally(slots, np.empty_like(slots), counts)
    table = np.empty((RELEVANCE_BINS + 1, classes + 1))  # the last row and column are totals
    chance = 1.0  # about the most that an irrelevant feature scores
    for feature in range(len(ordered)):
        known = rows = ordered.shape[1]
        while known and np.isnan(ordered[feature, known - 1]):
            known -= 1
        if not known:
            continue
        usual = _without_outliers(ordered[feature, :known]) if trims else ordered[feature, :known]
        mean, deviation, span = _measure(usual)
        if deviation > 1e-20:
            least = scaling.scale[feature] if known < min(FEWEST_KNOWN, rows) else 0.0
            # The range keeps a rare flag from outweighing all else whenever it is set.
            scaling.scale[feature] = max(deviation, span / 4, least)
            statistic, freedom = _dependence(points.columns[feature], mean, deviation, tally, table)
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
    center, scale, relevance = earlier or Scaling.unit(len(points.columns))
    scaling = Scaling(center.copy(), scale.copy(), relevance.copy())
    _update(scaling, points, np.sort(points.columns, axis=1), trims)
    return scaling
