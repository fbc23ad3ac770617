"""One stream's accuracy and evidence over its rows, at a resolution that falls as it grows."""

from array import array
from collections import Counter
from operator import add
from typing import NamedTuple

import numpy as np

from cmdrift.engine.output import DetectorReading
from cmdrift.numeric.arrays import Floats, Ints
from cmdrift.regression.errors import TERMS, Errors, terms_of
from cmdrift.results import NO_TIME, Label, Predictions
from cmdrift.stream.scores import Accuracies, Score, accuracies, score

_TICK_ROWS = 25
_MOST_POINTS = 512
_MOST_TIMES = 200
_TICK_FIELDS = 1 + len(Score._fields)


class Place(NamedTuple):
    """A row of a stream, and where and when its record was."""

    row: int
    offset: int  # or, where partitions are merged, its place among all
    timestamp: int


class EvidencePeaks:
    """A detector's highest reading in each span of rows."""

    def __init__(self, threshold: float) -> None:
        self.threshold = threshold
        self.peaks: dict[int, tuple[float, int]] = {}  # evidence and row
        self._span = 1

    def add(self, evidence: float, row: int) -> None:
        span = row // self._span
        self.peaks[span] = max(self.peaks.get(span, (evidence, row)), (evidence, row))
        if len(self.peaks) > _MOST_POINTS:
            peaks, self.peaks, self._span = self.peaks, {}, 2 * self._span
            for peak in peaks.values():
                self.add(*peak)


class Trace:
    """Ticks hold running totals, so dropping some loses detail and nothing else."""

    def __init__(self, first: Place) -> None:
        self.first = first
        self.evidence: dict[str, EvidencePeaks] = {}
        self.tally: Counter[tuple[Label | None, int]] = Counter()  # rows by label and mark
        self._ticks = array("q", (first.row, *Score()))  # a row, and the score before it
        self.end = first  # just past the last row
        self._score, self._marks = Score(), bytearray()  # up to the last tick, and since
        self.error_totals = np.zeros(TERMS)  # of a numeric target
        self._error_ticks: dict[int, Floats] = {}  # those before some rows, thinned with the ticks
        self._spacing = _TICK_ROWS
        self._times: dict[int, int] = {}  # of the rows with round numbers
        self._round = 1

    @property
    def rows(self) -> int:
        return self.end.row - self.first.row

    @property
    def score(self) -> Score:
        return Score(*map(add, self._score, score(bytes(self._marks))))

    @property
    def accuracies(self) -> Accuracies:
        return accuracies(self.tally)

    @property
    def errors(self) -> Errors:
        return Errors.of_totals(self.error_totals)

    def error_ticks(self) -> Floats:
        """As `ticks`, with the errors' sums in place of right rows."""
        ticks = {
            self.first.row: np.zeros(TERMS),
            **self._error_ticks,
            self.end.row: self.error_totals,
        }
        return np.array([(row, *totals[[0, 2, 3, 5]]) for row, totals in ticks.items()])

    def add(self, run: Predictions) -> None:
        if run.error_terms:
            # One by one, so that the sums do not depend on the batches.
            totals = np.vstack([self.error_totals, terms_of(run.error_terms)]).cumsum(axis=0)
            for at in range(-self.end.row % _TICK_ROWS, len(run.marks), _TICK_ROWS):
                self._error_ticks[self.end.row + at] = totals[at].copy()
            self.error_totals = totals[-1].copy()
        start, done, times = self.end.row, 0, run.times or [NO_TIME] * len(run.marks)
        for at in range(-start % _TICK_ROWS, len(run.marks), _TICK_ROWS):
            self._marks += run.marks[done:at]
            self._score, self._marks, done = self.score, bytearray(), at
            self._ticks.extend((start + at, *self._score))
        self._marks += run.marks[done:]
        self.end = Place(start + len(run.marks), run.turns[-1] + 1, times[-1])
        while self.rows > _MOST_TIMES * self._round:
            self._round *= 10
            self._times = {row: t for row, t in self._times.items() if row % self._round == 0}
        for at in range(-start % self._round, len(run.times or ()), self._round):
            self._times[start + at] = times[at]

    def add_reading(self, reading: DetectorReading) -> None:
        if reading.detector not in self.evidence:
            self.evidence[reading.detector] = EvidencePeaks(reading.threshold)
        self.evidence[reading.detector].add(reading.evidence, reading.position)

    def thin(self) -> None:
        if len(self._ticks) < 2 * _MOST_POINTS * _TICK_FIELDS:
            return
        ticks = self.ticks()[:-1]
        old = ticks[1:]
        while len(old := old[old[:, 0] % self._spacing == 0]) > _MOST_POINTS:
            self._spacing *= 2
        self._ticks = array("q", np.vstack([ticks[:1], old]).tobytes())
        kept = set(self._ticks[::_TICK_FIELDS])
        self._error_ticks = {row: each for row, each in self._error_ticks.items() if row in kept}

    def ticks(self) -> Ints:
        """(ticks, fields): a row, then the fields of a `Score`."""
        ticks = self._ticks + array("q", (self.end.row, *self.score))
        return np.frombuffer(ticks, np.int64).reshape(-1, _TICK_FIELDS)

    def time_at(self, row: int) -> int:
        """Of a row on an axis. It is never interpolated, as traffic may pause."""
        return self.end.timestamp if row == self.end.row else self._times.get(row, NO_TIME)
