"""A change seen again, on many more rows than its episode had when it was reported."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.detectors.statistics.memory import CLASS, LEVEL, Scored
from cmdrift.detectors.statistics.moves import has_moved
from cmdrift.detectors.statistics.reference import LEVEL_QUANTILES, LEVELS, calibrate
from cmdrift.detectors.statistics.segments import everywhere
from cmdrift.detectors.statistics.twins import relabelling
from cmdrift.learners.network import logits_of, top_classes
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles
from cmdrift.numeric.neighbors import Points, pooled, subset
from cmdrift.numeric.ranks import knots_of
from cmdrift.numeric.scaling import scaling_of
from cmdrift.region.curved import ChangeScore
from cmdrift.region.definition import RegionDefinition, changed_region

FEWEST_ROWS = 300  # on each side of the onset
MOST_STEPS = 200_000
HELD_OUT = 4  # one row in so many
BETTER = 3.0  # log odds on those rows
LEAST_SHARED = 0.5  # of the smaller region's rows, or the two are not of one change
GROWTH, RELABELLED = 0.1, 10.0  # past that share of new rows, they need these log odds
FEWEST_COMPARED = 30


class Refit(NamedTuple):
    """Models of the labels before a change and after it."""

    score: ChangeScore
    before: Points
    after: Points

    @classmethod
    def of(cls, before: Points, after: Points) -> Self | None:
        """None if the rows are too few, or all of one class."""
        labels = np.append(before.labels, after.labels)
        if min(len(before.labels), len(after.labels)) < FEWEST_ROWS or not np.ptp(labels):
            return None
        learnt = subset(after, np.flatnonzero(~_is_held_out(after)))
        return cls(ChangeScore.of(before, learnt, MOST_STEPS), before, after)

    def improved(self, reported: RegionDefinition) -> RegionDefinition:
        """A new fit, if it explains rows that it never saw clearly better. Else the reported."""
        before, after = self._scored()
        is_held_out = _is_held_out(self.after)
        fitted = changed_region(before, after.take(np.flatnonzero(~is_held_out)), self.score)
        old = reported.contains(after.features)
        if not fitted.score:  # A box elsewhere would be another change.
            boxes = (RegionDefinition([box]) for box in fitted.segments)
            shared = (box for box in boxes if _overlap(box.contains(after.features), old))
            fitted = RegionDefinition([box.segments[0] for box in shared])
        new, gains = fitted.contains(after.features), after.gains()
        was, now = (gains[inside & is_held_out].sum(axis=0).max() for inside in (old, new))
        if now <= max(was, 0) + BETTER or not _overlap(new, old):
            return reported
        added = after.take(np.flatnonzero(new & ~old))
        has_grown = len(added.labels) > GROWTH * old.sum()
        return reported if has_grown and self._is_new_territory(before, added) else fitted

    def gap(self, later: Points, inside: tuple[Flags, Flags]) -> float:
        """How much some later rows' labels differ from those before the change, from 0 to 1.

        Only rows `inside` count, and each is compared with those of the same expected class.
        """
        if min(map(np.count_nonzero, inside)) < FEWEST_COMPARED:
            return np.nan
        sides = [
            (self.score.expected(rows.columns)[chosen], rows.labels[chosen])
            for rows, chosen in zip((self.before, later), inside, strict=True)
        ]
        classes = 1 + max(int(codes.max()) for side in sides for codes in side)
        old, new = (_counts(*side, classes) for side in sides)
        usual = old / np.maximum(old.sum(axis=1, keepdims=True), 1) * new.sum(axis=1, keepdims=True)
        return float(np.abs(new - usual).sum() / (2 * new.sum()))

    def _is_new_territory(self, before: Scored, rows: Scored) -> bool:
        """The old model also fails where inputs have moved to, though no label changed there."""
        if not has_moved(self.before.columns, self.after.columns, knots_of(self.before.columns)):
            return False
        relevance = scaling_of(pooled(self.before, self.after)).relevance
        return relabelling(before, rows, everywhere(), relevance) < RELABELLED

    def _scored(self) -> tuple[Scored, Scored]:
        """With the model of the old labels as the reference."""
        sides = Scored.of(self.before, 0), Scored.of(self.after, len(self.before.labels))
        opinions = [self._opinions(rows.features) for rows in sides]
        edges = np.quantile(opinions[0][1], LEVEL_QUANTILES)
        for rows, (best, margins) in zip(sides, opinions, strict=True):
            rows.columns[CLASS], rows.columns[LEVEL] = best, edges.searchsorted(margins)
        risks = np.zeros((len(self.score.old.output), LEVELS), np.float32)
        calibrate(risks, sides[0], 0, len(sides[0].labels))
        for rows in sides:
            rows.risks[:] = risks[*rows.columns[[CLASS, LEVEL]].astype(np.int64)]
        return sides

    def _opinions(self, features: Singles) -> tuple[Ints, Singles]:
        return top_classes(logits_of(self.score.old, self.score.basis.inputs(features)))


def _is_held_out(rows: Points) -> Flags:
    """At random, since a stream may have a period. The highest class code is learnt."""
    is_held_out = np.random.default_rng(0).integers(HELD_OUT, size=len(rows.labels)) == 0
    is_held_out[rows.labels.argmax()] = False
    return np.asarray(is_held_out)


def _overlap(one: Flags, other: Flags) -> bool:
    return bool((one & other).sum() > LEAST_SHARED * min(one.sum(), other.sum()))


def _counts(expected: Ints, labels: Ints, classes: int) -> Floats:
    cells = np.bincount(expected * classes + labels, minlength=classes**2)
    return cells.reshape(classes, classes).astype(np.float64)
