"""Predictions that are made before the latest labels are in: a client's, and with late labels."""

import numpy as np
import pytest

from benchmarks.client import follow, input_bytes, published_bytes
from benchmarks.streams import Stream
from cmdrift import DriftPipeline, Model
from cmdrift.engine import publishing
from cmdrift.generators import sea

DELAY = 100


def turning(rows=6000):
    """A boundary that turns all the time."""
    X, angle = np.random.default_rng(0).normal(size=(rows, 2)).round(3), np.arange(rows) / 1000
    y = X[:, 0] * np.cos(angle) + X[:, 1] * np.sin(angle) > 0
    return Stream("turning", X, y.astype(int), 500, "", 0)


def runs(rows):
    """Labels come in runs of 20, and the features alone tell 84% of them."""
    random = np.random.default_rng(1)
    y = random.integers(2, size=rows // 20).repeat(20)
    return random.normal(size=(rows, 2)) + np.outer(y, [2, 0]), y


def test_a_model_that_falls_behind_is_published_with_no_alarm(monkeypatch):
    stream = turning()

    def served():
        updates = DriftPipeline(detectors=()).process(stream.X, stream.y).model_updates
        return stream.accuracy(follow(stream, updates))

    assert served() > 0.85
    monkeypatch.setattr(publishing, "MOST_ERRORS", np.inf)
    assert served() < 0.7


def test_a_stable_stream_is_seldom_published():
    X, y = sea(12_000, thresholds=(8,))
    assert len(DriftPipeline().process(X, y).model_updates) <= 10


@pytest.mark.parametrize("features", [1, 30])
def test_a_model_that_is_always_behind_takes_under_three_times_the_input(features):
    random = np.random.default_rng(2)
    X, y = random.random((4000, features)).round(2), random.integers(5, size=200).repeat(20)
    updates = DriftPipeline(detectors=()).process(X, y).model_updates
    assert len(updates) > 10
    assert published_bytes(updates) < 3 * input_bytes(Stream("", X, y, 0, "", 0))


def test_a_client_does_not_lean_on_the_last_labels():
    X, y = runs(5000)
    pipeline = DriftPipeline(publish_every=3000)
    model = Model(pipeline.process(X[:3000], y[:3000]).model_updates[-1])
    assert np.mean(model.predict(X[3000:]) == y[3000:]) > 0.81
    assert np.mean(pipeline.predict(X[3000:]) == y[3000:]) < 0.7


def test_asking_before_late_labels_teaches_weights_for_them():
    X, y = runs(2000)
    pipeline, answers = DriftPipeline(), []
    for row in range(0, len(y), 5):
        answers += list(pipeline.predict(X[row : row + 5]))
        if row >= DELAY:
            pipeline.process(X[row - DELAY :][:5], y[row - DELAY :][:5])
    assert np.mean(answers[500:] == y[500:]) > 0.78

    unasked = DriftPipeline()
    unasked.process(X[:-DELAY], y[:-DELAY])
    assert pipeline.to_bytes() == unasked.to_bytes()


def test_late_records_are_predicted_alike_however_they_are_cut_and_saved():
    X, y = runs(1200)
    # Each row comes without its label, and later with it.
    order = np.argsort(np.r_[np.arange(len(y)), np.arange(len(y)) + DELAY + 0.5])
    rows, labels = np.tile(X, (2, 1))[order], np.r_[[None] * len(y), y][order]
    whole = DriftPipeline().process(rows, labels).predictions
    pipeline, pieces = DriftPipeline(), []
    for part in np.array_split(np.arange(len(rows)), 7):
        pieces += list(pipeline.process(rows[part], labels[part]).predictions)
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert pieces == list(whole)
    assert np.mean(whole[order < len(y)][500:] == y[500:]) > 0.78


def test_a_numeric_model_that_falls_behind_is_published_too():
    random = np.random.default_rng(3)
    X, noise = random.random((2300, 2)), random.normal(0, 0.1, 2300)
    stable, rising = (
        DriftPipeline(detectors=(), task="regression").process(X, X[:, 1] * slope + noise)
        for slope in (1, np.arange(len(X)) / 300)
    )
    assert len(rising.model_updates) > len(stable.model_updates)
