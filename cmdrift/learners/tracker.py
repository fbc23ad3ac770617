"""The network that follows a stream row by row, and the running mean of its weights.

The committee takes its scores. The mean jitters less, and serves detectors and regions.
"""

from typing import NamedTuple, Self

import numpy as np

from cmdrift.learners.network import (
    LearningRate,
    Network,
    activations_for,
    blend,
    rehearse,
    rescale,
    score_then_learn,
)
from cmdrift.numeric.arrays import MiniBatch, Singles
from cmdrift.numeric.compiled import kernel
from cmdrift.numeric.history import HistoryView
from cmdrift.numeric.scaling import Scaling
from cmdrift.state.storage import copy_of

HIDDEN_UNITS = 32
FRESH = LearningRate(0.1)
REHEARSAL = LearningRate(0.1, doubt=0.2)  # an old row that is still missed is most likely noise
REHEARSALS = 2  # earlier rows learnt again for each new one
REHEARSED_ROWS = 1500
ROUND = 8  # rows between rehearsals
MEAN_MEMORY = 1000


class Tracker(NamedTuple):
    network: Network
    mean: Network

    @classmethod
    def untrained(cls, scaling: Scaling, seed: int) -> Self:
        network = Network.untrained(scaling.center, scaling.evenly(), HIDDEN_UNITS, seed)
        return cls(network, copy_of(network))

    def rescale(self, scaling: Scaling) -> None:
        for network in self:
            rescale(network, scaling.center, scaling.relevance / scaling.scale)

    def widened(self, features: int, classes: int) -> "Tracker":
        return Tracker(*(network.widened(features, classes) for network in self))


@kernel
def track(tracker: Tracker, batch: MiniBatch, past: HistoryView) -> Singles:
    """Score each row, and then learn its label, if any."""
    start, rows, activations = 0, len(batch.values), activations_for(tracker.network)
    scores = np.empty((rows, len(activations.logits)), np.float32)
    while start < rows:
        stop = min(start + ROUND - (batch.position + start) % ROUND, rows)
        part = MiniBatch(batch.values[start:stop], batch.labels[start:stop], batch.position + start)
        score_then_learn(tracker.network, part, FRESH, activations, scores[start:stop])
        start, end = stop, batch.position + stop
        if end % ROUND == 0 and len(batch.labels):
            earlier = range(max(past.since, end - REHEARSED_ROWS) - past.first, end - past.first)
            draws = range(REHEARSALS * (end - ROUND), REHEARSALS * end)
            rehearse(tracker.network, past.points, earlier, draws, REHEARSAL, activations)
            memory = min((end - past.since) / 4, MEAN_MEMORY)
            blend(tracker.mean, tracker.network, min(ROUND / memory, 1.0))
    return scores
