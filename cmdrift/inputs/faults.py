"""A fault of one field: which of its values became too common, since when, and until when."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.inputs.columns import Column
from cmdrift.numeric.arrays import Flags, Floats, Singles

Symptom = Literal["missing", "present", "frozen", "range", "mix", "joint"]
ENDED = 14.0  # log odds that the latest rows are as they used to be
FROZEN, FAR = 0.9, 0.3  # shares of the rows that have one value; that lie beyond nearly all earlier
PLAINER = 0.75  # of the best evidence: enough for a cut that is easier to understand
_EDGES = np.linspace(0.02, 0.98, 25)


class Cut(NamedTuple):
    """One test of one column. A missing value meets only `missing`."""

    column: int
    test: Literal["missing", "present", "at_most", "above", "equals", "differs_from"]
    value: float = 0.0

    def contains(self, values: Singles) -> Flags:
        own, value = values[self.column], np.float32(self.value)
        if self.test in ("missing", "present"):
            return np.asarray(np.isnan(own) == (self.test == "missing"))
        if self.test in ("equals", "differs_from"):
            return np.asarray(own == value if self.test == "equals" else np.abs(own - value) > 0)
        return np.asarray(own <= value if self.test == "at_most" else own > value)


def contains(cuts: list[Cut], values: Singles) -> Flags:
    return np.asarray(np.logical_and.reduce([cut.contains(values) for cut in cuts]))


def covered(boxes: list[list[Cut]], values: Singles) -> Flags:
    return np.asarray(np.logical_or.reduce([contains(cuts, values) for cuts in boxes]))


def tally(cuts: list[Cut], values: Singles) -> tuple[int, int]:
    return int(np.count_nonzero(contains(cuts, values))), values.shape[1]


@dataclass
class Fault:
    cuts: list[Cut]  # all hold in its rows; only a joint fault has more than one
    symptom: Symptom
    usual: list[int]  # rows of like seasons that were inside, and all their rows
    typical: list[float]  # their quartiles in the first cut's column, if it is a number
    share: float  # of the rows since the onset
    onset: int
    noticed: int
    ended: int = 0  # its rows end here; 0 while it lasts
    confirmed: bool = False

    @property
    def columns(self) -> list[int]:
        return list(dict.fromkeys(cut.column for cut in self.cuts))

    @property
    def share_before(self) -> float:
        return self.usual[0] / self.usual[1]

    @property
    def is_breakage(self) -> bool:
        """Seasons seldom look like this."""
        return self.symptom not in ("mix", "joint")

    def rise(self, values: Singles) -> float:
        """The log odds that these rows have more than the usual share inside."""
        inside, rows = self.usual
        return share_rise(inside, rows, *tally(self.cuts, values)) if values.shape[1] else 0.0

    def start_in(self, values: Singles) -> int:
        """How many of some rows came before it."""
        return min(int(self._odds(values, self.share).argmin()), values.shape[1] - 1)

    def end_in(self, values: Singles) -> int | None:
        """How many of some rows came before its end, if it has ended. It may weaken and last."""
        odds = self._odds(values, 0.3 * self.share_before + 0.7 * self.share)
        return int(odds.argmax()) if odds.max() - odds[-1] >= ENDED else None

    def _odds(self, values: Singles, share: float) -> Floats:
        was = (self.usual[0] + 0.5) / (self.usual[1] + 1)
        now = min(max(share, was), max(0.98, (1 + was) / 2))
        gains = math.log(now / was), math.log((1 - now) / (1 - was))
        return np.append(0, np.where(contains(self.cuts, values), *gains).cumsum())


def diagnose(
    at: int, column: Column, usual: Singles, latest: Singles, recent: Singles
) -> tuple[Cut, Symptom]:
    """The cut that best tells a field's latest values from its usual ones.

    A category must be among the `recent` values, whose names are known.
    """
    old, new = (np.sort(values[values == values]) for values in (usual, latest))
    gaps = share_rise(len(usual) - len(old), len(usual), len(latest) - len(new), len(latest))
    found: list[tuple[float, Cut, Symptom]] = [
        (gaps, Cut(at, "missing"), "missing"),
        (-gaps, Cut(at, "present"), "present"),
    ]
    if len(old) and len(new):
        found += _by_value(at, column, old, new, recent)
        if column.kind in ("number", "score"):
            found += _by_edge(at, old, new)
    return max(found, key=lambda each: each[0])[1:]


def _by_value(
    at: int, column: Column, old: Singles, new: Singles, recent: Singles
) -> list[tuple[float, Cut, Symptom]]:
    values, counts = np.unique(new, return_counts=True)
    if column.kind == "category":
        values = np.union1d(values, np.intersect1d(old, recent))
    else:
        values = values[np.argsort(-counts, kind="stable")[:2]]
    was, now = (
        each.searchsorted(values, "right") - each.searchsorted(values) for each in (old, new)
    )
    found: list[tuple[float, Cut, Symptom]] = []
    for value, before, count in zip(values.tolist(), was.tolist(), now.tolist(), strict=True):
        odds = share_rise(before, len(old), count, len(new))
        symptom: Symptom = "frozen" if count >= FROZEN * len(new) else "mix"
        found.append((odds / PLAINER, Cut(at, "equals", value), symptom))
        if column.kind == "category":
            found.append((-odds, Cut(at, "differs_from", value), "mix"))
    return found


def _by_edge(at: int, old: Singles, new: Singles) -> list[tuple[float, Cut, Symptom]]:
    edges = np.unique([each[(_EDGES * len(each)).astype(int)] for each in (old, new)])
    if new[0] > old[-1] or new[-1] < old[0]:  # Later rows may come a little nearer.
        edges = np.array([max(new[0], old[0]) / 2 + min(new[-1], old[-1]) / 2], np.float32)
    tail = len(old) // 50
    beyond = np.count_nonzero((new < old[tail]) | (new > old[-1 - tail]))
    symptom: Symptom = "range" if beyond >= FAR * len(new) else "mix"
    was, now = (each.searchsorted(edges, "right").tolist() for each in (old, new))
    found: list[tuple[float, Cut, Symptom]] = []
    for edge, before, count in zip(edges.tolist(), was, now, strict=True):
        odds = share_rise(before, len(old), count, len(new))
        found.append((abs(odds), Cut(at, "at_most" if odds > 0 else "above", edge), symptom))
    return found
