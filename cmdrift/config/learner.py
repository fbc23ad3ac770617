"""Which learners a setting may name, and a scikit-learn classifier by its name."""

import warnings
from functools import cache
from typing import Any

OWN_LEARNERS = ("committee", "knn")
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


def check_learner(name: str, params: dict[str, Any], is_scaled: bool) -> None:
    """Try the learner on made-up rows, so that it fails at the start and not in mid-stream."""
    import numpy as np

    rows = np.random.default_rng(0).random((200, 5)) - 0.5 * is_scaled
    learner = unfitted(name, params, 0)
    try:
        with warnings.catch_warnings(action="ignore"):
            learner.fit(rows, rows[:, 0] > rows[:, 1]).predict(rows)
    except (ValueError, TypeError) as error:
        kind = "standardised" if is_scaled else "numeric"
        raise ValueError(f"learner {name} cannot learn from {kind} features: {error}") from error
