"""Synthetic streams with known drifts. All but `payments` return (X, y)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmdrift.numeric.arrays import Floats, Ints

_KINDS = {"grocery": 0.3, "electronics": 0.25, "restaurant": 0.2, "fuel": 0.15, "travel": 0.1}
_COUNTRIES = {"US": 0.35, "BR": 0.25, "GB": 0.15, "DE": 0.15, "IN": 0.1}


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


class Payments(NamedTuple):
    """Made-up card payments, by column and in the order of their times."""

    features: dict[str, Any]
    users: Ints
    days: Floats  # since the start
    fraud: Any
    chargeback_days: Floats  # when a fraud is reported; NaN for an honest payment


def payments(
    rows: int = 10_000, onset: int | None = None, per_day: int = 1000, seed: int = 0
) -> Payments:
    """About 2% are fraud. From row `onset`, so are 70% of those for electronics in Brazil.

    A fraud's chargeback comes one to five days later. An honest payment never gets a label.

    >>> made = payments(4000, onset=2000)
    >>> inside = (made.features["kind"] == "electronics") & (made.features["country"] == "BR")
    >>> before, after = (made.fraud[half][inside[half]] for half in np.split(np.arange(4000), 2))
    >>> bool(before.mean() < 0.1 < 0.6 < after.mean())
    True
    """
    random = np.random.default_rng(seed)
    kind = random.choice(list(_KINDS), rows, p=list(_KINDS.values()))
    country = random.choice(list(_COUNTRIES), rows, p=list(_COUNTRIES.values()))
    amount = random.lognormal(3.2 + 0.9 * np.isin(kind, ["electronics", "travel"]), 1.2).round(2)
    online, tries = random.random(rows) < 0.4, random.poisson(0.8, rows)
    km = (random.pareto(1.5, rows) * 8).round(1)
    risk = np.log1p(amount) + 1.8 * online + 0.65 * tries + 0.8 * np.log1p(km) - 12.2
    fraud = random.random(rows) < 1 / (1 + np.exp(-risk))
    if onset is not None:
        inside = (kind == "electronics") & (country == "BR") & (np.arange(rows) >= onset)
        fraud |= inside & (random.random(rows) < 0.7)
    days = np.sort(random.uniform(0, rows / per_day, rows))
    reported = np.where(fraud, days + random.triangular(1, 2, 5, rows), np.nan)
    features = {"amount": amount, "kind": kind, "country": country}
    features |= {"online": online, "tries": tries, "km": km}
    return Payments(features, random.integers(0, 5000, rows), days, fraud, reported)
