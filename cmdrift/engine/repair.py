"""CM-DRIFT's two branches on a stream: which of the latest rows reach the sample."""

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.competence import CompetenceModel
from cmdrift.learners.noise import NoiseFilter
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags
from cmdrift.numeric.neighbors import Points, pooled, subset
from cmdrift.region import Membership
from cmdrift.region.cmdrdi import marked


class Repairer:
    """It is not stored: all that it keeps only saves time when the windows slide by a few rows."""

    def __init__(self, config: Config, predictor: Predictor) -> None:
        self._config, self._predictor = config, predictor
        self._previous, self._current, self._model = NoiseFilter(), NoiseFilter(), CompetenceModel()

    def admit_latest(self, since: int) -> None:
        """The no-drift branch, for the rows from `since` on."""
        config, predictor, history = self._config, self._predictor, self._predictor.history
        if config.is_paper and not since:  # the initial training set, as it is
            predictor.sample.add(history.latest(history.end), np.arange(history.end))
            return
        window = history.latest(config.window)
        kept, first = self._survivors(window), history.end - len(window.labels)
        kept[: max(since - first, 0)] = False
        if len(new := kept.nonzero()[0]):
            predictor.sample.add(subset(window, new), first + new)
        # This can wear the sample down to one row, so by default a row's own record disables it.
        if config.is_paper and len(new):
            predictor.sample.drop_contradicted(since, predictor.space, config.neighbors)

    def repair(self, region: Membership, start: int) -> None:
        """The drift branch, with the rows from `start` on as the new concept."""
        predictor, history = self._predictor, self._predictor.history
        window = history.between(start, history.end)
        rows = self._survivors(window).nonzero()[0]
        clean, positions = subset(window, rows), history.end - len(window.labels) + rows
        inside, k = region(clean.columns), self._config.neighbors
        predictor.sample.repair(clean, positions, inside, region, predictor.space, k)

    def repair_by_cmdrdi(self) -> None:
        """The drift branch as the paper has it, on the two sliding windows."""
        config, predictor, history = self._config, self._predictor, self._predictor.history
        space, k, middle = predictor.space, config.neighbors, history.end - config.window
        first = middle - config.window
        previous, current = history.between(first, middle), history.latest(config.window)
        old = self._previous.survivors(previous, first, space, k).nonzero()[0]
        new = self._survivors(current).nonzero()[0]
        clean, positions = subset(current, new), np.concatenate((first + old, middle + new))
        points = pooled(subset(previous, old), clean)
        sets = self._model.of(points, positions, space, config.solve)
        density, inside = marked(sets, points.columns, positions >= middle, space)
        predictor.sample.repair(clean, middle + new, inside[len(old) :], density.contains, space, k)

    def _survivors(self, latest: Points) -> Flags:
        config, predictor = self._config, self._predictor
        # Scaled distances change between calls, so there would be nothing to keep.
        noise = NoiseFilter() if config.scale else self._current
        first = predictor.history.end - len(latest.labels)
        kept = noise.survivors(latest, first, predictor.space, config.neighbors)
        if not config.is_paper:
            # Next to a common class, every row of a rare one looks like noise.
            kept |= np.bincount(latest.labels)[latest.labels] <= 2 * config.neighbors
        return kept
