"""Gaussian naive Bayes that learns batch by batch, for AADD."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.arrays import Floats, Singles, grown
from cmdrift.compiled import kernel, unsigned
from cmdrift.neighbors import Points


class NaiveBayes(NamedTuple):
    counts: Floats  # (classes,)
    means: Floats  # (classes, features)
    scatter: Floats  # sums of squared gaps from those means

    @classmethod
    def untrained(cls, features: int, classes: int) -> Self:
        return cls(np.zeros(classes), np.zeros((classes, features)), np.zeros((classes, features)))

    def widened(self, features: int, classes: int) -> "NaiveBayes":
        return NaiveBayes(
            grown(self.counts, classes),
            grown(self.means, classes, features),
            grown(self.scatter, classes, features),
        )


@kernel
def absorb(model: NaiveBayes, points: Points) -> None:
    """Learn some rows, by Welford's method."""
    for row, label in enumerate(points.labels):
        model.counts[label] += 1
        share, means, scatter = 1 / model.counts[label], model.means[label], model.scatter[label]
        for feature in range(len(means)):
            gap = points.columns[feature, unsigned(row)] - means[feature]
            means[feature] += share * gap
            scatter[feature] += (1 - share) * gap * gap


@kernel
def _log_odds(model: NaiveBayes, columns: Singles) -> Floats:
    classes, features = model.means.shape
    odds = np.zeros((classes, columns.shape[1]))
    for feature in range(features):
        rows = scatter = 0.0
        for label in range(classes):
            rows, scatter = rows + model.counts[label], scatter + model.scatter[label, feature]
        for label in range(classes):
            # One row's worth of the pooled variance keeps a small class from having none.
            own = model.scatter[label, feature] + scatter / max(rows, 1) + 1e-30
            variance = own / (model.counts[label] + 1)
            mean, precision, height = model.means[label, feature], 1 / variance, np.log(variance)
            for row in range(columns.shape[1]):
                surprise = (columns[feature, row] - mean) ** 2 * precision
                odds[label, row] -= (min(surprise, 50.0) + height) / 2
    return odds


def log_odds(model: NaiveBayes, columns: Singles) -> Floats:
    """log P(class, row), less a constant, as (classes, rows)."""
    with np.errstate(divide="ignore"):
        odds: Floats = _log_odds(model, columns) + np.log(model.counts)[:, None]
    return odds


def posterior(model: NaiveBayes, columns: Singles) -> Floats:
    """P(class | row), as (classes, rows)."""
    odds = log_odds(model, columns)
    chances = np.exp(odds - odds.max(axis=0))
    return np.asarray(chances / chances.sum(axis=0))
