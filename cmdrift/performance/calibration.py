"""What a score is worth: the chance of each class at each score, learnt from labelled rows."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.performance.metrics import logits
from cmdrift.performance.rows import ScoredRows

BINS, _PER_UNIT = 512, 16  # of log odds
CENTRES = (np.arange(BINS) - BINS / 2 + 0.5) / _PER_UNIT
_KNOTS = np.array([0.25, 0.5, 0.75])  # quantiles of the rarer side's scores
# The score is believed, to within these errors of the level, the slope and each bend.
_PRECISION = np.diag(np.array([3.0, 1.0, *[0.5] * len(_KNOTS)]) ** -2)
# No stream's calibration holds quite still, so later rows may differ by this much in those terms.
_DRIFT = np.diag(np.array([0.08, 0.03, *[0.0] * len(_KNOTS)]) ** 2)
LONG_DECAY, SHORT_DECAY = 0.995, 0.75  # for each block of rows
STALE = 20.0  # log odds by which the latest rows prefer a curve of their own


def bins_of(probabilities: Floats) -> Ints:
    return (logits(probabilities) * _PER_UNIT + BINS / 2).clip(0, BINS - 1).astype(np.int64)


def logistic(odds: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(odds / 2))


def counts_of(rows: ScoredRows) -> Floats:
    """(classes, 2, BINS): the rows of each class, and the others. The lightest row counts as 1."""
    weights = rows.weights / rows.weights.min(initial=np.inf)
    return np.array(
        [
            [np.bincount(bins, weights * side, BINS) for side in (is_class, ~is_class)]
            for column, bins in enumerate(bins_of(rows.probabilities).T)
            for is_class in [rows.labels == column]
        ],
        np.float64,
    )


class Curve(NamedTuple):
    """One class's log odds in each bin: a line of the score's own, with a few bends."""

    basis: Floats  # (BINS, terms)
    terms: Floats
    covariance: Floats

    @classmethod
    def fitted(cls, counts: Floats) -> Self:
        """A logistic regression, by Newton's method."""
        rarer = counts[counts.sum(axis=1).argmin()]
        rarer = (rarer if rarer.any() else counts.sum(axis=0)).cumsum()
        knots = CENTRES[rarer.searchsorted(_KNOTS * rarer[-1])]
        middle = knots[len(knots) // 2]
        bends = np.maximum(CENTRES[:, None] - knots, 0)
        basis = np.column_stack([np.ones(BINS), CENTRES - middle, bends])
        believed = np.array([middle, 1, *np.zeros(len(knots))])
        is_used = counts.any(axis=0)
        inputs, counts = basis[is_used], counts[:, is_used]

        def merit(terms: Floats) -> float:
            doubt = (terms - believed) @ _PRECISION @ (terms - believed) / 2
            return _likelihood(inputs @ terms, counts) - float(doubt)

        terms, rows, best = believed, counts.sum(axis=0), merit(believed)
        for _ in range(50):
            chances = logistic(inputs @ terms)
            curvature = (inputs.T * rows * chances * (1 - chances)) @ inputs + _PRECISION
            slope = inputs.T @ (counts[0] - rows * chances) - _PRECISION @ (terms - believed)
            step = np.linalg.solve(curvature, slope)
            if step @ slope < 1e-4:
                break
            while (reached := merit(terms + step)) < best - 1e-6:
                step /= 2
            terms, best = terms + step, reached
        return cls(basis, terms, np.linalg.inv(curvature) + _DRIFT)

    def odds(self) -> Floats:
        return self.basis @ self.terms

    def drawn(self, random: np.random.Generator, draws: int) -> Floats:
        """(draws, BINS): log odds that later rows may well have."""
        errors = random.standard_normal((draws, len(self.terms)))
        return np.asarray(
            (self.terms + errors @ np.linalg.cholesky(self.covariance).T) @ self.basis.T
        )


def _likelihood(odds: Floats, counts: Floats) -> float:
    return -float(counts[0] @ np.logaddexp(0, -odds) + counts[1] @ np.logaddexp(0, odds))


@dataclass
class Calibration:
    """Labelled rows as `counts_of` gives them, with a long memory and a short one."""

    long: Floats
    short: Floats
    rows: float = 0.0  # behind the long one
    until: int = 0  # the first position that it lacks

    @classmethod
    def empty(cls, classes: int) -> Self:
        return cls(np.zeros((classes, 2, BINS)), np.zeros((classes, 2, BINS)))

    def add(self, block: ScoredRows) -> bool:
        """Whether it began afresh, as the scores no longer mean what they did."""
        counts = counts_of(block)
        self.long, self.short = LONG_DECAY * self.long + counts, SHORT_DECAY * self.short + counts
        self.rows = LONG_DECAY * self.rows + len(block.positions)
        for long, short in zip(self.long, self.short, strict=True):
            old, new = (_likelihood(Curve.fitted(each).odds(), short) for each in (long, short))
            if new - old > STALE:
                self.long, self.short, self.rows = counts, counts, float(len(block.positions))
                return True
        return False
