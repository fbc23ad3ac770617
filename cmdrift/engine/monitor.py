"""Runs the detectors on their schedules, and decides what kind of drift each alarm shows."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from cmdrift.config.method import Config
from cmdrift.detectors import Context, Detector, budget_share, detector_class
from cmdrift.detectors.statistics.scan import LONGEST_PERIOD, SegmentScan
from cmdrift.detectors.statistics.score_errors import PERIOD, ErrorRun, ScoreErrors
from cmdrift.detectors.statistics.twins import relabelling
from cmdrift.engine.alarms import (
    HINT,
    Alarm,
    Relabelling,
    failure,
    is_new_territory,
    move,
    scored_change,
)
from cmdrift.engine.episodes import OpenEpisode
from cmdrift.engine.escapes import latest_escape
from cmdrift.engine.output import DetectorReading
from cmdrift.engine.paper import PaperJudge
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import State
from cmdrift.state.storage import restored

Timer = Callable[[str], AbstractContextManager[object]]

SOONEST_JUDGEMENT = 25  # rows, for detectors that test at every row


@dataclass
class DriftMonitor:
    scan: SegmentScan  # runs whichever detectors are on, as it also judges their alarms
    last_change: int = 0  # where it was confirmed; no detector looks further back
    judged_at: int = 0
    failed_at: int = 0  # the last alarm of more errors whose cause could not be told
    suspended_until: int = 0  # the first row after a biased sample, or 0 once that has come
    paper: PaperJudge | None = None  # under that profile, it judges the alarms instead
    scores: ScoreErrors | None = None  # if records carry the user's score
    detectors: dict[str, Detector] = field(default_factory=dict, init=False)
    relabelling: Relabelling = field(default_factory=lambda: relabelling, init=False)

    def start_detectors(self, config: Config, predictor: Predictor, stored: State) -> None:
        """Those that the settings name: from their stored state, or else untrained."""
        self.detectors = {
            name: restored(detector_class(name), stored[name])
            if name in stored
            else detector_class(name).untrained(self.last_change, predictor)
            for name in config.detectors
        }

    def error_limit(self, config: Config) -> float:
        """The scan's strength at which `alarms` must be called at once."""
        limits = (
            each.error_limit(false_alarm_rate(config, name))
            for name, each in self.detectors.items()
        )
        return math.inf if self.suspended_until else min(limits, default=math.inf)

    def next_stop(self, config: Config, position: int) -> int:
        """Where `alarms` must next be called."""
        periods = (detector.period(config) for detector in self.detectors.values())
        stops = [self.scan.period_end, *(position + p - position % p for p in periods)]
        if self._has_scores(config, position):
            stops.append(position + PERIOD - position % PERIOD)
        return min([*stops, self.paper.next_stop()] if self.paper else stops)

    def add_scores(self, errors: ErrorRun) -> None:
        """Of the rows that are to be learnt next."""
        if self.scores:
            self.scores.add(errors)
        else:
            self.scores = ScoreErrors(errors)

    def _has_scores(self, config: Config, position: int) -> bool:
        """They are evidence for the sequential test."""
        is_on = "sequential" in config.detectors and not (self.paper or self.suspended_until)
        return bool(self.scores and self.scores.errors.start < position and is_on)

    def _scored_alarm(
        self, scores: ScoreErrors, episode: OpenEpisode | None, config: Config
    ) -> Alarm | None:
        scan, limit = self.scan, max(self.error_limit(config), HINT)
        is_on_trial = episode and episode.is_change and not episode.confirmed
        proposal = scores.proposal(scan, 0 if is_on_trial else scores.spent)
        if not proposal or proposal.strength < limit:
            return None
        if episode and (
            episode.has_on_trial(proposal.segment, scan)
            or episode.is_trying(proposal.segment, proposal.onset, scan)
        ):
            return None
        odds = (value / math.log(10) for value in (proposal.strength, limit))
        alarm = scored_change(
            DetectorReading("sequential", scan.end - 1, *odds), proposal, scan, self.relabelling
        )
        scores.spent = scan.end if alarm else scores.spent
        return alarm

    def _readings(
        self, config: Config, predictor: Predictor, timer: Timer
    ) -> Iterator[tuple[DetectorReading, bool]]:
        """The tests that are due after the latest row, and whether each saw more errors."""
        end = self.scan.end
        for name in () if self.suspended_until else config.detectors:
            detector, rate = self.detectors[name], false_alarm_rate(config, name)
            if end % detector.period(config) == 0 or self.scan.peak >= detector.error_limit(rate):
                with timer(name):
                    evidence = detector.test(Context(config, predictor, self.scan, rate))
                if evidence:
                    yield DetectorReading(name, end - 1, *evidence[:2]), evidence.sees_errors

    def alarms(
        self,
        config: Config,
        predictor: Predictor,
        timer: Timer,
        readings: list[DetectorReading],
        episode: Callable[[], OpenEpisode | None],
    ) -> Iterator[Alarm]:
        """Do what is due after the latest row. Each alarm may change which episode is open."""
        paper, window = self.paper, config.window
        yield from self._escape(config)
        # By then its stops are planned, wherever a restart fell.
        if self.scores and self._has_scores(config, self.scan.end - LONGEST_PERIOD):
            is_due = self.scan.end % PERIOD == 0
            if tried := episode():
                tried.back_by(self.scores, self.scan)
            if is_due and (alarm := self._scored_alarm(self.scores, tried, config)):
                readings.append(alarm.reading)
                yield alarm
        for reading, sees_errors in self._readings(config, predictor, timer):
            readings.append(reading)
            if reading.evidence < reading.threshold:
                continue
            if paper:
                yield paper.judged(
                    reading, sees_errors, self.last_change, predictor, window, episode()
                )
            elif alarm := self._judged(reading, sees_errors, episode(), config):
                yield alarm
        if paper:
            yield from paper.retried(self.last_change, predictor, window)
            if self.scan.end == paper.test.period_end:
                paper.test.end_period(predictor)
        if self.scan.end == self.scan.period_end:
            self.scan.end_period(config)

    def _escape(self, config: Config) -> Iterator[Alarm]:
        """It goes with AADD's test, and comes first, so that its episode takes in the others."""
        aadd, end = self.detectors.get("aadd"), self.scan.end
        is_due = (
            aadd and not (self.paper or self.suspended_until) and end % aadd.period(config) == 0
        )
        if is_due and (found := latest_escape(self.scan)):
            threshold = -math.log10(false_alarm_rate(config, "aadd"))
            if found.evidence >= threshold and found.onset > self.last_change:
                reading = DetectorReading("aadd", end - 1, found.evidence, threshold)
                yield Alarm(reading, found.onset, "extension", None)

    def _judged(
        self,
        reading: DetectorReading,
        sees_errors: bool,
        episode: OpenEpisode | None,
        config: Config,
    ) -> Alarm | None:
        """What a reading above its threshold shows, if anything."""
        scan, is_scan = self.scan, self.scan.is_alarmed and sees_errors
        if not is_scan and self.judged_at < scan.end < self.judged_at + SOONEST_JUDGEMENT:
            return None
        self.judged_at = scan.end
        least = max(self.error_limit(config), HINT) if is_scan else HINT
        proposal = scan.proposal(2 * config.window)
        if episode and episode.is_trying(proposal.segment, proposal.onset, scan):
            return None
        if proposal.strength >= HINT and (
            alarm := failure(reading, proposal, least, scan, self.relabelling)
        ):
            if alarm.kind == "extension":
                if alarm.onset < self.failed_at and not episode:
                    return None  # it has had its episode
                self.failed_at = scan.end
            return alarm
        if sees_errors:
            return None
        alarm = move(reading, self.last_change, scan, config)
        return alarm if episode or is_new_territory(alarm.onset, scan, config) else None

    def start_concept(self, onset: int, config: Config, predictor: Predictor) -> None:
        """After a confirmed change, all starts afresh but what the detectors know to be usual."""
        self.last_change, earlier = self.scan.end, self.detectors
        self.scan.restart(onset, config)
        self.start_detectors(config, predictor, {})
        for name, detector in self.detectors.items():
            detector.scores = earlier[name].scores

    def resume(self, config: Config, predictor: Predictor) -> None:
        """Start as on a new stream. Rows before a biased sample lack what it holds too much of."""
        features, start = len(predictor.origin), self.scan.end
        self.scan = SegmentScan.untrained(features, predictor.classes, config.seed, start)
        self.last_change, self.suspended_until = start, 0
        self.start_afresh(config, predictor)

    def start_afresh(self, config: Config, predictor: Predictor) -> None:
        """Give a new scan its detectors."""
        self.paper = PaperJudge.untrained(predictor, self.scan.start) if config.is_paper else None
        self.start_detectors(config, predictor, {})

    def widen(self, features: int, classes: int) -> None:
        self.scan.widen(features, classes)
        for part in (*self.detectors.values(), self.paper):
            if part:
                part.widen(features, classes)


def false_alarm_rate(config: Config, detector: str) -> float:
    return budget_share(detector, config.detectors) / config.false_alarm_interval
