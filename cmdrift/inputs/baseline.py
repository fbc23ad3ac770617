"""What a stream's inputs are usually like, and the faults that the latest rows show against it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.aadd import odds_against
from cmdrift.detectors.cmdd import CMDDDetector
from cmdrift.engine.monitor import false_alarm_rate
from cmdrift.engine.output import DetectorReading
from cmdrift.inputs import joint_test
from cmdrift.inputs.cells import Cells
from cmdrift.inputs.columns import Column
from cmdrift.inputs.faults import Cut, Fault, Symptom, contains, diagnose, tally
from cmdrift.inputs.field_test import FEWEST_BLOCKS, MATCHES, STEP, TAILS, FieldTest, Finding, Tail
from cmdrift.inputs.score_model import ScoreModel
from cmdrift.inputs.seasons import BLOCK, SAMPLE, STRIDE, SeasonIndex, Seasons, is_season
from cmdrift.numeric.arrays import Flags, Floats, Ints, Singles

UNTESTED = TAILS[-1]  # rows; a block is remembered once no test has it among its latest
FIRST_TEST = UNTESTED + FEWEST_BLOCKS * BLOCK
SEARCHED = 1024  # rows, for an onset
FEWEST_ROWS = 8
_CALMING = 1 - BLOCK / 50_000
_NO_SCORES = np.zeros((2, 0))
_REFIT_EVERY = 128 * BLOCK
_EARLY_REFITS = {BLOCK * blocks for blocks in (FEWEST_BLOCKS, 6, 8, 12, 16, 24, 32, 48, 64, 96)}


class Faults(NamedTuple):
    open: list[Fault]  # of open episodes
    standing: list[Fault]  # that have outlasted theirs


class Rows(NamedTuple):
    """The latest rows, as (columns, rows)."""

    values: Singles
    end: int
    columns: list[Column]

    def between(self, start: int, end: int | None = None) -> Singles:
        first = self.end - self.values.shape[1]
        return self.values[:, max(start - first, 0) : max((end or self.end) - first, 0)]


@dataclass
class Baseline:
    seasons: Seasons = field(default_factory=Seasons.empty)
    cells: Cells | None = None
    score_model: ScoreModel | None = None
    cmdd: CMDDDetector = field(default_factory=lambda: CMDDDetector(0))  # for its usual evidence
    # By column: the first row after its last fault, and the first that may be remembered.
    sound_from: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    void_until: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    # By column: its new mixes so far, the older the less. A restless field needs more evidence.
    moves: Floats = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        self._index: SeasonIndex | None = None
        self._test: FieldTest | None = None
        self._busy: list[int] = []  # the columns with open faults, when `_test` was made
        self._steps: dict[int, tuple[Ints, Floats]] = {}  # the latest, as in a Tail, by their start

    def keep_columns(self, kept: list[int], added: int, position: int) -> None:
        """New columns come last. A refit must follow."""
        seasons, more = self.seasons, ((0, 0), (0, added))
        seasons.values = np.pad(seasons.values[:, kept], (*more, (0, 0)), constant_values=np.nan)
        seasons.is_void = np.pad(seasons.is_void[:, kept], more, constant_values=True)
        self.sound_from = np.append(self.sound_from[kept], np.full(added, position))
        self.moves = np.append(self.moves[kept], np.zeros(added))
        self.void_until = np.append(self.void_until[kept], np.full(added, position))

    def forget(self, column: int, start: int, end: int) -> None:
        """Those rows of a field are no season."""
        positions = self.seasons.positions
        self.seasons.is_void[(positions > start - BLOCK) & (positions < end), column] = True
        self.void_until[column] = max(self.void_until[column], end)

    def remember(self, rows: Rows) -> bool:
        """Take in the block that is due. Returns whether the cells are due a refit."""
        start = rows.end - UNTESTED - BLOCK
        if start < 0 or start % BLOCK:
            return False
        block = rows.between(start, start + BLOCK)[:, ::STRIDE]
        self._test, self.moves = None, self.moves * _CALMING
        if self.cells:
            self._indexed(self.cells).add(block, start, start < self.void_until)
        else:
            self.seasons.append(block, start, start < self.void_until)
        remembered = start + BLOCK
        return not self.cells or remembered % _REFIT_EVERY == 0 or remembered in _EARLY_REFITS

    def refit(self, columns: list[Column], faults: Faults) -> None:
        self._index, self._test, self._steps = None, None, {}
        self.cells = self.score_model = None
        values, is_usable = self.seasons.values, self._usable(faults)
        if len(values) < FEWEST_BLOCKS or not columns:
            return
        self.cells = Cells.of(columns, [values[is_usable[:, at], at] for at in range(len(columns))])
        is_score = _are_scores(columns)
        blocks = is_usable[:, is_score].all(axis=1)
        if is_score.any() and blocks.any():
            is_used = ~is_score & (is_usable[blocks].mean(axis=0) >= 0.75)
            blocks &= is_usable[:, is_used].all(axis=1)
            scores = np.flatnonzero(is_score)
            self.score_model = ScoreModel.of(values[blocks], self.cells, scores, is_used)

    def alarms(
        self, rows: Rows, faults: Faults, is_chosen: Flags, config: Config
    ) -> Iterator[tuple[DetectorReading, Fault]]:
        """What the tests find that are due after the latest row."""
        if not (cells := self.cells):
            return
        busy, standing = ([at for each in group for at in each.columns] for group in faults)
        if not self._test or self._busy != busy:
            is_context = ~_are_scores(rows.columns)
            is_context[busy + standing] = False
            self._test = FieldTest(
                self._indexed(cells), self._usable(faults), is_context, np.sqrt(1 + self.moves)
            )
            self._busy = busy
        if busy:
            is_chosen = is_chosen & ~np.isin(np.arange(len(is_chosen)), busy)
        tails = self._tails(rows, cells, is_chosen)
        if "aadd" in config.detectors:
            guard = self._test.guard(false_alarm_rate(config, "aadd"))
            found = self._test.findings(tails, guard, self.score_model)
            for each in found:
                evidence = odds_against(each.score), odds_against(guard)
                yield DetectorReading("aadd", rows.end - 1, *evidence), self._fault(each, rows)
        if "cmdd" in config.detectors and rows.end % joint_test.PERIOD == 0 and not busy:
            fields = np.setdiff1d(np.flatnonzero(tails[-1].is_open & ~cells.is_slow), standing)
            yield from self._test_jointly(rows, tails[1], fields.astype(np.int64), config)

    def _usable(self, faults: Faults) -> Flags:
        """(blocks, columns). While a fault stands, its field is compared with itself since."""
        is_usable, positions = ~self.seasons.is_void, self.seasons.positions
        for fault in faults.open:
            is_usable[:, fault.columns] &= positions[:, None] <= fault.onset - BLOCK
        for fault in faults.standing:
            is_usable[:, fault.columns] &= positions[:, None] >= fault.onset
        return is_usable

    def _indexed(self, cells: Cells) -> SeasonIndex:
        self._index = self._index or SeasonIndex(self.seasons, cells)
        return self._index

    def _tails(self, rows: Rows, cells: Cells, is_chosen: Flags) -> list[Tail]:
        known, self._steps, tails, model = self._steps, {}, [], self.score_model
        sums: tuple[Any, Any] = 0, 0
        for size in range(STEP, UNTESTED + 1, STEP):
            start = rows.end - size
            if not (step := known.get(start)):
                values = np.ascontiguousarray(rows.between(start, start + STEP))
                step = (
                    cells.counts(values, STRIDE),
                    model.residuals(values) if model else _NO_SCORES,
                )
            self._steps[start] = step
            sums = sums[0] + step[0], sums[1] + step[1]
            if size in TAILS:
                tails.append(Tail(size, *sums, is_chosen & (self.sound_from <= start)))
        return tails

    def _fault(self, found: Finding, rows: Rows) -> Fault:
        """The cut and the onset are each found from the other, twice."""
        at, usual = found.column, np.hstack(list(self.seasons.values[found.blocks]))
        first, onset = max(rows.end - SEARCHED, int(self.sound_from[at])), rows.end - found.rows
        for _ in range(2):
            latest = rows.between(min(onset, rows.end - FEWEST_ROWS))
            cut, symptom = diagnose(at, rows.columns[at], usual[at], latest[at], rows.values[at])
            fault = _dated([cut], symptom, usual, latest, rows, first)
            onset = fault.onset
        return fault

    def _test_jointly(
        self, rows: Rows, tail: Tail, fields: Ints, config: Config
    ) -> Iterator[tuple[DetectorReading, Fault]]:
        """With many fields, each test takes some of them by chance."""
        assert self.cells and self._test
        random = np.random.default_rng([config.seed, rows.end])
        fields = np.sort(random.permutation(fields)[: joint_test.MOST_FIELDS])
        first, seasons = rows.end - joint_test.PERIOD - joint_test.ROWS, self.seasons
        is_past = (seasons.positions < first) & ~seasons.is_void[:, fields].any(axis=1)
        like = self._test.like_blocks(tail)[0]
        like = like[is_past[like]][:MATCHES]
        if len(fields) < 2 or len(like) < FEWEST_BLOCKS:
            return
        usual, latest = np.hstack(list(seasons.values[like])), rows.values[:, -joint_test.ROWS :]
        sample = usual[:, random.permutation(usual.shape[1])[: joint_test.ROWS]]
        rate = false_alarm_rate(config, "cmdd")
        test = joint_test.competence_evidence(sample, latest, fields, self.cells, config, rate)
        evidence, threshold, _ = self.cmdd.calibrated(test)
        if evidence < threshold:
            return
        cuts = joint_test.crowded_box(usual, latest, fields, self.cells)
        if len({cut.column for cut in cuts}) > 1:  # One field alone has a better test.
            fault = _dated(cuts, "joint", usual, latest, rows, first)
            past = contains(cuts, seasons.values[is_past].swapaxes(0, 1)).sum(axis=1)
            is_seen = is_season(past, np.full(len(past), SAMPLE), fault.share_before, fault.share)
            if not is_seen and rows.end - fault.onset >= STEP:
                yield DetectorReading("cmdd", rows.end - 1, evidence, threshold), fault


def _are_scores(columns: list[Column]) -> Flags:
    return np.array([column.kind == "score" for column in columns], bool)


def _dated(
    cuts: list[Cut], symptom: Symptom, usual: Singles, latest: Singles, rows: Rows, first: int
) -> Fault:
    """A fault that the latest rows have, with its onset, which is at `first` or later."""
    known = usual[cuts[0].column][np.isfinite(usual[cuts[0].column])]
    typical = np.quantile(known, [0.25, 0.5, 0.75]).tolist() if len(known) else []
    share = float(contains(cuts, latest).mean())
    fault = Fault(cuts, symptom, list(tally(cuts, usual)), typical, share, first, rows.end)
    searched = rows.between(first)
    fault.onset = rows.end - searched.shape[1] + fault.start_in(searched)
    fault.share = float(contains(cuts, rows.between(fault.onset)).mean())
    return fault
