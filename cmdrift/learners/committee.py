"""The default learner: members with long and short memories, weighted as they earn it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.arrays import Batch, Floats, Singles, grown
from cmdrift.compiled import kernel
from cmdrift.history import History
from cmdrift.learners.forest import Forest
from cmdrift.learners.knn import Neighbors, latest_neighbors, plain_vote, weighted_vote
from cmdrift.learners.network import Network, Pace, rescale, score_then_learn
from cmdrift.learners.stacking import Stack, combine
from cmdrift.neighbors import Space
from cmdrift.scaling import Scaling

MEMBERS = (
    "knn_short",
    "knn_medium",
    "knn_long_sharp",
    "knn_long_smooth",
    "knn_sample",
    "linear_slow",
    "linear_fast",
    "network",
    "forest",
    "class_mix_fast",
    "class_mix_slow",
)
MEMORY = 2000  # rows that the longest kNN view reaches back
TRAINING_ROWS = 1000  # rows that the forest and the network's rehearsal reach back
PACES = (Pace(0.03), Pace(0.5), Pace(0.1))  # of linear_slow, linear_fast and network
MIX_MEMORIES = (3, 30)
HIDDEN_UNITS = 32


@kernel
def _score_by_class_mix(mixes: Floats, batch: Batch, out: Singles) -> None:
    """Score classes by their share of the latest labels, whatever the features say."""
    for i in range(len(batch.values)):
        for which, memory in enumerate(MIX_MEMORIES):
            for label in range(mixes.shape[1]):
                share = mixes[which, label]
                if share > 0.002:
                    out[which, i, label] = np.log(np.float32(1 + share / 0.05))
                if len(batch.labels):
                    share += ((label == batch.labels[i]) - share) / memory
                    mixes[which, label] = share if share > 1e-6 else 0


@kernel
def _score_by_neighbors(latest: Neighbors, sampled: Neighbors, out: Singles) -> None:
    """`latest` holds 3 short, 5 medium and 16 long neighbours."""
    closest = np.empty(len(latest.gaps), np.float32)
    for i in range(len(closest)):
        closest[i] = min(latest.gaps[i, 3], latest.gaps[i, 8], sampled.gaps[i, 0])
    for member, ranks in enumerate(((0, 3), (3, 8), (8, 12))):
        weighted_vote(latest, ranks, closest, out[member])
    plain_vote(latest, (8, 24), out[3])
    for i in range(len(closest)):
        for label in range(out.shape[2]):
            if out[3, i, label] > 0:
                out[3, i, label] = np.log(np.float32(1 + out[3, i, label] / 2))
    weighted_vote(sampled, (0, sampled.labels.shape[1]), closest, out[4])


@dataclass
class Committee:
    networks: list[Network]
    forest: Forest
    mixes: Floats
    stack: Stack
    concept_start: int = 0  # long memories stop at the last change
    trained_from: int = 0

    @classmethod
    def untrained(cls, scaling: Scaling, seed: int) -> Self:
        networks = [
            Network.untrained(scaling.center, scaling.evenly(), units, seed)
            for units in (0, 0, HIDDEN_UNITS)
        ]
        mixes = np.zeros((len(MIX_MEMORIES), 1))
        return cls(networks, Forest.empty(), mixes, Stack.even(len(MEMBERS)))

    def scores(self, batch: Batch, history: History, space: Space, sampled: Neighbors) -> Singles:
        """Each member's log-scale scores, as (members, rows, classes). Members learn any labels."""
        scores = np.zeros((len(MEMBERS), len(batch.values), self.mixes.shape[1]), np.float32)
        held = batch.position - history.first
        views = np.array(
            [(32, 3, 0), (256, 5, 0), (MEMORY, 16, self.concept_start - history.first)]
        )
        latest = latest_neighbors(history.buffer, held, batch, space, views)
        _score_by_neighbors(latest, sampled, scores)
        replayed = ((-1, -1), (-1, -1), (max(self.trained_from - history.first, 0), held))
        for i, network in enumerate(self.networks):
            score_then_learn(network, batch, PACES[i], history.buffer, replayed[i], scores[5 + i])
        self.forest.score(batch.values, scores[8])
        _score_by_class_mix(self.mixes, batch, scores[9:])
        return scores

    def chances(self, batch: Batch, history: History, space: Space, sampled: Neighbors) -> Floats:
        """Class probabilities, each made before the row's label, if any, is learnt."""
        return combine(self.stack, self.scores(batch, history, space, sampled), batch.labels)

    def review(
        self, history: History, scaling: Scaling, concept_start: int, trees: int, seed: int
    ) -> None:
        for network in self.networks:
            gain = scaling.relevance / scaling.scale if network.hidden.size else scaling.evenly()
            rescale(network, scaling.center, gain)
        self.concept_start = concept_start
        self.trained_from = max(self.concept_start, history.end - TRAINING_ROWS)
        self.forest.regrow(trees, history.between(self.trained_from, history.end), scaling, seed)

    def widen(self, features: int, classes: int) -> None:
        self.networks = [network.widened(features, classes) for network in self.networks]
        self.mixes = grown(self.mixes, len(self.mixes), classes)
