"""An episode groups the alarms of one drift. It opens, may be confirmed, and closes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.cusum import SequentialTest
from cmdrift.detectors.statistics.kinds import has_moved
from cmdrift.engine.monitor import Alarm
from cmdrift.engine.output import LocatedRegion, Transition
from cmdrift.learners.network import logits_of, top_classes
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.arrays import Flags, Floats, Ints, grown
from cmdrift.numeric.neighbors import Points, as_columns, pooled
from cmdrift.region import Membership
from cmdrift.region.cmdrdi import discrepancy_density
from cmdrift.region.contrast import changed_region, extended_region
from cmdrift.region.rules import rules_of
from cmdrift.results import Status
from cmdrift.state.storage import copy_of

CHECK_EVERY = 50
CONFIRMING_RATIO = 10_000.0
CONFIRMING_SCORE = 5.0  # high, as w_p was picked for being unlike the rows after it
PROMISING_RATIO = 3.0  # a trial that has come this far gets more time
LONGEST_TRIAL, LONGEST_EXTENSION = 3, 10  # in windows
FEWEST_ROWS = 20


@dataclass
class OpenEpisode:
    number: int
    alarm: Alarm  # its sequential test, frozen, goes on as the trial of a change
    previous: Points  # w_p: the window that ends at the onset
    opened: int
    deadline: int
    confirmed: bool = False

    @classmethod
    def of(cls, number: int, alarm: Alarm, config: Config, predictor: Predictor) -> Self:
        alarm, history = copy_of(alarm), predictor.history
        onset = alarm.onset
        start = min(alarm.test.concept_start, onset - FEWEST_ROWS)
        alarm.test.start_trial()
        previous = history.between(max(onset - config.window, start), onset)
        episode = cls(number, alarm, previous, history.end, history.end + config.window)
        episode.note_alarm(config, history.end)
        return episode

    @property
    def is_change(self) -> bool:
        return self.alarm.kind == "change"

    def previous_positions(self) -> Ints:
        return np.arange(self.alarm.onset - len(self.previous.labels), self.alarm.onset)

    def next_stop(self, position: int) -> int:
        next_check = position + CHECK_EVERY - (position - self.opened) % CHECK_EVERY
        return self.deadline if self.confirmed else min(next_check, self.deadline)

    def note_alarm(self, config: Config, position: int) -> None:
        """An extension stays open past CM-DD's next test, which may show that it goes on."""
        if not self.is_change:
            quiet = position + config.window + config.stride // 2
            self.deadline = min(quiet, self.opened + LONGEST_EXTENSION * config.window)

    def trial(self) -> SequentialTest | None:
        """The test that later rows must enter, while a change awaits confirmation."""
        return self.alarm.test if self.is_change and not self.confirmed else None

    def check(self, config: Config, predictor: Predictor) -> None:
        """Confirm the episode if the rows since its opening show the same drift by themselves."""
        trial, end, window = self.alarm.test, predictor.history.end, config.window
        if not self.is_change:
            later = predictor.history.latest(min(end - self.opened, window))
            self.confirmed = has_moved(
                self.previous, later, predictor.scaling, trial.reference, CONFIRMING_SCORE
            )
        elif trial.peak >= CONFIRMING_RATIO:
            self.confirmed = True
            self.deadline = max(self.alarm.onset + window, self.opened + window // 2, end)
        elif end == self.deadline and trial.evidence() >= PROMISING_RATIO:
            self.deadline = min(end + window // 2, self.opened + LONGEST_TRIAL * window)

    def transition(self, status: Status, position: int) -> Transition:
        alarm, (detector, _, evidence, threshold) = self.alarm, self.alarm.reading
        return Transition(
            self.number,
            status,
            alarm.kind,
            detector,
            position,
            alarm.onset,
            evidence,
            threshold,
            self.confirmed,
        )

    def locate(
        self, config: Config, predictor: Predictor, end: int, final: bool
    ) -> tuple[LocatedRegion, Membership]:
        """Compare w_p with w_c: the rows from the onset up to `end`, or the last window of them."""
        start = max(self.alarm.onset, end - config.window)
        previous, current = self.previous, predictor.history.between(start, end)
        region, inside, expected = self._region(current, config, predictor)
        points = pooled(previous, current)
        is_current = np.arange(len(points.labels)) >= len(previous.labels)
        groups, conflicts = inside.astype(np.int64), np.zeros(0, np.bool_)
        if self.is_change:
            if expected is None:
                logits = logits_of(self.alarm.test.reference, points.columns.T.copy())
                expected = top_classes(logits)[0]
            groups *= 1 + expected
            conflicts = (inside & (expected != points.labels))[is_current]
        origin, center = predictor.origin, predictor.scaling.center.copy()
        columns, boxes = rules_of(points, is_current, groups, predictor.scaling, origin)

        def contains(X: Floats) -> Flags:
            known = X[:, : len(origin)] - origin
            return region(as_columns(np.where(np.isfinite(known), known, center)))

        located = LocatedRegion(
            self.number,
            self.alarm.kind,
            predictor.history.end - 1,
            final,
            predictor.rows_of(previous, self.previous_positions()),
            predictor.rows_of(current, np.arange(start, end)),
            inside[~is_current],
            inside[is_current],
            start + np.flatnonzero(conflicts),
            columns,
            boxes,
            contains,
        )
        return located, region

    def widen(self, features: int, classes: int) -> None:
        self.alarm.test.widen(features, classes)
        self.previous = self.previous._replace(columns=grown(self.previous.columns, features))

    def _region(
        self, current: Points, config: Config, predictor: Predictor
    ) -> tuple[Membership, Flags, Ints | None]:
        """The region, the windows' rows in it and, if known by now, their old concept's class."""
        if config.region == "cmdrdi":
            region = discrepancy_density(self.previous, current, predictor.space, config).contains
            return region, region(pooled(self.previous, current).columns), None
        if self.is_change:
            models = self.alarm.test.reference, copy_of(predictor.tracker.mean)
            contrast = changed_region(self.previous, current, models, predictor.scaling)
        else:
            contrast = extended_region(self.previous, current, predictor.scaling)
        return contrast.contains, contrast.marked, contrast.expected
