"""The two papers' definitions, transcribed plainly and with no care for speed.

A row is its index. Numbers refer to Dong and others (2021), unless they say AADD. Where a paper is
silent, this makes the choice that docs/papers.md lists.
"""

import math
from collections import Counter
from fractions import Fraction

import numpy as np

NORMS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}


class Data:
    """Labelled rows, with the distance between each two."""

    def __init__(self, X, y, metric="euclidean"):
        self.X, self.y, self.rows = np.asarray(X, float), list(y), list(range(len(y)))
        self.dist = np.linalg.norm(self.X[:, None] - self.X, NORMS[metric], axis=2).tolist()

    def knn(self, i, context, k):
        """Nearest first. Of two equally near, the later in `context` comes first."""
        others = [j for j in reversed(context) if j != i]
        return sorted(others, key=self.dist[i].__getitem__)[:k]

    def vote(self, i, context, k):
        """The commonest class among the k nearest, and of those the one met first."""
        votes = Counter(self.y[j] for j in self.knn(i, context, k))
        return votes.most_common(1)[0][0] if votes else None


def coverage_sets(data, rows, solve):
    """Definition 1."""
    coverage = {}
    for i in rows:
        if solve == "nearest_enemy":
            enemies = [data.dist[i][j] for j in rows if data.y[j] != data.y[i]]
            reach = min(enemies, default=math.inf)
            near = [j for j in rows if data.dist[i][j] < reach]
        else:
            near = data.knn(i, rows, 20)
        coverage[i] = {i} | {j for j in near if data.y[j] == data.y[i]}
    return coverage


def reachability_sets(coverage):
    """Definition 2."""
    return {i: {j for j in coverage if i in coverage[j]} for i in coverage}


def related_closure(coverage):
    """Definitions 3 and 4: the distinct related sets of all rows."""
    reachability = reachability_sets(coverage)
    return list(dict.fromkeys(frozenset(coverage[i] | reachability[i]) for i in coverage))


def density_vector(closure, i):
    """Definition 5."""
    share = Fraction(1, sum(i in related for related in closure))
    return [share if i in related else 0 for related in closure]


def empirical_vector(closure, subset):
    """Definition 6."""
    vectors = [density_vector(closure, i) for i in subset]
    return [Fraction(sum(filter(None, sums)), len(subset)) for sums in zip(*vectors, strict=True)]


def discrepancies(closure, first, second):
    """Ω of Definition 8."""
    pairs = zip(empirical_vector(closure, first), empirical_vector(closure, second), strict=True)
    return [abs(p - q) for p, q in pairs]


def empirical_distance(closure, first, second):
    """Definition 7."""
    return sum(discrepancies(closure, first, second)) / 2


def cdde(data, closure, previous, current, queries):
    """Definition 8, with Gaussian kernels, less their constant factor."""
    pool = data.X[previous + current]
    n, d = pool.shape
    scott = pool.var(axis=0).mean() * n ** (-2 / (d + 4))
    total = np.zeros(len(queries))
    for related, weight in zip(closure, discrepancies(closure, previous, current), strict=True):
        members = data.X[list(related)]
        bandwidth = members.var(axis=0).mean() + scott / 4
        u = (members.mean(axis=0) - queries) / math.sqrt(bandwidth)
        total += bandwidth ** (-d / 2) * np.exp(-(u**2).sum(axis=1) / 2) * float(weight)
    return total / len(closure)


def region_threshold(levels, distance):
    """Definition 10."""

    def cdf(level):
        return Fraction(sum(1 for other in levels if other <= level), len(levels))

    return min(level for level in levels if cdf(level) >= 1 - distance)


def rnr(data, rows, k):
    """Algorithm 1, with Definitions 11 and 12."""
    y, kept = data.y, list(rows)
    knn = {j: data.knn(j, rows, k) for j in rows}
    correct = {j for j in rows if data.vote(j, rows, k) == y[j]}
    positive = {i: {j for j in correct if i in knn[j] and y[j] == y[i]} for i in rows}
    liability = {i: {j for j in rows if i in knn[j] and y[j] != y[i]} for i in rows}
    check_set = [i for i in rows if liability[i]]
    while check_set:
        x = max(check_set, key=lambda i: len(liability[i]))
        check_set.remove(x)
        without = [i for i in kept if i != x]
        if all(data.vote(i, without, k) == y[i] for i in positive[x]):
            kept = without
            for i in check_set:
                liability[i].discard(x)
                positive[i].discard(x)
            check_set = [i for i in check_set if liability[i]]
    return kept


def cm_drdi(data, previous, current, queries, k, solve):
    """Algorithm 2: CDDE at each query, and the threshold."""
    previous, current = rnr(data, previous, k), rnr(data, current, k)
    closure = related_closure(coverage_sets(data, previous + current, solve))
    distance = empirical_distance(closure, previous, current)
    levels = cdde(data, closure, previous, current, data.X[previous + current])
    threshold = region_threshold(levels, distance) if distance else math.inf
    return cdde(data, closure, previous, current, queries), threshold


def confidence_interval(history, z=1.96):
    """Equations 19 and 20."""
    n = len(history)
    p = sum(history) / n
    spread = z * math.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    return [(p + z**2 / (2 * n) + side * spread) / (1 + z**2 / n) for side in (-1, 1)]


class CMDrift:
    """Algorithm 3, and the kNN learner on its sample."""

    def __init__(self, data, training_set, k):
        self.data, self.k = data, k
        self.sample, self.disabled, self.histories = set(training_set), set(), {}

    def enabled(self):
        return sorted(self.sample - self.disabled)

    def predict_and_note(self, t):
        data, knn = self.data, self.data.knn(t, self.enabled(), self.k)
        reach = data.dist[t][knn[-1]] if len(knn) == self.k else math.inf
        for i in self.sample:
            if data.dist[t][i] <= reach:
                self.histories[i] = [*self.histories.get(i, []), data.y[i] == data.y[t]][-10:]
        return data.vote(t, self.enabled(), self.k)

    def filter_with_drift(self, current, in_region):
        """Lines 3 to 21."""
        y, new = self.data.y, rnr(self.data, current, self.k)
        drift_set = [i for i in sorted(self.sample) if in_region[i]]
        context = [i for i in drift_set if i not in new] + new
        for i in drift_set:
            if any(j in new and y[j] != y[i] for j in self.data.knn(i, context, self.k)):
                self.sample.remove(i)
        self.sample |= {i for i in new if in_region[i]}

    def filter_without_drift(self, current):
        """Lines 23 to 31."""
        y, t = self.data.y, current[-1]
        if t in rnr(self.data, current, self.k):
            self.sample.add(t)
            self.sample -= {
                i for i in self.data.knn(t, sorted(self.sample), self.k) if y[i] != y[t]
            }

    def enable_or_disable(self):
        """Lines 33 to 35. A row that has left the sample loses its history."""
        self.histories = {i: notes for i, notes in self.histories.items() if i in self.sample}
        self.disabled &= self.sample
        for i, history in self.histories.items():
            lower, upper = confidence_interval(history)
            if upper < 0.5:
                self.disabled.add(i)
            elif lower > 0.5:
                self.disabled.discard(i)


def conflicts(accuracy, similarity, stable_accuracy, theta):
    """AADD's Inequality 2."""
    return accuracy * similarity < stable_accuracy * similarity - theta * (1 - similarity)
