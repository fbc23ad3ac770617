"""The reference model: a network of the present concept that lags the stream.

It learns slowly, from the long memory, so a change shows in its errors for a long time. It need
not be right, as it also knows how often it errs at each level of its own confidence.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from cmdrift.detectors.statistics.memory import CLASS, FEATURES, LEVEL, Scored
from cmdrift.learners.network import LearningRate, Network, fit, logits_of, rescale, top_classes
from cmdrift.learners.tracker import HIDDEN_UNITS
from cmdrift.numeric.arrays import Floats, Ints, Singles, grown
from cmdrift.numeric.compiled import kernel, unsigned
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.ranks import QUANTILES, knots_of, ranked
from cmdrift.numeric.scaling import scaling_of
from cmdrift.state.storage import copy_of

LEVEL_QUANTILES = np.array([0.02, 0.05, 0.12, 0.2, 0.32, 0.48, 0.68, 0.85])  # of the margin
LEVELS = len(LEVEL_QUANTILES) + 1
LEVEL_ROWS = 300
RATE = 0.1
DOUBT = 0.5  # times the rarest class's share, as a rare class would all be taken for noise
LEVEL_PRIOR, CLASS_PRIOR = 8, 50  # rows' worth of the broader rate that each rate borrows
RISKS = 0.01, 0.9
ROWS_AT_ONCE = 160  # so that wide rows stay in the cache from one step to the next


class Reference(NamedTuple):
    knots: Singles  # its inputs are the features' ranks
    relevance: Singles
    network: Network
    level_edges: Singles
    risks: Singles  # (classes, levels)

    def scored(self, rows: Scored) -> Scored:
        """The rows as this reference sees them."""
        return self.scored_in_place(
            rows._replace(columns=rows.columns.copy(), risks=rows.risks.copy())
        )

    def scored_in_place(self, rows: Scored) -> Scored:
        """As `scored`, for rows that are a copy already."""
        score(self, rows.features, rows, 0)
        return rows

    def weighted(self, class_weights: Floats) -> "Reference":
        """One that predicts as if each class were that many times as common."""
        output = self.network.output.copy()
        output[:, 0] += np.log(class_weights)
        return self._replace(network=self.network._replace(output=output))

    def widened(self, features: int, classes: int) -> "Reference":
        return Reference(
            grown(self.knots, features),
            grown(self.relevance, features, fill=1),
            self.network.widened(features, classes),
            self.level_edges,
            grown(self.risks, classes, fill=0.5),
        )


@kernel
def score(reference: Reference, features: Singles, out: Scored, start: int) -> None:
    """Write each row's class, level and risk, from the place `start` on."""
    for first in range(0, features.shape[1], ROWS_AT_ONCE):
        some = np.empty((len(features), min(ROWS_AT_ONCE, features.shape[1] - first)), np.float32)
        for feature in range(len(features)):
            for i in range(some.shape[1]):
                some[feature, i] = features[feature, unsigned(first + i)]
        ranks = ranked(some, reference.knots, 0.5)
        best, margins = top_classes(logits_of(reference.network, ranks))
        for i in range(len(best)):
            place, level = start + first + i, 0
            for edge in reference.level_edges:
                level += margins[i] > edge
            out.columns[CLASS, place], out.columns[LEVEL, place] = best[i], level
            out.risks[place] = reference.risks[best[i], level]


@kernel
def calibrate(risks: Singles, rows: Scored, start: int, end: int) -> None:
    """Set the chance of an error at each class and level from some rows' errors."""
    cells, levels, whole = np.zeros((len(risks), LEVELS, 2)), np.zeros((LEVELS, 2)), np.zeros(2)
    for row in range(start, end):
        best, level = int(rows.columns[CLASS, row]), int(rows.columns[LEVEL, row])
        for kind, count in enumerate((1, int(best != rows.labels[row]))):
            cells[best, level, kind] += count
            levels[level, kind] += count
            whole[kind] += count
    overall = (whole[1] + 1) / (whole[0] + 2)
    for level in range(LEVELS):
        usual = (levels[level, 1] + LEVEL_PRIOR * overall) / (levels[level, 0] + LEVEL_PRIOR)
        for best in range(len(risks)):
            count, errors = cells[best, level, 0], cells[best, level, 1]
            risk = (errors + CLASS_PRIOR * usual) / (count + CLASS_PRIOR)
            risks[best, level] = min(max(risk, RISKS[0]), RISKS[1])


@dataclass
class Trainer:
    """The reference, and the network whose running mean it is."""

    reference: Reference
    latest: Network

    @classmethod
    def untrained(cls, features: int, classes: int, seed: int) -> Self:
        ones = np.ones(features, np.float32)
        network = Network.untrained(np.full_like(ones, 0.5), ones, HIDDEN_UNITS, seed)
        knots = np.zeros((features, len(QUANTILES)), np.float32)
        edges, risks = np.zeros(LEVELS - 1, np.float32), np.zeros((0, LEVELS), np.float32)
        reference = Reference(knots, ones, network, edges, risks).widened(features, classes)
        return cls(reference, copy_of(reference.network))

    def learn(
        self, rows: Scored, drawn: Ints, steps: int, weight: float, rescales: bool, seed: int
    ) -> None:
        """Train on the drawn rows. The result gets that weight in the mean."""
        knots, relevance, mean, level_edges, _ = self.reference
        features, labels = rows.columns[FEATURES:].take(drawn, axis=1), rows.labels[drawn]
        if rescales:
            knots[:] = knots_of(features)
        points = Points(ranked(features, knots, 0.5), labels.astype(np.int64))
        if rescales:
            center, scale, relevance[:] = scaling_of(points)
            for network in (mean, self.latest):
                rescale(network, center, relevance**2 / scale)
        counts = np.bincount(labels)
        doubt = DOUBT * counts[counts > 0].min() / len(labels) if weight < 1 else 0.0
        fit(self.latest, points, steps, LearningRate(RATE, float(doubt)), seed)
        for old, new in ((mean.hidden, self.latest.hidden), (mean.output, self.latest.output)):
            old += np.float32(weight) * (new - old)
        margins = np.sort(top_classes(logits_of(mean, points.columns[:, :LEVEL_ROWS].copy()))[1])
        level_edges[:] = margins[(LEVEL_QUANTILES * len(margins)).astype(np.int64)]

    def widen(self, features: int, classes: int) -> None:
        self.reference = self.reference.widened(features, classes)
        self.latest = self.latest.widened(features, classes)


def trained_on(rows: Scored, classes: int, seed: int) -> Reference:
    """A reference that has learnt only these rows."""
    trainer, count = Trainer.untrained(len(rows.features), classes, seed), len(rows.labels)
    trainer.learn(rows, np.arange(count), 10 * count, 1.0, True, seed)
    calibrate(trainer.reference.risks, trainer.reference.scored(rows), 0, count)
    return trainer.reference
