"""Synthetic streams with known drifts. Each returns (X, y)."""

from collections.abc import Sequence

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints


def with_noise(labels: Ints, noise: float, random: np.random.Generator, classes: int = 2) -> Ints:
    """Move a share `noise` of the labels to another class."""
    shift = random.integers(1, classes, len(labels)) * (random.random(len(labels)) < noise)
    return (labels + shift) % classes


def sea(
    rows: int = 10_000,
    thresholds: Sequence[float] = (8, 9, 7, 9.5),
    noise: float = 0.1,
    features: int = 3,
    seed: int = 0,
) -> tuple[Floats, Ints]:
    """SEA (Street and Kim, 2001): is x1 + x2 at most a threshold, which jumps at equal intervals?

    Features are uniform from 0 to 10, and those after the second are irrelevant.

    >>> X, y = sea(1000, thresholds=(8, 9), noise=0)
    >>> bool((y[500:] == (X[500:, 0] + X[500:, 1] <= 9)).all())
    True
    """
    random = np.random.default_rng(seed)
    X = random.uniform(0, 10, (rows, features))
    threshold = np.asarray(thresholds)[np.arange(rows) * len(thresholds) // rows]
    return X, with_noise((X[:, 0] + X[:, 1] <= threshold).astype(np.int64), noise, random)


def rotating_hyperplane(
    rows: int = 10_000,
    features: int = 10,
    drifting: int = 2,
    change_per_row: float = 0.001,
    noise: float = 0.05,
    seed: int = 0,
) -> tuple[Floats, Ints]:
    """The rotating hyperplane (Wang, Fan, Yu and Han, 2003), which halves the unit cube.

    The first `drifting` weights move with each row, and turn round with probability 0.1 after
    each 1,000 rows.
    """
    random = np.random.default_rng(seed)
    X = random.random((rows, features))
    turns = random.choice([-1, 1], (rows // 1000 + 1, drifting), p=[0.1, 0.9])
    directions = (random.choice([-1, 1], drifting) * turns.cumprod(axis=0)).repeat(1000, axis=0)
    weights = np.tile(random.random(features), (rows, 1))
    weights[:, :drifting] += change_per_row * directions[:rows].cumsum(axis=0)
    return X, with_noise((((X - 0.5) * weights).sum(axis=1) >= 0).astype(np.int64), noise, random)
