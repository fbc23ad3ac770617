"""The competence model of CM-DD, and its permutation test.

Dong, Lu, Song, Liu and Zhang, "A Drift Region-Based Data Sample Filtering Method" (2021).
"""

import math
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmdrift.config.method import Config, Metric, Solve
from cmdrift.detectors.statistics.coverage import NO_COVERAGE, among_neighbors, within_enemies
from cmdrift.numeric.arrays import Flags, Floats, Int32s, Ints, Singles
from cmdrift.numeric.compiled import inner, kernel, uniform, unsigned
from cmdrift.numeric.neighbors import Points, Space, pooled, space_of, subset
from cmdrift.numeric.sets import Sets, inverted, places_among
from cmdrift.numeric.simd import WIDTH, absolute, filled, load, store
from cmdrift.numeric.windows import checked_windows

PERMUTATIONS_AT_ONCE = 2 * WIDTH
SINGLE_PRECISION_ERROR = 1e-5
STOPPING_RISK = 1e-7
_NO_STOPS = np.empty((0, 2), np.int64)


class CompetenceTest(NamedTuple):
    """The competence-based empirical distance between two windows, and its p-value."""

    distance: float
    p_value: float


class Related(NamedTuple):
    """The related sets, laid out as `Sets`."""

    starts: Ints
    members: Int32s
    density: Floats  # the one non-zero value in each row's density vector: 1 / its sets


@inner
def _join(
    sets: Sets, row: int, last_joined: Int32s, members: Int32s, end: int, total: int
) -> tuple[int, int]:
    """Add those of a row's set that have not joined yet. Return the new end and sum of members."""
    for i in range(sets.starts[row], sets.starts[row + 1]):
        members[unsigned(end)] = member = sets.members[unsigned(i)]
        is_new = last_joined[unsigned(member)] != row
        end, total = end + is_new, total + is_new * member
        last_joined[unsigned(member)] = row
    return end, total


@inner
def _has_joined(members: Int32s, start: int, end: int, last_joined: Int32s, row: int) -> bool:
    count = 0
    for i in range(start, end):
        count += last_joined[unsigned(members[unsigned(i)])] == row
    return count == end - start


@kernel
def related_sets(coverage: Sets) -> Related:
    """Each row with its coverage and reachability sets. Equal sets count once."""
    reachability = inverted(coverage)
    rows, count = len(coverage.starts) - 1, 0
    starts = np.zeros(rows + 1, np.int64)
    members = np.empty(2 * len(coverage.members) + rows + 1, np.int32)
    last_joined, memberships = np.full(rows, -1, np.int32), np.zeros(rows, np.int32)
    # Equal sets have the same sum of members, so sets are chained by that.
    buckets = 4 << int(np.log2(rows + 1))
    newest, earlier = np.full(buckets, -1, np.int32), np.empty(rows, np.int32)
    for row in range(rows):
        start = starts[count]
        members[start], last_joined[row] = row, row
        end, total = _join(coverage, row, last_joined, members, start + 1, row)
        end, total = _join(reachability, row, last_joined, members, end, total)
        memberships[row] += end - start  # a row is in the set of each member of its own
        bucket = total & (buckets - 1)
        twin = newest[bucket]
        while twin >= 0 and not (
            starts[twin + 1] - starts[twin] == end - start
            and _has_joined(members, starts[twin], starts[twin + 1], last_joined, row)
        ):
            twin = earlier[twin]
        if twin >= 0:
            for i in range(start, end):
                memberships[unsigned(members[unsigned(i)])] -= 1
        else:
            earlier[count], newest[bucket] = newest[bucket], count
            count += 1
            starts[count] = end
    density = np.empty(rows)
    for row in range(rows):
        density[row] = 1 / memberships[row]
    return Related(starts[: count + 1], members[: starts[count]], density)


class CompetenceModel:
    """The related sets of a stream's rows. It keeps what later calls can use, and is not stored."""

    def __init__(self) -> None:
        self._coverage, self._positions = NO_COVERAGE, np.empty(0, np.int64)
        self._space: Space | None = None

    def of(self, points: Points, positions: Ints, space: Space, solve: Solve) -> Related:
        """`positions` name the points in their stream, and ascend."""
        if solve == "neighbors":
            return related_sets(among_neighbors(points, space))
        moved = places_among(self._positions[: None if space is self._space else 0], positions)
        self._coverage = within_enemies(points, space, self._coverage, moved)
        self._positions, self._space = positions, space
        return related_sets(self._coverage.sets)


def competence_model(points: Points, space: Space, solve: Solve) -> Related:
    """The related sets of some points."""
    return CompetenceModel().of(points, np.arange(len(points.labels)), space, solve)


@kernel
def empirical_vectors(sets: Related, is_current: Flags) -> Floats:
    """The mean density vectors of w_p and w_c, with one entry per related set."""
    rows, current_rows = len(is_current), np.count_nonzero(is_current)
    shares, vectors = np.zeros((rows, 2)), np.empty((2, len(sets.starts) - 1))
    for row in range(rows):
        size = current_rows if is_current[row] else rows - current_rows
        shares[row, int(is_current[row])] = sets.density[row] / size
    for j in range(vectors.shape[1]):
        previous = current = 0.0
        for i in range(sets.starts[j], sets.starts[j + 1]):
            member = unsigned(sets.members[unsigned(i)])
            previous, current = previous + shares[member, 0], current + shares[member, 1]
        vectors[0, j], vectors[1, j] = previous, current
    return vectors


def discrepancies(sets: Related, is_current: Flags) -> Floats:
    """How far the two windows' empirical vectors differ in each related set."""
    vectors = empirical_vectors(sets, is_current)
    return np.asarray(np.abs(vectors[0] - vectors[1]))


def empirical_distance(differences: Floats) -> float:
    """Half the L1 distance between the two windows' empirical vectors, from 0 to 1."""
    return min(1.0, float(differences.sum()) / 2)


@inner
def _deal(
    shares: Singles, order: Ints, current_rows: int, counter: int, places: Singles, signed: Singles
) -> None:
    """Deal the rows, in some order, into two windows at random, once per column of `signed`.

    Each entry becomes one of the row's two `shares`: that of w_p, or that of w_c.
    """
    rows, deals = signed.shape
    places[:] = current_rows
    for turn in range(rows):
        row = unsigned(order[turn])
        as_previous, as_current, left = shares[row, 0], shares[row, 1], np.float32(rows - turn)
        for deal in range(deals):
            taken = uniform(counter + turn * deals + deal) * left < places[deal]
            places[deal] -= np.float32(taken)
            signed[row, deal] = as_current if taken else as_previous


@inner
def _sum_discrepancies(sets: Related, signed: Singles, totals: Singles) -> None:
    """`signed` is flat. Each row's deals fill two vectors."""
    left = right = zeros = filled(np.float32(0))
    for j in range(len(sets.starts) - 1):
        first = second = zeros
        for i in range(sets.starts[j], sets.starts[j + 1]):
            at = sets.members[unsigned(i)] * PERMUTATIONS_AT_ONCE
            first, second = first + load(signed, at, 0), second + load(signed, at + WIDTH, 0)
        left, right = left + absolute(first), right + absolute(second)
    store(totals, 0, left)
    store(totals, WIDTH, right)


@kernel
def _permute(
    sets: Related,
    order: Ints,
    current_rows: int,
    counter: int,
    bar: float,
    stops: Ints,
    out: Floats,
) -> tuple[int, int]:
    """Fill `out` with the distances of random deals. Return how many, and how many reach a bar.

    It goes on after the i-th lot only while the latter number lies between the two `stops[i]`.
    """
    rows, deals = len(order), PERMUTATIONS_AT_ONCE
    shares = np.empty((rows, 2), np.float32)  # of its window's empirical vector, negative for w_c
    for row in range(rows):
        shares[row, 0] = sets.density[row] / (rows - current_rows)
        shares[row, 1] = -sets.density[row] / current_rows
    signed = np.empty(rows * deals, np.float32)
    places, totals = np.empty(deals, np.float32), np.empty(deals, np.float32)
    done = reached = lots = 0
    while done < len(out):
        start = counter + done * rows
        _deal(shares, order, current_rows, start, places, signed.reshape(rows, deals))
        _sum_discrepancies(sets, signed, totals)
        for total in totals[: len(out) - done]:
            out[done] = total / 2
            done, reached = done + 1, reached + (out[done] >= bar)
        if lots < len(stops) and not stops[lots, 0] < reached < stops[lots, 1]:
            break
        lots += 1
    return done, reached


@cache
def _stops(done: int, planned: int, significance: float) -> Ints:
    """After each further lot: so few or so many permutations as far apart settle the verdict.

    With the `many`, p is above the significance whatever follows. If all the planned ones held
    as many, the chance of only so few among the first would be below `STOPPING_RISK`.
    """
    many, stops = math.floor(significance * (1 + planned)), []
    for seen in range(done + PERMUTATIONS_AT_ONCE, planned, PERMUTATIONS_AT_ONCE):
        ways = (math.comb(seen, n) * math.comb(planned - seen, many - n) for n in range(many))
        chances = (total / math.comb(planned, many) for total in accumulate(ways))
        stops.append((sum(chance < STOPPING_RISK for chance in chances) - 1, many))
    return np.array(stops, np.int64).reshape(-1, 2)


class PermutationTest:
    """The distance between two windows, beside its values when rows change windows at random."""

    def __init__(
        self,
        points: Points,
        current_rows: int,
        space: Space,
        solve: Solve,
        seed: Any,
        model: CompetenceModel | None = None,
        first: int = 0,
    ):
        """`points` holds w_p, and then the `current_rows` rows of w_c.

        Tests that follow each other may share a `model`, if they give their `first` row's position.
        """
        self._random, rows = np.random.default_rng(seed), len(points.labels)
        self._order, places = self._random.permutation(rows), np.arange(rows)
        positions = places + first
        if solve == "neighbors":  # its ties go by row order, which must not tell the windows apart
            points, places, self._order = subset(points, self._order), self._order, places
        self._sets = (model or CompetenceModel()).of(points, positions, space, solve)
        self._current_rows = current_rows
        self.distance = empirical_distance(discrepancies(self._sets, places >= rows - current_rows))
        self._permuted, self._as_far = np.empty(0), 0

    def permute(self, count: int, significance: float | None = None) -> None:
        """Add `count` permutations, or as few as it takes to compare p with a significance."""
        counter, more = int(self._random.integers(2**32)), np.empty(count)
        stops, bar = _NO_STOPS, self.distance - SINGLE_PRECISION_ERROR
        if significance is not None:
            known = len(self._permuted)
            stops = _stops(known, known + count, significance) - self._as_far
        done, as_far = _permute(
            self._sets, self._order, self._current_rows, counter, bar, stops, more
        )
        self._permuted = np.concatenate((self._permuted, more[:done]))
        self._as_far += as_far

    def p_value(self) -> float:
        """The share of permutations, this one included, that are at least as far apart."""
        return (1 + self._as_far) / (1 + len(self._permuted))

    def tail_p_value(self) -> float:
        """`p_value`, continued past the farthest permutation by a log-normal tail."""
        counted = self.p_value()
        if counted > 3 / len(self._permuted) or (spread := self._permuted.std()) == 0:
            return counted
        mean = self._permuted.mean()
        score = math.log(self.distance / mean) * mean / spread
        return min(counted, math.erfc(score / math.sqrt(2)) / 2)


def competence_test(
    X_previous: ArrayLike,
    y_previous: ArrayLike,
    X_current: ArrayLike,
    y_current: ArrayLike,
    solve: Solve = "nearest_enemy",
    permutations: int = 500,
    seed: int = 0,
    metric: Metric = "euclidean",
) -> CompetenceTest:
    """CM-DD: do two labelled windows come from one distribution? Features are used as given.

    >>> X = np.random.default_rng(0).random((400, 2))
    >>> competence_test(X[:200], X[:200, 0] > 0.5, X[200:], X[200:, 0] > 0.2).p_value < 0.01
    True
    """
    Config(solve=solve, metric=metric, seed=seed)
    if permutations < 1:
        raise ValueError(f"permutations must be at least 1, not {permutations}")
    windows = checked_windows(X_previous, y_previous, X_current, y_current)
    space = space_of(np.ones(len(windows.origin)), metric)
    points = pooled(windows.previous, windows.current)
    test = PermutationTest(points, len(windows.current.labels), space, solve, seed)
    test.permute(permutations)
    return CompetenceTest(test.distance, test.p_value())
