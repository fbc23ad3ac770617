"""Regions applied to frames: their edges, their onsets, and several changes in a row."""

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cmdrift
from benchmarks.episodes import f1
from benchmarks.runs import confirmed_changes
from benchmarks.scenarios import REGIONS
from cmdrift.state.codec import StateError
from cmdrift_worker.processing import messages
from cmdrift_worker.processing.outputs import Outputs

ROWS = 6000


def history(*flips, rows=ROWS):
    """Each flip turns the labels of one shop over, from a row on."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(rows), "shop": random.choice(list("abcd"), rows)})
    label = (frame.x > 0.5) ^ (random.random(rows) < 0.02)
    for shop, onset in flips:
        label ^= (frame.shop == shop) & (frame.index >= onset)
    frame = frame.assign(label=label, id=[f"r{n}" for n in range(rows)], time=1e9 + frame.index)
    pipeline = cmdrift.DriftPipeline()
    result = pipeline.process(frame[["x", "shop"]], frame.label, frame.id, times=frame.time)
    onsets = [event.onset for event in confirmed_changes(result)]
    assert np.allclose(onsets, [onset for _, onset in flips], atol=30)
    return frame, result, onsets


@pytest.fixture(scope="module")
def two_shops():
    return history(("a", 2000), ("b", 4000))


def test_each_change_makes_its_own_region_stale(two_shops):
    frame, result, (first, second) = two_shops
    in_a, in_b = (frame.shop == "a") & (frame.index < first), frame.shop == "b"
    kept = cmdrift.training_set(frame, result.regions)
    pd.testing.assert_frame_equal(kept, frame[~(in_a | (in_b & (frame.index < second)))])
    episode = confirmed_changes(result)[0].episode
    kept = cmdrift.training_set(pl.from_pandas(frame), result.regions, episode)
    assert kept["id"].to_list() == list(frame.id[~in_a])


def test_a_change_that_was_undone_costs_only_the_rows_in_between():
    frame, result, (first, second) = history(("a", 2000), ("a", 4000))
    is_stale = (frame.shop == "a") & (frame.index >= first) & (frame.index < second)
    assert list(cmdrift.training_set(frame, result.regions).id) == list(frame.id[~is_stale])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from(["as it was", "reversed", "shuffled"]),
    st.sets(st.sampled_from(["id", "time"]), max_size=1),
    st.tuples(st.integers(0, 2500), st.integers(500, 3000), st.integers(1, 5)),
)
def test_sides_are_right_or_refused(two_shops, order, dropped, cut):
    frame, result, (onset, _) = two_shops
    part = frame[cut[0] : cut[0] + cut[1] : cut[2]].drop(columns=list(dropped))
    part = {"reversed": part[::-1], "shuffled": part.sample(frac=1, random_state=0)}.get(
        order, part
    )
    try:
        rows = cmdrift.select(
            part, result.regions, confirmed_changes(result)[0].episode, refit=False
        )
    except ValueError as error:
        assert "time" in dropped and "cannot tell" in str(error)
        return
    inside = part[part.shop == "a"]
    expected = inside.assign(onset=np.where(inside.index < onset, "before", "after"))
    assert rows.to_dict("index") == expected.to_dict("index")


def test_a_day_without_an_order_is_unknown_and_not_learnt(two_shops):
    frame, result, (onset, _) = two_shops
    episode = confirmed_changes(result)[0].episode
    coarse = frame.assign(time=frame.time[onset] + (frame.index - onset + 50) // 100 * 100.0)
    coarse = coarse.sample(frac=1, random_state=0)
    rows = cmdrift.select(coarse, result.regions, episode, refit=False)
    unknown = rows.index[rows.onset == "unknown"]
    assert set(unknown) == set(rows.index) & set(range(onset - 50, onset + 50))
    assert unknown.intersection(cmdrift.training_set(coarse, result.regions, episode).index).empty


def test_late_labels_in_a_frame(two_shops):
    frame, result, _ = two_shops
    labels = frame[frame.label][["id", "label"]]
    waits = {"label_wait": "100s", "default_label": False, "refit": False}
    kept = cmdrift.training_set(frame.drop(columns="label"), result.regions, labels=labels, **waits)
    expected = cmdrift.training_set(frame[:-104], result.regions, refit=False)
    pd.testing.assert_frame_equal(kept[frame.columns], expected)


def test_bad_frames_are_refused(two_shops):
    frame, result, _ = two_shops
    for bad, arguments, text in (
        (frame.to_numpy(), {}, "give a data frame"),
        (frame.drop(columns="shop"), {}, "no record has 'shop'"),
        (frame.drop(columns="label"), {}, "no row has a label"),
        (frame, {"time": "at"}, "no column 'at'"),
        (frame, {"episode": "e7"}, "no episode 'e7'"),
    ):
        with pytest.raises(ValueError, match=text):
            cmdrift.training_set(bad, result.regions, **arguments)


def test_more_rows_give_better_edges():
    drift = REGIONS["SEA 7→8, 2 features"]
    X, y = drift.stream(16_000, seed=1, onset=6000)
    result = cmdrift.DriftPipeline().process(X[:8000], y[:8000])
    frame, episode = (
        pd.DataFrame(X, columns=["x1", "x2"]).assign(label=y),
        result.regions[-1].episode,
    )
    found = (cmdrift.select(frame, result.regions, episode, refit=each) for each in (False, True))
    reported, refitted = (f1(frame.index.isin(rows.index), drift.region(X)) for rows in found)
    assert refitted > max(reported, 0.9)


def test_a_filter_joins_a_regions_parts(two_shops, monkeypatch):
    frame, result, _ = two_shops
    monkeypatch.setattr(messages, "MAX_BYTES", 1600)
    monkeypatch.setattr(messages, "_DEFINITION_BYTES", 100)
    parts = [
        each.value for each in messages.to_messages(Outputs(1, 0, regions=result.regions[-1:]))
    ]
    joined = cmdrift.RegionFilter([*parts[::-1], parts[0]])
    assert msgspec.json.encode(joined.region) == msgspec.json.encode(result.regions[-1])
    assert (joined.contains(frame) == (frame.shop == "b")).all()
    with pytest.raises(StateError, match=f"give all {len(parts)} parts"):
        cmdrift.RegionFilter(parts[0])


def test_weights_undo_the_samples_class_bias():
    X = np.random.default_rng(0).random((ROWS, 2))
    y, pipeline = X.sum(axis=1) < 0.2, cmdrift.DriftPipeline()
    pipeline.process(X, y)
    labels, weights = [label for *_, label in pipeline.sample()], pipeline.sample_weights()
    assert np.mean(labels) > 2 * y.mean()
    assert np.average(labels, weights=weights) == pytest.approx(y.mean(), rel=0.05)
    assert weights.mean() == pytest.approx(1)
