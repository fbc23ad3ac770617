"""The engine is deterministic and bounded, and odd streams do it no harm."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.episodes import events, findings
from benchmarks.scenarios import Drift, line
from cmdrift import Config, DriftPipeline, competence_test, locate_drift
from cmdrift.config.method import DETECTORS
from cmdrift.engine.loop import Engine
from cmdrift.generators import sea
from cmdrift.learners.predictor import Predictor
from cmdrift.state.formats import STREAM

CONFIGS = {
    "default": Config.of(window=100, publish_every=333, sample_size=150),
    "paper": Config.of("paper", window=60, stride=7),
    "scikit-learn": Config.of(window=100, learner="tree", false_alarm_interval=1000),
}


def eventful(seed, rows=1200):
    """Changes, new territory, a late class and gaps."""
    X, y = sea(rows, thresholds=(6, 12, 6), seed=seed)
    X[550:650, 2] += 15
    y[900:][X[900:, 0] > 8] = 2
    X[::37, 1] = np.nan
    return X, y


def saved(engine):
    return STREAM.encode({"parts": engine.state()})


def summary(parts):
    regions = [region for found in parts for region in found.regions]
    updates = [update for found in parts for update in found.publications]
    return (
        np.concatenate([found.predictions for found in parts]).tolist(),
        [e._replace(inside=e.inside.tolist()) for found in parts for e in found.transitions],
        [reading for found in parts for reading in found.readings],
        [(r.in_previous.tolist(), r.in_current.tolist(), r.boxes, r.columns) for r in regions],
        [STREAM.encode(vars(update)) for update in updates],
    )


@pytest.mark.parametrize("name", CONFIGS)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99), cuts=st.dictionaries(st.integers(0, 1200), st.booleans(), max_size=25)
)
def test_any_split_with_restarts_gives_the_same_results_and_state(name, seed, cuts):
    config, (X, y) = CONFIGS[name], eventful(seed)
    whole, engine = (Engine(config, X[: config.warmup]) for _ in range(2))
    expected, parts = whole.learn(X, y), []
    for cut in [*sorted(cuts), len(y)]:
        parts.append(engine.learn(X[engine.position : cut], y[engine.position : cut]))
        engine.predict(X[:3])
        if cuts.get(cut):
            engine = Engine.from_state(config, *STREAM.decode(saved(engine))["parts"])
    assert expected.transitions
    assert summary(parts) == summary([expected])
    assert saved(engine) == saved(whole)


@pytest.mark.parametrize("name", CONFIGS)
def test_a_prediction_never_depends_on_its_own_label(name):
    config, (X, y) = CONFIGS[name], eventful(0)
    engine = Engine(config, X[: config.warmup])
    engine.learn(X[:300], y[:300])
    forecasts = []
    for row in range(300, len(y)):
        forecasts.append(engine.predict(X[row : row + 1])[0])
        engine.learn(X[row : row + 1], y[row : row + 1])
    assert forecasts == Engine(config, X[: config.warmup]).learn(X, y).predictions[300:].tolist()


@pytest.mark.parametrize("name", CONFIGS)
def test_publications_predict_as_the_engine_did_and_name_only_retained_rows(name):
    config, (X, y) = CONFIGS[name], eventful(1)
    engine, sample = Engine(config, X[: config.warmup]), set()
    for row in range(len(y)):
        retained = {row, *engine.retained().tolist()}
        found = engine.learn(X[row : row + 1], y[row : row + 1])
        for region in found.regions:
            assert retained >= {*region.previous.positions, *region.current.positions}
        for update in found.publications:
            published = Predictor.from_state(update.predictor)
            if published.committee:  # whose weights for clients may be others
                published.committee = published.committee._replace(by_stale=False)
            assert (published.predict_proba(X) == engine.predict_proba(X)).all()
            sample = sample - set(update.removed) | set(update.added)
            assert sample == set(update.sample)
            assert retained >= {*update.sample, *update.removed}
    assert engine.version > 3


def test_state_stops_growing():
    X, y = sea(40_000, thresholds=(8,))
    engine, sizes = Engine(Config(), X[:100]), []
    for start in range(0, len(y), 10_000):
        engine.learn(X[start : start + 10_000], y[start : start + 10_000])
        sizes.append(len(engine.retained()))
    assert max(sizes) <= 6144 + 2 * 1000
    assert len(engine.sample_rows().labels) <= 1000


def test_the_same_window_twice_is_no_drift():
    X, y = sea(500, thresholds=(8,))
    for solve in ("nearest_enemy", "neighbors"):
        assert competence_test(X, y, X, y, solve).p_value > 0.5
    assert not locate_drift(X, y, X, y).contains(X).any()
    assert not findings((np.tile(X, (6, 1)), np.tile(y, 6))).transitions


def test_windows_with_nothing_in_common_have_the_least_p_value():
    X, y = sea(500)
    assert competence_test(X, y, X + 100, y).p_value == 1 / 501
    region = locate_drift(X, y, X + 100, y)
    assert region.contains(X + 100).mean() > 0.95 > 0.05 > region.contains(X).mean()


def _identical(X, y):
    X[:] = 3


def _constant_column(X, y):
    X[:, 2] = 7


def _one_class(X, y):
    y[:] = 0


@pytest.mark.parametrize("degenerate", [_identical, _constant_column, _one_class])
def test_degenerate_streams_raise_no_alarm(degenerate):
    X, y = sea(3000, thresholds=(8,))
    degenerate(X, y)
    engine = Engine(Config(), X[:100])
    found = engine.learn(X, y)
    assert not found.transitions
    assert np.isfinite([reading.evidence for reading in found.readings]).all()
    assert engine.predict_proba(X).sum(axis=1) == pytest.approx(1)
    windows = X[:500], y[:500], X[500:1000], y[500:1000]
    assert competence_test(*windows).p_value > 0.01
    assert not locate_drift(*windows).contains(X).any()
    assert locate_drift(*windows, "paper").contains(X).shape == y.shape  # it always marks some


@pytest.mark.parametrize("poison", [1e300, -1e300, np.nan, np.inf])
@pytest.mark.parametrize("row", [10, 1500])
def test_one_wild_value_poisons_nothing(poison, row):
    X, y = sea(3000, thresholds=(8,))
    clean = (findings((X, y)).predictions == y)[500:].mean()
    X[row, 0] = poison
    found = findings((X, y))
    assert not found.transitions
    assert (found.predictions == y)[500:].mean() > clean - 0.01


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e12)])
def test_units_do_not_matter(scale, offset):
    X, y = sea(3000, thresholds=(7, 9.5))
    plain = findings((X, y))
    X[:, 0] = X[:, 0] * scale + offset
    found = findings((X, y))
    assert (found.predictions == plain.predictions).mean() > 0.98
    assert len(events(found, "confirmed", "change")) == 1


def test_a_new_class_is_learnt():
    X, y = sea(4000, thresholds=(8,), noise=0)
    y[2000:][X[2000:, 2] > 8] = 2
    predictions = findings((X, y)).predictions
    assert (predictions[2500:][y[2500:] == 2] == 2).mean() > 0.9


def test_a_class_with_one_row_in_a_hundred_stays_in_the_sample():
    X, y = sea(20_000, thresholds=(7, 9.5, 7, 9.5))
    y[np.random.default_rng(0).random(len(y)) < 0.01] = 2  # nothing but its label sets it apart
    engine = Engine(Config(), X[:100])
    for start in range(0, len(y), 2000):
        engine.learn(X[start : start + 2000], y[start : start + 2000])
        assert (engine.sample_rows().labels == 2).sum() >= 5


def test_a_slanted_region_gets_a_rule_on_the_sum():
    X, y = Drift(line(0.7), line(0.95)).stream(4000, seed=0)
    rows = [{"cents": 1000 * a, "share": b, "spare": c} for a, b, c in X]
    region = DriftPipeline().process(rows, np.where(y, "low", "high")).regions[-1]
    rule = region.rules[0]
    (condition,) = rule.conditions
    assert condition.weights == {"cents": 1, "share": pytest.approx(1000, rel=0.15)}
    assert (condition.above, condition.at_most) == pytest.approx((700, 950), rel=0.1)
    assert (rule.before.label, rule.after.label) == ("high", "low")
    assert " < cents + " in rule.text
    assert sorted(region.features) == ["cents", "share"]


@pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    profile=st.sampled_from(["default", "paper"]),
    window=st.integers(20, 300),
    shares=st.tuples(st.floats(0, 1), st.floats(0.1, 1)),
    others=st.fixed_dictionaries(
        {
            "false_alarm_interval": st.sampled_from([100, 10**5]),
            "detectors": st.lists(st.sampled_from(DETECTORS)).map(tuple),
            "neighbors": st.sampled_from([1, 5, 50]),
            "sample_size": st.sampled_from([20, 1000]),
            "publish_every": st.sampled_from([7, 10**4]),
            "region": st.sampled_from(["contrast", "cmdrdi"]),
            "metric": st.sampled_from(["euclidean", "chebyshev"]),
            "learner": st.sampled_from(["committee", "knn"]),
            "scale": st.booleans(),
        }
    ),
)
def test_any_allowed_settings_run_and_every_episode_closes_in_turn(profile, window, shares, others):
    warmup, stride = (max(round(share * window), 1) for share in shares)
    config = Config.of(profile, window=window, warmup=warmup, stride=stride, **others)
    result = DriftPipeline(config).process(*eventful(window))
    assert None not in result.predictions[warmup:]
    statuses = "".join(event.status[:2] for event in result.events)
    assert re.fullmatch("(op(co)?cl)*(op(co)?)?", statuses)
    assert len(result.regions) == sum(
        e.status != "confirmed" or (e.kind == "change" and not config.is_paper)
        for e in result.events
    )
