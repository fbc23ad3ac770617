"""Any scikit-learn classifier as the base learner, fitted on the filtered sample."""

from typing import Any

import numpy as np

from cmdrift.numeric.arrays import Floats, Singles
from cmdrift.numeric.neighbors import Points


def fitted(learner: Any, sample: Points) -> Any:
    """The learner fitted on the sample, or None while the sample is too small or plain for it."""
    if len(np.unique(sample.labels)) < 2 or not np.ptp(sample.columns, axis=1).any():
        return None
    rows = sample.columns.T.astype(np.float64)
    try:
        learner.fit(rows, sample.labels).predict(rows[:1])
    except ValueError:
        return None
    return learner


def probabilities_of(learner: Any, values: Singles, classes: int) -> Floats:
    probabilities = np.zeros((len(values), classes))
    if hasattr(learner, "predict_proba"):
        probabilities[:, learner.classes_] = learner.predict_proba(values.astype(np.float64))
    else:
        probabilities[np.arange(len(values)), learner.predict(values.astype(np.float64))] = 1
    return probabilities
