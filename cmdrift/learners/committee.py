"""The default learner: members with long and short memories, weighted as they earn it."""

from typing import Any, NamedTuple, Self

import numpy as np

from cmdrift.learners.forest import NODES, TREES, forest_scores, regrow
from cmdrift.learners.knn import LONG, MEDIUM, SHORT, Neighbors, plain_vote, weighted_vote
from cmdrift.learners.network import (
    LearningRate,
    Network,
    activations_for,
    rescale,
    score_then_learn,
)
from cmdrift.learners.stacking import Stack, combine
from cmdrift.learners.tree import Trees
from cmdrift.numeric.arrays import Floats, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.numeric.neighbors import Points
from cmdrift.numeric.scaling import Scaling

MEMBERS = (
    "knn_short",
    "knn_medium",
    "knn_long_sharp",
    "knn_long_smooth",
    "knn_sample",
    "class_mix_fast",
    "class_mix_slow",
    "linear_slow",
    "linear_fast",
    "network",
    "forest",
)
# The first members count votes. This many make a class twice as likely.
VOTE_UNITS = (0.3, 0.3, 0.3, 2.0, 0.3, 0.05, 0.05)
SHARP = (LONG[0], LONG[0] + 4)
MIX_MEMORIES = (3, 30)
SLOW, FAST = LearningRate(0.03), LearningRate(0.5)


@inner
def _class_mixes(mixes: Floats, batch: MiniBatch, out: Singles) -> None:
    """Each class's share of the latest labels, whatever the features say."""
    for which, memory in enumerate(MIX_MEMORIES):
        for i in range(len(batch.values)):
            truth = batch.labels[i] if len(batch.labels) else -1
            for label in range(mixes.shape[1]):
                share = out[which, i, label] = mixes[which, label]
                share += ((label == truth) - share) * (1 / memory if truth >= 0 else 0)
                mixes[which, label] = share if share > 0.002 else 0


@kernel
def _count_votes(
    batch: MiniBatch, latest: Neighbors, sampled: Neighbors, mixes: Floats, out: Singles
) -> None:
    closest = np.empty(len(batch.values), np.float32)
    for i in range(len(closest)):
        closest[i] = min(latest.gaps[i, MEDIUM[0]], latest.gaps[i, LONG[0]], sampled.gaps[i, 0])
    for member, ranks in enumerate((SHORT, MEDIUM, SHARP)):
        weighted_vote(latest, ranks, closest, out[member])
    plain_vote(latest, LONG, out[3])
    weighted_vote(sampled, (0, sampled.labels.shape[1]), closest, out[4])
    _class_mixes(mixes, batch, out[5:7])
    for member, unit in enumerate(VOTE_UNITS):
        for i in range(len(closest)):
            for label in range(out.shape[2]):
                if out[member, i, label] > 0:
                    out[member, i, label] = np.log(
                        np.float32(1 + out[member, i, label] * (1 / unit))
                    )


class Committee(NamedTuple):
    slow: Network
    fast: Network
    forest: Trees
    mixes: Floats
    stack: Stack

    @classmethod
    def untrained(cls, scaling: Scaling) -> Self:
        slow, fast = (Network.untrained(scaling.center, scaling.evenly(), 0, 0) for _ in range(2))
        mixes = np.zeros((len(MIX_MEMORIES), 1))
        return cls(slow, fast, Trees.empty(TREES, NODES), mixes, Stack.even(len(MEMBERS)))

    def review(self, concept: Points, scaling: Scaling, seed: Any) -> None:
        """`concept` holds the latest rows since the last change."""
        for network in (self.slow, self.fast):
            rescale(network, scaling.center, scaling.evenly())
        regrow(self.forest, concept, scaling, seed)

    def widened(self, features: int, classes: int) -> Self:
        slow, fast = (network.widened(features, classes) for network in (self.slow, self.fast))
        return self._replace(
            slow=slow, fast=fast, mixes=grown(self.mixes, len(self.mixes), classes)
        )


@kernel
def committee_probabilities(
    committee: Committee, batch: MiniBatch, neighbors: tuple[Neighbors, Neighbors], tracked: Singles
) -> Floats:
    """Class probabilities, each made before the row's label, if any, is learnt.

    `neighbors` are those among the latest rows, and those in the filtered sample. `tracked`
    holds the scores of the tracker.
    """
    scores = np.zeros((len(MEMBERS), len(batch.values), committee.mixes.shape[1]), np.float32)
    _count_votes(batch, neighbors[0], neighbors[1], committee.mixes, scores)
    activations = activations_for(committee.slow)
    score_then_learn(committee.slow, batch, SLOW, activations, scores[7])
    score_then_learn(committee.fast, batch, FAST, activations, scores[8])
    for i in range(len(tracked)):
        for label in range(tracked.shape[1]):
            scores[9, i, label] = tracked[i, label]
    forest_scores(committee.forest, batch.values, scores[10])
    return combine(committee.stack, scores, batch.labels)
