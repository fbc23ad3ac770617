"""Runs the detectors on their schedules, and decides what kind of drift each alarm shows."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Self

from cmdrift.config.method import Config
from cmdrift.detectors import Reading, false_alarms_per_row
from cmdrift.detectors.aadd import AADD, guard_for
from cmdrift.detectors.cmdd import compare_windows
from cmdrift.detectors.statistics.cusum import UNTRAINED_ROWS, SequentialTest
from cmdrift.detectors.statistics.kinds import has_moved, is_relabelled, onset_of_move
from cmdrift.learners.predictor import Predictor
from cmdrift.results import Kind
from cmdrift.state.storage import copy_of

Timer = Callable[[str], AbstractContextManager[object]]

# A CUSUM's mean run to a false alarm is a fixed multiple of its limit; this one is measured.
LIMIT_PER_ROW = 0.02
HINT = 1000.0  # evidence of more misses that backs another detector's alarm
SOONEST_RETRIAL = 50
MOST_SUSPECTS = 2


@dataclass
class Alarm:
    reading: Reading
    onset: int
    kind: Kind
    test: SequentialTest  # as it stood at the alarm


@dataclass
class Suspect:
    """More misses, but P(x) moved too. Later rows may yet show that the labels changed."""

    alarm: Alarm
    due: int


def alarm_limit(config: Config) -> float:
    """The evidence at which the sequential test alarms."""
    if "sequential" not in config.detectors:
        return math.inf
    return max(LIMIT_PER_ROW / false_alarms_per_row(config, "sequential"), 10)


def _batch_rows(config: Config) -> int:
    return config.window // 2


@dataclass
class Watch:
    test: SequentialTest  # runs even when it may not alarm, as it also judges other alarms
    aadd: AADD
    last_change: int = 0  # where it was noticed; no detector looks further back
    suspects: list[Suspect] = field(default_factory=list)

    @classmethod
    def untrained(cls, predictor: Predictor) -> Self:
        test = SequentialTest.untrained(predictor)
        return cls(test, AADD.untrained(len(predictor.origin), 1))

    def next_stop(self, config: Config, position: int) -> int:
        """Where `alarms` must next be called, apart from each stride."""
        batch_end = position + _batch_rows(config) - position % _batch_rows(config)
        return min(self.test.period_end, batch_end, *(suspect.due for suspect in self.suspects))

    def _is_alarmed(self, config: Config) -> bool:
        return self.test.peak >= alarm_limit(config)

    def alarms(
        self, config: Config, predictor: Predictor, timer: Timer, readings: list[Reading]
    ) -> Iterator[Alarm]:
        """Do what is due after the latest row. The detectors start afresh after each change."""
        history = predictor.history
        for reading, is_conflict in self._readings(config, predictor, timer):
            readings.append(reading)
            if reading.evidence >= reading.threshold:
                yield self._acted_on(
                    self._judged(reading, is_conflict, config, predictor), config, predictor
                )
        for suspect in [suspect for suspect in self.suspects if suspect.due == history.end]:
            onset = suspect.alarm.onset
            suspect.due += 2 * (history.end - onset)
            if onset >= self.last_change and self._is_relabelled(
                onset, suspect.alarm.test, config, predictor
            ):
                suspect.alarm.kind = "change"
                yield self._acted_on(suspect.alarm, config, predictor)
        self.suspects = [
            s for s in self.suspects if s.due <= s.alarm.onset + config.window * 3 // 2
        ]
        if history.end == self.test.period_end == UNTRAINED_ROWS:
            self.test = self.test.restarted(predictor)
        elif history.end == self.test.period_end:
            with timer("sequential"):
                self.test.end_period(predictor)

    def widen(self, features: int, classes: int) -> None:
        self.aadd.widen(features, classes)
        for test in (self.test, *(suspect.alarm.test for suspect in self.suspects)):
            test.widen(features, classes)

    def _readings(
        self, config: Config, predictor: Predictor, timer: Timer
    ) -> Iterator[tuple[Reading, bool]]:
        """Each reading that is due, and whether an alarm from it means that misses rose."""
        history, end = predictor.history, predictor.history.end
        is_stride, is_batch_end = end % config.stride == 0, end % _batch_rows(config) == 0
        if self._is_alarmed(config) and not self._has_moved(self.test.onset(), config, predictor):
            self.test.recount(history)
        if "sequential" in config.detectors and (is_stride or self._is_alarmed(config)):
            evidence, self.test.peak = math.log10(max(self.test.peak, 1)), 0.0
            yield Reading("sequential", end - 1, evidence, math.log10(alarm_limit(config))), True
        if "cmdd" in config.detectors and is_stride:
            since = 0 if config.is_literal else self.last_change
            with timer("cmdd"):
                reading = compare_windows(config, history, predictor.scaling, since)
            if reading:
                yield reading, False
        if "aadd" in config.detectors and is_batch_end and end > self.last_change:
            significance = min(_batch_rows(config) * false_alarms_per_row(config, "aadd"), 0.5)
            guard = 0.0 if config.is_literal else guard_for(significance)
            batch = history.between(max(end - _batch_rows(config), self.last_change), end)
            if not config.is_literal:  # one wild value would ruin naive Bayes for good
                batch = batch._replace(columns=predictor.scaling.clipped(batch.columns))
            with timer("aadd"):
                analysis = self.aadd.analyse(batch, guard)
            evidence, threshold = (_odds_against(score) for score in (analysis.score, guard))
            if analysis.verdict == "noise":
                evidence = min(evidence, math.nextafter(threshold, -1))
            yield Reading("aadd", end - 1, evidence, threshold), analysis.verdict == "change"

    def _judged(
        self, reading: Reading, is_conflict: bool, config: Config, predictor: Predictor
    ) -> Alarm:
        history, test, end = predictor.history, self.test, predictor.history.end
        has_hint = reading.detector == "sequential" or test.evidence() >= HINT
        if has_hint:
            onset = max(test.onset(), end - config.window)
        elif is_conflict:
            onset = end - _batch_rows(config)
        else:
            start = min(max(end - 2 * config.window, self.last_change), end - 2)
            onset = start + onset_of_move(history.between(start, end), predictor.scaling)
        alarm = Alarm(reading, min(max(onset, self.last_change, 1), end - 1), "extension", test)
        if has_hint or is_conflict:
            onset, moved = alarm.onset, self._has_moved(alarm.onset, config, predictor)
            if not moved or self._is_relabelled(onset, test, config, predictor):
                alarm.kind = "change"
            elif len(self.suspects) < MOST_SUSPECTS:
                self.suspects.append(Suspect(alarm, end + max(end - onset, SOONEST_RETRIAL)))
        return alarm

    def _has_moved(self, onset: int, config: Config, predictor: Predictor) -> bool:
        """Whether the rows since the onset are unlike those that the test's rates come from."""
        history, onset = predictor.history, max(onset, predictor.history.end - config.window)
        before = history.between(max(onset - config.window, self.test.counted_from), onset)
        after = history.between(onset, history.end)
        return has_moved(before, after, predictor.scaling, self.test.reference)

    def _is_relabelled(
        self, onset: int, test: SequentialTest, config: Config, predictor: Predictor
    ) -> bool:
        history = predictor.history
        before = history.between(max(onset - config.window, test.concept_start), onset)
        after = history.between(onset, history.end)
        return is_relabelled(before, after, predictor.space, test.reference)

    def _acted_on(self, alarm: Alarm, config: Config, predictor: Predictor) -> Alarm:
        history = predictor.history
        if alarm.kind == "change":
            self.suspects = []
            self.aadd.restart()
            self.last_change = history.end
            predictor.start_concept(alarm.onset)
            self.test = self.test.restarted(predictor)
        elif alarm.reading.detector == "sequential":
            self.test = self.test.restarted(predictor)
        elif any(suspect.alarm is alarm for suspect in self.suspects):
            alarm.test = copy_of(self.test)  # which goes on without it
        return alarm


def _odds_against(score: float) -> float:
    """A score in standard errors, on the readings' scale."""
    return -math.log10(max(math.erfc(max(score, 0) / math.sqrt(2)), 1e-99))
