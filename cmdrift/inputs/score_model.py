"""What the user's scores usually are, given the fields.

A score follows the seasons of its fields. What they leave unexplained is far steadier, so a shift
shows there that would pass for a busy night.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from cmdrift.inputs.cells import Cells
from cmdrift.inputs.kernels import ridge, weighted_cells
from cmdrift.inputs.seasons import SAMPLE
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles

FEWEST_BLOCKS = 16
MOST_CELLS = 128
PENALTY = 4.0
LEAST_SHIFT, FARTHEST = 0.25, 3.0  # in standard deviations of the residuals: of a mean; of a row
SEASON = 4.5 / math.sqrt(SAMPLE)  # A block whose mean was this far out did not get there by chance.


class ScoreModel(NamedTuple):
    """The scores' log odds as a sum over cells."""

    columns: Ints  # of the scores
    is_chance: bool  # or else they are on another scale, such as log odds, and stay on it
    owners: Ints  # of its cells
    lows: Singles
    highs: Singles
    weights: Singles  # (scores, cells)
    centers: Floats  # (scores, 1)
    scales: Floats
    wobbles: list[float]  # by score: the variance of the blocks' mean residuals, beyond chance
    extremes: list[list[float]]  # the lowest and the highest of those means

    @classmethod
    def of(cls, blocks: Singles, cells: Cells, columns: Ints, is_used: Flags) -> Self | None:
        """From (blocks, columns, rows). `is_used` tells the fields that may explain."""
        values = blocks.swapaxes(0, 1).reshape(len(is_used), -1)
        known = np.flatnonzero(np.isfinite(values[columns]).all(axis=0))
        if (count := len(known) // SAMPLE) < FEWEST_BLOCKS:
            return None
        values = values.take(known[: count * SAMPLE], axis=1)
        is_chance = bool((np.abs(values[columns] - 0.5) <= 0.5).mean() > 0.99)
        odds = _log_odds(values[columns], is_chance)
        centred = odds - odds.mean(axis=1, keepdims=True)
        chosen = np.flatnonzero(is_used[cells.owners[: len(cells.lows)]])
        products = np.empty((len(columns), len(chosen)))
        for at, cell in enumerate(chosen.tolist()):
            products[:, at] = (centred * cells.inside(values, cell)).sum(axis=1)
        telling = np.argsort(-np.abs(products).max(axis=0), kind="stable")[:MOST_CELLS]
        chosen, products = chosen[telling], products.take(telling, axis=1)
        weights = ridge(cells.inside(values, chosen), products, PENALTY).astype(np.float32)
        terms = cells.owners[chosen], cells.lows[chosen], cells.highs[chosen], weights
        residuals = odds - weighted_cells(values, *terms)
        centers = residuals.mean(axis=1, keepdims=True)
        scales = np.maximum(residuals.std(axis=1, keepdims=True), 0.05)
        standard = ((residuals - centers) / scales).clip(-FARTHEST, FARTHEST)
        means = standard.reshape(len(columns), count, SAMPLE).mean(axis=2)
        middle = np.median(means, axis=1, keepdims=True)
        means -= middle
        wobbles = np.maximum((1.5 * np.median(np.abs(means), axis=1)) ** 2 - 1 / SAMPLE, 0)
        wobbles += 2 / (count * SAMPLE)  # The centre is itself an estimate.
        extremes = np.column_stack([means.min(axis=1), means.max(axis=1)])
        usual = centers + middle * scales, scales, wobbles.tolist(), extremes.tolist()
        return cls(columns, is_chance, *terms, *usual)

    def residuals(self, values: Singles) -> Floats:
        """(2, scores): the sum of the rows' standard residuals, and how many have a score."""
        expected = weighted_cells(values, self.owners, self.lows, self.highs, self.weights)
        odds = _log_odds(values[self.columns], self.is_chance)
        standard = ((odds - expected - self.centers) / self.scales).clip(-FARTHEST, FARTHEST)
        is_known = standard == standard
        return np.array([standard.sum(axis=1, where=is_known), is_known.sum(axis=1)])

    def shift(self, score: int, total: float, rows: float) -> float:
        """By how many standard errors a score is above the usual; 0 if little, or a season."""
        mean = total / max(rows, 1)
        extreme = abs(self.extremes[score][mean > 0])
        if abs(mean) < LEAST_SHIFT or extreme > max(0.7 * abs(mean), SEASON):
            return 0.0
        return mean / math.sqrt(1 / rows + self.wobbles[score])


def _log_odds(scores: Singles, is_chance: bool) -> Floats:
    if not is_chance:
        return scores.astype(np.float64)
    chances = scores.astype(np.float64).clip(1e-5, 1 - 1e-5)
    return np.asarray(np.log(chances / (1 - chances)))
