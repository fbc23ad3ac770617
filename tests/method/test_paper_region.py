"""RNR, CDDE and CM-DRDI against Algorithms 1 and 2."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from cmdrift.config.method import Config
from cmdrift.generators import sea
from cmdrift.learners.noise import NoiseFilter, reduce_noise
from cmdrift.numeric.neighbors import as_columns
from cmdrift.region.cdde import cdde_bounds, settled
from cmdrift.region.cmdrdi import discrepancy_density, region_threshold
from cmdrift.region.locate import locate_drift
from tests.method import oracle
from tests.method.paper_cases import SOLVE_RULES, Case, cases, examples


@examples(200)
@given(cases(sizes=(1, 2, 4, 6, 15, 40, 70, 140)), st.sampled_from([5, 1, 2, 3, 8]))
def test_rnr(case, k):
    data = case.data
    kept = reduce_noise(case.points(), case.space, k)
    assert np.flatnonzero(kept).tolist() == oracle.rnr(data, data.rows, k)


@examples(60)
@given(cases(sizes=(140, 40)), st.sampled_from([5, 1, 8]), st.sampled_from([25, 7]))
def test_rnr_on_a_sliding_window_equals_rnr_afresh(case, k, window):
    noise, space, random, end = NoiseFilter(), case.space, np.random.default_rng(0), 2
    while end <= len(case.y):
        first = max(end - window - random.choice([0, 0, 0, 3]), 0)
        points = case.points(slice(first, end))
        assert (noise.survivors(points, first, space, k) == reduce_noise(points, space, k)).all()
        end += random.choice([1, 1, 1, 0, 4, 12])


def log_levels(kernels, columns):
    return settled(kernels, columns, np.zeros((2, columns.shape[1])), 0.0, 0.0)


@examples(80)
@given(
    cases(sizes=(200, 15, 70)),
    st.sampled_from([1, 30]),
    st.sampled_from([1, 1e-12, 1e12]),
    st.sampled_from([0, 1e5]),
)
def test_the_estimate_lies_within_its_bounds(case, repeats, unit, offset):
    X = np.hstack([np.roll(case.X, shift, axis=0) for shift in range(repeats)])
    case, half = case._replace(X=(X + offset) * unit), len(X) // 2
    windows = case.points(slice(half)), case.points(slice(half, None))
    kernels = discrepancy_density(*windows, case.space, Config.of("paper")).kernels
    columns = as_columns(np.vstack([case.X, case.X * 1.01, case.X * 50]))
    (low, high), levels = cdde_bounds(kernels, columns), log_levels(kernels, columns)
    assert ((low <= levels) & (levels <= high)).all()


def test_the_bounds_are_close():
    case = Case(*sea(1000, thresholds=(7, 9)), "euclidean")
    windows = case.points(slice(500)), case.points(slice(500, None))
    kernels = discrepancy_density(*windows, case.space, Config.of("paper")).kernels
    assert np.ptp(cdde_bounds(kernels, case.points().columns), axis=0).max() < 0.05


def test_rnr_removes_a_stray_label_and_keeps_a_small_cluster():
    y = np.zeros(30, np.int64)
    y[[5, 26, 27, 28, 29]] = 1
    X = np.arange(30.0)[:, None] + 100 * (np.arange(30) >= 26)[:, None]
    case = Case(X, y, "euclidean")
    assert np.flatnonzero(~reduce_noise(case.points(), case.space, 3)).tolist() == [5]


@examples(150)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=30), st.integers(1, 60))
def test_the_threshold_is_the_least_level_whose_cdf_is_enough(levels, sixtieths):
    expected = oracle.region_threshold(levels, Fraction(sixtieths, 60))
    assert region_threshold(np.array(levels, float), sixtieths / 60) == expected


@pytest.mark.parametrize("solve", SOLVE_RULES)
@examples(60)
@given(cases(sizes=(40, 6, 15, 70), grids=(12, 2, 4, 500)))
def test_cdde_and_the_region(solve, case):
    data, half = case.data, len(case.y) // 2
    previous, current = data.rows[:half], data.rows[half:]
    kept = oracle.rnr(data, previous, 5) + oracle.rnr(data, current, 5)
    assume(np.ptp(case.X[kept], axis=0).any())  # or else there is no bandwidth
    queries = np.vstack([case.X, case.X + 0.5])
    levels, threshold = oracle.cm_drdi(data, previous, current, queries, 5, solve)

    config = Config.of("paper", solve=solve)
    ours = discrepancy_density(case.points(previous), case.points(current), case.space, config)
    columns = as_columns(queries)
    floor = 1e-12 * levels.max() if levels.any() else 1e-12
    assert np.exp(log_levels(ours.kernels, columns)) == pytest.approx(levels, rel=1e-3, abs=floor)
    assert np.exp(ours.threshold) == pytest.approx(threshold, rel=1e-3, abs=floor)
    is_clear = ~np.isclose(levels, threshold, rtol=2e-3, atol=floor)
    assert (ours.contains(columns) == (levels >= threshold))[is_clear].all()


@pytest.mark.parametrize("rows", [sea(200), (np.ones((50, 2)), np.zeros(50))])
def test_equal_windows_have_no_region(rows):
    assert not locate_drift(*rows, *rows, profile="paper").contains(rows[0]).any()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_many_features_in_extreme_units_give_the_same_region(unit):
    X, y = sea(200, thresholds=(6, 13), features=300)
    plain, scaled = (
        locate_drift(values[:100], y[:100], values[100:], y[100:], "paper").contains(values)
        for values in (X, X * unit)
    )
    assert 0 < plain.mean() < 1
    assert (plain == scaled).all()
