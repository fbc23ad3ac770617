"""Generated streams with a known answer, for the alarm and region benchmarks and the tests."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

from cmdrift.generators import with_noise

NOISE = 0.1
ONSET = 2500


class Drift(NamedTuple):
    """Labels follow one rule and then another, on features uniform from 0 to `width`."""

    before: Callable
    after: Callable
    features: int = 3
    width: float = 1.0
    classes: int = 2
    ramp: int = 1  # rows over which the new rule takes over

    def stream(self, rows, seed, onset=ONSET, X=None):
        random = np.random.default_rng(seed)
        X = random.random((rows, self.features)) * self.width if X is None else X
        is_new = random.random(rows) < (np.arange(rows) - onset + 1) / self.ramp
        labels = np.where(is_new, self.after(X), self.before(X)).astype(np.int64)
        return X, with_noise(labels, NOISE, random, self.classes)

    def region(self, X):
        return self.before(X) != self.after(X)


def line(threshold):
    return lambda X: X[:, 0] + X[:, 1] <= threshold


def circle(radius):
    return lambda X: np.hypot(X[:, 0] - 0.5, X[:, 1] - 0.5) <= radius


def sectors(X):
    """Five classes, like slices of a cake."""
    return ((np.arctan2(X[:, 1] - 0.5, X[:, 0] - 0.5) / np.pi + 1) * 2.5).astype(int) % 5


def sea_jump(before, after, features=3, ramp=1):
    return Drift(line(before), line(after), features, width=10, ramp=ramp)


def flipped(rule, inside):
    return lambda X: rule(X) ^ inside(X)


def small_box(X):
    return (np.abs(X[:, 0] - 0.25) < 0.125) & (np.abs(X[:, 1] - 0.3) < 0.1)


DRIFTS = {
    "SEA 8→9": sea_jump(8, 9),
    "SEA 9→7": sea_jump(9, 7),
    "SEA 7→9.5": sea_jump(7, 9.5),
    "circle grows": Drift(circle(0.25), circle(0.35)),
    "2 of 5 classes swap": Drift(
        sectors, lambda X: np.array([1, 0, 2, 3, 4])[sectors(X)], classes=5
    ),
    "5% box flips": Drift(line(1), flipped(line(1), small_box)),
    "gradual 7→9.5": sea_jump(7, 9.5, ramp=1000),
}

REGIONS = {
    "SEA 7→8, 2 features": sea_jump(7, 8, features=2),
    "SEA 7→9.5, 2 features": sea_jump(7, 9.5, features=2),
    "SEA 7→9.5, 10 features": sea_jump(7, 9.5, features=10),
    "circle grows": Drift(circle(0.25), circle(0.35), features=2),
    "flip where x1 > 0.8": Drift(line(1), flipped(line(1), lambda X: X[:, 0] > 0.8)),
}


def _discs(X):
    centers = (0.2, 0.25), (0.75, 0.3), (0.45, 0.78)
    return np.any([np.hypot(X[:, 0] - a, X[:, 1] - b) < 0.15 for a, b in centers], axis=0)


def _wave(height, phase=0.0):
    return lambda X: X[:, 1] < 0.5 + height * np.sin(4 * np.pi * X[:, 0] + phase)


PIECES = {
    "three discs flip": Drift(line(1), flipped(line(1), _discs)),
    "a line becomes a wave": Drift(_wave(0), _wave(0.3)),
    "a wave turns over": Drift(_wave(0.25), _wave(0.25, np.pi)),
    "a wave slides a little": Drift(_wave(0.25), _wave(0.25, 1.2)),
}


def _stable(rule, features, width=1.0, classes=2, noise=NOISE, binary=False):
    def stream(rows, seed):
        random = np.random.default_rng(seed)
        X = random.random((rows, features)) * width
        X = (np.linspace(0.5, 0.1, features) > X).astype(float) if binary else X
        return X, with_noise(rule(X).astype(np.int64), noise, random, classes)

    return stream


STABLE = {
    "SEA": _stable(line(8), 3, width=10),
    "SEA, no noise": _stable(line(8), 3, width=10, noise=0),
    "10 features": _stable(lambda X: X @ np.linspace(1, 0, 10) > 2.5, 10),
    "50 features": _stable(lambda X: X[:, :20].sum(axis=1) > 10, 50),
    "curved boundary": _stable(circle(0.35), 3),
    "5 classes": _stable(sectors, 3, classes=5),
    "2% minority": _stable(line(0.19), 3, noise=0.002),
    "binary features": _stable(lambda X: X[:, :5].sum(axis=1) >= 2, 12, binary=True),
}


def wandering(rows, features, memory, seed):
    """Uniform features from 0 to 1, each correlated with its last value by `memory`."""
    shocks = np.random.default_rng([seed, 1]).normal(size=(rows, features))
    return ndtr(lfilter([np.sqrt(1 - memory**2)], [1, -memory], shocks, axis=0))


def _autocorrelated(rule, features, memory):
    def stream(rows, seed):
        return Drift(rule, rule).stream(rows, seed, X=wandering(rows, features, memory, seed))

    return stream


AUTOCORRELATED = {
    "line, memory 0.9": _autocorrelated(line(0.8), 3, 0.9),
    "line, memory 0.99": _autocorrelated(line(0.8), 3, 0.99),
    "circle, memory 0.98": _autocorrelated(circle(0.35), 3, 0.98),
    "10 features, memory 0.95": _autocorrelated(line(0.8), 10, 0.95),
}


def _moving(rule, move, features=3):
    def stream(rows, seed):
        X = np.random.default_rng([seed, 1]).random((rows, features))
        X[ONSET:] = move(X[ONSET:])
        return Drift(rule, rule).stream(rows, seed, X=X)

    return stream


MOVES = {
    "x1 shifts by 0.3": _moving(line(1), lambda X: X + np.array([0.3, 0, 0])),
    "an irrelevant feature shifts": _moving(line(1), lambda X: X + np.array([0, 0, 0.5])),
    "into unseen curves": _moving(
        lambda X: X[:, 1] < 0.5 + 0.3 * np.sin(3 * X[:, 0]), lambda X: X + np.array([1, 0, 0])
    ),
    "rows crowd the boundary": _moving(line(1), lambda X: 0.5 + (X - 0.5) * 0.4),
    "a new mix of the old": _moving(circle(0.35), lambda X: X**2),
    "1 of 10 features shifts": _moving(line(1), lambda X: X + 0.5 * np.eye(10)[0], features=10),
}
