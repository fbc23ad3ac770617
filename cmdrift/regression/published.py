"""The model of a numeric target, as an update holds it."""

from typing import NamedTuple

import numpy as np

from cmdrift.learners.forecast import prepared
from cmdrift.learners.predictor import checked
from cmdrift.numeric.arrays import Floats, Singles
from cmdrift.regression.regressor import Regressor


def features_of(X: Floats, origin: Floats) -> Singles:
    """Rows as the long memory has them. Columns that no learnt row has had are ignored."""
    gaps = np.full(len(origin), np.nan, np.float32)
    return prepared(checked(X[:, : len(origin)], len(origin)), origin, gaps).T


class Published(NamedTuple):
    """It lacks the latest targets, which would be old by the time that a client predicts."""

    origin: Floats
    regressor: Regressor
    sample: Singles  # (columns, rows)
    targets: Floats  # of those rows

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        return self.sample.size + 2 * self.targets.size + self.regressor.trees.threshold.size

    def predict(self, X: Floats) -> Floats:
        return self.regressor.predict(features_of(X, self.origin))
