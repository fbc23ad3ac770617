"""Rows with a model's scores, and scikit-learn's figures for them."""

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

QUICK = {"detectors": ()}


def binary(count, seed=0, level=0.0, digits=4):
    """Features, labels of 0 and 1, and each row's true chance of a 1."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 2))
    chances = 1 / (1 + np.exp(-2 * X[:, 0] - level))
    return X, (random.random(count) < chances).astype(int), chances.round(digits)


def three(count, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(count, 3))
    chances = np.exp(1.5 * X) / np.exp(1.5 * X).sum(axis=1, keepdims=True)
    codes = (random.random((count, 1)) > chances.cumsum(axis=1)).sum(axis=1)
    return X, np.array(["cat", "cow", "dog"])[codes], chances


def expected(y, p, weights=None, predicted=None):
    predicted, given = p >= 0.5 if predicted is None else predicted, {"sample_weight": weights}
    found = {
        "rows": len(y),
        "positives": np.sum(y),
        "roc_auc": metrics.roc_auc_score(y, p, **given),
        "average_precision": metrics.average_precision_score(y, p, **given),
        "log_loss": metrics.log_loss(y, p, **given),
        "brier_score": metrics.brier_score_loss(y, p, **given),
        "mean_score": np.average(p, weights=weights),
        "positive_rate": np.average(y, weights=weights),
        "precision": metrics.precision_score(y, predicted, **given, zero_division=np.nan),
        "recall": metrics.recall_score(y, predicted, **given),
        "f1": metrics.f1_score(y, predicted, **given),
        "accuracy": metrics.accuracy_score(y, predicted, **given),
    }
    if weights is None:
        rates, means = calibration_curve(y, p, n_bins=10)
        sizes = np.bincount(np.linspace(0, 1, 11)[1:-1].searchsorted(p))
        found["calibration_error"] = np.average(abs(rates - means), weights=sizes[sizes > 0])
    return {name: None if value != value else value for name, value in found.items()}


def expected_of_three(y, p):
    classes = np.unique(y)
    predicted = classes[p.argmax(axis=1)]
    return {
        "rows": len(y),
        "roc_auc": metrics.roc_auc_score(y, p, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(y[:, None] == classes, p),
        "log_loss": metrics.log_loss(y, p),
        "precision": metrics.precision_score(y, predicted, average="macro"),
        "recall": metrics.recall_score(y, predicted, average="macro"),
        "f1": metrics.f1_score(y, predicted, average="macro"),
        "accuracy": metrics.accuracy_score(y, predicted),
    }


def check(found, wanted, tolerance=1e-9):
    get = found.get if isinstance(found, dict) else lambda name: getattr(found, name)
    assert {name: get(name) for name in wanted} == pytest.approx(wanted, abs=tolerance)


def messages(X, y, scores, field="score"):
    rows = zip(X.tolist(), np.asarray(y).tolist(), scores, strict=True)
    return [
        {"id": f"r{at}", "a": x[0], "b": x[1], "label": label, field: score}
        for at, (x, label, score) in enumerate(rows)
    ]
