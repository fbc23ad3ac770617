"""A memory of a stream's seasons: small samples of past blocks of rows, as unlike as can be."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.inputs.cells import Cells
from cmdrift.inputs.kernels import angles, explained_shares, field_distances, pooled_blocks
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles

BLOCK, STRIDE = 256, 4  # every fourth row of a block is kept
SAMPLE = BLOCK // STRIDE
BLOCKS, NEWEST = 128, 8  # the newest always stay
FARTHEST = 96  # of one field's distance
RELEVANT = 5.0  # as a chi-square
SEASON_ODDS, ALONE = 3.0, 15.0  # log odds: of all blocks; of one that is a season by itself
_NO_GAP = 2**62
_SEASON_SHARES = np.array([[0.01], [0.05], [0.25]])  # of the blocks


@dataclass
class Seasons:
    values: Singles  # (blocks, columns, SAMPLE)
    positions: Ints  # of each block's first row
    is_void: Flags  # (blocks, columns): the field was at fault then, or not yet watched

    @classmethod
    def empty(cls) -> Self:
        values = np.empty((0, 0, SAMPLE), np.float32)
        return cls(values, np.empty(0, np.int64), np.empty((0, 0), bool))

    def append(self, block: Singles, position: int, is_void: Flags) -> None:
        self.values = np.concatenate([self.values, [block]])
        self.positions = np.append(self.positions, position)
        self.is_void = np.concatenate([self.is_void, [is_void]])


class SeasonIndex:
    """The blocks' counts in some cells. All of it follows from the memory and the cells."""

    def __init__(self, seasons: Seasons, cells: Cells) -> None:
        self.seasons, self.cells = seasons, cells
        self.counts, self.totals = np.zeros((2, BLOCKS, len(cells.owners)), np.int16)
        self._angles = np.zeros(self.counts.shape)
        self._gaps: Ints | None = None  # from each block to each newer one
        for at in range(len(seasons.positions)):
            self._count(at)

    def distances(self, counts: Ints) -> Ints:
        """(blocks, columns), from the counts of SAMPLE rows."""
        blocks = self.counts[: len(self.seasons.positions)]
        return field_distances(blocks, counts, self.cells.owners, FARTHEST)

    def relevance(self, distances: Ints, cell: int, is_chosen: Flags) -> Floats:
        """How well each field tells the seasons of a cell; 0 where that may be chance."""
        shares = explained_shares(distances, self._angles[:, cell].copy(), is_chosen)
        return shares * (shares * np.count_nonzero(is_chosen) > RELEVANT)

    def pooled(self, is_chosen: Flags, chance: float) -> tuple[Ints, Floats]:
        blocks = self.counts[: len(is_chosen)], self.totals, self._angles
        return pooled_blocks(*blocks, is_chosen, self.cells.owners, chance)

    def add(self, block: Singles, position: int, is_void: Flags) -> None:
        """When the memory is full, the older of the two most alike blocks makes room."""
        seasons = self.seasons
        if len(seasons.positions) < BLOCKS:
            seasons.append(block, position, is_void)
            self._count(len(seasons.positions) - 1)
            return
        if self._gaps is None:
            self._gaps = np.column_stack([self._gaps_to(at) for at in range(BLOCKS)])
        is_new = seasons.positions > position - NEWEST * BLOCK
        at = int(np.where(is_new, _NO_GAP, self._gaps.min(axis=1)).argmin())
        seasons.values[at], seasons.positions[at], seasons.is_void[at] = block, position, is_void
        self._count(at)
        self._gaps[at], self._gaps[:, at] = _NO_GAP, self._gaps_to(at)

    def _count(self, at: int) -> None:
        counts = self.cells.counts(self.seasons.values[at], 1)
        self.counts[at], self.totals[at], self._angles[at] = *counts, angles(counts)

    def _gaps_to(self, at: int) -> Ints:
        positions = self.seasons.positions
        gaps = (self.distances(self.counts[at].astype(np.int64)) * ~self.seasons.is_void).sum(
            axis=1
        )
        return np.where(positions < positions[at], gaps, _NO_GAP)


def is_season(counts: Ints, totals: Ints, usual: float, share: float) -> bool:
    """Whether some blocks had about as large a share of their rows in a cell as there is now."""
    if share < usual:
        counts, usual, share = totals - counts, 1 - usual, 1 - share
    usual, share = max(usual, share / 4), min(share, 0.98)
    if usual >= share:
        return True
    gains = counts * np.log(share / usual) + (totals - counts) * np.log((1 - share) / (1 - usual))
    gains.sort()
    if len(gains) > 1 and gains[-1] < ALONE:  # The memory keeps odd blocks, also those of chance.
        gains[-1] = gains[-2]
    odds = np.logaddexp(np.log1p(-_SEASON_SHARES), np.log(_SEASON_SHARES) + gains)
    return bool(odds.sum(axis=1).max() > SEASON_ODDS)
