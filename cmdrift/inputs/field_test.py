"""AADD's extension test, field by field, against the past blocks that are most like the present."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cmdrift.detectors.aadd import fall, guard_for
from cmdrift.inputs.cells import MISSING, MIX
from cmdrift.inputs.kernels import departures
from cmdrift.inputs.score_model import ScoreModel
from cmdrift.inputs.seasons import BLOCKS, SAMPLE, SeasonIndex, is_season
from cmdrift.numeric.arrays import Flags, Floats, Ints

STEP = 128  # rows between tests
TAILS = 128, 256, 512  # the latest rows that are tested
MATCHES, FEWEST_BLOCKS = 12, 4
SETTLED = 16  # blocks; before that, a stream with slow fields is always in a new season
YOUNG = 0.7  # how much more evidence a new mix needs there, while the memory is empty
# A suspect has moved from all blocks: by this share, angle and score as of independent rows.
SUSPECT, ANY = (0.04, 0.2, 4.0), (0.0, 0.0, 0.0)
UNUSUAL = 1.6  # and by so many standard errors of the stream's own blocks
MOST_SUSPECTS = 6  # at one step
BACKED = 2.0  # standard errors by which a score itself must move, if its residual has
NOISE = 18  # of one field's distance, by chance
CHANCE = 1.5  # A few blocks may vary this much more than independent rows, without any reason.


class Tail(NamedTuple):
    """The latest rows."""

    rows: int
    counts: Ints  # as `Cells.counts` gives them
    residuals: Floats  # as `ScoreModel.residuals` does
    is_open: Flags  # the fields that may be tested


class Finding(NamedTuple):
    column: int
    rows: int  # the latest, which show it
    score: float  # in standard errors
    blocks: Ints  # that it was compared with


class FieldTest:
    """Holds until the memory changes."""

    def __init__(
        self, index: SeasonIndex, is_usable: Flags, is_context: Flags, bars: Floats
    ) -> None:
        """`is_usable` is (blocks, columns). `is_context` tells the fields that seasons go by.

        `bars` multiplies, by column, the standard errors that a new mix needs.
        """
        self._index, self._is_usable, self._is_context = index, is_usable, is_context
        cells = index.cells
        self._usual = index.pooled(is_usable, 1.0)
        is_tested = cells.is_tested & (is_usable.sum(axis=0) >= FEWEST_BLOCKS)[cells.owners]
        if len(is_usable) < BLOCKS and cells.is_slow.any():  # It has seen little of each season.
            is_tested &= (cells.kinds != MIX) | (len(is_usable) >= SETTLED)
            bars = bars * (1 + YOUNG * (1 - len(is_usable) / BLOCKS))
        self._is_tested, self._bars = is_tested, bars

    def guard(self, false_alarm_rate: float) -> float:
        """The standard errors that alarm."""
        return guard_for(STEP * false_alarm_rate / (len(TAILS) * len(self._is_tested)))

    def findings(self, tails: list[Tail], guard: float, model: ScoreModel | None) -> list[Finding]:
        cells = self._index.cells
        moves = np.array([departures(tail.counts, *self._usual, SUSPECT) for tail in tails])
        moves *= self._is_tested
        suspects: dict[int, tuple[int, list[int]]] = {}  # by column: a tail, and its cells
        ats, places = np.nonzero(np.abs(moves) > UNUSUAL)
        for pick in np.argsort(-np.abs(moves[ats, places]), kind="stable").tolist():
            at, cell = int(ats[pick]), int(places[pick])
            column, may_fall = int(cells.owners[cell]), cells.kinds[cell] in (MIX, MISSING)
            if tails[at].is_open[column] and (may_fall or moves[at, cell] > 0):
                if column not in suspects and len(suspects) == MOST_SUSPECTS:
                    break
                if suspects.setdefault(column, (at, []))[0] == at:
                    suspects[column][1].append(cell)
        found = {each.column: each for each in self._shifts(tails, guard, model)} if model else {}
        for column, (at, own) in suspects.items():
            if model and column in model.columns:  # Its fields tell its seasons better.
                own = [c for c in own if cells.kinds[c] != MIX or abs(moves[at, c]) >= guard]
            if own and (finding := self._judged(column, tails[at], own, moves[at], guard)):
                found[column] = finding
        return list(found.values())

    def like_blocks(self, tail: Tail, cell: int | None = None) -> tuple[Ints, Ints]:
        """The blocks of a like season, and then all, nearest first.

        For a cell they go by the other fields that bear on it, and must be usable in its own.
        """
        index, weights = self._index, self._is_context.astype(float)
        by_field = index.distances(tail.counts[0] * SAMPLE // tail.rows)
        is_usable = np.ones(len(by_field), bool)
        if cell is not None:
            column = index.cells.owners[cell]
            weights[column], is_usable = 0, self._is_usable[:, column].copy()
            if 4 * np.count_nonzero(is_usable) >= 3 * len(is_usable):  # Fewer may lack a season.
                weights *= index.relevance(by_field, cell, is_usable)
        distances = (by_field * weights).sum(axis=1)
        order = np.lexsort((-index.seasons.positions, distances))
        reach = distances[order[min(MATCHES, len(order)) - 1]] + NOISE * math.hypot(*weights)
        usable = order[is_usable[order]]
        return usable[distances[usable] <= reach], usable

    def _compared(self, tail: Tail, blocks: Ints) -> tuple[Floats, Ints]:
        """By how many standard errors each cell is above those of some blocks, and their counts."""
        is_chosen = np.zeros(self._is_usable.shape, bool)
        is_chosen[blocks] = True
        usual, wobbles = self._index.pooled(is_chosen, CHANCE)
        return departures(tail.counts, usual, wobbles, ANY), usual

    def _judged(
        self, column: int, tail: Tail, own: list[int], moves: Floats, guard: float
    ) -> Finding | None:
        """With no like season to go by, only what is no matter of the mix can be told."""
        index, (like, usable) = self._index, self.like_blocks(tail, own[0])
        mixes = [cell for cell in own if index.cells.kinds[cell] == MIX]
        others = [cell for cell in own if cell not in mixes]
        if len(like) < FEWEST_BLOCKS:
            like, mixes = usable, []
        scores, usual = self._compared(tail, like[:MATCHES])
        scores *= np.sign(moves)
        scores[mixes] /= self._bars[column]
        # A field's MIX cells overlap, so only the best of them has a say.
        mixes = sorted(mixes, key=scores.__getitem__)[-1:]
        for cell in sorted(mixes + others, key=scores.__getitem__, reverse=True):
            if scores[cell] < guard:
                break
            (count, total), (was, rows) = tail.counts[:, cell].tolist(), usual[:, cell].tolist()
            score = min(float(scores[cell]), abs(fall(count, total, was, rows)))
            past = index.counts[like, cell], index.totals[like, cell]
            if score >= guard and not is_season(*past, was / rows, count / total):
                return Finding(column, tail.rows, score, like[:MATCHES])
        return None

    def _shifts(self, tails: list[Tail], guard: float, model: ScoreModel) -> Iterator[Finding]:
        """A faulty field also upsets the residuals, so the score itself must have moved."""
        cells = self._index.cells
        for place, column in enumerate(model.columns.tolist()):
            shifts = [model.shift(place, *tail.residuals[:, place].tolist()) for tail in tails]
            for shift, tail in sorted(zip(shifts, tails, strict=True), key=lambda p: -abs(p[0])):
                if (
                    abs(shift) >= guard * self._bars[column]
                    and tail.is_open[[column, *model.owners]].all()
                ):
                    own = cells.mixes_of(column)
                    like = self.like_blocks(tail, own[len(own) // 2])[0][:MATCHES]
                    moved = -np.sign(shift) * np.median(self._compared(tail, like)[0][own])
                    if len(like) >= FEWEST_BLOCKS and moved >= BACKED:
                        yield Finding(column, tail.rows, abs(shift), like)
                        break
