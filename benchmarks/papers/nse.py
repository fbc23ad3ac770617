"""Learn++.NSE (Elwell and Polikar, 2011) on naive Bayes, a baseline of the AADD paper."""

import numpy as np

from cmdrift.learners.bayes import NaiveBayes, absorb, log_odds
from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.neighbors import Points

SLOPE, HALFWAY_AGE = 0.5, 10  # of the sigmoid that favours a member's recent errors
SMALLEST_ERROR = 1e-6


class LearnNSE:
    """One member for each batch, weighted by its errors on the batches since."""

    def __init__(self, classes: int) -> None:
        self._classes = classes
        self._members: list[NaiveBayes] = []
        self._weighted_odds: Floats = np.empty(0)
        self._recency: Floats = np.empty(0)

    def learn(self, batch: Points) -> None:
        emphasis = np.ones(len(batch.labels))
        if self._members:
            is_right = self.predict(batch.columns) == batch.labels
            emphasis[is_right] = max(1 - is_right.mean(), SMALLEST_ERROR)
        self._members.append(NaiveBayes.untrained(len(batch.columns), self._classes))
        absorb(self._members[-1], batch)
        errors = (self._votes(batch.columns) != batch.labels) @ emphasis / emphasis.sum()
        errors = errors.clip(SMALLEST_ERROR, 0.5)
        ages = np.arange(len(errors))[::-1]
        recency = 1 / (1 + np.exp(-SLOPE * (ages - HALFWAY_AGE)))
        self._weighted_odds = np.append(self._weighted_odds, 0) + recency * errors / (1 - errors)
        self._recency = np.append(self._recency, 0) + recency

    def predict(self, columns: Singles) -> Ints:
        weights, votes = np.log(self._recency / self._weighted_odds), self._votes(columns)
        return np.asarray(np.argmax([weights @ (votes == c) for c in range(self._classes)], axis=0))

    def _votes(self, columns: Singles) -> Ints:
        return np.array([log_odds(member, columns).argmax(axis=0) for member in self._members])
