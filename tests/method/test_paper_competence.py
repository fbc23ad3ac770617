"""CM-DD against Definitions 1 to 7."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from cmdrift.detectors.statistics import competence
from cmdrift.detectors.statistics.competence import competence_test
from cmdrift.detectors.statistics.coverage import NO_COVERAGE, among_neighbors, within_enemies
from cmdrift.generators import sea
from cmdrift.numeric.tiles import neighborhoods
from tests.method import oracle
from tests.method.paper_cases import SOLVE_RULES, Case, cases, examples, listed

# Figure 3, where rows nearer than 0.1 solve each other. X1 is row 0.
FIGURE = [(0, 0), (-0.07, 0.04), (0, -0.09), (-0.05, 0.07), (0.08, 0.03), (0.09, 0)]
SOLVED = [[j for j, b in enumerate(FIGURE) if 0 < math.dist(a, b) < 0.1] for a in FIGURE]


@pytest.fixture(scope="module")
def figure():
    starts = np.cumsum([0, *map(len, SOLVED)])
    return competence.related_sets(competence.Sets(starts, np.concatenate(SOLVED, dtype=np.int32)))


def flags(rows, count=6):
    return np.isin(np.arange(count), rows)


def empirical_vector(sets, chosen):
    return competence.empirical_vectors(sets, chosen)[1]


def empirical_distance(sets, is_current):
    return competence.empirical_distance(competence.discrepancies(sets, is_current))


def test_example_5(figure):
    # The paper misprints the last set, which is that of X5 and X6.
    assert list(map(sorted, listed(figure))) == [[0, 1, 2, 3, 4, 5], [0, 1, 3], [0, 2], [0, 4, 5]]
    assert empirical_vector(figure, flags([1])) == pytest.approx([1 / 2, 1 / 2, 0, 0])


def test_example_6(figure):
    for rows, vector in [
        ([0], [1 / 4, 1 / 4, 1 / 4, 1 / 4]),
        ([2], [1 / 2, 0, 1 / 2, 0]),
        ([0, 1, 2], [5 / 12, 1 / 4, 1 / 4, 1 / 12]),
    ]:
        assert empirical_vector(figure, flags(rows)) == pytest.approx(vector)


def test_example_7(figure):
    second = flags([3, 4, 5])
    assert empirical_vector(figure, second) == pytest.approx([1 / 2, 1 / 6, 0, 1 / 3])
    assert empirical_distance(figure, second) == pytest.approx(1 / 3)


def test_the_oracle_works_example_7_too():
    closure = oracle.related_closure({i: {i, *others} for i, others in enumerate(SOLVED)})
    assert oracle.empirical_distance(closure, [0, 1, 2], [3, 4, 5]) == Fraction(1, 3)


@examples(80)
@given(cases(sizes=(1, 2, 7, 63, 64, 65, 130, 300)), st.sampled_from([5, 1, 20, 64, 150]))
def test_nearest_neighbours(case, k):
    data, rows = case.data, np.arange(0, len(case.y), 7)
    table = neighborhoods(case.points().columns, rows, case.space, k).table
    assert table.tolist() == [(data.knn(i, data.rows, k) + [-1] * k)[:k] for i in rows]


@pytest.mark.parametrize("solve", SOLVE_RULES)
@examples(80)
@given(cases())
def test_coverage_reachability_and_related_sets(solve, case):
    data = case.data
    expected = oracle.coverage_sets(data, data.rows, solve)
    coverage = among_neighbors(case.points(), case.space)
    if solve == "nearest_enemy":
        coverage = within_enemies(case.points(), case.space, NO_COVERAGE, np.empty(0, int)).sets
    for ours, theirs in [
        (coverage, expected),
        (competence.inverted(coverage), oracle.reachability_sets(expected)),
    ]:
        assert list(map(sorted, listed(ours))) == [sorted(theirs[i] - {i}) for i in data.rows]
    related = listed(competence.related_sets(coverage))
    assert list(map(sorted, related)) == list(map(sorted, oracle.related_closure(expected)))


@examples(60)
@given(cases(sizes=(70, 15, 200)), st.sampled_from([0.02, 0.1, 0.6]))
def test_sets_that_are_updated_equal_those_made_afresh(case, turnover):
    random, model, space = np.random.default_rng(0), competence.CompetenceModel(), case.space
    is_present = random.random(len(case.y)) < 0.7
    for _ in range(12):
        is_present ^= random.random(len(case.y)) < turnover
        rows = np.flatnonzero(is_present)
        updated = model.of(case.points(rows), rows, space, "nearest_enemy")
        afresh = competence.competence_model(case.points(rows), space, "nearest_enemy")
        assert all(map(np.array_equal, updated, afresh))


def test_a_test_that_stops_early_gives_the_verdict_of_all_its_permutations():
    verdicts, stopped = [], []
    for seed in range(150):
        X, y = sea(120, thresholds=(8, 8 + seed / 30), seed=seed)
        case, p_values = Case(X, y, "euclidean"), []
        for significance in (None, 0.05):
            test = competence.PermutationTest(case.points(), 60, case.space, "nearest_enemy", seed)
            test.permute(64)
            test.permute(436, significance)
            p_values.append(test.p_value())
        verdicts.append(p_values[0] <= 0.05)
        assert (p_values[1] <= 0.05) == verdicts[-1]
        stopped += verdicts[-1:] * (p_values[0] != p_values[1])
    assert min(stopped.count(True), stopped.count(False)) > 10


@pytest.mark.parametrize("solve", SOLVE_RULES)
@examples(50)
@given(cases(), st.integers(0, 100))
def test_vectors_and_distance(solve, case, cut):
    data, rows = case.data, len(case.y)
    cut = 1 + cut % (rows - 1)
    previous, current = data.rows[:cut], data.rows[cut:]
    closure = oracle.related_closure(oracle.coverage_sets(data, data.rows, solve))
    sets = competence.competence_model(case.points(), case.space, solve)
    for subset in (previous, current, [cut]):  # one row's empirical vector is its density vector
        expected = np.array(oracle.empirical_vector(closure, subset), float)
        assert empirical_vector(sets, flags(subset, rows)) == pytest.approx(expected)
    distance = pytest.approx(float(oracle.empirical_distance(closure, previous, current)))
    assert empirical_distance(sets, flags(current, rows)) == distance
    if solve == "nearest_enemy":  # the test shuffles the rows, which settles `neighbors`' ties
        windows = case.X[:cut], case.y[:cut], case.X[cut:], case.y[cut:]
        assert competence_test(*windows, permutations=1, metric=case.metric).distance == distance


@examples(25)
@given(cases(sizes=[8], grids=(12, 4, 500)), st.sampled_from([4, 2, 5]))
def test_the_p_value_is_that_of_all_possible_windows(case, cut):
    data, permutations = case.data, 20_000
    closure = oracle.related_closure(oracle.coverage_sets(data, data.rows, "nearest_enemy"))
    distances = [
        oracle.empirical_distance(closure, first, set(data.rows) - set(first))
        for first in itertools.combinations(data.rows, cut)
    ]
    exact = np.mean([distance >= distances[0] for distance in distances])
    windows = case.X[:cut], case.y[:cut], case.X[cut:], case.y[cut:]
    p_value = competence_test(*windows, permutations=permutations, metric=case.metric).p_value
    assert abs(p_value - exact) <= 4 * math.sqrt(exact * (1 - exact) / permutations) + 1e-4


@pytest.mark.parametrize("solve", SOLVE_RULES)
@pytest.mark.parametrize("grid", [2, 1000])
def test_with_no_drift_alarms_keep_to_the_significance(solve, grid):
    trials, random, p_values = 500, np.random.default_rng(grid), []
    for seed in range(trials):
        X = random.integers(0, grid, (140, 2))
        y = (X[:, 0] >= grid / 2) ^ (random.random(140) < 0.1)
        p_values.append(competence_test(X[:80], y[:80], X[80:], y[80:], solve, 99, seed).p_value)
    for significance in (0.01, 0.05, 0.5):
        fewest, most = binom.interval(0.9999, trials, significance)
        alarms = (np.array(p_values) <= significance).sum()
        assert alarms <= most
        assert alarms >= fewest or grid == 2  # equal distances make the test conservative


@pytest.mark.parametrize("solve", SOLVE_RULES)
def test_a_plain_drift_has_the_smallest_p_value_there_is(solve):
    X, y = sea(600, thresholds=(6, 13))
    assert competence_test(X[:300], y[:300], X[300:], y[300:], solve).p_value == 1 / 501
