"""The network that follows a stream row by row, and the running mean of its weights.

The committee takes the scores of both. The mean jitters less, and serves the paper's detectors.
"""

from typing import NamedTuple, Self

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
def track(
    tracker: Tracker, batch: MiniBatch, past: HistoryView, rehearsals: int, out: Singles
) -> None:
    """Score each row, and then learn its label, if any, and so many earlier rows again.

    `out` takes the network's scores and then, if it has room, the mean's.
    """
    start, rows, activations = 0, len(batch.values), activations_for(tracker.network)
    while start < rows:
        stop = min(start + ROUND - (batch.position + start) % ROUND, rows)
        part = MiniBatch(batch.values[start:stop], batch.labels[start:stop], batch.position + start)
        score_then_learn(tracker.network, part, FRESH, activations, out[0][start:stop])
        if len(out) > 1:
            part = MiniBatch(part.values, part.labels[:0], part.position)
            score_then_learn(tracker.mean, part, FRESH, activations, out[1][start:stop])
        start, end = stop, batch.position + stop
        if end % ROUND == 0 and len(batch.labels):
            earlier = range(max(past.since, end - REHEARSED_ROWS) - past.first, end - past.first)
            draws = range(rehearsals * (end - ROUND), rehearsals * end)
            values, labels = past.points.columns.T, past.points.labels
            rehearse(tracker.network, values, labels, earlier, draws, REHEARSAL, activations)
            memory = min((end - past.since) / 4, MEAN_MEMORY)
            blend(tracker.mean, tracker.network, min(ROUND / memory, 1.0))
