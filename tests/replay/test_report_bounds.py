"""The report stays small and true, however long, wide or odd the input."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift.engine.output import DetectorReading
from cmdrift.results import Predictions
from cmdrift.stream.scores import CORRECT, SCORED, score
from cmdrift_worker.replay import results
from cmdrift_worker.report.scatter import scatter
from cmdrift_worker.report.timeline import scale_of
from cmdrift_worker.report.trace import Place, Trace
from cmdrift_worker.report.windows import Feature, WindowPoints
from tests.replay.history import Replay, rows


def traced(marks, cuts, first=0):
    """A stream that has every third offset, and a record a second."""
    trace = Trace(Place(first, 3 * first, 3000 * first))
    for start, stop in zip([0, *cuts], [*cuts, len(marks)], strict=True):
        rows = range(first + start, first + stop)
        offsets = range(3 * rows[0], 3 * rows.stop, 3)
        places = offsets, [1000 * offset for offset in offsets], None
        trace.add(Predictions("s", rows, offsets, [], [], [], marks[start:stop], *places))
        trace.thin()
    return trace


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(2, 60_000), st.integers(0, 100), st.randoms(use_true_random=True))
def test_every_tick_holds_the_true_totals(count, first, rng):
    marks = bytes(rng.choices([0, SCORED, SCORED + CORRECT], k=count))
    trace = traced(marks, sorted(rng.sample(range(1, count), min(count - 1, 20))), first)
    assert (trace.rows, trace.score) == (count, score(marks))
    for row, *totals in rng.choices(trace.ticks().tolist(), k=20):
        assert tuple(totals) == score(marks[: row - first])
    for row in map(round, scale_of(trace).round_values(8, least_step=1)):
        assert trace.time_at(row) == 3000 * min(row, first + count - 1)


def test_a_long_stream_keeps_few_points_and_its_one_peak():
    trace = traced(bytes(1_000_000), list(range(10_000, 1_000_000, 10_000)))
    for row in range(0, 1_000_000, 50):
        trace.add_reading(DetectorReading("cmdd", row, 9.0 if row == 123_450 else 1.0, 3.0))
    assert 250 < len(trace.ticks()) < 1500
    assert len(trace.evidence["cmdd"].peaks) <= 512
    assert max(trace.evidence["cmdd"].peaks.values()) == (9.0, 123_450)


@pytest.mark.parametrize(("streams", "episodes"), [(3000, 10), (1, 5000)])
def test_many_streams_or_episodes_fit_in_10_mb(tmp_path, monkeypatch, streams, episodes):
    summarize = results.summarize

    def multiplied(source, settings, parts):
        ((*_, recording),) = parts
        (history,) = recording.histories
        long_ids = [f"{row:0250}" for row in range(2000)]
        for episode in history.episodes:
            episode.detail.region.current_ids = long_ids
        recording.histories = [
            replace(
                history,
                stream=f"key-{number}",
                episodes=[
                    replace(history.episodes[0], id=f"o{number}-e{at}") for at in range(episodes)
                ],
            )
            for number in range(streams)
        ]
        recording.streams = {history.stream: True for history in recording.histories}
        return summarize(source, settings, parts)

    monkeypatch.setattr(results, "summarize", multiplied)
    report = Replay.of_lines(rows(1000), tmp_path).report
    assert len(report.encode()) < 10_000_000
    assert f"changed {streams * episodes:,} times" in report
    drawn = report.count('class="timeline"')
    assert drawn == streams or f"For {streams - drawn:,} more streams" in report
    assert drawn >= min(streams, 1000)


def flip(features, rule, count=1300):
    rng = random.Random(0)
    for row in range(count):
        values = features(rng)
        yield json.dumps({"features": values, "label": rule(values) ^ (row > 700)}).encode()


@pytest.mark.parametrize(
    ("features", "rule"),
    [
        (lambda rng: {"x": rng.random()}, lambda v: v["x"] > 0.5),
        (lambda rng: {"x": rng.random() > 0.5, "k": 7}, lambda v: v["x"]),
        (
            lambda rng: {"x": rng.random() if rng.random() < 0.8 else None},
            lambda v: (v["x"] or 0) > 0.5,
        ),
        (lambda rng: {"c": rng.choice("abc"), "x": None}, lambda v: v["c"] == "a"),
        (
            lambda rng: {"x": rng.random() * 1e-12, "y": 1e9 + rng.random()},
            lambda v: v["x"] > 5e-13,
        ),
        (
            lambda rng: {"x": rng.random(), "y": rng.choice([1e300, *range(30)])},
            lambda v: v["x"] > 0.5,
        ),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_odd_features_are_drawn_inside_the_frame(tmp_path, features, rule):
    report = Replay.of_lines(flip(features, rule), tmp_path, "--keep", "*").report
    dots = " ".join(re.findall(r'class="(?:in|out) c\d" d="([^"]*)"', report))
    points = np.array(re.findall(r"M(\S+) ([^h]+)h0", dots), float)
    assert len(points) >= 100
    assert ((points >= 0) & (points <= [600, 520])).all()
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'href="data:[^"]*"', "", report))


@pytest.mark.parametrize("known", [0, 3, 50])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_missing_values_get_a_place_of_their_own_on_both_axes(known):
    feature = Feature("x", np.where(np.arange(60) < known, np.arange(60.0), np.nan))
    is_gap, codes = np.isnan(feature.values), np.zeros(60, int)
    plot = scatter(WindowPoints(feature, feature, codes, is_gap, is_gap, ["a"], False, []))
    for axis in (plot.x, plot.y):
        assert axis.ticks[0].text == "none" and (len(axis.ticks) > 1) == bool(known)
        assert axis.pixels[is_gap].max() < axis.pixels[~is_gap].min(initial=520)
    assert plot.region


def test_streams_that_are_evicted_and_return_are_told_apart(tmp_path):
    lines = [
        json.dumps(json.loads(value) | {"site": site}).encode()
        for site in "abab"
        for value in rows(900)
    ]
    done = Replay.of_lines(lines, tmp_path, "--stream-column", "site", "--max-streams", 1)
    assert (done.summary["applied"], done.summary["evicted_streams"]) == (3600, 3)
    assert "changed 4 times, in 2 of 2 streams" in done.report
    assert "Stream b, start 2" in done.report
