"""A score that is high where labels changed, for regions that no few boxes describe.

Three softmax regressions on radial basis functions learn the old labels, the new labels, and where
the old model errs. The second finds a boundary that moved, and the third a patch that flipped.
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.network import LearningRate, Network, fit, logits_of
from cmdrift.learners.tree import TreeParams, Trees, grow
from cmdrift.numeric.arrays import Ints, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.neighbors import Points, pooled
from cmdrift.numeric.ranks import knots_of, ranked
from cmdrift.numeric.scaling import MOST_RELEVANT, scaling_of

CENTERS = 96
MOST_CURVED, LEAST_CURVED = 4, 0.06  # the features that the bumps span, and their relative gain
WIDTH = 1.5  # times the farthest that a row lies from its centre
LINEAR = 8  # the weight of a rank beside a bump
RATE, DOUBT = 0.7, 0.3
STEPS_PER_ROW, MOST_STEPS = 16, 8000


@kernel
def _gaps(columns: Singles, center: Singles) -> Singles:
    gaps = np.zeros(columns.shape[1], np.float32)
    for feature in range(len(columns)):
        for i in range(len(gaps)):
            gaps[i] += (columns[feature, i] - center[feature]) ** 2
    return gaps


@kernel
def _spread_out(columns: Singles, count: int) -> tuple[Singles, float]:
    """Rows that are each the farthest from those before, and the squared gap that is left."""
    centers, gaps = np.empty((count, len(columns)), np.float32), np.ones(columns.shape[1]) * 1e9
    for center in centers:
        row = gaps.argmax()
        for feature in range(len(columns)):
            center[feature] = columns[feature, row]
        for i, gap in enumerate(_gaps(columns, center)):
            gaps[i] = min(gaps[i], gap)
    return centers, float(gaps.max())


@kernel
def _bumps(columns: Singles, centers: Singles, variance: float) -> Singles:
    """Nearly Gaussians, from a power, which is quicker and rounds alike on every processor."""
    bumps, falloff = np.empty((len(centers), columns.shape[1]), np.float32), 1 / (16 * variance)
    for at, center in enumerate(centers):
        for i, gap in enumerate(_gaps(columns, center)):
            bumps[at, i] = max(np.float32(1 - gap * falloff), np.float32(0)) ** 8
    return bumps


class Basis(NamedTuple):
    """The models' inputs: the most telling features' ranks, and bumps over the first few."""

    features: Ints
    knots: Singles
    weights: Singles
    centers: Singles
    variance: float

    @classmethod
    def of(cls, before: Points, after: Points) -> Self:
        columns, old = pooled(before, after).columns, len(before.labels)
        knots = knots_of(columns, 500)
        ranks = ranked(columns, knots, 0.5)
        relevance, gains = np.zeros(len(ranks), np.float32), np.zeros(len(ranks))
        for rows, labels in ((ranks[:, :old], before.labels), (ranks[:, old:], after.labels)):
            points = Points(rows.copy(), labels)
            scaling, growth = (
                scaling_of(points),
                TreeParams(int(labels.max()) + 1, 6, 5, 16, 0, 14.0),
            )
            relevance = np.maximum(relevance, scaling.relevance)
            # A tree also finds the features that matter only together.
            found = grow(Trees.empty(1, 63), 0, points, np.arange(len(labels)), scaling, growth)
            gains = np.maximum(gains, found / max(found.max(), 1e-9))
        used = np.lexsort((-relevance, -gains))[:MOST_RELEVANT]
        curved = used[gains[used] >= LEAST_CURVED * gains.max()][:MOST_CURVED]
        centers, gap = _spread_out(ranks[curved], min(CENTERS, len(after.labels) // 4 + 1))
        return cls(used, knots[used], relevance[used], centers, max(gap, 1e-3) * WIDTH**2)

    def inputs(self, columns: Singles) -> Singles:
        ranks = ranked(columns[self.features], self.knots, 0.5)
        bumps = _bumps(ranks[: self.centers.shape[1]], self.centers, self.variance)
        return np.vstack([(ranks - np.float32(0.5)) * (LINEAR * self.weights[:, None] ** 2), bumps])


def fitted(inputs: Singles, labels: Ints, classes: int, steps: int) -> Network:
    gain = np.full(len(inputs), 1.5, np.float32)
    network = Network.untrained(inputs.mean(axis=1), gain, 0, 0).widened(len(inputs), classes)
    for doubt in (0.0, DOUBT * 2 / classes):
        fit(network, Points(inputs, labels), steps, LearningRate(RATE, doubt), steps * (doubt > 0))
    return network


def _with_opinion(inputs: Singles, old: Network) -> tuple[Singles, Ints]:
    """The inputs and then the old model's view of each class, and the class that it picks."""
    logits = logits_of(old, inputs).T
    return np.vstack([inputs, 1 / (1 - logits / 2), logits == 0]), logits.argmax(axis=0)


class ChangeScore(NamedTuple):
    basis: Basis
    old: Network
    new: Network
    errors: Network

    @classmethod
    def of(cls, before: Points, after: Points, most_steps: int = MOST_STEPS) -> Self:
        basis = Basis.of(before, after)
        classes = int(max(before.labels.max(), after.labels.max())) + 1
        inputs = basis.inputs(after.columns)
        steps = min(STEPS_PER_ROW * len(after.labels) + 200, most_steps) // 2
        old = fitted(basis.inputs(before.columns), before.labels, classes, max(steps, 1000))
        described, expected = _with_opinion(inputs, old)
        errors = fitted(described, (expected != after.labels).astype(np.int64), 2, steps)
        return cls(basis, old, fitted(inputs, after.labels, classes, steps), errors)

    def expected(self, columns: Singles) -> Ints:
        """Each row's class under the old concept."""
        return _with_opinion(self.basis.inputs(columns), self.old)[1]

    def scores(self, columns: Singles) -> Singles:
        inputs = self.basis.inputs(columns)
        described, expected = _with_opinion(inputs, self.old)
        new, rows = logits_of(self.new, inputs), np.arange(len(expected))
        kept, new[rows, expected] = new[rows, expected], -1e9
        errors = logits_of(self.errors, described)
        scores: Singles = errors[:, 1] - errors[:, 0] + new.max(axis=1) - kept
        return scores
