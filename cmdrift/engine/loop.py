"""The whole method on numeric rows: predict, detect, locate, filter and learn.

Rows are taken in runs that end wherever something is due. All schedules count rows, so the
results do not depend on how a stream is split into calls.
"""

from bisect import bisect_right
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from cmdrift.config.method import Config
from cmdrift.engine.episodes import Episode
from cmdrift.engine.kernel import Lookout, learn_run
from cmdrift.engine.monitor import Alarm, Timer, Watch, alarm_limit
from cmdrift.engine.output import Findings, Publication
from cmdrift.engine.repair import admit_latest, repair, repair_by_cmdrdi
from cmdrift.learners.knn import LONG_MEMORY
from cmdrift.learners.predictor import Predictor, checked
from cmdrift.learners.sample import is_among
from cmdrift.numeric.arrays import Floats, Ints, Rows, State
from cmdrift.numeric.compiled import Packed, pack
from cmdrift.numeric.history import History
from cmdrift.numeric.neighbors import Points, pooled
from cmdrift.results import Reason
from cmdrift.state.storage import restored, state_of


@dataclass
class Progress:
    episodes: int = 0
    version: int = 0
    published_at: int = 0
    published: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the sample then
    admitted_to: int = 0


@dataclass
class Parts:
    """All of a stream's state."""

    predictor: Predictor
    watch: Watch
    progress: Progress
    episode: Episode | None = None


class Asked(NamedTuple):
    """Rows without a label, each to be predicted when the stream reaches its position."""

    values: Floats
    positions: list[int]  # ascending
    answers: Ints  # filled in


def _rows_held(config: Config) -> int:
    return max(LONG_MEMORY, 3 * config.window)


class Engine:
    """One stream's method. Pass the warm-up rows to `learn` too, before any others."""

    def __init__(self, config: Config, start: Floats | Parts) -> None:
        if not isinstance(start, Parts):
            predictor = Predictor.untrained(config, start, _rows_held(config) + config.stride)
            start = Parts(predictor, Watch.untrained(predictor), Progress())
        self.config, self._parts = config, start
        self._predictor, self._history = start.predictor, start.predictor.history
        self.timer: Timer = nullcontext
        self._stop, self._limit = self._next_stop(), alarm_limit(config)
        self._lookout: Packed[Lookout] | None = None

    @classmethod
    def from_state(cls, config: Config, state: State) -> Self:
        parts = restored(Parts, state)
        history = parts.predictor.history
        windows = pooled(restored(Points, state["w_p"]), restored(Points, state["w_c"]))
        history.buffer = pooled(history.buffer, windows)
        history.end += len(windows.labels)
        history.reserve(_rows_held(config) + config.stride)
        return cls(config, parts)

    def state(self) -> State:
        """Plain data, with the two windows apart under `w_p` and `w_c`."""
        history, (start, middle, end) = self._history, self._window_edges()
        older = History(history.between(history.first, start), history.first, start)
        state: State = state_of(
            replace(self._parts, predictor=replace(self._predictor, history=older))
        )
        state["w_p"] = state_of(history.between(start, middle))
        state["w_c"] = state_of(history.between(middle, end))
        return state

    @property
    def position(self) -> int:
        return self._history.end

    @property
    def version(self) -> int:
        return self._parts.progress.version

    @property
    def open_episodes(self) -> int:
        return int(self._parts.episode is not None)

    def predict(self, X: Floats) -> Ints:
        return self._predictor.predict(X)

    def answer(self, X: Floats) -> Ints:
        """As `predict`, but -1 in the warm-up, and blind to columns that no learnt row has had."""
        if not self.version:
            return np.full(len(X), -1)
        return self._predictor.predict(X[:, : len(self._predictor.origin)])

    def predict_proba(self, X: Floats) -> Floats:
        return self._predictor.predict_proba(X)

    def sample_rows(self) -> Rows:
        return self._predictor.rows_of(*self._predictor.sample.enabled())

    def retained(self) -> Ints:
        """Every position that a later finding may name, ascending."""
        parts = self._parts
        older = [self._predictor.sample.standing.positions, parts.progress.published]
        older += [parts.episode.previous_positions()] if parts.episode else []
        named, first = np.sort(np.concatenate(older)), self._history.first
        is_new = np.diff(named, prepend=-1) > 0
        return np.append(named[is_new & (named < first)], np.arange(first, self.position))

    def learn(self, X: Floats, y: Ints, asked: Asked | None = None) -> Findings:
        """Predict each row, then learn its label. Classes and columns may be new at any row."""
        findings, start, first = Findings(np.empty(len(y), np.int64)), self.position, 0
        X, y = checked(X, max(X.shape[1], len(self._predictor.origin))), np.array(y, np.int64)
        while asked and first < len(asked.positions):
            position = asked.positions[first]
            self._learn_rows(X, y, range(self.position - start, position - start), findings)
            end = bisect_right(asked.positions, position, first)
            asked.answers[first:end] = self.answer(asked.values[first:end])
            first = end
        self._learn_rows(X, y, range(self.position - start, len(y)), findings)
        return findings

    def _learn_rows(self, X: Floats, y: Ints, rows: range, findings: Findings) -> None:
        if rows and X.shape[1] > len(self._predictor.origin):
            self._widen(X.shape[1], self._predictor.classes)
        done = rows.start
        while done < rows.stop:
            run = slice(done, min(done + self._stop - self._history.end, rows.stop))
            predictions = findings.predictions[run]
            learnt = self._learn_run(X[run], y[run], predictions)
            done += learnt or self._learn_new_class(X[run][:1], y[run][:1], predictions)
            if not self._parts.progress.version:
                predictions.fill(-1)
            if self._history.end == self._stop or self._parts.watch.test.peak >= self._limit:
                self._do_what_is_due(findings)
                self._stop, self._lookout = self._next_stop(), None

    def _learn_run(self, X: Floats, y: Ints, predictions: Ints) -> int:
        """Predict and learn rows, up to an alarm or a new class. Return how many."""
        predictor, test, episode = self._predictor, self._parts.watch.test, self._parts.episode
        trial = episode and episode.trial()
        if self._lookout is None:
            scanners = test.scanner(), (trial or test).scanner()
            self._lookout = pack(Lookout(scanners[0], self._limit, scanners[1], bool(trial)))
        rows, peak, trial_peak = learn_run(
            predictor.packed(), self._lookout, X, y, self._history.end, predictions
        )
        self._history.end += rows
        test.peak = max(test.peak, peak)
        if trial:
            trial.peak = max(trial.peak, trial_peak)
        if predictor.is_scikit and (theirs := predictor.scikit_chances(X[:rows])) is not None:
            predictions[:rows] = theirs.argmax(axis=1)
        return rows

    def _learn_new_class(self, X: Floats, y: Ints, predictions: Ints) -> int:
        predictions[:1] = self.predict(X)  # before making room for the class gives it away
        self._widen(X.shape[1], int(y[0]) + 1)
        return self._learn_run(X, y, np.empty_like(y))

    def _window_edges(self) -> tuple[int, int, int]:
        end, window = self.position, self.config.window
        return max(end - 2 * window, 0), max(end - window, 0), end

    def _next_publication(self) -> int:
        """A young model improves quickly, so it is published more often."""
        config, last = self.config, self._parts.progress.published_at
        gap = min(max(3 * last, config.window), config.publish_every)
        return last + gap if self.version else config.warmup

    def _next_stop(self) -> int:
        config, parts, position = self.config, self._parts, self.position
        return min(
            position + config.stride - position % config.stride,
            self._next_publication(),
            parts.watch.next_stop(config, position),
            parts.episode.next_stop(position) if parts.episode else 2**62,
        )

    def _do_what_is_due(self, findings: Findings) -> None:
        config, parts, position = self.config, self._parts, self.position
        is_review = position == config.warmup or (
            position % config.stride == 0 and position > config.warmup
        )
        if is_review:
            self._predictor.rescale()
        is_repaired = self._advance_episode(findings)
        is_drifting = False
        for alarm in parts.watch.alarms(config, self._predictor, self.timer, findings.readings):
            is_repaired |= self._on_alarm(alarm, findings)
            is_drifting |= alarm.reading.detector == "cmdd"
        if is_review:
            if config.is_literal and is_drifting:
                repair_by_cmdrdi(config, self._predictor)
            else:
                admit_latest(config, self._predictor, parts.progress.admitted_to)
            parts.progress.admitted_to = position
        if is_review or is_repaired:
            self._predictor.sample.tidy(config.sample_size, protect_classes=not config.is_literal)
            self._predictor.retrain()
        if position == config.warmup:
            self._publish("warmup", findings)
        elif self.version and is_repaired:
            self._publish("repair", findings)
        elif position == self._next_publication():
            self._publish("periodic", findings)
        if position % config.stride == 0:
            self._predictor.forget_before(position - _rows_held(config))

    def _advance_episode(self, findings: Findings) -> bool:
        """Confirm or close the open episode when that is due. Return whether it repaired."""
        episode, position = self._parts.episode, self.position
        if not episode or position != episode.next_stop(position - 1):
            return False
        if not episode.confirmed:
            episode.check(self.config, self._predictor)
            if episode.confirmed:
                findings.transitions.append(episode.transition("confirmed", position - 1))
        return position >= episode.deadline and self._close(episode, position, findings)

    def _on_alarm(self, alarm: Alarm, findings: Findings) -> bool:
        """An open episode takes in further extensions, but a change always opens its own."""
        parts = self._parts
        if parts.episode and alarm.kind == "extension":
            parts.episode.note_alarm(self.config, self.position)
            return False
        if parts.episode:
            self._close(parts.episode, max(alarm.onset, parts.episode.opened), findings)
        parts.progress.episodes += 1
        parts.episode = Episode.of(parts.progress.episodes, alarm, self.config, self._predictor)
        findings.transitions.append(parts.episode.transition("opened", self.position - 1))
        return self._locate(parts.episode, self.position, findings)

    def _close(self, episode: Episode, end: int, findings: Findings) -> bool:
        self._parts.episode = None
        findings.transitions.append(episode.transition("closed", self.position - 1))
        return self._locate(episode, end, findings)

    def _locate(self, episode: Episode, end: int, findings: Findings) -> bool:
        """Report the episode's region, and repair the sample there if the labels changed."""
        is_final = self._parts.episode is None
        located, region = episode.locate(self.config, self._predictor, end, is_final)
        findings.regions.append(located)
        if not episode.is_change or end < self.position:
            return False
        # RNR needs some rows to go on. The paper repairs at each of CM-DD's alarms instead.
        if len(located.in_current) >= self.config.window // 4 and not self.config.is_literal:
            repair(self.config, self._predictor, region, int(located.current.positions[0]))
        return True

    def _publish(self, reason: Reason, findings: Findings) -> None:
        progress, publication = self._parts.progress, self.publication(reason)
        progress.version = publication.version
        progress.published_at, progress.published = self.position, publication.sample.copy()
        findings.publications.append(publication)

    def publication(self, reason: Reason) -> Publication:
        """The model as it stands, as the next version. Changes nothing."""
        published, sample = self._parts.progress.published, self._predictor.sample.enabled()[1]
        added = sample[~is_among(sample, published)]
        removed = published[~is_among(published, sample)]
        state = self._predictor.state()
        return Publication(
            self.version + 1, self.position - 1, reason, added, removed, sample, state
        )

    def _widen(self, features: int, classes: int) -> None:
        for part in (self._predictor, self._parts.watch, self._parts.episode):
            if part:
                part.widen(features, classes)
        self._lookout = None
