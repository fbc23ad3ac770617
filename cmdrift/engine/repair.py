"""CM-DRIFT's two branches on a stream: which of the latest rows reach the sample."""

import numpy as np

from cmdrift.config.method import Config
from cmdrift.learners.noise import reduce_noise
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Ints
from cmdrift.numeric.neighbors import Points, subset
from cmdrift.region import Membership
from cmdrift.region.cmdrdi import discrepancy_density


def _cleaned(config: Config, predictor: Predictor, start: int) -> tuple[Points, Ints]:
    """The rows from `start` on that survive RNR, and their positions."""
    history = predictor.history
    window = history.between(start, history.end)
    kept = reduce_noise(window, predictor.space, config.neighbors)
    if not config.is_paper:
        # Next to a common class, every row of a rare one looks like noise.
        kept |= np.bincount(window.labels)[window.labels] <= 2 * config.neighbors
    rows = np.flatnonzero(kept)
    return subset(window, rows), history.end - len(kept) + rows


def admit_latest(config: Config, predictor: Predictor, since: int) -> None:
    """The no-drift branch, for the rows from `since` on."""
    history = predictor.history
    if config.is_paper and not since:  # the initial training set, as it is
        predictor.sample.add(history.latest(history.end), np.arange(history.end))
        return
    clean, positions = _cleaned(config, predictor, history.end - config.window)
    new = np.flatnonzero(positions >= since)
    predictor.sample.add(subset(clean, new), positions[new])
    # This can wear the sample down to one row, so by default a row's own record disables it.
    if config.is_paper:
        predictor.sample.drop_contradicted(since, predictor.space, config.neighbors)


def repair(config: Config, predictor: Predictor, region: Membership, start: int) -> None:
    """The drift branch, with the rows from `start` on as the new concept."""
    clean, positions = _cleaned(config, predictor, start)
    predictor.sample.repair(clean, positions, region, predictor.space, config.neighbors)


def repair_by_cmdrdi(config: Config, predictor: Predictor) -> None:
    """The drift branch as the paper has it, on the two sliding windows."""
    history, middle = predictor.history, predictor.history.end - config.window
    previous = history.between(middle - config.window, middle)
    density = discrepancy_density(previous, history.latest(config.window), predictor.space, config)
    repair(config, predictor, density.contains, middle)
