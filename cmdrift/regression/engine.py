"""The engine on a numeric target. Its detectors, episodes and regions see only the two classes."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cmdrift.config.method import Config
from cmdrift.detectors.statistics.memory import Memory
from cmdrift.detectors.statistics.scan import UNTRAINED_ROWS, recent_rows
from cmdrift.engine.alarms import Alarm
from cmdrift.engine.episodes import EARLIER_ROWS, OpenEpisode
from cmdrift.engine.loop import Engine, EngineState, UnlabelledRows
from cmdrift.engine.output import EngineOutput, LocatedRegion, Publication
from cmdrift.engine.refit import refitted
from cmdrift.features.recode import Recoding
from cmdrift.numeric.arrays import Floats, Ints, Rows, State
from cmdrift.numeric.sets import is_among
from cmdrift.regression.bands import INSIDE
from cmdrift.regression.errors import Errors, error_terms
from cmdrift.regression.published import Published, features_of
from cmdrift.regression.regions import NumericRegion
from cmdrift.regression.releases import what_moved
from cmdrift.regression.targets import CURRENT, OUTDATED, SUSPECT, Targets
from cmdrift.regression.tracker import (
    BAND_LAG,
    LEANING_PERIOD,
    SHORTEST_PERIOD,
    TargetTracker,
    Training,
)
from cmdrift.results import Reason, Status
from cmdrift.state.storage import restored, state_of

CLASSES = 2
RESUMED_ROWS = 500  # after a suspension has emptied the memory, fits wait for so many


class Given(NamedTuple):
    """What comes with labelled rows. A number that is not there is NaN."""

    targets: Floats
    theirs: Floats
    earlier: Floats  # our predictions when the records came, if their labels came later
    has_waited: NDArray[np.bool_]
    asked: Ints  # a row's place among the unlabelled, if that prediction is yet to be made; or -1
    is_relayed: bool = False  # then all have waited, and those predictions are lost


def _for_bands(config: Config) -> Config:
    """Nobody is given the classes' predictions, so the cheapest learner makes them."""
    return replace(config, learner="knn", learner_params={}, sample_size=20)


class NumericEngine(Engine):
    def __init__(
        self, config: Config, start: Floats | EngineState, tracker: TargetTracker | None = None
    ) -> None:
        self.tracker = tracker or TargetTracker(next_fit=min(config.warmup, UNTRAINED_ROWS))
        self.releases: list[int] = []  # of the user's model, by onset, until they are taken
        self._sample_size = config.sample_size
        super().__init__(_for_bands(config), start)
        self._given: Given | None = None
        self._predicted, self._answers, self._first = np.empty(0), np.empty(0), 0
        self.parts.monitor.relabelling = self.tracker.relabelling
        if self._predictor.classes < CLASSES:
            self.widen(len(self._predictor.origin), CLASSES)

    @classmethod
    def from_state(cls, config: Config, state: State, w_p: State, w_c: State) -> Self:
        parts = Engine.from_state(_for_bands(config), state, w_p, w_c).parts
        return cls(config, parts, restored(TargetTracker, state["targets"]))

    def state(self) -> tuple[State, State, State]:
        state, w_p, w_c = super().state()
        return state | {"targets": state_of(self.tracker)}, w_p, w_c

    def learn_numbers(
        self, X: Floats, given: Given, unlabelled: UnlabelledRows | None = None
    ) -> EngineOutput:
        """As `learn`. The predictions are numbers, and NaN in the warm-up."""
        self._given, self._predicted, self._first = given, np.empty(len(X)), self.position
        self._answers = unlabelled.predictions if unlabelled else np.empty(0)
        output = self.learn(X, np.zeros(len(X), np.int64), unlabelled)
        output.predictions = self._predicted
        return output

    def predict(self, X: Floats, of_records: bool = False) -> NDArray[Any]:
        if not (self.version and self.tracker.own):
            return np.full(len(X), np.nan)
        features = features_of(X, self._predictor.origin)
        return self.tracker.corrected(self.tracker.own.latest.predict(features))

    def errors(self, positions: Ints | None = None) -> Errors:
        """Over some rows, or else over the last window."""
        rows = self.tracker.rows
        rows = (
            rows.take(slice(-self.config.window, None)) if positions is None else rows.at(positions)
        )
        return Errors.of(rows.values, rows.predictions, rows.theirs)

    def error_terms(self) -> Floats:
        """Of the rows that were last given."""
        assert self._given
        return error_terms(self._given.targets, self._predicted, self._given.theirs)

    def sample_rows(self) -> Rows:
        features, rows = self._sample()
        return Rows(
            rows.positions, features.T + self._predictor.origin, rows.sides.astype(np.int64)
        )

    def _published_model(self) -> Published:
        assert self.tracker.own
        features, rows = self._sample()
        return Published(self._predictor.origin, self.tracker.own.latest, features, rows.values)

    def _serve(self, model: Published) -> None:
        self.tracker.served = model.regressor

    def publication(self, reason: Reason, model: Published | None = None) -> Publication:
        sample, state = self._sample().rows.positions, state_of(model or self._published_model())
        changes = sample, self.parts.progress.published
        added, removed = (
            these[~is_among(these, those)] for these, those in (changes, changes[::-1])
        )
        return Publication(
            self.version + 1, self.position - 1, reason, added, removed, sample, state
        )

    def recoded(self, recoding: Recoding) -> Self:
        """For other columns. The bands stay, and the models are fitted again."""
        parts = refitted(self, recoding._replace(classes=list(range(CLASSES)))).parts
        tracker, config = self.tracker, replace(self.config, sample_size=self._sample_size)
        engine = type(self)(config, parts, tracker)
        if tracker.own:
            onset = self.position - BAND_LAG
            onset = parts.episode.alarm.onset if parts.episode and engine._is_changing else onset
            tracker.take_new_columns(engine._memory, onset)
        return engine

    @property
    def _answers_in_kernel(self) -> bool:
        return False

    @property
    def _memory(self) -> Memory:
        return self._scan.memory

    @property
    def _is_changing(self) -> bool:
        """The baselines then hold still, so that the classes keep their meaning."""
        return bool(self.parts.episode and self.parts.episode.is_change)

    def _sample(self) -> Training:
        """The latest rows that no change has put in doubt."""
        recent = min(self._memory.count, recent_rows(self.config))
        features, rows = self.tracker.training(self._memory, self.position)
        first = max(
            int(rows.places(np.array(self.position - recent))), len(rows.values) - self._sample_size
        )
        return Training(features[:, first:].copy(), rows.take(slice(first, None)))

    def _learn_run(self, X: Floats, y: Ints, predictions: Ints) -> int:
        tracker, start = self.tracker, self.position - self._first
        given, run = self._given, slice(start, start + len(y))
        assert given
        new = Targets.of(self.position, given.targets[run], given.theirs[run])
        classes = tracker.assess(features_of(X, self._predictor.origin), new)
        if self.version:
            new.predictions[:] = tracker.corrected(new.forecasts, new)
        np.copyto(new.predictions, given.earlier[run], where=given.has_waited[run])
        asked = given.asked[run]
        new.predictions[asked >= 0] = self._answers[asked[asked >= 0]]
        self._predicted[run] = new.predictions
        rows = super()._learn_run(X, classes, predictions)
        tracker.rows = tracker.rows.followed_by(new.take(slice(rows)))
        tracker.is_late |= given.is_relayed or bool(given.has_waited[run][:rows].any())
        return rows

    def _next_stop(self) -> int:
        next_leaning = self.position + LEANING_PERIOD - self.position % LEANING_PERIOD
        return min(
            super()._next_stop(), next_leaning, max(self.tracker.next_fit, self.position + 1)
        )

    def _do_what_is_due(self, output: EngineOutput) -> None:
        tracker, position = self.tracker, self.position
        if position >= tracker.next_fit or (not self.version and position >= self.config.warmup):
            self._refit(advances=not self._is_changing)
        super()._do_what_is_due(output)
        if tracker.changed_at >= 0 and not self._is_changing:
            self._take_up_change()
        if position % LEANING_PERIOD == 0 and tracker.own:
            tracker.lean(self._memory)
            progress = self.parts.progress
            rows = self._memory.between(progress.published_at, position, LEANING_PERIOD)
            behind = progress.staleness.behind + tracker.errors_behind(rows)
            progress.staleness.behind = max(behind, 0.0)

    def _refit(self, advances: bool) -> None:
        tracker, position, episode = self.tracker, self.position, self.parts.episode
        if tracker.own and self._memory.count < min(position, RESUMED_ROWS):
            tracker.next_fit = position + SHORTEST_PERIOD
            return
        is_first, training = tracker.own is None, tracker.training(self._memory, position)
        tracker.refit(training, position, advances and not is_first)
        if is_first:
            tracker.adopt(self._memory, 0, position)
        if episode and episode.is_change:
            wait = max((position - episode.alarm.onset) // 2, SHORTEST_PERIOD)
            tracker.next_fit = min(tracker.next_fit, position + wait)
        positions = tracker.rows.positions
        is_kept = is_among(positions, self._memory.rows.positions[: self._memory.count])
        is_kept |= is_among(positions, episode.previous.positions) if episode else False
        tracker.rows = tracker.rows.take(
            is_kept | (positions >= position - recent_rows(self.config))
        )

    def _take_up_change(self) -> None:
        """The baselines learn the new concept, and the detectors start on its classes."""
        tracker, monitor = self.tracker, self.parts.monitor
        onset, tracker.changed_at = tracker.changed_at, -1
        tracker.adopt(self._memory, onset, 2 * (self.position - onset))
        if not monitor.suspended_until:
            monitor.start_concept(onset, self.config, self._predictor)

    def _on_alarm(self, alarm: Alarm, output: EngineOutput) -> bool:
        tracker, memory = self.tracker, self._memory
        if not alarm.trial:
            return super()._on_alarm(alarm, output)
        sides = memory.between(0, alarm.onset, EARLIER_ROWS), memory.between(alarm.onset, 2**62)
        old, new = (rows.within(alarm.trial.segment) for rows in sides)
        # The reference also errs where rows come back inside, as the baseline learns new territory.
        if 2 * np.count_nonzero(new.is_error & (new.labels == INSIDE)) > new.is_error.sum():
            return False
        if tracker.guided and tracker.guided.bands:
            cause = what_moved(tracker.rows.at(old.positions), tracker.rows.at(new.positions))
            if cause == "prediction":
                tracker.drop_guided(memory, alarm.onset, self.position)
                self.releases.append(alarm.onset)
            if cause != "target":
                return False
        return super()._on_alarm(alarm, output)

    def _locate(self, episode: OpenEpisode, status: Status, end: int) -> LocatedRegion:
        located, compared = super()._locate(episode, status, end), episode.compared(self._scan, end)
        region = NumericRegion.of(located, compared, self.tracker.rows, self.errors)
        if episode.is_change:
            self._doubt(region, episode, status)
        return region

    def _doubt(self, region: LocatedRegion, episode: OpenEpisode, status: Status) -> None:
        """The repair: rows before a change, inside its region, no longer teach the model."""
        tracker, onset = self.tracker, episode.alarm.onset
        standing, old = tracker.rows.standing, self._memory.between(0, onset)
        standing[standing == SUSPECT] = CURRENT
        if status != "closed" or episode.confirmed:
            places = tracker.rows.places(old.positions[region.definition.contains(old.features)])
            verdict = OUTDATED if status == "closed" else SUSPECT
            standing[places] = np.maximum(standing[places], verdict)
        if status == "closed" and episode.confirmed:
            tracker.changed_at = onset
        self._refit(advances=False)
