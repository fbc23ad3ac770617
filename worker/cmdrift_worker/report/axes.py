"""Scales, round numbers and paths for the report's drawings."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmdrift.numeric.arrays import Floats


class Tick(NamedTuple):
    at: int  # in pixels
    text: str
    notes: tuple[str, ...] = ()  # further lines


class Scale(NamedTuple):
    """Values from `low` to `high` as pixels from `start` to `end`. Others stop at the edges."""

    low: float
    high: float
    start: int
    end: int

    def pixels(self, values: ArrayLike) -> Floats:
        shares = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.asarray(self.start + shares.clip(0, 1) * (self.end - self.start))

    def pixel(self, value: float) -> int:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(self.start + share * (self.end - self.start))

    def round_values(self, most: int, least_step: float = 0) -> list[float]:
        step = max(round_step((self.high - self.low) / most), least_step)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [count * step for count in range(first, last + 1)]


def round_step(least: float) -> float:
    """
    >>> round_step(0.3), round_step(1800)
    (0.5, 2000.0)
    """
    unit = 10.0 ** math.floor(math.log10(least))
    return next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least * (1 - 1e-9))


def short(number: float) -> str:
    """For an axis that has little room.

    >>> short(0.30000000000000004), short(2500), short(1.5e6), short(2e-7)
    ('0.3', '2.5k', '1.5M', '2e-07')
    """
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= number < 1000 * size:
            return f"{number / size:.3g}{letter}"
    return f"{number:.3g}"


def line(xs: Floats, ys: Floats) -> str:
    """An SVG path through points."""
    if not len(xs):
        return ""
    numbers = np.column_stack([xs, ys]).round().astype(int).ravel().tolist()
    return f"M{' '.join(map(str, numbers))}h0"


def dots(xs: Floats, ys: Floats) -> str:
    """An SVG path of no length at each point, which a round cap draws as a dot."""
    return "".join(f"M{x:.0f} {y:.0f}h0" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
