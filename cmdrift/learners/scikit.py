"""Any scikit-learn classifier as the base learner, fitted on the filtered sample."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from cmdrift.arrays import Floats, Singles
from cmdrift.config import OWN_LEARNERS
from cmdrift.neighbors import Points

SHORT_NAMES = {"nb": "GaussianNB", "tree": "DecisionTreeClassifier", "svm": "SVC"}


@cache
def _allowed() -> dict[str, Any]:
    """Only scikit-learn's own classifiers can be named, so stored state can load no other code."""
    from sklearn.utils import all_estimators

    return dict(all_estimators("classifier"))


def unfitted(name: str, params: dict[str, Any], seed: int) -> Any:
    kind = _allowed().get(SHORT_NAMES.get(name, name))
    if kind is None:
        choices = ", ".join([*OWN_LEARNERS, *SHORT_NAMES])
        raise ValueError(f"learner must be {choices} or a scikit-learn classifier, not {name!r}")
    try:
        learner = kind(**params)
    except TypeError as error:
        raise ValueError(f"learner_params do not suit {name}: {error}") from error
    learner._validate_params()
    if learner.get_params().get("random_state", seed) is None:
        learner.set_params(random_state=seed)
    return learner


def check(name: str, params: dict[str, Any], is_scaled: bool) -> None:
    """Try the learner on made-up rows, so that it fails at the start and not in mid-stream."""
    rows = np.random.default_rng(0).random((200, 5)) - 0.5 * is_scaled
    learner = unfitted(name, params, 0)
    try:
        with warnings.catch_warnings(action="ignore"):
            learner.fit(rows, rows[:, 0] > rows[:, 1]).predict(rows)
    except (ValueError, TypeError) as error:
        kind = "standardised" if is_scaled else "numeric"
        raise ValueError(f"learner {name} cannot learn from {kind} features: {error}") from error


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


def chances_of(learner: Any, values: Singles, classes: int) -> Floats:
    chances = np.zeros((len(values), classes))
    if hasattr(learner, "predict_proba"):
        chances[:, learner.classes_] = learner.predict_proba(values.astype(np.float64))
    else:
        chances[np.arange(len(values)), learner.predict(values.astype(np.float64))] = 1
    return chances
