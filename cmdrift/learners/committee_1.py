"""The committee of model format 1, so that a model published then predicts as it did."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmdrift.learners.forecast import prepared
from cmdrift.learners.forest import forest_scores
from cmdrift.learners.knn import plain_vote, weighted_vote
from cmdrift.learners.lateness import Hindsight
from cmdrift.learners.network import LOWEST_SCORE, Network, logits_of
from cmdrift.learners.predictor import Predictor
from cmdrift.learners.sample import Sample, query_sample
from cmdrift.learners.stacking import Stack, combine
from cmdrift.learners.tree import Trees
from cmdrift.numeric.arrays import Floats, MiniBatch

VOTE_UNITS = (0.3, 0.3, 0.3, 2.0, 0.3, 0.05, 0.05)


class Committee1(NamedTuple):
    slow: Network
    fast: Network
    forest: Trees
    mixes: Floats
    stack: Stack


@dataclass(kw_only=True)
class Predictor1(Predictor):
    committee_1: Committee1

    def _probabilities(self, values: Floats, hindsight: Hindsight) -> Floats:
        slow, fast, forest, mixes, stack = self.committee_1
        history, space, no_labels = self.history, self.space, np.empty(0, np.int64)
        rows = prepared(values, self.origin, self.scaling.center)
        views = [(32, 3), (256, 5), (history.end - self.concept_start, 12)]
        latest = [(history.latest(memory), k) for memory, k in views]
        samples = [(Sample.of(points, np.arange(len(points.labels))), k) for points, k in latest]
        short, medium, long, sampled = (
            query_sample(sample.points, sample.standing, MiniBatch(rows, no_labels, 0), space, k)
            for sample, k in [*samples, (self.sample, self.neighbors)]
        )
        closest = np.min([each.gaps[:, 0] for each in (medium, long, sampled)], axis=0)
        scores = np.zeros((len(stack.weights), len(rows), self.classes), np.float32)
        for member, (neighbors, k) in enumerate([(short, 3), (medium, 5), (long, 4)]):
            weighted_vote(neighbors, (0, k), closest, scores[member])
        plain_vote(long, scores[3])
        weighted_vote(sampled, (0, self.neighbors), closest, scores[4])
        scores[5:7] = mixes[:, None]
        scores[:7] = np.log1p(scores[:7] / np.array(VOTE_UNITS)[:, None, None])
        for member, network in enumerate((slow, fast, self.tracker.network), 7):
            scores[member] = logits_of(network, rows.T.copy()).clip(min=LOWEST_SCORE)
        forest_scores(forest, rows, scores[10])
        return combine(stack, scores, no_labels)
