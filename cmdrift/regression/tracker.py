"""A stream's models of its numeric target, and when each is refitted."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cmdrift.detectors.statistics import twins
from cmdrift.detectors.statistics.memory import Memory, Scored
from cmdrift.detectors.statistics.segments import Segment
from cmdrift.numeric.arrays import Floats, Ints, Singles
from cmdrift.numeric.neighbors import LARGEST
from cmdrift.regression.bands import Bands, Baseline, classes_of, find_sides, leaning_of
from cmdrift.regression.kernels import SPANS, run_terms
from cmdrift.regression.regressor import Regressor
from cmdrift.regression.relabelling import in_known_territory, shift_odds
from cmdrift.regression.targets import CURRENT, OUTDATED, Targets

SHORTEST_PERIOD, LONGEST_PERIOD = 50, 300  # rows between fits
WIDE = 200  # columns; each so many lengthen the period by as much again
FEWEST_GUIDED = 200  # rows with the user's prediction, for a fit and then for its bands
BAND_ROWS, BAND_LAG = 3000, 250
LEANING_ROWS, LEANING_PERIOD = 250, 50
RUN_ROWS, LEAST_RUN_GAIN = 2000, 0.1  # of the squared error


class Training(NamedTuple):
    features: Singles
    rows: Targets


def _no_targets() -> Targets:
    return Targets.of(0, np.empty(0), np.empty(0))


def _with_theirs(features: Singles, theirs: Floats, origin: float) -> Singles:
    return np.vstack([(theirs - origin).clip(-LARGEST, LARGEST).astype(np.float32), features])


@dataclass
class TargetTracker:
    rows: Targets = field(default_factory=_no_targets)
    own: Baseline | None = None  # its latest fit makes the forecasts
    guided: Baseline | None = None  # from the features and the user's prediction
    guided_from: int = 0  # the user's earlier predictions were of another release
    leaning: Regressor | None = None
    served: Regressor | None = None  # the fit that clients have
    run: Regressor | None = None  # corrects a forecast by the latest targets, where that pays
    is_late: bool = False  # since the last fit a label came after its record, as more will
    origin: float = 0.0  # of the user's predictions, which are kept in single precision
    next_fit: int = 0
    changed_at: int = -1  # the onset of a confirmed change that the baselines have yet to take up

    def assess(self, features: Singles, new: Targets) -> Ints:
        """Fill in what the models say of rows that come next. Return their classes."""
        if not self.own:
            return np.zeros(len(new.values), np.int64)
        new.forecasts[:] = self.own.latest.predict(features)
        self._expect(features, new)
        return self._classes(features, new)

    def corrected(self, forecasts: Floats, new: Targets | None = None) -> Floats:
        """For rows that follow the stored ones: each in turn if they are `new`, or all at once."""
        if not (self.own and self.run):
            return forecasts
        rows = self.rows.take(slice(-SPANS[-1], None))
        ends = len(rows.values) + np.arange(len(forecasts)) * bool(new)
        rows, fenced = rows.followed_by(new) if new else rows, self.own.latest.fenced
        terms = run_terms(fenced(rows.values), rows.forecasts, ends, forecasts)
        return fenced(forecasts + self.run.predict(terms))

    def training(self, memory: Memory, end: int) -> Training:
        """The remembered rows before `end` that no change has put in doubt."""
        positions = memory.rows.positions[: memory.place(end)]
        kept = np.flatnonzero(self.rows.standing[self.rows.places(positions)] == CURRENT)
        kept = kept if len(kept) else np.arange(len(positions))
        return Training(memory.rows.features.take(kept, axis=1), self.rows.at(positions[kept]))

    def refit(self, training: Training, end: int, advances: bool) -> None:
        """Fit the forecasts anew. If the baselines advance, they take the fits before these."""
        for baseline in filter(None, (self.own, self.guided)) if advances else ():
            baseline.model = baseline.latest
        self.fit(training)
        if advances:
            self._cut_bands(len(training.rows.values))
        self._fit_run()
        age = len(training.rows.values)
        age = min(age, end - self.guided_from) if self.guided_from else age
        longest = LONGEST_PERIOD * (1 + len(training.features) // WIDE)
        self.next_fit = end + min(max(age // 4, SHORTEST_PERIOD), longest)

    def fit(self, training: Training) -> None:
        features, rows = training
        latest = Regressor.fitted(features, rows.values)
        self.own = self.own or Baseline(latest, latest)
        self.own.latest = latest
        given = np.flatnonzero(~np.isnan(rows.theirs) & (rows.positions >= self.guided_from))
        if len(given) < FEWEST_GUIDED:
            self.guided = None
            return
        self.origin = self.origin if self.guided else float(np.median(rows.theirs[given]))
        inputs = _with_theirs(features, rows.theirs, self.origin).take(given, axis=1)
        latest = Regressor.fitted(inputs, rows.values[given])
        self.guided = self.guided or Baseline(latest, latest)
        self.guided.latest = latest

    def adopt(self, memory: Memory, since: int, rows: int) -> None:
        """Make the latest fits the baselines at once, and class the rows from `since` on by them.

        Their bands are cut from rows that they learnt, and so are narrow. That is the safe side:
        the share outside can only fall as later errors take over.
        """
        for baseline in filter(None, (self.own, self.guided)):
            baseline.model, baseline.bands = baseline.latest, None
        remembered = memory.between(0, 2**62)
        places = self.rows.places(remembered.positions)
        again = self.rows.take(places)
        self._expect(remembered.features, again)
        self.rows.expected[places], self.rows.guided[places] = again.expected, again.guided
        np.copyto(self.rows.forecasts, self.rows.expected, where=np.isnan(self.rows.forecasts))
        self._cut_bands(rows, lag=0)
        self.reclass(memory, since)

    def take_new_columns(self, memory: Memory, end: int) -> None:
        """Fit every model again; the baselines to the rows before `end`, as they had been."""
        self.served = None
        old = memory.between(0, max(end, int(memory.rows.positions[0]) + 1))
        rows = self.rows.at(old.positions)
        kept = np.flatnonzero((rows.standing != OUTDATED) | (rows.standing == OUTDATED).all())
        self.fit(Training(old.features.take(kept, axis=1), rows.take(kept)))
        for baseline in filter(None, (self.own, self.guided)):
            baseline.model = baseline.latest
        self.fit(self.training(memory, 2**62))
        self.lean(memory)

    def drop_guided(self, memory: Memory, onset: int, end: int) -> None:
        """The user's model is a new one. Until its ways are known, our own baseline serves."""
        self.guided, self.guided_from = None, end
        self.rows.guided[:] = np.nan
        self.next_fit = min(self.next_fit, end + FEWEST_GUIDED)
        self.reclass(memory, onset - LEANING_ROWS)

    def reclass(self, memory: Memory, since: int) -> None:
        span = slice(memory.place(since), memory.count)
        places, self.leaning = self.rows.places(memory.rows.positions[span]), None
        again = self.rows.take(places)
        memory.rows.labels[span] = self._classes(memory.rows.features[:, span], again)
        self.rows.sides[places] = again.sides

    def lean(self, memory: Memory) -> None:
        latest = memory.between(0, 2**62, LEANING_ROWS)
        self.leaning = leaning_of(latest.features, self.rows.at(latest.positions).sides)

    def errors_behind(self, latest: Scored) -> float:
        """How much more the served fit erred on some rows than the forecasts, in usual errors."""
        if not (self.served and len(latest.positions)):
            return 0.0
        rows = self.rows.at(latest.positions)
        targets = self.served.fenced(rows.values)
        served, own = (
            np.nansum(np.abs(each - targets))
            for each in (self.served.predict(latest.features), rows.forecasts)
        )
        return float(2 * len(targets) * (served - own) / (served + own)) if served + own else 0.0

    def relabelling(
        self, before: Scored, after: Scored, segment: Segment, relevance: Singles, since: int
    ) -> float:
        assert self.own
        known = in_known_territory(before, after, self.own.model, self.rows)
        by_twins = twins.relabelling(before, known, segment, relevance, since)
        return max(by_twins, shift_odds(self.rows, before, after, segment, since))

    def _expect(self, features: Singles, rows: Targets) -> None:
        assert self.own
        rows.expected[:], rows.guided[:] = self.own.model.predict(features), np.nan
        if self.guided:
            guided = self.guided.model.predict(_with_theirs(features, rows.theirs, self.origin))
            is_given = ~np.isnan(rows.theirs) & (rows.positions >= self.guided_from)
            rows.guided[is_given] = guided[is_given]

    def _classes(self, features: Singles, rows: Targets) -> Ints:
        for baseline, expected in ((self.own, rows.expected), (self.guided, rows.guided)):
            if baseline and baseline.bands:
                find_sides(baseline.bands, expected, rows.values, rows.positions, rows.sides)
        leanings = self.leaning.predict(features) if self.leaning else np.zeros(len(rows.values))
        return classes_of(rows.sides, leanings)

    def _cut_bands(self, age: int, lag: int = BAND_LAG) -> None:
        """From the later half of the errors, as a young baseline's first were larger."""
        rows = self.rows
        for baseline, expected in ((self.own, rows.expected), (self.guided, rows.guided)):
            known = np.flatnonzero(~np.isnan(expected) & (rows.standing == CURRENT))
            if baseline and len(known) >= (1 if baseline is self.own else FEWEST_GUIDED):
                count = min(max(age // 2, FEWEST_GUIDED), BAND_ROWS)
                known = known[: len(known) - min(lag, len(known) // 8)][-count:]
                targets = baseline.model.fenced(rows.values[known])
                baseline.bands = Bands.of(expected[known], targets, rows.positions[known])

    def _fit_run(self) -> None:
        assert self.own
        rows, self.run = self.rows.take(slice(-RUN_ROWS, None)), None
        is_late, self.is_late = self.is_late, False
        if len(rows.values) < 2 * SPANS[-1] or is_late or np.isnan(rows.forecasts).any():
            return
        targets = self.own.latest.fenced(rows.values)
        terms = run_terms(targets, rows.forecasts, np.arange(len(targets)), rows.forecasts)
        run = Regressor.fitted(terms, errors := targets - rows.forecasts, trees=0)
        if np.mean((errors - run.predict(terms)) ** 2) < (1 - LEAST_RUN_GAIN) * np.mean(errors**2):
            self.run = run
