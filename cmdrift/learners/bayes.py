"""Gaussian naive Bayes that learns batch by batch, for AADD."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.numeric.arrays import Floats, Singles, grown
from cmdrift.numeric.compiled import kernel, unsigned
from cmdrift.numeric.neighbors import Points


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
    counts, means, scatter = model
    for row in range(len(points.labels)):
        label = unsigned(points.labels[row])
        counts[label] += 1
        share = 1 / counts[label]
        for feature in range(means.shape[1]):
            gap = points.columns[feature, row] - means[label, feature]
            means[label, feature] += share * gap
            scatter[label, feature] += (1 - share) * gap * gap


@kernel
def log_odds(model: NaiveBayes, columns: Singles) -> Floats:
    """log P(class, row), less a constant, as (classes, rows)."""
    classes, features = model.means.shape
    odds, offsets = np.zeros((classes, columns.shape[1])), np.empty(classes)
    rows = 0.0
    for label in range(classes):
        rows, offsets[label] = rows + model.counts[label], np.log(model.counts[label])
    for feature in range(features):
        scatter = 0.0
        for label in range(classes):
            scatter += model.scatter[label, feature]
        for label in range(classes):
            # One row's worth of the pooled variance keeps a small class from having none.
            own = model.scatter[label, feature] + scatter / max(rows, 1) + 1e-30
            mean, precision = model.means[label, feature], (model.counts[label] + 1) / own
            offsets[label] += np.log(precision) / 2
            for row in range(columns.shape[1]):
                surprise = (columns[feature, row] - mean) ** 2 * precision
                odds[label, row] -= 0.5 * surprise if surprise < 50 else 25.0
    for label in range(classes):
        for row in range(columns.shape[1]):
            odds[label, row] += offsets[label]
    return odds


def posterior(model: NaiveBayes, columns: Singles) -> Floats:
    """P(class | row), as (classes, rows)."""
    odds = log_odds(model, columns)
    probabilities = np.exp(odds - odds.max(axis=0))
    return np.asarray(probabilities / probabilities.sum(axis=0))
