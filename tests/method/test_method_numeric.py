"""Numeric targets in the pipeline: changes, predictions, the user's model, and the task."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline, InputWarning, Model, RegionFilter
from cmdrift.features.numbers import is_quantity
from cmdrift.regression.regressor import Regressor
from cmdrift.state.codec import Format, StateError

ONSET = 2000


def deliveries(rows, seed=0, shift=0.0):
    """Whole minutes. From the onset on, those in city C take `shift` more."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "distance": rng.uniform(1, 9, rows).round(2),
            "city": rng.choice(list("ABCDE"), rows),
            "weight": rng.normal(size=rows).round(2),
        }
    )
    is_shifted = (X.city == "C") & (np.arange(rows) >= ONSET)
    return X, (16 + 3 * X.distance + shift * is_shifted + rng.normal(0, 4, rows)).round().to_numpy(
        copy=True
    )


def changes(result):
    return [e for e in result.events if e.kind == "change" and e.status == "confirmed"]


def rmse(predictions, targets):
    return np.sqrt(np.mean((np.array(predictions, float) - targets) ** 2))


@pytest.fixture(scope="module")
def slower():
    (X, y), pipeline = deliveries(4000, shift=12), DriftPipeline()
    theirs = (16 + 3 * X.distance).to_numpy()
    return X, y, theirs, pipeline, pipeline.process(X, y, user_predictions=theirs)


def test_a_shift_is_confirmed_once_and_told_in_its_units(slower):
    X, y, _, _, result = slower
    (event,), region = changes(result), result.regions[-1]
    assert ONSET < event.position < ONSET + 400
    (rule,) = region.rules
    assert re.match(r"city = C: was 3[01] on average, now 4[23], 2\d% of traffic", rule.text)
    is_since = (X.city == "C") & (X.index >= region.onset) & (X.index <= region.position)
    assert rule.mean == pytest.approx(y[is_since].mean())
    assert (RegionFilter(region).contains(X) == (X.city == "C")).all()
    assert (rule.before, rule.rate, rule.error, event.error, region.accuracy) == (None,) * 5
    assert event.rule.where == "city = C" and event.share == pytest.approx(0.2, abs=0.08)
    assert max(event.mae_before, event.user_mae_before) < 4 < 9 < min(event.mae, event.user_mae)


def test_a_regions_errors_are_those_of_its_records(slower):
    _, y, theirs, _, result = slower
    region = result.regions[-1]
    rows = region.current_ids
    assert region.rmse == pytest.approx(rmse(result.predictions[rows], y[rows]))
    assert region.user_mae == pytest.approx(np.abs(theirs - y)[rows].mean())


def test_the_model_is_repaired_and_its_sample_has_the_true_targets(slower):
    X, y, _, pipeline, result = slower
    assert list(result.predictions[:100]) == [None] * 100
    assert rmse(result.predictions[-1000:], y[-1000:]) < 4.4
    update = pipeline._learner.final_model()
    model = Model(update)
    assert (model.task, model.labels) == ("regression", [])
    assert model.predict(X[:50]).tolist() == pipeline.predict(X[:50]).tolist()
    assert [label for *_, label in model.sample()] == y[model.sample_ids].tolist()
    repaired = Model([each for each in result.model_updates if each.reason == "repair"][-1])
    assert {X.city[row] for row in repaired.sample_ids if row < ONSET - 100} == set("ABDE")
    for source in (model, pipeline):
        with pytest.raises(ValueError, match="no classes"):
            source.predict_proba(X[:1])
    with pytest.raises(StateError, match="version"):
        Format("model").decode(update.data)  # as release 0.1.0 reads it


def test_batches_and_restarts_change_nothing(slower):
    X, y, theirs, _, whole = slower
    pipeline, parts = DriftPipeline(), []
    for rows in np.split(np.arange(3000), [1, 99, 130, 1777, 2061, 2062, 2190, 2433]):
        parts.append(pipeline.process(X.iloc[rows], y[rows], user_predictions=theirs[rows]))
        pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
    assert [each for part in parts for each in part.predictions] == list(whole.predictions[:3000])
    for name in ("events", "regions", "model_updates"):
        expected = [each for each in getattr(whole, name) if each.position < 3000]
        assert [each for part in parts for each in getattr(part, name)] == expected


def test_a_target_that_leaves_its_range_is_followed_and_watched_again():
    X, y = deliveries(4500, seed=1)
    y[1200:] *= 100
    y[3500:] -= 2000 * (X.city[3500:] == "A")
    result = DriftPipeline().process(X, y)
    first, second = changes(result)
    assert 1200 < first.position < 1400 and 3500 < second.position < 3900
    assert result.regions[-1].rules[0].where == "city = A"
    assert rmse(result.predictions[2500:3500], y[2500:3500]) < 450


KINDS = {
    "heavy tail": lambda mean, rng: mean * rng.lognormal(0, 1.2, len(mean)),
    "many zeros": lambda mean, rng: rng.gamma(8, mean / 8) * (rng.random(len(mean)) < 0.25),
    "small counts": lambda mean, rng: rng.poisson(mean / 25),
    "no noise": lambda mean, rng: mean**2,
    "glitches": lambda mean, rng: np.where(rng.random(len(mean)) < 0.003, 1e9, rng.normal(mean, 4)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_odd_distributions_are_quiet_until_they_change(kind):
    X, _ = deliveries(4200, seed=2)
    mean = (16 + 3 * X.distance) * np.where((X.city == "C") & (X.index >= 3000), 5, 1)
    y = KINDS[kind](mean.to_numpy(), np.random.default_rng(3))
    result = DriftPipeline(task="regression").process(X, y)
    assert changes(result)[0].position > 3000
    region = [each for each in result.regions if each.episode == changes(result)[0].episode][-1]
    # Among many zeros, few rows show where the region ends.
    conditions = region.rules[0].where.split(" and ")
    assert "city = C" in conditions and (len(conditions) == 1 or kind == "many zeros")
    assert max(result.predictions[200:3000]) < 1e4


@pytest.mark.parametrize("is_release", [True, False])
def test_the_users_residual_shows_a_small_change_but_a_release_is_none(is_release):
    X, y = deliveries(3600, seed=4)
    traffic = np.random.default_rng(5).normal(0, 15, len(y))  # which only their model knows
    theirs, step = 16 + 3 * X.distance + traffic, 9 * ((X.city == "C") & (X.index >= ONSET))
    y, theirs = (y + traffic, theirs + step) if is_release else (y + traffic + step, theirs)
    result = DriftPipeline().process(X, y, user_predictions=theirs)
    assert len(changes(result)) == (not is_release)
    assert any(notice.code == "new_release" for notice in result.notices) == is_release


def test_new_territory_is_no_change():
    X, y = deliveries(3200, seed=6)
    far = (X.index >= ONSET) & (X.weight > 0.5)
    X.loc[far, "distance"] += 30
    result = DriftPipeline().process(X, y + 20 * far)
    assert not changes(result)
    assert any(event.is_harmful_extension for event in result.events)


def test_runs_of_the_target_help_only_while_labels_are_prompt():
    X, y = deliveries(1500, seed=7)
    y += 20 * np.sin(np.arange(len(y)) / 10)
    assert rmse(DriftPipeline().process(X, y).predictions[800:], y[800:]) < 7
    late, predictions = DriftPipeline(late_labels=True), []
    for rows in np.split(np.arange(len(y)), 30):
        predictions += list(late.process(X.iloc[rows], None, ids=rows).predictions)
        late.process_labels(rows, y[rows])
    assert rmse(predictions[800:], y[800:]) < 16  # the latest label would give over 20
    assert late._learner.errors.rmse == pytest.approx(rmse(predictions[-500:], y[-500:]))


def test_a_stream_keeps_its_task_and_an_open_episode_under_new_settings(slower):
    X, y, *_ = slower
    pipeline = DriftPipeline()
    assert pipeline.process(X[:2300], y[:2300]).events[-1].status != "closed"
    state = pipeline.state()
    state["fields"] |= {"task": "classification", "drop": ("weight",)}
    with pytest.warns(InputWarning, match="began with regression"):
        result = DriftPipeline.from_state(state).process(X[2300:3300], y[2300:3300])
    assert [(e.status, e.confirmed) for e in result.events][-1:] == [("closed", True)]
    assert rmse(result.predictions[-500:], y[2800:3300]) < 4.5


def test_what_is_no_number_is_refused():
    X, y = deliveries(300)
    labels = [*y[:5], "soon", *y[6:200], True, *y[201:]]
    with pytest.warns(InputWarning, match="2 rows were rejected.*'soon' is not a number"):
        result = DriftPipeline().process(X, labels)
    assert "taken as a number" in result.notices[1].text
    with pytest.raises(ValueError, match="is not a number"):
        DriftPipeline(task="regression").process(X, X.city)
    for ids in ([f"o{n}" for n in range(300)], range(300)):
        with pytest.raises(ValueError, match="like an ID"):
            DriftPipeline().process(X, ids)


def first_labels(rng):
    """Kinds of label, whether each is a quantity, and features that they depend on."""
    x, codes, centers = rng.random((100, 4)), rng.integers(0, 40, 100), rng.normal(size=(40, 4))
    clusters = centers[codes] + 0.2 * x
    yield "minutes", True, rng.normal(20 + 20 * x[:, 0], 4).round(), x
    yield "minutes that nothing explains", True, rng.normal(31, 8, 100).round(), x
    yield "steps of five", True, 5 * rng.normal(20, 5, 100).round(), x
    yield "counts", True, rng.poisson(1 + 30 * x[:, 0] ** 3), x
    yield "mostly zeros", True, rng.gamma(2, 30, 100).round(2) * (x[:, 0] > 0.85), x
    yield "40 classes", False, codes, clusters
    yield "40 classes that nothing explains", False, codes + 1, x
    yield "40 ranges of a feature", False, (40 * x[:, 0]).astype(int), x
    yield "codes from 101", False, codes + 101, clusters
    yield "scattered codes", False, rng.integers(1000, 9999, 40)[codes], x
    yield "classes by frequency", False, np.minimum(rng.zipf(1.5, 100), 60), x
    yield "stars", False, rng.integers(1, 11, 100) / 2, x


def test_quantities_are_told_from_classes():
    right = {}
    for seed in range(20):
        for name, truth, labels, features in first_labels(np.random.default_rng(seed)):
            right[name] = right.get(name, 0) + (is_quantity(labels.tolist(), features) == truth)
    assert {name: count for name, count in right.items() if count < 19} == {}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(1, 60), st.integers(1, 40), st.integers(0, 2**31), st.floats(-12, 17))
def test_any_rows_give_finite_predictions(rows, width, seed, digits):
    rng = np.random.default_rng(seed)
    columns = rng.choice([0, 1, 2.5, -9999, np.nan], (width, 2 * rows)).astype(np.float32)
    targets = rng.integers(0, 30, rows) * 10**digits
    predictions = Regressor.fitted(columns[:, :rows], targets).predict(columns)
    assert ((predictions >= 0) & (predictions <= 3 * targets.max() * (1 + 1e-9))).all()
