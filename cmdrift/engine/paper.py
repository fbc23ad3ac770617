"""An alarm's onset and kind, and an episode's confirmation and end, under the `paper` profile.

The papers have alarms but no events, so these rules are ours. They stay fixed, so that a result
obtained with this profile can be repeated.
"""

from dataclasses import dataclass, field
from typing import Self

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.paper.cells import CellTest
from cmdrift.detectors.statistics.paper.kinds import has_moved, is_relabelled, rows_before_move
from cmdrift.engine.alarms import Alarm
from cmdrift.engine.episodes import CHECK_EVERY, LONGEST, OpenEpisode
from cmdrift.engine.output import DetectorReading
from cmdrift.learners.predictor import Predictor
from cmdrift.numeric.neighbors import Points
from cmdrift.state.storage import copy_of

HINT, CONFIRMING, PROMISING = 1000.0, 10_000.0, 3.0  # likelihood ratios of more errors
CONFIRMING_SCORE = 5.0  # high, as w_p was picked for being unlike the rows after it
SOONEST_RETRIAL, MOST_SUSPECTS, FEWEST_ROWS = 50, 2, 20


@dataclass
class Suspect:
    """More errors, but P(x) moved too. Later rows may yet show that the labels changed."""

    alarm: Alarm
    due: int


@dataclass
class PaperJudge:
    test: CellTest
    start: int = 0  # it looks no further back
    suspects: list[Suspect] = field(default_factory=list)

    @classmethod
    def untrained(cls, predictor: Predictor, start: int) -> Self:
        test = CellTest.untrained(predictor)
        if predictor.history.end:
            test.restart(predictor)
        test.concept_start = max(test.concept_start, start)
        return cls(test, start)

    def next_stop(self) -> int:
        return min([self.test.period_end, *(suspect.due for suspect in self.suspects)])

    def enter(self, rows: int, predictor: Predictor, episode: OpenEpisode | None) -> None:
        """Count the latest rows, in the trial of an unconfirmed change too."""
        self.test.enter(rows, predictor)
        if episode and episode.is_change and not episode.confirmed:
            _test_of(episode.alarm).enter(rows, predictor)

    def judged(
        self,
        reading: DetectorReading,
        sees_errors: bool,
        since: int,
        predictor: Predictor,
        window: int,
        episode: OpenEpisode | None,
    ) -> Alarm:
        """`since` is where the last change was noticed."""
        history, test, end = predictor.history, self.test, predictor.history.end
        if is_hinted := test.evidence() >= HINT:
            onset = max(test.onset(), end - window)
        elif sees_errors:
            onset = end - window // 2
        elif episode:  # it takes in an extension, wherever that began
            return Alarm(reading, end - 1, "extension", None, test)
        else:
            start = min(max(end - 2 * window, since), end - 2)
            onset = start + rows_before_move(history.between(start, end), predictor.scaling)
        onset = min(max(onset, since, self.start + 1), end - 1)
        alarm = Alarm(reading, onset, "extension", None, copy_of(test))
        if is_hinted or sees_errors:
            before = history.between(max(onset - window, test.counted_from), onset)
            moved = has_moved(
                before, history.between(onset, end), predictor.scaling, test.reference
            )
            if not moved or _is_relabelled(alarm, predictor, window):
                return alarm._replace(kind="change")
            if len(self.suspects) < MOST_SUSPECTS:
                self.suspects.append(Suspect(alarm, end + max(end - onset, SOONEST_RETRIAL)))
        return alarm

    def retried(self, since: int, predictor: Predictor, window: int) -> list[Alarm]:
        """The suspects that are due, and turn out to be changes."""
        end, changes = predictor.history.end, []
        for suspect in self.suspects:
            if suspect.due == end:
                alarm = suspect.alarm
                suspect.due += 2 * (end - alarm.onset)
                if alarm.onset >= since and _is_relabelled(alarm, predictor, window):
                    changes.append(alarm._replace(kind="change"))
        self.suspects = [s for s in self.suspects if s.due <= s.alarm.onset + window * 3 // 2]
        return changes[:1]

    def open(self, episode: OpenEpisode, predictor: Predictor, window: int) -> None:
        """Give a new episode its w_p and its trial. A change also restarts the test."""
        onset, test = episode.alarm.onset, copy_of(_test_of(episode.alarm))
        start = max(onset - window, min(test.concept_start, onset - FEWEST_ROWS), self.start)
        previous = predictor.history.between(start, onset)
        episode.previous = Scored.of(previous, onset - len(previous.labels))
        test.start_trial()
        episode.alarm = episode.alarm._replace(test=test)
        if episode.is_change:
            episode.deadline, self.suspects = episode.opened + window, []
            self.test.restart(predictor)

    def check(self, episode: OpenEpisode, predictor: Predictor, config: Config) -> None:
        """Confirm the episode if the rows since its opening show the same drift by themselves."""
        test, end, window = _test_of(episode.alarm), predictor.history.end, config.window
        episode.checked = episode.tried_from = end - (end - episode.opened) % CHECK_EVERY
        if not episode.is_change:
            previous = Points(episode.previous.features, episode.previous.labels.astype(int))
            later = predictor.history.latest(min(end - episode.opened, window))
            episode.confirmed = has_moved(
                previous, later, predictor.scaling, test.reference, CONFIRMING_SCORE
            )
        elif test.peak >= CONFIRMING:
            episode.confirmed = True
            episode.deadline = max(episode.alarm.onset + window, episode.opened + window // 2, end)
        elif end == episode.deadline and test.evidence() >= PROMISING:
            episode.deadline = min(end + window // 2, episode.opened + LONGEST * window)

    def widen(self, features: int, classes: int) -> None:
        for test in (self.test, *(_test_of(suspect.alarm) for suspect in self.suspects)):
            test.widen(features, classes)


def _test_of(alarm: Alarm) -> CellTest:
    assert alarm.test
    return alarm.test


def _is_relabelled(alarm: Alarm, predictor: Predictor, window: int) -> bool:
    history, onset, test = predictor.history, alarm.onset, _test_of(alarm)
    before = history.between(max(onset - window, test.concept_start), onset)
    return is_relabelled(
        before, history.between(onset, history.end), predictor.space, test.reference
    )
