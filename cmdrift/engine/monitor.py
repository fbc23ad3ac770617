"""Runs the detectors on their schedules, and decides what kind of drift each alarm shows."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from cmdrift.config.method import Config
from cmdrift.detectors import Context, Detector, budget_share, detector_class
from cmdrift.detectors.statistics.cusum import UNTRAINED_ROWS, SequentialTest
from cmdrift.detectors.statistics.kinds import is_relabelled, onset_of_move
from cmdrift.engine.output import DetectorReading
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import State
from cmdrift.results import Kind
from cmdrift.state.storage import copy_of, restored

Timer = Callable[[str], AbstractContextManager[object]]

HINT = 1000.0  # evidence of more errors that backs any detector's alarm
SOONEST_RETRIAL = 50
MOST_SUSPECTS = 2


@dataclass
class Alarm:
    reading: DetectorReading
    onset: int
    kind: Kind
    test: SequentialTest  # as it stood at the alarm


@dataclass
class Suspect:
    """More errors, but P(x) moved too. Later rows may yet show that the labels changed."""

    alarm: Alarm
    due: int


@dataclass
class DriftMonitor:
    test: SequentialTest  # runs whichever detectors are on, as it also judges their alarms
    last_change: int = 0  # where it was noticed; no detector looks further back
    suspects: list[Suspect] = field(default_factory=list)
    detectors: dict[str, Detector] = field(default_factory=dict, init=False)

    def start_detectors(self, config: Config, predictor: Predictor, stored: State) -> None:
        """Those that the settings name: from their stored state, or else untrained."""
        self.detectors = {
            name: restored(detector_class(name), stored[name])
            if name in stored
            else detector_class(name).untrained(self.last_change, predictor)
            for name in config.detectors
        }

    def error_limit(self, config: Config) -> float:
        """The evidence of the sequential test at which `alarms` must be called at once."""
        limits = (each.error_limit(_rate(config, name)) for name, each in self.detectors.items())
        return min(limits, default=math.inf)

    def next_stop(self, config: Config, position: int) -> int:
        """Where `alarms` must next be called."""
        periods = (detector.period(config) for detector in self.detectors.values())
        stops = [position + period - position % period for period in periods]
        return min([self.test.period_end, *stops, *(suspect.due for suspect in self.suspects)])

    def alarms(
        self, config: Config, predictor: Predictor, timer: Timer, readings: list[DetectorReading]
    ) -> Iterator[Alarm]:
        """Do what is due after the latest row."""
        end = predictor.history.end
        for name in config.detectors:
            detector, rate = self.detectors[name], _rate(config, name)
            if end % detector.period(config) and self.test.peak < detector.error_limit(rate):
                continue
            context = Context(config, predictor, self.test, rate)
            with timer(name):
                evidence = detector.test(context)
            if evidence is None:
                continue
            readings.append(DetectorReading(name, end - 1, evidence.value, evidence.threshold))
            if evidence.value >= evidence.threshold:
                alarm = self._judged(readings[-1], evidence.errors_since, config, predictor)
                if alarm.kind == "change":
                    self._start_concept(alarm.onset, config, predictor)
                else:
                    detector.after_extension(context)
                yield alarm
        yield from self._retried_suspects(config, predictor)
        if end == self.test.period_end == UNTRAINED_ROWS:
            self.test.restart(predictor)
        elif end == self.test.period_end:
            self.test.end_period(predictor)

    def widen(self, features: int, classes: int) -> None:
        for detector in self.detectors.values():
            detector.widen(features, classes)
        for test in (self.test, *(suspect.alarm.test for suspect in self.suspects)):
            test.widen(features, classes)

    def _judged(
        self, reading: DetectorReading, onset: int | None, config: Config, predictor: Predictor
    ) -> Alarm:
        """An alarm's onset and kind. `onset` is None if the detector saw no rise in errors."""
        history, test, end = predictor.history, self.test, predictor.history.end
        if test.evidence() >= HINT:
            onset = max(test.onset(), end - config.window)
        has_more_errors = onset is not None
        if onset is None:
            start = min(max(end - 2 * config.window, self.last_change), end - 2)
            onset = start + onset_of_move(history.between(start, end), predictor.scaling)
        onset = min(max(onset, self.last_change, 1), end - 1)
        alarm = Alarm(reading, onset, "extension", copy_of(test))
        if has_more_errors:
            moved = test.has_moved(onset, predictor, config.window)
            if not moved or _is_relabelled(alarm, config, predictor):
                alarm.kind = "change"
            elif len(self.suspects) < MOST_SUSPECTS:
                self.suspects.append(Suspect(alarm, end + max(end - onset, SOONEST_RETRIAL)))
        return alarm

    def _retried_suspects(self, config: Config, predictor: Predictor) -> Iterator[Alarm]:
        end = predictor.history.end
        for suspect in [suspect for suspect in self.suspects if suspect.due == end]:
            alarm = suspect.alarm
            suspect.due += 2 * (end - alarm.onset)
            if alarm.onset >= self.last_change and _is_relabelled(alarm, config, predictor):
                alarm.kind = "change"
                self._start_concept(alarm.onset, config, predictor)
                yield alarm
        longest = config.window * 3 // 2
        self.suspects = [each for each in self.suspects if each.due <= each.alarm.onset + longest]

    def _start_concept(self, onset: int, config: Config, predictor: Predictor) -> None:
        """After a change, everything starts afresh."""
        self.suspects, self.last_change = [], predictor.history.end
        predictor.start_concept(onset)
        self.test.restart(predictor)
        self.start_detectors(config, predictor, {})


def _rate(config: Config, detector: str) -> float:
    return budget_share(detector, config.detectors) / config.false_alarm_interval


def _is_relabelled(alarm: Alarm, config: Config, predictor: Predictor) -> bool:
    history, onset = predictor.history, alarm.onset
    before = history.between(max(onset - config.window, alarm.test.concept_start), onset)
    after = history.between(onset, history.end)
    return is_relabelled(before, after, predictor.space, alarm.test.reference)
