"""A model's figures on rows with no labels yet, if calibrated scores are their true chances."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cmdrift.numeric.arrays import Floats
from cmdrift.performance.calibration import BINS, Curve, bins_of, logistic
from cmdrift.performance.metrics import Tally, figures
from cmdrift.performance.rows import ScoredRows
from cmdrift.results import Estimate, Interval, Label

DRAWS, COVERAGE = 1000, 0.9
_WHOLE = ("accuracy", "log_loss")  # sums over rows; the others are means over classes


def rarity(rows: ScoredRows, curves: Sequence[Curve]) -> Floats:
    """Each row's chance of being outside the commonest class."""
    chances = calibrated(rows.probabilities, curves)
    return np.asarray(1 - chances[:, chances.sum(axis=0).argmax()])


def calibrated(probabilities: Floats, curves: Sequence[Curve]) -> Floats:
    """(rows, classes). A single column gains a second, for all other classes."""
    pairs = zip(curves, bins_of(probabilities).T, strict=True)
    chances = np.column_stack([logistic(curve.odds())[bins] for curve, bins in pairs])
    if len(curves) == 1:
        return np.column_stack([chances, 1 - chances])
    return np.asarray(chances / chances.sum(axis=1, keepdims=True).clip(1e-300))


def estimated(
    rows: ScoredRows, curves: Sequence[Curve], classes: Sequence[Label], calibration_rows: int
) -> Estimate:
    """The interval comes of simulated labels, each time under another plausible calibration."""
    random = np.random.default_rng(0)
    tallies = [_simulated(rows, column, curve, random) for column, curve in enumerate(curves)]
    found: dict[str, Any] = {}
    for name, values in figures(tallies).items():
        value, draws = float(values[0]), values[1:][np.isfinite(values[1:])]
        if math.isfinite(value) and len(draws):
            low, middle, high = np.quantile(draws, [0.5 - COVERAGE / 2, 0.5, 0.5 + COVERAGE / 2])
            # Classes are simulated apart, but a true mistake counts against two at once.
            reach = math.sqrt(2) if len(curves) > 1 and name not in _WHOLE else 1
            low, high = (middle + reach * (side - middle) for side in (low, high))
            high = high if name == "log_loss" else min(high, 1)
            found[name] = Interval(value, max(min(float(low), value), 0), max(float(high), value))
    return Estimate(
        rows=len(rows.positions),
        positives=round(min(tally.positives[0].sum() for tally in tallies)),
        label=classes[0] if len(classes) == 1 else None,
        calibration_rows=calibration_rows,
        **found,
    )


def _simulated(rows: ScoredRows, column: int, curve: Curve, random: np.random.Generator) -> Tally:
    """Along its leading axis: the expected labels, and then drawn ones."""
    scores, is_claimed = rows.probabilities[:, column], rows.predictions == column
    bins = bins_of(scores)
    counts = np.array(
        [np.bincount(bins[side], minlength=BINS) for side in (is_claimed, ~is_claimed)]
    )
    used = np.flatnonzero(counts.any(axis=0))
    counts, sizes = counts[:, used], counts[:, used].sum(axis=0)
    curve = curve._replace(basis=curve.basis[used])
    drawn = random.binomial(counts, logistic(curve.drawn(random, DRAWS))[:, None])
    labels = np.concatenate([[counts * logistic(curve.odds())], drawn])
    positives, claims = labels.sum(axis=1), np.full(len(labels), counts[0].sum())
    means = np.bincount(bins, scores)[used] / sizes
    return Tally(means, positives, sizes - positives, labels[:, 0].sum(axis=-1), claims)
