"""The default learner: members with long and short memories, weighted as they earn it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.arrays import Batch, Floats, Singles, grown
from cmdrift.compiled import kernel
from cmdrift.learners.forest import Forest
from cmdrift.learners.knn import LONG, MEDIUM, SHORT, Neighbors, plain_vote, weighted_vote
from cmdrift.learners.network import Network, Pace, rescale, score_then_learn
from cmdrift.learners.stacking import Stack
from cmdrift.neighbors import Points
from cmdrift.scaling import Scaling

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
SLOW, FAST = Pace(0.03), Pace(0.5)


@kernel
def _class_mixes(mixes: Floats, batch: Batch, out: Singles) -> None:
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
    batch: Batch, latest: Neighbors, sampled: Neighbors, mixes: Floats, out: Singles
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


@dataclass
class Committee:
    slow: Network
    fast: Network
    forest: Forest
    mixes: Floats
    stack: Stack

    @classmethod
    def untrained(cls, scaling: Scaling) -> Self:
        slow, fast = (Network.untrained(scaling.center, scaling.evenly(), 0, 0) for _ in range(2))
        mixes = np.zeros((len(MIX_MEMORIES), 1))
        return cls(slow, fast, Forest.empty(), mixes, Stack.even(len(MEMBERS)))

    def scores(
        self, batch: Batch, latest: Neighbors, sampled: Neighbors, tracked: Singles
    ) -> Singles:
        """Log-scale scores as (members, rows, classes), each made before the label is learnt."""
        scores = np.zeros((len(MEMBERS), *tracked.shape), np.float32)
        _count_votes(batch, latest, sampled, self.mixes, scores)
        score_then_learn(self.slow, batch, SLOW, scores[7])
        score_then_learn(self.fast, batch, FAST, scores[8])
        scores[9] = tracked
        self.forest.score(batch.values, scores[10])
        return scores

    def review(self, concept: Points, scaling: Scaling, seed: int) -> None:
        """`concept` holds the latest rows since the last change."""
        for network in (self.slow, self.fast):
            rescale(network, scaling.center, scaling.evenly())
        self.forest.regrow(concept, scaling, seed)

    def widen(self, features: int, classes: int) -> None:
        self.slow, self.fast = (net.widened(features, classes) for net in (self.slow, self.fast))
        self.mixes = grown(self.mixes, len(self.mixes), classes)
