"""An episode groups the alarms of one drift. It opens, may be confirmed, and closes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.moves import are_unseen, has_moved
from cmdrift.detectors.statistics.rates import share_rise
from cmdrift.detectors.statistics.reference import Reference, trained_on
from cmdrift.detectors.statistics.scan import SegmentScan, recent_rows
from cmdrift.detectors.statistics.score_errors import ScoreErrors
from cmdrift.detectors.statistics.segments import Segment, Task, covered, search
from cmdrift.engine.alarms import STEADY_MARGIN, Alarm, Relabelling, Trial, is_class_wide
from cmdrift.engine.escapes import escapes_at
from cmdrift.region.boxes import STARTS
from cmdrift.region.definition import extended_region
from cmdrift.state.storage import copy_of

CHECK_EVERY = 50
CONFIRMING, PROMISING = 10.0, 2.0  # log odds; a trial that is promising gets more time
LATER_TWINS, ALL_TWINS = 7.0, 25.0  # log odds; later rows may have moved too far to have any
DECISIVE_TWINS = 40.0  # they confirm a trial that is only promising
# If the user's score confirms a rise: the later rows' odds by the reference, and all rows' twins.
BACKED_CONFIRMING, BACKED_TWINS = 4.0, 6.0
SAME_ROWS = 0.7  # of the rows in either of two segments
LONGEST, LONGEST_UNDER_PAPER = 3, 10  # windows; the paper's thresholds alarm all the time
EARLIER_ROWS = 2500
SHARED_LATER, SHARED_AT_ONCE = 1 / 3, 0.1  # of another change's errors, by when it began


@dataclass
class OpenEpisode:
    number: int
    alarm: Alarm
    reference: Reference  # as it stood at the alarm
    previous: Scored  # w_p: the window that ends at the onset
    concept_start: int  # of the concept before the onset
    opened: int
    deadline: int
    checked: int
    tried_from: int
    evidence: float = 0.0  # of the rows since then
    confirmed: bool = False
    backing: float = 0.0  # the same rows' evidence, by the user's score

    @classmethod
    def of(cls, number: int, alarm: Alarm, config: Config, scan: SegmentScan) -> Self:
        onset, end = alarm.onset, scan.end
        start = min(scan.concept_start, onset - 1)
        first = max(onset - config.window, start, end - recent_rows(config))
        previous = scan.memory.between(first, onset)
        deadline = end + max(config.window, end - onset)
        if alarm.kind == "extension":
            deadline = end + config.window + config.stride // 2
        return cls(number, alarm, copy_of(scan.reference), previous, start, end, deadline, end, end)

    @property
    def is_change(self) -> bool:
        return self.alarm.kind == "change"

    def next_stop(self) -> int:
        patience = 0 if self.backing >= CONFIRMING else (self.checked - self.tried_from) // 5
        next_check = self.checked + max(CHECK_EVERY, patience)
        return self.deadline if self.confirmed else min(next_check, self.deadline)

    def is_trying(self, segment: Segment, onset: int, scan: SegmentScan) -> bool:
        """Whether a sound trial is under way, of a change that may explain a segment."""
        is_trial = self.is_change and not self.confirmed and not self.is_stalled()
        return is_trial and onset < self.opened and not self._is_apart(segment, onset, scan)

    def has_on_trial(self, segment: Segment, scan: SegmentScan) -> bool:
        """Whether it is an unconfirmed change in much the same segment."""
        if self.confirmed or not (self.is_change and self.alarm.trial):
            return False
        columns = scan.memory.between(self.alarm.onset, scan.end).columns
        ours, theirs = (covered(columns, [each]) for each in (self.alarm.trial.segment, segment))
        return bool((ours & theirs).sum() > SAME_ROWS * (ours | theirs).sum())

    def gives_way_to(self, alarm: Alarm, scan: SegmentScan) -> bool:
        """Whether an alarm shows something worse than this episode, or another change."""
        if alarm.test:
            return alarm.kind == "change"
        if not (self.is_change or alarm.severity) and escapes_at(alarm.onset, scan):
            return not escapes_at(self.alarm.onset, scan)
        if not (self.alarm.trial and alarm.trial and self.is_change and alarm.kind == "change"):
            return alarm.severity > self.alarm.severity
        is_older = self.is_stalled() and scan.end - alarm.onset > 2 * (scan.end - self.alarm.onset)
        return self.confirmed or is_older or self._is_apart(alarm.trial.segment, alarm.onset, scan)

    def take_in(self, alarm: Alarm, config: Config, scan: SegmentScan) -> None:
        """An extension stays open past CM-DD's next test, which may show that it goes on.

        A change whose trial is going nowhere starts another, in the segment of the later alarm.
        """
        position, windows = scan.end, LONGEST_UNDER_PAPER if config.is_paper else LONGEST
        longest = self.opened + windows * config.window
        if not self.is_change:
            quiet = position + config.window + config.stride // 2
            self.deadline = max(min(quiet, longest), self.deadline)
        elif alarm.kind == "change" and self.is_stalled():
            self.alarm, self.backing = self.alarm._replace(trial=alarm.trial), 0.0
            self.reference, self.tried_from, self.checked = (
                copy_of(scan.reference),
                position,
                position,
            )
            self.deadline = max(
                self.deadline, position + max(config.window, position - alarm.onset)
            )

    def compared(self, scan: SegmentScan, end: int) -> tuple[Scored, Scored]:
        """The rows before and since the onset, as this episode's reference sees them."""
        most = EARLIER_ROWS if self.alarm.trial else 0
        before = scan.memory.between(self.concept_start, self.alarm.onset, most)
        if len(before.labels) < len(self.previous.labels):
            before = copy_of(self.previous)
        return self.reference.scored_in_place(before), self._since_onset(scan, end)

    def back_by(self, scores: ScoreErrors, scan: SegmentScan) -> None:
        """Weigh the rows on trial by the user's score. If that is news, check them at once."""
        if self.confirmed or not (self.is_change and self.alarm.trial):
            return
        spans = (self.concept_start, self.alarm.onset), (self.tried_from, scan.end)
        before, later = (
            scan.memory.between(*span).within(self.alarm.trial.segment) for span in spans
        )
        was, self.backing = self.backing, scores.evidence(before, later, scan.end, STEADY_MARGIN)
        if self.backing >= CONFIRMING and self.backing > was:
            self.checked = scan.end + 1 - CHECK_EVERY

    def check(self, config: Config, scan: SegmentScan, relabelling: Relabelling) -> None:
        """Confirm the episode if the rows since its opening show the same drift by themselves."""
        end, onset, trial, memory = scan.end, self.alarm.onset, self.alarm.trial, scan.memory
        self.checked, later = end, memory.between(self.tried_from, end)
        if trial is None:
            first = memory.between(onset, self.opened, config.window).features
            region = extended_region(self.previous.features, first)
            inside = (region.contains(rows.features) for rows in (self.previous, later))
            evidence = share_rise(*(n for flags in inside for n in (flags.sum(), len(flags))))
        else:
            evidence = trial.evidence(self.reference.scored_in_place(later), trial.margin)
        self.evidence, self.confirmed = evidence, evidence >= CONFIRMING
        after = cache(partial(self._since_onset, scan, end))

        def twins(segment: Segment, since: int) -> float:
            """The odds of a relabelling, from the rows since a position."""
            before = memory.between(self.concept_start, onset)
            return relabelling(before, after(), segment, self.reference.relevance, since)

        if self.confirmed and self.is_change and trial:
            self.confirmed = self._is_relabelled(trial.segment, after(), twins)
        is_backed = self.backing >= CONFIRMING and evidence >= BACKED_CONFIRMING
        if trial and is_backed and not self.confirmed:
            self.confirmed = twins(trial.segment, 0) >= BACKED_TWINS
        is_moving = trial and trial.margin == 1 and self.is_change
        if trial and is_moving and evidence >= PROMISING and not self.confirmed:
            # Where errors wobble much, or the first segment was a poor guess, twins see more.
            worst = _worst_segment(after(), scan)
            self.confirmed = (
                not is_class_wide(worst)
                and twins(worst, 0) >= DECISIVE_TWINS
                and twins(worst, self.tried_from) >= LATER_TWINS
            )
        evidence = max(evidence, self.backing)
        if self.confirmed and self.is_change:
            self.deadline = max(onset + config.window, end + config.window // 2)
        elif self.is_change and end == self.deadline and evidence >= PROMISING:
            longest = self.opened + LONGEST * max(config.window, self.opened - onset)
            self.deadline = max(min(end + config.window // 2, longest), end)

    def retrain(self, config: Config, scan: SegmentScan) -> None:
        """Make up for a reference that was lost, from w_p, and find the segment again."""
        old, classes = self.previous, len(scan.reference.risks)
        self.reference = reference = trained_on(old, classes, config.seed)
        if self.is_change or self.alarm.trial:
            worst = _worst_segment(self._since_onset(scan, scan.end), scan)
            trial = Trial.of(worst, reference.scored(old), reference, "moved")
            self.alarm = self.alarm._replace(trial=trial)

    def widen(self, features: int, classes: int) -> None:
        self.reference = self.reference.widened(features, classes)
        self.previous = self.previous.widened(features)
        if self.alarm.test:
            self.alarm.test.widen(features, classes)

    def is_stalled(self) -> bool:
        """Whether the trial would need more than three times as long again."""
        return self.checked > self.tried_from and max(self.evidence, self.backing) < CONFIRMING / 4

    def _is_apart(self, segment: Segment, onset: int, scan: SegmentScan) -> bool:
        """Whether few of a segment's errors since an onset are in the segment on trial."""
        if self.alarm.trial is None:
            return False
        if onset < self.opened + CHECK_EVERY and is_class_wide(self.alarm.trial.segment):
            return False  # labels that swap show in one class after another
        rows = scan.memory.between(onset, scan.end).within(segment)
        shared = np.count_nonzero(rows.within(self.alarm.trial.segment).is_error)
        most = SHARED_LATER if onset >= self.opened else SHARED_AT_ONCE
        return bool(shared < most * np.count_nonzero(rows.is_error))

    def _is_relabelled(
        self, segment: Segment, after: Scored, twins: Callable[[Segment, int], float]
    ) -> bool:
        old = self.previous.features
        is_moved = has_moved(old, after.features[:, -500:], self.reference.knots)
        if not (is_moved or are_unseen(old, after.errors_within(segment))):
            return True
        return twins(segment, self.tried_from) >= LATER_TWINS or twins(segment, 0) >= ALL_TWINS

    def _since_onset(self, scan: SegmentScan, end: int) -> Scored:
        return self.reference.scored_in_place(scan.memory.between(self.alarm.onset, end))


def _worst_segment(rows: Scored, scan: SegmentScan) -> Segment:
    return search(Task(rows.columns, rows.gains(), scan.tracks.costs, 0, True), STARTS).segment
