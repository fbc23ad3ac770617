"""The cells of each field, and how many rows lie in them."""

import re
from typing import NamedTuple, Self

import numpy as np

from cmdrift.detectors.aadd import DOMAIN_MARGIN
from cmdrift.inputs.columns import Column
from cmdrift.inputs.kernels import count_cells
from cmdrift.numeric.arrays import Flags, Ints, Singles

EDGES = np.array([0.03, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 0.97])  # as quantiles
FEW_VALUES = 24  # each gets an edge, so that the hour at which a night ends has one
RAREST, FEWEST = 0.005, 8  # a category with a smaller share, or fewer rows, is unfamiliar
# A field is slow if more of its variance lies between blocks, or near rows correlate more.
SLOW, ECHO = 0.5, 0.08
CALENDAR_MARGIN = 60.0
_CALENDAR = re.compile(
    r"(?<![a-z])(minute|hour|day|weekday|dayofweek|dow|weekend|week|month|quarter|year)(?![a-z])"
)
MIX, UNFAMILIAR, REPEATED, MISSING = range(4)


class Cells(NamedTuple):
    """A number has a cell up to each of some quantiles, and a category one of its own.

    After those, each field has three more: values outside its domain, which is AADD's extension
    test; values equal to an earlier row's; and missing ones.
    """

    owners: Ints  # the column of each cell
    kinds: Ints
    is_tested: Flags
    lows: Singles  # low < value <= high: for the MIX cells, and then for each field's domain
    highs: Singles
    is_category: Flags
    is_slow: Flags  # its rows follow each other, as a clock's or a thermometer's do

    @classmethod
    def of(cls, columns: list[Column], samples: list[Singles]) -> Self:
        """Each column's sample is (blocks, rows)."""
        fitted = map(_fit, columns, samples)
        lows, highs, domains, slow = zip(*fitted, strict=True)
        sizes, each = [len(edges) for edges in lows], np.arange(len(columns))
        is_slow = np.array(slow)
        owners = np.concatenate([each.repeat(sizes), each, each, each])
        kinds = np.arange(4).repeat([sum(sizes), *[len(each)] * 3])
        is_category = np.array([column.kind == "category" for column in columns])
        is_number = np.array([column.kind in ("number", "score") for column in columns])
        is_dated = np.array(list(map(_is_calendar, columns))) & is_slow
        tested = [~is_slow.repeat(sizes), ~(is_slow & is_category), is_number & ~is_dated]
        is_tested = np.concatenate([*tested, np.ones(len(each), bool)])
        low, high = np.array(domains, np.float32).T
        bounds = np.concatenate([*lows, low]), np.concatenate([*highs, high])
        return cls(owners, kinds, is_tested, *bounds, is_category, is_slow)

    def inside(self, values: Singles, chosen: Ints | int) -> Flags:
        """(cells, rows), for some of the MIX cells and the domains."""
        owned = values[self.owners[chosen]]
        return (owned > self.lows[chosen, None]) & (owned <= self.highs[chosen, None])

    def mixes_of(self, column: int) -> Ints:
        return np.flatnonzero((self.owners == column) & (self.kinds == MIX))

    def counts(self, values: Singles, lag: int) -> Ints:
        """(2, cells): the rows in each cell, and those that could be."""
        values = np.ascontiguousarray(values)
        return count_cells(values, lag, self.owners, self.lows, self.highs, self.is_category)


def _is_calendar(column: Column) -> bool:
    return bool(_CALENDAR.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column.name).lower()))


def _fit(column: Column, sample: Singles) -> tuple[Singles, Singles, tuple[float, float], bool]:
    """The sides of a field's MIX cells, of which there is at least one; its domain; if slow."""
    known = np.sort(sample[sample == sample])
    if not len(known):
        return np.zeros(1, np.float32), np.zeros(1, np.float32), (-np.inf, np.inf), False
    if column.kind == "category":
        highs, counts = np.unique(known, return_counts=True)
        highs = highs[counts >= min(max(RAREST * len(known), FEWEST), counts.max())]
        lows = highs - np.float32(1)
    else:
        highs = known[np.append(known[1:] > known[:-1], True)]
        if len(highs) > FEW_VALUES:
            highs = np.unique(known[(EDGES * len(known)).astype(int)])
        lows = np.full_like(highs, -np.inf)
    is_slow = _is_slow((sample > lows[:, None, None]) & (sample <= highs[:, None, None]), sample)
    least, most = float(known[0]), float(known[-1])
    margin = (most - least) * (1.0 if is_slow else DOMAIN_MARGIN)
    lowest = max(least - margin, least / 5) if least > 0 else least - margin
    if _is_calendar(column) and (is_slow or least == most):
        is_slow, margin = True, max(margin, CALENDAR_MARGIN)
        lowest = least - margin
    low = np.nextafter(np.float32(lowest), np.float32(-np.inf))
    return lows, highs, (float(low), most + margin), is_slow


def _is_slow(inside: Flags, sample: Singles) -> bool:
    """From (cells, blocks, rows). Alike neighbours differ less than any two rows of a block."""
    is_known = sample == sample
    counts, totals = inside.sum(axis=2), is_known.sum(axis=1)
    shares = counts.sum(axis=1) / totals.sum()
    overall = (shares * (1 - shares)).sum()
    within = (counts * (totals - counts) / np.maximum(totals - 1, 1)).sum() / totals.sum()
    pairs = is_known[:, 1:] & is_known[:, :-1]
    count = max(int(pairs.sum()), 1)
    near = np.count_nonzero((inside[..., 1:] != inside[..., :-1]) & pairs) / (2 * count)
    return bool(within < (1 - SLOW) * overall or within - near > (ECHO + 2 / count**0.5) * within)
