"""The default learner: members with long and short memories, weighted as they earn it."""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.forest import NODES, TREES
from cmdrift.learners.knn import MEDIUM, SHORT, Neighbors, weighted_vote
from cmdrift.learners.network import LearningRate, Network
from cmdrift.learners.stacking import Stack
from cmdrift.learners.tree import Trees
from cmdrift.numeric.arrays import Floats, MiniBatch, Singles, grown
from cmdrift.numeric.compiled import inner, kernel
from cmdrift.numeric.scaling import Scaling

# Each member, with its first weight for predictions that are made before the latest labels are in.
MEMBERS = {
    "knn_short": 0.2,
    "knn_medium": 0.3,
    "knn_sample": 0.3,
    "class_mix_fast": 0.0,
    "class_mix_medium": 0.0,
    "class_mix_slow": 0.1,
    "network": 0.3,
    "network_mean": 0.1,
    "forest": 0.3,
    "linear": 0.0,
}
MIXES, NETWORKS, FOREST, LINEAR = 3, 6, 8, 9  # where those members begin
# The first members count votes. This many make a class twice as likely.
VOTE_UNITS = (0.3, 0.3, 0.3, 0.05, 0.05, 0.05)
MIX_MEMORIES = (3, 30, 300)
FARTHEST_GAP = 1e18  # its square still fits single precision
CLEAR_LEAD = 1.5
LINEAR_RATE = LearningRate(0.3)


class Committee(NamedTuple):
    forest: Trees
    linear: Network  # it alone sees all features alike, and so one that has only begun to matter
    mixes: Floats
    prompt: Stack  # for the row that follows the latest label
    stale: Stack  # for a published model, as it ages
    stale_lead: Floats  # one number: the log odds by which those weights have lately done better
    by_stale: bool = False

    @classmethod
    def untrained(cls, scaling: Scaling) -> Self:
        return cls(
            Trees.empty(TREES, NODES),
            Network.untrained(scaling.center, scaling.evenly(), 0, 0),
            np.zeros((len(MIX_MEMORIES), 1)),
            Stack.of(np.full(len(MEMBERS), 1 / len(MEMBERS)), variance=0.2, wander=3e-5),
            # Stale predictions all fail for a while after a change, so these move slowly.
            Stack.of(np.array([*MEMBERS.values()]), variance=0.015, wander=4e-6),
            np.zeros(1),
        )

    def for_clients(self) -> Self:
        """The prompt weights have learnt from more rows, so they serve unless they age badly."""
        return self._replace(by_stale=bool(self.stale_lead[0] > CLEAR_LEAD))

    def widened(self, features: int, classes: int) -> Self:
        mixes = grown(self.mixes, len(self.mixes), classes)
        return self._replace(linear=self.linear.widened(features, classes), mixes=mixes)


@inner
def _class_mixes(mixes: Floats, batch: MiniBatch, out: Singles) -> None:
    """Each class's share of the latest labels, whatever the features say."""
    for which, memory in enumerate(MIX_MEMORIES):
        rate = 1 / memory if len(batch.labels) else 0.0
        for i in range(len(batch.values)):
            truth = batch.labels[i] if len(batch.labels) else -1
            for label in range(mixes.shape[1]):
                share = out[which, i, label] = mixes[which, label]
                share += ((label == truth) - share) * rate
                mixes[which, label] = share if share > 0.002 else 0


@inner
def _to_log_odds(votes: Singles, unit: float) -> None:
    """log(1 + votes / unit), to within 0.06: a float's bits count nearly as its logarithm does."""
    per_unit, one = np.float32(1 / unit), np.float32(1)
    for at in range(len(votes)):
        bits = np.float32(one + votes[at] * per_unit).view(np.int32) - one.view(np.int32)
        votes[at] = np.float32(np.int32(bits)) * np.float32(np.log(2) / 2**23)


@kernel
def count_votes(
    batch: MiniBatch, latest: Neighbors, sampled: Neighbors, mixes: Floats, out: Singles
) -> None:
    """The scores of the members that vote, from neighbours in the latest rows and in the sample."""
    for gaps in (latest.gaps.ravel(), sampled.gaps.ravel()):
        for at in range(len(gaps)):
            gaps[at] = min(gaps[at], FARTHEST_GAP) ** 2  # as the votes want them
    closest = np.empty(len(batch.values), np.float32)
    for i in range(len(closest)):
        closest[i] = min(latest.gaps[i, MEDIUM[0]], sampled.gaps[i, 0])
    weighted_vote(latest, SHORT, closest, out[0])
    weighted_vote(latest, MEDIUM, closest, out[1])
    weighted_vote(sampled, (0, sampled.labels.shape[1]), closest, out[2])
    _class_mixes(mixes, batch, out[MIXES:])
    for member, unit in enumerate(VOTE_UNITS):
        _to_log_odds(out[member].ravel(), unit)
