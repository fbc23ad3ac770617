"""The network that follows a stream row by row, and the running mean of its weights.

The committee takes its scores. The mean jitters less, and serves detectors and regions.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.arrays import Batch, Singles
from cmdrift.compiled import kernel
from cmdrift.history import History
from cmdrift.learners.network import Network, Pace, blend, rehearse, rescale, score_then_learn
from cmdrift.neighbors import Points
from cmdrift.scaling import Scaling
from cmdrift.storage import copy_of

HIDDEN_UNITS = 32
FRESH = Pace(0.1)
REHEARSAL = Pace(0.1, doubt=0.2)  # an old row that is still missed is most likely noise
REHEARSALS = 2  # earlier rows learnt again for each new one
REHEARSED_ROWS = 1500
ROUND = 8  # rows between rehearsals
MEAN_MEMORY = 1000


@kernel
def _follow(
    network: Network,
    mean: Network,
    batch: Batch,
    past: Points,
    first: int,
    since: int,
    out: Singles,
) -> None:
    """`past` starts at position `first`, and the present concept at `since`."""
    start, rows = 0, len(batch.labels)
    while start < rows:
        stop = min(start + ROUND - (batch.position + start) % ROUND, rows)
        part = Batch(batch.values[start:stop], batch.labels[start:stop], 0)
        score_then_learn(network, part, FRESH, out[start:stop])
        end = batch.position + stop
        if end % ROUND == 0:
            earlier = range(max(since, end - REHEARSED_ROWS) - first, end - first)
            rehearse(
                network,
                past,
                earlier,
                range(REHEARSALS * (end - ROUND), REHEARSALS * end),
                REHEARSAL,
            )
            blend(mean, network, min(ROUND / min((end - since) / 4, MEAN_MEMORY), 1.0))
        start = stop


@dataclass
class Tracker:
    network: Network
    mean: Network

    @classmethod
    def untrained(cls, scaling: Scaling, seed: int) -> Self:
        network = Network.untrained(scaling.center, scaling.evenly(), HIDDEN_UNITS, seed)
        return cls(network, copy_of(network))

    def scores(self, batch: Batch, history: History, since: int) -> Singles:
        """Each row's scores, made before its label, if any, is learnt."""
        out = np.empty((len(batch.values), len(self.network.output)), np.float32)
        if len(batch.labels):
            _follow(self.network, self.mean, batch, history.buffer, history.first, since, out)
        else:
            score_then_learn(self.network, batch, FRESH, out)
        return out

    def rescale(self, scaling: Scaling) -> None:
        for network in (self.network, self.mean):
            rescale(network, scaling.center, scaling.relevance / scaling.scale)

    def widen(self, features: int, classes: int) -> None:
        self.network = self.network.widened(features, classes)
        self.mean = self.mean.widened(features, classes)
