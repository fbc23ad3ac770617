"""Follows the user's own model through a stream, by the scores that its records carry."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

from cmdrift.detectors.statistics.score_errors import RISKS, ErrorRun
from cmdrift.features.infer import listed
from cmdrift.features.values import class_key, quoted, shown
from cmdrift.numeric.arrays import Ints, State
from cmdrift.performance.calibration import Calibration, Curve, counts_of
from cmdrift.performance.estimate import calibrated, estimated, rarity
from cmdrift.performance.meaning import CERTAIN, Entry, Meaning, Unclear, find_meaning, separation
from cmdrift.performance.metrics import measured
from cmdrift.performance.rows import ScoredRows, ScoredRun
from cmdrift.performance.score_log import ScoreLog, is_probability
from cmdrift.performance.wording import impact
from cmdrift.results import Estimate, Level, Notice, RegionMetrics, UserMetrics, UserScore
from cmdrift.state.storage import restored, state_of
from cmdrift.stream.output import StreamOutput
from cmdrift.stream.records import Records

FIRST_REVIEW, ASK_AFTER, LONGEST_WAIT = 100, 1000, 5000  # scored rows, while their class is unclear
FEWEST_ROWS = 20  # for a review at a replay's end, and for an estimate
BLOCK, CLASSES_A_BLOCK = 1000, 5  # rows between calibrations; more, for more classes
PATIENCE = 200  # rows without the score that a setting promised


@dataclass
class Progress:
    """What is known of the scores so far."""

    named: list[str]  # the setting `score_classes` that it holds under
    meaning: Meaning | None = None
    known_from: int = 0  # a position
    calibration: Calibration | None = None
    unclear_rows: int = 0
    next_review: int = FIRST_REVIEW
    told: list[str] = field(default_factory=list)


class UserModel:
    def __init__(self, stream: str, named: Sequence[str]) -> None:
        self.path: str | None = None  # where the settings say that the score is
        self._stream, self._progress = stream, Progress(list(named))
        self._labelled, self._arrived = ScoreLog(), ScoreLog()
        self.shown: tuple[UserMetrics | None, Estimate | None] = None, None  # as last refreshed
        self._shown_at = 0
        self._curves: list[Curve] = []  # of the calibration as it stands, once they are needed

    @property
    def is_followed(self) -> bool:
        """Whether even rows without a score must go to `learn`."""
        return bool(self.path or self._labelled.kept)

    def preview(self, warmup: Records) -> None:
        self._labelled.sieve.preview(warmup.user_predictions or ())

    def learn(
        self, rows: Records, start: int, weights: dict[str, float], output: StreamOutput
    ) -> ErrorRun | None:
        """Labelled rows from a position on. `weights` are by class, for rows with none.

        Returns the model's errors on them, once its score has been calibrated.
        """
        log, progress = self._labelled, self._progress
        if not (rows.scores or rows.user_predictions or self.is_followed):
            log.end = start + len(rows.ids)
            return None
        log.end = start
        log.tidy()
        entries = self._sift(log, rows, _weights(rows, weights), output)
        while entries and not progress.meaning:
            count = progress.next_review - progress.unclear_rows
            log.unread += entries[:count]
            progress.unclear_rows += len(entries[:count])
            if progress.unclear_rows == progress.next_review:
                progress.next_review += min(max(progress.next_review // 4, 100), LONGEST_WAIT)
                self._review(log.unread[-1][0] + 1, progress.unclear_rows >= ASK_AFTER, output)
            entries = entries[count:]
        if entries:
            self._read(log, entries, output)
        if not progress.calibration:
            return None
        return self._calibrate(progress.calibration, start, weights, output)

    def observe(self, rows: Records, output: StreamOutput) -> None:
        """Records that came without a label."""
        log = self._arrived
        log.tidy()
        entries = self._sift(log, rows._replace(labels=[None] * len(rows.ids)), repeat(1), output)
        if not self._progress.meaning:
            log.unread += entries
        elif entries:
            self._read(log, entries, output)

    def finish(self, output: StreamOutput) -> None:
        """The input has ended."""
        if not self._progress.meaning and self._progress.unclear_rows >= FEWEST_ROWS:
            self._review(self._labelled.end, True, output)

    def metrics(self) -> UserMetrics | None:
        """Over the latest span of labelled rows."""
        if not (meaning := self._progress.meaning):
            return None
        return measured(self._labelled.rows(self._labelled.end).latest(), meaning.labels)

    def estimate(
        self,
        scores: Sequence[UserScore | None] | None = None,
        predictions: Sequence[Any] | None = None,
    ) -> Estimate | None:
        """For some scores, or else for the latest span of records that came without a label."""
        meaning, calibration = self._progress.meaning, self._progress.calibration
        if not (meaning and calibration):
            return None
        if scores is None:
            rows = self._arrived.rows(self._arrived.end)
        else:
            columns = scores, [None] * len(scores), predictions, repeat(1)
            rows = meaning.read(ScoreLog().sift(*columns, refuse=lambda value: None))
        if len(rows.positions) < FEWEST_ROWS:
            return None
        latest = self._labelled.rows(self._labelled.end).between(calibration.until, 2**62)
        curves = list(map(Curve.fitted, calibration.long + counts_of(latest)))
        rows = rows.latest(rarity(rows, curves)) if scores is None else rows
        count = round(calibration.rows) + len(latest.positions)
        return estimated(rows, curves, meaning.labels, count)

    @property
    def news(self) -> int:
        """How many rows have come since `refresh`. 0 while there is nothing to show."""
        return (
            self._labelled.end + self._arrived.end - self._shown_at if self._progress.meaning else 0
        )

    def refresh(self) -> None:
        self._shown_at = self._labelled.end + self._arrived.end
        self.shown = self.metrics(), self.estimate()

    def in_region(self, inside: Ints, onset: int, end: int) -> RegionMetrics | None:
        """As things stood when `end` was the next position."""
        meaning = self._progress.meaning
        if not meaning or end < self._progress.known_from:
            return None
        rows, measure = self._labelled.rows(end), partial(measured, classes=meaning.labels)
        within = rows.take(np.isin(rows.positions, inside))
        now, before = measure(within.between(onset, end)), measure(within.between(0, onset))
        overall_before = measure(rows.between(0, onset).latest())
        text = impact(now, before, overall_before) if now else ""
        return RegionMetrics(text, now, before, measure(rows.between(onset, end)), overall_before)

    def state(self) -> State:
        logs = [self._labelled.state(), self._arrived.state()]
        return {"progress": state_of(self._progress), "logs": logs}

    def restore(self, state: State | None) -> None:
        """Under other `score_classes` it begins afresh."""
        if state and state["progress"]["named"] == self._progress.named:
            self._progress = restored(Progress, state["progress"])
            self._labelled, self._arrived = map(ScoreLog.from_state, state["logs"])

    def _sift(
        self, log: ScoreLog, rows: Records, weights: Iterable[float], output: StreamOutput
    ) -> list[Entry]:
        def refuse(value: str) -> None:
            text = f"A score {value} is no probability. Such scores are not measured"
            self._say_once("warning", "bad_score", f"{text}; their records are kept.", output)

        if self.path and log.promised < 0:
            log.promised = log.end
        entries = log.sift(rows.scores, rows.labels, rows.user_predictions, weights, refuse)
        due = log.promised + PATIENCE
        if self.path and due <= log.end and not 0 <= log.first < due:
            text = f"None of {PATIENCE} records has a probability at {quoted(self.path)}"
            self._say_once("warning", "no_score", f"{text}; see --score.", output)
        return entries

    def _review(self, end: int, asks: bool, output: StreamOutput) -> None:
        """See whether the rows so far tell which class the score is of."""
        progress, entries = self._progress, self._labelled.entries(end)
        if not entries or (not self.path and any(is_probability(e[2]) for e in entries)):
            return  # Where labels are fractions, such predictions are labels.
        try:
            meaning = find_meaning(entries, progress.named)
        except Unclear as doubt:
            if asks:
                text = f"Your model's score is not measured yet. {doubt}"
                self._say_once("warning", "unclear_score", text, output)
            return
        progress.meaning, progress.known_from = meaning, end
        progress.calibration = Calibration.empty(len(meaning.columns))
        progress.calibration.until = entries[0][0]
        self._labelled.unread = entries
        for log in (self._labelled, self._arrived):
            self._read(log, log.unread, output)
            log.unread = []
        names = listed(list(map(shown, meaning.labels)))
        text = f"Your model's score is measured as the probability of {names}"
        self._say_once("info", "score", f"{text}; --score-classes chooses otherwise.", output)

    def _read(self, log: ScoreLog, entries: list[Entry], output: StreamOutput) -> None:
        meaning = self._progress.meaning
        assert meaning
        log.add(rows := meaning.read(entries))
        if log is self._labelled:
            output.scored.append(ScoredRun(self._stream, meaning.labels, rows))
            if len(rows.positions) < len(entries):
                text = "A score has other classes than the first had. Such scores are not measured."
                self._say_once("warning", "unfit_score", text, output)

    def _calibrate(
        self, calibration: Calibration, start: int, weights: dict[str, float], output: StreamOutput
    ) -> ErrorRun | None:
        """Each row from `start` on is judged by the blocks before its own."""
        log, parts, start = self._labelled, [], max(start, self._progress.known_from)
        size = min(BLOCK * math.ceil(len(calibration.long) / CLASSES_A_BLOCK), log.kept)
        while True:
            end = calibration.until + size
            if calibration.rows and start < min(end, log.end):
                parts.append(self._errors(calibration, start, min(end, log.end), weights))
            if end > log.end:
                return ErrorRun.joined(parts) if parts else None
            block, calibration.until = log.rows(end).between(end - size, end), end
            start = max(start, end)
            if not len(block.positions):
                continue
            self._curves = []
            if calibration.add(block):
                text = (
                    f"By row {end:,} your model's scores no longer mean what they did, as after a "
                    "new release or a drift. They are calibrated afresh."
                )
                self._say_once("info", "recalibrated", text, output)
            if "inverted_score" not in self._progress.told:
                self._check_direction(block, output)

    def _errors(
        self, calibration: Calibration, start: int, end: int, weights: dict[str, float]
    ) -> ErrorRun:
        """Of the likeliest class, among the rows as they are sampled."""
        meaning, rows = self._progress.meaning, self._labelled.added().between(start, end)
        assert meaning
        self._curves = self._curves or list(map(Curve.fitted, calibration.long))
        chances = calibrated(rows.probabilities, self._curves)
        if weights:
            others = [weights.get(key, 1) for key in meaning.known if key not in meaning.columns]
            columns = [*(weights.get(key, 1) for key in meaning.columns), max(others, default=1)]
            chances = chances / columns[: chances.shape[1]]
        errors = ErrorRun(
            start, np.full(end - start, np.nan, np.float32), np.zeros(end - start, bool)
        )
        places, labels = rows.positions - start, rows.labels
        errors.risks[places] = (1 - chances.max(axis=1) / chances.sum(axis=1)).clip(*RISKS)
        errors.is_error[places] = chances.argmax(axis=1) != np.where(
            labels < 0, len(meaning.columns), labels
        )
        return errors

    def _check_direction(self, block: ScoredRows, output: StreamOutput) -> None:
        assert self._progress.meaning
        for column, label in enumerate(self._progress.meaning.labels):
            if separation(block.probabilities[:, column], block.labels == column) < -CERTAIN:
                text = (
                    f"Your model scores rows of {quoted(label)} lower than others. If its score "
                    "is of another class, say so with --score-classes."
                )
                self._say_once("warning", "inverted_score", text, output)

    def _say_once(self, level: Level, code: str, text: str, output: StreamOutput) -> None:
        if code not in self._progress.told:
            self._progress.told = sorted([*self._progress.told, code])
            output.notices.append(Notice(self._stream, level, code, text))


def _weights(rows: Records, by_class: dict[str, float]) -> Iterable[float]:
    """A sampled row knows its own weight, except while detection is suspended."""
    if not (rows.weights or by_class):
        return repeat(1.0)
    return (
        own or by_class.get(class_key(label), 1.0)
        for own, label in zip(rows.weights or repeat(0.0), rows.labels, strict=False)
    )
