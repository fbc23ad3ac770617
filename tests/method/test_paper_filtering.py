"""CM-DRIFT against Algorithm 3: its parts, then the paper profile row by row."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmdrift.config.method import Config
from cmdrift.engine.loop import Engine
from cmdrift.learners import sample as sampling
from cmdrift.learners.noise import reduce_noise
from cmdrift.learners.sample import Sample
from cmdrift.numeric.arrays import MiniBatch
from cmdrift.numeric.neighbors import as_columns
from cmdrift.numeric.windows import origin_of
from cmdrift.region.cmdrdi import discrepancy_density
from tests.method import oracle
from tests.method.paper_cases import Case, cases, examples

WINDOW, K = 24, 5
neighbor_counts = st.sampled_from([5, 1, 3])


def sample_of(case, rows):
    return Sample.of(case.points(rows), np.array(rows))


def query_sample(sample, case, row, k):
    """Predict and note one row, switch rows on or off, and return the voters' labels."""
    batch = MiniBatch(case.X[[row]].astype(np.float32), case.y[[row]], row)
    labels = sampling.query_sample(sample.points, sample.standing, batch, case.space, k).labels[0]
    sample.tidy(10_000, protect_classes=False)
    return labels[labels >= 0].tolist()


@examples(80)
@given(cases(sizes=(40, 15, 70)), neighbor_counts)
def test_the_drift_branch(case, k):
    data, rows = case.data, len(case.y)
    old, current = data.rows[: rows * 2 // 3], data.rows[rows // 2 :]

    def contains(columns):
        return columns.sum(axis=0) % 3 != 1

    expected = oracle.CMDrift(data, old, k)
    expected.filter_with_drift(current, contains(case.X.T))
    sample = sample_of(case, old)
    clean = np.array(current)[reduce_noise(case.points(current), case.space, k)]
    sample.repair(case.points(clean), clean, contains(case.X[clean].T), contains, case.space, k)
    assert sample.standing.positions.tolist() == sorted(expected.sample)


@examples(40)
@given(cases(sizes=(150, 70)), st.sampled_from([20, 3, 40]), neighbor_counts)
def test_rows_vote_and_are_switched_by_their_histories(case, size, k):
    case.y[size:110] = (case.y[size:110] + 1) % (case.y.max() + 1)  # a concept comes and goes
    data = case.data
    sample, expected = sample_of(case, data.rows[:size]), oracle.CMDrift(data, range(size), k)
    for row in data.rows[size:]:
        voters = data.knn(row, expected.enabled(), k)
        assert query_sample(sample, case, row, k) == [data.y[voter] for voter in voters]
        expected.predict_and_note(row)
        expected.enable_or_disable()
        assert sample.enabled()[1].tolist() == expected.enabled()


def test_four_misses_disable_a_row_and_nine_hits_in_ten_enable_it():
    case = Case(np.zeros((15, 1)), np.array([0] + [1] * 4 + [0] * 10), "euclidean")
    sample, states = sample_of(case, [0]), []
    for row in range(1, 15):
        query_sample(sample, case, row, K)
        states.append(bool(sample.standing.enabled[0]))
    assert states == [True] * 3 + [False] * 9 + [True] * 2


def drifting_case(grid, metric, seed):
    """Three concepts of three classes, measured from the origin that the engine will take."""
    random, rows = np.random.default_rng(seed), 9 * WINDOW
    X = random.integers(0, grid, (rows, 2)).astype(float)
    y = (X[:, 0] * 3 // grid + np.arange(rows) * 3 // rows + (random.random(rows) < 0.1)) % 3
    return Case(X - origin_of(X[:WINDOW]), y.astype(np.int64), metric)


def region_at(case, config, end):
    previous, current = (case.points(slice(stop - WINDOW, stop)) for stop in (end - WINDOW, end))
    return discrepancy_density(previous, current, case.space, config).contains(as_columns(case.X))


@pytest.mark.parametrize(
    ("grid", "metric"), [(9, "chebyshev"), (9, "manhattan"), (6, "euclidean"), (500, "euclidean")]
)
def test_the_paper_profile_is_algorithm_3(grid, metric):
    case = drifting_case(grid, metric, seed=grid)
    config = Config.of("paper", window=WINDOW, metric=metric)
    engine, expected = Engine(config, case.X[:WINDOW]), oracle.CMDrift(case.data, range(WINDOW), K)
    engine.learn(case.X[:WINDOW], case.y[:WINDOW])
    branches = []
    for row in range(WINDOW, len(case.y)):
        findings = engine.learn(case.X[[row]], case.y[[row]])
        assert expected.predict_and_note(row) in (findings.predictions[0], None)

        tests = [reading for reading in findings.readings if reading.detector == "cmdd"]
        assert len(tests) == (row + 1 >= 2 * WINDOW)
        branches.append(any(test.evidence >= -math.log10(0.05) for test in tests))
        current = list(range(row + 1 - WINDOW, row + 1))
        if branches[-1]:
            expected.filter_with_drift(current, region_at(case, config, row + 1))
        else:
            expected.filter_without_drift(current)
        expected.enable_or_disable()
        assert engine.sample_rows().positions.tolist() == expected.enabled()
    assert 10 < sum(branches) < len(branches) - 10
