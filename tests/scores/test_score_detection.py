"""The score as evidence: a rare class's new pattern is found sooner, and a release is no change."""

import numpy as np

from benchmarks.payments import FEATURES, payments
from benchmarks.runs import confirmed_changes
from cmdrift import DriftPipeline

ONSET, ROWS = 6000, 8500


def test_a_fraud_pattern_is_confirmed_sooner_in_any_batches():
    rows = payments(ROWS, 3, ONSET)
    whole, pipeline, events = DriftPipeline(), DriftPipeline(), []
    result = whole.process(rows[FEATURES], rows.label, scores=rows.score)
    [change] = confirmed_changes(result)
    theirs = change.user_metrics
    assert theirs.inside.positive_rate > 3 * theirs.inside.mean_score
    seen = rows[: change.position + 100]
    assert not confirmed_changes(DriftPipeline().process(seen[FEATURES], seen.label))

    for start in range(0, ROWS, 1111):
        part = rows[start : start + 1111]
        events += pipeline.process(part[FEATURES], part.label, scores=part.score).events
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert events == result.events and pipeline.to_bytes() == whole.to_bytes()


def test_a_release_that_fails_in_a_segment_is_no_change():
    random = np.random.default_rng(0)
    X = random.random((ROWS, 3))
    is_risky = (X[:, 0] > 0.8) & (X[:, 1] > 0.7)
    chances = np.where(is_risky, 0.4, 0.005)
    scores = np.where(np.arange(ROWS) < ONSET, chances, 0.005)
    result = DriftPipeline().process(X, random.random(ROWS) < chances, scores=scores)
    assert [event for event in result.events if event.kind == "change"] == []
    assert result.user_metrics.mean_score < 0.85 * result.user_metrics.positive_rate
