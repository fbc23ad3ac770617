"""The competence model of CM-DD, and its permutation test.

Dong, Lu, Song, Liu and Zhang, "A Drift Region-Based Data Sample Filtering Method" (2021).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cmdrift.config.method import Config, Metric, Solve
from cmdrift.numeric.arrays import Flags, Floats, Singles
from cmdrift.numeric.compiled import kernel, uniform, unsigned
from cmdrift.numeric.neighbors import (
    Points,
    Space,
    distances_to_others,
    nearest,
    pooled,
    search_among,
    space_of,
    subset,
)
from cmdrift.numeric.sets import Sets, inverted
from cmdrift.numeric.windows import checked_windows

SOLVING_NEIGHBORS = 20
PERMUTATIONS_AT_ONCE = 64


class CompetenceTest(NamedTuple):
    """The competence-based empirical distance between two windows, and its p-value."""

    distance: float
    p_value: float


@kernel
def coverage_sets(points: Points, space: Space, by_nearest_enemy: bool) -> Sets:
    """For each row, the other rows that it solves.

    They share its class, and are nearer than its nearest enemy or else among its 20 neighbours.
    """
    labels = points.labels
    rows = len(labels)
    starts = np.zeros(rows + 1, np.int64)
    members = np.empty(rows * (SOLVING_NEIGHBORS + 1), np.int32)
    gaps = np.empty(rows, np.float32)
    found, search = np.empty(SOLVING_NEIGHBORS, np.int64), search_among(rows)
    end = 0
    for row in range(rows):
        if end + rows > len(members):
            members = np.concatenate((members, members))
        distances_to_others(points.columns, row, space, gaps)
        label = labels[row]
        if by_nearest_enemy:
            bits = gaps.view(np.int32)  # ordered as the gaps are, and their minimum vectorises
            enemy = infinity = bits[row]
            for other in range(rows):
                enemy = min(enemy, bits[other] | np.int32(0x7FFFFFFF * (labels[other] == label)))
            enemy = min(enemy, infinity)
            for other in range(rows):
                if bits[other] < enemy:
                    members[end] = other
                    end += 1
        else:
            for other in found[: nearest(gaps, found, search)]:
                members[end] = other
                end += labels[other] == label
        starts[row + 1] = end
    return Sets(starts, members[:end])


@kernel
def related_sets(coverage: Sets) -> Sets:
    """Each row with its coverage and reachability sets. Equal sets count once."""
    reachability = inverted(coverage)
    rows = len(coverage.starts) - 1
    starts = np.zeros(rows + 1, np.int64)
    members = np.empty(2 * len(coverage.members) + rows + 1, np.int32)
    last_joined = np.full(rows, -1, np.int64)
    own_set = np.full(rows, -1, np.int64)
    count = 0
    for row in range(rows):
        start = starts[count]
        members[start], last_joined[row], end = row, row, start + 1
        for sets in (coverage, reachability):
            for member in sets.members[sets.starts[row] : sets.starts[row + 1]]:
                members[end] = member
                end += last_joined[member] != row
                last_joined[member] = row
        # A row belongs to its own set, so an equal set can only be that of a member.
        repeated = False
        for member in members[start:end]:
            twin = own_set[member]
            if twin >= 0 and starts[twin + 1] - starts[twin] == end - start and not repeated:
                repeated = True
                for theirs in members[starts[twin] : starts[twin + 1]]:
                    repeated &= last_joined[theirs] == row
        if not repeated:
            own_set[row] = count
            count += 1
            starts[count] = end
    return Sets(starts[: count + 1], members[: starts[count]])


def competence_model(points: Points, space: Space, solve: Solve) -> Sets:
    """The related sets of some points."""
    return related_sets(coverage_sets(points, space, solve == "nearest_enemy"))


@kernel
def densities(sets: Sets) -> Floats:
    """The one non-zero value in each row's density vector: 1 / the sets that hold it."""
    rows = 0
    for member in sets.members:
        rows = max(rows, member + 1)
    density = np.zeros(rows)
    for member in sets.members:
        density[unsigned(member)] += 1
    for row in range(rows):
        density[row] = 1 / density[row]
    return density


@kernel
def _sum_by_set(sets: Sets, values: Floats) -> Floats:
    out = np.empty(len(sets.starts) - 1)
    for j in range(len(out)):
        total = 0.0
        for i in range(sets.starts[j], sets.starts[j + 1]):
            total += values[unsigned(sets.members[unsigned(i)])]
        out[j] = total
    return out


def empirical_vector(sets: Sets, chosen: Flags) -> Floats:
    """The mean density vector of the chosen rows, with one entry per related set."""
    return _sum_by_set(sets, densities(sets) * chosen / np.count_nonzero(chosen))


def discrepancies(sets: Sets, is_current: Flags) -> Floats:
    """How far the two windows' empirical vectors differ in each related set."""
    return np.abs(empirical_vector(sets, ~is_current) - empirical_vector(sets, is_current))


def empirical_distance(sets: Sets, is_current: Flags) -> float:
    """Half the L1 distance between the two windows' empirical vectors, from 0 to 1."""
    return min(1.0, float(discrepancies(sets, is_current).sum()) / 2)


@kernel
def _deal(density: Floats, current_rows: int, counter: int, signed: Singles) -> None:
    """Deal the rows into two windows at random, once per column of `signed`.

    Each entry becomes the row's share of its window's empirical vector, negative for w_c.
    """
    rows, deals = signed.shape
    places = np.full(deals, current_rows, np.float32)
    for row in range(rows):
        as_current = np.float32(-density[row] / current_rows)
        as_previous = np.float32(density[row] / (rows - current_rows))
        left = np.float32(rows - row)
        for deal in range(deals):
            taken = uniform(counter + row * deals + deal) * left < places[deal]
            places[deal] -= np.float32(taken)
            signed[row, deal] = as_current if taken else as_previous


@kernel
def _permuted_distances(
    sets: Sets, density: Floats, current_rows: int, counter: int, count: int
) -> Floats:
    """The empirical distance after each of `count` random deals."""
    deals = PERMUTATIONS_AT_ONCE
    signed = np.empty((len(density), deals), np.float32)
    inside = np.zeros(signed.shape[1], np.float32)
    totals = np.zeros(count + deals, np.float32)
    for done in range(0, count, deals):
        _deal(density, current_rows, counter + done * len(density), signed)
        total = totals[done : done + deals]
        for j in range(len(sets.starts) - 1):
            for i in range(sets.starts[j], sets.starts[j + 1]):
                member = unsigned(sets.members[i])
                for deal in range(len(inside)):
                    inside[deal] += signed[member, deal]
            for deal in range(len(inside)):
                total[deal] += abs(inside[deal])
                inside[deal] = 0
    return totals[:count].astype(np.float64) / 2


class PermutationTest:
    """The distance between two windows, beside its values when rows change windows at random."""

    def __init__(self, points: Points, current_rows: int, space: Space, solve: Solve, seed: Any):
        """`points` holds w_p, and then the `current_rows` rows of w_c."""
        self._random = np.random.default_rng(seed)
        # Ties between neighbours go by row order, which must not tell the windows apart.
        order = self._random.permutation(len(points.labels))
        self._sets = competence_model(subset(points, order), space, solve)
        self._density = densities(self._sets)
        self._current_rows = current_rows
        self.distance = empirical_distance(self._sets, order >= len(order) - current_rows)
        self._permuted = np.empty(0)

    def permute(self, count: int) -> None:
        """Add `count` permutations."""
        counter = int(self._random.integers(2**32))
        more = _permuted_distances(self._sets, self._density, self._current_rows, counter, count)
        self._permuted = np.append(self._permuted, more)

    def p_value(self) -> float:
        """The share of permutations, this one included, that are at least as far apart."""
        single_precision_error = 1e-5
        as_far = int((self._permuted >= self.distance - single_precision_error).sum())
        return (1 + as_far) / (1 + len(self._permuted))

    def tail_p_value(self) -> float:
        """`p_value`, continued past the farthest permutation by a log-normal tail."""
        counted, spread = self.p_value(), self._permuted.std()
        if counted > 3 / len(self._permuted) or spread == 0:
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
