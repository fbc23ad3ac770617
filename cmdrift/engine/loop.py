"""The whole method on numeric rows: predict, detect, locate, filter and learn.

Rows are taken in runs that end wherever something is due. All schedules count rows, so the
results do not depend on how a stream is split into calls.
"""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.config.method import Config
from cmdrift.detectors import detector_class
from cmdrift.detectors.statistics.memory import Scored
from cmdrift.detectors.statistics.scan import UNTRAINED_ROWS, Scanner, SegmentScan, recent_rows
from cmdrift.engine.alarms import Alarm
from cmdrift.engine.episodes import OpenEpisode
from cmdrift.engine.interleave import learn_and_answer
from cmdrift.engine.kernel import learn_run
from cmdrift.engine.locating import locate
from cmdrift.engine.monitor import DriftMonitor, Timer
from cmdrift.engine.output import EngineOutput, LocatedRegion, Publication, Transition
from cmdrift.engine.publishing import Staleness
from cmdrift.engine.repair import Repairer
from cmdrift.learners.forest import LONG_MEMORY
from cmdrift.learners.lateness import Lateness
from cmdrift.learners.predictor import Predictor, checked
from cmdrift.numeric.arrays import Floats, Ints, Rows, State
from cmdrift.numeric.compiled import Packed, pack
from cmdrift.numeric.history import History
from cmdrift.numeric.neighbors import Points, pooled
from cmdrift.numeric.sets import is_among
from cmdrift.results import Reason, Status
from cmdrift.state.storage import restored, state_of


@dataclass
class Progress:
    episodes: int = 0
    version: int = 0
    published_at: int = 0
    published: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # the sample then
    admitted_to: int = 0
    staleness: Staleness = field(default_factory=Staleness)


@dataclass
class EngineState:
    predictor: Predictor
    monitor: DriftMonitor
    progress: Progress
    episode: OpenEpisode | None = None
    served: Predictor | None = None  # the committee that clients have
    lateness: Lateness = field(default_factory=Lateness)

    def rebuild_scan(self, rows: Scored, config: Config) -> None:
        """Replace the scan and the episode's reference by ones that learnt the latest rows."""
        predictor = self.predictor
        scan = SegmentScan.replayed(rows, predictor.concept_start, predictor.classes, config)
        self.monitor.scan = scan
        if self.episode:
            self.episode.retrain(config, scan)


class UnlabelledRows(NamedTuple):
    """Rows without a label, each to be predicted when the stream reaches its position."""

    values: Floats
    positions: Ints  # ascending
    predictions: NDArray[Any]  # filled in

    def after(self, count: int) -> "UnlabelledRows | None":
        rest = UnlabelledRows(self.values[count:], self.positions[count:], self.predictions[count:])
        return rest if len(rest.positions) else None


def rows_held(config: Config) -> int:
    return max(LONG_MEMORY, 3 * config.window)


class Engine:
    """One stream's method. Pass the warm-up rows to `learn` too, before any others."""

    def __init__(self, config: Config, start: Floats | EngineState) -> None:
        if not isinstance(start, EngineState):
            predictor = Predictor.untrained(config, start)
            monitor = DriftMonitor(SegmentScan.untrained(start.shape[1], 1, config.seed))
            monitor.start_afresh(config, predictor)
            start = EngineState(predictor, monitor, Progress())
        self.config, self.parts = config, start
        self._predictor, self._history = start.predictor, start.predictor.history
        stored = self._history.end - self._history.first
        self._history.reserve(max(rows_held(config), stored) + config.stride)
        start.served = start.predictor.committee and (start.served or start.predictor.published())
        self.timer: Timer = nullcontext
        self._repairer = Repairer(config, start.predictor)
        self._stop, self._limit = self._next_stop(), start.monitor.error_limit(config)
        if self._scan.peak >= self._limit:  # it was reached under other settings
            self._scan.peak = 0.0
        self._scanner: Packed[Scanner] | None = None
        self._unanswered: UnlabelledRows | None = None  # during `learn`
        self._run_end = 0  # before this position nothing is due but an alarm
        self._single = np.empty(1, np.int64), np.empty(1, np.int64)  # a label and its prediction

    @classmethod
    def from_state(cls, config: Config, state: State, w_p: State, w_c: State) -> Self:
        """`config` may differ from the one that the state was saved under."""
        parts = restored(EngineState, state)
        history = parts.predictor.history
        windows = pooled(restored(Points, w_p), restored(Points, w_c))
        history.buffer = pooled(history.buffer, windows)
        history.end += len(windows.labels)
        parts.predictor.configure(config)
        if state["monitor"]["scan"] is None:  # a migration left it out
            rows = Scored.of(history.between(history.first, history.end), history.first)
            parts.rebuild_scan(rows, config)
        if not config.is_paper:  # a migration can't tell the profile
            parts.monitor.paper = None
            if parts.episode:
                parts.episode.alarm = parts.episode.alarm._replace(test=None)
        parts.monitor.start_detectors(config, parts.predictor, state["detectors"])
        return cls(config, parts)

    def state(self) -> tuple[State, State, State]:
        """Plain data: all but the two windows, and then w_p and w_c."""
        history, end, window = self._history, self.position, self.config.window
        start, middle = max(end - 2 * window, 0), max(end - window, 0)
        older = History(history.between(history.first, start), history.first, start)
        state = state_of(replace(self.parts, predictor=replace(self._predictor, history=older)))
        state["detectors"] = {name: state_of(d) for name, d in self.parts.monitor.detectors.items()}
        return state, state_of(history.between(start, middle)), state_of(history.latest(window))

    @property
    def _scan(self) -> SegmentScan:
        return self.parts.monitor.scan

    @property
    def position(self) -> int:
        return self._history.end

    @property
    def version(self) -> int:
        return self.parts.progress.version

    @property
    def open_episodes(self) -> int:
        return int(self.parts.episode is not None)

    def predict(self, X: Floats, of_records: bool = False) -> Ints:
        """Class codes, or -1 in the warm-up. Columns that no learnt row has had are ignored."""
        if not self.version:
            return np.full(len(X), -1)
        probabilities = self.predict_proba(X[:, : len(self._predictor.origin)], of_records)
        return np.asarray(probabilities.argmax(axis=1))

    def predict_proba(self, X: Floats, of_records: bool = False) -> Floats:
        """For rows without a label: the stream's own records, or else a caller's queries."""
        if not self._predictor.committee:
            return self._predictor.predict_proba(X)
        lateness = self.parts.lateness
        hindsight = lateness.for_records() if of_records else lateness.for_queries(self.position)
        return self._predictor.predict_proba(X, hindsight)

    def stored_rows(self) -> Rows:
        first, end = self._history.first, self._history.end
        return self._predictor.rows_of(self._history.between(first, end), np.arange(first, end))

    def sample_rows(self) -> Rows:
        return self._predictor.rows_of(*self._predictor.sample.enabled())

    def retained(self) -> Ints:
        """Every position that later output may name, ascending."""
        parts = self.parts
        older = [self._predictor.sample.standing.positions, parts.progress.published]
        older += [parts.episode.previous.positions] if parts.episode else []
        named, memory = np.sort(np.concatenate(older)), self._scan.memory
        first = min(
            self._history.first, self.position - min(memory.count, recent_rows(self.config))
        )
        is_new = np.diff(named, prepend=-1) > 0
        return np.append(named[is_new & (named < first)], np.arange(first, self.position))

    def learn(self, X: Floats, y: Ints, unlabelled: UnlabelledRows | None = None) -> EngineOutput:
        """Predict each row, then learn its label. Classes and columns may be new at any row."""
        output = EngineOutput(np.empty(len(y), np.int64))
        X, y = checked(X, max(X.shape[1], len(self._predictor.origin))), np.array(y, np.int64)
        self._unanswered = unlabelled and unlabelled.after(0)
        self._learn_rows(X, y, output)
        self._answer()
        return output

    def learn_one(self, row: Floats, code: int) -> tuple[int, EngineOutput | None]:
        """`learn` for one row of a known class, as (1, columns). Most rows have no output."""
        label, predicted = self._single
        label[0] = code
        if self._history.end + 1 >= self._run_end:
            output = self.learn(row, label)
            return output.predictions.item(), output
        self._learn_run(row, label, predicted)
        if self.parts.monitor.scan.peak < self._limit:
            return predicted.item(), None
        self._end_run(output := EngineOutput(predicted.copy()))
        return predicted.item(), output

    def suspend_detection(self, rows: int) -> None:
        """The next rows are a biased sample. They are learnt, but nothing opens or is confirmed.

        An open episode closes at the first of them, as it stands. The detectors start afresh at
        the first row that no call has covered.
        """
        monitor, episode = self.parts.monitor, self.parts.episode
        if rows <= 0:
            return
        was_suspended = monitor.suspended_until > 0
        monitor.suspended_until = max(monitor.suspended_until, self.position + rows)
        if not was_suspended:
            if episode:
                episode.deadline = self.position + 1
            if monitor.paper:
                monitor.paper.suspects = []
            self._plan()

    def weigh(self, class_weights: list[float]) -> None:
        """How many rows a row of each class code stands for, in predictions and in reports."""
        self._predictor.weigh(class_weights)

    def close_episode(self) -> EngineOutput:
        """For a stream that ends here: the last event and region of its episode, if one is open."""
        output = EngineOutput(np.empty(0, np.int64))
        if self.parts.episode:
            self._report(self.parts.episode, "closed", self.position, output)
        return output

    def _learn_rows(self, X: Floats, y: Ints, output: EngineOutput) -> None:
        self._answer()
        if len(y) and X.shape[1] > len(self._predictor.origin):
            self.widen(X.shape[1], self._predictor.classes)
        done, monitor, staleness = 0, self.parts.monitor, self.parts.progress.staleness
        while done < len(y):
            self._answer()
            if 0 < monitor.suspended_until == self._history.end:
                monitor.resume(self.config, self._predictor)
                self._plan()
            stop = min(self._stop, monitor.suspended_until or self._stop)
            self._run_end = stop = min(stop, staleness.next_check(self.config, self._history.end))
            if self._unanswered and not self._answers_in_kernel:
                stop = min(stop, int(self._unanswered.positions[0]))
            run = slice(done, done + stop - self._history.end)
            predictions = output.predictions[run]
            learnt = self._learn_run(X[run], y[run], predictions)
            done += learnt or self._learn_new_class(X[run][:1], y[run][:1], predictions)
            if not self.parts.progress.version:
                predictions.fill(-1)
            self._end_run(output)

    def _end_run(self, output: EngineOutput) -> None:
        if self._history.end == self._stop or self._scan.peak >= self._limit:
            self._do_what_is_due(output)
            self._stop, self._scanner, self._run_end = self._next_stop(), None, 0
        if self.parts.progress.staleness.is_due(self.config, self._history.end) and self.version:
            self._publish("periodic", output)
            self._stop, self._run_end = self._next_stop(), 0

    @property
    def _answers_in_kernel(self) -> bool:
        """Once the committee has answered one row, and so has a place to note them."""
        predictor = self._predictor
        is_ready = not predictor.committee or len(self.parts.lateness.records.tags) > 0
        return is_ready and self.version > 0 and not (predictor.is_scikit or self.config.is_paper)

    def _answer(self) -> None:
        """Predict the unlabelled rows that come at this position."""
        if (asked := self._unanswered) and asked.positions[0] <= self.position:
            count = int(asked.positions.searchsorted(self.position, "right"))
            asked.predictions[:count] = self.predict(asked.values[:count], True)
            self._unanswered = asked.after(count)

    def _learn_run(self, X: Floats, y: Ints, predictions: Ints) -> int:
        """Predict and learn rows, up to an alarm or a new class. Return how many."""
        predictor, staleness, start = self._predictor, self.parts.progress.staleness, self.position
        if self._scanner is None:
            self._scanner = pack(self._scan.scanner(self._limit))
        models = predictor.packed(), (self.parts.served or predictor).packed()
        lateness, asked = self.parts.lateness, self._unanswered
        if asked and asked.positions[0] < start + len(y):
            count = asked.positions.searchsorted(start + len(y))
            values = checked(asked.values[:count, : X.shape[1]], X.shape[1])
            between = values, asked.positions[:count], asked.predictions[:count]
            parts = models, self._scanner, (X, y, predictions), between, start, staleness.behind
            found = learn_and_answer(*parts, lateness.records, lateness.stack, lateness.late_share)
            rows, peak, staleness.behind, answered, lateness.late_share = found
            self._unanswered = asked.after(answered)
        else:
            rows, peak, staleness.behind = learn_run(
                *models, self._scanner, X, y, start, predictions, staleness.behind
            )
            if len(lateness.records.tags):
                lateness.settle(X, y[:rows], start)
        if lateness.queries:
            lateness.queries.settle(X, y[:rows], start)
        self._history.end += rows
        self._scan.advance(rows, peak)
        if rows and (paper := self.parts.monitor.paper):
            paper.enter(rows, predictor, self.parts.episode)
            memory, filled = self._scan.memory, self._history.latest(rows).columns
            memory.rows.features[:, memory.count - rows : memory.count] = filled  # no gaps there
        if predictor.is_scikit and (theirs := predictor.scikit_probabilities(X[:rows])) is not None:
            predictions[:rows] = theirs.argmax(axis=1)
        return rows

    def _learn_new_class(self, X: Floats, y: Ints, predictions: Ints) -> int:
        # Before making room for the class gives it away.
        predictions[:1] = self._predictor.predict_proba(X).argmax(axis=1)
        self.widen(X.shape[1], int(y[0]) + 1)
        return self._learn_run(X, y, np.empty_like(y))

    def _next_publication(self) -> int:
        """A young model improves quickly, so it is published more often."""
        config, last = self.config, self.parts.progress.published_at
        gap = min(max(3 * last, config.window), config.publish_every)
        return last + gap if self.version else config.warmup

    def _plan(self) -> None:
        self._stop, self._limit = self._next_stop(), self.parts.monitor.error_limit(self.config)
        self._scanner, self._run_end = None, 0

    def _next_stop(self) -> int:
        config, parts, position = self.config, self.parts, self.position
        return min(
            position + config.stride - position % config.stride,
            max(self._next_publication(), position + 1),
            parts.monitor.next_stop(config, position),
            parts.episode.next_stop() if parts.episode else 2**62,
        )

    def _do_what_is_due(self, output: EngineOutput) -> None:
        config, parts, position = self.config, self.parts, self.position
        ends_warmup = not self.version and position == config.warmup
        is_review = ends_warmup or (self.version > 0 and position % config.stride == 0)
        if is_review:
            self._rescale()
        is_repaired = self._advance_episode(output)
        is_drifting = False
        for alarm in parts.monitor.alarms(
            config, self._predictor, self.timer, output.readings, lambda: parts.episode
        ):
            is_repaired |= self._on_alarm(alarm, output)
            is_drifting |= detector_class(alarm.reading.detector).starts_cmdrdi
        if is_review:
            if config.is_paper and is_drifting:
                self._repairer.repair_by_cmdrdi()
            else:
                self._repairer.admit_latest(parts.progress.admitted_to)
            parts.progress.admitted_to = position
        if is_review or is_repaired:
            self._predictor.sample.tidy(config.sample_size, protect_classes=not config.is_paper)
            self._predictor.retrain()
        if ends_warmup:
            self._publish("warmup", output)
        elif self.version and is_repaired:
            self._publish("repair", output)
        elif position >= self._next_publication():
            self._publish("periodic", output)
        if position % config.stride == 0:
            self._predictor.forget_before(position - rows_held(config))

    def start_concept(self, onset: int) -> None:
        self._predictor.start_concept(onset)
        self._rescale()

    def _rescale(self) -> None:
        """The history has its gaps filled, which would shrink the scales. The memory has not."""
        count = self._predictor.rows_to_measure
        if self.config.is_paper:
            self._predictor.rescale(self._history.latest(count), trims=False)
        elif self._scan.memory.count >= min(self.position, UNTRAINED_ROWS):  # unless just resumed
            rows = self._scan.memory.between(0, self.position, count)
            self._predictor.rescale(Points(rows.features, rows.labels.astype(np.int64)), trims=True)

    def _advance_episode(self, output: EngineOutput) -> bool:
        """Confirm or close the open episode when that is due. Return whether it repaired."""
        episode, config, position = self.parts.episode, self.config, self.position
        if not episode or position < episode.next_stop():
            return False
        monitor = self.parts.monitor
        if not (episode.confirmed or monitor.suspended_until):
            if monitor.paper:
                monitor.paper.check(episode, self._predictor, config)
            else:
                episode.check(config, self._scan, monitor.relabelling)
            if episode.confirmed:
                self._report(episode, "confirmed", position, output)
            if episode.confirmed and episode.is_change and not monitor.paper:
                monitor.start_concept(episode.alarm.onset, config, self._predictor)
        return position >= episode.deadline and self._report(episode, "closed", position, output)

    def _on_alarm(self, alarm: Alarm, output: EngineOutput) -> bool:
        """An open episode takes in alarms like its own, but anything worse opens another."""
        parts, position = self.parts, self.position
        if parts.episode and not parts.episode.gives_way_to(alarm, self._scan):
            parts.episode.take_in(alarm, self.config, self._scan)
            return False
        if parts.episode:
            self._report(parts.episode, "closed", max(alarm.onset, parts.episode.opened), output)
        parts.progress.episodes += 1
        parts.episode = OpenEpisode.of(parts.progress.episodes, alarm, self.config, self._scan)
        if alarm.kind == "change":
            self.start_concept(alarm.onset)
        if paper := parts.monitor.paper:
            paper.open(parts.episode, self._predictor, self.config.window)
            if alarm.kind == "change":  # without waiting for its confirmation
                parts.monitor.start_concept(alarm.onset, self.config, self._predictor)
        return self._report(parts.episode, "opened", position, output)

    def _report(self, episode: OpenEpisode, status: Status, end: int, output: EngineOutput) -> bool:
        """Give an event and its region. Return whether the model must now be published."""
        config, position, (reading, onset, kind, *_) = self.config, self.position, episode.alarm
        located = self._locate(episode, status, end)
        event = reading.detector, position - 1, onset, reading.evidence, reading.threshold
        state = episode.confirmed, located.harm, located.inside
        output.transitions.append(Transition(episode.number, status, kind, *event, *state))
        is_sent = status != "confirmed" or (episode.is_change and not config.is_paper)
        (output.regions if is_sent else output.unsent_regions).append(located)
        if status == "closed":
            self.parts.episode = None
        if not episode.is_change or status == "confirmed" or end < position:
            return False
        # RNR needs some rows to go on. The paper repairs at each of CM-DD's alarms instead.
        if end - onset >= config.window // 4 and not config.is_paper:
            start = max(onset, end - config.window)
            self._repairer.repair(located.definition.contains, start)
        return True

    def _locate(self, episode: OpenEpisode, status: Status, end: int) -> LocatedRegion:
        return locate(episode, status, end, self.config, self._scan, self._predictor)

    def _publish(self, reason: Reason, output: EngineOutput) -> None:
        progress, model = self.parts.progress, self._published_model()
        publication = self.publication(reason, model)
        progress.version = publication.version
        progress.published_at, progress.published = self.position, publication.sample.copy()
        progress.staleness.reset(self.position, model.size, len(self._predictor.origin))
        self._serve(model)
        output.publications.append(publication)

    def _published_model(self) -> Any:
        return self._predictor.published()

    def _serve(self, model: Any) -> None:
        """Keep the model that clients now have, to see how it ages."""
        self.parts.served = model if model.committee else None

    def publication(self, reason: Reason, model: Any = None) -> Publication:
        """The model as it stands, as the next version. Changes nothing."""
        model = model or self._published_model()
        published, sample = self.parts.progress.published, model.sample.standing.positions
        added = sample[~is_among(sample, published)]
        removed = published[~is_among(published, sample)]
        state, counts = state_of(model), self._class_counts()
        return Publication(
            self.version + 1, self.position - 1, reason, added, removed, sample, state, counts
        )

    def _class_counts(self) -> Ints:
        memory = self._scan.memory
        first = memory.place(min(self._scan.concept_start, self.position - self.config.window))
        return np.bincount(memory.rows.labels[first : memory.count])

    def add_late_columns(self, columns: list[int]) -> None:
        """Make room for those that are new, as missing in all rows so far. Others begin as 0."""
        if new := [column for column in columns if column >= len(self._predictor.origin)]:
            self.widen(max(new) + 1, self._predictor.classes)
            self._scan.memory.rows.features[new, : self._scan.memory.count] = np.nan
            if self.parts.episode:
                self.parts.episode.previous.features[new] = np.nan

    def widen(self, features: int, classes: int) -> None:
        for part in (self._predictor, self.parts.served, self.parts.monitor, self.parts.episode):
            if part:
                part.widen(features, classes)
        self._scanner = None
