"""The parts of the scan, each beside a plain version or a known answer."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cmdrift import Config
from cmdrift.detectors.statistics.memory import ARCHIVED, GROWTH, RECENT
from cmdrift.detectors.statistics.rates import dispersion
from cmdrift.detectors.statistics.segments import (
    ABOVE,
    AT_MOST,
    MISSING,
    UNUSED,
    Task,
    everywhere,
    gains_of,
    rows_in,
    search,
)
from cmdrift.engine.loop import Engine
from cmdrift.generators import sea
from cmdrift.numeric.ranks import knots_of, ranked
from cmdrift.state.formats import STREAM

TESTS = {AT_MOST: np.less_equal, ABOVE: np.greater, MISSING: lambda values, _: np.isnan(values)}
CONDITION = st.tuples(st.integers(0, 3), st.sampled_from(list(TESTS)), st.integers(0, 4))


def with_gaps(columns, random):
    return np.where(random.random(columns.shape) < 0.2, np.nan, columns).astype(np.float32)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(conditions=st.lists(CONDITION, max_size=5), start=st.integers(0, 100))
def test_a_segment_holds_the_rows_that_meet_all_its_conditions(conditions, start):
    random = np.random.default_rng(start)
    columns, segment = with_gaps(random.integers(0, 5, (4, 100)), random), everywhere()
    is_inside = np.arange(100) >= start
    for at, (column, side, edge) in enumerate(conditions):
        segment.columns[at], segment.sides[at], segment.edges[at] = column, side, edge
        is_inside &= TESTS[side](columns[column], edge)
    assert rows_in(columns, segment, start, 100).tolist() == np.flatnonzero(is_inside).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_the_search_finds_a_segment_of_a_gap_and_a_bound_and_its_start(seed):
    random = np.random.default_rng(seed)
    columns = with_gaps(random.random((20, 2000)), random)
    is_inside = np.isnan(columns[3]) & (columns[11] > 0.4) & (np.arange(2000) >= 800)
    is_event = random.random(2000) < np.where(is_inside, 0.85, 0.1)
    gains = gains_of(np.full(2000, 0.1, np.float32), is_event, 0)
    found = search(Task(columns, gains, np.full(20, 6.0), 0, False), 3)
    conditions = {(c, s) for c, s, _ in zip(*found.segment, strict=True) if c != UNUSED}
    assert conditions == {(3, MISSING), (11, ABOVE)}
    assert found.start == pytest.approx(800, abs=60)


def test_errors_that_come_in_runs_are_dispersed_and_independent_ones_are_not():
    random, risks, rows = np.random.default_rng(0), np.full(5000, 0.2, np.float32), np.arange(5000)
    assert dispersion(risks, random.random(5000) < 0.2, rows) == 1
    assert dispersion(risks, np.repeat(random.random(500) < 0.2, 10), rows) > 5


def test_ranks_keep_the_order_and_outliers_hardly_move_them():
    values = np.sort(np.random.default_rng(0).pareto(1, (1, 1000))).astype(np.float32)
    dirty = values.copy()
    dirty[0, ::100] = -9999
    clean, upset = (ranked(values, knots_of(seen), 0.5)[0] for seen in (values, dirty))
    assert (np.diff(clean) >= 0).all()
    assert np.abs(clean - np.linspace(0, 1, 1000)).max() < 0.1
    assert np.abs(clean - upset).max() < 0.03


def test_the_memory_is_bounded_reaches_far_back_and_survives_restarts():
    X, y = sea(24_000, thresholds=(8,))
    config = Config.of(detectors=("sequential",))
    whole, parts = (Engine(config, X[:100]) for _ in range(2))
    whole.learn(X, y)
    for start in range(0, len(y), 4801):
        parts.learn(X[start : start + 4801], y[start : start + 4801])
        parts = Engine.from_state(config, *parts.state())
    assert STREAM.encode({"": parts.state()}) == STREAM.encode({"": whole.state()})
    memory = whole.parts.monitor.scan.memory
    positions = memory.rows.positions[: memory.count]
    assert len(memory.rows.positions) <= RECENT + ARCHIVED + 2 * GROWTH
    assert positions[-RECENT:].tolist() == list(range(len(y) - RECENT, len(y)))
    assert np.count_nonzero(positions < 2000) > 50
