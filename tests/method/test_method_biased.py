"""Rows that are no fair sample of their stream: a stretch out of order, or a thinned class."""

from functools import cache

import numpy as np
import pytest

from cmdrift import Config, DriftPipeline, Model
from cmdrift.engine.loop import Engine
from cmdrift.generators import sea
from cmdrift.state.formats import STREAM
from tests.method.test_method_engine import CONFIGS, eventful, saved, summary

KEPT = 0.1  # of the common class


def rare(rows, seed, onset=None):
    """About 4% of class 1. From the onset, it takes 40% of the rows where x1 > 0.8."""
    random = np.random.default_rng(seed)
    X = random.random((rows, 3))
    y = random.random(rows) < 0.22 * X[:, 0] ** 4
    if onset:
        y |= (np.arange(rows) >= onset) & (X[:, 1] > 0.8) & (random.random(rows) < 0.4)
    return X, y.astype(np.int64)


def out_of_order(seed):
    """The first 10,000 rows come with the rare class first. A real change starts at row 16,000."""
    X, y = rare(18_000, seed, 16_000)
    order = np.append(np.argsort(-y[:10_000], kind="stable"), np.arange(10_000, len(y)))
    return X[order], y[order]


@pytest.mark.parametrize("is_suspended", [True, False])
def test_labels_out_of_order_confirm_nothing_if_suspended_and_a_later_change_is_found(is_suspended):
    X, y = out_of_order(0)
    engine = Engine(Config(), X[:100])
    engine.suspend_detection(10_000 * is_suspended)
    events = engine.learn(X, y).transitions
    assert any(event.position < 16_000 for event in events) != is_suspended
    assert any(e.confirmed and e.kind == "change" and e.position > 16_000 for e in events)


def test_rows_before_a_suspension_are_no_reference():
    X, y = sea(6000, thresholds=(7, 11))
    engine = Engine(Config(), X[:100])
    engine.learn(X[:2990], y[:2990])
    engine.suspend_detection(20)
    assert not engine.learn(X[2990:], y[2990:]).transitions


@pytest.mark.parametrize("status", ["opened", "confirmed"])
def test_a_suspension_closes_the_open_episode_as_it_stands(status):
    X, y = sea(6000, thresholds=(7, 11))
    events = Engine(Config(), X[:100]).learn(X, y).transitions
    cut = next(event.position for event in events if event.status == status) + 1
    engine = Engine(Config(), X[:100])
    engine.learn(X[:cut], y[:cut])
    engine.suspend_detection(1000)
    found = engine.learn(X[cut:], y[cut:])
    (event,) = found.transitions
    assert (event.status, event.position, event.confirmed) == ("closed", cut, status != "opened")
    assert found.regions[-1].final


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(("start", "end"), [(0, 30), (1, 199), (430, 499), (570, 905)])
def test_many_short_suspensions_with_restarts_equal_one(name, start, end):
    config, (X, y) = CONFIGS[name], eventful(start)
    whole, engine = (Engine(config, X[: config.warmup]) for _ in range(2))
    expected, parts = ([each.learn(X[:start], y[:start])] for each in (whole, engine))
    whole.suspend_detection(end - start)
    whole.suspend_detection(1)
    expected.append(whole.learn(X[start:], y[start:]))
    for first in range(start, end, 23):
        rows = slice(first, min(first + 23, end))
        engine.suspend_detection(len(y[rows]))
        engine = Engine.from_state(config, *STREAM.decode(saved(engine))["parts"])
        parts.append(engine.learn(X[rows], y[rows]))
    parts.append(engine.learn(X[end:], y[end:]))
    assert summary(parts) == summary(expected)
    assert saved(engine) == saved(whole)


def weighted(weights, **settings):
    pipeline = DriftPipeline(**settings)
    pipeline._learner.weigh(weights)
    return pipeline


@cache
def thinned():
    X, y = rare(60_000, 1, 40_000)
    is_kept = (y == 1) | (np.random.default_rng(2).random(len(y)) < KEPT)
    pipeline = weighted({"0": 1 / KEPT})
    return pipeline, pipeline.process(X[is_kept], y[is_kept]), y[is_kept]


def test_a_thinned_stream_reports_the_rates_of_the_whole():
    _, result, _ = thinned()
    closed = next(e for e in result.events if e.kind == "change" and e.status == "closed")
    region = next(r for r in result.regions if r.episode == closed.episode and r.final)
    rule = region.rules[0]
    assert (rule.rate.label, rule.after.label) == (1, 0)
    X, y = rare(60_000, 4, 30_000)
    inside = np.ones(len(y), bool)
    for each in rule.conditions:
        values = X[:, int(each.feature[1:]) - 1]
        inside &= (values > (each.above or 0)) & (values <= (each.at_most or 1))
    was, now = (y[rows][inside[rows]].mean() for rows in (slice(30_000), slice(30_000, None)))
    for share in (region.share, rule.traffic, rule.traffic_before):
        assert share == pytest.approx(inside.mean(), abs=0.04)
    for rate in (rule.rate.before, rule.error_before, closed.error_before):
        assert rate == pytest.approx(was, abs=0.01)
    for rate in (rule.rate.after, rule.error, closed.error):
        assert rate == pytest.approx(now, abs=0.1)


def test_a_thinned_stream_predicts_and_scores_as_the_whole():
    pipeline, result, y = thinned()
    X, truth = rare(5000, 3, 1)
    model = Model.from_update(result.model_updates[-1])
    assert model.update.format == 2
    chances = model.predict_proba(X)[:, model.labels.index(1)]
    assert chances.mean() == pytest.approx(truth.mean(), abs=0.04)
    assert (pipeline.predict(X) == truth).mean() > 0.85
    is_right, weights = result.predictions[-500:] == y[-500:], np.where(y[-500:], 1, 1 / KEPT)
    accuracy = pipeline._learner.index.accuracies().accuracy
    assert accuracy == pytest.approx(np.average(is_right, weights=weights))
    assert accuracy > 0.85


@pytest.mark.parametrize("learner", ["committee", "nb"])
def test_weights_survive_a_save_reach_a_late_class_and_leave_detection_alone(learner):
    X, y = eventful(0)
    plain = DriftPipeline(window=100, learner=learner).process(X, y)
    whole, pipeline = (weighted({"2": 9, "0": 3}, window=100, learner=learner) for _ in range(2))
    expected, predictions = whole.process(X, y), []
    for rows in (slice(0), slice(50), slice(50, 700), slice(700, 1100)):
        predictions += list(pipeline.process(X[rows], y[rows]).predictions) if rows.stop else []
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert pipeline.predict(X[1100:1101])[0] == expected.predictions[1100]
    assert predictions == list(expected.predictions[:1100])
    assert (expected.predictions == 2).sum() > (plain.predictions == 2).sum()
    assert [(e.id, e.position) for e in expected.events] == [
        (e.id, e.position) for e in plain.events
    ]


def test_weights_of_one_change_nothing():
    X, y = sea(1500, thresholds=(7, 11))
    ours, plain = weighted({"0": 1, "1": 1.0}).process(X, y), DriftPipeline().process(X, y)
    assert (ours.regions, ours.model_updates) == (plain.regions, plain.model_updates)


@pytest.mark.parametrize("weight", [0, -1, np.inf, np.nan])
def test_a_weight_must_be_positive(weight):
    with pytest.raises(ValueError, match="class 'a' must be a positive number"):
        weighted({"a": weight})
