"""Missing is a value of its own, and outliers upset neither the scaling nor the learners."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import DriftPipeline, Model, RegionFilter
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import scaling_of

pytestmark = pytest.mark.filterwarnings("ignore::cmdrift.InputWarning")


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.random((rows, 3)), columns=["a", "b", "c"])
    return X, (X.a + X.b > 1).to_numpy(), random


def sent(X):
    """As a producer would send them, without the fields that have no value."""
    return [{k: v for k, v in row.items() if v == v} for row in X.to_dict("records")]


def measured(column, earlier=None):
    points = Points(np.float32([column]), np.zeros(len(column), np.int64))
    return scaling_of(points, earlier, trims=True)


@pytest.mark.parametrize("others", [["a", "b"], []])
def test_flags_that_are_sent_only_when_set_are_learnt(others):
    X, _, random = table(2000)
    X = X[others].copy()
    flags = random.random((3, len(X))) < 0.3
    X[["f", "g", "h"]] = np.where(flags, 1, np.nan).T
    y = flags[0] | (flags[1] & flags[2])
    assert np.mean(DriftPipeline().process(sent(X), y).predictions[500:] == y[500:]) > 0.99


@pytest.mark.parametrize("learner", ["committee", "knn", "tree"])
def test_a_first_gap_long_after_the_warm_up_is_learnt_and_published(learner):
    X, y, random = table(5500)
    is_gap = (random.random(len(X)) < 0.3) & (X.index > 3000)
    X.loc[is_gap, "c"] = np.nan
    y = np.where(is_gap, "gap", np.where(y, "high", "low"))
    pipeline = DriftPipeline(learner=learner, publish_every=1000)
    updates = pipeline.process(X[:5000], y[:5000]).model_updates
    assert np.mean(Model(updates[-1]).predict(X[5000:]) == y[5000:]) > 0.93


def test_the_sample_gives_missing_as_missing():
    X, y, random = table(900)
    X.loc[random.random(len(X)) < 0.2, "c"] = np.nan
    X["late"] = np.where((X.index >= 300) & (X.index % 2 == 0), 100 + X.a, np.nan)
    pipeline = DriftPipeline(window=100)
    pipeline.process(sent(X), y)
    X.loc[:497, "late"] = np.nan  # it joins at its hundredth value
    for dropped in ([], ["a"]):
        state = pipeline.state()
        state["fields"]["drop"] = dropped
        ids, rows, _ = zip(*DriftPipeline.from_state(state).sample(), strict=True)
        expected = X.loc[list(ids)].drop(columns=dropped)
        assert min(ids) < 300 and expected.c.isna().any() and expected.late.notna().any()
        found = pd.DataFrame(rows, dtype=float)[expected.columns]
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("since", [0, 1000])
def test_a_change_where_a_field_is_missing_is_named_so(since):
    X, y, random = table(5500)
    is_gap = (random.random(len(X)) < 0.25) | (X.index < since)
    X.loc[is_gap, "c"] = np.nan
    result = DriftPipeline().process(X, y ^ (is_gap & (X.index > 4500)))
    region = [region for region in result.regions if region.kind == "change"][-1]
    assert region.rules[0].where == "c is missing"
    assert np.mean(RegionFilter(region).contains(X) == is_gap) > 0.95


def test_the_paper_profile_has_no_marks():
    X, y, _ = table(120)
    X.loc[::7, "c"] = np.nan
    pipeline = DriftPipeline(profile="paper", window=50)
    pipeline.process(X, y)
    assert [field.columns for field in pipeline.schema] == [[0], [1], [2]]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.lists(st.integers(1, 699), max_size=8, unique=True))
def test_gaps_give_the_same_results_in_any_batches_and_across_saves(seed, cuts):
    X, y, random = table(700, seed)
    X["late"] = np.where(X.index > 200, X.a, np.nan)
    X = X.mask((random.random(X.shape) < 0.05) & (X.index.values[:, None] > [50, 300, 500, 400]))
    rows = sent(X)
    for at in random.integers(100, len(rows), 8):
        rows[at] = {"a": "text"} if at % 2 else {"unknown": 1}
    labels = np.where(random.random(len(y)) < 0.1, None, y)

    def outputs(edges):
        pipeline, found = DriftPipeline(window=100), [[], [], []]
        for start, end in zip([0, *edges], [*edges, len(rows)], strict=True):
            result = pipeline.process(rows[start:end], labels[start:end])
            found[0] += result.predictions.tolist()
            found[1] += msgspec.to_builtins(result.events)
            found[2] += [update.data for update in result.model_updates]
            pipeline = DriftPipeline.from_bytes(pipeline.to_bytes())
        return found, pipeline.sample()

    assert outputs(sorted(cuts)) == outputs([])


@pytest.mark.parametrize(
    ("count", "wild"), [(2, -9999), (12, -9999), (300, -9999), (20, 10), (20, 1e15)]
)
@pytest.mark.parametrize("levels", [2, 10, 10**6])
def test_outliers_leave_the_scaling_as_it_was(count, wild, levels):
    column = np.random.default_rng(0).integers(levels, size=1000) / (levels - 1)
    dirty = measured(np.append(column, [wild] * count))
    np.testing.assert_allclose(dirty[:2], measured(column)[:2], rtol=1e-5)


@pytest.mark.parametrize("sigma", [0.5, 1, 2])
def test_large_amounts_are_no_outliers(sigma):
    amounts = np.random.default_rng(0).lognormal(3, sigma, 1000)
    amounts = np.append(amounts, np.zeros(2000))
    kept = measured(amounts).clipped(np.float32([amounts]))[0] == np.float32(amounts)
    assert kept[:1000].mean() >= 0.99


def test_a_far_cluster_still_makes_its_feature_relevant():
    columns = np.random.default_rng(0).random((2, 1000), np.float32)
    labels = (np.arange(1000) < 30).astype(np.int64)
    columns[1] += 50 * labels
    scaling = scaling_of(Points(columns, labels), trims=True)
    assert scaling.scale[1] < 0.3 and scaling.relevance[1] > 5 * scaling.relevance[0]


def test_the_scaling_holds_still_while_values_are_scarce():
    random = np.random.default_rng(0)
    earlier = measured(random.normal(5, 2, 1000))
    for known in ([], [4.0, 4.001]):
        later = measured([np.nan] * 990 + known, earlier)
        assert (later.center, later.scale) == (earlier.center, earlier.scale)
    assert measured([np.nan] * 900 + [*random.normal(9, 2, 100)], earlier).center > 8


@pytest.mark.parametrize(
    ("rows", "value"),
    [
        (slice(10, 11), -9999),
        (slice(1500, 1511), -9999),
        (slice(1500, 1519), 10),
        (slice(None, None, 50), -9999),
        (slice(500, 1999), np.nan),
    ],
)
def test_the_clean_rows_are_predicted_as_well_as_without_the_dirt(rows, value):
    X, y, _ = table(3500)
    dirty = X.copy()
    dirty.loc[rows, "a"] = value
    clean, spoilt = (DriftPipeline().process(each, y).predictions == y for each in (X, dirty))
    scored = (dirty.a == X.a) & (X.index >= 100)
    # After its long absence, the feature must be learnt again.
    assert spoilt[scored].mean() > clean[scored].mean() - (0.02 if np.isnan(value) else 0.012)
